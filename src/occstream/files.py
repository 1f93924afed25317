"""Atomic writes and bounded reads of array archives."""

import errno
import math
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
import numpy as np

from occstream.errors import InputError, decoding

MAX_ARRAY_BYTES = 1 << 29

_PARTIAL = re.compile(r"\..+\.\d+\.partial(\.\w+)?")


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that becomes `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.stem}.{os.getpid()}.partial{path.suffix}")
    try:
        with writing_to(path, partial):
            yield partial
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing_to(path: Path, partial: Path | None = None) -> Iterator[None]:
    """Name `path` when room runs out. The system names no file then, or only the hidden `partial` one."""
    try:
        yield
    except OSError as error:
        hidden = not error.filename or (partial and Path(error.filename).absolute().is_relative_to(partial.absolute()))
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and hidden:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise


def remove_partials(folder: Path) -> None:
    """Remove what `atomic` left when its process was killed. No other process may be writing in the folder."""
    for path in folder.glob(".*.partial*"):
        if _PARTIAL.fullmatch(path.name):
            path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, msgspec.json.format(msgspec.json.encode(value)) + b"\n")


def check_may_replace(path: Path | None, key: str, kind: str) -> None:
    """A `--json` file may be new, empty, or an earlier one, which is known by its `key`."""
    if path and path.is_dir():
        raise InputError(f"{path}: is a folder; give --json the name of a file")
    if path and path.is_file() and path.stat().st_size:
        with suppress(msgspec.DecodeError):
            if key in msgspec.json.decode(path.read_bytes(), type=dict):
                return
        raise InputError(f"{path}: already holds something other than {kind}; choose another --json")


def signature(command: str) -> bytes:
    """Ends a picture or video, so that a rerun may replace it but never a user's own.

    It is a `free` box to MP4 players, and PNG and GIF readers stop before it.
    """
    box = f"freeoccstream {command}".encode()
    return (4 + len(box)).to_bytes(4) + box


def check_signed(path: Path, command: str) -> None:
    """The file may be new, empty, or one that ends with this command's signature."""
    if path.exists():
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - len(signature(command)), 0))
            if file.read() not in (signature(command), b""):
                raise InputError(
                    f"{path}: exists and was not made by `occstream {command}`; remove it or choose another --out"
                )


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries by name, less hidden ones. A missing folder has none."""
    return sorted(path for path in folder.glob("*") if not path.name.startswith("."))


def write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # `numpy.savez_compressed` has no level, and its default takes more than twice as long.
    with atomic(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)


@contextmanager
def open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    with decoding(path, ".npz archive", "write it again, or restore it"), zipfile.ZipFile(path) as archive:
        yield archive


def read_arrays(
    path: Path,
    required: Sequence[str],
    optional: Sequence[str] = (),
    check_shape: Callable[[str, tuple[int, ...]], None] = lambda name, shape: None,
) -> dict[str, np.ndarray]:
    """Read only the named arrays of an `.npz` file. `check_shape` may refuse each before it takes any memory."""
    with open_archive(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        if missing := [name for name in required if name not in members]:
            raise InputError(f"has no array {', '.join(missing)}; it holds {', '.join(members) or 'nothing'}")
        arrays, npy = {}, np.lib.format
        for name in (name for name in (*required, *optional) if name in members):
            with archive.open(members[name]) as member:
                read_header = npy.read_array_header_1_0 if npy.read_magic(member)[0] == 1 else npy.read_array_header_2_0
                shape, _, dtype = read_header(member)
                if dtype.kind not in "biuf":
                    raise InputError(f"array {name} holds {dtype}; save it as numbers")
                if math.prod(shape) * dtype.itemsize > MAX_ARRAY_BYTES:
                    raise InputError(f"array {name} is larger than the limit of {MAX_ARRAY_BYTES >> 20} MiB")
                check_shape(name, shape)
                member.seek(0)
                arrays[name] = npy.read_array(member, allow_pickle=False)
                if member.read(1):  # The checksum is compared only at the end.
                    raise zipfile.BadZipFile(f"array {name} is longer than its header says")
        return arrays
