"""A recording's poses: `poses.csv`, or a trajectory in the TUM format."""

import re
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from occstream.data.names import entry
from occstream.data.tables import MAX_TITLE_LINES, Row, Table, text_lines
from occstream.errors import InputError, blame
from occstream.geometry.poses import Trajectory, unit_rotations

POSE_FILES = ("poses.csv", "poses.txt", "poses.tum")
POSE_COLUMNS = ("timestamp", "x", "y", "z", "qw", "qx", "qy", "qz")

_TUM_HEADER = "timestamp tx ty tz qx qy qz qw"
_TUM_COLUMNS = ("timestamp", "x", "y", "z", "qx", "qy", "qz", "qw")
_TUM_ROW = re.compile(r"\s*(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?(?:\s+|$)){8}")
_QUATERNION_NAMES = re.compile(r"\bq_?([wxyz])\W+q_?([wxyz])\W+q_?([wxyz])\W+q_?([wxyz])\b", re.IGNORECASE)
_MAX_SECONDS = 9 * 10**9


def poses_path(folder: Path) -> Path:
    """Where a recording's poses are, or should be."""
    found = [path for name in POSE_FILES if (path := entry(folder, name)).exists()]
    if len(found) > 1:
        raise InputError(f"{folder}: has poses in both {found[0].name} and {found[1].name}; keep one")
    return found[0] if found else folder / POSE_FILES[0]


def read_trajectory(path: Path) -> Trajectory:
    if path.suffix.lower() == ".csv" and not _holds_tum(path):
        table = Table(path, POSE_COLUMNS)
        times, order = table.increasing_order()
    else:
        table = Table(path, _TUM_COLUMNS, _tum_rows(path))
        stamps = table.parse("timestamp", _nanoseconds, "seconds, as a TUM trajectory has them")
        times, order = table.increasing_order(np.array(stamps, np.int64))
    positions, quaternions = table.numbers("x", "y", "z")[order], table.numbers("qw", "qx", "qy", "qz")[order]
    with blame(path):
        return Trajectory(times, positions, unit_rotations(quaternions))


def _holds_tum(path: Path) -> bool:
    """A table has a header with our columns before its first row. TUM's has `tx`, or there is none."""
    for line in islice(text_lines(path), MAX_TITLE_LINES):
        if {*POSE_COLUMNS} <= {*re.findall(r"\w+", line.lower())}:
            break
        if _TUM_ROW.fullmatch(line):
            return True
    return False


def _tum_rows(path: Path) -> list[Row]:
    rows: list[Row] = []
    for number, line in enumerate(text_lines(path), start=1):
        cells = line.partition("#")[0].replace(",", " ").split()
        if names := "q" in line.lower() and _QUATERNION_NAMES.search(line):
            if "".join(names.groups()).lower() != "xyzw":
                raise InputError(
                    f"{path}: line {number} names the order {names[0]}, but a TUM trajectory is `{_TUM_HEADER}`; "
                    "reorder the columns, or write poses.csv"
                )
            if cells and cells[0].isidentifier():
                continue
        if len(cells) not in (0, len(_TUM_COLUMNS)):
            raise InputError(f"{path}: line {number} has {len(cells)} values; expected `{_TUM_HEADER}`")
        if cells:
            rows.append((number, cells))
    return rows


def _nanoseconds(seconds: str) -> int:
    # A float holds today's time only to a quarter of a microsecond.
    if not 0 <= (value := Decimal(seconds)) < _MAX_SECONDS:
        raise ValueError(seconds)
    return round(value.scaleb(9))
