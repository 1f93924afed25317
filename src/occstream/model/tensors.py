"""Small operations on batched tensors and on records of them."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64, Shaped
from torch import Tensor

Record = TypeVar("Record")


def map_tensors(function: Callable[..., Tensor], record: Record, *others: Any) -> Record:
    """Apply a function to each tensor of nested tuples, together with its peers in `others`."""
    if isinstance(record, tuple):
        parts = (map_tensors(function, *peers) for peers in zip(record, *others, strict=True))
        return getattr(record, "_make", tuple)(parts)  # type: ignore[return-value]
    return function(record, *others)  # type: ignore[return-value]


def tensors_in(record: Any) -> list[Tensor]:
    return [tensor for part in record for tensor in tensors_in(part)] if isinstance(record, tuple) else [record]


def named(record: Any, prefix: str = "") -> dict[str, Tensor]:
    """The tensors of nested named tuples by dotted name, in the order of `tensors_in`."""
    if not isinstance(record, tuple):
        return {prefix.removesuffix("."): record}
    parts = (named(part, f"{prefix}{field}.") for field, part in record._asdict().items())  # type: ignore[attr-defined]
    return {name: tensor for part in parts for name, tensor in part.items()}


def filled(record: Record, tensors: Iterable[Tensor]) -> Record:
    """The inverse of `tensors_in`."""
    rest = iter(tensors)
    return map_tensors(lambda _: next(rest), record)


def take(values: Shaped[Tensor, "b n *rest"], index: Int64[Tensor, "b m"]) -> Shaped[Tensor, "b m *rest"]:
    """Rows of each sample. On the CPU this is several times quicker than `gather`."""
    starts = torch.arange(len(values), device=index.device)[:, None] * values.shape[1]
    return values.flatten(0, 1).index_select(0, (index + starts).flatten()).unflatten(0, index.shape)


def take_all(record: Record, index: Int64[Tensor, "b m"]) -> Record:
    return map_tensors(lambda values: take(values, index), record)


def pad_axis(record: Record, axis: int, size: int) -> Record:
    """With zeros."""
    return map_tensors(lambda each: F.pad(each, [0, 0] * (each.ndim - 1 - axis) + [0, size - each.shape[axis]]), record)


def choose(condition: Bool[Tensor, "*lead"], chosen: Record, otherwise: Record) -> Record:
    """`torch.where` over records, with a condition on their leading axes."""

    def where(a: Tensor, b: Tensor) -> Tensor:
        first = condition.reshape(*condition.shape, *[1] * (a.ndim - condition.ndim))
        # ONNX Runtime has no `Where` for booleans.
        return (first & a) | (~first & b) if a.dtype == torch.bool else torch.where(first, a, b)

    return map_tensors(where, chosen, otherwise)


def transform(pose: Float[Tensor, "b 4 4"], points: Float[Tensor, "b n 3"]) -> Float[Tensor, "b n 3"]:
    return points @ pose[:, :3, :3].mT + pose[:, None, :3, 3]


def gumbel_noise(keys: Int64[Tensor, "b n"], frame: Int64[Tensor, " b"]) -> Float[Tensor, "b n"]:
    """Noise that depends only on a key and the frame's number, so runs repeat and one changed draw changes no other."""
    mask = (1 << 31) - 1
    bits = (keys ^ (keys >> 31)) + frame[:, None] * 0x3C6EF372 + 0x1B873593
    for multiplier in (0x2C1B3C6D, 0x297A2D39, 0x45D9F3B):
        bits = (bits & mask) * multiplier & mask
        bits = bits ^ (bits >> 15)
    return -torch.log(-torch.log(((bits >> 8) + 0.5) / (1 << 23)))
