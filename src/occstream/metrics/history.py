"""Following a scene through time: which voxels are hidden and since when, and which ones flicker."""

from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Float64, UInt8

from occstream.data.classes import ClassSet
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert
from occstream.jit import inlined, serial
from occstream.metrics.overlaps import Comparison, Voxels
from occstream.metrics.tallies import Figures, Tally, ratio

# Longer than a benchmark's scene. On a long recording it keeps memory and time per frame flat.
HORIZON_S = 30


class _Glimpse(NamedTuple):
    timestamp_ns: int
    index_from_world: Float64[np.ndarray, "4 4"]
    visible: UInt8[np.ndarray, " bytes"]  # A bit a voxel.


class History:
    """Each past mask stays in its own frame. Carrying one grid along would round at every step, and drift."""

    def __init__(self, grid: Grid, classes: ClassSet) -> None:
        self._grid, self._is_thing, self._free = grid, classes.is_thing, classes.free
        self._glimpses: deque[_Glimpse] = deque()  # Newest first.
        self._objects_seen_ns: dict[int, int] = {}
        self._previous: Comparison | None = None

    def step(
        self, frame: Comparison, visible: Voxels, timestamp_ns: int, world_from_ego: Pose
    ) -> tuple[Voxels, Float64[np.ndarray, " voxels"], Tally]:
        """The hidden voxels that count, the seconds since each was seen, and the flicker since the last frame."""
        oldest_ns = timestamp_ns - HORIZON_S * 10**9
        while self._glimpses and self._glimpses[-1].timestamp_ns < oldest_ns:
            self._glimpses.pop()
        self._objects_seen_ns = {number: time for number, time in self._objects_seen_ns.items() if time >= oldest_ns}
        in_sight = np.unique(frame.true_id[visible[self._is_thing[frame.true_class[visible]]]])
        self._objects_seen_ns |= dict.fromkeys(in_sight[in_sight != 0].tolist(), timestamp_ns)

        world_from_index = world_from_ego @ self._grid.ego_from_index
        unseen = frame.counted(frame.visible == 0)
        thing, ages_s = self._is_thing[frame.true_class[unseen]], np.zeros(len(unseen))
        ages_s[thing] = self._object_ages(frame.true_id[unseen[thing]], timestamp_ns)
        ages_s[~thing] = self._place_ages(unseen[~thing], timestamp_ns, world_from_index)
        hidden = unseen[ages_s > 0]
        flicker = self._flicker(frame, visible, hidden, world_from_index)

        index_from_world = np.linalg.inv(self._grid.ego_from_index) @ invert(world_from_ego)
        self._glimpses.appendleft(_Glimpse(timestamp_ns, index_from_world, np.packbits(frame.visible)))
        self._previous = frame
        return hidden, ages_s[ages_s > 0], flicker

    def _object_ages(self, ids: np.ndarray, now_ns: int) -> Float64[np.ndarray, " voxels"]:
        """Zero for an object never seen, and for one partly seen now: its far side needs no memory."""
        numbers, places = np.unique(ids, return_inverse=True)
        return (
            np.array([now_ns - self._objects_seen_ns.get(number, now_ns) for number in numbers.tolist()])[places] / 1e9
        )

    def _place_ages(self, voxels: Voxels, now_ns: int, world_from_index: Pose) -> Float64[np.ndarray, " voxels"]:
        """Zero for a place never seen."""
        indices, ages_s = self._indices(voxels), np.zeros(len(voxels))
        for then_ns, index_from_world, visible in self._glimpses:
            then_from_now = index_from_world @ world_from_index
            _date(ages_s, indices, then_from_now, self._grid.shape, visible, (now_ns - then_ns) / 1e9)
        return ages_s

    def _flicker(self, frame: Comparison, visible: Voxels, hidden: Voxels, world_from_index: Pose) -> Tally:
        """Only where the labels agree in both frames, so that a perfect prediction has none, however the grid moves."""
        steady, changed = np.zeros(2), np.zeros(2)
        if (before := self._previous) and self._glimpses:
            then_from_now = self._glimpses[0].index_from_world @ world_from_index
            for group, voxels in enumerate((visible, hidden)):
                now = voxels[~self._is_thing[frame.true_class[voxels]] & (frame.true_class[voxels] != self._free)]
                then = _follow(self._indices(now), then_from_now, self._grid.shape)
                same = (then >= 0) & (before.true_class[then] == frame.true_class[now])
                steady[group] = same.sum()
                changed[group] = (same & (before.found_class[then] != frame.found_class[now])).sum()
        return {"steady": steady, "changed": changed}

    def _indices(self, voxels: Voxels) -> Float64[np.ndarray, "voxels 3"]:
        return np.column_stack(np.unravel_index(voxels, self._grid.shape)).astype(np.float64)


def flicker_figures(tally: Tally) -> Figures:
    shares = 100 * ratio(tally["changed"], tally["steady"])
    return {"flicker": shares[..., 0], "hidden_flicker": shares[..., 1]}


@inlined
def _voxel_then(indices: np.ndarray, i: int, then_from_now: np.ndarray, shape: tuple[int, int, int]) -> int:
    """The flat index of the earlier frame's voxel that holds this voxel's centre, or -1."""
    m, a, b, c = then_from_now, indices[i, 0], indices[i, 1], indices[i, 2]
    x = m[0, 0] * a + m[0, 1] * b + m[0, 2] * c + m[0, 3] + 0.5
    y = m[1, 0] * a + m[1, 1] * b + m[1, 2] * c + m[1, 3] + 0.5
    z = m[2, 0] * a + m[2, 1] * b + m[2, 2] * c + m[2, 3] + 0.5
    inside = 0 <= x < shape[0] and 0 <= y < shape[1] and 0 <= z < shape[2]
    return (int(x) * shape[1] + int(y)) * shape[2] + int(z) if inside else -1


@serial
def _follow(indices: np.ndarray, then_from_now: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    voxels = np.empty(len(indices), np.int64)
    for i in range(len(indices)):
        voxels[i] = _voxel_then(indices, i, then_from_now, shape)
    return voxels


@serial
def _date(
    ages_s: np.ndarray,
    indices: np.ndarray,
    then_from_now: np.ndarray,
    shape: tuple[int, int, int],
    visible: np.ndarray,
    age_s: float,
) -> None:
    for i in range(len(indices)):
        if ages_s[i] == 0:
            voxel = _voxel_then(indices, i, then_from_now, shape)
            if voxel >= 0 and visible[voxel >> 3] & (128 >> (voxel & 7)):
                ages_s[i] = age_s
