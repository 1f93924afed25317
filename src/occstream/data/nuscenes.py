"""The reader of nuScenes, with Occ3D's labels in `gts/`."""

import logging
from pathlib import Path

import numpy as np
from jaxtyping import Int64

from occstream.data.benchmark import BenchmarkScene, split_by_scene
from occstream.data.boxes import Boxes, track_velocities
from occstream.data.classes import OCC3D_NUSCENES
from occstream.data.index import Index, cached_index
from occstream.data.instances import instances_from_boxes
from occstream.data.labels import Labels, read_labels
from occstream.data.nuscenes_tables import (
    BOX_TABLES,
    FRAME_TABLES,
    LIDARSEG_TABLE,
    index_tables,
    lidarseg_classes,
    table_path,
)
from occstream.data.scene import Scene
from occstream.data.survey import NO_CLASS, Footprint, Survey, Sweep, digest
from occstream.errors import InputError, blame
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, invert, transform

_BODY = (-0.8, 3.3, -0.9, 0.9)  # A quarter of a sweep's points lie on the car.

log = logging.getLogger(__name__)


def _scene_names(numbers: str) -> frozenset[str]:
    spans = [list(map(int, span.split("-"))) for span in numbers.split()]
    return frozenset(f"scene-{number:04}" for span in spans for number in range(span[0], span[-1] + 1))


# The tables do not hold the official splits. Train is the rest of trainval, and test is a version of its own.
LISTED_SPLITS = {
    "val": _scene_names(
        "3 12-18 35-36 38-39 92-110 221 268-278 329-332 344-346 519-524 552-565 625-627 629-630 632-638 770-771 775 "
        "777-778 780-784 794-800 802 904-917 919-931 962-963 966-969 971-972 1059-1073"
    ),
    "mini_train": _scene_names("61 553 655 757 796 1077 1094 1100"),
    "mini_val": _scene_names("103 916"),
}
_SPLIT_SIZES = {"train": 700, "test": 150} | {split: len(names) for split, names in LISTED_SPLITS.items()}
_TRAINVAL, _MINI, _TEST = "v1.0-trainval", "v1.0-mini", "v1.0-test"
# Where each split's scenes are found, best first.
_VERSIONS = {
    None: (_TRAINVAL, _MINI, _TEST),
    "train": (_TRAINVAL, _MINI),
    "val": (_TRAINVAL, _MINI),
    "test": (_TEST,),
    "mini_train": (_MINI, _TRAINVAL),
    "mini_val": (_MINI, _TRAINVAL),
}


