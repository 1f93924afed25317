"""3×3 convolutions by Winograd's method, which in float32 on a CPU takes less than half of PyTorch's time.

The twin is `torch.nn.functional.conv2d`, with the padding that keeps the size.
"""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.ops.bridge import constant, run_kernel

_WEIGHT_TRANSFORM = (6, 0, 0, -4, -4, -4, -4, 4, -4, 1, 2, 4, 1, -2, 4, 0, 0, 24)


def _basis(like: Tensor) -> Float[Tensor, "36 9"]:
    one_axis = constant(_WEIGHT_TRANSFORM, like.device).view(6, 3) / 24
    return torch.kron(one_axis, one_axis)


def transform_weight(weight: Float[Tensor, "out in 3 3"]) -> Float[Tensor, "36 out in"]:
    return (_basis(weight) @ weight.permute(2, 3, 0, 1).reshape(9, -1)).unflatten(1, weight.shape[:2])


def _spread(maps: Float[Tensor, "b c h w"], dilation: int, *, inner: bool = False) -> Float[Tensor, "36 tiles c"]:
    rows, columns = (-(-side // (4 * dilation)) * dilation for side in maps.shape[2:])
    tiles = maps.new_empty(1, len(maps), rows, columns, 36, maps.shape[1])
    settings = constant((dilation, inner), maps.device, torch.int64)[None]
    run_kernel("winograd", "spread", maps.permute(0, 2, 3, 1)[None], settings, tiles)
    return tiles.flatten(0, 3).transpose(0, 1)


def _join(tiles: Float[Tensor, "36 tiles c"], bias: Float[Tensor, " c"], like: Tensor, dilation: int) -> Tensor:
    maps, settings = _like(like, len(bias)), constant((dilation,), like.device, torch.int64)
    run_kernel("winograd", "join", tiles[None], bias[None], settings, maps.permute(0, 2, 3, 1)[None])
    return maps


def _like(maps: Float[Tensor, "b c h w"], channels: int) -> Float[Tensor, "b channels h w"]:
    return torch.empty(len(maps), channels, *maps.shape[2:], device=maps.device, memory_format=torch.channels_last)


@torch.library.custom_op("occstream::winograd", mutates_args=(), device_types="cpu")
def winograd(maps: Tensor, weight: Tensor, bias: Tensor, dilation: int, transformed: Tensor | None) -> Tensor:
    """Weights that never change may come `transformed`."""
    transformed = transform_weight(weight) if transformed is None else transformed
    return _join(_spread(maps, dilation) @ transformed.mT, bias, maps, dilation)


@torch.library.custom_op("occstream::winograd_backward", mutates_args=(), device_types="cpu")
def _backward_op(d_output: Tensor, maps: Tensor, weight: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    """The maps' gradient is a convolution with the flipped weights, and the weights' follows from its tiles."""
    tiles = _spread(d_output, dilation)
    d_maps = _join(tiles @ transform_weight(weight.flip(2, 3)), maps.new_zeros(maps.shape[1]), maps, dilation)
    d_flipped = _basis(weight).T @ (tiles.mT @ _spread(maps, dilation, inner=True)).flatten(1)
    return d_maps, torch.empty_like(weight).copy_(
        d_flipped.flip(0).T.unflatten(0, weight.shape[:2]).unflatten(2, (3, 3))
    )


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.dilation = inputs[3]


def _backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
    d_bias = d_output.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
    return *_backward_op(d_output, *ctx.saved_tensors, ctx.dilation), d_bias, None, None


winograd.register_fake(lambda maps, weight, *rest: _like(maps, len(weight)))
_backward_op.register_fake(lambda d_output, maps, weight, _: (_like(maps, maps.shape[1]), torch.empty_like(weight)))
winograd.register_autograd(_backward, setup_context=_save)
