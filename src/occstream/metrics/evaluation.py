"""Scoring a prediction folder."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from occstream.data.labels import Labels
from occstream.data.predictions import PredictionFolder
from occstream.data.scene import Scene
from occstream.data.scenes import labelled
from occstream.errors import InputError
from occstream.metrics.stq import Scorer, Scores
from occstream.progress import Report, silent
from occstream.threads import ahead


def evaluate(scenes: Sequence[Scene], predictions: str | Path, report: Report = silent) -> Scores:
    """Score every labelled frame of the scenes. Each must have a prediction."""
    folder, scored = PredictionFolder(Path(predictions)), labelled(scenes)
    folder.check_covers(scored)
    grid, classes = folder.layout(scored[0])
    if grid != scored[0].grid or classes.names != scored[0].classes.names:
        raise InputError(
            f"{folder.root}: the model's grid or classes differ from those of {scored[0].path}; train one for them"
        )
    frames = [(scene, index) for scene in scored for index in range(len(scene))]

    def read(frame: tuple[Scene, int]) -> tuple[Labels, np.ndarray, np.ndarray]:
        scene, index = frame
        return scene.labels(index, with_lidar_mask=False), *folder.voxels(scene, index, grid, classes)

    scorer = Scorer(scored[0].classes)
    for done, arrays in enumerate(ahead(read, frames)):
        scene, index = frames[done]
        if index == 0:
            scorer.end_scene()
        scorer.add(*arrays)
        report((done + 1) / len(frames), scene.name)
    return replace(scorer.scores(), unlabelled_frames=sum(map(len, scenes)) - len(frames))
