"""Panoptic quality, frame by frame."""

import numpy as np
from jaxtyping import Bool

from occstream.metrics.overlaps import Overlaps, pair_up
from occstream.metrics.protocols import Column
from occstream.metrics.tallies import Figures, Tally, class_mean, ratio

_CLASS_BITS = 0xFF


def pq_tally(frame: Overlaps, is_thing: Bool[np.ndarray, " classes_and_free"]) -> Tally:
    """A segment is a stuff class, or an id within a thing class. True thing voxels without an id are left out."""
    free = len(is_thing) - 1

    def segments(kind: Column, number: Column) -> Column:
        return np.where(is_thing[kind], number != 0, kind != free) * ((number * is_thing[kind] + 1) << 8 | kind)

    def per_class(keys: Column, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(keys & _CLASS_BITS, weights, free).astype(np.float64)

    true_class, true_id, found_class, found_id, voxels = frame[~is_thing[frame[:, 0]] | (frame[:, 1] != 0)].T
    pairs = pair_up(segments(true_class, true_id), segments(found_class, found_id), voxels)
    iou = pairs.iou * ((pairs.true ^ pairs.found) & _CLASS_BITS == 0)
    return {
        "true_segments": per_class(np.unique(pairs.true[pairs.true != 0])),
        "found_segments": per_class(np.unique(pairs.found[pairs.found != 0])),
        "matched_iou": per_class(pairs.true, iou * (iou > 0.5)),
        "any_iou": per_class(pairs.true, iou),
    }


def pq_figures(tally: Tally, is_thing: Bool[np.ndarray, " classes_and_free"]) -> Figures:
    # TP + FP/2 + FN/2 is the mean of the numbers of true and predicted segments.
    class_pq = 100 * ratio(tally["matched_iou"], (tally["true_segments"] + tally["found_segments"]) / 2)
    lenient = np.where(is_thing[:-1], class_pq, 100 * ratio(tally["any_iou"], tally["true_segments"]))
    return {"pq": class_mean(class_pq), "pq_dagger": class_mean(lenient), "class_pq": class_pq}
