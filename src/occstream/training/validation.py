"""Scoring a model in the middle of its training."""

from collections.abc import Sequence

from occstream.data.scene import Scene
from occstream.metrics.stq import HEADLINE, Scorer
from occstream.model.step import SGE
from occstream.ranks import Rank
from occstream.tracker import Tracker
from occstream.training.cluster import gathered


def validate(model: SGE, scenes: Sequence[Scene], rank: Rank) -> dict[str, float]:
    """Each process tracks its share of the scenes, and all get the scores of the whole."""
    tracker, scorer = Tracker(model, model.movable.device), Scorer(model.classes)
    for scene in rank.share(scenes):
        for index, result in enumerate(tracker.track(scene)):
            scorer.add(scene.labels(index, with_lidar_mask=False), result.semantics, result.instances)
        scorer.end_scene()
    scores = Scorer.joined(gathered(scorer)).scores()
    return {name: getattr(scores, name) for name in HEADLINE}
