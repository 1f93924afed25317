"""Choosing a command, and turning a user's mistake into a short message."""

import errno
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from occstream.errors import InputError
from occstream.process import interruptible

COMMANDS = {
    "demo": "Simulate a drive, track it, score it and write a video.",
    "train": "Train a model on labelled scenes.",
    "predict": "Track scenes and write voxels, ids and boxes.",
    "evaluate": "Score predictions against labels.",
    "view": "Look at scenes and predictions in a browser, or write a video.",
    "simulate": "Write labelled recordings of a simulated city.",
    "import": "Turn a ROS 1 or ROS 2 bag into a recording.",
    "check": "Find problems in calibration, poses and files.",
    "label": "Build voxel labels from LiDAR and boxes.",
    "bench": "Time the tracker on this machine.",
    "export": "Write one streaming step as an ONNX model.",
}
_USAGE = "\n".join(
    [
        "usage: occstream COMMAND [OPTIONS]\n",
        "Camera-only 4D panoptic occupancy tracking with a streaming Gaussian memory.\n",
        *(f"  {name:10}{summary}" for name, summary in COMMANDS.items()),
        "\n`occstream COMMAND --help` lists a command's options.",
    ]
)


def main(arguments: Sequence[str] | None = None) -> None:
    name, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help", "--version"):
        print(version("occstream") if name == "--version" else _USAGE)
        return
    if name not in COMMANDS:
        sys.exit(f"occstream: there is no command {name!r}; choose from {', '.join(COMMANDS)}")
    signals: list[int] = []
    try:
        with interruptible(signals):
            import_module(f"occstream.cli.{name}").run(rest)
    except InputError as error:
        sys.exit(f"occstream {name}: {error}")
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}" if error.filename else error
        remedy = "; make room, and run the same command again" * (error.errno in (errno.ENOSPC, errno.EDQUOT))
        sys.exit(f"occstream {name}: {cause}{remedy}")
    except KeyboardInterrupt as interrupt:
        print(f"occstream {name}: interrupted", *interrupt.args, sep="; ", file=sys.stderr)
        sys.exit(128 + (signals[0] if signals else signal.SIGINT))
