"""RayIoU: the grids compared by what simulated LiDAR rays hit."""

import numpy as np
from jaxtyping import Float64, UInt8

from occstream.geometry.grid import Grid
from occstream.geometry.rays import cast_rays
from occstream.metrics.tallies import Figures, Tally, class_mean, ratio

THRESHOLDS_M = (1, 2, 4)
_MAX_ORIGINS, _MARGIN_M, _TOP_PITCH = 8, 1.0, 0.21


def _directions() -> Float64[np.ndarray, "rays 3"]:
    pitches = [-np.arctan(1 / k) for k in range(1, 11)]
    while pitches[-1] < _TOP_PITCH:
        pitches.append(2 * pitches[-1] - pitches[-2])
    pitch, azimuth = (angles.ravel() for angles in np.meshgrid(pitches, np.radians(np.arange(360)), indexing="ij"))
    return np.column_stack([np.cos(pitch) * np.cos(azimuth), np.cos(pitch) * np.sin(azimuth), np.sin(pitch)])


DIRECTIONS = _directions()


def choose_origins(path: Float64[np.ndarray, "frames 3"], grid: Grid) -> Float64[np.ndarray, "origins 3"]:
    """Positions spread evenly over the part of the LiDAR's path that lies well inside the grid."""
    inside = path[(np.minimum(path - grid.origin, grid.end - path)[:, :2] > _MARGIN_M).all(axis=1)]
    return inside[np.linspace(0, len(inside) - 1, min(len(inside), _MAX_ORIGINS)).round().astype(int)]


def ray_tally(
    true: UInt8[np.ndarray, "x y z"],
    found: UInt8[np.ndarray, "x y z"],
    origins: Float64[np.ndarray, "origins 3"],
    grid: Grid,
    free: int,
) -> Tally:
    counts = np.zeros((2 + len(THRESHOLDS_M), free))
    true_occupied, found_occupied = true != free, found != free
    for origin in origins:
        true_voxel = cast_rays(true_occupied, grid, origin, DIRECTIONS).voxel
        directions, true_voxel = DIRECTIONS[true_voxel >= 0], true_voxel[true_voxel >= 0]
        found_voxel = cast_rays(found_occupied, grid, origin, directions).voxel
        true_class, found_class = true.take(true_voxel), np.where(found_voxel < 0, free, found.take(found_voxel))
        errors = np.where(true_class == found_class, 0.0, np.inf)
        apart = (true_class == found_class) & (true_voxel != found_voxel)
        exits = [_exit_distance(voxel[apart], origin, directions[apart], grid) for voxel in (true_voxel, found_voxel)]
        errors[apart] = np.abs(exits[0] - exits[1])
        groups = (true_class, found_class, *(true_class[errors < limit] for limit in THRESHOLDS_M))
        counts += [np.bincount(kinds, minlength=free)[:free] for kinds in groups]
    names = ("true_rays", "found_rays", *(f"agreed_within_{limit}m" for limit in THRESHOLDS_M))
    return dict(zip(names, counts, strict=True))


def ray_figures(tally: Tally) -> Figures:
    figures = {}
    for limit in THRESHOLDS_M:
        agreed = tally[f"agreed_within_{limit}m"]
        figures[f"ray_iou_{limit}m"] = 100 * class_mean(
            ratio(agreed, tally["true_rays"] + tally["found_rays"] - agreed)
        )
    return {"ray_iou": np.mean(list(figures.values()), axis=0)} | figures


def _exit_distance(
    voxels: np.ndarray, origin: Float64[np.ndarray, "3"], directions: Float64[np.ndarray, "n 3"], grid: Grid
) -> Float64[np.ndarray, " n"]:
    to_far_faces = (grid.flat_centres(voxels) - origin) * np.sign(directions) + grid.voxel_size / 2
    with np.errstate(divide="ignore"):  # A ray along a face never leaves through it.
        return np.where(np.abs(directions) > 1e-12, to_far_faces / np.abs(directions), np.inf).min(axis=1)
