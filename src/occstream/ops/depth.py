"""Rendering the depth of Gaussians along rays."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.ops.bridge import has_kernels, run_kernel
from occstream.ops.depth_torch import render_depth_torch

MIN_COVERAGE = 1e-5


class Rendering(NamedTuple):
    distance: Float[Tensor, "b views rays"]  # Along the ray, in metres; zero where the ray meets nothing.
    coverage: Float[Tensor, "b views rays"]  # The share of the ray's light that the Gaussians stop.


def render_depth(
    centres: Float[Tensor, "b k 3"],
    precisions: Float[Tensor, "b k 3 3"],
    opacities: Float[Tensor, "b k"],
    origins: Float[Tensor, "b views 3"],
    directions: Float[Tensor, "b views rays 3"],
) -> Rendering:
    """Composite each Gaussian at its peak along each ray, in order of its centre's distance from the origin.

    Directions are unit vectors, or zero for rays to skip. Rays get no gradient.
    """
    render = depth_op if has_kernels(centres.device) else render_depth_torch
    weighted, coverage = render(centres, precisions, opacities, origins.detach(), directions.detach())
    return Rendering(weighted / coverage.clamp(min=MIN_COVERAGE), coverage)


def _outputs(
    centres: Tensor, precisions: Tensor, opacities: Tensor, origins: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    return centres.new_zeros(directions.shape[:3]), centres.new_zeros(directions.shape[:3])


@torch.library.custom_op("occstream::render_depth", mutates_args=(), device_types=("cpu", "cuda"))
def depth_op(
    centres: Tensor, precisions: Tensor, opacities: Tensor, origins: Tensor, directions: Tensor
) -> tuple[Tensor, Tensor]:
    outputs = _outputs(centres, precisions, opacities, origins, directions)
    run_kernel("depth", "forward", centres, precisions, opacities, origins, directions, *outputs)
    return outputs


def _packed_gradient(saved: list[Tensor], d_outputs: list[Tensor]) -> Tensor:
    return saved[0].new_zeros(*saved[0].shape[:2], 13)


@torch.library.custom_op("occstream::render_depth_backward", mutates_args=(), device_types=("cpu", "cuda"))
def _backward_op(saved: list[Tensor], d_outputs: list[Tensor]) -> Tensor:
    packed = _packed_gradient(saved, d_outputs)
    run_kernel("depth", "backward", *saved, *d_outputs, packed)
    return packed


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs)


def _backward(ctx: Any, *d_outputs: Tensor) -> tuple[Tensor | None, ...]:
    packed = _backward_op(list(ctx.saved_tensors), list(d_outputs))
    d_precisions = packed[..., 3:12].unflatten(-1, (3, 3))
    return packed[..., :3], (d_precisions + d_precisions.mT) / 2, packed[..., 12], None, None


depth_op.register_fake(_outputs)
_backward_op.register_fake(_packed_gradient)
depth_op.register_autograd(_backward, setup_context=_save)
