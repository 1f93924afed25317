"""Preparing a sweep: which class or box each of its points belongs to."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float32, Float64, Int32, Int64

from occstream.data.boxes import Boxes
from occstream.data.classes import GROUND_NAMES, ClassSet
from occstream.data.label_folder import Settings
from occstream.data.survey import NO_CLASS, Survey
from occstream.errors import InputError, blame
from occstream.geometry.poses import Pose, invert
from occstream.jit import serial
from occstream.labelling.ground import heights_above_ground

BOX_MARGIN_M = 0.1
_MAX_HALO_M = 0.3
_MAX_COORDINATE_M = 10_000
_ROUGHNESS_M = (0.08, 0.2)
_OTHER_NAMES = ("other", "others", "general_object", "obstacle", "static", "structure", "manmade", "building", "wall")


class Cloud(NamedTuple):
    """Points in the ego frame at the sweep's time."""

    points: Float32[np.ndarray, "n 3"]
    owners: Int32[np.ndarray, " n"]  # A stuff class, free's id for none, or one more than that plus a box's row.
    origin: Float64[np.ndarray, "3"]
    world_from_ego: Pose
    tracks: Int64[np.ndarray, " boxes"]
    box_from_ego: Float64[np.ndarray, "boxes 4 4"]
    guessed: bool  # Whether some points came without a class.
    thing_points: int
    dropped_points: int  # Those of things that lie in no box.


def box_poses(boxes: Boxes) -> Float64[np.ndarray, "boxes 4 4"]:
    """From each box's own frame to the frame that the boxes are given in."""
    poses, cos, sin = np.tile(np.eye(4), (len(boxes.ids), 1, 1)), np.cos(boxes.yaws), np.sin(boxes.yaws)
    poses[:, 0, 0], poses[:, 0, 1], poses[:, 1, 0], poses[:, 1, 1], poses[:, :3, 3] = cos, -sin, sin, cos, boxes.centres
    return poses


def ground_and_other(classes: ClassSet, settings: Settings) -> tuple[int, int]:
    """The classes for points that have none: those chosen, or those whose names say so."""
    grounds = [classes.stuff_id(settings.ground)] if settings.ground else classes.stuff_named(GROUND_NAMES)
    rest = [index for index in classes.stuff_named(classes.names) if index not in grounds]
    others = [classes.stuff_id(settings.other)] if settings.other else classes.stuff_named(_OTHER_NAMES)
    others = others or rest * (len(rest) == 1)
    if not (grounds and others):
        raise InputError(
            f"its points have no classes, and the names {', '.join(classes.names)} do not show which is for "
            + ("the ground; give --ground CLASS" if others else "what is not ground; give --ground and --other CLASS")
        )
    return grounds[0], others[0]


def prepare(scene: Survey, time_ns: int, settings: Settings) -> Cloud:
    sweep, (boxes, world_from_boxes), classes = scene.sweep_at(time_ns), scene.boxes_at(time_ns), scene.classes
    (back, front, right, left), (x, y, z) = settings.body or scene.body(), sweep.points.T
    kept = ((x < back) | (x > front) | (y < right) | (y > left)) & (abs(x) + abs(y) + abs(z) < _MAX_COORDINATE_M)
    points, given = sweep.points[kept], sweep.classes[kept]
    box_from_ego = np.linalg.inv(invert(sweep.world_from_ego) @ world_from_boxes @ box_poses(boxes))

    bare = given == NO_CLASS
    thing = np.isin(given, classes.things)
    rows, gaps, asked = np.full(len(points), -1), np.full(len(points), np.inf), thing | bare
    rows[asked], gaps[asked] = _nearest_boxes(points[asked], box_from_ego, boxes.sizes / 2)
    boxed = gaps <= BOX_MARGIN_M
    owners = np.where(boxed, classes.free + 1 + rows, np.where(asked, classes.free, given))
    if bare.any():
        with blame(scene.path):
            ground, other = ground_and_other(classes, settings)
        roughness = float(np.clip(scene.grid.voxel_size / 2, *_ROUGHNESS_M))
        heights = heights_above_ground(points, ~boxed, roughness)
        # Mirrors and limbs stick out of their boxes, and would leave a trail.
        halo = gaps <= BOX_MARGIN_M + min(scene.grid.voxel_size, _MAX_HALO_M)
        owners[bare & ~halo] = other
        # In a box, only what lies right on the ground stays behind: tyres and feet must follow.
        owners[bare & (heights < np.where(boxed, roughness / 3, roughness))] = ground
    counts = bool(bare.any()), int(thing.sum()), int((thing & ~boxed).sum())
    points, owners = points.astype(np.float32), owners.astype(np.int32)
    return Cloud(points, owners, sweep.origin, sweep.world_from_ego, boxes.ids, box_from_ego, *counts)


@serial
def _nearest_boxes(points: np.ndarray, box_from_ego: np.ndarray, halves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest box, and how far outside that box's faces it lies. The deepest wins where boxes overlap."""
    rows, gaps = np.full(len(points), -1), np.full(len(points), np.inf)
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    for box, pose in enumerate(box_from_ego):
        (xx, xy, xz, x0), (yx, yy, yz, y0), (zx, zy, zz, z0) = pose[0], pose[1], pose[2]
        length, width, height = halves[box]
        for at in range(len(points)):
            gap = max(
                abs(xx * x[at] + xy * y[at] + xz * z[at] + x0) - length,
                abs(yx * x[at] + yy * y[at] + yz * z[at] + y0) - width,
                abs(zx * x[at] + zy * y[at] + zz * z[at] + z0) - height,
            )
            if gap < gaps[at]:
                rows[at], gaps[at] = box, gap
    return rows, gaps
