"""Ray casting into voxel grids."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Float64, Int8, Int64

from occstream.geometry.grid import Grid
from occstream.jit import serial


class Hits(NamedTuple):
    voxel: Int64[np.ndarray, " n"]  # Flat index of the first occupied voxel, or -1.
    distance: Float64[np.ndarray, " n"]  # Where the ray enters it, or else leaves the grid, in ray lengths.
    axis: Int8[np.ndarray, " n"]  # The axis of the face crossed there.


def cast_rays(
    occupied: Bool[np.ndarray, "x y z"],
    grid: Grid,
    origin: Float[np.ndarray, "3"],
    directions: Float[np.ndarray, "n 3"],
    start: float = 0.0,
    crossed: Bool[np.ndarray, "x y z"] | None = None,
) -> Hits:
    """Follow `origin + t * direction` from `t = start` to the first occupied voxel, marking the way in `crossed`."""
    count = len(directions)
    hits = Hits(np.full(count, -1), np.zeros(count), np.zeros(count, np.int8))
    steps = np.ascontiguousarray(directions / grid.voxel_size, dtype=np.float64)
    _march(
        np.ascontiguousarray(occupied), (origin - grid.origin) / grid.voxel_size, steps, float(start), crossed, *hits
    )
    return hits


@serial
def _first_crossing(origin: float, slope: float, time: float, size: int) -> tuple[int, int, float, float]:
    """Along one axis: the voxel at `time`, the step's sign, the time of the next face and the time between faces."""
    index = min(max(int(np.floor(origin + time * slope)), 0), size - 1)
    return index, 1 if slope > 0 else -1, (index + (slope > 0) - origin) / slope, abs(1 / slope)


@serial
def _nonzero(slope: float) -> float:
    return slope if abs(slope) > 1e-12 else 1e-12


@serial
def _march(
    occupied: np.ndarray,
    origin: np.ndarray,
    directions: np.ndarray,
    start: float,
    crossed: np.ndarray | None,
    voxels: np.ndarray,
    distances: np.ndarray,
    axes: np.ndarray,
) -> None:
    size_x, size_y, size_z = occupied.shape
    for ray in range(len(directions)):
        time, leave, axis = start, np.inf, 2
        for side in range(3):
            slope = _nonzero(directions[ray, side])
            low, high = -origin[side] / slope, (occupied.shape[side] - origin[side]) / slope
            if min(low, high) > time:
                time, axis = min(low, high), side
            leave = min(leave, max(low, high))
        if time < leave:
            x, step_x, next_x, gap_x = _first_crossing(origin[0], _nonzero(directions[ray, 0]), time, size_x)
            y, step_y, next_y, gap_y = _first_crossing(origin[1], _nonzero(directions[ray, 1]), time, size_y)
            z, step_z, next_z, gap_z = _first_crossing(origin[2], _nonzero(directions[ray, 2]), time, size_z)
            while 0 <= x < size_x and 0 <= y < size_y and 0 <= z < size_z:
                if crossed is not None:
                    crossed[x, y, z] = True
                if occupied[x, y, z]:
                    voxels[ray] = (x * size_y + y) * size_z + z
                    break
                if next_x <= next_y and next_x <= next_z:
                    x, time, next_x, axis = x + step_x, next_x, next_x + gap_x, 0
                elif next_y <= next_z:
                    y, time, next_y, axis = y + step_y, next_y, next_y + gap_y, 1
                else:
                    z, time, next_z, axis = z + step_z, next_z, next_z + gap_z, 2
        distances[ray], axes[ray] = time, axis
