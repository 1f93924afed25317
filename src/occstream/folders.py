"""Output folders that have one writer at a time."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from occstream.errors import InputError
from occstream.files import writing_to


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other commands out of the folder. It is made if need be, and then removed again if it stays empty."""
    if folder.is_file():
        raise InputError(f"{folder}: is a file; choose another --out")
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        try:
            yield
        finally:
            with suppress(OSError):
                for path in made:
                    path.rmdir()


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a hidden folder that becomes `folder` only if the block finishes. A rerun clears what a kill left in it."""
    partial = folder.with_name(f".{folder.name}.partial")
    if partial.is_symlink():
        raise InputError(f"{partial}: is a link, through which nothing is replaced; remove it")
    with writing_to(folder, partial), claimed(partial):
        _empty(partial)
        # Where locks do not reach, another command may empty the folder too. This file is then missed.
        token = partial / f".{uuid4().hex}"
        try:
            token.touch()
            yield partial
            token.unlink()
            partial.replace(folder)
        except BaseException:
            shutil.rmtree(partial, ignore_errors=True)
            raise


def _empty(folder: Path) -> None:
    for path in sorted(folder.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """A lock on the folder itself ends with its process, and unlike a lock file leaves nothing behind."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"{folder}: another occstream command is writing here; wait for it, or choose another --out"
            ) from None
        except OSError:  # Some network file systems have no locks.
            pass
        yield
    finally:
        with suppress(OSError):  # Closing is not enough while a forked worker lives.
            fcntl.flock(handle, fcntl.LOCK_UN)
        os.close(handle)
