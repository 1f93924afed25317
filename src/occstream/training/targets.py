"""What the losses compare with: voxels, pixels and objects."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from jaxtyping import Bool, Float, Int32, Int64, UInt8
from torch import Tensor

from occstream.data.boxes import Boxes
from occstream.data.classes import ClassSet
from occstream.data.labels import Labels
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, transform
from occstream.geometry.rays import cast_rays
from occstream.model.backbone import STRIDES
from occstream.model.cameras import MIN_DEPTH_M
from occstream.model.decoder import VELOCITY_UNIT
from occstream.model.tensors import Record, map_tensors
from occstream.training.augmentation import source_columns

IGNORED = -100
OUTSIDE, UNKNOWN, HIDDEN, VISIBLE = range(4)


class VoxelTargets(NamedTuple):
    semantics: UInt8[Tensor, "*b voxels"]
    instances: Int32[Tensor, "*b voxels"]  # Zero off things.
    status: UInt8[Tensor, "*b voxels"]  # OUTSIDE the labelled grid, UNKNOWN, HIDDEN from the cameras, or VISIBLE.


class PixelTargets(NamedTuple):
    """For each pixel of the finest feature map."""

    points: Float[Tensor, "*b views pixels 3"]  # The nearest surface point in it, in the ego frame.
    has_point: Bool[Tensor, "*b views pixels"]
    classes: Int64[Tensor, "*b views pixels"]


class ObjectTargets(NamedTuple):
    ids: Int64[Tensor, "*b n"]  # Zero in padding.
    things: Int64[Tensor, "*b n"]  # Places in the class set's list of things.
    codes: Float[Tensor, "*b n code"]  # NaN where unknown.
    visible: Bool[Tensor, "*b n"]

    @property
    def places(self) -> Float[Tensor, "*b n 2"]:
        return self.codes[..., :2]

    @property
    def footprints(self) -> Float[Tensor, "*b n 2"]:
        """Length and width."""
        return self.codes[..., 3:5].exp()


class Targets(NamedTuple):
    voxels: VoxelTargets
    pixels: PixelTargets
    objects: ObjectTargets


def voxel_targets(labels: Labels, grid: Grid, classes: ClassSet, new_from_old: Pose) -> VoxelTargets:
    columns, inside = source_columns(grid, new_from_old)
    observed = labels.mask_camera if labels.mask_lidar is None else labels.mask_camera | labels.mask_lidar
    status = np.uint8(UNKNOWN) + (observed | (labels.semantics != classes.free)) + labels.mask_camera
    semantics, instances, status = (
        array.reshape(-1, grid.shape[2]).take(columns, axis=0) for array in (labels.semantics, labels.instances, status)
    )
    semantics[~inside], instances[~inside], status[~inside] = classes.free, 0, OUTSIDE
    semantics, instances = semantics.ravel(), instances.ravel()
    numbered = np.flatnonzero(instances != 0)
    instances[numbered] *= classes.is_thing[semantics[numbered]]
    return VoxelTargets(*map(torch.from_numpy, (semantics, instances, status.ravel())))


def pixel_targets(
    views: Sequence[tuple[Camera, Bool[np.ndarray, "height width"]]],
    size: tuple[int, int],
    sweep: Float[np.ndarray, "n 3"] | None,
    labels: Labels,
    grid: Grid,
    classes: ClassSet,
    new_from_old: Pose,
) -> PixelTargets:
    """Classes come from rays cast into the labels. Depth comes from the sweep, or from those rays without one."""
    stride = STRIDES[0]
    width, height = size[0] // stride, size[1] // stride
    shape = max(len(views), 1), width * height
    points, has_point, found = np.zeros((*shape, 3)), np.zeros(shape, bool), np.full(shape, IGNORED)
    occupied = labels.semantics != classes.free
    for view, (full, covered) in enumerate(views):
        camera, shown = full.resized(width, height), covered[stride // 2 :: stride, stride // 2 :: stride].ravel()
        rays = camera.rays()
        hits = cast_rays(occupied, grid, camera.position, rays, MIN_DEPTH_M)
        ends, hit = camera.position + hits.distance[:, None] * rays, hits.voxel >= 0
        # A ray that leaves by the floor has slipped through a hole in the labels.
        missed = np.where((hits.axis == 2) & (rays[:, 2] < 0), IGNORED, classes.free)
        found[view] = np.where(shown, np.where(hit, labels.semantics.ravel()[hits.voxel], missed), classes.free)
        if sweep is None:
            points[view], has_point[view] = ends, hit
        else:
            points[view], has_point[view] = _nearest_points(camera, sweep)
        has_point[view] &= shown
    points = transform(new_from_old, points).astype(np.float32)
    return PixelTargets(*map(torch.from_numpy, (points, has_point, found)))


def _nearest_points(
    camera: Camera, sweep: Float[np.ndarray, "n 3"]
) -> tuple[Float[np.ndarray, "pixels 3"], Bool[np.ndarray, " pixels"]]:
    pixels, depth = camera.project(sweep)
    inside = np.flatnonzero(camera.contains(pixels, depth - MIN_DEPTH_M))
    column, row = (pixels[inside] + 0.5).astype(int).T
    place, nearest = row * camera.width + column, np.full(camera.width * camera.height, np.inf)
    np.minimum.at(nearest, place, depth[inside])
    winners, points = depth[inside] == nearest[place], np.zeros((len(nearest), 3))
    points[place[winners]] = sweep[inside[winners]]
    return points, nearest < np.inf


def object_targets(voxels: VoxelTargets, boxes: Boxes, grid: Grid, classes: ClassSet) -> ObjectTargets:
    """One object for each id in the labels, with the box of that track, or else a box around its voxels."""
    semantics, instances, status = (tensor.numpy() for tensor in voxels)
    members = np.flatnonzero(instances != 0)
    ids, owner = np.unique(instances[members], return_inverse=True)
    votes = np.zeros((len(ids), classes.free), int)
    np.add.at(votes, (owner, semantics[members]), 1)
    things = votes[:, classes.things].argmax(axis=1) if len(ids) else np.zeros(0, np.int64)
    visible = np.bincount(owner, status[members] == VISIBLE, len(ids)) > 0

    known = dict(zip(boxes.ids.tolist(), np.column_stack(boxes[2:])[:, :9], strict=True))
    rows, drawn = np.zeros((len(ids), 9)), np.zeros(len(ids), bool)
    places = grid.flat_centres(members)
    for index, number in enumerate(ids.tolist()):
        own, box = places[owner == index], known.get(number)
        # Tracks may be numbered otherwise than the labels' ids, so a box counts only if it lies on the voxels.
        if (
            box is not None
            and np.linalg.norm(own.mean(axis=0) - box[:3]) < np.linalg.norm(box[3:6]) / 2 + 2 * grid.voxel_size
        ):
            rows[index], drawn[index] = box, True
        else:
            rows[index] = _box_around(own, grid.voxel_size)
    centres, sizes, yaw, velocities = np.split(rows, [3, 6, 7], axis=1)
    front = np.where(drawn[:, None], yaw, np.nan)  # Voxels show an object's axis, but not its front.
    angles = np.cos(front), np.sin(front), np.cos(2 * yaw), np.sin(2 * yaw)
    codes = np.hstack([centres, np.log(sizes), *angles, velocities / VELOCITY_UNIT]).astype(np.float32)
    return ObjectTargets(*map(torch.from_numpy, (ids.astype(np.int64), things, codes, visible)))


def _box_around(centres: Float[np.ndarray, "n 3"], side: float) -> list[float]:
    (x, y), (length, width), degrees = cv2.minAreaRect(centres[:, :2].astype(np.float32))
    if width > length:
        length, width, degrees = width, length, degrees + 90
    low, high = centres[:, 2].min(), centres[:, 2].max()
    return [x, y, (low + high) / 2, length + side, width + side, high - low + side, np.radians(degrees), np.nan, np.nan]


def stack_padded(records: Sequence[Record]) -> Record:
    """Pad views and objects with zeros. Padded views are absent, so no loss reads their classes."""

    def stack(*parts: Tensor) -> Tensor:
        stacked = parts[0].new_zeros(len(parts), *map(max, zip(*(part.shape for part in parts), strict=True)))
        for row, part in enumerate(parts):
            stacked[row][tuple(slice(size) for size in part.shape)] = part
        return stacked

    return map_tensors(stack, *records)
