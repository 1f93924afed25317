"""The reader of occstream's own layout: `rig.yaml`, `poses.csv`, `images/` and optional labels."""

import hashlib
import logging
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64

from occstream.data.boxes import Boxes, bridging_boxes, read_boxes
from occstream.data.frame import Frame, check_image
from occstream.data.images import IMAGE_SUFFIXES, read_image
from occstream.data.labels import MAX_INSTANCE_ID, Labels, check_integers, read_labels
from occstream.data.names import entry, spelling
from occstream.data.poses import poses_path, read_trajectory
from occstream.data.rig import read_rig
from occstream.data.survey import NO_CLASS, Footprint, Survey, Sweep, digest
from occstream.data.tables import Table
from occstream.errors import InputError, blame, warn_once
from occstream.files import read_arrays, visible_entries
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, Trajectory, invert, transform

# No camera rig runs at over 400 Hz, so closer frames mean that the unit is not nanoseconds.
_MIN_FRAME_INTERVAL_NS = 2_500_000
_ROUNDING_NS = 10_000  # A spreadsheet keeps 15 of a timestamp's 19 digits.
_MAX_POINTS = 1 << 23
_CLOCK_SLACK_NS = 1_000_000_000
_BODY_MARGIN_M = 0.2
_OTHER_CLOCK = "no time lies near any frame's; use nanoseconds on one clock throughout"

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


def _check_sweep_shape(name: str, shape: tuple[int, ...]) -> None:
    if name == "points" and shape[1:] != (3,):
        raise InputError(f"points has shape {shape}; expected N×3")
    if shape[:1] > (_MAX_POINTS,):
        raise InputError(f"{name} has more than the limit of {_MAX_POINTS:,} rows; thin the sweep")


def in_coarser_unit(times_ns: Int64[np.ndarray, " n"], end_ns: int) -> bool:
    """On a clock that starts near zero, microseconds still fall within the drive: all in its first instant."""
    if not (len(times_ns) and times_ns[0] < times_ns[-1] < end_ns / 100):
        return False
    return bool(np.median(np.diff(np.unique(times_ns))) < _MIN_FRAME_INTERVAL_NS)


def scene_name(folder: Path) -> str:
    return Path(os.path.abspath(folder)).name  # noqa: PTH100 (a link keeps its own name)


