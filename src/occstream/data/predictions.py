"""Prediction folders: `meta.json`, and for each scene `<frame>.npz` and `tracks.csv`."""

import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from jaxtyping import Bool, Float32, Int32, UInt8

from occstream.data.boxes import BOX_COLUMNS
from occstream.data.classes import ClassSet
from occstream.data.labels import read_voxels
from occstream.data.scene import Scene
from occstream.data.writing import write_table
from occstream.errors import InputError, blame, check_version
from occstream.files import read_arrays, remove_partials, visible_entries, write_arrays, write_json
from occstream.geometry.grid import Grid

PREDICTIONS_VERSION = 1
META_FILE, TRACKS_FILE = "meta.json", "tracks.csv"
# Frames are named by a number or a nuScenes token.
_OUR_FILES = re.compile(r"(\d+|[0-9a-f]{32})\.npz|tracks\.csv")
_WAIT_S, _POLL_S = 600, 0.2


class Track(NamedTuple):
    id: int
    class_name: str
    score: float
    centre: tuple[float, float, float]
    size: tuple[float, float, float]  # Length, width, height.
    yaw: float
    velocity: tuple[float, float]  # In m/s.
    unseen_s: float  # Above 0 while the object is hidden, and its box coasts.


class GaussianArrays(NamedTuple):
    centres: Float32[np.ndarray, "k 3"]
    scales: Float32[np.ndarray, "k 3"]  # Standard deviations.
    rotations: Float32[np.ndarray, "k 4"]  # w, x, y, z.
    opacity: Float32[np.ndarray, " k"]
    confidence: Float32[np.ndarray, " k"]
    classes: UInt8[np.ndarray, " k"]
    age: Int32[np.ndarray, " k"]  # In frames.
    in_view: Bool[np.ndarray, " k"]


class ModelName(msgspec.Struct, frozen=True):
    name: str
    sha256: str


class Meta(msgspec.Struct, frozen=True):
    version: int
    grid: Grid
    classes: ClassSet
    model: ModelName
    scenes: dict[str, str]  # The fingerprint of each scene, by its folder's name.
    format: str = "occstream"


