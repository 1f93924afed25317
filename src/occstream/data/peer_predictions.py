"""The prediction folders of LaGS and TrackOcc."""

from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Int, Int32, UInt8

from occstream.data.classes import ClassSet
from occstream.data.labels import MAX_INSTANCE_ID, check_integers, check_shape
from occstream.data.predictions import GaussianArrays, PredictionFolder
from occstream.data.scene import Scene
from occstream.errors import blame
from occstream.files import open_archive, read_arrays, write_arrays
from occstream.geometry.grid import Grid

_TRACKOCC_FOLDER, _WAYMO_DIGITS = "occupancy_pred", 7


class LagsFolder(PredictionFolder):
    """`<scene token>/<frame>.npz`, indexed [Z, Y, X], with ids from 0 and a negative id for none."""

    format = "lags"

    def scene_folder(self, scene: Scene) -> Path:
        return self.root / (scene.token or scene.name)

    def frame_path(self, scene: Scene, index: int) -> Path:
        name = scene.frame_name(index)
        return self.scene_folder(scene) / f"{name.zfill(_WAYMO_DIGITS) if name.isdecimal() else name}.npz"

    def voxels(
        self, scene: Scene, index: int, grid: Grid, classes: ClassSet
    ) -> tuple[UInt8[np.ndarray, "x y z"], Int32[np.ndarray, "x y z"]]:
        path = self.frame_path(scene, index)
        semantics, ids = _read_panoptic(path, grid.shape[::-1], "LaGS's [Z, Y, X]", classes, lowest_id=-np.inf)
        return semantics.T.astype(np.uint8, order="C"), np.where(ids < 0, 0, ids.astype(np.int32) + 1).T.copy()

    def write_frame(self, scene: Scene, index: int, voxels: dict[str, np.ndarray], gaussians: GaussianArrays) -> None:
        path = self.frame_path(scene, index)
        semantics, ids = (voxels[name].T.astype(np.int64, order="C") for name in ("semantics", "instances"))
        names = {"sequence_id": np.array(path.parent.name), "sample_id": np.array(path.stem)}
        write_arrays(path, {"pano_sem": semantics, "pano_inst": ids - 1} | names)


class TrackOccFolder(PredictionFolder):
    """`<sample index>.npz`, for all scenes in one folder."""

    format = "trackocc"

    def frame_path(self, scene: Scene, index: int) -> Path:
        name = scene.frame_name(index)
        return self.root / f"{int(name) if name.isdecimal() else name}.npz"

    def voxels(
        self, scene: Scene, index: int, grid: Grid, classes: ClassSet
    ) -> tuple[UInt8[np.ndarray, "x y z"], Int32[np.ndarray, "x y z"]]:
        path = self.frame_path(scene, index)
        semantics, ids = _read_panoptic(path, grid.shape, "TrackOcc's [X, Y, Z]", classes, lowest_id=0)
        return semantics.astype(np.uint8), ids.astype(np.int32)


def open_predictions(root: Path) -> PredictionFolder:
    """Tell whose folder it is by where its files lie, and by the names of their arrays."""
    if (root / _TRACKOCC_FOLDER).is_dir():
        return TrackOccFolder(root / _TRACKOCC_FOLDER)
    for pattern, kind in (("[!.]*/[!.]*.npz", LagsFolder), ("[!.]*.npz", TrackOccFolder)):
        if path := min(root.glob(pattern), default=None):
            with open_archive(path) as archive:
                if "pano_sem.npy" in archive.namelist() and "semantics.npy" not in archive.namelist():
                    return kind(root)
    return PredictionFolder(root)


def _read_panoptic(
    path: Path, shape: tuple[int, ...], axes: str, classes: ClassSet, lowest_id: float
) -> tuple[Int[np.ndarray, "a b c"], Int[np.ndarray, "a b c"]]:
    arrays = read_arrays(path, ["pano_sem", "pano_inst"], check_shape=partial(check_shape, shape, axes))
    with blame(path):
        check_integers("pano_sem", arrays["pano_sem"], 0, classes.free)
        check_integers("pano_inst", arrays["pano_inst"], lowest_id, MAX_INSTANCE_ID - 1)
    return arrays["pano_sem"], arrays["pano_inst"]
