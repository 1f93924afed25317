import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import tyro

from occstream.benchmarking.table import Part, Setting, measure
from occstream.cli.options import Device, parse
from occstream.errors import InputError
from occstream.files import check_may_replace, write_json

_LENGTH, _SEED, _MIN_FRAMES = 40, 5, 8


@dataclass(kw_only=True)
class Bench:
    """Time the tracker and the commands on this machine. Close other programs first."""

    parts: tuple[Part | Literal["all"], ...] = ("step", "commands")
    """What to measure. On two cores, the default takes three minutes and all about 35."""
    data: Annotated[Path | None, tyro.conf.arg(metavar="RECORDING")] = None
    """A labelled recording to measure on. The default is a simulated drive of 40 frames."""
    model: Path | None = None
    """A .safetensors file or a run folder. The default is the bundled model, tiny."""
    device: Device = "auto"
    stream_frames: int = 5000
    """The length of the part `stream`."""
    json: Path | None = None
    """Also write the table, unrounded, to this file."""


def run(arguments: Sequence[str]) -> None:
    options = parse(Bench, "bench", arguments)
    check_may_replace(options.json, "machine", "a speed table")
    if options.stream_frames < 20:
        raise InputError("--stream-frames must be at least 20")
    parts = [part for part in get_args(Part) if {part, "all"} & {*options.parts}]

    from occstream.data.scenes import load_scenes
    from occstream.progress import progress
    from occstream.simulation.recordings import simulate

    table = {"machine": _machine(options.device)}
    print(", ".join(f"{name} {value}" for name, value in table["machine"].items()), flush=True)
    with tempfile.TemporaryDirectory() as folder:
        with progress("Simulating") as report:
            drive = options.data or simulate(Path(folder), 1, _LENGTH, _SEED, report=report)[0]
        if len(scenes := load_scenes(drive)) > 1 or len(scenes[0]) < _MIN_FRAMES:
            raise InputError(f"{drive}: --data must be one recording of at least {_MIN_FRAMES} frames")
        setting = Setting(drive, options.model, options.device, options.stream_frames, Path(folder))
        for part in parts:
            print(f"\n{part}", flush=True)
            table[part] = measure(part, setting)
            print(*table[part], sep="\n", flush=True)
            if options.json:
                write_json(options.json, table)


def _machine(name: str) -> Any:
    import torch

    from occstream.model.devices import choose_device, has_fast_bfloat16

    device = choose_device(name)
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device} ({platform.machine()})",
        "threads": torch.get_num_threads(),
        "precision": "bfloat16" if has_fast_bfloat16(device) else "float32",
        "torch": str(torch.__version__),
        "occstream": version("occstream"),
    }
