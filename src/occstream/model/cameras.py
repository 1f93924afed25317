"""The rig as tensors. Image positions run from -1 to 1, edge to edge, as `grid_sample` takes them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from occstream.model.inputs import Inputs
from occstream.model.tensors import transform

MIN_DEPTH_M = 1.0


class Sighting(NamedTuple):
    """Where points appear in the cameras that see them best."""

    view: Int64[Tensor, "b best n"]
    across: Float[Tensor, "b best n"]
    down: Float[Tensor, "b best n"]
    depth: Float[Tensor, "b best n"]
    seen: Bool[Tensor, "b best n"]


class Cameras(NamedTuple):
    focal: Float[Tensor, "b views 2"]
    centre: Float[Tensor, "b views 2"]
    rotation: Float[Tensor, "b views 3 3"]  # Ego from camera.
    position: Float[Tensor, "b views 3"]
    present: Bool[Tensor, "b views"]

    @classmethod
    def of(cls, inputs: Inputs) -> "Cameras":
        height, width = inputs.images.shape[2:4]
        fx, fy, cx, cy = inputs.intrinsics.unbind(-1)
        focal = torch.where(inputs.present[..., None], torch.stack([2 * fx / width, 2 * fy / height], dim=-1), 1)
        centre = torch.stack([(2 * cx + 1) / width - 1, (2 * cy + 1) / height - 1], dim=-1)
        return cls(
            focal, centre, inputs.ego_from_camera[..., :3, :3], inputs.ego_from_camera[..., :3, 3], inputs.present
        )

    def moved(self, new_from_old: Float[Tensor, "b 4 4"]) -> "Cameras":
        rotation = new_from_old[:, None, :3, :3] @ self.rotation
        return self._replace(rotation=rotation, position=transform(new_from_old, self.position))

    def rays(self, height: int, width: int) -> Float[Tensor, "b views 3 pixels"]:
        """Ego-frame directions, at unit depth, through the pixels of a map of this size."""
        down, across = ((2 * torch.arange(n, device=self.focal.device) + 1) / n - 1 for n in (height, width))
        pixels = torch.stack(torch.meshgrid(across, down, indexing="xy")).flatten(1)
        planar = (pixels - self.centre[..., None]) / self.focal[..., None]
        return self.rotation @ F.pad(planar, (0, 0, 0, 1), value=1)

    def projections(self) -> Float[Tensor, "b views 3 3"]:
        """From an offset to a camera's position to homogeneous image positions."""
        planar, forward = self.rotation.mT.split([2, 1], dim=2)
        return torch.cat([self.focal[..., None] * planar + self.centre[..., None] * forward, forward], dim=2)

    def project(self, points: Float[Tensor, "b #views n 3"]) -> tuple[Tensor, Tensor, Tensor]:
        """Across, down and depth in every camera, each [b, views, n]."""
        rows = self.projections()
        across, down, depth = (rows @ points.mT - rows @ self.position[..., None]).unbind(2)
        inverse = depth.clamp(min=1e-3).reciprocal()
        return across * inverse, down * inverse, depth

    def sight(self, points: Float[Tensor, "b n 3"], best: int = 1) -> Sighting:
        across, down, depth = self.project(points[:, None])
        margin = torch.minimum(1 - torch.maximum(across.abs(), down.abs()), depth - MIN_DEPTH_M)
        # The sharpest camera wins, but not at its very edge. An absent one never does.
        merit = margin.clamp(max=0.2) * (self.focal[..., 1] * self.present)[..., None] + 1e-3 * margin.clamp(max=1)
        merit = torch.where(self.present[..., None], merit, -torch.inf)
        merit, view = merit.max(dim=1, keepdim=True) if best == 1 else merit.topk(min(best, merit.shape[1]), dim=1)
        return Sighting(view, across.gather(1, view), down.gather(1, view), depth.gather(1, view), merit > 0)


def stack_views(maps: Float[Tensor, "b*views c h w"], batch: int) -> Float[Tensor, "b c views*h w"]:
    """One tall image per sample, so that each point is sampled only in the cameras that see it."""
    return maps.permute(0, 2, 3, 1).reshape(batch, -1, maps.shape[3], maps.shape[1]).permute(0, 3, 1, 2)


def sample_views(
    stacked: Float[Tensor, "b c views*h w"],
    views: int,
    view: Int64[Tensor, "#b rows #n"],
    across: Float[Tensor, "b rows n"],
    down: Float[Tensor, "b rows n"],
) -> Float[Tensor, "b c rows n"]:
    """Bilinear samples that never reach into a neighbouring camera's image."""
    edge = 1 - views / stacked.shape[2]
    down = (down.clamp(-edge, edge) + 1 + 2 * view) / views - 1
    # The backward pass of `grid_sample` reads out of bounds when given NaN.
    places = torch.stack([across, down], dim=-1).nan_to_num()
    return F.grid_sample(stacked, places, padding_mode="border", align_corners=False)
