"""The splat's CPU kernels. Centres are in cells from the first cell's centre, and precisions in cells too.

The forward pass shares planes of the grid among threads and the backward pass shares Gaussians, so no two
threads write to one place and the result does not depend on their number.
"""

import numpy as np
from numba import prange

from occstream.jit import inlined, threaded
from occstream.ops.common import MAX_DENSITY, MAX_SQUARED_DISTANCE, MIN_TOTAL_WEIGHT


@inlined
def _span(middle: float, squared_radius: float, size: int) -> tuple[int, int]:
    """The cells of one axis that lie within a radius of `middle`."""
    if not (squared_radius >= 0 and abs(middle) < 1e9):
        return 0, 0
    radius = min(np.sqrt(squared_radius), 1e9)
    return max(int(np.ceil(middle - radius)), 0), min(int(np.floor(middle + radius)) + 1, size)


@inlined
def _factor(p: np.ndarray) -> tuple[float, float, float, float, float, float]:
    """Complete the squares: d'Pd = a·dx² + b·(dy + yx·dx)² + c·(dz + zx·dx + zy·dy)².

    Each loop then knows its own bounds, and no cell outside the ellipsoid is visited.
    """
    c = np.float64(p[2, 2])
    zx, zy = p[0, 2] / c, p[1, 2] / c
    b = p[1, 1] - c * zy * zy
    yx = (p[0, 1] - c * zx * zy) / b
    return p[0, 0] - c * zx * zx - b * yx * yx, b, c, yx, zx, zy


@threaded
def forward(
    centres: np.ndarray,
    precisions: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    mixed: np.ndarray,
    free: np.ndarray,
    total: np.ndarray,
) -> None:
    size_x, size_y, size_z, channels = mixed.shape
    real = mixed.dtype.type
    factors, spans = np.empty((len(centres), 6)), np.empty((len(centres), 2), np.int64)
    for k in range(len(centres)):
        factors[k] = _factor(precisions[k])
        spans[k] = _span(centres[k, 0], MAX_SQUARED_DISTANCE / factors[k, 0], size_x)
    # Gaussians crowd near the vehicle, so deal the planes out in turn and not in blocks.
    hands = min(size_x, 16)
    rounds = (size_x + hands - 1) // hands
    for task in prange(hands * rounds):
        x = task % rounds * hands + task // rounds
        if x >= size_x:
            continue
        plane_mixed, plane_free, plane_total = mixed[x], free[x], total[x]
        plane_mixed.fill(0)
        plane_free.fill(1)
        plane_total.fill(0)
        for k in range(len(centres)):
            if not spans[k, 0] <= x < spans[k, 1]:
                continue
            a, b, c, yx, zx, zy = factors[k]
            dx = x - centres[k, 0]
            middle_y = centres[k, 1] - yx * dx
            first_y, last_y = _span(middle_y, (MAX_SQUARED_DISTANCE - a * dx * dx) / b, size_y)
            for y in range(first_y, last_y):
                planar = a * dx * dx + b * (y - middle_y) ** 2
                middle_z = centres[k, 2] - zx * dx - zy * (y - centres[k, 1])
                first_z, last_z = _span(middle_z, (MAX_SQUARED_DISTANCE - planar) / c, size_z)
                for z in range(first_z, last_z):
                    density = min(np.exp(real(-0.5 * (planar + c * (z - middle_z) ** 2))), real(MAX_DENSITY))
                    share = weights[k] * density
                    plane_free[y, z] *= real(1) - density
                    plane_total[y, z] += share
                    for channel in range(channels):
                        plane_mixed[y, z, channel] += share * features[k, channel]
        for y in range(size_y):
            for z in range(size_z):
                if plane_total[y, z] != 0:
                    scale = real(1 / plane_total[y, z] if plane_total[y, z] > MIN_TOTAL_WEIGHT else 0)
                    for channel in range(channels):
                        plane_mixed[y, z, channel] *= scale


@threaded
def backward(
    centres: np.ndarray,
    precisions: np.ndarray,
    weights: np.ndarray,
    features: np.ndarray,
    mixed: np.ndarray,
    free: np.ndarray,
    total: np.ndarray,
    d_mixed: np.ndarray,
    d_free: np.ndarray,
    d_total: np.ndarray,
    d_centres: np.ndarray,
    d_precisions: np.ndarray,
    d_weights: np.ndarray,
    d_features: np.ndarray,
) -> None:
    size_x, size_y, size_z, channels = mixed.shape
    real = mixed.dtype.type
    for k in prange(len(centres)):
        a, b, c, yx, zx, zy = _factor(precisions[k])
        d_weight = sx = sy = sz = sxx = sxy = sxz = syy = syz = szz = 0.0
        first, last = _span(centres[k, 0], MAX_SQUARED_DISTANCE / a, size_x)
        for x in range(first, last):
            dx = x - centres[k, 0]
            middle_y = centres[k, 1] - yx * dx
            first_y, last_y = _span(middle_y, (MAX_SQUARED_DISTANCE - a * dx * dx) / b, size_y)
            for y in range(first_y, last_y):
                dy = y - centres[k, 1]
                planar = a * dx * dx + b * (y - middle_y) ** 2
                middle_z = centres[k, 2] - zx * dx - zy * dy
                first_z, last_z = _span(middle_z, (MAX_SQUARED_DISTANCE - planar) / c, size_z)
                for z in range(first_z, last_z):
                    uncapped = np.exp(real(-0.5 * (planar + c * (z - middle_z) ** 2)))
                    density = min(uncapped, real(MAX_DENSITY))
                    d_share = d_total[x, y, z]
                    if total[x, y, z] > MIN_TOTAL_WEIGHT:
                        portion, pull = weights[k] * density / total[x, y, z], real(0)
                        for channel in range(channels):
                            pull += d_mixed[x, y, z, channel] * (features[k, channel] - mixed[x, y, z, channel])
                            d_features[k, channel] += portion * d_mixed[x, y, z, channel]
                        d_share += pull / total[x, y, z]
                    d_weight += d_share * density
                    if uncapped <= real(MAX_DENSITY):
                        d_density = d_share * weights[k] - d_free[x, y, z] * free[x, y, z] / (1 - density)
                        d_squared, dz = -0.5 * density * d_density, z - centres[k, 2]
                        sx, sy, sz = sx + d_squared * dx, sy + d_squared * dy, sz + d_squared * dz
                        sxx, sxy, sxz = sxx + d_squared * dx * dx, sxy + d_squared * dx * dy, sxz + d_squared * dx * dz
                        syy, syz, szz = syy + d_squared * dy * dy, syz + d_squared * dy * dz, szz + d_squared * dz * dz
        d_weights[k] = d_weight
        for axis, moments in enumerate(((sxx, sxy, sxz), (sxy, syy, syz), (sxz, syz, szz))):
            row = precisions[k, axis]
            d_centres[k, axis] = -2 * (row[0] * sx + row[1] * sy + row[2] * sz)
            d_precisions[k, axis, 0], d_precisions[k, axis, 1], d_precisions[k, axis, 2] = moments
