"""Cameras: x right, y down, z forward, pixel centres at whole numbers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import cv2
import numpy as np
from jaxtyping import Bool, Float, Float64
from numpy.typing import ArrayLike

from occstream.errors import InputError
from occstream.geometry.lens import Lens
from occstream.geometry.poses import Pose, checked_pose, float_array, invert, rigid, transform

MAX_IMAGE_SIDE = 16_384
_MAX_INTRINSIC = 1e9

Mask = Bool[np.ndarray, "height width"]


@dataclass(frozen=True, eq=False)
class Camera:
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    ego_from_camera: Pose
    lens: Lens | None = None  # None is a plain pinhole.
    mask: Mask | None = None  # False where the image shows the vehicle's own body, or anything else to ignore.

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            side = float_array(getattr(self, name), name)
            if side.ndim or not 0 < side <= MAX_IMAGE_SIDE or side % 1:
                raise InputError(f"{name} is {getattr(self, name)}; give a whole number between 1 and {MAX_IMAGE_SIDE}")
            object.__setattr__(self, name, int(side))
        for name in ("fx", "fy", "cx", "cy"):
            value, lowest = float_array(getattr(self, name), name), 0 if name in ("fx", "fy") else -_MAX_INTRINSIC
            if value.ndim or not lowest < value < _MAX_INTRINSIC:
                raise InputError(f"{name} is {value}; fx, fy, cx and cy must be finite pixels, and fx and fy positive")
            object.__setattr__(self, name, float(value))
        # `Frame` checks that it is rigid, since training mirrors cameras.
        object.__setattr__(self, "ego_from_camera", float_array(self.ego_from_camera, "ego_from_camera"))
        if not isinstance(self.lens, Lens | None):
            raise InputError("lens must be None or an occstream.Lens, such as Lens('plumb_bob', coefficients)")
        if self.lens and not (self.lens.is_fisheye or any(self.lens.coefficients)):
            object.__setattr__(self, "lens", None)
        mask, shape = self.mask, (self.height, self.width)
        if mask is not None and not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == shape):
            raise InputError(f"the mask must be a bool array of shape {list(shape)}, False where it hides the image")

    @classmethod
    def from_matrix(
        cls,
        width: int,
        height: int,
        intrinsics: ArrayLike,
        ego_from_camera: ArrayLike,
        lens: Lens | None = None,
        mask: Mask | None = None,
    ) -> "Camera":
        """From a 3×3 camera matrix, or a 3×4 one whose last column shifts the camera, as in a stereo pair."""
        matrix = float_array(intrinsics, "intrinsics")
        if matrix.shape not in ((3, 3), (3, 4)) or not np.allclose(
            matrix[[0, 1, 2, 2, 2], [1, 0, 0, 1, 2]], [0] * 4 + [1]
        ):
            raise InputError("intrinsics must be 3×3 or 3×4, starting [[fx, 0, cx], [0, fy, cy], [0, 0, 1]]")
        fx, fy, cx, cy = matrix[[0, 1, 0, 1], [0, 1, 2, 2]].tolist()
        camera = cls(width, height, fx, fy, cx, cy, checked_pose(ego_from_camera, "ego_from_camera"), lens, mask)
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
        mask = self._changed_mask(lambda levels: cv2.resize(levels, (width, height), interpolation=cv2.INTER_AREA))
        return Camera(width, height, self.fx * across, self.fy * down, cx, cy, self.ego_from_camera, self.lens, mask)

    def cropped(self, left: float, top: float, width: int, height: int) -> "Camera":
        shift = np.array([[1.0, 0, -left], [0, 1, -top]])
        mask = self._changed_mask(lambda levels: cv2.warpAffine(levels, shift, (width, height)))
        return replace(self, width=width, height=height, cx=self.cx - left, cy=self.cy - top, mask=mask)

    def moved(self, new_from_ego: Pose) -> "Camera":
        return replace(self, ego_from_camera=new_from_ego @ self.ego_from_camera)

    def project(self, points: Float[np.ndarray, "n 3"]) -> tuple[Float64[np.ndarray, "n 2"], Float64[np.ndarray, " n"]]:
        """Pixels (column, row) and depths of ego-frame points. Pixels mean nothing at depths below zero.

        Depth runs along the axis, but for a fisheye along the ray. It is negative wherever the lens does not reach.
        """
        local = transform(invert(self.ego_from_camera), points)
        if self.lens:
            (x, y), depth = self.lens.project(local)
            return np.stack([self.fx * x + self.cx, self.fy * y + self.cy], axis=-1), depth
        x, y, depth = local.T
        ahead = np.maximum(depth, 1e-6)
        return np.stack([self.fx * x / ahead + self.cx, self.fy * y / ahead + self.cy], axis=-1), depth

    def contains(self, pixels: Float[np.ndarray, "n 2"], depth: Float[np.ndarray, " n"]) -> np.ndarray:
        """Which projected points the image shows. Those under the mask it does not."""
        column, row = pixels.T + 0.5
        inside = (depth > 0) & (column >= 0) & (column < self.width) & (row >= 0) & (row < self.height)
        if self.mask is not None:
            inside[inside] = self.mask[row[inside].astype(int), column[inside].astype(int)]
        return inside

    def rays(self) -> Float64[np.ndarray, "pixels 3"]:
        """Each pixel's ego-frame direction, row by row, scaled to unit depth. It counts only where `coverage` says."""
        x, y = places = self._places()
        local = self.lens.rays(places)[0] if self.lens else np.stack([x, y, np.ones(len(x))], axis=-1)
        return local @ self.ego_from_camera[:3, :3].T

    def coverage(self) -> Mask:
        """The pixels that the lens reaches and the mask leaves."""
        shape = self.height, self.width
        reached = self.lens.rays(self._places())[1].reshape(shape) if self.lens else np.ones(shape, bool)
        return reached if self.mask is None else reached & self.mask

    def _places(self) -> Float64[np.ndarray, "2 pixels"]:
        row, column = np.indices((self.height, self.width)).reshape(2, -1)
        return np.stack([(column - self.cx) / self.fx, (row - self.cy) / self.fy])

    def _changed_mask(self, change: Callable[[np.ndarray], np.ndarray]) -> Mask | None:
        """A pixel that is partly hidden is hidden."""
        return None if self.mask is None else change(self.mask * np.uint8(255)) == 255
