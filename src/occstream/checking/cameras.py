"""Cameras whose lens or mounting is not that of a vehicle's camera."""

from collections import Counter
from collections.abc import Callable

import numpy as np

from occstream.checking.findings import Findings
from occstream.checking.mistakes import CAMERA_MISTAKES, UNIT_MISTAKES, Verdict, explain
from occstream.checking.sensors import Sensors
from occstream.checking.witnesses import NO_VOTES, Witnesses
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose

_LOWEST_M, _HIGHEST_M, _FARTHEST_M = 0.02, 8.0, 20.0
_MAX_ROLL, _MAX_UP, _MAX_DOWN = 12, 45, 70  # Degrees.
_UNLIKE_ITS_IMAGES = "does not move as its images show"


def too_far(mount: Pose) -> bool:
    return bool(abs(mount[2, 3]) > _HIGHEST_M or np.linalg.norm(mount[:3, 3]) > _FARTHEST_M)


def in_metres(mount: Pose, subject: str, findings: Findings, usual: Callable[[Pose], bool]) -> Pose:
    """The mounting with its likely unit undone, so that other mistakes show too."""
    if not too_far(mount):
        return mount
    fitting = [mistake for mistake in UNIT_MISTAKES if not too_far(mistake.undo(mount))]
    fitting = [mistake for mistake in fitting if usual(mistake.undo(mount))] or fitting
    advice = Verdict(fitting, False).advice if fitting else "Give its position on the vehicle, not in the world"
    findings.add(f"{subject} is {np.linalg.norm(mount[:3, 3]):,.0f} m from the ego origin. {advice}")
    return fitting[0].undo(mount) if fitting else mount


def is_usual(mount: Pose) -> bool:
    return not too_far(mount) and not _oddities(mount)


def check_cameras(sensors: Sensors, witnesses: Witnesses | None, findings: Findings) -> None:
    suspects: dict[str, tuple[Pose, Verdict]] = {}
    for name, camera in sensors.cameras.items():
        subject = f"{sensors.rig_source}: camera {name!r}"
        _check_intrinsics(camera, subject, findings)
        mount = in_metres(camera.ego_from_camera, subject, findings, lambda pose: 0.1 < np.abs(pose[:3, 3]).max() < 6)
        # The images can judge only a height whose unit is sure.
        verdict = _explain(name, mount, None if too_far(camera.ego_from_camera) else witnesses)
        if not too_far(mount) and (verdict.confirmed or _oddities(mount)):
            suspects[name] = mount, verdict
    # A mistake is usually made for the whole rig, which tells apart those that fit one camera equally well.
    shared = Counter(advice for _, verdict in suspects.values() for advice in {each.advice for each in verdict.likely})
    sure = {name for name, (mount, verdict) in suspects.items() if _is_wrong(mount, verdict)}
    proven = {mistake.advice for name in sure for mistake in suspects[name][1].likely}
    for name, (mount, verdict) in suspects.items():
        most = max((shared[mistake.advice] for mistake in verdict.likely), default=0)
        verdict = verdict._replace(likely=[mistake for mistake in verdict.likely if shared[mistake.advice] == most])
        seen = f"{sensors.rig_source}: camera {name!r} {' and '.join(_oddities(mount)) or _UNLIKE_ITS_IMAGES}"
        if verdict.likely:
            error = name in sure or any(mistake.advice in proven for mistake in verdict.likely)
            findings.add(f"{seen}{'' if error else ', which may be meant'}. {verdict.advice}", error=error)
        elif name in sure:
            findings.add(f"{seen}. The ego origin must lie on the ground: give heights above the ground")


def _explain(name: str, mount: Pose, witnesses: Witnesses | None) -> Verdict:
    return explain(
        CAMERA_MISTAKES,
        lambda undo: is_usual(undo(mount)),
        lambda undo: witnesses.camera(name, undo(mount)) if witnesses else NO_VOTES,
    )


def _angles(mount: Pose) -> tuple[float, float]:
    """Of its gaze above the horizon, and of its roll, in degrees."""
    return np.degrees(np.arcsin(mount[2, 2].clip(-1, 1))), abs(np.degrees(np.arctan2(mount[2, 0], -mount[2, 1])))


def _oddities(mount: Pose) -> list[str]:
    (gaze, roll), height = _angles(mount), mount[2, 3]
    place = [f"is at z = {height:.2f} m, not above the ground"] * bool(height < _LOWEST_M)
    if not -_MAX_DOWN <= gaze <= _MAX_UP:
        return [*place, f"looks {abs(gaze):.0f}° {'up' if gaze > 0 else 'down'}"]
    return place + [f"is rolled by {roll:.0f}°"] * bool(roll > _MAX_ROLL)


def _is_wrong(mount: Pose, verdict: Verdict) -> bool:
    """Cameras are sometimes mounted on their side, upside down or facing the ground: that alone proves nothing."""
    gaze, roll = _angles(mount)
    deliberate = gaze < -_MAX_DOWN or (gaze <= _MAX_UP and abs((roll + 45) % 90 - 45) <= _MAX_ROLL)
    return bool(mount[2, 3] < _LOWEST_M or verdict.confirmed or (verdict.likely and not deliberate))


def _check_intrinsics(camera: Camera, subject: str, findings: Findings) -> None:
    across, down = (camera.cx + 0.5) / camera.width, (camera.cy + 0.5) / camera.height
    if camera.fx < camera.width / 20:
        findings.add(
            f"{subject} has fx = {camera.fx:g} for {camera.width} columns. Likely cause: the focal length is in "
            "millimetres or a share of the width; give fx, fy, cx and cy in pixels"
        )
    elif (
        (across > 0.62 and down > 0.62)
        or (across < 0.39 and down < 0.39)
        or max(abs(across - 0.5), abs(down - 0.5)) > 0.3
    ):
        findings.add(
            f"{subject} has its centre at ({camera.cx:.0f}, {camera.cy:.0f}) in {camera.width}×{camera.height} pixels. "
            "Unless its images are cropped, the intrinsics are for another size; scale them with the images",
            error=False,
        )
