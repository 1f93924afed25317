"""Segmentation and tracking quality under LaGS's protocol."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int, UInt8

from occstream.data.classes import ClassSet
from occstream.data.labels import Labels

RULES = (
    "Only voxels in mask_camera count, free ones too, so occupancy predicted there is a false positive. "
    "Classes absent from the labels are left out of mIoU."
)


@dataclass(frozen=True)
class Scores:
    """In percent."""

    stq: float
    aq: float
    miou: float
    iou: float
    class_iou: dict[str, float]  # Of the classes in the labels.
    frames: int
    tubes: int
    unlabelled_frames: int = 0
    protocol: str = "lags"
    rules: str = RULES


class Scorer:
    """Takes frames one at a time. A tube is all visible voxels of one id in one scene."""

    def __init__(self, classes: ClassSet) -> None:
        self._classes, self._is_thing = classes, classes.is_thing
        self._confusion = np.zeros((classes.free + 1, classes.free + 1), dtype=np.int64)
        self._overlaps: Counter[int] = Counter()  # Voxels by true id and predicted id, in the open scene.
        self._tube_quality, self._tubes, self._frames = 0.0, 0, 0

    def add(self, labels: Labels, semantics: UInt8[np.ndarray, "x y z"], instances: Int[np.ndarray, "x y z"]) -> None:
        free = self._classes.free
        # Voxels that are free on both sides enter no score, and they are nine in ten.
        counted = np.flatnonzero(
            labels.mask_camera & ((labels.semantics != free) | (semantics != free) | (instances != 0))
        )
        true_class, true_id, found_class, found_id = (
            array.ravel()[counted].astype(np.int64)
            for array in (labels.semantics, labels.instances, semantics, instances)
        )
        pairs = true_class * (free + 1) + found_class
        self._confusion += np.bincount(pairs, minlength=self._confusion.size).reshape(self._confusion.shape)
        thing = self._is_thing[true_class]
        # A thing voxel without an id belongs to an unknown object, so it says nothing about association.
        keys = ((true_id * thing) << 32 | found_id)[~thing | (true_id != 0)]
        unique, counts = np.unique(keys[keys != 0], return_counts=True)
        self._overlaps.update(dict(zip(unique.tolist(), counts.tolist(), strict=True)))
        self._frames += 1

    def end_scene(self) -> None:
        overlaps = [(*divmod(key, 1 << 32), count) for key, count in self._overlaps.items()]
        true_size: Counter[int] = Counter()
        found_size: Counter[int] = Counter()
        for true, found, count in overlaps:
            true_size[true] += count
            found_size[found] += count
        self._tube_quality += sum(
            count**2 / (true_size[true] + found_size[found] - count) / true_size[true]
            for true, found, count in overlaps
            if true and found
        )
        self._tubes += len(true_size.keys() - {0})
        self._overlaps.clear()

    def scores(self) -> Scores:
        self.end_scene()
        confusion, names = self._confusion, self._classes.names
        true, found, agreed = confusion.sum(axis=1), confusion.sum(axis=0), confusion.diagonal()
        class_iou = {
            name: float(100 * agreed[index] / (true[index] + found[index] - agreed[index]))
            for index, name in enumerate(names)
            if true[index]
        }
        miou = sum(class_iou.values()) / max(len(class_iou), 1)
        aq = 100 * self._tube_quality / max(self._tubes, 1)
        iou = float(100 * confusion[:-1, :-1].sum() / max(confusion.sum() - confusion[-1, -1], 1))
        return Scores((aq * miou) ** 0.5, aq, miou, iou, class_iou, self._frames, self._tubes)
