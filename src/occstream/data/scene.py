"""What every data layout provides."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import copy
from pathlib import Path
from typing import Self, overload

import numpy as np
from jaxtyping import Float, Int64

from occstream.data.boxes import Boxes
from occstream.data.classes import ClassSet
from occstream.data.frame import Frame
from occstream.data.labels import Labels
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose


class Scene(ABC):
    """One drive's frames in order of time. Each file is read only when asked for. A slice is a scene too."""

    name: str
    path: Path
    grid: Grid
    classes: ClassSet
    timestamps_ns: Int64[np.ndarray, " frames"]
    ego_from_lidar: Pose = np.eye(4)
    token: str = ""  # A benchmark's own id for the scene: nuScenes' scene token, or Waymo's context name.
    label_rule: str = ""  # How the reader derives labels that the files lack. Scores depend on it.
    label_folder: Path | None = None  # It holds `<frame>.npz` files that stand in for the scene's own labels.
    label_source: str = ""  # Tells such folders apart.

    def __len__(self) -> int:
        return len(self.timestamps_ns)

    def __iter__(self) -> Iterator[Frame]:
        return map(self.frame, range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Frame: ...
    @overload
    def __getitem__(self, index: slice | list[int]) -> Self: ...
    def __getitem__(self, index: int | slice | list[int]) -> Frame | Self:
        if not isinstance(index, slice | list):
            return self.frame(index)
        part = copy(self)
        part.timestamps_ns = self.timestamps_ns[index]
        return part

    def frame_name(self, index: int) -> str:
        """The name of the frame's prediction file, without its suffix."""
        return str(self.timestamps_ns[index])

    def label_path(self, index: int) -> Path:
        """Where the frame's labels are, or would be."""
        return (self.label_folder or self.path / "labels") / f"{self.frame_name(index)}.npz"

    def fingerprint(self) -> str:
        """Tells apart scenes of one name, and different choices of frames."""
        return hashlib.sha256(self.timestamps_ns.tobytes()).hexdigest()

    @abstractmethod
    def frame(self, index: int) -> Frame: ...

    @abstractmethod
    def world_from_ego(self, index: int) -> Pose: ...

    @abstractmethod
    def has_labels(self, index: int) -> bool: ...

    @abstractmethod
    def labels(self, index: int, *, with_lidar_mask: bool = True) -> Labels: ...

    @abstractmethod
    def points(self, index: int) -> Float[np.ndarray, "n 3"] | None:
        """The frame's LiDAR sweep in its ego frame, if it has one."""

    @abstractmethod
    def boxes(self, index: int) -> Boxes:
        """The frame's boxes in its ego frame."""
