"""What a benchmark's tables say about its key frames, as a few arrays, and the cache that keeps them."""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from jaxtyping import Shaped
from numpy.typing import ArrayLike

from occstream.errors import InputError
from occstream.files import atomic

_VERSION = 1  # Raise it whenever a reader fills the arrays differently.
_PLAIN_NAME = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)
_MAX_PATH_BYTES = 255

log = logging.getLogger(__name__)

Microseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**63 // 1000)]  # They must fit int64 as nanoseconds.
Records = Shaped[np.ndarray, " rows"]  # A structured array.


class Index(NamedTuple):
    """Arrays, not objects, so that forked workers share them. Each is sorted by its first field. Text is UTF-8."""

    scenes: Records  # name, token
    frames: Records  # number, scene, time_ns, name, world_from_ego, sweep (a file), ego_from_lidar
    shots: Records  # frame, camera, file, size (width, height), intrinsics, ego_from_camera, world_from_ego
    boxes: Records  # frame, id, kind, and in the world frame: centre, size (length, width, height), heading


def records(**columns: ArrayLike) -> Records:
    arrays = {name: np.asarray(column) for name, column in columns.items()}
    table = np.empty(len(next(iter(arrays.values()))), [(name, a.dtype, a.shape[1:]) for name, a in arrays.items()])
    for name, array in arrays.items():
        table[name] = array
    return table


def plain_names(names: Iterable[str]) -> Shaped[np.ndarray, " n"]:
    """Names of scenes and frames become names of prediction files, so they must differ and lead nowhere else."""
    seen: dict[str, None] = {}
    for name in names:
        if not _PLAIN_NAME.fullmatch(name):
            raise InputError(f"{name[:200]!r} cannot name a file; use up to 128 letters, digits and _ . + -")
        if name in seen:
            raise InputError(f"lists {name!r} twice; keep one")
        seen[name] = None
    return np.array(list(seen), "S")


def inner_paths(paths: Iterable[str]) -> Shaped[np.ndarray, " n"]:
    """Paths from the data set's root, which they must not leave."""
    encoded = []
    for path in paths:
        encoded.append(text := path.encode(errors="replace"))
        climbs = ".." in path and ".." in re.split(r"[/\\]", path)
        if climbs or path.startswith(("/", "\\")) or ":" in path or "\0" in path or len(text) > _MAX_PATH_BYTES:
            raise InputError(f"{path[:300]!r} is not a path of up to {_MAX_PATH_BYTES} bytes inside the data set")
    return np.array(encoded, "S")


def cached_index(sources: Sequence[Path], build: Callable[[], Index]) -> Index:
    """The index from the user's cache folder, built anew if a source has changed, come or gone."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "occstream" / f"index-{hashlib.sha256(bytes(sources[0].resolve())).hexdigest()[:32]}.npz"
    # Unpacking and copying can keep a file's size and modification time, but not its change time.
    states = [(s.name, (stat := s.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for s in sources if s.exists()]
    stamp = repr((_VERSION, states))
    # An absent or damaged cache, whatever it raises, is only built again. The archive's checksums show damage.
    with suppress(Exception), path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        if arrays["stamp"] == stamp:
            return Index(*(arrays[name] for name in Index._fields))
    index = build()
    try:
        with atomic(path) as partial:
            np.savez(partial, stamp=stamp, **index._asdict())
    except OSError as error:
        log.warning("%s: %s; set XDG_CACHE_HOME to a writable folder to open faster", path.parent, error.strerror)
    return index
