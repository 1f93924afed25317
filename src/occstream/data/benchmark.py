"""What the scenes of the published benchmarks have in common."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from occstream.data.frame import Frame, check_image
from occstream.data.images import read_image
from occstream.data.index import Index, Records
from occstream.data.labels import Labels, read_labels
from occstream.data.scene import Scene
from occstream.errors import InputError, blame
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, checked_pose, transform

MAX_SWEEP_BYTES = 1 << 28


def split_by_scene(index: Index) -> Iterator[Index]:
    """Each scene's own rows, as views."""
    frames = np.searchsorted(index.frames["scene"], np.arange(len(index.scenes) + 1))
    shots, boxes = (np.searchsorted(table["frame"], frames) for table in (index.shots, index.boxes))
    for at in np.flatnonzero(np.diff(frames)):
        yield Index(
            index.scenes[at : at + 1],
            index.frames[frames[at] : frames[at + 1]],
            index.shots[shots[at] : shots[at + 1]],
            index.boxes[boxes[at] : boxes[at + 1]],
        )


class BenchmarkScene(Scene):
    """It holds only its own rows of the index and no open file, so it is cheap to make and to send to a worker."""

    grid = Grid()
    _VALUES_PER_POINT: ClassVar[int]

    def __init__(self, root: Path, tables: Path, rows: Index) -> None:
        self.path, self._tables, self._rows = root, tables, rows
        self.name, self.token = (text.decode() for text in rows.scenes[0].tolist())
        self.timestamps_ns = rows.frames["time_ns"].copy()
        self.ego_from_lidar = rows.frames["ego_from_lidar"][0]

    def frame(self, index: int) -> Frame:
        images, cameras, poses = {}, {}, {}
        for shot in self._shots(index):
            name, path = shot["camera"].decode(), self._image_path(shot["file"].decode())
            cameras[name] = self._camera(shot, index)
            images[name], poses[name] = read_image(path), shot["world_from_ego"].copy()
            with blame(path):
                check_image(images[name], cameras[name], name)
        return Frame(
            timestamp_ns=int(self.timestamps_ns[index]),
            world_from_ego=self.world_from_ego(index),
            images=images,
            cameras=cameras,
            world_from_ego_at_image=poses,
            scene=self.name,
            source=str(self.path.resolve()),
        )

    def world_from_ego(self, index: int) -> Pose:
        with blame(f"{self._tables}: frame {self.frame_name(index)}"):
            return checked_pose(self._row(index)["world_from_ego"], "the ego pose")

    def frame_name(self, index: int) -> str:
        return self._row(index)["name"].decode()

    def fingerprint(self) -> str:
        geometry = [self._rows.shots[field] for field in ("size", "intrinsics", "ego_from_camera", "world_from_ego")]
        parts = [array.tobytes() for array in (self._rows.frames["world_from_ego"], *geometry)]
        return hashlib.sha256(b"".join([super().fingerprint().encode(), *parts])).hexdigest()

    def label_path(self, index: int) -> Path:
        return super().label_path(index) if self.label_folder else self._published_path(index)

    def labels(self, index: int, *, with_lidar_mask: bool = True) -> Labels:
        if self.label_folder:
            return read_labels(self.label_path(index), self.grid, self.classes, with_lidar_mask=with_lidar_mask)
        return self._published_labels(index, with_lidar_mask=with_lidar_mask)

    def has_labels(self, index: int) -> bool:
        return self.label_path(index).is_file()

    def points(self, index: int) -> Float[np.ndarray, "n 3"] | None:
        row = self._row(index)
        path = self.path / row["sweep"].decode()
        if not path.is_file():
            return None
        points = self._read_points(path)
        return transform(row["ego_from_lidar"], points[np.isfinite(points).all(axis=1)])

    @abstractmethod
    def _published_path(self, index: int) -> Path: ...

    @abstractmethod
    def _published_labels(self, index: int, *, with_lidar_mask: bool) -> Labels: ...

    def _read_points(self, path: Path) -> Float[np.ndarray, "n 3"]:
        with blame(path, OSError):
            if (size := path.stat().st_size) > MAX_SWEEP_BYTES or size % (4 * self._VALUES_PER_POINT):
                raise InputError(
                    f"is not a whole sweep of {self._VALUES_PER_POINT} float32 values a point, "
                    f"of at most {MAX_SWEEP_BYTES >> 20} MiB; restore or remove it"
                )
            return np.fromfile(path, "<f4").reshape(-1, self._VALUES_PER_POINT)[:, :3]

    def _shots(self, index: int) -> Records:
        return self._rows.shots[self._rows.shots["frame"] == self._row(index)["number"]]

    def _camera(self, shot: np.void, index: int) -> Camera:
        width, height = shot["size"].tolist()
        with blame(f"{self._tables}: {shot['camera'].decode()} of frame {self.frame_name(index)}"):
            return Camera.from_matrix(width, height, shot["intrinsics"], shot["ego_from_camera"])

    def _image_path(self, file: str) -> Path:
        return self.path / file

    def _row(self, index: int) -> np.void:
        return self._row_at(self.timestamps_ns[index])

    def _row_at(self, time_ns: int) -> np.void:
        # A slice of a scene keeps all the rows, and only some of the timestamps.
        frames = self._rows.frames
        return frames[np.searchsorted(frames["time_ns"], time_ns)]
