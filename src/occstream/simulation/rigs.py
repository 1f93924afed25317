"""Simulated camera rigs."""

from dataclasses import replace
from typing import Literal, NamedTuple, get_args

import numpy as np
from scipy.spatial.transform import Rotation

from occstream.geometry.axes import BODY_FROM_OPTICAL
from occstream.geometry.camera import Camera
from occstream.geometry.lens import Lens
from occstream.geometry.poses import rigid
from occstream.simulation.shapes import Random

_USUAL = {"front": 0, "front_left": 60, "back_left": 120, "back": 180, "back_right": -120, "front_right": -60}
_FISHEYES = {"front": 0, "left": 90, "back": 180, "right": -90}
_BODY_MIDDLE_M, _BODY_REACH_M, _BODY_DROP_M = (0.8, 0), (1.9, 0.9), 0.7

LensKind = Literal["pinhole", "distorted", "fisheye"]
LENSES: tuple[LensKind, ...] = get_args(LensKind)


class SimulatedRig(NamedTuple):
    cameras: dict[str, Camera]
    delays_ns: dict[str, int]  # From the frame's time to each camera's.


def _camera(random: Random, size: tuple[int, int], yaw: float, pitch: float, view: float, height: float) -> Camera:
    """Angles in degrees; `view` is the horizontal field of view."""
    angles = np.array([yaw, pitch, 0]) + random.uniform(-1, 1, 3) * (2, 1, 0.7)
    turn = Rotation.from_euler("ZYX", angles, degrees=True).as_matrix()
    position = turn[:, 0] * (0.8, 0.5, 0) + (0.6, 0, height) + random.uniform(-0.04, 0.04, 3)
    focal = size[0] / 2 / np.tan(np.radians(view) / 2)
    cx, cy = (np.array(size) * (1 + random.uniform(-0.03, 0.03, 2)) - 1) / 2
    return Camera(
        *size, float(focal), float(focal), float(cx), float(cy), rigid(turn @ BODY_FROM_OPTICAL[:3, :3], position)
    )


def random_rig(random: Random, width: int, lens: LensKind, *, varied: bool) -> SimulatedRig:
    """Fisheyes come in one layout only."""
    if lens == "fisheye":
        return fisheye_rig(random, width)
    rig = (varied_rig if varied else usual_rig)(random, width)
    if lens == "pinhole":
        return rig
    return rig._replace(cameras={name: _distorted(random, camera) for name, camera in rig.cameras.items()})


def usual_rig(random: Random, width: int) -> SimulatedRig:
    """Six cameras all round, a little different each time."""
    height = random.uniform(1.55, 1.8)
    cameras = {
        name: _camera(random, (width, width * 9 // 16), yaw, 1, random.uniform(68, 76), height)
        for name, yaw in _USUAL.items()
    }
    return SimulatedRig(cameras, {name: int(random.integers(-20, 21)) * 10**6 for name in cameras})


def varied_rig(random: Random, width: int) -> SimulatedRig:
    """One to eight cameras, of any usual lens, shape, height and timing."""
    count = int(random.choice(np.arange(1, 9), p=np.array([1, 1, 1, 3, 4, 6, 2, 2]) / 20))
    height, view, pitch = random.uniform(1.1, 2.5), random.uniform(50, 110), random.uniform(-2, 7)
    size, spacing = (width, int(width * random.choice([9 / 16, 9 / 16, 1 / 2, 2 / 3, 3 / 4]))), min(360 / count, view)
    cameras = {}
    for index in range(count):
        own_view = view + random.uniform(-5, 5) if random.random() < 0.75 else random.uniform(45, 115)
        cameras[f"camera_{index}"] = _camera(random, size, (index - count // 2) * spacing, pitch, own_view, height)
    return SimulatedRig(cameras, {name: int(random.integers(-45, 46)) * 10**6 for name in cameras})


def fisheye_rig(random: Random, width: int) -> SimulatedRig:
    """Four lenses of 190° to 200°, tilted down. Their masks hide the vehicle's body and the images' dark corners."""
    height, pitch, size = random.uniform(1.55, 1.8), random.uniform(5, 25), (width * 5 // 4, width * 25 // 32)
    cameras = {}
    for name, yaw in _FISHEYES.items():
        lens = Lens("equidistant", (random.uniform(-1, 1, 4) * (0.03, 0.003, 3e-4, 3e-5)).tolist())
        rim = np.radians(random.uniform(95, 100))
        camera = _fitted(_camera(random, size, yaw, pitch, 90, height), lens, rim)
        rays = camera.rays()
        drop = _BODY_DROP_M / np.maximum(-rays[:, 2:], 1e-6)
        on_body = (np.abs(camera.position[:2] + drop * rays[:, :2] - _BODY_MIDDLE_M) < _BODY_REACH_M).all(axis=1)
        lit = rays @ camera.ego_from_camera[:3, 2] > np.cos(rim)
        cameras[name] = replace(camera, mask=(lit & ~on_body).reshape(camera.height, camera.width))
    return SimulatedRig(cameras, {name: int(random.integers(-20, 21)) * 10**6 for name in cameras})


def _distorted(random: Random, camera: Camera) -> Camera:
    """With a barrel that draws the image's sides in by 7 to 14%, and the same horizontal field."""
    edge = camera.width / 2 / camera.fx
    barrel, (p1, p2) = random.uniform(0.08, 0.16) / edge**2, random.uniform(-0.002, 0.002, 2)
    plumb_bob = Lens("plumb_bob", [-barrel, barrel**2 / 2, p1, p2])
    rational = Lens("rational_polynomial", [barrel, 0, p1, p2, 0, 2.2 * barrel])
    return _fitted(camera, plumb_bob if random.random() < 0.5 else rational, np.arctan(edge))


def _fitted(camera: Camera, lens: Lens, angle: float) -> Camera:
    """With this lens, and the focal length that puts this angle from the axis at the image's side."""
    focal = float(camera.width / 2 / lens.project(np.array([[np.sin(angle), 0, np.cos(angle)]]))[0][0, 0])
    return replace(camera, fx=focal, fy=focal, lens=lens)
