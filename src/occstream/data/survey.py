"""What a scene must offer for labels to be built from it."""

import hashlib
from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int64, UInt8

from occstream.data.boxes import Boxes
from occstream.data.scene import Scene
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose

NO_CLASS = 255

Footprint = tuple[float, float, float, float]  # The lowest and highest x, then y, in the ego frame.


class Sweep(NamedTuple):
    points: Float[np.ndarray, "n 3"]  # In the ego frame at the sweep's time.
    classes: UInt8[np.ndarray, " n"]  # NO_CLASS where the data give none.
    origin: Float[np.ndarray, "3"]
    world_from_ego: Pose


class Survey(Scene):
    """Its sweeps and boxes are those of the whole drive, even in a slice."""

    @abstractmethod
    def sweep_times_ns(self) -> Int64[np.ndarray, " sweeps"]:
        """In order."""

    @abstractmethod
    def sweep_at(self, time_ns: int) -> Sweep: ...

    @abstractmethod
    def boxes_at(self, time_ns: int) -> tuple[Boxes, Pose]:
        """The boxes at a frame's or a sweep's time, and the world pose of the frame in which they stand upright."""

    @abstractmethod
    def cameras(self, index: int) -> list[Camera]:
        """The cameras of `Frame.views`, without reading an image."""

    @abstractmethod
    def body(self) -> Footprint:
        """Points over it are taken to lie on the vehicle itself."""

    @abstractmethod
    def survey_digest(self) -> str:
        """Changes with anything that the labels are built from."""


def digest(parts: Iterable[bytes | Path]) -> str:
    """Of bytes, and of the contents of files. A missing file counts as empty."""
    whole = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path) and part.exists():
            with part.open("rb") as file:
                whole.update(hashlib.file_digest(file, "sha256").digest())
        else:
            whole.update(hashlib.sha256(part if isinstance(part, bytes) else b"").digest())
    return whole.hexdigest()
