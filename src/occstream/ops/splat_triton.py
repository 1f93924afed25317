"""The splat's GPU kernels, one program to a Gaussian. Units are as in `splat_numba`."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from occstream.ops import common

MAX_DENSITY = tl.constexpr(common.MAX_DENSITY)
MAX_SQUARED_DISTANCE = tl.constexpr(common.MAX_SQUARED_DISTANCE)
MIN_TOTAL_WEIGHT = tl.constexpr(common.MIN_TOTAL_WEIGHT)


@triton.jit
def _span(middle, variance, size):
    """The first cell within reach on one axis, and how many there are. None for what is not a number."""
    radius = tl.sqrt(variance * MAX_SQUARED_DISTANCE)
    real = (radius < 1e9) & (tl.abs(middle) < 1e9)
    first = tl.maximum(tl.ceil(tl.where(real, middle - radius, 1.0)), 0.0).to(tl.int32)
    last = tl.minimum(tl.floor(tl.where(real, middle + radius, 0.0)).to(tl.int32), size - 1)
    return first, tl.maximum(last - first + 1, 0)


@triton.jit
def kernel(
    centres, precisions, weights, features, mixed, free, total,
    d_mixed, d_free, d_total, d_centres, d_precisions, d_weights, d_features,
    count, size_x, size_y, size_z,
    channels: tl.constexpr, lanes: tl.constexpr, block: tl.constexpr, backward: tl.constexpr,
):  # fmt: skip
    """Going forward, `mixed` gathers unnormalised sums and `free` gathers logarithms."""
    k = tl.program_id(0).to(tl.int64)
    mx, my, mz = tl.load(centres + 3 * k), tl.load(centres + 3 * k + 1), tl.load(centres + 3 * k + 2)
    p = precisions + 9 * k
    xx, xy, xz, yy, yz, zz = tl.load(p), tl.load(p + 1), tl.load(p + 2), tl.load(p + 4), tl.load(p + 5), tl.load(p + 8)
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    first_x, span_x = _span(mx, (yy * zz - yz * yz) / determinant, size_x)
    first_y, span_y = _span(my, (xx * zz - xz * xz) / determinant, size_y)
    first_z, span_z = _span(mz, (xx * yy - xy * xy) / determinant, size_z)
    lane = tl.arange(0, lanes)
    weight, feature = tl.load(weights + k), tl.load(features + k * channels + lane, lane < channels, 0.0)

    zero = tl.zeros([block], tl.float32)
    d_weight, sx, sy, sz, sxx, sxy, sxz, syy, syz, szz = zero, zero, zero, zero, zero, zero, zero, zero, zero, zero
    d_feature = tl.zeros([block, lanes], tl.float32)
    start = 0
    while start < span_x * span_y * span_z:
        place = start + tl.arange(0, block)
        x, y, z = first_x + place // (span_y * span_z), first_y + place // span_z % span_y, first_z + place % span_z
        dx, dy, dz = x - mx, y - my, z - mz
        squared = dx * (xx * dx + 2 * (xy * dy + xz * dz)) + dy * (yy * dy + 2 * yz * dz) + zz * dz * dz
        reached = (squared <= MAX_SQUARED_DISTANCE) & (x < first_x + span_x)
        uncapped = tl.where(reached, tl.exp(-0.5 * squared), 0.0)
        density = tl.minimum(uncapped, MAX_DENSITY)
        cell = ((k // count * size_x + x) * size_y + y) * size_z + z
        entry, used = cell[:, None] * channels + lane[None, :], reached[:, None] & (lane < channels)[None, :]
        if backward:
            summed = tl.load(total + cell, reached, 0.0)
            inverse = tl.where(summed > MIN_TOTAL_WEIGHT, 1 / tl.maximum(summed, MIN_TOTAL_WEIGHT), 0.0)
            d_cell = tl.load(d_mixed + entry, used, 0.0)
            pull = tl.sum(d_cell * (feature[None, :] - tl.load(mixed + entry, used, 0.0)), 1)
            d_feature += (weight * density * inverse)[:, None] * d_cell
            d_share = tl.load(d_total + cell, reached, 0.0) + pull * inverse
            d_weight += d_share * density
            d_log_free = tl.load(d_free + cell, reached, 0.0) * tl.load(free + cell, reached, 0.0)
            d_density = d_share * weight - d_log_free / (1 - density)
            d_squared = tl.where(uncapped <= MAX_DENSITY, -0.5 * density * d_density, 0.0)
            sx, sy, sz = sx + d_squared * dx, sy + d_squared * dy, sz + d_squared * dz
            sxx, sxy, sxz = sxx + d_squared * dx * dx, sxy + d_squared * dx * dy, sxz + d_squared * dx * dz
            syy, syz, szz = syy + d_squared * dy * dy, syz + d_squared * dy * dz, szz + d_squared * dz * dz
        else:
            tl.atomic_add(total + cell, weight * density, reached, sem="relaxed")
            tl.atomic_add(free + cell, tl.log(1 - density), reached, sem="relaxed")
            tl.atomic_add(mixed + entry, (weight * density)[:, None] * feature[None, :], used, sem="relaxed")
        start += block

    if backward:
        tl.store(d_weights + k, tl.sum(d_weight))
        tl.store(d_features + k * channels + lane, tl.sum(d_feature, 0), lane < channels)
        _store_row(d_centres, d_precisions, 3 * k, xx * sx + xy * sy + xz * sz, sxx, sxy, sxz)
        _store_row(d_centres, d_precisions, 3 * k + 1, xy * sx + yy * sy + yz * sz, sxy, syy, syz)
        _store_row(d_centres, d_precisions, 3 * k + 2, xz * sx + yz * sy + zz * sz, sxz, syz, szz)


@triton.jit
def _store_row(d_centres, d_precisions, row, pulled, with_x, with_y, with_z):
    tl.store(d_centres + row, -2 * tl.sum(pulled))
    tl.store(d_precisions + 3 * row, tl.sum(with_x))
    tl.store(d_precisions + 3 * row + 1, tl.sum(with_y))
    tl.store(d_precisions + 3 * row + 2, tl.sum(with_z))


def _launch(*tensors: Tensor, backward: bool) -> None:
    (batch, count, channels), shape = tensors[3].shape, tensors[5].shape[1:]
    lanes = triton.next_power_of_2(channels)
    block = max(min(1024 // lanes, 64), 8)
    kernel[(batch * count,)](*tensors, count, *shape, channels, lanes, block, backward, num_warps=2)


def forward(*tensors: Tensor) -> None:
    mixed, free, total = (output.zero_() for output in tensors[4:])
    _launch(*tensors, *tensors, backward=False)  # The second seven stand in for gradients, and are not touched.
    mixed.mul_(torch.where(total > common.MIN_TOTAL_WEIGHT, total.reciprocal(), 0)[..., None])
    free.exp_()


def backward(*tensors: Tensor) -> None:
    _launch(*tensors, backward=True)
