import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import tyro

from occstream.cli.allocator import keep_freed_memory
from occstream.cli.options import Device, SceneOptions, parse
from occstream.errors import InputError, blame
from occstream.training.config import TrainingConfig
from occstream.training.presets import PRESETS

DEFAULT_MINUTES = 30


@dataclass(kw_only=True)
class Train(SceneOptions):
    """Train a model on labelled scenes. The same command again resumes."""

    data: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="DATA ...")]
    """Recordings, or folders of recordings."""
    out: Path
    """The run folder. It gets model.safetensors, a checkpoint and TensorBoard logs."""
    preset: Literal["tiny", "fast", "paper"] = "tiny"
    """The defaults of all the options below."""
    minutes: float | None = None
    """The total time, over all sittings. Without this or --steps, 30."""
    steps: int | None = None
    """The total number of steps."""
    init: Path | None = None
    """Start from this model's weights and sizes. The bundled model's name is tiny."""
    seed: int = 0
    """Fixes the first weights and the order of the data."""
    device: Device = "auto"
    config: Annotated[TrainingConfig, tyro.conf.arg(name="")]


def _parse(arguments: Sequence[str], defaults: TrainingConfig) -> Train:
    return parse(Train, "train", arguments, default=Train(data=(), out=tyro.MISSING, config=defaults))


def run(arguments: Sequence[str]) -> None:
    options = _parse(arguments, PRESETS["tiny"])
    defaults = PRESETS[options.preset]
    if options.init:
        from occstream.model.files import load_model

        defaults = msgspec.structs.replace(defaults, model=load_model(options.init).config)
    options = _parse(arguments, defaults)
    with blame("options", msgspec.ValidationError):
        config = msgspec.convert(msgspec.to_builtins(options.config), TrainingConfig)
    if options.minutes is not None and options.steps is not None:
        raise InputError("give --minutes or --steps, not both")
    if (
        not all(0 < value < math.inf for value in (options.minutes, options.steps) if value is not None)
        or options.seed < 0
    ):
        raise InputError("--minutes and --steps must be positive, and --seed not negative")
    scenes = options.load(*options.data) if options.data else []

    from occstream.model.files import MODEL_FILE
    from occstream.progress import progress
    from occstream.training.loop import Budget
    from occstream.training.run import train

    keep_freed_memory()
    budget = Budget(steps=options.steps) if options.steps else Budget(seconds=60 * (options.minutes or DEFAULT_MINUTES))
    with progress("Training") as report:
        done = train(
            scenes,
            options.out,
            config,
            budget,
            seed=options.seed,
            init=options.init,
            device=options.device,
            report=report,
        )
    print(f"Trained {done.steps_done} steps in {done.seconds_done / 60:.1f} minutes: {options.out / MODEL_FILE}")
