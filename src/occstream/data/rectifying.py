"""Turning the images of any lens into pinhole views, black where they show nothing."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float32
from scipy.spatial.transform import Rotation

from occstream.data.frame import MAX_CAMERAS, Frame, Image
from occstream.errors import blame
from occstream.geometry.camera import Camera
from occstream.geometry.lens import Lens
from occstream.geometry.pinholes import pinholes
from occstream.geometry.poses import invert, rigid

_MAX_STEP = 1.5  # Bilinear samples that lie further apart, in pixels, alias.
_NOWHERE = -8


class _Optics(NamedTuple):
    """All of a camera that its views depend on, by value: live programs build their cameras anew for each frame."""

    size: tuple[int, int]
    intrinsics: tuple[float, float, float, float]
    lens: Lens | None
    mask_bits: bytes | None
    up: tuple[float, ...]  # In the camera's frame; rounded, so that a mounting which trembles keeps its views.

    @classmethod
    def of(cls, camera: Camera) -> "_Optics":
        bits = None if camera.mask is None else np.packbits(camera.mask).tobytes()
        up = tuple(camera.ego_from_camera[2, :3].round(2).tolist())
        return cls((camera.width, camera.height), (camera.fx, camera.fy, camera.cx, camera.cy), camera.lens, bits, up)

    def camera(self) -> Camera:
        (width, height), mask = self.size, None
        if self.mask_bits is not None:
            bits = np.unpackbits(np.frombuffer(self.mask_bits, np.uint8), count=width * height)
            mask = bits.view(bool).reshape(height, width)
        pose = rigid(Rotation.align_vectors([0, 0, 1], self.up)[0].as_matrix())
        return Camera(width, height, *self.intrinsics, pose, self.lens, mask)


class _Plan(NamedTuple):
    halvings: Sequence[Sequence[float]]  # Across and down: each is a half or one, so that whole pixels are averaged.
    views: Sequence[Camera]  # In the frame of the camera.
    sources: Sequence[Float32[np.ndarray, "height width 2"]]  # Where in the halved image each view's pixels lie.


def pinhole_views(frame: Frame, width: int, height: int) -> list[tuple[Image, Camera]]:
    """As `Frame.views`, but without lenses. New views have twice the given size: shrinking them ends the filtering."""
    views = []
    for name, (image, camera) in frame.views().items():
        if camera.mask is not None:
            if not camera.mask.any():
                continue
            image = cv2.copyTo(image, camera.mask.view(np.uint8))  # First, so that no filter reads a hidden pixel.
        if not camera.lens:
            views.append((image, camera))
            continue
        plan = _plan_for(frame, name, width, height)
        for across, down in plan.halvings:
            image = cv2.resize(image, None, fx=across, fy=down, interpolation=cv2.INTER_LINEAR)
        for view, sources in zip(plan.views, plan.sources, strict=True):
            views.append((cv2.remap(image, sources, None, cv2.INTER_LINEAR), view.moved(camera.ego_from_camera)))
    return views


def view_count(frame: Frame, width: int, height: int) -> int:
    """How many views the frame's rig gives when every camera has an image."""
    return sum(
        len(_plan_for(frame, name, width, height).views) if each.lens else 1 for name, each in frame.cameras.items()
    )


def _plan_for(frame: Frame, name: str, width: int, height: int) -> _Plan:
    with blame(f"camera {name!r}"):
        return _plan(_Optics.of(frame.cameras[name]), 2 * width, 2 * height)


@lru_cache(MAX_CAMERAS)
def _plan(optics: _Optics, width: int, height: int) -> _Plan:
    camera, views, places, steps = optics.camera(), [], [], np.zeros(2)
    for view in pinholes(camera, width, height):
        pixels, depth = camera.project(view.position + view.rays())
        shown, pixels = camera.contains(pixels, depth).reshape(height, width), pixels.reshape(height, width, 2)
        if shown.any():
            views.append(replace(view.moved(invert(camera.ego_from_camera)), mask=None if shown.all() else shown))
            places.append((pixels, shown))
            # A quantile, since a rational model may leap within a thin ring.
            spacing = np.abs(np.gradient(pixels, axis=(0, 1))).max(axis=0)[shown]
            steps = np.maximum(steps, np.quantile(spacing, 0.95, axis=0))
    size, scale, halvings = np.array(optics.size), np.ones(2), []
    while (sparse := (steps * scale > _MAX_STEP) & (size > 1)).any():
        factors = np.where(sparse, 0.5, 1)
        size, scale = np.round(size * factors), scale * factors
        halvings.append(factors.tolist())
    sources = [
        np.where(shown[..., None], ((pixels + 0.5) * scale - 0.5).clip(0, size - 1), _NOWHERE).astype(np.float32)
        for pixels, shown in places
    ]
    return _Plan(halvings, views, sources)
