"""Scoring a model in the middle of its training."""

from collections.abc import Sequence
from copy import deepcopy

from occstream.data.scene import Scene
from occstream.metrics.stq import Scorer
from occstream.model.step import SGE
from occstream.tracker import Tracker


def validate(model: SGE, scenes: Sequence[Scene], rank: int, processes: int) -> dict[str, float]:
    tracker, scorer = Tracker(deepcopy(model), model.movable.device), Scorer(model.classes)
    for scene in scenes:
        tracker.reset()
        for index, frame in enumerate(scene):
            result = tracker.step(frame)
            scorer.add(scene.labels(index, with_lidar_mask=False), result.semantics, result.instances)
        scorer.end_scene()
    scores = scorer.scores()
    return {name: getattr(scores, name) for name in ("stq", "aq", "miou", "iou")}
