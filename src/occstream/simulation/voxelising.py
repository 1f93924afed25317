"""Exact labels. As in labels made from LiDAR, a voxel is occupied when a surface passes through it."""

from collections.abc import Iterable

import numpy as np

from occstream.data.classes import OCC3D_NUSCENES
from occstream.data.labels import Labels
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert
from occstream.geometry.visibility import camera_mask
from occstream.jit import inlined, serial
from occstream.simulation.ground import KERB_M, ROAD, height, zone
from occstream.simulation.shapes import SHADE, Part
from occstream.simulation.solids import Solids
from occstream.simulation.world import World

# A surface that only grazes a voxel would leave no LiDAR point in it.
_TOUCH = 0.4


def voxelise(world: World, solids: Solids, grid: Grid, world_from_ego: Pose, cameras: Iterable[Camera]) -> Labels:
    """`mask_lidar` is all that some sweep could observe: everything but the insides of solids and of the earth."""
    semantics, instances = np.full(grid.shape, OCC3D_NUSCENES.free, np.uint8), np.zeros(grid.shape, np.int32)
    buried = np.zeros(grid.shape, bool)
    world_from_index = world_from_ego @ grid.ego_from_index
    _fill_ground(*world.ground, world_from_index, semantics, buried)

    ego_from_unit = invert(world_from_ego)[:3, :3] @ solids.world_from_unit
    middles = (ego_from_unit[:, :, 3] + invert(world_from_ego)[:3, 3] - grid.origin) / grid.voxel_size
    reaches = np.abs(ego_from_unit[:, :, :3]).sum(axis=2) / grid.voxel_size
    lows, highs = (np.floor(middles + sign * reaches + (sign > 0)).clip(0, grid.shape).astype(int) for sign in (-1, 1))
    owners = world.owners[solids.parts]
    order = np.argsort(world.ids[owners] > 0, kind="stable")  # Things are drawn last, and so win.
    order = order[np.not_equal(Part(*world.parts[solids.parts[order]].T).finish, SHADE)]
    shapes = solids.unit_from_world @ world_from_index, solids.planes @ world_from_index, solids.plane_counts
    _fill_solids(order, lows, highs, *shapes, world.kinds[owners], world.ids[owners], semantics, instances, buried)

    semantics[buried], instances[buried] = OCC3D_NUSCENES.free, 0
    seen = camera_mask(semantics != OCC3D_NUSCENES.free, grid, cameras)
    return Labels(semantics, instances, seen & ~buried, ~buried)


@serial
def _fill_ground(
    roads: np.ndarray,
    plots: np.ndarray,
    relief: np.ndarray,
    pose: np.ndarray,
    semantics: np.ndarray,
    buried: np.ndarray,
) -> None:
    for i in range(semantics.shape[0]):
        for j in range(semantics.shape[1]):
            x = pose[0, 0] * i + pose[0, 1] * j + pose[0, 3]
            y = pose[1, 0] * i + pose[1, 1] * j + pose[1, 3]
            z = pose[2, 0] * i + pose[2, 1] * j + pose[2, 3]
            layer = (height(relief, x, y) - z) / pose[2, 2]
            x, y = x + layer * pose[0, 2], y + layer * pose[1, 2]
            kind = zone(roads, plots, x, y)[0]
            k = int(np.floor((height(relief, x, y) + KERB_M * (kind != ROAD) - z) / pose[2, 2] + 0.5))
            buried[i, j, : max(k, 0)] = True
            if 0 <= k < semantics.shape[2]:
                semantics[i, j, k] = kind


@inlined
def _ball_depth(unit: np.ndarray, n: int, i: int, j: int, k: int) -> float:
    """How far outside a voxel's centre lies, in voxels along the surface's normal."""
    squared = gx = gy = gz = 0.0
    for axis in range(3):
        value = unit[n, axis, 0] * i + unit[n, axis, 1] * j + unit[n, axis, 2] * k + unit[n, axis, 3]
        squared += value * value
        gx, gy, gz = gx + value * unit[n, axis, 0], gy + value * unit[n, axis, 1], gz + value * unit[n, axis, 2]
    return (squared - np.sqrt(squared)) / (abs(gx) + abs(gy) + abs(gz) + 1e-12)


@serial
def _fill_solids(
    order: np.ndarray,
    lows: np.ndarray,
    highs: np.ndarray,
    unit: np.ndarray,
    planes: np.ndarray,
    plane_counts: np.ndarray,
    kinds: np.ndarray,
    ids: np.ndarray,
    semantics: np.ndarray,
    instances: np.ndarray,
    buried: np.ndarray,
) -> None:
    for n in order:
        faces = planes[n, : plane_counts[n]]
        faces = faces / np.abs(faces[:, :3]).sum(axis=1).reshape(-1, 1)
        for i in range(lows[n, 0], highs[n, 0]):
            for j in range(lows[n, 1], highs[n, 1]):
                for k in range(lows[n, 2], highs[n, 2]):
                    outside = -np.inf if len(faces) else _ball_depth(unit, n, i, j, k)
                    for face in range(len(faces)):
                        outside = max(
                            outside, faces[face, 0] * i + faces[face, 1] * j + faces[face, 2] * k + faces[face, 3]
                        )
                    # The shell is one voxel thick, so no ray slips through it.
                    if outside <= _TOUCH - 1:
                        buried[i, j, k] = True
                    elif outside < _TOUCH:
                        semantics[i, j, k], instances[i, j, k] = kinds[n], ids[n]
