import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from occstream.cli.options import parse
from occstream.errors import InputError
from occstream.files import check_signed
from occstream.process import keep_freed_memory

_LENGTH, _SEED = 20, 0


@dataclass(kw_only=True)
class Demo:
    """Simulate a drive, track it with the bundled model, score it and write a video. Nothing is downloaded."""

    out: Path = Path("occstream-demo")
    """The folder that gets the drive, the predictions and demo.mp4."""


def run(arguments: Sequence[str]) -> None:
    out = parse(Demo, "demo", arguments).out

    from occstream.data.predictions import PredictionFolder
    from occstream.data.scenes import load_scenes
    from occstream.metrics.evaluation import evaluate
    from occstream.metrics.text import headline
    from occstream.model.files import BUNDLED_MODEL
    from occstream.prediction import predict
    from occstream.progress import progress
    from occstream.simulation.recordings import recording_name, simulate
    from occstream.viewing.video import view

    data, folder, video = out / "data", PredictionFolder(out / "predictions"), out / "demo.mp4"
    # Overwriting lets the demo run again after an upgrade, but would also clear a user's own predictions.
    meta = folder.meta()
    if meta and (meta.model.name, *meta.scenes) != (BUNDLED_MODEL.name, recording_name(_SEED, 0)):
        raise InputError(f"{folder.root}: holds predictions that are not the demo's; choose another --out")
    check_signed(video, "view")

    keep_freed_memory()
    print("Simulating and tracking a drive. The first run also compiles the kernels.", flush=True)
    with progress("Simulating") as report:
        scenes = load_scenes(simulate(data, 1, _LENGTH, _SEED, report=report))
    with progress("Tracking") as report:
        predict(scenes, folder, None, overwrite=True, report=report)
    with progress("Drawing") as report:
        view(scenes, folder.root, video, report)
    print(headline(evaluate(scenes, folder.root, quick=True)))
    print(f"\nThese scores are on one simulated drive. Watch it: {video}")
    print("For all scores:", shlex.join(["occstream", "evaluate", str(data), str(folder.root)]))
