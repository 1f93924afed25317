"""Gaps, and streams that do not share the frames' clock."""

import numpy as np
from jaxtyping import Int64

from occstream.checking.findings import Findings, counted
from occstream.checking.sensors import RecordingSensors
from occstream.data.recording import in_coarser_unit
from occstream.data.scene import Scene
from occstream.geometry.poses import MAX_EXTRAPOLATION_NS

Times = Int64[np.ndarray, " n"]

_UNITS = {1e3: "microseconds", 1e6: "milliseconds", 1e9: "seconds"}
_GAP_INTERVALS, _PHASE = 1.8, 0.9
_MAX_POSE_DISTANCE_NS = 260_000_000


def check_frame_times(scene: Scene, findings: Findings) -> None:
    steps = np.diff(scene.timestamps_ns)
    if len(steps) > 1 and (gaps := steps > _GAP_INTERVALS * (usual := np.quantile(steps, 0.5, method="lower"))).any():
        findings.add(
            f"{scene.path}: frames come every {usual / 1e9:.3g} s, but for {counted(gaps.sum(), 'gap')}; "
            f"the longest is {steps.max() / 1e9:.3g} s, after frame {scene.frame_name(int(steps.argmax()))}. "
            "Restore what is missing",
            error=False,
        )


def check_streams(sensors: RecordingSensors, findings: Findings) -> None:
    scene, frames = sensors.scene, sensors.all_frames_ns
    absent = [name for name in sensors.cameras if name not in sensors.image_files]
    if absent or not sensors.cameras:
        others = ", ".join(sensors.unclaimed_folders)
        findings.add(
            f"{scene.path / 'images'}: has no images for {', '.join(absent) if sensors.cameras else 'any camera'}"
            + (f", but has folders {others}; match rig.yaml's names" if others else "; add them, or change rig.yaml")
        )
    elif sensors.unclaimed_folders:
        unused = ", ".join(sensors.unclaimed_folders)
        findings.add(f"{sensors.rig_source}: has no camera for images/{unused}; add it to use them", error=False)
    posed = [scene.timestamps_ns]
    for files in sensors.image_files.values():
        if _on_the_clock(files.times_ns, frames, files.folder, findings):
            fired = [sensors.nearest(files.times_ns, index) for index in range(len(scene))]
            posed.append(np.array([time for time in fired if time is not None], np.int64))
            # A camera out of step with the frames may start just after the first, or end just before the last.
            margin = _PHASE * np.median(np.diff(frames)) if len(frames) > 1 else 0
            early, late = files.times_ns[0] - scene.timestamps_ns, scene.timestamps_ns - files.times_ns[-1]
            excused = ((early > 0) & (early < margin)) | ((late > 0) & (late < margin))
            if missing := [index for index, time in enumerate(fired) if time is None and not excused[index]]:
                findings.add(
                    f"{files.folder}: has no image for {len(missing)} of {len(scene)} frames, the first being "
                    f"{scene.frame_name(missing[0])}; restore them, or the frames go without this camera",
                    error=len(missing) == len(frames),
                )
    if _on_the_clock(sensors.sweep_times_ns, frames, scene.path / "lidar", findings):
        swept = (sensors.nearest(sensors.sweep_times_ns, index) for index in range(len(scene)))
        posed.append(np.array([time for time in swept if time is not None], np.int64))
    _on_the_clock(sensors.box_times_ns, frames, scene.path / "boxes.csv", findings)
    labels, folder = sensors.label_times_ns, scene.label_path(0).parent
    if _on_the_clock(labels, frames, folder, findings) and not np.isin(labels, frames).any():
        findings.add(f"{folder}: no file has a frame's exact time; list their times in frames.csv")
    if _on_the_clock(sensors.pose_times_ns, frames, sensors.pose_source, findings):
        _check_poses(sensors, np.concatenate(posed), findings)


def _check_poses(sensors: RecordingSensors, needed: Times, findings: Findings) -> None:
    times, source = sensors.pose_times_ns, sensors.pose_source
    early, late = int(times[0]) - int(needed.min()), int(needed.max()) - int(times[-1])
    for lack, words in ((early, "start {:.3g} s after the first"), (late, "end {:.3g} s before the last")):
        if lack > MAX_EXTRAPOLATION_NS:
            findings.add(f"{source}: the poses {words.format(lack / 1e9)} frame; add poses, or cut with --frames")
    inside = needed[(needed > times[0]) & (needed < times[-1])]
    after = np.searchsorted(times, inside)
    distances = np.minimum(times[after] - inside, inside - times[after - 1])
    if distances.max(initial=0) > _MAX_POSE_DISTANCE_NS:
        start, end = times[after[distances.argmax()] - 1 :][:2]
        findings.add(
            f"{source}: has a gap of {(end - start) / 1e9:.3g} s after {start}, in which the vehicle is taken to go "
            "straight; add the missing poses",
            error=False,
        )


def _on_the_clock(times: Times, frames: Times, source: object, findings: Findings) -> bool:
    if not len(times):
        return False
    slack = max(float(np.median(np.diff(frames))) if len(frames) > 1 else 1e9, MAX_EXTRAPOLATION_NS)
    first, last = int(times[0]) - int(frames[0]), int(times[-1]) - int(frames[-1])
    apart = times[0] > frames[-1] + slack or times[-1] < frames[0] - slack
    apart = apart or in_coarser_unit(times, int(frames[-1]))
    for factor, unit in _UNITS.items():
        if apart and frames[0] / 2 < factor * (times[0] / 2 + times[-1] / 2) < 2.0 * frames[-1]:
            findings.add(
                f"{source}: its timestamps look like {unit}; multiply them by {factor:,.0f} to get nanoseconds"
            )
            return False
    # A stream as long as the drive, which starts and ends equally late, has a clock of its own.
    if apart or (min(abs(first), abs(last)) > 1.5 * slack and abs(first - last) < min(2 * slack, abs(first) / 2)):
        findings.add(
            f"{source}: its clock runs about {abs(first) / 1e9:,.2f} s {'ahead of' if first > 0 else 'behind'} "
            "the frames' clock; put all timestamps on one clock"
        )
        return False
    return True
