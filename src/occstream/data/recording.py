"""The reader of occstream's own layout: `rig.yaml`, `poses.csv`, `images/` and optional labels."""

import hashlib
import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64

from occstream.data.boxes import Boxes, read_boxes
from occstream.data.frame import Frame, check_image
from occstream.data.images import IMAGE_SUFFIXES, read_image
from occstream.data.labels import Labels, read_labels
from occstream.data.rig import read_rig
from occstream.data.scene import Scene
from occstream.data.tables import Table
from occstream.errors import InputError, blame
from occstream.files import read_arrays, visible_entries
from occstream.geometry.poses import Pose, Trajectory, invert, transform, unit_rotations

# No camera rig runs at over 1 kHz, so closer frames mean that the unit is not nanoseconds.
_MIN_FRAME_INTERVAL_NS = 1_000_000
_CLOCK_SLACK_NS = 1_000_000_000

POSE_COLUMNS = ("timestamp", "x", "y", "z", "qw", "qx", "qy", "qz")

log = logging.getLogger(__name__)


class _TimedFiles:
    """The files of a folder that are named by their timestamps."""

    def __init__(self, folder: Path, suffixes: Sequence[str]) -> None:
        self.folder = folder
        self.paths: dict[int, Path] = {}
        candidates = [path for path in visible_entries(folder) if path.suffix.lower() in suffixes]
        for path in candidates:
            if path.stem.isdecimal() and int(path.stem) < 2**63 and self.paths.setdefault(int(path.stem), path) != path:
                raise InputError(f"{path}: has the same timestamp as {self.paths[int(path.stem)].name}; keep one")
        if candidates and not self.paths:
            raise InputError(f"{candidates[0]}: must be named by its timestamp in whole nanoseconds")
        self.times_ns = np.array(sorted(self.paths), dtype=np.int64)


