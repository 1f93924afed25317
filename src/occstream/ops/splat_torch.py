"""The splat in plain PyTorch: the kernel's twin, and the implementation on other devices."""

import math
from itertools import product

import torch
from jaxtyping import Float, Int64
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
    batch, _, channels = features.shape
    shape, size, origin = (centres.new_tensor(values) for values in lattice)
    cells = math.prod(lattice.shape)

    window = centres.new_tensor(_window(lattice, MAX_SQUARED_DISTANCE**0.5 * max_scale))
    index = ((centres.detach() - origin) / size).floor()[:, :, None] + window
    offsets = origin + (index + 0.5) * size - centres[:, :, None]
    squared = (offsets @ precisions * offsets).sum(-1)
    reached = (squared <= MAX_SQUARED_DISTANCE) & ((index >= 0) & (index < shape)).all(-1)
    density = torch.where(reached, torch.exp(-0.5 * squared).clamp(max=MAX_DENSITY), 0)

    x, y, z = index.nan_to_num().clamp(min=0).minimum(shape - 1).long().flatten(1, 2).unbind(-1)
    sample = torch.arange(batch, device=centres.device)[:, None]
    cell = ((sample * lattice.shape[0] + x) * lattice.shape[1] + y) * lattice.shape[2] + z
    share = (weights[..., None] * density)[..., None]
    terms = torch.cat([share * features[:, :, None], share, torch.log1p(-density)[..., None]], dim=-1)
    sums = add_rows(terms.flatten(0, 2), cell.flatten(), batch * cells)
    summed, total, log_free = sums.unflatten(0, (batch, cells)).split([channels, 1, 1], dim=-1)
    scale = (total > MIN_TOTAL_WEIGHT) / total.clamp(min=MIN_TOTAL_WEIGHT)
    return summed * scale, -torch.expm1(log_free[..., 0]), total[..., 0]


def add_rows(rows: Float[Tensor, "n c"], places: Int64[Tensor, " n"], count: int) -> Float[Tensor, "count c"]:
    """Not `index_add`, whose export, ScatterND, ONNX Runtime shares among threads even where places repeat."""
    return rows.new_zeros(count, rows.shape[1]).scatter_add_(0, places[:, None].expand_as(rows), rows)


def _window(lattice: Lattice, radius: float) -> list[tuple[int, ...]]:
    """The steps from a cell to those whose centres may lie within `radius` of a point in it."""
    spans = (range(-reach, reach + 1) for side in lattice.cell_size for reach in [math.floor(radius / side + 0.5)])
    return [
        steps
        for steps in product(*spans)
        if math.hypot(*(max(abs(step) - 0.5, 0) * side for step, side in zip(steps, lattice.cell_size, strict=True)))
        <= radius
    ]
