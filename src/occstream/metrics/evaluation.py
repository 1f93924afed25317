"""Scoring a prediction folder, in one process or in several."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import msgspec

from occstream.data.label_folder import layout_difference
from occstream.data.peer_predictions import open_predictions
from occstream.data.scene import Scene
from occstream.data.scenes import labelled
from occstream.errors import InputError
from occstream.metrics.protocols import choose_protocol
from occstream.metrics.scenes import SceneTally, tally_scene
from occstream.metrics.summary import Evaluation, summarise
from occstream.progress import Report, silent
from occstream.ranks import Exchange, Rank


def evaluate(
    scenes: Scene | Sequence[Scene],
    predictions: str | Path,
    report: Report = silent,
    *,
    protocol: str = "lags",
    quick: bool = False,
) -> Evaluation:
    """Score every labelled frame of the scenes. Each must have a prediction. `quick` leaves out what needs poses."""
    job = Job([scenes] if isinstance(scenes, Scene) else scenes, Path(predictions), protocol, quick=quick)
    return job.summarise(job.tally(job.scenes, report))


class Job:
    """Checks all scenes before any is scored, so that every process fails early and for the same reason."""

    def __init__(self, scenes: Sequence[Scene], predictions: Path, protocol: str, *, quick: bool) -> None:
        if not scenes:
            raise InputError("there are no scenes to score; give those of `load_scenes`")
        self.scenes, self._folder = labelled(scenes), open_predictions(predictions)
        first = self.scenes[0]
        if cause := layout_difference(*self._folder.layout(first), first):
            raise InputError(f"{predictions}: the model's {cause}; train one for them, with `occstream train --init`")
        self._folder.check_covers(self.scenes)
        self._protocol = choose_protocol(protocol, first.classes)
        self._why_no_poses = "this is a quick run" if quick else _pose_trouble(self.scenes)
        self._description = {
            "protocol": protocol,
            "unlabelled_frames": sum(map(len, scenes)) - sum(map(len, self.scenes)),
            "label_rule": " ".join(sorted({scene.label_rule for scene in scenes} - {""})),
            "left_out": self._why_no_poses and f"No hidden voxels, flicker or RayIoU: {self._why_no_poses}",
        }

    def tally(self, scenes: Sequence[Scene], report: Report) -> list[SceneTally]:
        done, total, tallies = 0, sum(map(len, scenes)), list[SceneTally]()

        def on_frame() -> None:
            nonlocal done
            done += 1
            report(done / total, scenes[len(tallies)].name)

        for scene in scenes:
            with_poses = not self._why_no_poses
            tallies.append(tally_scene(scene, self._folder, self._protocol, with_poses=with_poses, on_frame=on_frame))
        return tallies

    def summarise(self, tallies: Sequence[SceneTally]) -> Evaluation:
        return summarise(tallies, self._protocol, **self._description)

    def run_as(self, rank: Rank, shared_folder: Path, report: Report) -> Evaluation | None:
        """Score this process's scenes. The last process to finish gets the scores of all."""
        if rank.count == 1:
            return self.summarise(self.tally(self.scenes, report))
        exchange = Exchange(shared_folder / f".scoring-{self._stamp(rank)}", rank)
        parts = exchange.gather(lambda: msgspec.json.encode(self.tally(rank.share(self.scenes), report)))
        if parts is None:
            return None
        return self.summarise([scene for part in parts for scene in msgspec.json.decode(part, type=list[SceneTally])])

    def _stamp(self, rank: Rank) -> str:
        """Keeps this job's parts from those of a failed one, or of another that runs beside it."""
        paths = (self._folder.frame_path(scene, index) for scene in self.scenes for index in range(len(scene)))
        files = [(str(path), path.stat().st_mtime_ns) for path in paths]
        sources = [scene.label_source for scene in self.scenes]
        job = rank.launch, rank.count, self._description, str(self.scenes[0].path), files, sources
        return hashlib.sha256(repr(job).encode()).hexdigest()[:16]


def _pose_trouble(scenes: Sequence[Scene]) -> str:
    """The published scores need labels alone, so missing poses do not stop them."""
    try:
        for scene in scenes:
            for index in range(len(scene)):
                scene.world_from_ego(index)
    except InputError as error:
        return str(error)
    return ""
