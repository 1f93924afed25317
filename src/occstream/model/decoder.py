"""The mask decoder's instance queries: track queries and detection queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.association import Affinity, Association, Peaks
from occstream.model.backbone import Views
from occstream.model.cameras import Sighting, sample_views
from occstream.model.config import ModelConfig
from occstream.model.layers import Attention, FeedForward, PositionCode, mlp
from occstream.model.sampling import ImageAttention, VolumeAttention
from occstream.model.space import Space, to_columns
from occstream.model.tensors import choose, take
from occstream.model.tracks import LOOK_CHANNELS, Boxes, Findings, Tracks
from occstream.model.volume import Fused

# Centre, log size, cosine and sine of yaw and of twice the yaw, and velocity. A car's axis is far easier to
# see than its front, so the doubled angle gives the axis and the plain one only picks an end.
BOX_CODE = (3, 3, 2, 2, 2)
VELOCITY_UNIT = 5.0


class Decoded(NamedTuple):
    findings: list[Findings]  # After each layer.
    peaks: Peaks
    affinity: Affinity


class PeakFinder(nn.Module):
    def __init__(self, config: ModelConfig, space: Space) -> None:
        super().__init__()
        self.space, self.count = space, config.detection_queries
        self.describe = mlp(2 * config.width, config.width, LOOK_CHANNELS)

    def forward(self, fused: Fused, views: Views) -> Peaks:
        space, logits = self.space, fused.centre_logits.detach()
        heat = logits.amax(dim=1, keepdim=True)
        summits = torch.where(heat == F.max_pool2d(heat, 3, 1, 1), heat, -20).flatten(1)
        strength, columns = summits.topk(min(self.count, summits.shape[1]), dim=1)
        # The ground may slope, so the height is that of the surface lifted into the column.
        surface = take(fused.lifted[..., -1].detach().unflatten(1, (-1, space.shape[2])), columns) + 1e-3
        heights = space.centres(torch.arange(space.shape[2], device=columns.device))[:, 2]
        surface = surface * torch.exp(-(heights - 0.8).square() / 4)
        height = (surface * heights).sum(-1, keepdim=True) / (surface.sum(-1, keepdim=True) + 1e-9)
        centres = torch.cat([space.centres(columns * space.shape[2])[..., :2], height], dim=-1)
        shown = sample_views(views.features, views.cameras.present.shape[1], *views.cameras.sight(centres)[:3])
        looks = self.describe(torch.cat([take(to_columns(fused.bird), columns), shown[:, :, 0].mT], dim=-1))
        classes = take(to_columns(logits), columns).sigmoid() * (strength > -20)[..., None]
        return Peaks(centres, classes, F.normalize(looks, dim=-1, eps=1e-3))


def mask_prior(boxes: Boxes, centres: Float[Tensor, "b #n p 3"]) -> Float[Tensor, "b n p"]:
    return 2 - 3 * boxes.outside(centres).clamp(min=-0.5)


def mask_logits(
    findings: Findings, embeddings: Float[Tensor, "b p mask"], centres: Float[Tensor, "b p 3"]
) -> Float[Tensor, "b q p"]:
    """The published dot product, on top of a prior from the query's box."""
    return torch.baddbmm(mask_prior(findings.boxes, centres[:, None]), findings.mask_vectors, embeddings.float().mT)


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
        self.seed, self.history = nn.Linear(width + things, width), mlp(width + 14, width, width, start_at_zero=True)
        self.peaks, self.associate = PeakFinder(config, space), Association()
        self.position, self.norm = PositionCode(width), nn.LayerNorm(width)
        self.layers = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.classify = mlp(width, width, things, start_at_zero=True)
        self.box = mlp(width, 2 * width, sum(BOX_CODE), start_at_zero=True)
        self.mask = mlp(width, width, width // 2, start_at_zero=True)

    def forward(self, fused: Fused, coarse: Float[Tensor, "b m d"], views: Views, tracks: Tracks) -> Decoded:
        """A track starts from the peak it claims, which then starts no detection."""
        space = self.space
        peaks = self.peaks(fused, views)
        affinity = self.associate(tracks, peaks)
        claims = affinity.claims()
        looks = torch.cat([F.normalize(tracks.looks + claims.float() @ peaks.looks, dim=-1), peaks.looks], dim=1)
        claimed, alive = claims.any(dim=2), tracks.ids > 0
        starts = choose(claimed, claims.float() @ peaks.centres, tracks.boxes.centres)
        references = torch.cat([starts, peaks.centres], dim=1)
        valid = torch.cat([alive, ~claims.any(dim=1) & (peaks.classes.amax(-1) > 0)], dim=1)

        columns = space.column_of(space.cell_at(references))
        heat = take(to_columns(fused.centre_logits.detach()), columns)
        normalised = space.normalise(references)
        queries = self.seed(torch.cat([take(to_columns(fused.bird), columns), heat.sigmoid()], dim=-1))
        surprise = (starts - tracks.boxes.centres)[..., :2].asinh()
        prior = tracks.boxes.sizes.log1p(), tracks.boxes.headings, tracks.velocities / VELOCITY_UNIT
        doubt = tracks.uncertainty[..., :1].log1p()
        facts = torch.stack(
            [claimed.float(), tracks.scores, tracks.unseen_s.tanh(), tracks.classes.sum(-1) / 5], dim=-1
        )
        history = self.history(torch.cat([tracks.features, surprise, *prior, doubt, facts], dim=-1))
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
            findings.append(Findings(features, looks, logits, boxes, velocities, codes, self.mask(features), valid))
        return Decoded(findings, peaks, affinity)


def _decode_boxes(codes: Float[Tensor, "b q code"]) -> tuple[Boxes, Float[Tensor, "b q 2"]]:
    centres, log_sizes, heading, doubled, velocities = codes.split(list(BOX_CODE), dim=-1)
    angle = torch.atan2(doubled[..., 1], doubled[..., 0]) / 2
    axis = torch.stack([angle.cos(), angle.sin()], dim=-1)
    headings = torch.where((axis * heading).sum(-1, keepdim=True) < 0, -axis, axis)
    return Boxes(centres, log_sizes.clamp(-3.0, 3.5).exp(), headings), VELOCITY_UNIT * velocities
