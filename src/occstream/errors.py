"""The error that blames the input, not the program."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path


class InputError(ValueError):
    """Something the user can put right. The message names the file, the cause and the remedy."""


@contextmanager
def blame(source: object, *kinds: type[Exception]) -> Iterator[None]:
    """Report input errors, and errors of the given kinds, as faults of `source`."""
    caught: tuple[type[Exception], ...] = (InputError, *kinds)
    try:
        yield
    except caught as error:
        cause = error.strerror if isinstance(error, OSError) and error.strerror else error
        raise InputError(f"{source}: {cause}") from error


@contextmanager
def decoding(path: Path, kind: str, remedy: str) -> Iterator[None]:
    """Blame a binary file for whatever a library raises on it, since damage can make it raise nearly anything."""
    with blame(path, OSError):
        try:
            yield
        except Exception as error:
            if isinstance(error, InputError) or (isinstance(error, OSError) and error.filename):
                raise
            if isinstance(error, MemoryError):
                raise InputError("does not fit in the memory that is free") from error
            raise InputError(f"is not a whole {kind} ({str(error)[:200].strip()}); {remedy}") from error


@cache
def warn_once(message: str) -> None:
    """For a fault that every frame would report again."""
    logging.getLogger(__name__).warning(message)


def check_version(found: object, known: int) -> None:
    if str(found).removesuffix(".0") != str(known):
        raise InputError(f"is format version {found}, but this occstream reads {known}; upgrade it")
