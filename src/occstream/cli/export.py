from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.data import DEFAULT_BOX_DISTANCE_M


@dataclass(kw_only=True)
class Export(SceneOptions):
    """Write one streaming step as an ONNX model, for as many cameras as the first scene's rig has."""

    data: Data
    out: Path
    """The .onnx file."""
    model: Path | None = None
    """A .safetensors file or a run folder. The default is the bundled model, tiny."""
    box_distance: tyro.conf.Suppress[float] = DEFAULT_BOX_DISTANCE_M


def run(arguments: Sequence[str]) -> None:
    options = parse(Export, "export", arguments)
    frame = options.load(options.data)[0].frame(0)

    from occstream.exporting import export
    from occstream.model.files import load_model
    from occstream.progress import progress

    with progress("Exporting"):
        export(load_model(options.model), frame, options.out)
    print(f"Exported a step for {len(frame.cameras)} cameras: {options.out}")
