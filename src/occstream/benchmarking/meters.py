"""Measuring time and memory."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle, islice
from typing import Any

import numpy as np
import psutil
import torch
from jaxtyping import Float

from occstream.benchmarking.table import Row
from occstream.data.frame import Frame

Times = Float[np.ndarray, " calls"]


def warmup_calls(device: torch.device) -> int:
    """The first calls compile, fill the memory and, on a GPU, record a graph."""
    return 2 if device.type == "cpu" else 6


def times_ms(function: Callable[[Any], object], items: Iterable[Any], device: torch.device) -> Times:
    times = []
    for item in items:
        start = time.perf_counter()
        function(item)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(1000 * (time.perf_counter() - start))
    return np.array(times[warmup_calls(device) :])


def timed(name: str, times: Times) -> Row:
    return Row(name, float(np.median(times)), "ms", p99=float(np.percentile(times, 99)))


def memory_mb(device: torch.device) -> float:
    return (torch.cuda.memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss) / 1e6


@contextmanager
def peak_memory(name: str, device: torch.device) -> Iterator[Row]:
    """The row gets its value when the block ends. A CPU's resident memory is sampled every 5 ms."""
    row, done = Row(name, memory_mb(device), "MB"), threading.Event()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        yield row
        row.value = torch.cuda.max_memory_allocated(device) / 1e6
        return

    def watch() -> None:
        while not done.wait(0.005):
            row.value = max(row.value, memory_mb(device))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield row
    finally:
        done.set()
        row.value = max(row.value, memory_mb(device))


def to_and_fro(frames: Sequence[Frame], count: int) -> Iterator[Frame]:
    """A drive of any length that never jumps, so that the memory stays warm."""
    interval_ns = (frames[-1].timestamp_ns - frames[0].timestamp_ns) // (len(frames) - 1)
    for number, frame in enumerate(islice(cycle([*frames, *frames[-2:0:-1]]), count)):
        yield replace(frame, timestamp_ns=number * interval_ns)
