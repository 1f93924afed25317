"""A setting for the whole process, which is why commands make it and the library does not."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks after each step, only to fault their pages in again in the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # The most that glibc accepts.
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
