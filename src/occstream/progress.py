"""Progress on standard error: a bar on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Report = Callable[[float, str], None]  # Takes the share done and a note.

_LOG_INTERVAL_S = 30


def silent(share: float, note: str) -> None:
    """Report nothing."""


@contextmanager
def progress(title: str) -> Iterator[Report]:
    console, logged = Console(stderr=True), time.monotonic()
    columns = (
        title,
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.description}", markup=False),
    )
    with Progress(
        *columns, console=console, disable=not console.is_terminal, refresh_per_second=2, transient=True
    ) as bar:
        task = bar.add_task("", total=1)

        def report(share: float, note: str) -> None:
            nonlocal logged
            bar.update(task, completed=share, description=note)
            if not console.is_terminal and time.monotonic() - logged > _LOG_INTERVAL_S:
                console.out(f"{title} {share:.0%} {note}", highlight=False)
                logged = time.monotonic()

        yield report
