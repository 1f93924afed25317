"""Depth rendering's CPU kernels.

Rays are grouped into tiles by direction, whatever lens made them. Each tile culls the Gaussians against the
cone around its rays, and each ray then composites those that are left.
"""

import numpy as np
from numba import prange

from occstream.jit import inlined, serial, threaded
from occstream.ops.common import MAX_ALPHA, MAX_SQUARED_DISTANCE, MIN_ALPHA, NEAR_M

_TILES_PER_UNIT = 6
_TILES_PER_AXIS = 2 * _TILES_PER_UNIT + 1
# Tiles are dealt to a fixed number of hands, each with its own gradients, so threads never change the sums.
_HANDS = 8


@serial
def _tile(directions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rays that have a direction, in order of tile, and where each tile starts."""
    keys = np.full(len(directions), -1)
    for ray, (x, y, z) in enumerate(directions):
        if 0.5 < x * x + y * y + z * z < 1.5:
            keys[ray] = 0
            for part in (x, y, z):
                keys[ray] = keys[ray] * _TILES_PER_AXIS + int((part + 1) * _TILES_PER_UNIT)
    rays = np.flatnonzero(keys >= 0)
    rays = rays[np.argsort(keys[rays], kind="mergesort")]
    starts = [place for place in range(len(rays)) if place == 0 or keys[rays[place]] != keys[rays[place - 1]]]
    return rays, np.append(np.array(starts, np.int64), len(rays))


@serial
def _front_to_back(centres: np.ndarray, precisions: np.ndarray, opacities: np.ndarray, origin: np.ndarray) -> tuple:
    """The order of the Gaussians, and a row for each in that order: offset, precision, opacity and radius."""
    offsets = centres - origin
    order = np.argsort((offsets * offsets).sum(axis=1), kind="mergesort")
    rows = np.empty((len(order), 11))
    for place, k in enumerate(order):
        p = precisions[k]
        xx, xy, xz, yy, yz, zz = (
            np.float64(p[0, 0]),
            p[0, 1],
            p[0, 2],
            np.float64(p[1, 1]),
            p[1, 2],
            np.float64(p[2, 2]),
        )
        minor_x, minor_y, minor_z = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
        determinant = xx * minor_x - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
        # The covariance's trace bounds its largest eigenvalue.
        radius = np.sqrt(MAX_SQUARED_DISTANCE * (minor_x + minor_y + minor_z) / determinant)
        row = rows[place]
        row[0], row[1], row[2], row[9], row[10] = offsets[k, 0], offsets[k, 1], offsets[k, 2], opacities[k], radius
        row[3], row[4], row[5], row[6], row[7], row[8] = xx, xy, xz, yy, yz, zz
    return order, rows


@serial
def _cull(rows: np.ndarray, directions: np.ndarray, kept: np.ndarray) -> int:
    """List in `kept` the Gaussians whose bounding spheres may touch the cone around `directions`."""
    axis = directions.sum(axis=0).astype(np.float64)
    x, y, z = axis / np.sqrt((axis * axis).sum())
    cosine = min([d[0] * x + d[1] * y + d[2] * z for d in directions]) - 1e-6
    sine, count = np.sqrt(max(1 - cosine * cosine, 0)), 0
    for place in range(len(rows)):
        mx, my, mz, radius = rows[place, 0], rows[place, 1], rows[place, 2], rows[place, 10]
        along = mx * x + my * y + mz * z
        allowed = radius + along * sine
        if along > -radius and allowed > 0 and (mx * mx + my * my + mz * mz - along * along) * cosine**2 < allowed**2:
            kept[count] = place
            count += 1
    return count


@inlined
def _times_precision(rows: np.ndarray, place: int, x: float, y: float, z: float) -> tuple[float, float, float]:
    return (
        rows[place, 3] * x + rows[place, 4] * y + rows[place, 5] * z,
        rows[place, 4] * x + rows[place, 6] * y + rows[place, 7] * z,
        rows[place, 5] * x + rows[place, 7] * y + rows[place, 8] * z,
    )


@inlined
def _meet(rows: np.ndarray, place: int, x: float, y: float, z: float) -> tuple[float, float]:
    """The Gaussian's uncapped alpha on a ray, zero if it is passed over, and the distance to its peak there."""
    mx, my, mz = rows[place, 0], rows[place, 1], rows[place, 2]
    px, py, pz = _times_precision(rows, place, x, y, z)
    qx, qy, qz = _times_precision(rows, place, mx, my, mz)
    along = px * mx + py * my + pz * mz
    distance = along / (px * x + py * y + pz * z)
    squared = qx * mx + qy * my + qz * mz - along * distance
    alpha = rows[place, 9] * np.exp(-0.5 * squared) if distance > NEAR_M and squared <= MAX_SQUARED_DISTANCE else 0.0
    return alpha if alpha >= MIN_ALPHA else 0.0, distance


@threaded
def forward(
    centres: np.ndarray,
    precisions: np.ndarray,
    opacities: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    weighted: np.ndarray,
    coverage: np.ndarray,
) -> None:
    for view in range(len(origins)):
        rays, starts = _tile(directions[view])
        rows = _front_to_back(centres, precisions, opacities, origins[view])[1]
        for hand in prange(_HANDS):
            kept = np.empty(len(rows), np.int64)
            for tile in range(hand, len(starts) - 1, _HANDS):
                members = rays[starts[tile] : starts[tile + 1]]
                count = _cull(rows, directions[view][members], kept)
                for ray in members:
                    x, y, z = directions[view, ray]
                    passed, total = 1.0, 0.0
                    for place in kept[:count]:
                        uncapped, distance = _meet(rows, place, x, y, z)
                        if uncapped:
                            share = min(uncapped, MAX_ALPHA) * passed
                            total, passed = total + share * distance, passed - share
                    weighted[view, ray], coverage[view, ray] = total, 1 - passed


@inlined
def _add_gradient(
    d_row: np.ndarray,
    rows: np.ndarray,
    place: int,
    ray: np.ndarray,
    distance: float,
    d_squared: float,
    d_distance: float,
) -> None:
    """Add one meeting's share to the gradient of a centre (3 numbers) and a precision (9)."""
    x, y, z = np.float64(ray[0]), np.float64(ray[1]), np.float64(ray[2])
    direction = (x, y, z)
    miss = (rows[place, 0] - distance * x, rows[place, 1] - distance * y, rows[place, 2] - distance * z)
    along, across = _times_precision(rows, place, x, y, z), _times_precision(rows, place, miss[0], miss[1], miss[2])
    slide = d_distance / (along[0] * x + along[1] * y + along[2] * z)
    for i in range(3):
        d_row[i] += 2 * d_squared * across[i] + slide * along[i]
        for j in range(3):
            d_row[3 + 3 * i + j] += (d_squared * miss[i] + slide * direction[i]) * miss[j]


@threaded
def backward(
    centres: np.ndarray,
    precisions: np.ndarray,
    opacities: np.ndarray,
    origins: np.ndarray,
    directions: np.ndarray,
    d_weighted: np.ndarray,
    d_coverage: np.ndarray,
    d_packed: np.ndarray,
) -> None:
    """`d_packed` gets, for each Gaussian, the gradients of its centre, precision and opacity: 13 numbers."""
    d_hands = np.zeros((_HANDS, len(centres), 13))
    for view in range(len(origins)):
        rays, starts = _tile(directions[view])
        order, rows = _front_to_back(centres, precisions, opacities, origins[view])
        for hand in prange(_HANDS):
            kept, met, meetings = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64), np.empty((len(rows), 3))
            for tile in range(hand, len(starts) - 1, _HANDS):
                members = rays[starts[tile] : starts[tile + 1]]
                count = _cull(rows, directions[view][members], kept)
                for ray in members:
                    x, y, z = directions[view, ray]
                    passed, hits = 1.0, 0
                    for place in kept[:count]:
                        uncapped, distance = _meet(rows, place, x, y, z)
                        if uncapped:
                            met[hits] = place
                            meetings[hits, 0], meetings[hits, 1], meetings[hits, 2] = uncapped, distance, passed
                            passed, hits = passed * (1 - min(uncapped, MAX_ALPHA)), hits + 1
                    behind = 0.0  # What the Gaussians behind this one add to the loss, per unit of light passed.
                    for hit in range(hits - 1, -1, -1):
                        uncapped, distance, passed = meetings[hit]
                        alpha, place = min(uncapped, MAX_ALPHA), met[hit]
                        own = d_weighted[view, ray] * distance + d_coverage[view, ray]
                        d_log_alpha = passed * (own - behind) * alpha if uncapped <= MAX_ALPHA else 0.0
                        behind += alpha * (own - behind)
                        d_row, d_distance = d_hands[hand, order[place]], d_weighted[view, ray] * alpha * passed
                        d_row[12] += d_log_alpha / rows[place, 9]
                        _add_gradient(
                            d_row, rows, place, directions[view, ray], distance, -0.5 * d_log_alpha, d_distance
                        )
    for hand in range(_HANDS):
        d_packed += d_hands[hand]
