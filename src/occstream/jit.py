"""The compiler settings that all Numba kernels share."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but "no NaN" and "no infinity": guards against those must survive optimisation.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def serial(function: Function) -> Function:
    return _compiled(function, nogil=True)


def threaded(function: Function) -> Function:
    return _compiled(function, nogil=True, parallel=True)


def inlined(function: Function) -> Function:
    return _compiled(function, inline="always")


def _compiled(function: Function, **options: Any) -> Function:
    """Numba caches beside the source or else in the user's cache folder, and raises if it can write to neither."""
    kernel = numba.njit(fastmath=_FAST_MATH, error_model="numpy", **options)(function)
    with suppress(RuntimeError):
        kernel.enable_caching()
    return kernel
