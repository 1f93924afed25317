"""The volume's cells, and their order along a Hilbert curve."""

import math

import numpy as np
import torch
from jaxtyping import Bool, Float, Int, Int64
from torch import Tensor, nn

from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.ops.common import Lattice


def hilbert_codes(indices: Int[np.ndarray, "3 n"], bits: int) -> Int64[np.ndarray, " n"]:
    """Each cell's place along the curve, by Skilling's transform (2004)."""
    axes = list(indices.astype(np.int32))
    for level in range(bits - 1, 0, -1):
        low = (1 << level) - 1
        for axis in range(3):
            inverted = -(axes[axis] >> level & 1) & low
            swapped = (axes[0] ^ axes[axis]) & (low ^ inverted)
            axes[0] = axes[0] ^ inverted ^ swapped
            axes[axis] = axes[axis] ^ swapped
    codes, parity = np.zeros(indices.shape[1], np.int64), np.zeros_like(axes[0])
    for level in range(bits - 1, -1, -1):
        for values in axes:
            parity ^= values >> level & 1
            codes = codes << 1 | parity
    return codes


class Space(nn.Module):
    """A cell spans `stride` × `stride` × 1 voxels. Flat indices run over [X, Y, Z], and a column is one (x, y)."""

    origin: Float[Tensor, "3"]
    cell_size: Float[Tensor, "3"]
    counts: Float[Tensor, "3"]
    curve: Int64[Tensor, " cells"]
    corners: Int64[Tensor, "parts 3"]

    def __init__(self, grid: Grid, stride: int) -> None:
        super().__init__()
        (x, y, z), side = grid.shape, grid.voxel_size
        if x % stride or y % stride:
            raise InputError(
                f"the sides of a grid of {x}×{y} voxels are not multiples of {stride}; "
                "change them in rig.yaml, or train a slower model with --model.volume-stride 1"
            )
        self.grid, self.stride = grid, stride
        self.shape = (x // stride, y // stride, z)
        self.cells = math.prod(self.shape)
        self.lattice = Lattice(self.shape, (side * stride, side * stride, side), grid.origin)
        indices = np.indices(self.shape).reshape(3, -1) // np.array([[1], [1], [stride]])
        constants = {
            "origin": np.array(grid.origin, np.float32),
            "cell_size": np.array(self.lattice.cell_size, np.float32),
            "counts": np.array(self.shape, np.float32),
            "curve": hilbert_codes(indices, max(self.shape).bit_length()),
            "corners": np.indices((stride, stride, 1)).reshape(3, -1).T,
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def normalise(self, points: Float[Tensor, "*n 3"]) -> Float[Tensor, "*n 3"]:
        """Metres to the range -1 to 1."""
        return 2 * (points - self.origin) / (self.counts * self.cell_size) - 1

    def contains(self, points: Float[Tensor, "*n 3"], margin_m: float = 0) -> Bool[Tensor, "*n"]:
        end = self.origin + self.counts * self.cell_size
        return ((points >= self.origin - margin_m) & (points < end + margin_m)).all(-1)

    def cell_at(self, points: Float[Tensor, "*n 3"]) -> Int64[Tensor, "*n"]:
        """The nearest cell."""
        return ravel((points.detach() - self.origin) / self.cell_size, self.shape)

    def voxel_at(self, points: Float[Tensor, "*n 3"]) -> Int64[Tensor, "*n"]:
        """The nearest voxel."""
        return ravel((points.detach() - self.origin) / self.grid.voxel_size, self.grid.shape)

    def column_of(self, cells: Int64[Tensor, "*n"]) -> Int64[Tensor, "*n"]:
        return cells // self.shape[2]

    def centres(self, cells: Int64[Tensor, "*n"]) -> Float[Tensor, "*n 3"]:
        return self.origin + (torch.stack(self._unravel(cells), dim=-1) + 0.5) * self.cell_size

    def voxels(self, cells: Int64[Tensor, "b n"]) -> Int64[Tensor, "b n*parts"]:
        """The flat indices, in the grid, of each cell's voxels."""
        x, y, z = (index[..., None] for index in self._unravel(cells))
        x, y = x * self.stride + self.corners[:, 0], y * self.stride + self.corners[:, 1]
        return ((x * self.grid.shape[1] + y) * self.grid.shape[2] + z).flatten(1)

    def voxel_centres(self, cells: Int64[Tensor, "b n"]) -> Float[Tensor, "b n*parts 3"]:
        offsets = (self.corners + 0.5) * self.grid.voxel_size - self.cell_size / 2
        return (self.centres(cells)[:, :, None] + offsets).flatten(1, 2)

    def curve_order(self, points: Float[Tensor, "b n 3"]) -> Int64[Tensor, "b n"]:
        return self.curve[self.cell_at(points)].argsort(dim=1, stable=True)

    def to_map(self, volume: Float[Tensor, "b cells c"]) -> Float[Tensor, "b z*c x y"]:
        """A channels-last view that holds height in the channels."""
        return volume.reshape(len(volume), *self.shape[:2], -1).permute(0, 3, 1, 2)

    def to_cells(self, bird: Float[Tensor, "b z*c x y"]) -> Float[Tensor, "b cells c"]:
        return bird.permute(0, 2, 3, 1).reshape(len(bird), self.cells, -1)

    def _unravel(self, cells: Int64[Tensor, "*n"]) -> tuple[Tensor, Tensor, Tensor]:
        column = self.column_of(cells)
        x = column // self.shape[1]
        return x, column - x * self.shape[1], cells - column * self.shape[2]


def ravel(index: Float[Tensor, "*n 3"], shape: tuple[int, int, int]) -> Int64[Tensor, "*n"]:
    x, y, z = (part.clamp(0, size - 1).long() for part, size in zip(index.nan_to_num().unbind(-1), shape, strict=True))
    return (x * shape[1] + y) * shape[2] + z


def to_columns(bird: Float[Tensor, "b c x y"]) -> Float[Tensor, "b columns c"]:
    return bird.permute(0, 2, 3, 1).flatten(1, 2)
