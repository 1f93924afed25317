"""A frame reduced to a few hundred rows: how many voxels have each pair of true and predicted labels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int, Int64, UInt8

from occstream.data.labels import Labels
from occstream.errors import InputError
from occstream.jit import serial

# Each row is a true class, a true id, a predicted class, a predicted id and a number of voxels.
Overlaps = Int64[np.ndarray, "rows 5"]
Voxels = Int64[np.ndarray, " voxels"]  # Flat indices.


class Comparison:
    """One frame's labels beside its prediction, flattened."""

    def __init__(
        self, labels: Labels, semantics: UInt8[np.ndarray, "x y z"], instances: Int[np.ndarray, "x y z"], free: int
    ) -> None:
        arrays = (labels.semantics, labels.instances, semantics, instances, labels.mask_camera)
        if len(shapes := {array.shape for array in arrays}) > 1:  # The kernels do not check bounds.
            raise InputError(f"labels and predictions must have one shape, not {' and '.join(map(str, shapes))}")
        for array in (array for array in arrays[:4] if array.dtype.kind not in "iu"):  # The kernels truncate.
            raise InputError(f"classes and ids must be integers, not {array.dtype}; convert them with astype(int)")
        self.true_class, self.true_id, self.found_class, self.found_id, self.visible = map(np.ravel, arrays)
        self._free = free

    def counted(self, mask: Bool[np.ndarray, " all_voxels"]) -> Voxels:
        """The mask less the voxels that are empty on both sides: those enter no score, and they are nine in ten."""
        return np.flatnonzero(_not_empty(mask, self.true_class, self.found_class, self.found_id, np.uint8(self._free)))

    def overlaps(self, voxels: Voxels) -> Overlaps:
        rows = _sum_equal_rows(_gather(voxels, self.true_class, self.true_id, self.found_class, self.found_id))
        if rows.min(initial=0) < 0 or rows[:, 0:4:2].max(initial=0) > self._free:
            raise InputError(f"classes must run from 0 to {self._free} (free), and ids from 0 (no instance)")
        return rows


def merge(tables: Iterable[Overlaps]) -> Overlaps:
    return _sum_equal_rows(np.concatenate([np.zeros((0, 5), np.int64), *tables]))


class Pairs(NamedTuple):
    """True and predicted segments that meet. Key 0 is no segment, so every segment is in at least one pair."""

    true: Int64[np.ndarray, " pairs"]
    found: Int64[np.ndarray, " pairs"]
    shared: Int64[np.ndarray, " pairs"]
    true_size: Float64[np.ndarray, " pairs"]
    iou: Float64[np.ndarray, " pairs"]  # Zero where a key is 0.


def pair_up(true: Int64[np.ndarray, " n"], found: Int64[np.ndarray, " n"], voxels: Int64[np.ndarray, " n"]) -> Pairs:
    true, found, shared = _sum_equal_rows(np.column_stack([true, found, voxels])).T
    places = (np.unique(keys, return_inverse=True)[1] for keys in (true, found))
    true_size, found_size = (np.bincount(place, shared)[place] for place in places)
    iou = shared * ((true != 0) & (found != 0)) / (true_size + found_size - shared)
    return Pairs(true, found, shared, true_size, iou)


@serial
def _not_empty(
    mask: np.ndarray, true_class: np.ndarray, found_class: np.ndarray, found_id: np.ndarray, free: np.uint8
) -> np.ndarray:
    flags = np.empty(len(mask), np.bool_)
    for i in range(len(mask)):  # Without branches, so that it runs on vectors.
        flags[i] = (mask[i] != 0) & ((true_class[i] != free) | (found_class[i] != free) | (found_id[i] != 0))
    return flags


@serial
def _gather(
    voxels: np.ndarray, true_class: np.ndarray, true_id: np.ndarray, found_class: np.ndarray, found_id: np.ndarray
) -> np.ndarray:
    """A row for each run of equal voxels."""
    rows, count, last = np.empty((len(voxels), 5), np.int64), 0, (0, 0, 0, 0)
    for i in voxels:
        row = np.int64(true_class[i]), np.int64(true_id[i]), np.int64(found_class[i]), np.int64(found_id[i])
        if not count or row != last:
            rows[count, 0], rows[count, 1], rows[count, 2], rows[count, 3] = last = row  # type: ignore[assignment]
            rows[count, 4] = 0
            count += 1
        rows[count - 1, 4] += 1
    return rows[:count]


@serial
def _sum_equal_rows(rows: np.ndarray) -> np.ndarray:
    """Add up the last column over rows that agree in the others. A hash table, since sorting is many times slower."""
    keys, size = rows.shape[1] - 1, 2
    while size < 2 * len(rows):
        size *= 2
    slots, sums, count = np.full(size, -1, np.int32), np.empty_like(rows), 0
    for row in range(len(rows)):
        code = 0
        for key in range(keys):
            code = (code + rows[row, key]) * 0x2545F4914F6CDD1D
        slot = (code >> 32) & (size - 1)
        while slots[slot] >= 0:
            difference = 0
            for key in range(keys):
                difference |= sums[slots[slot], key] ^ rows[row, key]
            if not difference:
                sums[slots[slot], keys] += rows[row, keys]
                break
            slot = (slot + 1) & (size - 1)
        else:
            slots[slot], sums[count] = count, rows[row]
            count += 1
    return sums[:count].copy()
