"""Long-term memory: static grains in tiles of the world, given back when the vehicle returns."""

from collections import OrderedDict
from typing import Any, Self

import numpy as np
import torch
from jaxtyping import Float32, Float64, Int64

from occstream.data.classes import ClassSet
from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert, transform
from occstream.model.recall import SHOWN, Grains, Recall
from occstream.model.tensors import map_tensors

ROW_LENGTH = 7
_TILE_VOXELS = 10
_KEY_SPAN = 1 << 31
_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])

Keys = Int64[np.ndarray, " tiles"]
Rows = Float32[np.ndarray, "n 7"]  # Position from the tile's corner, evidence, weight, class, and whether seen.


class Atlas:
    """All frames given to its trackers must share one world frame. When it is full, the least recent tiles go."""

    def __init__(self, max_grains: int = 4_000_000) -> None:
        """A grain takes 28 bytes."""
        if max_grains < 1:
            raise InputError("an atlas needs a max_grains of at least 1")
        self.max_grains = max_grains
        self._tiles: OrderedDict[int, Rows] = OrderedDict()
        self._size = 0
        self._layout: tuple[Grid, ClassSet] | None = None

    def __len__(self) -> int:
        """The number of grains."""
        return self._size

    def serve(self, grid: Grid, classes: ClassSet) -> Self:
        if self._layout not in (None, (grid, classes)):
            raise InputError("this atlas belongs to a model with another grid or other classes; make a new one")
        self._layout = self._grid, self._classes = grid, classes
        self._tile_m = _TILE_VOXELS * grid.voxel_size
        return self

    def store(self, grains: Grains, world_from_ego: Pose) -> None:
        """Replace the tiles that lie wholly in the grid."""
        centres, evidence, weights, classes, *_, seen = (values[0].cpu().numpy() for values in grains)
        kept = (evidence > SHOWN) & ~self._classes.is_movable[classes]
        points = transform(world_from_ego, centres[kept].astype(np.float64))
        keys = self._keys(points)
        rows = np.column_stack([points - self._corners(keys), *(v[kept] for v in (evidence, weights, classes, seen))])
        order, covered = keys.argsort(kind="stable"), self._covered(world_from_ego)
        starts, ends = (np.searchsorted(keys[order], covered, side) for side in ("left", "right"))
        for key, start, end in zip(covered.tolist(), starts, ends, strict=True):
            self._put(key, rows[order[start:end]].astype(np.float32))

    def restore(self, recall: Recall, world_from_ego: Pose, previous: Pose | None) -> Recall:
        """Add the tiles that the grid has come to cover since the `previous` pose, in place of the weakest grains."""
        entered = self._covered(world_from_ego)
        if previous is not None:
            entered = np.setdiff1d(entered, self._covered(previous))
        if not (known := [key for key in entered.tolist() if key in self._tiles]):
            return recall
        rows = np.concatenate([self._tiles[key] for key in known])
        corners = self._corners(np.repeat(known, [len(self._tiles[key]) for key in known]))
        centres = transform(invert(world_from_ego), corners + rows[:, :3])
        inside = np.flatnonzero(self._grid.locate(centres)[1])[: recall.grains.evidence.shape[1]]
        own: Any = map_tensors(lambda values: values[0].to("cpu", copy=True).numpy(), recall.grains)
        held = self._keys(transform(world_from_ego, own.centres.astype(np.float64)))
        # What the grid's edge has gathered of these tiles was seen from afar.
        own.evidence[np.isin(held, known) & ~self._classes.is_movable[own.classes]] = 0
        slots = own.evidence.argsort(kind="stable")[: len(inside)]
        evidence, weights, classes, seen = rows[inside, 3:].T
        restored = Grains(centres[inside], evidence, weights, classes, evidence, 0, 0, seen)  # type: ignore[arg-type]
        for field, values in zip(own, restored, strict=True):
            field[slots] = values
        return recall._replace(grains=map_tensors(lambda f: torch.from_numpy(f)[None].to(recall.weights.device), own))

    def arrays(self) -> dict[str, np.ndarray]:
        keys = np.repeat(np.array(list(self._tiles), np.int64), list(map(len, self._tiles.values())))
        return {"keys": keys, "rows": np.concatenate([np.zeros((0, ROW_LENGTH), np.float32), *self._tiles.values()])}

    def replace(self, keys: Keys, rows: Rows) -> None:
        """The inverse of `arrays`."""
        self._tiles, self._size = OrderedDict(), 0
        starts = np.flatnonzero(np.diff(keys, prepend=keys[:1] - 1))
        for key, tile in zip(keys[starts].tolist(), np.split(rows, starts)[1:], strict=True):
            self._put(key, tile.copy())

    def _put(self, key: int, rows: Rows) -> None:
        self._size += len(rows) - len(self._tiles.pop(key, ()))
        if len(rows):
            self._tiles[key] = rows
        while self._size > self.max_grains:
            self._size -= len(self._tiles.popitem(last=False)[1])

    def _covered(self, world_from_ego: Pose) -> Keys:
        grid = self._grid
        middle = transform(world_from_ego, (grid.end + grid.origin) / 2)
        reach = int(np.hypot(*grid.shape[:2]) / 2 / _TILE_VOXELS) + 1
        steps = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach
        tiles = np.floor(middle[:2] / self._tile_m) + steps
        corners = np.insert((tiles[:, None] + _CORNERS) * self._tile_m, 2, middle[2], axis=-1)
        planar = transform(invert(world_from_ego), corners)[..., :2]
        whole = ((planar >= grid.origin[:2]) & (planar <= grid.end[:2])).all(axis=(1, 2))
        return self._keys((tiles[whole] + 0.5) * self._tile_m)

    def _keys(self, points: Float64[np.ndarray, "n axes"]) -> Keys:
        x, y = np.floor(points[:, :2] / self._tile_m).astype(np.int64).T
        return x * _KEY_SPAN + y + _KEY_SPAN // 2

    def _corners(self, keys: Keys) -> Float64[np.ndarray, "n 3"]:
        x, y = np.divmod(keys, _KEY_SPAN)
        return np.column_stack([x, y - _KEY_SPAN // 2, 0 * x]) * self._tile_m
