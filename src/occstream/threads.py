"""Overlapping file work with other work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

# The cores that this process may use, which on a shared machine are fewer than it has.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def ahead(function: Callable[[Item], Outcome], items: Iterable[Item], workers: int = WORKERS) -> Iterator[Outcome]:
    """`map` on threads, in order. Unlike `Executor.map` it runs only a few items ahead, so memory stays flat."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Outcome]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
