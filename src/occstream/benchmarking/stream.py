"""One long stream: the drive, forwards and backwards."""

from collections.abc import Iterator

import numpy as np

from occstream.benchmarking.meters import memory_mb, timed, times_ms, to_and_fro
from occstream.benchmarking.table import Row, Setting
from occstream.data.frame import Frame
from occstream.data.scenes import load_scenes
from occstream.tracker import Tracker


def rows(setting: Setting) -> Iterator[Row]:
    tracker, count, held = Tracker.load(setting.model, setting.device, cuda_graphs=True), setting.stream_frames, []

    def step(frame: Frame) -> None:
        tracker.step(frame)
        held.append(memory_mb(tracker.device))

    times = times_ms(step, to_and_fro(list(load_scenes(setting.drive)[0]), count), tracker.device)
    tenths, memory = np.array_split(times, 10), np.array_split(held, 10)
    for name, place in (("first", 0), ("last", -1)):
        yield timed(f"A step in the {name} tenth of {count:,} frames", tenths[place])
        yield Row("  most memory between steps", float(memory[place].max()), "MB")
    yield Row("10× the frames", float(times.sum() / tenths[0].sum()), "×", at_most=12)
