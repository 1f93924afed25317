"""How far to trust this frame against the past, place by place: a near and clear view outweighs a far or hidden one."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from occstream.geometry.grid import Grid
from occstream.model.cameras import Cameras, sample_views
from occstream.model.depth import DepthMixture
from occstream.model.space import ravel

_BLOCK_VOXELS = (4, 4, 2)
_SHARP_RANGE_VOXELS, _FALLOFF = 25, 6
_MARGIN_VOXELS, _MARGIN_SHARE = 2.5, 0.1
_GUESS_WEIGHT = 0.1
_HIDDEN = 0.1  # A smaller chance of being visible counts as none.
_FORGOTTEN = 0.4  # Of the past's weight, by each clear view.


class Trust(NamedTuple):
    sharpness: Float[Tensor, "b n"]  # The weight of a clear view at this range.
    visible: Float[Tensor, "b n"]  # The chance that no surface lies well before the place.
    seen_through: Float[Tensor, "b n"]  # The chance that the surface lies well behind it.

    def added_to(self, past: Float[Tensor, "b n"]) -> Float[Tensor, "b n"]:
        return past * (1 - _FORGOTTEN * self.visible) + self.sharpness * self.visible

    def gain(self, weights: Float[Tensor, "b n"], seen: Bool[Tensor, "b n"]) -> Float[Tensor, "b n"]:
        """This frame's share of `weights`, which include it. Its guesses count only against other guesses."""
        guess = _GUESS_WEIGHT * self.sharpness * ~seen
        return (self.sharpness * self.visible + guess) / (weights + guess + 1e-20)


class Blocks(nn.Module):
    """A coarse lattice that holds the weight of past views. It is what remembers that a place was free."""

    origin: Float[Tensor, "3"]
    size: Float[Tensor, "3"]
    extent: Float[Tensor, "3"]
    centres: Float[Tensor, "1 blocks 3"]
    sharpness: Float[Tensor, "1 blocks"]

    def __init__(self, grid: Grid) -> None:
        super().__init__()
        x, y, z = (math.ceil(side / block) for side, block in zip(grid.shape, _BLOCK_VOXELS, strict=True))
        self.shape, self.count, self.voxel_m = (x, y, z), x * y * z, grid.voxel_size
        origin, size = torch.tensor(grid.origin).float(), grid.voxel_size * torch.tensor(_BLOCK_VOXELS).float()
        centres = origin + (torch.cartesian_prod(*map(torch.arange, self.shape))[None] + 0.5) * size
        sharpness = 1e-9 + 1 / (1 + (centres.norm(dim=-1) / (_SHARP_RANGE_VOXELS * grid.voxel_size)) ** _FALLOFF)
        constants = {"origin": origin, "size": size, "extent": size * torch.tensor(self.shape)}
        for name, values in (constants | {"centres": centres, "sharpness": sharpness}).items():
            self.register_buffer(name, values, persistent=False)

    def at(self, points: Float[Tensor, "*n 3"]) -> Int64[Tensor, "*n"]:
        """The nearest block."""
        return ravel((points - self.origin) / self.size, self.shape)

    def moved(
        self, weights: Float[Tensor, "b blocks"], current_from_previous: Float[Tensor, "b 4 4"]
    ) -> Float[Tensor, "b blocks"]:
        before = (self.centres - current_from_previous[:, None, :3, 3]) @ current_from_previous[:, :3, :3]
        places = 2 * (before - self.origin) / self.extent - 1
        volume = weights.reshape(-1, 1, *self.shape)
        read = F.grid_sample(volume, places.flip(-1)[:, None, None], padding_mode="border", align_corners=False)
        return read.flatten(1) * (places[..., :2].abs().amax(dim=-1) < 1)

    def trust(self, cameras: Cameras, depths: Float[Tensor, "b mixture views*h w"]) -> Trust:
        # Raised by a voxel, or the ground would hide the blocks that hold it.
        probes = torch.cat([self.centres[..., :2], self.centres[..., 2:] + self.voxel_m], dim=-1)
        view, across, down, depth, in_view = cameras.sight(probes)
        mixture = DepthMixture.unpack(sample_views(depths, cameras.present.shape[1], view, across, down))
        margin = _MARGIN_VOXELS * self.voxel_m + _MARGIN_SHARE * depth
        visible, seen_through = (
            ((1 - mixture.nearer_than(bound[:, None].clamp(min=0.1))[:, 0]) * in_view)[:, 0].clamp(min=0)
            for bound in (depth - margin, depth + margin)
        )
        return Trust(self.sharpness.expand_as(visible), visible * (visible > _HIDDEN), seen_through)
