"""Lifting pixels into the volume."""

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.model.backbone import Views
from occstream.model.depth import DepthMixture
from occstream.model.space import Space
from occstream.ops.splat_torch import add_rows

# Mass is about the share of a cell's face that the surface covers; at this much a cell responds by half.
_HALF_RESPONSE = 0.25


def lift(views: Views, space: Space) -> Float[Tensor, "b cells channels"]:
    """Drop each pixel's context at the quartiles of each component of its depth.

    The last channel is the cell's response: how much surface lies in it, from 0 to 1.
    """
    cameras = views.cameras
    batch, count = cameras.present.shape
    height, width = views.depth.shape[2] // count, views.depth.shape[3]
    with torch.no_grad():
        weight, log_depth, spread = DepthMixture.unpack(views.depth.reshape(batch, -1, count, height * width))
        depth = torch.cat([log_depth - 1.1 * spread, log_depth + 1.1 * spread], dim=1).exp()
        points = cameras.position[:, None, :, :, None] + depth[:, :, :, None] * cameras.rays(height, width)[:, None]
        points = points.transpose(-1, -2)

        pixel_area = 4 / (cameras.focal.prod(-1) * height * width) * cameras.present
        surface = 1 - views.class_logits.contiguous().softmax(dim=1)[:, -1].reshape(batch, 1, count, -1)
        area = (depth.square() * pixel_area[:, None, :, None] / space.cell_size[1:].prod()).clamp(max=2)
        mass = (weight.repeat(1, 2, 1, 1) / 2 * area * surface * space.contains(points)).flatten(2)
        cells = space.cell_at(points).flatten(2) + space.cells * torch.arange(batch, device=mass.device)[:, None, None]
        total = add_rows(mass.reshape(-1, 1), cells.flatten(), batch * space.cells)[:, 0]
        share = mass / (total[cells] + _HALF_RESPONSE)

    context = torch.nn.functional.pad(views.context.flatten(2).mT, (0, 1), value=1)
    dropped = (share[..., None] * context[:, None]).flatten(0, 2)
    return add_rows(dropped, cells.flatten(), batch * space.cells).unflatten(0, (batch, -1))
