from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from occstream.cli.options import Data, Device, SceneOptions, parse
from occstream.data import DEFAULT_BOX_DISTANCE_M
from occstream.process import keep_freed_memory, lasting_objects


@dataclass(kw_only=True)
class Predict(SceneOptions):
    """Track scenes and write voxels, ids and boxes. This needs images, calibration and poses, and nothing else.

    The same command again continues an interrupted run. Under torchrun or srun the processes share the scenes.
    """

    data: Data
    out: Path
    """The prediction folder."""
    model: Path | None = None
    """A .safetensors file or a run folder. The default is the bundled model, tiny."""
    device: Device = "auto"
    cuda_graphs: tyro.conf.FlagCreatePairsOff[bool] = False
    """On a GPU, replay each step as a CUDA graph."""
    format: Literal["occstream", "lags"] = "occstream"
    """Whose layout of files to write."""
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Track finished scenes again, and replace predictions in --out of another model, format or frames."""
    box_distance: tyro.conf.Suppress[float] = DEFAULT_BOX_DISTANCE_M


def run(arguments: Sequence[str]) -> None:
    options = parse(Predict, "predict", arguments)
    with lasting_objects():
        scenes = options.load(options.data)

        from occstream.data.peer_predictions import LagsFolder
        from occstream.data.predictions import PredictionFolder
        from occstream.prediction import predict
        from occstream.progress import progress
        from occstream.ranks import Rank

    keep_freed_memory()
    rank = Rank.of_this_process()
    folder = LagsFolder(options.out) if options.format == "lags" else PredictionFolder(options.out)
    with progress("Tracking") as report:
        tracked = predict(
            scenes,
            folder,
            options.model,
            device=options.device,
            cuda_graphs=options.cuda_graphs,
            overwrite=options.overwrite,
            rank=rank,
            report=report,
        )
    who = f"{rank}: " * (rank.count > 1)
    print(f"{who}Tracked {sum(map(len, tracked))} frames: {options.out}")
    if kept := sum(map(len, rank.share(scenes))) - sum(map(len, tracked)):
        print(f"{who}Kept {kept} frames of scenes that were already finished; --overwrite tracks them again.")
