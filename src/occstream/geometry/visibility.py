"""Which voxels the cameras can see."""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Bool

from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import invert
from occstream.geometry.rays import cast_rays
from occstream.jit import serial

_RAYS_PER_RADIAN = 40
_MAX_RAYS_ACROSS = 160


def visible_voxels(
    occupied: Bool[np.ndarray, "x y z"], grid: Grid, cameras: Iterable[Camera]
) -> Bool[np.ndarray, "x y z"]:
    """Free voxels in front of the first surface in some image, and the occupied voxels that touch them."""
    clear = np.zeros(grid.shape, dtype=bool)
    for camera in cameras:
        spans = np.array([camera.width / camera.fx, camera.height / camera.fy])
        coarse = camera.resized(*np.ceil(spans * _RAYS_PER_RADIAN).clip(max=_MAX_RAYS_ACROSS).astype(int).tolist())
        hits = cast_rays(occupied, grid, coarse.position, coarse.rays())
        depths = np.where(hits.voxel < 0, np.inf, hits.distance).reshape(coarse.height, coarse.width)
        depths[~coarse.coverage()] = 0
        if camera.lens:
            _mark_through_lens(clear, grid, coarse, depths)
            continue
        corner_based = coarse.cropped(-0.5, -0.5, coarse.width, coarse.height)
        _mark_in_front(clear, corner_based.matrix @ (invert(camera.ego_from_camera) @ grid.ego_from_index)[:3], depths)
    clear &= ~occupied
    touched = np.zeros_like(clear)
    for axis in range(3):
        lower, upper = (slice(None),) * axis + (slice(-1),), (slice(None),) * axis + (slice(1, None),)
        touched[lower] |= clear[upper]
        touched[upper] |= clear[lower]
    return clear | (touched & occupied)


def camera_mask(
    occupied: Bool[np.ndarray, "x y z"], grid: Grid, cameras: Iterable[Camera]
) -> Bool[np.ndarray, "x y z"]:
    """Occ3D's rule for labels: the rays to the centres of the occupied voxels in each image, up to their first hits."""
    centres = grid.flat_centres(np.flatnonzero(occupied))
    crossed = np.zeros(grid.shape, dtype=bool)
    for camera in cameras:
        in_image = centres[camera.contains(*camera.project(centres))]
        cast_rays(occupied, grid, camera.position, in_image - camera.position, crossed=crossed)
    return crossed


def _mark_through_lens(clear: np.ndarray, grid: Grid, camera: Camera, depths: np.ndarray) -> None:
    voxels = np.flatnonzero(~clear)
    pixels, depth = camera.project(grid.flat_centres(voxels))
    inside = camera.contains(pixels, depth)
    column, row = (pixels[inside] + 0.5).astype(int).T
    clear.flat[voxels[inside]] = depth[inside] < depths[row, column]


@serial
def _mark_in_front(clear: np.ndarray, projection: np.ndarray, depths: np.ndarray) -> None:
    height, width = depths.shape
    layers = clear.shape[2]
    rise_u, rise_v, rise_w = projection[:, 2]
    for x in range(clear.shape[0]):
        for y in range(clear.shape[1]):
            u = projection[0, 0] * x + projection[0, 1] * y + projection[0, 3]
            v = projection[1, 0] * x + projection[1, 1] * y + projection[1, 3]
            w = projection[2, 0] * x + projection[2, 1] * y + projection[2, 3]
            top_u, top_w = u + layers * rise_u, w + layers * rise_w
            if max(u, top_u) < 0 or min(u - width * w, top_u - width * top_w) >= 0:
                continue  # The whole column lies beside the image.
            for z in range(layers):
                column, row, depth = u + z * rise_u, v + z * rise_v, w + z * rise_w
                if 0 <= column < width * depth and 0 <= row < height * depth:
                    nearest = depths[min(int(row / depth), height - 1), min(int(column / depth), width - 1)]
                    clear[x, y, z] |= depth < nearest
