"""Instance ids for semantic voxels, from boxes, by LaGS's rule."""

import numpy as np
from jaxtyping import Float32, Int, Int32, UInt8

from occstream.data.boxes import Boxes
from occstream.geometry.grid import Grid

_PAIRS_AT_ONCE = 1 << 16


def instances_from_boxes(
    semantics: UInt8[np.ndarray, "x y z"], boxes: Boxes, grid: Grid, limit_m: float
) -> Int32[np.ndarray, "x y z"]:
    """A voxel sees only the boxes of its own class, and gets 0 if it takes none."""
    instances, flat = np.zeros(semantics.size, np.int32), semantics.ravel()
    for kind in np.unique(boxes.classes).tolist():
        voxels, own = np.flatnonzero(flat == kind), boxes.select(boxes.classes == kind)
        step = max(_PAIRS_AT_ONCE // len(own.ids), 1)
        for start in range(0, len(voxels), step):
            part = voxels[start : start + step]
            instances[part] = _choose(grid.flat_centres(part).astype(np.float32), own, grid.voxel_size / 2, limit_m)
    return instances.reshape(semantics.shape)


def _choose(
    centres: Float32[np.ndarray, "n 3"], boxes: Boxes, half_side: float, limit_m: float
) -> Int[np.ndarray, " n"]:
    """In float32, as published. Arrays are [boxes, voxels]."""
    x, y, z = np.ascontiguousarray(centres.T)[:, None] - boxes.centres.T.astype(np.float32, order="C")[..., None]
    length, width, height = sizes = boxes.sizes.T.astype(np.float32)[..., None]
    yaws = boxes.yaws.astype(np.float32)[:, None]
    cos, sin = np.cos(yaws), np.sin(yaws)
    gaps = abs(x * cos + y * sin) - length / 2, abs(y * cos - x * sin) - width / 2, abs(z) - height / 2

    # A cube meets a box unless one of five axes parts them: the box's two, the vertical, and the grid's two.
    cos, sin = abs(cos), abs(sin)
    meets = (np.maximum(gaps[0], gaps[1]) <= half_side * (cos + sin)) & (gaps[2] <= half_side)
    meets &= abs(x) <= half_side + (length * cos + width * sin) / 2
    meets &= abs(y) <= half_side + (length * sin + width * cos) / 2

    met, chosen = meets.sum(axis=0), meets.argmax(axis=0)
    alone, contested = np.flatnonzero(met == 0), np.flatnonzero(met > 1)
    # The published rule multiplies by the size, and lets boxes compete that the voxel does not meet.
    weighted = np.maximum([gap[:, contested] for gap in gaps], 0) * sizes
    chosen[contested] = np.linalg.norm(weighted, axis=0).argmin(axis=0)
    distances = np.linalg.norm(np.maximum([gap[:, alone] for gap in gaps], 0), axis=0)
    chosen[alone] = distances.argmin(axis=0)
    ids = boxes.ids[chosen]
    ids[alone[distances.min(axis=0) > limit_m]] = 0
    return ids
