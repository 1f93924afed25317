from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import tyro

from occstream.cli.options import Data, SceneOptions, parse


@dataclass(kw_only=True)
class View(SceneOptions):
    """Draw the cameras, the prediction, the labels and the memory. This needs no display."""

    data: Data
    predictions: Annotated[Path | None, tyro.conf.Positional, tyro.conf.arg(metavar="PREDICTIONS")] = None
    """A prediction folder."""
    out: Path
    """A .mp4 or .gif video, or a .png of the last frame."""


def run(arguments: Sequence[str]) -> None:
    options = parse(View, "view", arguments)
    scenes = options.load(options.data)

    from occstream.progress import progress
    from occstream.viewing.video import view

    with progress("Drawing") as report:
        view(scenes, options.predictions, options.out, report)
    print(f"Wrote {options.out}")
