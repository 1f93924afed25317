"""Id switches: a true object that passes from one predicted id to another."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from occstream.data.classes import ClassSet
from occstream.metrics.overlaps import Overlaps, pair_up
from occstream.metrics.protocols import Lags

# PQ's 0.5 would leave most small and far objects unmatched, and their switches uncounted.
MATCH_IOU = 0.25
LISTED = 10


@dataclass
class Switched:
    scene: str
    true_id: int
    class_name: str
    switches: int = 0
    frames: list[str] = field(default_factory=list)  # Where the first few happen.


class SwitchCounter:
    """For one scene."""

    def __init__(self, scene: str, classes: ClassSet) -> None:
        self.matches = 0
        self.switched: dict[int, Switched] = {}
        self._scene, self._protocol = scene, Lags(classes)
        self._followed_by: dict[int, int] = {}

    def add(self, frame: Overlaps, frame_name: str) -> None:
        tube, counts = self._protocol.tubes(frame[:, 0], frame[:, 1])
        pairs = pair_up(tube[counts], frame[counts, 3], frame[counts, 4])
        candidates: dict[int, list[int]] = {}
        for pair in np.lexsort((pairs.found, -pairs.iou))[: np.count_nonzero(pairs.iou > MATCH_IOU)]:
            candidates.setdefault(int(pairs.true[pair]), []).append(int(pairs.found[pair]))
        self.matches += len(candidates)
        for true_id, found_ids in candidates.items():
            # As in CLEAR MOT, the last match holds for as long as it is good enough.
            if self._followed_by.setdefault(true_id, found_ids[0]) not in found_ids:
                self._followed_by[true_id] = found_ids[0]
                name = self._protocol.classes.names[frame[tube == true_id, 0][0]]
                record = self.switched.setdefault(true_id, Switched(self._scene, true_id, name))
                record.switches += 1
                record.frames = [*record.frames, frame_name][:LISTED]


def worst(objects: Iterable[Switched]) -> list[Switched]:
    return sorted(objects, key=lambda record: (-record.switches, record.scene, record.true_id))[:LISTED]
