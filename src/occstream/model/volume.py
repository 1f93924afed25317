"""Mixing the volume, and fusing the memory into it, with 2D convolutions that hold height in the channels."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.config import ModelConfig
from occstream.model.layers import conv, enlarge, mlp, residual_convs
from occstream.model.space import Space, to_columns
from occstream.model.tracks import Tracks
from occstream.ops.common import Lattice
from occstream.ops.splat import splat

COARSE_STRIDE = 4
_TRACK_CHANNELS = 16
_MAX_TRACK_SCALE_M = 3.0


class Volume(NamedTuple):
    """This frame's evidence alone."""

    lifted: Float[Tensor, "b cells channels"]
    bird: Float[Tensor, "b d x y"]
    coarse: Float[Tensor, "b coarse_columns 2*d"]

    @property
    def response(self) -> Float[Tensor, "b cells"]:
        return self.lifted[..., -1].detach()


class Fused(NamedTuple):
    """The evidence and the memory together."""

    bird: Float[Tensor, "b d x y"]
    lifted: Float[Tensor, "b cells channels"]
    splatted: Float[Tensor, "b cells channels/2"]
    mixed: Float[Tensor, "b cells channels/2"]  # May be bfloat16.
    occupancy_logits: Float[Tensor, "b cells"]
    centre_logits: Float[Tensor, "b things x y"]


class VolumeEncoder(nn.Module):
    bearings: Float[Tensor, "x y 3"]

    def __init__(self, config: ModelConfig, space: Space) -> None:
        super().__init__()
        self.space = space
        fine, middle, coarse = config.width, 3 * config.width // 2, 2 * config.width
        self.enter = conv(space.shape[2] * config.volume_channels, fine, 1)
        self.place = nn.Linear(3, fine, bias=False)
        self.down1, self.down2 = conv(fine, middle, stride=2), conv(middle, coarse, stride=2)
        self.mix1, self.mix2, self.mix4 = residual_convs(fine, 1), residual_convs(middle, 1), residual_convs(coarse, 2)
        self.up2 = nn.Conv2d(coarse, middle, 1)
        self.up1 = nn.Sequential(residual_convs(middle, 1), nn.Conv2d(middle, fine, 1))
        # Depth errs along the line of sight, and more with range, so each column is told both.
        planar = space.centres(torch.arange(0, space.cells, space.shape[2]))[None, :, :2].reshape(*space.shape[:2], 2)
        distance = planar.norm(dim=-1, keepdim=True) + 1
        self.register_buffer("bearings", torch.cat([planar / distance, distance.log() - 3], dim=-1), persistent=False)

    def forward(self, lifted: Float[Tensor, "b cells channels"]) -> Volume:
        fine = self.mix1(self.enter(self.space.to_map(lifted)) + self.place(self.bearings[None]).permute(0, 3, 1, 2))
        middle = self.mix2(self.down1(fine))
        coarse = self.mix4(self.down2(middle))
        middle = self.up1(middle + enlarge(self.up2(coarse), middle))
        return Volume(lifted, (fine + enlarge(middle, fine)).float(), to_columns(coarse).float())


class TrackMap(nn.Module):
    """Where the tracks expect their objects, as flat Gaussians on the bird's-eye map."""

    def __init__(self, config: ModelConfig, space: Space, things: int) -> None:
        super().__init__()
        (x, y, _), (side, _, _), (left, back, _) = space.lattice
        self.lattice = Lattice((x, y, 1), (side, side, 100.0), (left, back, -50.0))
        self.describe = mlp(config.width + things + 9, config.width, _TRACK_CHANNELS)

    def forward(self, tracks: Tracks) -> Float[Tensor, "b channels x y"]:
        centres, sizes, headings = tracks.boxes
        scales = (0.3 * sizes[..., :2] + 0.5).clamp(max=_MAX_TRACK_SCALE_M)
        along = F.pad(F.normalize(headings, dim=-1), (0, 1))
        lengthwise, crosswise = scales.square().reciprocal()[..., None, None].unbind(2)
        precisions = crosswise * torch.eye(3, device=along.device)
        precisions = precisions + (lengthwise - crosswise) * along[..., None] * along[..., None, :]
        own = torch.stack([tracks.scores, tracks.unseen_s, tracks.uncertainty[..., 0].log1p(), centres[..., 2]], dim=-1)
        features = self.describe(torch.cat([tracks.features, tracks.classes / 3, own, sizes.log1p(), headings], dim=-1))
        places = F.pad(torch.where(tracks.ids[..., None] > 0, centres[..., :2], 1e6), (0, 1))
        drawn = splat(places, precisions, tracks.scores + 0.05, features, self.lattice, _MAX_TRACK_SCALE_M)
        return (drawn.mixed * drawn.occupancy[..., None]).unflatten(1, self.lattice.shape[:2]).permute(0, 3, 1, 2)


class Fusion(nn.Module):
    def __init__(self, config: ModelConfig, space: Space, things: int) -> None:
        super().__init__()
        self.space = space
        width, layers, channels = config.width, space.shape[2], config.volume_channels // 2
        self.remembered = nn.Conv2d(layers * channels, width, 1)
        self.expected, self.mix = nn.Conv2d(_TRACK_CHANNELS, width, 1), residual_convs(width, 2)
        self.unfold = nn.Conv2d(width, layers * channels, 1)
        self.occupancy, self.centres = nn.Conv2d(width, layers, 1), nn.Conv2d(width, things, 1)
        for head, prior in ((self.occupancy, -2.5), (self.centres, -4.5)):
            nn.init.normal_(head.weight, std=0.01)
            nn.init.constant_(head.bias, prior)  # type: ignore[arg-type]

    def forward(
        self, volume: Volume, splatted: Float[Tensor, "b cells channels"], track_map: Float[Tensor, "b c x y"]
    ) -> Fused:
        remembered = self.remembered(self.space.to_map(splatted)) + self.expected(track_map)
        bird = self.mix(volume.bird.to(remembered.dtype) + remembered)
        mixed = self.space.to_cells(self.unfold(bird))
        with torch.autocast(bird.device.type, enabled=False):  # Ranks and peaks would tie in bfloat16.
            bird = bird.float()
            occupancy = self.space.to_cells(self.occupancy(bird))[..., 0] + 3 * volume.response
            return Fused(bird, volume.lifted, splatted, mixed, occupancy, self.centres(bird))
