"""Splatting Gaussians to a lattice of cells."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.ops.bridge import constant, has_kernels, run_kernel
from occstream.ops.common import Lattice
from occstream.ops.splat_torch import splat_torch


class Splat(NamedTuple):
    """With g each Gaussian's density at a cell's centre, 1 at its own, and w its weight:"""

    mixed: Float[Tensor, "b cells c"]  # Σ w·g·feature / Σ w·g, or zero where no Gaussian reaches.
    occupancy: Float[Tensor, "b cells"]  # 1 - Π (1 - g). Weights do not enter.
    total_weight: Float[Tensor, "b cells"]  # Σ w·g.


def splat(
    centres: Float[Tensor, "b k 3"],
    precisions: Float[Tensor, "b k 3 3"],
    weights: Float[Tensor, "b k"],
    features: Float[Tensor, "b k c"],
    lattice: Lattice,
    max_scale: float,
) -> Splat:
    """`precisions` are inverse covariances. No Gaussian's standard deviation may exceed `max_scale`."""
    if not has_kernels(centres.device):
        return Splat(*splat_torch(centres, precisions, weights, features, lattice, max_scale))
    size, origin = (constant(values, centres.device, centres.dtype) for values in lattice[1:])
    in_cells = (centres - origin) / size - 0.5, precisions * size * size[:, None]
    mixed, free, total = splat_op(*in_cells, weights, features, list(lattice.shape))
    return Splat(mixed.flatten(1, 3), 1 - free.flatten(1), total.flatten(1))


def _outputs(
    centres: Tensor, precisions: Tensor, weights: Tensor, features: Tensor, shape: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    cells = (len(centres), *shape)
    return features.new_empty(*cells, features.shape[-1]), features.new_empty(cells), features.new_empty(cells)


@torch.library.custom_op("occstream::splat", mutates_args=(), device_types=("cpu", "cuda"))
def splat_op(
    centres: Tensor, precisions: Tensor, weights: Tensor, features: Tensor, shape: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    outputs = _outputs(centres, precisions, weights, features, shape)
    run_kernel("splat", "forward", centres, precisions, weights, features, *outputs)
    return outputs


def _gradients(saved: list[Tensor], d_outputs: list[Tensor]) -> list[Tensor]:
    return [tensor.new_zeros(tensor.shape) for tensor in saved[:4]]


@torch.library.custom_op("occstream::splat_backward", mutates_args=(), device_types=("cpu", "cuda"))
def _backward_op(saved: list[Tensor], d_outputs: list[Tensor]) -> list[Tensor]:
    gradients = _gradients(saved, d_outputs)
    run_kernel("splat", "backward", *saved, *d_outputs, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:4], *output)


def _backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
    return (*_backward_op(list(ctx.saved_tensors), list(d_outputs)), None)


splat_op.register_fake(_outputs)
_backward_op.register_fake(_gradients)
splat_op.register_autograd(_backward, setup_context=_save)
