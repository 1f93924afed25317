"""Reading a pickle of plain data and NumPy numbers without running anything that it names."""

import pickle
import re
from pathlib import Path
from typing import Any

import numpy as np

from occstream.errors import InputError, decoding

MAX_PICKLE_BYTES = 8 << 30


class _Dtype:
    """Stands in for `numpy.dtype`, whose own state could describe Python objects or wrong sizes."""

    def __init__(self, code: str, *_: object) -> None:
        if not re.fullmatch(r"[biufU]\d{1,3}", code):
            raise InputError(f"holds NumPy values of type {code!r}; only numbers and text are read")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class _Array(list[Any]):
    """Stands in for `numpy.ndarray`, as nested lists."""

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, fortran, content = state[-4:]
        self[:] = _from_buffer(content, dtype, shape, "F" if fortran else "C")


def _from_buffer(content: bytes, dtype: _Dtype, shape: tuple[int, ...], order: Any) -> list[Any]:
    values = np.frombuffer(content, dtype.dtype)
    return values.reshape(shape or 1, order=order).tolist() if len(values) else []


# Each name that a file may use leads to a stand-in here, never to the thing named.
_ALLOWED = {
    "numpy.dtype": _Dtype,
    "numpy.ndarray": None,
    "numpy.core.multiarray.scalar": lambda dtype, content: np.frombuffer(content, dtype.dtype).item(),
    "numpy.core.multiarray._reconstruct": lambda *_: _Array(),
    "numpy.core.numeric._frombuffer": _from_buffer,
    "_codecs.encode": lambda text, _: str.encode(text, "latin1"),  # Protocol 2 writes bytes so,
    "__builtin__.bytes": lambda: b"",  # and empty bytes so.
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core.", "numpy.core.")
        if key not in _ALLOWED:
            raise InputError(
                f"asks for {key!r}, but only plain data and NumPy numbers are read; use the published file"
            )
        return _ALLOWED[key]


def read_pickle(path: Path) -> Any:
    with decoding(path, "pickle", "download it again"), path.open("rb") as file:
        if path.stat().st_size > MAX_PICKLE_BYTES:
            raise InputError(f"is larger than the limit of {MAX_PICKLE_BYTES >> 30} GiB")
        return _Unpickler(file).load()
