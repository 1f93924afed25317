"""Depth rendering's GPU kernels. A program composites a run of rays with the Gaussians in their view's cone."""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from jaxtyping import Float, Int64
from torch import Tensor

from occstream.ops import common

MAX_ALPHA, MIN_ALPHA = tl.constexpr(common.MAX_ALPHA), tl.constexpr(common.MIN_ALPHA)
MAX_SQUARED_DISTANCE, NEAR_M = tl.constexpr(common.MAX_SQUARED_DISTANCE), tl.constexpr(common.NEAR_M)
RAYS, GAUSSIANS = 32, 16


@triton.jit
def _row(pointers, listed):
    return tl.load(pointers, listed, 0.0)[None, :]


@triton.jit
def _add(pointers, terms, met):
    tl.atomic_add(pointers, tl.sum(tl.where(met, terms, 0.0), 0), tl.max(met.to(tl.int32), 0) > 0, sem="relaxed")


@triton.jit
def _add_axis(d_row, axis, pull, lever, ex, ey, ez, met):
    """One coordinate of the centre's gradient, and one row of the precision's."""
    _add(d_row + axis, pull, met)
    _add(d_row + 3 + 3 * axis, lever * ex, met)
    _add(d_row + 4 + 3 * axis, lever * ey, met)
    _add(d_row + 5 + 3 * axis, lever * ez, met)


@triton.jit
def kernel(
    order, lengths, centres, precisions, opacities, origins, directions, weighted, coverage,
    d_weighted, d_coverage, d_packed,
    count, views, rays,
    ray_block: tl.constexpr, block: tl.constexpr, backward: tl.constexpr,
):  # fmt: skip
    view = tl.program_id(1).to(tl.int64)
    ray = tl.program_id(0) * ray_block + tl.arange(0, ray_block)
    cast, ray = ray < rays, view * rays + ray
    x = tl.load(directions + 3 * ray, cast, 0.0)[:, None]
    y = tl.load(directions + 3 * ray + 1, cast, 0.0)[:, None]
    z = tl.load(directions + 3 * ray + 2, cast, 0.0)[:, None]
    ox, oy, oz = tl.load(origins + 3 * view), tl.load(origins + 3 * view + 1), tl.load(origins + 3 * view + 2)
    log_passed, summed = tl.zeros([ray_block], tl.float32), tl.zeros([ray_block], tl.float32)
    if backward:
        by_distance, by_share = tl.load(d_weighted + ray, cast, 0.0), tl.load(d_coverage + ray, cast, 0.0)
        whole = by_distance * tl.load(weighted + ray, cast, 0.0) + by_share * tl.load(coverage + ray, cast, 0.0)

    start, length = 0, tl.load(lengths + view)
    while start < length:
        place = start + tl.arange(0, block)
        listed = place < length
        k = view // views * count + tl.load(order + view * count + place, listed, 0)
        m, p, opacity = centres + 3 * k, precisions + 9 * k, _row(opacities + k, listed)
        mx, my, mz = _row(m, listed) - ox, _row(m + 1, listed) - oy, _row(m + 2, listed) - oz
        xx, xy, xz = _row(p, listed), _row(p + 1, listed), _row(p + 2, listed)
        yy, yz, zz = _row(p + 4, listed), _row(p + 5, listed), _row(p + 8, listed)
        px, py, pz = xx * x + xy * y + xz * z, xy * x + yy * y + yz * z, xz * x + yz * y + zz * z
        inverse = 1 / tl.maximum(px * x + py * y + pz * z, 1e-12)
        distance = (px * mx + py * my + pz * mz) * inverse
        # Working from the miss avoids the difference of two large numbers, which float32 would lose.
        ex, ey, ez = mx - distance * x, my - distance * y, mz - distance * z
        qx, qy, qz = xx * ex + xy * ey + xz * ez, xy * ex + yy * ey + yz * ez, xz * ex + yz * ey + zz * ez
        squared = qx * ex + qy * ey + qz * ez
        uncapped = opacity * tl.exp(-0.5 * squared)
        met = (distance > NEAR_M) & (squared <= MAX_SQUARED_DISTANCE) & (uncapped >= MIN_ALPHA)
        alpha, distance = tl.where(met, tl.minimum(uncapped, MAX_ALPHA), 0.0), tl.where(met, distance, 0.0)
        log_clear = tl.log(1 - alpha)
        share = alpha * tl.exp(log_passed[:, None] + tl.cumsum(log_clear, 1) - log_clear)
        log_passed += tl.sum(log_clear, 1)
        if backward:
            own = share * (by_distance[:, None] * distance + by_share[:, None])
            behind = (whole - summed)[:, None] - tl.cumsum(own, 1)
            summed += tl.sum(own, 1)
            d_log_alpha = tl.where(uncapped <= MAX_ALPHA, own - behind * alpha / (1 - alpha), 0.0)
            d_squared, slide, d_row = -0.5 * d_log_alpha, by_distance[:, None] * share * inverse, d_packed + 13 * k
            _add(d_row + 12, d_log_alpha / tl.maximum(opacity, MIN_ALPHA), met)
            _add_axis(d_row, 0, 2 * d_squared * qx + slide * px, d_squared * ex + slide * x, ex, ey, ez, met)
            _add_axis(d_row, 1, 2 * d_squared * qy + slide * py, d_squared * ey + slide * y, ex, ey, ez, met)
            _add_axis(d_row, 2, 2 * d_squared * qz + slide * pz, d_squared * ez + slide * z, ex, ey, ez, met)
        else:
            summed += tl.sum(share * distance, 1)
        start += block

    if not backward:
        tl.store(weighted + ray, summed, cast)
        tl.store(coverage + ray, 1 - tl.exp(log_passed), cast)


