"""The splat in plain PyTorch: the kernel's twin, and the implementation on other devices."""

import math

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.ops.common import MAX_DENSITY, MAX_SQUARED_DISTANCE, MIN_TOTAL_WEIGHT, Lattice


def splat_torch(
    centres: Float[Tensor, "b k 3"],
    precisions: Float[Tensor, "b k 3 3"],
    weights: Float[Tensor, "b k"],
    features: Float[Tensor, "b k c"],
    lattice: Lattice,
    max_scale: float,
) -> tuple[Float[Tensor, "b cells c"], Float[Tensor, "b cells"], Float[Tensor, "b cells"]]:
    """Its cost is Gaussians × the window that holds a Gaussian of `max_scale`."""
    batch, count, channels = features.shape
    shape, size, origin = (centres.new_tensor(values) for values in lattice)
    cells = math.prod(lattice.shape)

    reach = [math.floor(MAX_SQUARED_DISTANCE**0.5 * max_scale / side + 0.5) for side in lattice.cell_size]
    window = torch.cartesian_prod(*(torch.arange(-r, r + 1, device=centres.device) for r in reach))
    index = ((centres.detach() - origin) / size).floor()[:, :, None] + window
    offsets = origin + (index + 0.5) * size - centres[:, :, None]
    squared = (offsets @ precisions * offsets).sum(-1)
    reached = (squared <= MAX_SQUARED_DISTANCE) & ((index >= 0) & (index < shape)).all(-1)
    density = torch.where(reached, torch.exp(-0.5 * squared).clamp(max=MAX_DENSITY), 0)

    x, y, z = index.nan_to_num().clamp(min=0).minimum(shape - 1).long().flatten(1, 2).unbind(-1)
    cell = (x * lattice.shape[1] + y) * lattice.shape[2] + z
    share = weights[..., None] * density
    empty = centres.new_zeros(batch, cells)
    total = empty.scatter_add(1, cell, share.flatten(1))
    log_free = empty.scatter_add(1, cell, torch.log1p(-density).flatten(1))
    terms = (share[..., None] * features[:, :, None]).reshape(batch, count * len(window), channels)
    summed = centres.new_zeros(batch, cells, channels).scatter_add(1, cell[..., None].expand_as(terms), terms)
    scale = (total > MIN_TOTAL_WEIGHT) / total.clamp(min=MIN_TOTAL_WEIGHT)
    return summed * scale[..., None], -torch.expm1(log_free), total
