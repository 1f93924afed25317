"""What the tracker returns for a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Bool, Int32, UInt8
from numpy.typing import ArrayLike

from occstream import planning
from occstream.data.classes import ClassSet
from occstream.data.predictions import GaussianArrays, Track
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose
from occstream.geometry.visibility import visible_voxels
from occstream.model.gaussians import precision_matrices
from occstream.ops.common import Lattice
from occstream.ops.splat import splat

CONFIDENT = 0.3
_COVERED = 0.3


@dataclass(frozen=True, eq=False)
class Result:
    semantics: UInt8[np.ndarray, "x y z"]
    instances: Int32[np.ndarray, "x y z"]
    tracks: list[Track]  # Those that are seen or hold voxels, by id, in the world frame.
    gaussians: GaussianArrays  # The memory, in the ego frame.
    timestamp_ns: int
    grid: Grid
    classes: ClassSet
    world_from_ego: Pose
    cameras: Sequence[Camera]  # The pinhole views that the network saw.
    remembered: Bool[np.ndarray, "x y z"]  # Occupied voxels that a camera has seen, now or earlier.

    @property
    def free(self) -> int:
        """The class of empty voxels."""
        return self.classes.free

    def birds_eye(
        self, low_m: float = 0.1, high_m: float = 2.0, *, ground: str | Sequence[str] | None = None
    ) -> planning.BirdsEye:
        """A map of what lies from `low_m` to `high_m` above the ground. By default, names tell the ground's classes."""
        kinds = planning.ground_classes(self.classes, ground)
        return planning.birds_eye(
            self.semantics, self.observed, self.grid, self.world_from_ego, self.free, kinds, (low_m, high_m)
        )

    def at(self, world_points: ArrayLike) -> planning.Contents:
        """What is at these points, of shape [..., 3]. Beyond the grid the class is -1."""
        return planning.contents_at(
            world_points, self.semantics, self.instances, self.observed, self.grid, self.world_from_ego, self.free
        )

    @cached_property
    def observed(self) -> UInt8[np.ndarray, "x y z"]:
        """2 where a camera sees the voxel, 1 where only a confident Gaussian or a grain once seen covers it, else 0."""
        confident = self.gaussians.confidence >= CONFIDENT
        centres, scales, rotations = (torch.from_numpy(values[confident])[None] for values in self.gaussians[:3])
        lattice = Lattice(self.grid.shape, (self.grid.voxel_size,) * 3, self.grid.origin)
        precisions, largest = precision_matrices(scales, rotations), float(self.gaussians.scales.max())
        occupancy = splat(centres, precisions, scales[..., 0], centres[..., :0], lattice, largest).occupancy
        covered = (occupancy.numpy() >= _COVERED).reshape(self.grid.shape) | self.remembered
        seen = visible_voxels(self.semantics != self.free, self.grid, self.cameras).view(np.uint8)
        return np.maximum(2 * seen, covered.view(np.uint8))
