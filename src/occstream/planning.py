"""What a planner asks of a frame's voxels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float32, Int8, Int16, Int32, UInt8
from numpy.typing import ArrayLike
from scipy.ndimage import distance_transform_edt

from occstream.data.classes import GROUND_NAMES, ClassSet
from occstream.errors import InputError, blame
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert, rigid, transform

UNKNOWN, FREE, OCCUPIED = -1, 0, 100  # As in ROS's OccupancyGrid.
OUTSIDE = -1
_SLACK = 1e-6  # In voxels, for a band that ends right on a voxel's centre or face.


class BirdsEye(NamedTuple):
    occupancy: Int8[np.ndarray, "x y"]  # UNKNOWN, FREE or OCCUPIED.
    ground_m: Float32[np.ndarray, "x y"]  # The ground's height in the ego frame, from which the band was measured.
    resolution_m: float
    world_from_map: Pose  # The map's origin is the lowest corner of cell [0, 0], at the ego frame's height 0.


class Contents(NamedTuple):
    classes: Int16[np.ndarray, "*n"]  # OUTSIDE beyond the grid.
    instances: Int32[np.ndarray, "*n"]
    observed: UInt8[np.ndarray, "*n"]
    occupied: Bool[np.ndarray, "*n"]
    inside: Bool[np.ndarray, "*n"]


def ground_classes(classes: ClassSet, names: str | Sequence[str] | None) -> list[int]:
    if names is not None:
        return [classes.stuff_id(name) for name in ([names] if isinstance(names, str) else names)]
    if not (found := classes.stuff_named(GROUND_NAMES)):
        raise InputError(f"the names {', '.join(classes.names)} do not show which are ground; give ground=[NAME, …]")
    return found


def birds_eye(
    semantics: UInt8[np.ndarray, "x y z"],
    observed: UInt8[np.ndarray, "x y z"],
    grid: Grid,
    world_from_ego: Pose,
    free: int,
    ground: Sequence[int],
    band_m: tuple[float, float],
) -> BirdsEye:
    low, high = np.divide(band_m, grid.voxel_size)
    if not -np.inf < low < high:
        raise InputError(f"the band runs from {band_m[0]} to {band_m[1]} m; give a finite low_m below high_m")
    layers, is_ground = np.arange(grid.shape[2]), np.isin(np.arange(free + 1), ground)[semantics]
    # The top of a column's lowest stretch of ground: a bridge overhead is not what the vehicle stands on.
    surface = is_ground.copy()
    surface[..., :-1] &= ~is_ground[..., 1:]
    floor, has_ground = surface.argmax(axis=2), is_ground.any(axis=2)
    if has_ground.any():
        level = floor[tuple(distance_transform_edt(~has_ground, return_distances=False, return_indices=True))]
    else:
        level = np.full(floor.shape, -grid.origin[2] / grid.voxel_size - 0.5)
    # What lies under the supposed ground shows that it is a roof or a mistake, which must hide no obstacle.
    solid = (semantics != free) & ~is_ground
    # Or the thing under it is the mistake, so the band's top stays where it was.
    low_enough = layers - level[..., None] - 0.5 < high - _SLACK
    level = np.where(solid.any(axis=2), np.minimum(level, solid.argmax(axis=2)), level)
    # A voxel is in the band from its centre upwards, or ground that is a little misjudged would fill the map.
    high_enough = layers - level[..., None] > low - _SLACK
    first = high_enough.argmax(axis=2)
    in_band = high_enough & (low_enough | (layers == first[..., None]))
    blocked = (in_band & solid).any(axis=2)
    # Only the bottom of the band will do: the air behind a low wall is seen, but not what stands there.
    seen_low, seen_floor = (np.take_along_axis(observed, at[..., None], axis=2)[..., 0] > 0 for at in (first, floor))
    clear = high_enough[..., -1] & (seen_low | (seen_floor & has_ground))
    return BirdsEye(
        np.select([blocked, clear], [OCCUPIED, FREE], UNKNOWN).astype(np.int8),
        ((level + 0.5) * grid.voxel_size + grid.origin[2]).astype(np.float32),
        grid.voxel_size,
        world_from_ego @ rigid(np.eye(3), (*grid.origin[:2], 0)),
    )


def contents_at(
    world_points: ArrayLike,
    semantics: UInt8[np.ndarray, "x y z"],
    instances: Int32[np.ndarray, "x y z"],
    observed: UInt8[np.ndarray, "x y z"],
    grid: Grid,
    world_from_ego: Pose,
    free: int,
) -> Contents:
    with blame("the points", ValueError):
        given = np.asarray(world_points)
    if given.dtype.kind not in "iuf" or (given.shape[-1:] != (3,) and given.shape != (0,)):
        raise InputError(f"the points are {given.dtype} of shape {given.shape}; expected numbers of shape [..., 3]")
    if given.dtype.kind == "f" and np.spacing(given.dtype.type(abs(world_from_ego[:3, 3]).max())) > grid.voxel_size / 4:
        raise InputError(f"{given.dtype} is too coarse this far from the world's origin; keep the points in float64")
    points = (given.reshape(0, 3) if given.shape == (0,) else given).astype(np.float64)
    with np.errstate(invalid="ignore", over="ignore"):
        points = transform(invert(world_from_ego), points)
    # What is not finite, or too far for an integer, is put just beyond the grid.
    indices, inside = grid.locate(np.nan_to_num(points, nan=np.inf).clip(np.subtract(grid.origin, 1), grid.end + 1))
    voxel = tuple(np.moveaxis(indices, -1, 0))
    classes = np.where(inside, semantics[voxel].astype(np.int16), OUTSIDE)
    return Contents(classes, instances[voxel] * inside, observed[voxel] * inside, inside & (classes != free), inside)
