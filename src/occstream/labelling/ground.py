"""Finding the ground in a sweep whose points have no classes."""

import numpy as np
from jaxtyping import Bool, Float64, Int64
from scipy.ndimage import distance_transform_edt
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from occstream.jit import serial

MAX_SLOPE = 0.35
_HEADROOM_M = 1.0  # What hangs higher than this over a cell's lowest point does not stand on it.
_NEAR_CELLS = 50  # Farther out, cells grow with their range, as the gaps between a LiDAR's rings do.
_MAX_RANGE_M = 300.0
_MIN_PATCH_CELLS = 16


def heights_above_ground(
    points: Float64[np.ndarray, "n 3"], evidence: Bool[np.ndarray, " n"], roughness_m: float
) -> Float64[np.ndarray, " n"]:
    """Of ego-frame points. Only those in `evidence` can define the ground. Infinite if there is none.

    A cell is flat if nothing stands on its lowest point. Flat cells join into patches, and a patch is ground if most
    of it rises no more steeply than MAX_SLOPE from all other patches, or lies level with the vehicle and near it.
    """
    if not evidence.any():
        return np.full(len(points), np.inf)
    (cells, sides), known = _cells(points, 2 * roughness_m), points[evidence]
    (lowest, flat), shape = _lowest_points(known, cells[evidence], sides.size, roughness_m), sides.shape
    level = np.flatnonzero(flat)
    patches = _patches(level, known[lowest[level]], shape, roughness_m)
    # A scrap may be a reflection, or a ledge seen over a fence. In a sparse sweep, though, all patches are scraps.
    sizes = np.bincount(patches)[patches]
    large = sizes >= min(_MIN_PATCH_CELLS, sizes.max(initial=0) / _MIN_PATCH_CELLS)
    level, patches, sizes, low = level[large], patches[large], sizes[large], known[lowest[level[large]]]

    ceilings = np.full(sides.size, np.inf)
    ceilings[level] = low[:, 2]
    _ceilings(ceilings.reshape(shape), MAX_SLOPE * sides)
    likely = low[:, 2] < ceilings[level] + roughness_m / 2
    likely |= (abs(low[:, 2]) < roughness_m / 2) & (np.hypot(*low[:, :2].T) < 2 * roughness_m * _NEAR_CELLS)
    accepted = np.bincount(patches, likely)[patches] >= sizes / 2
    if not accepted.any():
        return np.full(len(points), np.inf)
    rows = np.full(len(flat), -1)
    rows[level[accepted]] = np.flatnonzero(accepted)
    across, along = distance_transform_edt(rows.reshape(shape) < 0, return_distances=False, return_indices=True)
    below = low[rows[(across * shape[1] + along).ravel()[cells]]]
    # In a cell of ground, what the slope explains is no height.
    return np.where(evidence & (rows[cells] >= 0), _excess(points, below), points[:, 2] - below[:, 2])


def _excess(points: Float64[np.ndarray, "n 3"], others: Float64[np.ndarray, "n 3"]) -> Float64[np.ndarray, " n"]:
    """How much higher each point lies than the steepest ground could rise from the other."""
    x, y, z = (points - others).T
    return z - MAX_SLOPE * np.sqrt(x * x + y * y)


def _cells(
    points: Float64[np.ndarray, "n 3"], side_m: float
) -> tuple[Int64[np.ndarray, " n"], Float64[np.ndarray, "x y"]]:
    """Flat indices in a map with an empty border, and the length of each of its cells."""
    x, y, _ = points.T
    ranges, near_m = np.sqrt(x * x + y * y) + 1e-9, _NEAR_CELLS * side_m
    scale = _NEAR_CELLS * np.arcsinh(ranges.clip(max=_MAX_RANGE_M) / near_m) / ranges
    across, along = (np.floor(axis * scale).astype(np.int64) for axis in (x, y))
    x, y = (np.arange(axis.min() - 1, axis.max() + 2) for axis in (across, along))
    return (across - x[0]) * len(y) + along - y[0], side_m * np.cosh(np.sqrt(x[:, None] ** 2 + y**2) / _NEAR_CELLS)


def _patches(
    cells: Int64[np.ndarray, " m"], low: Float64[np.ndarray, "m 3"], shape: tuple[int, ...], roughness_m: float
) -> Int64[np.ndarray, " m"]:
    """A number that neighbouring cells share unless a step parts them."""
    rows = np.full(shape[0] * shape[1], -1)
    rows[cells] = np.arange(len(cells))
    neighbours = rows[cells[:, None] + (1, shape[1] - 1, shape[1], shape[1] + 1)]
    first, second = np.nonzero(neighbours >= 0)[0], neighbours[neighbours >= 0]
    gentle = np.maximum(_excess(low[first], low[second]), _excess(low[second], low[first])) < roughness_m / 4
    links = coo_array((np.ones(gentle.sum()), (first[gentle], second[gentle])), shape=(len(cells), len(cells)))
    return connected_components(links, directed=False)[1]


@serial
def _rise(points: np.ndarray, point: int, other: int) -> float:
    """The height that the steepest ground through `other` has at `point`."""
    x, y = points[point, 0] - points[other, 0], points[point, 1] - points[other, 1]
    return points[other, 2] + MAX_SLOPE * np.sqrt(x * x + y * y)


@serial
def _lowest_points(
    points: np.ndarray, cells: np.ndarray, count: int, roughness_m: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's lowest point, or -1, and whether the cell is flat."""
    lowest = np.full(count, -1)
    for point, cell in enumerate(cells):
        if lowest[cell] < 0 or points[point, 2] < points[lowest[cell], 2]:
            lowest[cell] = point
    flat = lowest >= 0
    for point, cell in enumerate(cells):
        if _rise(points, point, lowest[cell]) + roughness_m < points[point, 2] < points[lowest[cell], 2] + _HEADROOM_M:
            flat[cell] = False
    return lowest, flat


@serial
def _ceilings(heights: np.ndarray, rises: np.ndarray) -> None:
    """Lower each cell to the least that any other cell's height and the rise from there allow, in two passes."""
    width, length = heights.shape
    for step in (1, -1):
        for x in range(1, width - 1) if step > 0 else range(width - 2, 0, -1):
            for y in range(1, length - 1) if step > 0 else range(length - 2, 0, -1):
                straight = min(heights[x, y - step], heights[x - step, y]) + rises[x, y]
                diagonal = min(heights[x - step, y - 1], heights[x - step, y + 1]) + 2**0.5 * rises[x, y]
                heights[x, y] = min(heights[x, y], straight, diagonal)
