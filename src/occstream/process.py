"""Settings for the whole process, which is why commands make them and the library does not."""

import ctypes
import gc
import platform
from collections.abc import Iterator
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
