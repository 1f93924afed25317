"""Casting a fan of rays from one point into the solids and the ground."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from occstream.jit import inlined, serial
from occstream.simulation.ground import KERB_M, ROAD, Ground, reach_ground, zone
from occstream.simulation.solids import Solids

SKY, GROUND, KERB = -1, -2, -3
_TILE = 12
_GROUND_REACH_M = 400.0


class Surfaces(NamedTuple):
    distance: Float[np.ndarray, "rows columns"]  # In ray lengths; infinite for the sky.
    solid: Int[np.ndarray, "rows columns"]  # Or SKY, GROUND or KERB.
    face: Int[np.ndarray, "rows columns"]


def cast(
    solids: Solids,
    ground: Ground | None,
    origin: Float[np.ndarray, "3"],
    directions: Float[np.ndarray, "rows columns 3"],
) -> Surfaces:
    """Neighbours in the array must point in like directions; any lens does that."""
    shape = directions.shape[:2]
    found = Surfaces(np.full(shape, np.inf), np.full(shape, SKY, np.int32), np.zeros(shape, np.int8))
    origin = np.ascontiguousarray(origin)
    if ground is not None:
        _cast_at_ground(*ground, origin, directions, found.distance, found.solid)
    offsets, axes = solids.world_from_unit[:, :, 3] - origin, solids.world_from_unit[:, :, :3]
    nearest = np.linalg.norm(offsets, axis=1) - np.linalg.norm(np.abs(axes).sum(axis=2), axis=1)
    bounds = np.concatenate([offsets[:, None], axes.mT], axis=1)
    _cast_at_solids(bounds, nearest, np.argsort(nearest, kind="stable"), *solids[1:4], origin, directions, *found)
    return found


@serial
def _cast_at_ground(
    roads: np.ndarray,
    plots: np.ndarray,
    relief: np.ndarray,
    origin: np.ndarray,
    rays: np.ndarray,
    distance: np.ndarray,
    solid: np.ndarray,
) -> None:
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            reach, met = reach_ground(relief, origin, x, y, z, KERB_M), GROUND
            if reach > _GROUND_REACH_M:
                continue
            if zone(roads, plots, origin[0] + reach * x, origin[1] + reach * y)[0] == ROAD:
                high, reach = reach, min(reach_ground(relief, origin, x, y, z, 0.0), _GROUND_REACH_M)
                if zone(roads, plots, origin[0] + reach * x, origin[1] + reach * y)[0] != ROAD:
                    reach, met = (high + reach) / 2, KERB
            distance[row, column], solid[row, column] = reach, met


@serial
def _keep_in_view(rays: np.ndarray, bounds: np.ndarray, candidates: np.ndarray, kept: np.ndarray) -> int:
    """List the candidates whose bounding boxes may touch the pyramid around `rays`."""
    middle = rays[rays.shape[0] // 2, rays.shape[1] // 2]
    ax, ay, az = middle[0], middle[1], middle[2]
    flat = np.sqrt(ax * ax + ay * ay) + 1e-12
    sides = np.array(((-ay / flat, ax / flat, 0.0), (-az * ax / flat, -az * ay / flat, flat)))
    limits = np.full(4, -np.inf)
    for row in range(rays.shape[0]):
        for column in range(0, rays.shape[1], 1 if row in (0, rays.shape[0] - 1) else max(rays.shape[1] - 1, 1)):
            x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            ahead = x * ax + y * ay + z * az
            if ahead < 0.05:  # No pyramid holds so wide a fan.
                kept[: len(candidates)] = candidates
                return len(candidates)
            for side in range(2):
                slope = (x * sides[side, 0] + y * sides[side, 1] + z * sides[side, 2]) / ahead
                limits[2 * side], limits[2 * side + 1] = max(limits[2 * side], slope), max(limits[2 * side + 1], -slope)
    kept[: len(candidates)], count = candidates, len(candidates)
    for wall in range(4):
        sign, side, remaining = 1 - 2 * (wall % 2), sides[wall // 2], 0
        x, y, z = (
            sign * side[0] - limits[wall] * ax,
            sign * side[1] - limits[wall] * ay,
            sign * side[2] - limits[wall] * az,
        )
        for k in kept[:count]:
            beyond = bounds[k, 0, 0] * x + bounds[k, 0, 1] * y + bounds[k, 0, 2] * z
            for axis in range(1, 4):
                beyond -= abs(bounds[k, axis, 0] * x + bounds[k, axis, 1] * y + bounds[k, axis, 2] * z)
            kept[remaining] = k
            remaining += beyond <= 0
        count = remaining
    return count


@inlined
def _enter_ball(unit: np.ndarray, k: int, origin: np.ndarray, x: float, y: float, z: float) -> float:
    a, b, c = 0.0, 0.0, -1.0
    for axis in range(3):
        start = (
            unit[k, axis, 0] * origin[0]
            + unit[k, axis, 1] * origin[1]
            + unit[k, axis, 2] * origin[2]
            + unit[k, axis, 3]
        )
        step = unit[k, axis, 0] * x + unit[k, axis, 1] * y + unit[k, axis, 2] * z
        a, b, c = a + step * step, b + start * step, c + start * start
    return (-b - np.sqrt(b * b - a * c)) / a if b * b > a * c else -1.0


@inlined
def _enter_planes(
    planes: np.ndarray, outside: np.ndarray, k: int, count: int, x: float, y: float, z: float
) -> tuple[float, int]:
    enter, leave, face = -1.0, np.inf, 0
    for plane in range(count):
        closing = -(planes[k, plane, 0] * x + planes[k, plane, 1] * y + planes[k, plane, 2] * z)
        time = outside[k, plane] / closing
        entering = closing > 0 and time > enter
        enter, face = time if entering else enter, plane if entering else face
        leave = min(leave, time) if closing < 0 else leave
    return enter if enter < leave else -1.0, face


@serial
def _cast_at_solids(
    bounds: np.ndarray,
    nearest: np.ndarray,
    order: np.ndarray,
    unit: np.ndarray,
    planes: np.ndarray,
    plane_counts: np.ndarray,
    origin: np.ndarray,
    rays: np.ndarray,
    distance: np.ndarray,
    solid: np.ndarray,
    face: np.ndarray,
) -> None:
    outside = planes[:, :, 0] * origin[0] + planes[:, :, 1] * origin[1] + planes[:, :, 2] * origin[2] + planes[:, :, 3]
    in_strip, in_tile = np.empty_like(order), np.empty_like(order)
    for left in range(0, rays.shape[1], _TILE):
        strip = in_strip[: _keep_in_view(rays[:, left : left + _TILE], bounds, order, in_strip)]
        for top in range(0, rays.shape[0], _TILE):
            count = _keep_in_view(rays[top : top + _TILE, left : left + _TILE], bounds, strip, in_tile)
            for row in range(top, min(top + _TILE, rays.shape[0])):
                for column in range(left, min(left + _TILE, rays.shape[1])):
                    x, y, z = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
                    length, best = np.sqrt(x * x + y * y + z * z), distance[row, column]
                    for place in range(count):
                        k = in_tile[place]
                        if nearest[k] > best * length:
                            break
                        if plane_counts[k]:
                            reach, plane = _enter_planes(planes, outside, k, plane_counts[k], x, y, z)
                        else:
                            reach, plane = _enter_ball(unit, k, origin, x, y, z), 0
                        if 0 < reach < best:
                            best, solid[row, column], face[row, column] = reach, k, plane
                    distance[row, column] = best
