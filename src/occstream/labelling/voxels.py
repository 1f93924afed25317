"""One frame's labels, from the clouds around its time."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np

from occstream.data.labels import Labels
from occstream.data.survey import Survey
from occstream.geometry.poses import invert, rigid, transform
from occstream.geometry.visibility import camera_mask
from occstream.jit import inlined, serial
from occstream.labelling.clouds import Cloud, box_poses
from occstream.labelling.crossing import MAX_NUMBER, mark_crossed

_LABEL, _COUNT, _NEXT = range(3)


def frame_labels(scene: Survey, index: int, clouds: Sequence[Cloud]) -> Labels:
    grid, classes, free = scene.grid, scene.classes, scene.classes.free
    # In the frame called `grid`, a voxel's lowest corner lies at its index.
    grid_from_ego = rigid(np.eye(3) / grid.voxel_size, np.divide(grid.origin, -grid.voxel_size))
    grid_from_world = grid_from_ego @ invert(scene.world_from_ego(index))
    boxes, world_from_boxes = scene.boxes_at(int(scene.timestamps_ns[index]))
    boxes = boxes.select(np.argsort(boxes.ids))
    grid_from_box = grid_from_world @ world_from_boxes @ box_poses(boxes)

    # Each voxel has a linked list of tallies, one for each label that has points in it. Row 0 ends all lists.
    heads, tallies, used = np.zeros(grid.shape, np.int32), np.zeros((1, 3), np.int32), 1
    crossed_by = np.zeros(grid.shape, np.uint16)
    for number, cloud in zip(cycle(range(1, MAX_NUMBER + 1)), clouds):
        grid_from_cloud = grid_from_world @ cloud.world_from_ego
        poses = np.tile(grid_from_cloud, (free + 1 + len(cloud.tracks), 1, 1))
        labels = np.full(len(poses), -1, np.int32)
        _, then, now = np.intersect1d(cloud.tracks, boxes.ids, assume_unique=True, return_indices=True)
        labels[:free], labels[free + 1 + then] = range(free), free + 1 + now
        poses[free + 1 + then] = grid_from_box[now] @ cloud.box_from_ego[then]
        if used + len(cloud.points) > len(tallies):
            tallies = np.pad(tallies[:used], ((0, used + 2 * len(cloud.points)), (0, 0)))
        used = _vote(cloud.points, cloud.owners, poses, labels, heads, tallies, used)
        mark_crossed(cloud.points, grid_from_cloud, transform(grid_from_cloud, cloud.origin), number, crossed_by)

    occupied = heads > 0
    winners = _winners(heads[occupied], tallies)
    semantics, instances = np.full(grid.shape, free, np.uint8), np.zeros(grid.shape, np.int32)
    semantics[occupied] = np.concatenate([np.arange(free + 1), boxes.classes])[winners]
    instances[occupied] = np.pad(boxes.ids * classes.is_thing[boxes.classes], (free + 1, 0))[winners]
    mask_lidar = occupied | (crossed_by > 0)
    return Labels(semantics, instances, mask_lidar & camera_mask(occupied, grid, scene.cameras(index)), mask_lidar)


@inlined
def _coordinate(poses: np.ndarray, pose: int, axis: int, points: np.ndarray, at: int) -> float:
    turned = poses[pose, axis, 0] * points[at, 0] + poses[pose, axis, 1] * points[at, 1]
    return turned + poses[pose, axis, 2] * points[at, 2] + poses[pose, axis, 3]


@serial
def _vote(
    points: np.ndarray,
    owners: np.ndarray,
    poses: np.ndarray,
    labels: np.ndarray,
    heads: np.ndarray,
    tallies: np.ndarray,
    used: int,
) -> int:
    """Move each point by its owner's pose, and count it for its owner's label. Returns the tallies now in use."""
    for at, owner in enumerate(owners):
        label = labels[owner]
        x, y = _coordinate(poses, owner, 0, points, at), _coordinate(poses, owner, 1, points, at)
        z = _coordinate(poses, owner, 2, points, at)
        if label >= 0 and 0 <= x < heads.shape[0] and 0 <= y < heads.shape[1] and 0 <= z < heads.shape[2]:
            voxel = int(x), int(y), int(z)
            row = heads[voxel]
            while row and tallies[row, _LABEL] != label:
                row = tallies[row, _NEXT]
            if not row:
                tallies[used, _LABEL], tallies[used, _NEXT] = label, heads[voxel]
                row = heads[voxel] = used
                used += 1
            tallies[row, _COUNT] += 1
    return used


@serial
def _winners(heads: np.ndarray, tallies: np.ndarray) -> np.ndarray:
    """The label with most points in each list. Of equals the lowest wins, so stuff comes before tracks."""
    winners = np.zeros(len(heads), np.int64)
    for at, row in enumerate(heads):
        most = 0
        while row:
            label, count = tallies[row, _LABEL], tallies[row, _COUNT]
            if count > most or (count == most and label < winners[at]):
                most, winners[at] = count, label
            row = tallies[row, _NEXT]
    return winners
