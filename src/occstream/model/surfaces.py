"""Keeping what the cameras plainly show from vanishing when its range is unsure.

A wall that may be anywhere within a few metres makes no single voxel likely, so all of them would be called free.
"""

import torch
from jaxtyping import Bool, UInt8
from torch import Tensor

from occstream.model.backbone import Views
from occstream.model.depth import DepthMixture
from occstream.model.space import Space
from occstream.model.tensors import take

_PROBES = 9
_REACH_IN_SPREADS = 2.0
MIN_CLASS_PROBABILITY = 0.5


def add_unsure_surfaces(
    semantics: UInt8[Tensor, "b x y z"],
    views: Views,
    space: Space,
    is_stuff: Bool[Tensor, " classes_and_free"],
    min_spread_m: float,
) -> UInt8[Tensor, "b x y z"]:
    """A pixel of stuff with nothing occupied around its likeliest depth fills the cell there with its class."""
    cameras, free, stride = views.cameras, len(is_stuff) - 1, space.stride
    (batch, count), (x, y, z) = cameras.present.shape, space.shape
    rays = cameras.rays(views.depth.shape[2] // count, views.depth.shape[3]).mT[:, :, None]
    log_depth, spread = (each.reshape(batch, count, 1, -1) for each in DepthMixture.unpack(views.depth).strongest())
    probes = torch.linspace(-_REACH_IN_SPREADS, _REACH_IN_SPREADS, _PROBES, device=rays.device)[:, None]
    depths = (log_depth + probes * spread).exp()
    points = cameras.position[:, :, None, None] + depths[..., None] * rays
    cells, middle = space.cell_at(points), _PROBES // 2

    lowest = semantics.reshape(batch, x, stride, y, stride, z).amin(dim=2).amin(dim=3).flatten(1)
    explained = (take(lowest, cells.flatten(1)) != free).view_as(cells).any(dim=2)
    probability, classes = (each.reshape(batch, count, -1) for each in views.class_logits.softmax(dim=1).max(dim=1))
    shown = is_stuff[classes] & (probability > MIN_CLASS_PROBABILITY) & cameras.present[..., None]
    unsure = spread[:, :, 0] * depths[:, :, middle] > min_spread_m
    classes = torch.where(shown & unsure & ~explained & space.contains(points[:, :, middle]), classes, free)
    filled = lowest.long().scatter_reduce(1, cells[:, :, middle].flatten(1), classes.flatten(1), "amin")
    added = torch.where(lowest == free, filled, free).to(torch.uint8).reshape(batch, x, 1, y, 1, z)
    return torch.minimum(semantics.reshape(batch, x, stride, y, stride, z), added).view_as(semantics)
