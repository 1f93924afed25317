"""Reading every file that the frames use."""

import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from occstream.checking.findings import Findings, counted
from occstream.checking.sensors import Reading, Sensors
from occstream.errors import InputError
from occstream.geometry.poses import Pose
from occstream.threads import ahead

_SKIPPED_SWEEPS, _SKIPPED_SHARE = 3, 0.1  # A LiDAR may skip a frame now and then.


class Contents(NamedTuple):
    """What could be read, by the frame's index."""

    poses: dict[int, Pose]
    imaged: list[int]
    swept: list[int]


def check_files(sensors: Sensors, findings: Findings, report: Callable[[float], None]) -> Contents:
    scene = sensors.scene

    def read(index: int) -> dict[str, object]:
        """Each part's pose, size or error."""
        found: dict[str, object] = {
            f"image {name}": True if isinstance(image, Reading) else image
            for name, image in sensors.images(index).items()
        }
        readers: dict[str, Callable[[], object]] = {
            "pose": lambda: sensors.pose(index),
            "sweep": lambda: sensors.sweep(index) and True,
            "boxes": lambda: len(sensors.boxes(index).ids) or None,
            "labels": lambda: scene.labels(index) and True if scene.has_labels(index) else None,
        }
        for part, reader in readers.items():
            try:
                found[part] = reader()
            except InputError as error:
                found[part] = error
        return found

    contents, present = Contents({}, [], []), Counter[str]()
    examples: dict[str, str] = {}
    faults, absent = Counter[str](), dict[str, int]()
    for index, found in enumerate(ahead(read, range(len(scene)))):
        report(index / len(scene))
        for part, value in found.items():
            present[part] += value is not None
            if value is None:
                absent.setdefault(part, index)
        # One line for each cause and part, however many files share it.
        errors = {str(value): part for part, value in found.items() if isinstance(value, InputError)}
        for text, part in errors.items():
            kind = part + re.sub(r"\d+", "", text.rpartition(": ")[2])
            examples.setdefault(kind, text)
            faults[kind] += 1
        if isinstance(pose := found["pose"], np.ndarray):
            contents.poses[index] = pose
        if any(value is True for part, value in found.items() if part.startswith("image")):
            contents.imaged.append(index)
        if found["sweep"] is True:
            contents.swept.append(index)
    for kind, text in examples.items():
        findings.add(text + f" (and so in {counted(faults[kind] - 1, 'more frame')})" * (faults[kind] > 1))
    if 0 < present["labels"] < len(scene):
        findings.add(
            f"{scene.label_path(absent['labels'])}: is missing; {len(scene) - present['labels']} of {len(scene)} "
            "frames have no labels, and are neither scored nor learned from",
            error=False,
        )
    if 0 < present["sweep"] < len(scene) - max(_SKIPPED_SWEEPS, _SKIPPED_SHARE * len(scene)) and not _slower(
        contents.swept
    ):
        findings.add(
            f"{scene.path}: {len(scene) - present['sweep']} of {len(scene)} frames have no LiDAR sweep, "
            f"the first being {scene.frame_name(absent['sweep'])}; restore the files, if there were any",
            error=False,
        )
    findings.summary = (
        f"{counted(len(scene), 'frame')}, {counted(len(sensors.cameras), 'camera')}; "
        f"LiDAR in {present['sweep']}, boxes in {present['boxes']}, labels in {present['labels']}"
    )
    return contents


def _slower(swept: list[int]) -> bool:
    """Whether the LiDAR merely runs at a steady, lower rate than the cameras."""
    steps = np.diff(swept)
    return bool(len(steps) > 1 and np.median(steps) > 1 and steps.max() <= 2 * np.median(steps))
