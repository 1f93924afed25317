"""Settings for the whole process, which is why commands make them and the library does not."""

import ctypes
import gc
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks after each step, only to fault their pages in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that glibc accepts.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For large imports, whose objects the garbage collector would walk again and again, and once more at exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def interruptible(received: list[int]) -> Iterator[None]:
    """Ctrl-C and SIGTERM end the block with `KeyboardInterrupt`, so that it clears up. They are added to `received`."""

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    try:
        with on_stop_signals(interrupt):
            yield
    except (Exception, SystemExit) as error:
        if received:  # Numba, Lightning and half-done imports turn an interrupt into errors of their own.
            raise KeyboardInterrupt from error
        raise


@contextmanager
def on_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    """Handle Ctrl-C and SIGTERM, where this thread may."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, old in before.items():
            signal.signal(number, old)
