"""Overlapping file work with other work."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

# The cores that this process may use, which on a shared machine are fewer than it has.
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
WORKERS = min(CORES, 8)
_MIN_DEPTH = 3  # With fewer items in hand, chained stages leave cores idle.

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def ahead(function: Callable[[Item], Outcome], items: Iterable[Item], workers: int = WORKERS) -> Iterator[Outcome]:
    """`map` on threads, in order. Unlike `Executor.map` it runs only a few items ahead, so memory stays flat."""

    def submitted() -> Iterator[Future[Outcome]]:
        try:
            yield from (pool.submit(function, item) for item in items)
        except Exception as error:  # It waits its turn, so that the outcomes before it are not lost.
            failed = Future[Outcome]()
            failed.set_exception(error)
            yield failed

    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Outcome]] = deque()
        for future in submitted():
            pending.append(future)
            if len(pending) > max(workers, _MIN_DEPTH):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


class Prefetched(Generic[Item]):
    """An endless iterator, of which a thread keeps `depth` items in hand."""

    def __init__(self, items: Iterator[Item], depth: int) -> None:
        self._items, self._pool = items, ThreadPoolExecutor(1)
        self._pending = deque(self._pool.submit(next, items) for _ in range(depth))

    @property
    def ready(self) -> bool:
        return bool(self._pending) and self._pending[0].done()

    def __next__(self) -> Item:
        if not self._pending:
            return next(self._items)
        self._pending.append(self._pool.submit(next, self._items))
        return self._pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
