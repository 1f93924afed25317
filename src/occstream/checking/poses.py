"""Poses that no vehicle would follow."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.ndimage import median_filter

from occstream.checking.findings import Findings
from occstream.checking.mistakes import POSE_MISTAKES, UNIT_MISTAKES, Undo, Votes, explain
from occstream.checking.sensors import Sensors
from occstream.geometry.poses import Pose

_FAST_M_S, _IMPOSSIBLE_M_S = 45, 120
_MAX_LEAN, _MAX_DRIFT = 35, 25  # Degrees.
_MIN_TRAVEL_M, _MIN_STEP_S = 0.5, 0.4
_SAMPLES = 300
_JUMP_M = 0.5


class _Drive(NamedTuple):
    speed: float  # That a quarter of the steps reach.
    lean: float  # Of its z axis from the world's.
    drift: float  # Of its travel from its x axis.
    backwards: bool

    @property
    def oddities(self) -> list[str]:
        found = {
            f"goes at {self.speed:,.0f} m/s": self.speed > _FAST_M_S,
            f"leans {self.lean:.0f}° from upright": self.lean > _MAX_LEAN,
            f"moves at {self.drift:.0f}° to its x axis": self.drift > _MAX_DRIFT,
            "drives backwards": self.backwards and self.drift <= _MAX_DRIFT,
        }
        return [text for text, holds in found.items() if holds]


def check_poses(
    sensors: Sensors, poses: dict[int, Pose], votes: Callable[[Undo, bool], Votes], findings: Findings
) -> bool:
    """Whether the poses can be trusted. `votes` is told if they look odd, which is worth the cost of images."""
    if not poses:
        return False
    indices, matrices = list(poses), np.array(list(poses.values()))
    times_s = (sensors.scene.timestamps_ns[indices] - sensors.scene.timestamps_ns[0]) * 1e-9
    starts = np.unique(np.linspace(0, len(indices) - 1, _SAMPLES).astype(int))
    ends = np.searchsorted(times_s, times_s[starts] + _MIN_STEP_S).clip(max=len(indices) - 1)

    def drive(undo: Undo) -> _Drive:
        undone = {at: undo(matrices[at]) for at in {*starts, *ends}}
        before, after = (np.array([undone[at] for at in side]) for side in (starts, ends))
        return _drive(before, after, times_s[ends] - times_s[starts])

    given = drive(lambda pose: pose)
    mistakes = POSE_MISTAKES + UNIT_MISTAKES * (given.speed > _FAST_M_S)
    verdict = explain(mistakes, lambda undo: not drive(undo).oddities, lambda undo: votes(undo, bool(given.oddities)))
    impossible = given.speed > _IMPOSSIBLE_M_S or given.lean > _MAX_LEAN
    if impossible or verdict.confirmed or (given.oddities and verdict.likely):
        seen = " and ".join(given.oddities) or "does not move as the LiDAR shows"
        advice = verdict.advice if verdict.likely else "Give world from ego, in metres, with z up in both frames"
        error = impossible or verdict.confirmed
        findings.add(
            f"{sensors.pose_source}: the vehicle {seen}{'' if error else ', which may be true'}. {advice}", error=error
        )
        return False
    if len(indices) > 3:
        steps, spans_s = np.diff(matrices[:, :3, 3], axis=0), np.diff(times_s)[:, None]
        usual = median_filter(steps / spans_s, (5, 1), mode="mirror") * spans_s
        # Beyond what 1 g of braking or turning explains.
        excess = np.linalg.norm(steps - usual, axis=1) - 20 * spans_s[:, 0] ** 2
        if excess.max() > _JUMP_M:
            at = int(excess.argmax())
            findings.add(
                f"{sensors.pose_source}: the vehicle jumps by {np.linalg.norm((steps - usual)[at]):.1f} m before frame "
                f"{sensors.scene.frame_name(indices[at + 1])}; use a smooth source such as odometry, or cut there",
                error=False,
            )
    return True


def _drive(before: Float[np.ndarray, "n 4 4"], after: Float[np.ndarray, "n 4 4"], spans_s: np.ndarray) -> _Drive:
    lean = float(np.degrees(np.arccos(np.median(before[:, 2, 2]).clip(-1, 1))))
    if not (timed := spans_s > 0).any():
        return _Drive(0, lean, 0, backwards=False)
    steps, headings = (after - before)[timed, :3, 3], (before + after)[timed, :3, 0]
    lengths = np.linalg.norm(steps, axis=1)
    speeds = lengths / spans_s[timed]
    speed = float(np.quantile(speeds, 0.75, method="lower"))
    if np.ptp(np.concatenate([before, after])[:, :3, 3], axis=0).max() < _MIN_TRAVEL_M or not lengths.any():
        return _Drive(speed, lean, 0, backwards=False)
    # Steps weigh by their length, so that the jitter of a standing vehicle counts for little; jumps are left out.
    weights = np.minimum(speeds, np.quantile(speeds[speeds > 0], 0.9, method="lower")) ** 2
    cosines = (steps * headings).sum(axis=1) / (lengths * np.linalg.norm(headings, axis=1)).clip(min=1e-12)
    drift = np.average(np.degrees(np.arccos(np.abs(cosines).clip(max=1))), weights=weights)
    return _Drive(speed, lean, float(drift), backwards=bool(np.average(cosines, weights=weights) < -0.5))
