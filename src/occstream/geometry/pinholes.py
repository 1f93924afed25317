"""Choosing the pinhole views that stand in for a camera with a lens. The network knows no other kind."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from occstream.errors import InputError
from occstream.geometry.camera import Camera
from occstream.geometry.lens import COEFFICIENTS
from occstream.geometry.poses import rigid

_MAX_FIELD = math.radians(115)  # The widest that training's rigs have.
_MAX_OFF_AXIS = math.radians(70)
# Wider or taller views would cover a ring with fewer, but leave distant things too few pixels.
_MAX_RING_FIELD, _OVERLAP = math.radians(80), math.radians(3)
_ABOVE, _BELOW = 0.4, 0.6  # A ring's reach from the horizon, as slopes.
_STEEP = math.atan(_BELOW)
_BEARINGS, _SLOPES = 360, 30
_MIN_REACHED = 0.25

Span = tuple[float, float]


def pinholes(camera: Camera, width: int, height: int) -> list[Camera]:
    """One view along the camera's axis if that can hold its field; else a ring of level ones.

    A camera that is tilted past the ring's reach also gets a view straight down, or straight up.
    """
    check_reach(camera)
    across, down = _field(camera)
    if max(np.ptp(across), np.ptp(down)) <= _MAX_FIELD and np.abs([across, down]).max() <= _MAX_OFF_AXIS:
        return [_view(camera, camera.ego_from_camera[:3, :3], np.tan(across), np.tan(down), width, height)]
    views, rise = _ring(camera, width, height), camera.ego_from_camera[2, 2]
    if abs(rise) > math.sin(_STEEP):
        side, span = np.sign(rise), (-1 / _BELOW, 1 / _BELOW)
        views.append(_view(camera, np.array([[0, side, 0], [-1, 0, 0], [0, 0, side]]), span, span, width, height))
    return views


def check_reach(camera: Camera) -> None:
    """A sound calibration may fail in the corners, but not over most of the image."""
    if camera.lens and (share := replace(camera, mask=None).resized(32, 32).coverage().mean()) < _MIN_REACHED:
        raise InputError(
            f"the {camera.lens.model} lens reaches only {share:.0%} of the image; check fx, fy, cx and cy, and that "
            f"the coefficients are {', '.join(COEFFICIENTS[camera.lens.model])}"
        )


def _field(camera: Camera) -> Float[np.ndarray, "2 2"]:
    """Angles from the axis to the image's left and right edges, and to its top and bottom."""
    assert camera.lens
    left, right = (np.array([0, camera.width]) - 0.5 - camera.cx) / camera.fx
    top, bottom = (np.array([0, camera.height]) - 0.5 - camera.cy) / camera.fy
    x, y, z = camera.lens.rays(np.array([[left, right, 0, 0], [0, 0, top, bottom]]))[0].T
    return np.arctan2([x[:2], y[2:]], [z[:2], z[2:]])


def _ring(camera: Camera, width: int, height: int) -> list[Camera]:
    """Level, however the camera is tilted: the network expects upright things to be upright."""
    step = math.tau / _BEARINGS
    bearings = math.atan2(*camera.ego_from_camera[1::-1, 2]) + step * np.arange(_BEARINGS)
    edges = np.linspace(-_ABOVE, _BELOW, _SLOPES + 1)
    directions = np.broadcast_arrays(np.cos(bearings), np.sin(bearings), -(edges[:-1] + edges[1:])[:, None] / 2)
    points = camera.position + np.stack(directions, axis=-1).reshape(-1, 3)
    shown = camera.contains(*camera.project(points)).reshape(_SLOPES, _BEARINGS)
    if not shown.any():
        return []
    first, length = _arc(shown.sum(axis=0) > shown.sum(axis=0).max() / 2)
    rows = np.flatnonzero(shown.any(axis=1))
    count = math.ceil(length * step / (_MAX_RING_FIELD - _OVERLAP))
    share = length * step / count
    reach, views = math.tan((share + _OVERLAP) / 2), []
    for yaw in bearings[first] - step / 2 + share * (np.arange(count) + 0.5):
        level = np.array([[math.sin(yaw), 0, math.cos(yaw)], [-math.cos(yaw), 0, math.sin(yaw)], [0, -1, 0]])
        views.append(_view(camera, level, (-reach, reach), (edges[rows[0]], edges[rows[-1] + 1]), width, height))
    return views


def _arc(marked: Bool[np.ndarray, " n"]) -> tuple[int, int]:
    """The start and length of the shortest arc that holds all marked places of a circle."""
    places = np.flatnonzero(marked)
    gaps = np.diff(places, prepend=places[-1] - len(marked))
    return int(places[gaps.argmax()]), int(len(marked) - gaps.max() + 1)


def _view(camera: Camera, rotation: np.ndarray, across: Span, down: Span, width: int, height: int) -> Camera:
    """The image's edges lie at these slopes from its axis."""
    fx, fy = width / (across[1] - across[0]), height / (down[1] - down[0])
    return Camera(width, height, fx, fy, -across[0] * fx - 0.5, -down[0] * fy - 0.5, rigid(rotation, camera.position))
