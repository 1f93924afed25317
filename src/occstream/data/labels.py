"""Panoptic voxel grids, as labels and as predictions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int, UInt8

from occstream.data.classes import ClassSet
from occstream.errors import InputError, blame
from occstream.files import read_arrays
from occstream.geometry.grid import Grid

MAX_INSTANCE_ID = 2**31 - 1


class Labels(NamedTuple):
    semantics: UInt8[np.ndarray, "x y z"]
    instances: Int[np.ndarray, "x y z"]
    mask_camera: Bool[np.ndarray, "x y z"]
    mask_lidar: Bool[np.ndarray, "x y z"] | None


def read_labels(
    path: Path,
    grid: Grid,
    classes: ClassSet,
    *,
    with_lidar_mask: bool,
    camera_masks: Sequence[str] = ("mask_camera",),
    number: Callable[[UInt8[np.ndarray, "x y z"]], Int[np.ndarray, "x y z"]] | None = None,
) -> Labels:
    """A voxel is visible if it is in all `camera_masks`. For files without ids, `number` makes them from semantics."""
    required = ["semantics", *([] if number else ["instances"]), *camera_masks]
    arrays = read_voxels(path, grid, classes, required, ["mask_lidar"] if with_lidar_mask else [])
    return Labels(
        arrays["semantics"],
        number(arrays["semantics"]) if number else arrays["instances"],
        reduce(np.logical_and, (arrays[name] != 0 for name in camera_masks)),
        arrays["mask_lidar"] != 0 if "mask_lidar" in arrays else None,
    )


def read_voxels(
    path: Path, grid: Grid, classes: ClassSet, required: Sequence[str], optional: Sequence[str] = ()
) -> dict[str, np.ndarray]:
    """Arrays of the grid's shape, checked."""
    arrays = read_arrays(path, required, optional, partial(check_shape, grid.shape, "the grid's [X, Y, Z]"))
    with blame(path):
        for name in (name for name, array in arrays.items() if array.dtype.kind == "f" and np.isnan(array).any()):
            raise InputError(f"{name} holds NaN; give every voxel a value")
        for name, highest, dtype, meaning in (
            ("semantics", classes.free, np.uint8, f"free is {classes.free}"),
            ("instances", MAX_INSTANCE_ID, np.int32, "0 means no instance"),
        ):
            if name in arrays:
                check_integers(name, arrays[name], 0, highest, f" ({meaning})")
                arrays[name] = arrays[name].astype(dtype, copy=False)
    return arrays


def check_shape(expected: tuple[int, ...], axes: str, name: str, shape: tuple[int, ...]) -> None:
    if shape != expected:
        raise InputError(f"{name} has shape {shape}, but {axes} is {expected}; write it for that grid, in that order")


def check_integers(name: str, array: np.ndarray, lowest: float, highest: int, hint: str = "") -> None:
    if array.dtype.kind not in "iu":
        raise InputError(f"{name} must hold integers, not {array.dtype}; save it with astype(int)")
    if array.min() < lowest or array.max() > highest:
        raise InputError(f"{name} runs from {array.min()} to {array.max()}, outside {lowest} to {highest}{hint}")
