"""A delivery robot's recording, with its own grid and classes, whose labels can be worked out on paper.

The robot moves a voxel a frame along x, far from the world's origin. A wall stands at y = 2.05, and person 5 walks
two voxels a frame. Points lie at voxel centres, so a voxel's index is (x + 3.15, y + 2.35, z + 0.2) / 0.1.
"""

import numpy as np
import toy
import yaml

from occstream.data.boxes import BOX_COLUMNS
from occstream.data.writing import write_image, write_poses, write_rig, write_table
from occstream.geometry.poses import rigid

GRID = {"shape": [64, 48, 16], "voxel_size": 0.1, "origin": [-3.2, -2.4, -0.25]}
CLASSES = ["floor", "wall", "vegetation", {"name": "pedestrian", "thing": True}, {"name": "bin", "thing": True}]
FLOOR, WALL, PLANT, PERSON, BIN, FREE = range(6)
HOME, LIDAR = np.array([4_000_000.0, -5_000_000.0, 100.0]), np.array([0.05, 0.05, 0.9])
START_NS, INTERVAL_NS = toy.START_NS, 500_000_000


def block(x, y, z):
    """Voxel centres, by ranges of indices in the first frame's grid."""
    return np.stack(np.meshgrid(range(*x), range(*y), range(*z)), -1).reshape(-1, 3) * 0.1 + (-3.15, -2.35, -0.2)


def time(frame):
    return START_NS + round(frame * INTERVAL_NS)


def write_sweep(folder, frame, *parts, classes=True):
    """Each part is points in the first frame's ego frame, and their class."""
    points = np.concatenate([points for points, _ in parts]) - LIDAR - (0.1 * frame, 0, 0)
    kinds = {"classes": np.concatenate([np.full(len(points), kind) for points, kind in parts])} if classes else {}
    np.savez(folder / "lidar" / f"{time(frame)}.npz", points=points, **kinds)


def scenery(frame):
    person = block((10, 13), (10, 13), (3, 12)) + np.array([0.2 * frame, 0, 0])
    return (block((0, 64), (0, 44), (2, 3)), FLOOR), (block((0, 64), (44, 45), (2, 14)), WALL), (person, PERSON)


def write_recording(folder, frames=4, *, classes=True):
    write_rig(folder / "rig.yaml", {"front": toy.camera(0), "left": toy.camera(90)}, rigid(np.eye(3), LIDAR))
    with (folder / "rig.yaml").open("a") as file:
        yaml.safe_dump({"grid": GRID, "classes": CLASSES}, file)
    write_poses(
        folder / "poses.csv", ((time(f), rigid(np.eye(3), HOME + np.array([0.1 * f, 0, 0]))) for f in range(frames))
    )
    boxes = (
        [time(f), 5, "pedestrian", *(HOME + np.array([0.2 * f - 2.05, -1.25, 0.5])), 0.3, 0.3, 0.9, 0]
        for f in range(frames)
    )
    write_table(folder / "boxes.csv", BOX_COLUMNS, boxes)
    (folder / "lidar").mkdir()
    for frame in range(frames):
        write_sweep(folder, frame, *scenery(frame), classes=classes)
        for name in ("front", "left"):
            write_image(
                folder / "images" / name / f"{time(frame)}.jpg", np.full((64, 96, 3), 20 * frame % 256, np.uint8)
            )
    return folder
