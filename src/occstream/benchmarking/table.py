"""The table's parts and rows. This needs no PyTorch."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

Part = Literal["step", "commands", "kernels", "presets", "training", "growth", "stream", "onnx"]


class Setting(NamedTuple):
    """What every part is given."""

    drive: Path  # A labelled recording.
    model: Path | None
    device: str
    stream_frames: int
    folder: Path  # For temporary files.


class Row(msgspec.Struct, omit_defaults=True):
    name: str
    value: float  # Of a time, the median.
    unit: str
    p99: float | None = None
    at_most: float | None = None
    at_least: float | None = None

    def __str__(self) -> str:
        notes = [] if self.p99 is None else [f"p99 {_short(self.p99)}"]
        if self.at_most is not None:
            notes.append(f"target at most {self.at_most:g}: {'met' if self.value <= self.at_most else 'missed'}")
        if self.at_least is not None:
            notes.append(f"target at least {self.at_least:g}: {'met' if self.value >= self.at_least else 'missed'}")
        return f"  {self.name:<58}{_short(self.value):>8} {self.unit:<8} {'; '.join(notes)}".rstrip()


def _short(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def measure(part: Part, setting: Setting) -> list[Row]:
    """In a process of its own, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_rows, part, setting).result()


def _rows(part: Part, setting: Setting) -> list[Row]:
    return list(import_module(f"occstream.benchmarking.{part}").rows(setting))
