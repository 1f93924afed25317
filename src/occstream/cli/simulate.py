from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tyro

from occstream.cli.options import parse
from occstream.process import keep_freed_memory


@dataclass(kw_only=True)
class Simulate:
    """Write labelled recordings of a simulated city, one folder each. The same command again finishes the job."""

    out: Path
    """The folder that gets the recordings."""
    count: int = 1
    """How many scenes."""
    length: int = 20
    """Frames in each scene, at 2 Hz."""
    seed: int = 0
    """The same seed gives the same scenes. 1000 is the validation suite's."""
    varied_rigs: tyro.conf.FlagCreatePairsOff[bool] = False
    """Give each scene a random rig of 1 to 8 cameras, in place of the usual six."""
    lens: Literal["pinhole", "distorted", "fisheye"] = "pinhole"
    """`distorted` gives the cameras barrel distortion. `fisheye` puts four lenses of over 180° in their place."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Simulate, "simulate", arguments)

    from occstream.progress import progress
    from occstream.simulation.recordings import simulate

    keep_freed_memory()
    with progress("Simulating") as report:
        simulate(
            options.out,
            options.count,
            options.length,
            options.seed,
            varied=options.varied_rigs,
            lens=options.lens,
            report=report,
        )
    print(f"Simulated {options.count} × {options.length} frames: {options.out}")
