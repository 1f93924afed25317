"""Which voxels a sweep's rays cross."""

import numpy as np
from jaxtyping import Float32, Float64, UInt16

from occstream.geometry.rays import _first_crossing, _nonzero
from occstream.jit import serial

MAX_NUMBER = 2**16 - 1
_PATIENCE = 3


@serial
def mark_crossed(
    points: Float32[np.ndarray, "n 3"],
    pose: Float64[np.ndarray, "4 4"],
    origin: Float64[np.ndarray, "3"],
    number: int,
    crossed_by: UInt16[np.ndarray, "x y z"],
) -> None:
    """Write the sweep's `number` into the voxels between each point, moved by `pose`, and `origin`. Units are voxels.

    Rays run backwards, and so converge. One ends after a few voxels in a row that this sweep has crossed already:
    from there on it lies within a voxel of an earlier ray. No voxel is marked that no ray crosses.
    """
    size_x, size_y, size_z = crossed_by.shape
    origin_x, origin_y, origin_z = origin
    for at in range(len(points)):
        a, b, c = points[at, 0], points[at, 1], points[at, 2]
        from_x = pose[0, 0] * a + pose[0, 1] * b + pose[0, 2] * c + pose[0, 3]
        from_y = pose[1, 0] * a + pose[1, 1] * b + pose[1, 2] * c + pose[1, 3]
        from_z = pose[2, 0] * a + pose[2, 1] * b + pose[2, 2] * c + pose[2, 3]
        slope_x, slope_y, slope_z = (
            _nonzero(origin_x - from_x),
            _nonzero(origin_y - from_y),
            _nonzero(origin_z - from_z),
        )
        time, end = 0.0, 1.0
        for start, slope, size in ((from_x, slope_x, size_x), (from_y, slope_y, size_y), (from_z, slope_z, size_z)):
            low, high = -start / slope, (size - start) / slope
            time, end = max(time, min(low, high)), min(end, max(low, high))
        if time >= end:
            continue
        x, step_x, next_x, gap_x = _first_crossing(from_x, slope_x, time, size_x)
        y, step_y, next_y, gap_y = _first_crossing(from_y, slope_y, time, size_y)
        z, step_z, next_z, gap_z = _first_crossing(from_z, slope_z, time, size_z)
        known = 0
        while known < _PATIENCE and time < end and 0 <= x < size_x and 0 <= y < size_y and 0 <= z < size_z:
            known = known + 1 if crossed_by[x, y, z] == number else 0
            crossed_by[x, y, z] = number
            if next_x <= next_y and next_x <= next_z:
                x, time, next_x = x + step_x, next_x, next_x + gap_x
            elif next_y <= next_z:
                y, time, next_y = y + step_y, next_y, next_y + gap_y
            else:
                z, time, next_z = z + step_z, next_z, next_z + gap_z