class NuScenesScene(BenchmarkScene, Survey):
    classes = OCC3D_NUSCENES
    _VALUES_PER_POINT = 5

    def __init__(self, root: Path, tables: Path, rows: Index, box_distance_m: float) -> None:
        super().__init__(root, tables, rows)
        self._box_distance_m = box_distance_m
        self.label_rule = (
            "True ids come from nuScenes' boxes by LaGS's rule: a thing voxel that touches no box of its class "
            f"takes the nearest within {box_distance_m:g} m."
        )

    def _published_path(self, index: int) -> Path:
        return self.path / "gts" / self.name / self.frame_name(index) / "labels.npz"

    def _published_labels(self, index: int, *, with_lidar_mask: bool) -> Labels:
        boxes = self.boxes(index)
        return read_labels(
            self.label_path(index),
            self.grid,
            self.classes,
            with_lidar_mask=with_lidar_mask,
            number=lambda semantics: instances_from_boxes(semantics, boxes, self.grid, self._box_distance_m),
        )

    def boxes(self, index: int) -> Boxes:
        """A box's id is its row in `instance.json`, counted from 1."""
        return self.boxes_at(int(self.timestamps_ns[index]))[0]

    def boxes_at(self, time_ns: int) -> tuple[Boxes, Pose]:
        frames, boxes, pose = self._rows.frames, self._rows.boxes, self._row_at(time_ns)["world_from_ego"]
        if not len(boxes):
            for path in (path for name in BOX_TABLES if not (path := table_path(self._tables, name)).exists()):
                raise InputError(f"{path}: is missing, and instance ids come from it; restore it from the download")
            return Boxes.none(), pose
        times_ns = frames["time_ns"][boxes["frame"] - frames["number"][0]]
        now, ego_from_world = times_ns == time_ns, invert(pose)
        velocities = track_velocities(times_ns, boxes["id"], boxes["centre"])[now]
        boxes, turn = boxes[now], ego_from_world[:3, :3].T
        # Turned in three dimensions before the tilt is dropped, since a box may lean with the road.
        forward, left, _ = (boxes["heading"] @ turn).T
        return Boxes(
            boxes["id"].astype(int),
            boxes["kind"].astype(int),
            transform(ego_from_world, boxes["centre"]),
            boxes["size"].copy(),
            np.arctan2(left, forward),
            velocities @ turn,
        ), pose

    def sweep_times_ns(self) -> Int64[np.ndarray, " sweeps"]:
        """Those of the key frames, since no other sweep has boxes or point classes."""
        paths = [self.path / name.decode() for name in self._rows.frames["sweep"]]
        return self._rows.frames["time_ns"][[path.is_file() for path in paths]]

    def sweep_at(self, time_ns: int) -> Sweep:
        row = self._row_at(time_ns)
        points = self._read_points(self.path / row["sweep"].decode())
        classes, kept = np.full(len(points), NO_CLASS, np.uint8), np.isfinite(points).all(axis=1)
        if path := self._lidarseg_path(row):
            with blame(path, OSError):
                if (size := path.stat().st_size) != len(points):
                    raise InputError(f"has {size} classes for {len(points)} points; restore it from the download")
                classes = lidarseg_classes(self._tables)[np.fromfile(path, np.uint8)]
            kept &= classes != self.classes.free
        mount = row["ego_from_lidar"]
        return Sweep(transform(mount, points[kept]), classes[kept], mount[:3, 3], row["world_from_ego"])

    def cameras(self, index: int) -> list[Camera]:
        ego_from_world = invert(self.world_from_ego(index))
        return [self._camera(shot, index).moved(ego_from_world @ shot["world_from_ego"]) for shot in self._shots(index)]

    def body(self) -> Footprint:
        return _BODY

    def survey_digest(self) -> str:
        _, frames, shots, boxes = self._rows
        # Not the rows' numbers, which differ between the mini and the full tables.
        numbers = [frames[name] for name in ("time_ns", "world_from_ego", "ego_from_lidar")]
        numbers += [shots[name] for name in ("size", "intrinsics", "ego_from_camera", "world_from_ego")]
        numbers += [boxes[name] for name in boxes.dtype.names or () if name != "frame"]
        files = [
            path for row in frames for path in (self.path / row["sweep"].decode(), self._lidarseg_path(row)) if path
        ]
        return digest([*(array.tobytes() for array in numbers), *files])

    def _lidarseg_path(self, row: np.void) -> Path | None:
        listed = "lidarseg" in (row.dtype.names or ()) and row["lidarseg"]
        return self.path / listed.decode() if listed else None


def is_root(root: Path) -> bool:
    return any((root / version).is_dir() for version in _VERSIONS[None])


def list_scenes(root: Path, split: str | None, box_distance_m: float) -> list[Scene]:
    if split not in _VERSIONS:
        raise InputError(f"{root}: nuScenes has no split {split!r}; choose from {', '.join(filter(None, _VERSIONS))}")
    tables = next((root / version for version in _VERSIONS[split] if (root / version).is_dir()), None)
    if tables is None:
        raise InputError(f"{root}: has no {_VERSIONS[split][0]} folder, which split {split} needs; unpack it there")
    sources = [table_path(tables, name) for name in (*FRAME_TABLES, *BOX_TABLES, LIDARSEG_TABLE)]
    index = cached_index(sources, lambda: index_tables(tables))
    scenes = [NuScenesScene(root, tables, rows, box_distance_m) for rows in split_by_scene(index)]
    chosen: list[Scene] = [scene for scene in scenes if _in_split(scene.name, split)]
    if not chosen:
        raise InputError(f"{tables}: has no scene of split {split}; choose another --split, or --scenes")
    if split and len(chosen) < _SPLIT_SIZES[split]:
        log.warning("%s: has only %d of the %d scenes of split %s", tables, len(chosen), _SPLIT_SIZES[split], split)
    return chosen


def _in_split(name: str, split: str | None) -> bool:
    if split in LISTED_SPLITS:
        return name in LISTED_SPLITS[split]
    return split != "train" or name not in LISTED_SPLITS["val"]
