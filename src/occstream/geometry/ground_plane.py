"""Finding the ground in a LiDAR sweep."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from occstream.geometry.poses import Pose, transform

_REACH_M, _CELL_M, _THICKNESS_M = 12.0, 0.3, 0.05
_MAX_SLOPE = np.tan(np.radians(25))
_TRIALS, _MIN_CELLS = 200, 30


class Ground(NamedTuple):
    height: float  # At the frame's origin.
    tilt: float


def find_ground(sweeps: Iterable[Float[np.ndarray, "n 3"]], frame_from_lidar: Pose) -> Ground | None:
    """The median over sweeps, in a frame whose z points roughly up. None unless half of them show the ground."""
    fits = [_fit(transform(frame_from_lidar, points), frame_from_lidar[:3, 3]) for points in sweeps]
    found = [fit for fit in fits if fit]
    return Ground(*np.median(found, axis=0).tolist()) if found and 2 * len(found) >= len(fits) else None


def _fit(points: Float[np.ndarray, "n 3"], sensor: Float[np.ndarray, "3"]) -> Ground | None:
    points = points[np.linalg.norm(points[:, :2] - sensor[:2], axis=1) < _REACH_M]
    if len(points) < _MIN_CELLS or np.ptp(points[:, 2]) + abs(points[0, 2] - sensor[2]) < _THICKNESS_M:
        return None  # A scan in one level plane shows no ground.
    # One vote for each cell, so that dense returns from the vehicle's own roof count for little.
    cells = np.floor((points[:, :2] - sensor[:2] + _REACH_M) / _CELL_M).astype(int) @ (1000, 1)
    order = np.lexsort((points[:, 2], cells))
    rows, z = np.column_stack([points[order, :2], np.ones(len(order))]), points[order, 2]
    _, lowest, cell = np.unique(cells[order], return_index=True, return_inverse=True)
    rise = z - z[lowest][cell]
    flat = np.bincount(cell, (rise > 0.12) & (rise < 0.6)) == 0  # Walls are not.
    if flat.sum() < _MIN_CELLS:
        return None
    triples = np.random.default_rng(0).choice(lowest[flat], (_TRIALS, 3))
    triples = triples[np.abs(np.linalg.det(rows[triples])) > _CELL_M**2]
    planes = np.linalg.solve(rows[triples], z[triples, None])[..., 0]
    under = planes @ (*sensor[:2], 1) < sensor[2] + _CELL_M  # Points given in the ego frame have their origin on it.
    planes = planes[under & (np.hypot(planes[:, 0], planes[:, 1]) < _MAX_SLOPE)]
    above = z[lowest] - planes @ rows[lowest].T
    # Little lies under the ground, which tells it from a ceiling or a table.
    scores = (np.abs(above[:, flat]) < _THICKNESS_M).sum(axis=1) - (above < -5 * _THICKNESS_M).sum(axis=1)
    if scores.max(initial=0) < max(_MIN_CELLS, flat.sum() / 8):
        return None
    on = (np.abs(z - rows @ planes[scores.argmax()]) < _THICKNESS_M) & flat[cell]
    along, across, height = np.linalg.lstsq(rows[on], z[on])[0]
    return Ground(height, np.arctan(np.hypot(along, across)))
