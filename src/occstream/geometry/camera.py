"""Pinhole cameras: x right, y down, z forward, pixel centres at whole numbers."""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Float64
from numpy.typing import ArrayLike

from occstream.errors import InputError
from occstream.geometry.poses import Pose, checked_pose, invert, rigid, transform

MAX_IMAGE_SIDE = 16_384


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    ego_from_camera: Pose

    def __post_init__(self) -> None:
        if not (0 < self.width <= MAX_IMAGE_SIDE and 0 < self.height <= MAX_IMAGE_SIDE):
            raise InputError(f"width and height must lie between 1 and {MAX_IMAGE_SIDE}")
        if not (np.isfinite(self.intrinsics).all() and self.fx > 0 and self.fy > 0):
            raise InputError("fx, fy, cx and cy must be finite, and fx and fy positive")

    @classmethod
    def from_matrix(cls, width: int, height: int, intrinsics: ArrayLike, ego_from_camera: ArrayLike) -> "Camera":
        """From a 3×3 camera matrix, or a 3×4 one whose last column shifts the camera, as in a stereo pair."""
        matrix = np.array(intrinsics, dtype=np.float64)
        if matrix.shape not in ((3, 3), (3, 4)) or not np.allclose(
            matrix[[0, 1, 2, 2, 2], [1, 0, 0, 1, 2]], [0] * 4 + [1]
        ):
            raise InputError("intrinsics must be 3×3 or 3×4, starting [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        fx, fy, cx, cy = matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        camera = cls(width, height, fx, fy, cx, cy, checked_pose(ego_from_camera, "ego_from_camera"))
        shift = np.linalg.solve(camera.matrix, matrix[:, 3:].sum(axis=1))
        return replace(camera, ego_from_camera=camera.ego_from_camera @ rigid(np.eye(3), -shift))

    @property
    def intrinsics(self) -> Float64[np.ndarray, "4"]:
        return np.array([self.fx, self.fy, self.cx, self.cy], dtype=np.float64)

    @property
    def matrix(self) -> Float64[np.ndarray, "3 3"]:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], dtype=np.float64)

    @property
    def position(self) -> Float64[np.ndarray, "3"]:
        return self.ego_from_camera[:3, 3]

    def resized(self, width: int, height: int) -> "Camera":
        across, down = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * across - 0.5, (self.cy + 0.5) * down - 0.5
        return Camera(width, height, self.fx * across, self.fy * down, cx, cy, self.ego_from_camera)

    def cropped(self, left: float, top: float, width: int, height: int) -> "Camera":
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top)

    def moved(self, new_from_ego: Pose) -> "Camera":
        return replace(self, ego_from_camera=new_from_ego @ self.ego_from_camera)

    def project(self, points: Float[np.ndarray, "n 3"]) -> tuple[Float64[np.ndarray, "n 2"], Float64[np.ndarray, " n"]]:
        """Pixels (column, row) and depths of ego-frame points. Pixels mean nothing at depths below zero."""
        x, y, depth = transform(invert(self.ego_from_camera), points).T
        ahead = np.maximum(depth, 1e-6)
        return np.stack([self.fx * x / ahead + self.cx, self.fy * y / ahead + self.cy], axis=-1), depth

    def contains(self, pixels: Float[np.ndarray, "n 2"], depth: Float[np.ndarray, " n"]) -> np.ndarray:
        column, row = pixels.T + 0.5
        return (depth > 0) & (column >= 0) & (column < self.width) & (row >= 0) & (row < self.height)

    def rays(self) -> Float64[np.ndarray, "pixels 3"]:
        """Each pixel's ego-frame direction, row by row, scaled to unit depth."""
        row, column = np.indices((self.height, self.width)).reshape(2, -1)
        local = np.stack([(column - self.cx) / self.fx, (row - self.cy) / self.fy, np.ones(len(row))], axis=-1)
        return local @ self.ego_from_camera[:3, :3].T
