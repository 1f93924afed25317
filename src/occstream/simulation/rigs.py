"""Simulated camera rigs."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from occstream.geometry.camera import Camera
from occstream.geometry.poses import rigid
from occstream.simulation.shapes import Random

_LOOKING_FORWARD = np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
_USUAL = {"front": 0, "front_left": 60, "back_left": 120, "back": 180, "back_right": -120, "front_right": -60}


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
    return Camera(*size, float(focal), float(focal), float(cx), float(cy), rigid(turn @ _LOOKING_FORWARD, position))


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