def scene_name(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


class Recording(Scene):
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = scene_name(path)
        self.rig = read_rig(path / "rig.yaml")
        self.grid, self.classes, self.ego_from_lidar = self.rig.grid, self.rig.classes, self.rig.ego_from_lidar
        folders = {folder.name: folder for folder in visible_entries(path / "images")}
        folders = {name.lower(): folder for name, folder in folders.items()} | folders
        self._images = {
            name: _TimedFiles(folder, IMAGE_SUFFIXES)
            for name in sorted(self.rig.cameras)
            if (folder := folders.get(name) or folders.get(name.lower()))
        }
        self._unclaimed = sorted(
            {f.name for f in folders.values() if f.is_dir()} - {f.folder.name for f in self._images.values()}
        )
        self._labels = _TimedFiles(path / "labels", [".npz"])
        self.timestamps_ns = self._frame_times()
        self._span_ns = self.timestamps_ns[0] - _CLOCK_SLACK_NS, self.timestamps_ns[-1] + _CLOCK_SLACK_NS
        intervals = np.diff(self.timestamps_ns)
        self._tolerance_ns = np.median(intervals) / 2 if len(intervals) else np.inf
        if 2 * self._tolerance_ns < _MIN_FRAME_INTERVAL_NS:
            raise InputError(
                f"{path}: frames lie {2 * self._tolerance_ns:.0f} ns apart; timestamps must be nanoseconds"
            )

    def frame(self, index: int) -> Frame:
        time = int(self.timestamps_ns[index])
        images, poses = {}, {}
        for name, files in self._checked_images.items():
            if (fired := self._nearest(files.times_ns, time)) is not None:
                images[name], poses[name] = read_image(files.paths[fired]), self._pose_at(fired)
                with blame(files.paths[fired]):
                    check_image(images[name], self.rig.cameras[name], name)
        return Frame(
            timestamp_ns=time,
            world_from_ego=self._pose_at(time),
            images=images,
            cameras=self.rig.cameras,
            world_from_ego_at_image=poses,
            scene=self.name,
            source=str(self.path.resolve()),
        )

    def world_from_ego(self, index: int) -> Pose:
        return self._pose_at(int(self.timestamps_ns[index]))

    def fingerprint(self) -> str:
        with blame(self.path / "poses.csv", OSError):
            sources = [(self.path / name).read_bytes() for name in ("rig.yaml", "poses.csv")]
        return hashlib.sha256(b"".join([super().fingerprint().encode(), *sources])).hexdigest()

    def has_labels(self, index: int) -> bool:
        return int(self.timestamps_ns[index]) in self._labels.paths

    def labels(self, index: int, *, with_lidar_mask: bool = True) -> Labels:
        path = self._labels.paths.get(int(self.timestamps_ns[index]), self.label_path(index))
        return read_labels(path, self.grid, self.classes, with_lidar_mask=with_lidar_mask)

    def points(self, index: int) -> Float[np.ndarray, "n 3"] | None:
        time = int(self.timestamps_ns[index])
        if (swept := self._nearest(self._sweeps.times_ns, time)) is None:
            return None
        points = read_arrays(self._sweeps.paths[swept], ["points"])["points"].astype(np.float64)
        if points.shape[1:] != (3,):
            raise InputError(f"{self._sweeps.paths[swept]}: points has shape {points.shape}; expected N×3")
        ego_from_lidar = invert(self._pose_at(time)) @ self._pose_at(swept) @ self.ego_from_lidar
        return transform(ego_from_lidar, points[np.isfinite(points).all(axis=1)])

    def boxes(self, index: int) -> Boxes:
        time, (times, boxes) = int(self.timestamps_ns[index]), self._boxes
        if (drawn := self._nearest(times, time)) is None:
            return Boxes.none()
        rows = slice(*np.searchsorted(times, [drawn, drawn + 1]))
        return boxes.select(rows).moved(invert(self._pose_at(time)))

    def _frame_times(self) -> Int64[np.ndarray, " frames"]:
        if (self.path / "frames.csv").exists():
            return Table(self.path / "frames.csv", ["timestamp"]).increasing_order()[0]
        times = max((files.times_ns for files in self._images.values()), key=len, default=np.zeros(0, np.int64))
        if not len(times) and not self._labels.paths:
            raise InputError(f"{self.path}: has no frames; put images in images/<camera>/<timestamp>.jpg")
        return times if len(times) else self._labels.times_ns

    def _nearest(self, times_ns: Int64[np.ndarray, " n"], time_ns: int) -> int | None:
        after = int(np.searchsorted(times_ns, time_ns))
        nearest = min(times_ns[max(after - 1, 0) : after + 1].tolist(), key=lambda t: abs(t - time_ns), default=None)
        return nearest if nearest is not None and abs(nearest - time_ns) <= self._tolerance_ns else None

    def _pose_at(self, time_ns: int) -> Pose:
        trajectory = self._trajectory
        with blame(self.path / "poses.csv"):
            return trajectory.at(time_ns)

    @cached_property
    def _checked_images(self) -> dict[str, _TimedFiles]:
        """A camera may be absent, but never through a slip in its folder's name or its clock."""
        found = {name: files for name, files in self._images.items() if files.paths}
        absent = ", ".join(name for name in self.rig.cameras if name not in found)
        if not found or (absent and self._unclaimed):
            others = f", but has folders {', '.join(self._unclaimed)}" * bool(self._unclaimed)
            raise InputError(
                f"{self.path / 'images'}: has no images for {absent or 'any camera'}{others}; match rig.yaml's names"
            )
        for files in found.values():
            if files.times_ns[-1] < self._span_ns[0] or files.times_ns[0] > self._span_ns[1]:
                raise InputError(
                    f"{files.folder}: no image lies near any frame's time; use nanoseconds on one clock throughout"
                )
        if absent:
            log.warning("%s: has no images for %s; going on without", self.path / "images", absent)
        return found

    @cached_property
    def _trajectory(self) -> Trajectory:
        table = Table(self.path / "poses.csv", POSE_COLUMNS)
        times, order = table.increasing_order()
        positions, quaternions = table.numbers("x", "y", "z")[order], table.numbers("qw", "qx", "qy", "qz")[order]
        with blame(table.path):
            return Trajectory(times, positions, unit_rotations(quaternions))

    @cached_property
    def _sweeps(self) -> _TimedFiles:
        return _TimedFiles(self.path / "lidar", [".npz"])

    @cached_property
    def _boxes(self) -> tuple[Int64[np.ndarray, " n"], Boxes]:
        path = self.path / "boxes.csv"
        return read_boxes(path, self.classes) if path.exists() else (np.zeros(0, np.int64), Boxes.none())