class PredictionFolder:
    format = "occstream"

    def __init__(self, root: Path) -> None:
        self.root = root

    def scene_folder(self, scene: Scene) -> Path:
        return self.root / scene.name

    def frame_path(self, scene: Scene, index: int) -> Path:
        return self.scene_folder(scene) / f"{scene.frame_name(index)}.npz"

    def meta(self) -> Meta | None:
        """Other programs need not write one, and theirs is not read."""
        path = self.root / META_FILE
        if not path.exists():
            return None
        with blame(path, OSError, msgspec.DecodeError):
            document = msgspec.json.decode(path.read_bytes())
            if not isinstance(document, dict) or not {"version", "scenes", "model"} <= document.keys():
                return None
            check_version(document["version"], PREDICTIONS_VERSION)
            return msgspec.convert(document, Meta)

    def layout(self, scene: Scene) -> tuple[Grid, ClassSet]:
        """The model's grid and classes; without `meta.json`, the scene's."""
        meta = self.meta()
        return (meta.grid, meta.classes) if meta else (scene.grid, scene.classes)

    def check_covers(self, scenes: Sequence[Scene]) -> None:
        if not self.root.is_dir():
            raise InputError(f"{self.root}: is not a folder; give the --out of `occstream predict`")
        paths: dict[Path, Scene] = {}
        for scene in scenes:
            for path in (self.frame_path(scene, index) for index in range(len(scene))):
                if (other := paths.setdefault(path, scene)) is not scene:
                    raise InputError(f"{path}: fits both {other.name} and {scene.name}; choose one of these scenes")
        if missing := [path for path in paths if not path.exists()]:
            raise InputError(
                f"{missing[0]}: this prediction is missing ({len(missing)} of {len(paths)} are); "
                "predict these frames, or give the --split, --scenes and --frames that were predicted"
            )

    def voxels(
        self, scene: Scene, index: int, grid: Grid, classes: ClassSet
    ) -> tuple[UInt8[np.ndarray, "x y z"], Int32[np.ndarray, "x y z"]]:
        arrays = read_voxels(self.frame_path(scene, index), grid, classes, ["semantics", "instances"])
        return arrays["semantics"], arrays["instances"]

    def gaussians(self, scene: Scene, index: int) -> GaussianArrays | None:
        keys = [f"gaussian_{name}" for name in GaussianArrays._fields]
        arrays = read_arrays(self.frame_path(scene, index), [], keys)
        if len(arrays) < len(keys):
            return None
        found = GaussianArrays(*(arrays[key] for key in keys))
        count = found.opacity.size
        if [values.shape for values in found] != [(count, 3), (count, 3), (count, 4), *[(count,)] * 5]:
            raise InputError(f"{self.frame_path(scene, index)}: its gaussian_* arrays differ in shape; predict again")
        return found

    def open_for(
        self, scenes: Sequence[Scene], grid: Grid, classes: ClassSet, model: ModelName, *, overwrite: bool, leads: bool
    ) -> None:
        """Make the folder ready, without touching a user's files or mixing the output of two runs.

        Of several processes only the one that `leads` changes anything. The others check the same, and wait for it.
        """
        fingerprints = {self.scene_folder(scene).name: scene.fingerprint() for scene in scenes}
        wanted = Meta(PREDICTIONS_VERSION, grid, classes, model, fingerprints, self.format)
        old, stale = self._survey(wanted, overwrite=overwrite)
        if leads:
            remove_partials(self.root)
            for folder in (path for path in visible_entries(self.root) if path.name in stale):
                _clear(folder)
            kept = {name: mark for name, mark in (old.scenes if old else {}).items() if name not in stale}
            write_json(self.root / META_FILE, msgspec.structs.replace(wanted, scenes=kept | fingerprints))
            return
        deadline = time.monotonic() + _WAIT_S
        while stale or not old or not fingerprints.keys() <= old.scenes.keys():
            if time.monotonic() > deadline:
                raise InputError(f"{self.root}: the first process has not prepared it; all must share this folder")
            time.sleep(_POLL_S)
            old, stale = self._survey(wanted, overwrite=overwrite)

    def _survey(self, wanted: Meta, *, overwrite: bool) -> tuple[Meta | None, list[str]]:
        """What the folder holds, and which of its scenes must go."""
        # In this order: the leading process writes `meta.json` before any folder that it names.
        entries, old = visible_entries(self.root), self.meta()
        known = {*old.scenes, META_FILE} if old else set()
        strangers = [path for path in entries if path.name not in known and (not old or path.name in wanted.scenes)]
        if self.root.is_file() or strangers:
            raise InputError(
                f"{self.root}: already holds files that are not occstream's predictions; choose another --out"
            )
        if not old:
            return None, []
        stale = list(old.scenes)
        if old.model.sha256 != wanted.model.sha256:
            cause = "of another model"
        elif old.format != wanted.format:
            cause = f"in the format {old.format}"
        else:
            stale = [name for name, mark in old.scenes.items() if wanted.scenes.get(name, mark) != mark]
            cause = f"of other frames or calibration of {', '.join(stale[:3])}"
        if stale and not overwrite:
            raise InputError(f"{self.root}: holds predictions {cause}; choose another --out, or add --overwrite")
        return old, stale

    def is_complete(self, scene: Scene) -> bool:
        """A scene's table of tracks appears only after its last frame."""
        paths = (self.frame_path(scene, index) for index in range(len(scene)))
        return (self.scene_folder(scene) / TRACKS_FILE).exists() and all(path.exists() for path in paths)

    def clear(self, scene: Scene) -> None:
        _clear(self.scene_folder(scene))

    def write_frame(self, scene: Scene, index: int, voxels: dict[str, np.ndarray], gaussians: GaussianArrays) -> None:
        memory = {f"gaussian_{name}": values for name, values in gaussians._asdict().items()}
        write_arrays(self.frame_path(scene, index), voxels | memory)

    def write_tracks(self, scene: Scene, frames: Iterable[tuple[int, Sequence[Track]]]) -> None:
        rows = (
            [
                time_ns,
                t.id,
                t.class_name,
                *(f"{value:.3f}" for value in (*t.centre, *t.size, t.yaw, t.score, *t.velocity, t.unseen_s)),
            ]
            for time_ns, tracks in frames
            for t in tracks
        )
        write_table(self.scene_folder(scene) / TRACKS_FILE, [*BOX_COLUMNS, "score", "vx", "vy", "unseen_s"], rows)


def _clear(folder: Path) -> None:
    if not folder.is_dir():
        return
    if folder.is_symlink():
        raise InputError(f"{folder}: is a link, through which nothing is replaced; remove it or choose another --out")
    remove_partials(folder)
    for path in [path for path in folder.iterdir() if _OUR_FILES.fullmatch(path.name)]:
        path.unlink()
    if not any(folder.iterdir()):
        folder.rmdir()
