"""What the viewer derives from voxels: their shell, the trails of tracks, and errors."""

from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float64, Int, Int32, Int64, UInt8

from occstream.data.classes import ClassSet
from occstream.data.labels import Labels
from occstream.data.predictions import GaussianArrays, PredictionFolder
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert, transform

TRAIL_NS = 3_000_000_000
RIGHT_STUFF, RIGHT_OBJECT, MISSED, NOT_THERE, WRONG_CLASS, WRONG_ID = range(6)  # In the order of `VERDICT_COLOURS`.


class Voxels(NamedTuple):
    semantics: UInt8[np.ndarray, "x y z"]
    instances: Int[np.ndarray, "x y z"]


def read_gaussians(folder: PredictionFolder, scene: Scene, index: int) -> GaussianArrays | None:
    """None if the frame has none to draw."""
    gaussians = folder.gaussians(scene, index)
    if not gaussians or not gaussians.opacity.size:
        return None
    if not (all(np.isfinite(values).all() for values in gaussians[:3]) and gaussians.rotations.any(axis=1).all()):
        raise InputError(
            f"{folder.frame_path(scene, index)}: a Gaussian is not finite, or its quaternion is zero; predict again"
        )
    return gaussians


def shell(solid: Bool[np.ndarray, "x y z"]) -> Int64[np.ndarray, " n"]:
    """The flat indices of the voxels that have a face in the open."""
    flat, enclosed = solid.ravel(), np.zeros(solid.size, bool)
    enclosed.reshape(solid.shape)[1:-1, 1:-1, 1:-1] = True
    for step in (1, solid.shape[2], solid[0].size):  # Flat, because NumPy is slow along an axis as short as Z.
        enclosed[step:] &= flat[:-step]
        enclosed[:-step] &= flat[step:]
    return np.flatnonzero(flat & ~enclosed)


def unravel(voxels: Int64[np.ndarray, " n"], grid: Grid) -> Int32[np.ndarray, "n 3"]:
    return np.stack(np.unravel_index(voxels, grid.shape), axis=-1, dtype=np.int32)


def track_tops(
    panoptic: Voxels, grid: Grid, classes: ClassSet
) -> tuple[Int[np.ndarray, " n"], Int64[np.ndarray, " n"], Float64[np.ndarray, "n 3"]]:
    """Each thing's id, one of its voxels, and a point just above the middle of them all, where they do not hide it."""
    semantics, instances = panoptic
    voxels = np.flatnonzero(instances > 0)
    voxels = voxels[classes.is_thing[semantics.ravel()[voxels]]]
    voxels = voxels[np.argsort(instances.ravel()[voxels], kind="stable")]
    ids, starts, counts = np.unique(instances.ravel()[voxels], return_index=True, return_counts=True)
    centres = grid.flat_centres(voxels)
    tops = np.add.reduceat(centres, starts) / counts[:, None]
    tops[:, 2] = np.maximum.reduceat(centres[:, 2], starts) + grid.voxel_size
    return ids, voxels[starts], tops


class Trails:
    """Where each track has been over the ground, in the last seconds."""

    def __init__(self) -> None:
        self._past: deque[tuple[int, Int[np.ndarray, " n"], Float64[np.ndarray, "n 3"]]] = deque()

    def step(
        self, time_ns: int, world_from_ego: Pose, ids: Int[np.ndarray, " n"], points: Float64[np.ndarray, "n 3"]
    ) -> list[Float64[np.ndarray, "steps 3"]]:
        """A trail for each of the sorted `ids`, in this ego frame. The viewer's float32 could not hold the world's."""
        self._past.append((time_ns, ids, transform(world_from_ego, points)))
        while self._past[0][0] < time_ns - TRAIL_NS:
            self._past.popleft()
        _, past_ids, past_points = zip(*self._past, strict=True)
        owners, places = np.concatenate(past_ids), transform(invert(world_from_ego), np.concatenate(past_points))
        order = np.argsort(owners, kind="stable")
        starts, ends = (np.searchsorted(owners[order], ids, side) for side in ("left", "right"))
        return [places[order[start:end]] for start, end in zip(starts, ends, strict=True)]


class Judge:
    """Compares one scene's predictions with its labels, frame after frame."""

    def __init__(self, classes: ClassSet) -> None:
        self._free, self._is_thing = classes.free, classes.is_thing
        self._partners: dict[int, int] = {}  # For each labelled object, the id that last covered most of it.

    def step(self, predicted: Voxels, labels: Labels) -> tuple[Int64[np.ndarray, " n"], Int64[np.ndarray, " n"]]:
        """The shell of what either holds in the camera mask, and a verdict on each of its voxels."""
        voxels = shell(labels.mask_camera & ((labels.semantics != self._free) | (predicted.semantics != self._free)))
        kind, given, true_kind, true_id = (array.ravel()[voxels] for array in (*predicted, *labels[:2]))
        true_id = true_id * self._is_thing[true_kind]  # As in the default protocol, an id on stuff is no object.
        objects = np.flatnonzero(true_id > 0)
        wrong_id = np.zeros(len(voxels), bool)
        wrong_id[objects] = self._strays(true_id[objects].astype(np.int64), given[objects])
        cases = [kind == self._free, true_kind == self._free, kind != true_kind, wrong_id, true_id > 0]
        return voxels, np.select(cases, [MISSED, NOT_THERE, WRONG_CLASS, WRONG_ID, RIGHT_OBJECT], RIGHT_STUFF)

    def _strays(self, true_id: Int64[np.ndarray, " n"], given: Int[np.ndarray, " n"]) -> Bool[np.ndarray, " n"]:
        keys, rows, counts = np.unique(true_id << 32 | given, return_inverse=True, return_counts=True)
        pairs = [divmod(key, 1 << 32) for key in keys.tolist()]
        now = dict(pairs[row] for row in np.argsort(counts, kind="stable") if pairs[row][1])
        strays = [number != self._partners.get(owner, now.get(owner)) for owner, number in pairs]
        self._partners |= now
        return np.array(strays, bool)[rows]
