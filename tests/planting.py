"""Copies of a recording with a mistake planted in them."""

from dataclasses import replace

import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from occstream.data.poses import POSE_COLUMNS
from occstream.data.rig import read_rig
from occstream.data.tables import Table
from occstream.data.writing import write_poses, write_rig
from occstream.geometry.poses import invert, rigid, unit_rotations, yaw_pose

OPTICAL_FROM_BODY = rigid(np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]))
HALF_ROLL = rigid(np.diag([1, -1, -1]))


def xyzw_as_wxyz(pose):
    return rigid(unit_rotations(Rotation.from_matrix(pose[:3, :3]).as_quat()).as_matrix(), pose[:3, 3])


def scaled(factor):
    return lambda pose: rigid(pose[:3, :3], factor * pose[:3, 3])


SUBJECTS = {"cameras": "camera '", "lidar": "the LiDAR", "points": "LiDAR's points", "poses": "poses.csv:"}
# By the part that is wrong and the words that must name the mistake.
MISTAKES = {
    ("cameras", "inverted"): invert,
    ("cameras", "other order"): xyzw_as_wxyz,
    ("cameras", "millimetres"): scaled(1000),
    ("cameras", "centimetres"): scaled(100),
    ("cameras", "body axes"): lambda pose: pose @ OPTICAL_FROM_BODY,
    ("cameras", "OpenGL"): lambda pose: pose @ HALF_ROLL,
    ("cameras", "NED"): lambda pose: HALF_ROLL @ pose,
    ("lidar", "inverted"): invert,
    ("lidar", "other order"): xyzw_as_wxyz,
    ("lidar", "millimetres"): scaled(1000),
    ("lidar", "by -90°"): lambda pose: pose @ yaw_pose(np.pi / 2),
    ("lidar", "z down"): lambda pose: pose @ HALF_ROLL,
    ("lidar", "camera's axes"): lambda pose: pose @ OPTICAL_FROM_BODY,
    ("points", "millimetres"): lambda points: 1000 * points,
    ("poses", "inverted"): invert,
    ("poses", "other order"): xyzw_as_wxyz,
    ("poses", "millimetres"): scaled(1000),
    ("poses", "camera's axes"): lambda pose: pose @ invert(OPTICAL_FROM_BODY),
    ("poses", "by -90°"): lambda pose: pose @ yaw_pose(np.pi / 2),
}


def plant(recording, out, *, only=None, **changes):
    """`changes` are functions for the cameras' or the lidar's mounting, the points or the poses. Labels stay behind."""
    out.mkdir()
    for name in ("images", "lidar", "frames.csv", "boxes.csv", "poses.csv"):
        if (recording / name).exists() and {"lidar": "points", "poses.csv": "poses"}.get(name) not in changes:
            (out / name).symlink_to((recording / name).resolve())
    rig, same = read_rig(recording / "rig.yaml"), lambda pose: pose
    cameras = {
        name: replace(camera, ego_from_camera=changes.get("cameras", same)(camera.ego_from_camera))
        for name, camera in rig.cameras.items()
        if only in (None, name)
    }
    write_rig(out / "rig.yaml", rig.cameras | cameras, changes.get("lidar", same)(rig.ego_from_lidar))
    before, after = (yaml.safe_load((folder / "rig.yaml").read_text()) for folder in (recording, out))
    (out / "rig.yaml").write_text(yaml.safe_dump(before | after, sort_keys=False))
    if "points" in changes:
        (out / "lidar").mkdir()
        for file in recording.glob("lidar/*.npz"):
            np.savez(out / "lidar" / file.name, points=changes["points"](np.load(file)["points"]))
    if "poses" in changes:
        table = Table(recording / "poses.csv", POSE_COLUMNS)
        turns = unit_rotations(table.numbers("qw", "qx", "qy", "qz")).as_matrix()
        poses = map(changes["poses"], map(rigid, turns, table.numbers("x", "y", "z")))
        write_poses(out / "poses.csv", zip(table.timestamps(), poses, strict=True))
    return out
