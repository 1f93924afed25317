"""The error that blames the input, not the program."""

from collections.abc import Iterator
from contextlib import contextmanager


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