def _in_cone(
    centres: Float[Tensor, "b k 3"],
    precisions: Float[Tensor, "b k 3 3"],
    origins: Float[Tensor, "b views 3"],
    directions: Float[Tensor, "b views rays 3"],
) -> tuple[Int64[Tensor, "b views k"], Int64[Tensor, "b views"]]:
    """Front to back, the Gaussians whose bounding spheres may touch the cone around a view's rays; and their count."""
    axis = F.normalize(directions.sum(dim=2, keepdim=True), dim=-1)
    cosine = torch.where(directions.any(dim=-1), (directions * axis).sum(-1), 1).amin(dim=-1, keepdim=True)
    cofactors = torch.linalg.cross(precisions.roll(1, dims=-2), precisions.roll(2, dims=-2))
    trace = cofactors.diagonal(0, -2, -1).sum(-1) / (cofactors[..., 0, :] * precisions[..., 0, :]).sum(-1)
    radius = (common.MAX_SQUARED_DISTANCE * trace).sqrt()[:, None]
    offsets = centres[:, None] - origins[:, :, None]
    distance = offsets.norm(dim=-1)
    bearing = ((offsets * axis).sum(-1) / distance).clamp(-1, 1).acos()
    slack = cosine.clamp(-1, 1).acos() + (radius / distance).clamp(max=1).asin() + 1e-2
    kept = (bearing <= slack) | (distance <= radius)
    return torch.where(kept, distance, torch.inf).argsort(dim=-1, stable=True), kept.sum(dim=-1)


def _launch(*tensors: Tensor, backward: bool) -> None:
    (batch, views, count), rays = tensors[0].shape, tensors[6].shape[2]
    kernel[(triton.cdiv(rays, RAYS), batch * views)](*tensors, count, views, rays, RAYS, GAUSSIANS, backward)


def forward(*tensors: Tensor) -> None:
    _launch(*_in_cone(*tensors[:2], *tensors[3:5]), *tensors, *tensors[:3], backward=False)


def backward(*tensors: Tensor) -> None:
    inputs, gradients = tensors[:5], tensors[5:]
    listed, outputs = _in_cone(*inputs[:2], *inputs[3:]), [torch.empty_like(each) for each in gradients[:2]]
    _launch(*listed, *inputs, *outputs, *gradients, backward=False)
    _launch(*listed, *inputs, *outputs, *gradients, backward=True)
