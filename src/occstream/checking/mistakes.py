"""The usual mistakes in a transform, and which of them explains what is seen."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy.spatial.transform import Rotation

from occstream.geometry.axes import BODY_FROM_OPTICAL, FLIP_Y_AND_Z
from occstream.geometry.poses import Pose, invert, rigid, yaw_pose

Undo = Callable[[Pose], Pose]
Votes = Bool[np.ndarray, " observations"]  # Which observations fit a geometry.

_MIN_VOTES, _MIN_SHARE, _MAJORITY = 15, 0.01, 3


class Mistake(NamedTuple):
    advice: str  # The cause and the remedy.
    undo: Undo


class Verdict(NamedTuple):
    likely: list[Mistake]  # Undoing one gives a usual geometry, and the observations do not speak against it.
    confirmed: bool  # The observations fit that better than what is given.

    @property
    def advice(self) -> str:
        return "Likely cause: " + ". Or: ".join(dict.fromkeys(mistake.advice for mistake in self.likely))


def unchanged(pose: Pose) -> Pose:
    return pose


def explain(mistakes: Sequence[Mistake], usual: Callable[[Undo], bool], votes: Callable[[Undo], Votes]) -> Verdict:
    if not (fitting := [mistake for mistake in mistakes if usual(mistake.undo)]):
        return Verdict([], confirmed=False)
    given, others = votes(unchanged), [votes(mistake.undo) for mistake in fitting]
    left = [at for at, own in enumerate(others) if not any(_beats(rival, own) for rival in (given, *others))]
    confirmed = [at for at in left if _beats(others[at], given)]
    return Verdict([fitting[at] for at in confirmed or left], confirmed=bool(confirmed))


def _beats(first: Votes, second: Votes) -> bool:
    """Only the observations that tell the two apart count."""
    return bool((first & ~second).sum() > max(_MIN_VOTES, _MIN_SHARE * len(first), _MAJORITY * (second & ~first).sum()))


def _reordered(shift: int) -> Undo:
    def undo(pose: Pose) -> Pose:
        turn = np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), shift)
        return rigid(Rotation.from_quat(turn).as_matrix(), pose[:3, 3])

    return undo


def _scaled(factor: float) -> Undo:
    return lambda pose: rigid(pose[:3, :3], pose[:3, 3] / factor)


def _turned(turn: Pose) -> Undo:
    return lambda pose: pose @ turn


def _general(subject: str, wanted: str) -> list[Mistake]:
    order = "the quaternion is in the other order; put its scalar part under w (ROS and SciPy list x, y, z, w)"
    inverted = f"{subject} inverted; give {wanted}"
    return [
        Mistake(inverted, invert),
        Mistake(inverted, lambda pose: rigid(pose[:3, :3].T, pose[:3, 3])),
        Mistake(order, _reordered(1)),
        Mistake(order, _reordered(-1)),
    ]


def _sideways(advice: str) -> list[Mistake]:
    return [Mistake(advice.format(angle), _turned(yaw_pose(np.radians(angle)))) for angle in (90, -90, 180)]


UNITS = {1000: "millimetres", 100: "centimetres"}
UNIT_MISTAKES = [
    Mistake(f"the unit is {unit}; divide by {by} to get metres", _scaled(by)) for by, unit in UNITS.items()
]

_Z_DOWN = Mistake(
    "the axes have y right and z down (NED); give x forward, y left, z up",
    lambda pose: FLIP_Y_AND_Z @ pose,
)
CAMERA_MISTAKES = [
    *_general("the extrinsics are", "ego from camera: the camera's own position and orientation on the vehicle"),
    Mistake(
        "the orientation is for body axes (x forward, z up); give the optical frame's: x right, y down, z forward",
        _turned(BODY_FROM_OPTICAL),
    ),
    Mistake(
        "the orientation is for OpenGL's axes (y up, z back); give OpenCV's: x right, y down, z forward",
        _turned(FLIP_Y_AND_Z),
    ),
    _Z_DOWN,
]
LIDAR_MISTAKES = [
    *_general("the extrinsics are", "ego from LiDAR: the LiDAR's own position and orientation on the vehicle"),
    Mistake(
        "the points have a camera's axes (z forward, y down); give the orientation of that frame",
        _turned(BODY_FROM_OPTICAL),
    ),
    Mistake("the points' axes have z down; turn the orientation by 180° about x", _turned(FLIP_Y_AND_Z)),
    Mistake("the points are in the ego frame already; remove the LiDAR's mounting", lambda pose: np.eye(4)),
    *_sideways("the LiDAR's axes point another way; turn its orientation by {}° about its z"),
]
POSE_MISTAKES = [
    *_general("the poses are", "world from ego: the vehicle's own position and orientation in the world"),
    Mistake(
        "the poses have a camera's axes (z forward, y down); give the vehicle's: x forward, y left, z up",
        _turned(invert(BODY_FROM_OPTICAL)),
    ),
    Mistake(
        "the poses have a camera's axes (z forward, y down); give the vehicle's: x forward, y left, z up",
        lambda pose: BODY_FROM_OPTICAL @ pose @ invert(BODY_FROM_OPTICAL),
    ),
    _Z_DOWN._replace(undo=lambda pose: FLIP_Y_AND_Z @ pose @ FLIP_Y_AND_Z),
    *_sideways("the poses' x axis does not point forward; turn them by {}° about their z"),
]
