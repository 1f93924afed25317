"""Tracked boxes."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Int64

from occstream.data.classes import ClassSet
from occstream.data.names import folded
from occstream.data.tables import Table, whole_number
from occstream.errors import InputError
from occstream.geometry.poses import Pose, transform

BOX_COLUMNS = ("timestamp", "track", "class", "x", "y", "z", "length", "width", "height", "yaw")
_MAX_VELOCITY_SPAN_NS = 3_000_000_000
_MAX_GAP_NS = 1_100_000_000


class Boxes(NamedTuple):
    ids: Int[np.ndarray, " n"]
    classes: Int[np.ndarray, " n"]
    centres: Float[np.ndarray, "n 3"]
    sizes: Float[np.ndarray, "n 3"]  # Length, width, height.
    yaws: Float[np.ndarray, " n"]
    velocities: Float[np.ndarray, "n 3"]  # Over the ground, in m/s; NaN where unknown.

    @classmethod
    def none(cls) -> "Boxes":
        return cls(
            np.zeros(0, int), np.zeros(0, int), np.zeros((0, 3)), np.zeros((0, 3)), np.zeros(0), np.zeros((0, 3))
        )

    def select(self, rows: Int[np.ndarray, " m"] | Bool[np.ndarray, " n"] | slice) -> "Boxes":
        return Boxes(*(column[rows] for column in self))

    def moved(self, new_from_old: Pose) -> "Boxes":
        rotation = new_from_old[:3, :3]
        headings = np.stack([np.cos(self.yaws), np.sin(self.yaws)], axis=-1) @ rotation[:2, :2].T
        return self._replace(
            centres=transform(new_from_old, self.centres),
            yaws=np.arctan2(headings[:, 1], headings[:, 0]),
            velocities=self.velocities @ rotation.T,
        )


def read_boxes(path: Path, classes: ClassSet) -> tuple[Int64[np.ndarray, " n"], Boxes]:
    """World-frame boxes in order of time, with their times. Id 0 means none, so track 0 takes the id after the last."""
    known = {folded(name): index for index, name in enumerate(classes.names)}

    @cache
    def class_id(text: str) -> int:
        # Names go first, since one may be a number.
        return known[folded(text)] if folded(text) in known else range(classes.free).index(whole_number(text))

    def read(table: Table) -> tuple[np.ndarray, ...]:
        return (
            np.array(table.line_numbers, np.int64),
            table.timestamps(),
            table.integers("track", "the whole number that is its id in the labels"),
            np.array(table.parse("class", class_id, f"one of {', '.join(classes.names)}"), int),
            table.numbers("x", "y", "z"),
            table.numbers("length", "width", "height"),
            table.numbers("yaw")[:, 0],
        )

    columns = list(map(np.concatenate, zip(*map(read, Table.blocks(path, BOX_COLUMNS)), strict=True)))
    order = np.lexsort((columns[2], columns[1]))
    lines, times, tracks, kinds, centres, sizes, yaws = (columns.pop(0)[order] for _ in range(len(columns)))
    for row in np.flatnonzero((sizes <= 0).any(axis=1)):
        raise InputError(f"{path}: line {lines[row]}: length, width and height must be positive")
    for row in 1 + np.flatnonzero((np.diff(times) == 0) & (np.diff(tracks) == 0)):
        raise InputError(f"{path}: line {lines[row]} repeats track {tracks[row]} at time {times[row]}; keep one")
    tracks[tracks == 0] = tracks.max(initial=0) + 1
    return times, Boxes(tracks, kinds, centres, sizes, yaws, track_velocities(times, tracks, centres))


def bridging_boxes(times: Int64[np.ndarray, " n"], boxes: Boxes, time_ns: int) -> Boxes:
    """Interpolated, for each track that has no box at this time but one just before and after. `times` are sorted."""
    start, now, end = np.searchsorted(times, [time_ns - _MAX_GAP_NS, time_ns + 1, time_ns + _MAX_GAP_NS])
    earlier, later = np.arange(start, now)[::-1], np.arange(now, end)
    _, first, second = np.intersect1d(boxes.ids[earlier], boxes.ids[later], return_indices=True)
    rows = np.stack([earlier[first], later[second]])
    rows = rows[:, (times[rows[0]] < time_ns) & (times[rows[1]] - times[rows[0]] <= _MAX_GAP_NS)]
    (before, after), (since, until) = map(boxes.select, rows), times[rows] - time_ns
    share = since / (since - until)
    # Modulo half a turn, since a detector may swap a box's ends from one time to the next.
    turns = (after.yaws - before.yaws + np.pi / 2) % np.pi - np.pi / 2
    return before._replace(
        centres=before.centres + share[:, None] * (after.centres - before.centres),
        sizes=before.sizes + share[:, None] * (after.sizes - before.sizes),
        yaws=before.yaws + share * turns,
        velocities=before.velocities + share[:, None] * (after.velocities - before.velocities),
    )


def track_velocities(
    times: Int64[np.ndarray, " n"], tracks: Int64[np.ndarray, " n"], centres: Float[np.ndarray, "n 3"]
) -> Float[np.ndarray, "n 3"]:
    """Differences between each box's neighbours on its track."""
    order = np.lexsort((times, tracks))
    linked = (np.diff(tracks[order]) == 0) & (np.diff(times[order]) <= _MAX_VELOCITY_SPAN_NS)
    before, after = order.copy(), order.copy()
    before[1:][linked], after[:-1][linked] = order[:-1][linked], order[1:][linked]
    span_s = (times[after] - times[before]) * 1e-9
    velocities = np.empty_like(centres)
    velocities[order] = (centres[after] - centres[before]) / np.where(span_s > 0, span_s, np.nan)[:, None]
    return velocities