class Recording(Survey):
    def __init__(self, path: Path, label_folder: Path | None = None) -> None:
        self.path, self.label_folder = path, label_folder
        self.name = scene_name(path)
        self.rig = read_rig(entry(path, "rig.yaml"))
        self.grid, self.classes, self.ego_from_lidar = self.rig.grid, self.rig.classes, self.rig.ego_from_lidar
        folders = {folder.name: folder for folder in visible_entries(entry(path, "images")) if folder.is_dir()}
        spelt = {name: spelling(name, folders) for name in sorted(self.rig.cameras)}
        self.image_files = {
            name: _TimedFiles(folders[found], IMAGE_SUFFIXES)
            for name, found in spelt.items()
            if found in folders and (found == name or found not in spelt)
        }
        self.unclaimed_folders = sorted(folders.keys() - spelt.values())
        self.label_files = _TimedFiles(label_folder or entry(path, "labels"), [".npz"])
        self.timestamps_ns = self.frame_times()
        self._span_ns = int(self.timestamps_ns[0]), int(self.timestamps_ns[-1])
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
            if (fired := self.nearest(files.times_ns, time)) is not None:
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
        with blame(self.poses_path, OSError):
            sources = [path.read_bytes() for path in (entry(self.path, "rig.yaml"), self.poses_path)]
        return hashlib.sha256(b"".join([super().fingerprint().encode(), *sources, *self._masks()])).hexdigest()

    def has_labels(self, index: int) -> bool:
        return int(self.timestamps_ns[index]) in self.label_files.paths

    def labels(self, index: int, *, with_lidar_mask: bool = True) -> Labels:
        path = self.label_files.paths.get(int(self.timestamps_ns[index]), self.label_path(index))
        return read_labels(path, self.grid, self.classes, with_lidar_mask=with_lidar_mask)

    def points(self, index: int) -> Float[np.ndarray, "n 3"] | None:
        time, files = int(self.timestamps_ns[index]), self.sweep_files
        if self._is_left_out(files.folder, files.times_ns) or (swept := self.nearest(files.times_ns, time)) is None:
            return None
        sweep = self._read_sweep(swept, [])
        return transform(invert(self._pose_at(time)) @ sweep.world_from_ego, sweep.points)

    def boxes(self, index: int) -> Boxes:
        if self._is_left_out(self._boxes_path, self.box_table[0]):
            return Boxes.none()
        time = int(self.timestamps_ns[index])
        boxes = self.boxes_at(time)[0]
        return boxes.moved(invert(self._pose_at(time))) if len(boxes.ids) else boxes

    def sweep_times_ns(self) -> Int64[np.ndarray, " sweeps"]:
        """Less those before the first pose or after the last."""
        times, (drawn, boxes) = self.sweep_files.times_ns, self.box_table
        for path, own in ((self.sweep_files.folder, times), (self._boxes_path, drawn)):
            if self._on_other_clock(own):
                raise InputError(f"{path}: {_OTHER_CLOCK}")
        if boxes.ids.max(initial=0) > MAX_INSTANCE_ID:
            raise InputError(f"{self._boxes_path}: has track {boxes.ids.max()}; keep ids to {MAX_INSTANCE_ID}")
        return times[np.array([self.trajectory.covers(time) for time in times.tolist()], bool)]

    def sweep_at(self, time_ns: int) -> Sweep:
        return self._read_sweep(time_ns, ["classes"])

    def boxes_at(self, time_ns: int) -> tuple[Boxes, Pose]:
        """Interpolated, so that boxes may be drawn less often than the LiDAR turns, and a tracker may miss some."""
        (times, boxes), nearest = self.box_table, self.nearest(self.box_table[0], time_ns)
        bridging = bridging_boxes(times, boxes, time_ns)
        drawn = boxes.select(slice(0) if nearest is None else slice(*np.searchsorted(times, [nearest, nearest + 1])))
        drawn = drawn.select(~np.isin(drawn.ids, bridging.ids))
        return Boxes(*map(np.concatenate, zip(bridging, drawn, strict=True))), np.eye(4)

    def cameras(self, index: int) -> list[Camera]:
        time, ego_from_world = int(self.timestamps_ns[index]), invert(self.world_from_ego(index))
        return [
            self.rig.cameras[name].moved(ego_from_world @ self._pose_at(fired))
            for name, files in self._checked_images.items()
            if (fired := self.nearest(files.times_ns, time)) is not None
        ]

    def body(self) -> Footprint:
        """The rectangle around the sensors and the ego origin."""
        x, y, _ = np.array(
            [np.zeros(3), self.ego_from_lidar[:3, 3], *(c.position for c in self.rig.cameras.values())]
        ).T
        return x.min() - _BODY_MARGIN_M, x.max() + _BODY_MARGIN_M, y.min() - _BODY_MARGIN_M, y.max() + _BODY_MARGIN_M

    def survey_digest(self) -> str:
        times = [files.times_ns.tobytes() for files in (self.sweep_files, *self.image_files.values())]
        tables = [entry(self.path, name) for name in ("rig.yaml", "boxes.csv", "frames.csv")]
        return digest([*times, *self._masks(), *tables, self.poses_path, *self.sweep_files.paths.values()])

    @cached_property
    def poses_path(self) -> Path:
        return poses_path(self.path)

    def _masks(self) -> list[bytes]:
        return [np.packbits(camera.mask).tobytes() for camera in self.rig.cameras.values() if camera.mask is not None]

    def read_points(self, time_ns: int, optional: Sequence[str] = ()) -> tuple[Float[np.ndarray, "n 3"], np.ndarray]:
        """A sweep's finite points in the LiDAR's frame, and their classes."""
        arrays = read_arrays(self.sweep_files.paths[time_ns], ["points"], optional, _check_sweep_shape)
        points = arrays["points"].astype(np.float64)
        classes = arrays.get("classes", np.full(points.shape[:1], NO_CLASS, np.uint8))
        with blame(self.sweep_files.paths[time_ns]):
            if classes.shape != points.shape[:1]:
                raise InputError(f"classes has shape {classes.shape}; expected one for each of {len(points)} points")
            if len(given := classes[classes != NO_CLASS]):
                check_integers("classes", given, 0, self.classes.free - 1, f" (rig.yaml's classes; {NO_CLASS} is none)")
        finite = np.isfinite(points).all(axis=1)
        return points[finite], classes[finite].astype(np.uint8)

    def _read_sweep(self, time_ns: int, optional: Sequence[str]) -> Sweep:
        (points, classes), mount = self.read_points(time_ns, optional), self.ego_from_lidar
        return Sweep(transform(mount, points), classes, mount[:3, 3], self._pose_at(time_ns))

    def frame_times(self) -> Int64[np.ndarray, " frames"]:
        if (path := entry(self.path, "frames.csv")).exists():
            return self._unrounded(Table(path, ["timestamp"]).increasing_order()[0])
        times = max((files.times_ns for files in self.image_files.values()), key=len, default=np.zeros(0, np.int64))
        if not len(times) and not self.label_files.paths:
            raise InputError(f"{self.path}: has no frames; put images in images/<camera>/<timestamp>.jpg")
        return times if len(times) else self.label_files.times_ns

    def _unrounded(self, times_ns: Int64[np.ndarray, " frames"]) -> Int64[np.ndarray, " frames"]:
        """Labels are named by their frames' exact times, so they give back the digits that a spreadsheet dropped."""
        exact = self.label_files.times_ns
        if not len(exact):
            return times_ns
        near = exact[np.searchsorted(exact, times_ns - _ROUNDING_NS, "right").clip(max=len(exact) - 1)]
        rounded = (np.abs(near - times_ns) < _ROUNDING_NS) & ~np.isin(times_ns, exact)
        return np.unique(np.where(rounded, near, times_ns))

    def _on_other_clock(self, times_ns: Int64[np.ndarray, " n"]) -> bool:
        first, last = self._span_ns
        apart = len(times_ns) and (times_ns[-1] < first - _CLOCK_SLACK_NS or times_ns[0] > last + _CLOCK_SLACK_NS)
        return bool(apart) or in_coarser_unit(times_ns, last)

    def _is_left_out(self, source: Path, times_ns: Int64[np.ndarray, " n"]) -> bool:
        """Only labelling needs sweeps and boxes. Training and viewing go on without, but not in silence."""
        if left_out := self._on_other_clock(times_ns):
            warn_once(f"{source}: is left out, since {_OTHER_CLOCK}")
        return left_out

    def nearest(self, times_ns: Int64[np.ndarray, " n"], time_ns: int) -> int | None:
        after = int(np.searchsorted(times_ns, time_ns))
        nearest = min(times_ns[max(after - 1, 0) : after + 1].tolist(), key=lambda t: abs(t - time_ns), default=None)
        return nearest if nearest is not None and abs(nearest - time_ns) <= self._tolerance_ns else None

    def _pose_at(self, time_ns: int) -> Pose:
        trajectory = self.trajectory
        with blame(self.poses_path):
            return trajectory.at(time_ns)

    @cached_property
    def _checked_images(self) -> dict[str, _TimedFiles]:
        """A camera may be absent, but never through a slip in its folder's name or its clock."""
        found = {name: files for name, files in self.image_files.items() if files.paths}
        absent = ", ".join(name for name in self.rig.cameras if name not in found)
        if not found or (absent and self.unclaimed_folders):
            others = f", but has folders {', '.join(self.unclaimed_folders)}" * bool(self.unclaimed_folders)
            raise InputError(
                f"{self.path / 'images'}: has no images for {absent or 'any camera'}{others}; match rig.yaml's names"
            )
        for files in found.values():
            if self._on_other_clock(files.times_ns):
                raise InputError(
                    f"{files.folder}: no image lies near any frame's time; use nanoseconds on one clock throughout"
                )
        if absent:
            log.warning("%s: has no images for %s; going on without", self.path / "images", absent)
        return found

    @cached_property
    def trajectory(self) -> Trajectory:
        return read_trajectory(self.poses_path)

    @cached_property
    def sweep_files(self) -> _TimedFiles:
        return _TimedFiles(entry(self.path, "lidar"), [".npz"])

    @cached_property
    def _boxes_path(self) -> Path:
        return entry(self.path, "boxes.csv")

    @cached_property
    def box_table(self) -> tuple[Int64[np.ndarray, " n"], Boxes]:
        path = self._boxes_path
        return read_boxes(path, self.classes) if path.exists() else (np.zeros(0, np.int64), Boxes.none())
