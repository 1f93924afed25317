import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.files import check_may_replace, write_json


@dataclass(kw_only=True)
class Evaluate(SceneOptions):
    """Score predictions against labels. This needs no images.

    Under torchrun or srun the processes share the scenes.
    """

    data: Data
    predictions: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="PREDICTIONS")]
    """A folder of <scene>/<frame>.npz files with semantics and instances, or LaGS's or TrackOcc's output."""
    protocol: Literal["lags", "trackocc"] = "lags"
    """Whose rules to score STQ, AQ and mIoU by."""
    quick: tyro.conf.FlagCreatePairsOff[bool] = False
    """Leave out hidden voxels, flicker and RayIoU, which take most of the time."""
    json: Path | None = None
    """Also write the scores, unrounded, and each scene's tallies to this file."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Evaluate, "evaluate", arguments)
    check_may_replace(options.json, "stq", "scores")

    from occstream.metrics.evaluation import Job
    from occstream.metrics.text import describe
    from occstream.progress import progress
    from occstream.ranks import Rank

    rank = Rank.of_this_process()
    job = Job(options.load(options.data), options.predictions, options.protocol, quick=options.quick)
    with progress("Scoring") as report:
        scores = job.run_as(rank, options.json.parent if options.json else options.predictions, report)
    if scores is None:
        print(f"{rank} has scored its scenes. The last one to finish reports the scores.", file=sys.stderr)
        return
    print(describe(scores))
    if options.json:
        write_json(options.json, scores)
