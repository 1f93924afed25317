from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from occstream.cli.allocator import keep_freed_memory
from occstream.cli.options import Data, Device, SceneOptions, parse


@dataclass(kw_only=True)
class Predict(SceneOptions):
    """Track scenes and write voxels, ids and boxes. This needs images, calibration and poses, and nothing else."""

    data: Data
    out: Path
    """The prediction folder."""
    model: Path | None = None
    """A .safetensors file or a run folder. The default is the bundled model, tiny."""
    device: Device = "auto"
    overwrite: tyro.conf.FlagCreatePairsOff[bool] = False
    """Replace predictions in --out that came from another model or other frames."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Predict, "predict", arguments)
    scenes = options.load(options.data)

    from occstream.prediction import predict
    from occstream.progress import progress

    keep_freed_memory()
    with progress("Tracking") as report:
        predict(scenes, options.out, options.model, device=options.device, overwrite=options.overwrite, report=report)
    print(f"Tracked {sum(map(len, scenes))} frames: {options.out}")
