"""Segmentation and tracking quality: STQ, AQ, mIoU and IoU."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import reduce

import numpy as np
from jaxtyping import Float64, Int, UInt8

from occstream.data.classes import ClassSet
from occstream.data.labels import Labels
from occstream.metrics.overlaps import Comparison, Overlaps, merge, pair_up
from occstream.metrics.protocols import Protocol, choose_protocol
from occstream.metrics.tallies import Figures, Tally, class_mean, plus, ratio

HEADLINE = ("stq", "aq", "miou", "iou")


@dataclass(frozen=True)
class Scores:
    """In percent. A score with nothing to score is 0."""

    stq: float
    aq: float
    miou: float
    iou: float
    class_iou: dict[str, float]  # Of the classes in mIoU.
    tubes: int


class Scorer:
    """The headline scores, from frames given one at a time. A tube is all visible voxels of one id in one scene."""

    def __init__(self, classes: ClassSet, protocol: str = "lags") -> None:
        self._protocol = choose_protocol(protocol, classes)
        self._scene = merge([])
        self._tally: Tally = {}

    @staticmethod
    def joined(scorers: Sequence["Scorer"]) -> "Scorer":
        """One scorer for the ended scenes of all."""
        whole = copy(scorers[0])
        whole._tally = reduce(plus, (scorer._tally for scorer in scorers))
        return whole

    def add(self, labels: Labels, semantics: UInt8[np.ndarray, "x y z"], instances: Int[np.ndarray, "x y z"]) -> None:
        frame = Comparison(labels, semantics, instances, self._protocol.classes.free)
        self._scene = merge([self._scene, frame.overlaps(frame.counted(frame.visible))])

    def end_scene(self) -> None:
        self._tally, self._scene = plus(self._tally, stq_tally(self._scene, self._protocol)), merge([])

    def scores(self) -> Scores:
        """Of all frames so far. The current scene stays open."""
        tally = plus(self._tally, stq_tally(self._scene, self._protocol))
        figures = stq_figures(tally, self._protocol)
        return Scores(
            **{name: float(np.nan_to_num(figures[name])) for name in HEADLINE},
            class_iou=by_class(figures["class_iou"], self._protocol.classes),
            tubes=int(tally["tubes"].sum()),
        )


def stq_tally(scene: Overlaps, protocol: Protocol) -> Tally:
    true_class, _, found_class, _, voxels = scene.T
    confusion = np.zeros((protocol.classes.free + 1,) * 2)
    np.add.at(confusion, (true_class, found_class), voxels)
    scored = confusion * protocol.scored[:, None]
    return {
        "true_voxels": scored.sum(axis=1)[:-1],
        "found_voxels": scored.sum(axis=0)[:-1],
        "agreed_voxels": scored.diagonal()[:-1],
        "occupied_in_both": np.array([confusion[:-1, :-1].sum()]),
        "occupied_in_either": np.array([confusion.sum() - confusion[-1, -1]]),
    } | tube_tally(scene, protocol)


def tube_tally(overlaps: Overlaps, protocol: Protocol, prefix: str = "") -> Tally:
    """The number of true tubes and the sum of their qualities, under the class that most of a tube's voxels have."""
    true_class, true_id, _, found_id, voxels = overlaps.T
    tube, counts = protocol.tubes(true_class, true_id)
    tube, true_class, found_id, voxels = (column[counts] for column in (tube, true_class, found_id, voxels))
    pairs, parts = pair_up(tube, found_id, voxels), pair_up(tube, true_class, voxels)
    tubes, places = np.unique(pairs.true, return_inverse=True)
    quality = np.bincount(places, pairs.shared * pairs.iou / pairs.true_size)
    order = np.lexsort((parts.found, -parts.shared, parts.true))
    largest = order[np.searchsorted(parts.true[order], tubes)]
    kept = (tubes != 0) & (parts.true_size[largest] >= protocol.smallest_tube)
    kinds, free = parts.found[largest][kept], protocol.classes.free
    return {
        f"{prefix}tubes": np.bincount(kinds, minlength=free).astype(float),
        f"{prefix}tube_quality": np.bincount(kinds, quality[kept], free).astype(float),
    }


def stq_figures(tally: Tally, protocol: Protocol) -> Figures:
    true, agreed, things = tally["true_voxels"], tally["agreed_voxels"], protocol.is_thing[:-1]
    absent = np.where(protocol.scored[:-1] & true.any(axis=-1, keepdims=True), protocol.absent_iou, np.nan)
    class_iou = np.where(true > 0, 100 * ratio(agreed, true + tally["found_voxels"] - agreed), absent)
    miou, aq = class_mean(class_iou), association(tally)
    return {
        "stq": np.sqrt(aq * miou),
        "aq": aq,
        "miou": miou,
        "iou": 100 * ratio(tally["occupied_in_both"], tally["occupied_in_either"])[..., 0],
        "miou_things": class_mean(class_iou, things),
        "miou_stuff": class_mean(class_iou, ~things),
        "class_iou": class_iou,
        "class_aq": 100 * ratio(tally["tube_quality"], tally["tubes"]),
    }


def association(tally: Tally, prefix: str = "") -> Float64[np.ndarray, "*draws"]:
    return 100 * ratio(tally[f"{prefix}tube_quality"].sum(axis=-1), tally[f"{prefix}tubes"].sum(axis=-1))


def by_class(values: Float64[np.ndarray, " classes"], classes: ClassSet) -> dict[str, float]:
    return {name: value for name, value in zip(classes.names, values.tolist(), strict=True) if not np.isnan(value)}
