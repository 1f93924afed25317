"""Labelling whole scenes into a folder."""

import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from occstream.data.label_folder import LABELS_VERSION, STAMP_FILE, UNFINISHED_FILE, Settings, Stamp, read_stamp
from occstream.data.labels import Labels
from occstream.data.scene import Scene
from occstream.data.survey import Survey
from occstream.errors import InputError, blame
from occstream.files import remove_partials, visible_entries, write_arrays, write_bytes, write_json
from occstream.folders import claimed
from occstream.labelling.clouds import Cloud, ground_and_other, prepare
from occstream.labelling.voxels import frame_labels
from occstream.progress import Report, silent
from occstream.threads import ahead

_UNFINISHED_NOTE = "`occstream label` has not finished here. Run it again. It was asked for these files:"

log = logging.getLogger(__name__)


@dataclass
class Summary:
    written: int = 0
    kept: int = 0
    blind: int = 0  # Frames with no sweep in their window, or no image: nothing in them counts in a score.
    thing_points: int = 0
    dropped_points: int = 0
    guessed: set[tuple[str, ...]] = field(default_factory=set)  # The names of ground and other, where they were used.


def label(scenes: Sequence[Scene], out: Path, settings: Settings = Settings(), report: Report = silent) -> Summary:  # noqa: B008
    """Write the labels that `out` lacks, and replace none. They are the same whichever other frames are chosen."""
    surveys = _surveys(scenes, settings)
    with claimed(out):
        _check_root(out, settings)
        # A run with other scenes or frames must not make an interrupted one look finished.
        asked = sorted({*_asked_before(out), *(name for scene in surveys for name in _file_names(scene))})
        summary = _write_missing(surveys, out, settings, asked, report)
        if missing := [name for name in asked if not (out / name).exists()]:
            log.warning("%s: stays, since an interrupted run lacks %d labels", out / UNFINISHED_FILE, len(missing))
        else:
            (out / UNFINISHED_FILE).unlink(missing_ok=True)
    return summary


def _file_names(scene: Scene) -> list[str]:
    return [f"{scene.name}/{scene.frame_name(index)}.npz" for index in range(len(scene))]


def _asked_before(out: Path) -> list[str]:
    marker = out / UNFINISHED_FILE
    return [os.fsdecode(line) for line in marker.read_bytes().splitlines()[1:]] if marker.exists() else []


def _write_missing(
    surveys: Sequence[Survey], out: Path, settings: Settings, asked: Sequence[str], report: Report
) -> Summary:
    stamps = {scene.name: _checked_stamp(scene, out, settings) for scene in surveys if (out / scene.name).exists()}
    for folder in (out, *(out / name for name in stamps)):
        remove_partials(folder)
    summary, total = Summary(), sum(map(len, surveys))
    for scene in surveys:
        paths = [out / name for name in _file_names(scene)]
        pending = [index for index, path in enumerate(paths) if not path.exists()]
        summary.kept += len(paths) - len(pending)
        made = ahead(partial(_label_frame, scene), _windows(scene, pending, settings, summary))
        for index, labels in zip(pending, made, strict=True):
            if index == pending[0]:  # Only now, so that a plain mistake leaves nothing behind.
                stamp = stamps.get(scene.name) or _checked_stamp(scene, out, settings)
                if not summary.written:
                    write_bytes(out / UNFINISHED_FILE, os.fsencode("\n".join([_UNFINISHED_NOTE, *asked, ""])))
                write_json(out / scene.name / STAMP_FILE, stamp)
            masks = {name: getattr(labels, name).view(np.uint8) for name in ("mask_camera", "mask_lidar")}
            write_arrays(paths[index], labels._asdict() | masks)
            summary.written, summary.blind = summary.written + 1, summary.blind + (not labels.mask_camera.any())
            report((summary.written + summary.kept) / total, scene.name)
    return summary


def _label_frame(scene: Survey, window: tuple[int, list[Cloud]]) -> Labels:
    return frame_labels(scene, *window)


def _windows(
    scene: Survey, indices: Sequence[int], settings: Settings, summary: Summary
) -> Iterator[tuple[int, list[Cloud]]]:
    """Each frame with the clouds around it. A sweep is read once, and let go when the window has passed it."""
    times, reach = scene.sweep_times_ns(), round(settings.window_s * 1e9)
    moments, needed = scene.timestamps_ns[list(indices)], np.zeros(len(times), bool)
    starts, ends = np.searchsorted(times, moments - reach), np.searchsorted(times, moments + reach, "right")
    for start, end in zip(starts, ends, strict=True):
        needed[start:end] = True
    clouds = ahead(lambda time: prepare(scene, time, settings), times[needed].tolist(), 1)
    held, read = deque[Cloud](), 0
    for index, start, end in zip(indices, starts, ends, strict=True):
        while len(held) > max(read - start, 0):
            held.popleft()
        for _ in range(max(read, start), end):
            held.append(cloud := next(clouds))
            summary.thing_points += cloud.thing_points
            summary.dropped_points += cloud.dropped_points
            if cloud.guessed:
                summary.guessed.add(tuple(scene.classes.names[c] for c in ground_and_other(scene.classes, settings)))
        read = end
        yield index, list(held)


def _surveys(scenes: Sequence[Scene], settings: Settings) -> list[Survey]:
    """The scenes that have sweeps."""
    surveys, names = [], set()
    for scene in scenes:
        if not isinstance(scene, Survey):
            raise InputError(f"{scene.path}: only recordings and nuScenes have the tracked boxes that labels need")
        if scene.name in names:
            raise InputError(f"{scene.path}: two scenes are named {scene.name}; rename one")
        with blame(scene.path):
            for name in filter(None, (settings.ground, settings.other)):
                scene.classes.stuff_id(name)
        scene.cameras(0)
        names.add(scene.name)
        surveys += [scene] * bool(len(scene.sweep_times_ns()))
    if not surveys:
        raise InputError(
            f"{scenes[0].path}: has no LiDAR sweep with a pose; add lidar/<timestamp>.npz to a recording, "
            "or samples/LIDAR_TOP/ to nuScenes"
        )
    if left_out := sorted(names - {scene.name for scene in surveys}):
        log.warning("Left out, for want of any LiDAR sweep: %s", ", ".join(left_out))
    return surveys


def _check_root(out: Path, settings: Settings) -> None:
    for entry in (entry for entry in visible_entries(out) if entry.name != UNFINISHED_FILE):
        stamp = read_stamp(entry)
        if not stamp and (not entry.is_dir() or visible_entries(entry)):
            raise InputError(f"{out}: holds {entry.name}, which `occstream label` did not write; choose another --out")
        if stamp and stamp.settings != settings:
            raise InputError(
                f"{entry}: was labelled with other options, listed in its {STAMP_FILE}; give those, or another --out"
            )


def _checked_stamp(scene: Survey, out: Path, settings: Settings) -> Stamp:
    stamp = Stamp(LABELS_VERSION, scene.grid, scene.classes, settings, scene.survey_digest())
    if read_stamp(out / scene.name) not in (None, stamp):
        raise InputError(
            f"{out / scene.name}: was labelled from other sweeps, boxes, poses or calibration than {scene.path} has "
            "now; remove that folder, or choose another --out"
        )
    return stamp
