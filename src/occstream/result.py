"""What the tracker returns for a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from jaxtyping import Int32, UInt8

from occstream.data.predictions import GaussianArrays, Track
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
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
    tracks: list[Track]  # Those seen in this frame, by id, in the world frame.
    gaussians: GaussianArrays  # The memory, in the ego frame.
    timestamp_ns: int
    grid: Grid
    free: int  # The class of empty voxels.
    cameras: Sequence[Camera]  # Those that gave an image.

    @cached_property
    def observed(self) -> UInt8[np.ndarray, "x y z"]:
        """2 where a camera sees the voxel, 1 where only a confident Gaussian covers it, else 0."""
        confident = self.gaussians.confidence >= CONFIDENT
        centres, scales, rotations = (torch.from_numpy(values[confident])[None] for values in self.gaussians[:3])
        lattice = Lattice(self.grid.shape, (self.grid.voxel_size,) * 3, self.grid.origin)
        precisions, largest = precision_matrices(scales, rotations), float(self.gaussians.scales.max())
        occupancy = splat(centres, precisions, scales[..., 0], centres[..., :0], lattice, largest).occupancy
        remembered = (occupancy.numpy() >= _COVERED).reshape(self.grid.shape).view(np.uint8)
        seen = visible_voxels(self.semantics != self.free, self.grid, self.cameras).view(np.uint8)
        return np.maximum(2 * seen, remembered)
