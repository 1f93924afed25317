"""Rigid transforms as float64 4×4 matrices, named `a_from_b`."""

import numpy as np
from jaxtyping import Float, Float64, Int64
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from occstream.errors import InputError

Pose = Float64[np.ndarray, "4 4"]

MAX_EXTRAPOLATION_NS = 200_000_000
MAX_DISTANCE_M = 1e9  # Far beyond Earth-centred coordinates, and far below what overflows float32.


def rigid(rotation: Float[np.ndarray, "3 3"], translation: ArrayLike = (0, 0, 0)) -> Pose:
    pose = np.eye(4)
    pose[:3, :3], pose[:3, 3] = rotation, translation
    return pose


def yaw_pose(yaw: float, translation: ArrayLike = (0, 0, 0)) -> Pose:
    return rigid(Rotation.from_euler("z", yaw).as_matrix(), translation)


def invert(pose: Pose) -> Pose:
    return rigid(pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3])


def transform(pose: Pose, points: Float[np.ndarray, "*n 3"]) -> Float64[np.ndarray, "*n 3"]:
    return points @ pose[:3, :3].T + pose[:3, 3]


def float_array(values: ArrayLike, name: str) -> Float64[np.ndarray, "*shape"]:
    try:
        return np.array(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers ({error})") from error


def checked_pose(matrix: ArrayLike, name: str) -> Pose:
    pose = float_array(matrix, name)
    if pose.shape != (4, 4) or not (np.abs(pose) <= MAX_DISTANCE_M).all():
        raise InputError(f"{name} must be a 4×4 matrix of finite numbers within ±{MAX_DISTANCE_M:,.0f}")
    rotation = pose[:3, :3]
    orthonormal = np.abs(rotation @ rotation.T - np.eye(3)).max() < 1e-2 and np.linalg.det(rotation) > 0
    if not orthonormal or np.abs(pose[3] - (0, 0, 0, 1)).max() > 1e-6:
        raise InputError(f"{name} is not a rigid transform: it needs a rotation and a last row of 0 0 0 1")
    return pose


def unit_rotations(wxyz: Float[np.ndarray, "*n 4"]) -> Rotation:
    lengths = np.atleast_1d(np.linalg.norm(wxyz, axis=-1))
    if (wrong := ~(np.abs(lengths - 1) < 0.02)).any():
        raise InputError(f"quaternion {np.atleast_2d(wxyz)[wrong][0].tolist()} (w, x, y, z) must have length 1")
    return Rotation.from_quat(wxyz, scalar_first=True)


class Trajectory:
    """World-from-ego poses at any time: linear in position, spherical in rotation."""

    def __init__(
        self, times_ns: Int64[np.ndarray, " n"], positions: Float64[np.ndarray, "n 3"], rotations: Rotation
    ) -> None:
        self.times_ns, self._positions, self._rotations = times_ns, positions, rotations.as_matrix()
        self._turns = (rotations[:-1].inv() * rotations[1:]).as_rotvec() if len(times_ns) > 1 else None

    def covers(self, time_ns: int) -> bool:
        return self.times_ns[0] - MAX_EXTRAPOLATION_NS <= time_ns <= self.times_ns[-1] + MAX_EXTRAPOLATION_NS

    def at(self, time_ns: int) -> Pose:
        times = self.times_ns
        if not self.covers(time_ns):
            raise InputError(
                f"no pose within 0.2 s of time {time_ns}: poses run from {times[0]} to {times[-1]}; "
                "all timestamps must be nanoseconds on one clock"
            )
        if self._turns is None:
            return rigid(self._rotations[0], self._positions[0])
        before = int(np.clip(np.searchsorted(times, time_ns) - 1, 0, len(times) - 2))
        after, turn = before + 1, self._turns[before]
        # Past an end, the two poses span half the way still to go: a shorter step would magnify their noise.
        if time_ns < times[0]:
            after = min(int(np.searchsorted(times, times[0] + (times[0] - time_ns + 1) // 2)), len(times) - 1)
        elif time_ns > times[-1]:
            before = max(int(np.searchsorted(times, times[-1] - (time_ns - times[-1] + 1) // 2, "right")) - 1, 0)
        if after > before + 1:
            turn = Rotation.from_matrix(self._rotations[before].T @ self._rotations[after]).as_rotvec()
        share = (time_ns - times[before]) / (times[after] - times[before])
        start, end = self._positions[before], self._positions[after]
        rotation = self._rotations[before] @ Rotation.from_rotvec(share * turn).as_matrix()
        return rigid(rotation, start + share * (end - start))
