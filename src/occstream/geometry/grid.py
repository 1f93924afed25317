"""Voxel grids, indexed [X, Y, Z] in the ego frame."""

import math

import msgspec
import numpy as np
from jaxtyping import Bool, Float, Float64, Int, Int64

from occstream.errors import InputError
from occstream.geometry.poses import MAX_DISTANCE_M, rigid

MAX_VOXELS, MAX_SIDE = 1 << 26, 1 << 13
_SMALLEST_VOXEL_M, _LARGEST_VOXEL_M = 0.001, 100


class Grid(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The defaults are Occ3D's. `origin` is the lowest corner."""

    shape: tuple[int, int, int] = (200, 200, 16)
    voxel_size: float = 0.4
    origin: tuple[float, float, float] = (-40.0, -40.0, -1.0)

    def __post_init__(self) -> None:
        if min(self.shape) < 1 or max(self.shape) > MAX_SIDE or math.prod(self.shape) > MAX_VOXELS:
            raise InputError(
                f"a grid must have between 1 and {MAX_VOXELS:,} voxels, and at most {MAX_SIDE:,} a side, "
                f"not shape {self.shape}"
            )
        if not _SMALLEST_VOXEL_M <= self.voxel_size <= _LARGEST_VOXEL_M:
            raise InputError(f"voxel_size is {self.voxel_size}; give {_SMALLEST_VOXEL_M} to {_LARGEST_VOXEL_M} metres")
        if not all(abs(value) <= MAX_DISTANCE_M for value in self.origin):
            raise InputError(f"the grid's origin is {self.origin}; give its lowest corner in metres")

    @property
    def end(self) -> Float64[np.ndarray, "3"]:
        return np.add(self.origin, np.multiply(self.shape, self.voxel_size))

    @property
    def ego_from_index(self) -> Float64[np.ndarray, "4 4"]:
        """Takes a voxel's index to its centre."""
        return rigid(np.eye(3) * self.voxel_size, self.centres(np.zeros(3, int)))

    def centres(self, indices: Int[np.ndarray, "*n 3"]) -> Float64[np.ndarray, "*n 3"]:
        return (indices + 0.5) * self.voxel_size + self.origin

    def flat_centres(self, voxels: Int[np.ndarray, " n"]) -> Float64[np.ndarray, "n 3"]:
        """The centres of voxels given by flat index."""
        return self.centres(np.stack(np.unravel_index(voxels, self.shape), axis=-1))

    def locate(self, points: Float[np.ndarray, "*n 3"]) -> tuple[Int64[np.ndarray, "*n 3"], Bool[np.ndarray, "*n"]]:
        """Each point's nearest voxel, and whether the point lies in it."""
        indices = np.floor((points - self.origin) / self.voxel_size).astype(np.int64)
        nearest = np.clip(indices, 0, np.subtract(self.shape, 1))
        return nearest, (indices == nearest).all(axis=-1)
