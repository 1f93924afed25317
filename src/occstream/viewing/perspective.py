"""Voxels and Gaussians, seen from behind and above the vehicle."""

import cv2
import numpy as np
from jaxtyping import Int, UInt8
from scipy.spatial.transform import Rotation

from occstream.data.classes import ClassSet
from occstream.data.frame import Image
from occstream.data.predictions import GaussianArrays
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import rigid
from occstream.geometry.rays import cast_rays
from occstream.viewing.colours import BACKGROUND, TEXT, class_colours, confidence_colours, track_colours

_PITCH = np.radians(52)
_FACE_LIGHT = np.array([0.8, 0.62, 1.0], np.float32)
_SUBPIXEL_BITS = 4
_MAX_RADIUS = 4096  # In pixels: more than any picture, and within OpenCV's integers.


class Perspective:
    """Forward is up and left is left."""

    def __init__(self, grid: Grid, classes: ClassSet, width: int, height: int) -> None:
        self._grid, self._classes, self._colours = grid, classes, class_colours(classes)
        self._extent = float((grid.end - grid.origin)[:2].max())
        forward, right = np.array([np.cos(_PITCH), 0, -np.sin(_PITCH)]), np.array([0, -1, 0])
        target = (grid.end + grid.origin) / 2 - (0.07 * self._extent, 0, 0)
        pose = rigid(np.column_stack([right, np.cross(forward, right), forward]), target - 1.1 * self._extent * forward)
        focal = 1.3 * height
        self.camera = Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2, pose)
        self._rays = self.camera.rays()

    def voxels(self, semantics: UInt8[np.ndarray, "x y z"], instances: Int[np.ndarray, "x y z"]) -> Image:
        hits = cast_rays(semantics != self._classes.free, self._grid, self.camera.position, self._rays)
        met = np.flatnonzero(hits.voxel >= 0)
        voxel = hits.voxel[met]
        kinds = semantics.ravel()[voxel]
        colours, ids = self._colours[kinds], instances.ravel()[voxel] * self._classes.is_thing[kinds]
        colours[ids > 0] = track_colours(ids[ids > 0])
        height = (voxel % self._grid.shape[2]).astype(np.float32) / self._grid.shape[2]
        picture = self._blank()
        picture.reshape(-1, 3)[met] = colours * (_FACE_LIGHT[hits.axis[met]] * (0.85 + 0.15 * height))[:, None]
        return self._with_vehicle(picture)

    def gaussians(self, gaussians: GaussianArrays) -> Image:
        """Each as the outline of one standard deviation, filled with its confidence's colour."""
        pixels, depth = self.camera.project(gaussians.centres)
        axes = Rotation.from_quat(gaussians.rotations, scalar_first=True).as_matrix() * gaussians.scales[:, None]
        on_screen = self.camera.ego_from_camera[:3, :2].T @ axes * (self.camera.fx / depth)[:, None, None]
        variances, directions = np.linalg.eigh(on_screen @ on_screen.mT)
        degrees = np.degrees(np.arctan2(directions[:, 1, 0], directions[:, 0, 0]))
        radii = np.sqrt(variances.clip(1, _MAX_RADIUS**2))
        order = np.argsort(-depth)
        order = order[self.camera.contains(pixels, depth - 1)[order]]
        centres, radii = ((values * (1 << _SUBPIXEL_BITS)).astype(int) for values in (pixels[order], radii[order]))
        columns = centres, radii, degrees[order], confidence_colours(gaussians.confidence)[order]
        picture = self._blank()
        for centre, radius, angle, colour in zip(*(column.tolist() for column in columns), strict=True):
            cv2.ellipse(picture, centre, radius, angle, 0, 360, colour, cv2.FILLED, cv2.LINE_AA, _SUBPIXEL_BITS)
        return self._with_vehicle(picture)

    def _blank(self) -> Image:
        return np.tile(np.array(BACKGROUND, np.uint8), self.camera.width * self.camera.height).reshape(
            -1, self.camera.width, 3
        )

    def _with_vehicle(self, picture: Image) -> Image:
        arrow = np.array([[2, 0, 0], [-1, 0.9, 0], [-0.3, 0, 0], [-1, -0.9, 0]]) * self._extent / 80
        cv2.fillPoly(picture, [self.camera.project(arrow)[0].round().astype(np.int32)], TEXT, cv2.LINE_AA)
        return picture
