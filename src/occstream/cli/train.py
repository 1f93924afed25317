import argparse
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import tyro

from occstream.cli.options import Device, SceneOptions, parse
from occstream.errors import InputError, blame
from occstream.process import keep_freed_memory
from occstream.training.config import TrainingConfig
from occstream.training.config_files import read_config
from occstream.training.presets import PRESETS

DEFAULT_MINUTES = 30
_PRESET_VOXEL_M = 0.4
_SIZES_IN_METRES, _LARGEST = ("min_scale_m", "max_scale_m", "max_offset_m", "unsure_spread_m"), 1e9


@dataclass(kw_only=True)
class Train(SceneOptions):
    """Train a model on labelled scenes. The same command again resumes.

    Under torchrun or srun the processes train one model together.
    """

    data: Annotated[tuple[Path, ...], tyro.conf.Positional, tyro.conf.arg(metavar="DATA ...")]
    """Recordings, folders of recordings, or a nuScenes or TrackOcc-Waymo root, whose train split is taken."""
    out: Path
    """The run folder. It gets model.safetensors, a checkpoint and TensorBoard logs."""
    preset: Literal["tiny", "fast", "paper"] = "tiny"
    """The defaults of all the options below."""
    config_file: Annotated[Path | None, tyro.conf.arg(name="config", metavar="FILE")] = None
    """A YAML or JSON file that changes those defaults. Options given here change it in turn."""
    minutes: float | None = None
    """The total time, over all sittings. Without this, --steps or --epochs, 30."""
    steps: int | None = None
    """The total number of steps."""
    epochs: float | None = None
    """The total number of steps, counted so that an epoch has a batch slot for each frame."""
    init: Path | None = None
    """Start from this model's sizes, and the weights that fit the data. The bundled model's name is tiny."""
    validation: Annotated[tuple[Path, ...], tyro.conf.arg(metavar="DATA [DATA ...]")] = ()
    """Score these scenes during the run. Of a benchmark, the val split is taken."""
    validation_frames: Annotated[str, tyro.conf.arg(metavar="A:B")] = ":"
    """A Python slice of each validation scene's frames."""
    validation_labels: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """The validation scenes' label folder, if it is not that of --labels."""
    seed: int = 0
    """Fixes the first weights and the order of the data."""
    device: Device = "auto"
    config: Annotated[TrainingConfig, tyro.conf.arg(name="")]


def _parse(arguments: Sequence[str], voxel_size: float | None = None) -> Train:
    """The preset, --init, the data's voxel size and --config set the other options' defaults, so they come first."""
    first = argparse.ArgumentParser("occstream train", add_help=False, allow_abbrev=False)
    first.add_argument("--preset", choices=PRESETS, default="tiny")
    first.add_argument("--init")
    first.add_argument("--config", type=Path)
    known = first.parse_known_args(arguments)[0]
    defaults, tuned_for = PRESETS[known.preset], _PRESET_VOXEL_M
    if known.init:
        from occstream.model.files import read_description

        source = read_description(known.init)
        defaults, tuned_for = msgspec.structs.replace(defaults, model=source.model), source.grid.voxel_size
    # A Gaussian keeps its size in voxels, with the cube of which its cost grows.
    scale = (voxel_size or tuned_for) / tuned_for
    sizes = {name: min(getattr(defaults.model, name) * scale, _LARGEST) for name in _SIZES_IN_METRES}
    defaults = msgspec.structs.replace(defaults, model=msgspec.structs.replace(defaults.model, **sizes))
    defaults = read_config(known.config, defaults) if known.config else defaults
    return parse(Train, "train", arguments, default=Train(data=(), out=tyro.MISSING, config=defaults))


def run(arguments: Sequence[str]) -> None:
    options = _parse(arguments)
    lengths = [value for value in (options.minutes, options.steps, options.epochs) if value is not None]
    if len(lengths) > 1:
        raise InputError("give only one of --minutes, --steps and --epochs")
    if not all(0 < value < math.inf for value in lengths) or options.seed < 0:
        raise InputError("--minutes, --steps and --epochs must be positive, and --seed not negative")
    if options.epochs and not options.data:
        raise InputError("--epochs needs DATA; give --steps or --minutes to train on simulation alone")
    scenes = options.load(*options.data, default_split="train") if options.data else []
    options = _parse(arguments, scenes[0].grid.voxel_size) if scenes else options
    with blame("options", msgspec.ValidationError):
        config = msgspec.convert(msgspec.to_builtins(options.config), TrainingConfig)
    labels = options.validation_labels or options.labels
    held_out = SceneOptions(frames=options.validation_frames, labels=labels, box_distance=options.box_distance)
    validation = held_out.load(*options.validation, default_split="val") if options.validation else []

    from occstream.model.files import MODEL_FILE
    from occstream.progress import progress
    from occstream.ranks import Rank
    from occstream.training.loop import Budget
    from occstream.training.run import train

    keep_freed_memory()
    slots = config.clips.batch_size * config.optimiser.accumulate * Rank.of_this_process().count
    steps = math.ceil(options.epochs * sum(map(len, scenes)) / slots) if options.epochs else options.steps
    budget = Budget(steps=steps) if steps else Budget(seconds=60 * (options.minutes or DEFAULT_MINUTES))
    with progress("Training") as report:
        done = train(
            scenes,
            options.out,
            config,
            budget,
            seed=options.seed,
            init=options.init,
            device=options.device,
            validation=validation,
            report=report,
        )
    if done.global_rank == 0:
        print(f"Trained {done.steps_done} steps in {done.seconds_done / 60:.1f} minutes: {options.out / MODEL_FILE}")
