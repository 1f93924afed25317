"""The mask decoder's instance queries: track queries and detection queries."""

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.backbone import Views
from occstream.model.cameras import Sighting
from occstream.model.config import ModelConfig
from occstream.model.layers import Attention, FeedForward, PositionCode, mlp
from occstream.model.sampling import ImageAttention, VolumeAttention
from occstream.model.space import Space, to_columns
from occstream.model.tensors import choose, take
from occstream.model.tracks import Boxes, Findings, Peaks, Tracks, claim_peaks
from occstream.model.volume import Fused

# Centre, log size, cosine and sine of yaw and of twice the yaw, and velocity. A car's axis is far easier to
# see than its front, so the doubled angle gives the axis and the plain one only picks an end.
BOX_CODE = (3, 3, 2, 2, 2)
VELOCITY_UNIT = 5.0


def find_peaks(centre_logits: Float[Tensor, "b things x y"], space: Space, count: int) -> Peaks:
    logits = centre_logits.detach()
    heat = logits.amax(dim=1, keepdim=True)
    summits = torch.where(heat == F.max_pool2d(heat, 3, 1, 1), heat, -20).flatten(1)
    strength, columns = summits.topk(min(count, summits.shape[1]), dim=1)
    centres = F.pad(space.centres(columns * space.shape[2])[..., :2], (0, 1), value=0.8)
    return Peaks(centres, take(to_columns(logits), columns).sigmoid() * (strength > -20)[..., None])


def mask_logits(
    findings: Findings, embeddings: Float[Tensor, "b p mask"], centres: Float[Tensor, "b p 3"]
) -> Float[Tensor, "b q p"]:
    """The published dot product, on top of a prior from the query's box."""
    boxes = Boxes(*(part.detach() for part in findings.boxes))
    return torch.baddbmm(2 - 3 * boxes.outside(centres).clamp(min=-0.5), findings.mask_vectors, embeddings.mT)


class DecoderLayer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        sizes = config.width, config.heads
        self.volume, self.images = VolumeAttention(*sizes), ImageAttention(*sizes)
        self.coarse, self.queries = Attention(*sizes), Attention(*sizes)
        self.out = FeedForward(config.width)

    def forward(
        self,
        queries: Float[Tensor, "b q d"],
        normalised: Float[Tensor, "b q 3"],
        nearness: Float[Tensor, "b heads q q"],
        fused: Fused,
        coarse: Float[Tensor, "b m d"],
        sighting: Sighting,
        views: Views,
    ) -> Float[Tensor, "b q d"]:
        queries = self.images(self.volume(queries, normalised, fused.bird), sighting, views)
        return self.out(self.queries(self.coarse(queries, coarse), bias=nearness))


class InstanceDecoder(nn.Module):
    def __init__(self, config: ModelConfig, space: Space, things: int) -> None:
        super().__init__()
        self.config, self.space, width = config, space, config.width
        self.seed, self.history = nn.Linear(width + things, width), mlp(width + 6, width, width, start_at_zero=True)
        self.position, self.norm = PositionCode(width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.classify = mlp(width, width, things, start_at_zero=True)
        self.box = mlp(width, 2 * width, sum(BOX_CODE), start_at_zero=True)
        self.mask = mlp(width, width, width // 2, start_at_zero=True)

    def forward(self, fused: Fused, coarse: Float[Tensor, "b m d"], views: Views, tracks: Tracks) -> list[Findings]:
        """The findings after each layer. A track starts from the peak it claims, which then starts no detection."""
        space = self.space
        peaks = find_peaks(fused.centre_logits, space, self.config.detection_queries)
        claims = claim_peaks(tracks, peaks)
        claimed, alive = claims.any(dim=2), tracks.ids > 0
        starts = choose(claimed, claims.float() @ peaks.centres, tracks.boxes.centres)
        references = torch.cat([starts, peaks.centres], dim=1)
        valid = torch.cat([alive, ~claims.any(dim=1) & (peaks.classes.amax(-1) > 0)], dim=1)

        columns = space.column_of(space.cell_at(references))
        heat = take(to_columns(fused.centre_logits.detach()), columns)
        normalised = space.normalise(references)
        queries = self.seed(torch.cat([take(to_columns(fused.bird), columns), heat.sigmoid()], dim=-1))
        surprise = (starts - tracks.boxes.centres)[..., :2].tanh()
        facts = torch.stack(
            [claimed.float(), tracks.scores, tracks.unseen_s.tanh(), tracks.classes.sum(-1) / 5], dim=-1
        )
        history = self.history(torch.cat([tracks.features, surprise, facts], dim=-1))
        queries = queries + self.position(normalised) + F.pad(history, (0, 0, 0, peaks.centres.shape[1]))

        distances = (references[:, None, :, None, :2] - references[:, None, None, :, :2]).norm(dim=-1)
        reach_m = 1.5 * 2 ** torch.arange(self.config.heads, device=distances.device)[:, None, None]
        nearness = -distances / reach_m - 1e4 * ~valid[:, None, None]
        sighting = views.cameras.sight(references, best=2)
        findings = []
        for layer in self.layers:
            queries = layer(queries, normalised, nearness, fused, coarse, sighting, views)
            features = self.norm(queries)
            codes = self.box(features) + F.pad(references, (0, sum(BOX_CODE) - 3))
            boxes, velocities = _decode_boxes(codes.detach())
            logits = heat + self.classify(features)
            findings.append(Findings(features, logits, boxes, velocities, codes, self.mask(features), valid))
        return findings


def _decode_boxes(codes: Float[Tensor, "b q code"]) -> tuple[Boxes, Float[Tensor, "b q 2"]]:
    centres, log_sizes, heading, doubled, velocities = codes.split(list(BOX_CODE), dim=-1)
    angle = torch.atan2(doubled[..., 1], doubled[..., 0]) / 2
    axis = torch.stack([angle.cos(), angle.sin()], dim=-1)
    headings = torch.where((axis * heading).sum(-1, keepdim=True) < 0, -axis, axis)
    return Boxes(centres, log_sizes.clamp(-3, 3.5).exp(), headings), VELOCITY_UNIT * velocities
