"""The compiler settings that all Numba kernels share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything but "no NaN" and "no infinity": guards against those must survive optimisation.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def serial(function: Function) -> Function:
    return numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)


def threaded(function: Function) -> Function:
    return numba.njit(cache=True, nogil=True, fastmath=_FAST_MATH, error_model="numpy", parallel=True)(function)


def inlined(function: Function) -> Function:
    return numba.njit(cache=True, inline="always", fastmath=_FAST_MATH, error_model="numpy")(function)
