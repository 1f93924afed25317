from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from occstream.cli.options import parse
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
    from occstream.prediction import predict
    from occstream.progress import progress
    from occstream.simulation.recordings import simulate
    from occstream.viewing.video import view

    keep_freed_memory()
    print("Simulating and tracking a drive. The first run also compiles the kernels.", flush=True)
    with progress("Simulating") as report:
        scenes = load_scenes(simulate(out / "data", 1, _LENGTH, _SEED, report=report))
    with progress("Tracking") as report:
        predict(scenes, PredictionFolder(out / "predictions"), None, overwrite=True, report=report)
    with progress("Drawing") as report:
        view(scenes, out / "predictions", out / "demo.mp4", report)
    print(headline(evaluate(scenes, out / "predictions", quick=True)))
    print(f"\nThese scores are on one simulated drive. Watch it: {out / 'demo.mp4'}")
    print(f"For all scores: occstream evaluate {out / 'data'} {out / 'predictions'}")
