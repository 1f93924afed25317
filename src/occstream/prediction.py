"""Tracking whole scenes into a prediction folder."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path

import torch

from occstream.data.predictions import ModelName, PredictionFolder, Track
from occstream.data.scene import Scene
from occstream.folders import claimed
from occstream.model.files import model_digest, model_path
from occstream.progress import Report, silent
from occstream.ranks import ALONE, Rank
from occstream.result import Result
from occstream.threads import ahead
from occstream.tracker import Tracker

log = logging.getLogger(__name__)


def predict(
    scenes: Sequence[Scene],
    folder: PredictionFolder,
    model: Path | None,
    *,
    device: str = "auto",
    cuda_graphs: bool = False,
    overwrite: bool = False,
    rank: Rank = ALONE,
    report: Report = silent,
) -> list[Scene]:
    """Track this process's share of the scenes, less those that are complete. Returns the scenes tracked."""
    if rank.count > 1 and device in ("auto", "cuda") and torch.cuda.is_available():
        device = f"cuda:{rank.local % torch.cuda.device_count()}"
    path = model_path(model)
    tracker = Tracker.load(path, device, cuda_graphs=cuda_graphs)
    scenes[0].frame(0)  # Fail on plain mistakes before writing anything.
    if other := next((s for s in scenes if (s.grid, s.classes) != (tracker.grid, tracker.classes)), None):
        log.warning("%s: names another grid or other classes than the model's, which the predictions keep", other.path)
    name = ModelName(path.name, model_digest(path))
    with claimed(folder.root) if rank.index == 0 else nullcontext():
        folder.open_for(scenes, tracker.grid, tracker.classes, name, overwrite=overwrite, leads=rank.index == 0)
        # A scene's ids and memory depend on all its frames so far, so an unfinished one starts again.
        pending = [scene for scene in rank.share(scenes) if overwrite or not folder.is_complete(scene)]
        for scene in pending:
            folder.clear(scene)
        _track_into(folder, pending, tracker, report)
    return pending


def _track_into(folder: PredictionFolder, scenes: Sequence[Scene], tracker: Tracker, report: Report) -> None:
    done, total = 0, sum(map(len, scenes))

    def track(scene: Scene) -> Iterator[tuple[int, list[Track]]]:
        nonlocal done

        def write(item: tuple[int, Result]) -> Result:
            index, result = item
            voxels = {"semantics": result.semantics, "instances": result.instances, "observed": result.observed}
            folder.write_frame(scene, index, voxels, result.gaussians)
            return result

        for result in ahead(write, enumerate(tracker.track(ahead(scene.frame, range(len(scene)), 1))), 1):
            done += 1
            report(done / total, scene.name)
            yield result.timestamp_ns, result.tracks

    for scene in scenes:
        folder.write_tracks(scene, track(scene))
