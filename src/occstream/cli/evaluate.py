from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import tyro

from occstream.cli.options import Data, SceneOptions, parse
from occstream.errors import InputError

if TYPE_CHECKING:
    from occstream.metrics.stq import Scores


@dataclass(kw_only=True)
class Evaluate(SceneOptions):
    """Score predictions against labels. This needs no images."""

    data: Data
    predictions: Annotated[Path, tyro.conf.Positional, tyro.conf.arg(metavar="PREDICTIONS")]
    """A folder of <scene>/<frame>.npz files with semantics and instances."""
    protocol: Literal["lags"] = "lags"
    """Whose rules to score by."""
    json: Path | None = None
    """Also write the scores, unrounded, to this file."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Evaluate, "evaluate", arguments)
    if options.json and options.json.is_file() and not _may_replace(options.json):
        raise InputError(f"{options.json}: already holds something other than scores; choose another --json")

    from occstream.files import write_json
    from occstream.metrics.evaluation import evaluate
    from occstream.progress import progress

    with progress("Scoring") as report:
        scores = evaluate(options.load(options.data), options.predictions, report)
    print_scores(scores)
    if options.json:
        write_json(options.json, scores)


def print_scores(scores: "Scores") -> None:
    print(f"STQ {scores.stq:.2f}   AQ {scores.aq:.2f}   mIoU {scores.miou:.2f}   IoU {scores.iou:.2f}\n")
    for name, iou in scores.class_iou.items():
        print(f"  {name:24}{iou:6.2f}")
    unlabelled = f" ({scores.unlabelled_frames} more have no labels)" * bool(scores.unlabelled_frames)
    print(f"\n{scores.frames} frames{unlabelled}, {scores.tubes} objects, protocol {scores.protocol}.\n{scores.rules}")


def _may_replace(path: Path) -> bool:
    """Only an empty file, or earlier scores."""
    try:
        return not path.stat().st_size or "stq" in msgspec.json.decode(path.read_bytes(), type=dict)
    except msgspec.DecodeError:
        return False
