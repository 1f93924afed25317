"""The scorer's tallies for a scene, and counts on its moving and hidden objects."""

from collections import defaultdict
from itertools import pairwise
from types import SimpleNamespace

import numpy as np

from occstream.geometry.poses import invert, transform
from occstream.metrics.overlaps import Comparison, merge
from occstream.metrics.protocols import choose_protocol
from occstream.metrics.scenes import tally_scene
from occstream.metrics.stq import tube_tally

MOVING_M_PER_S = 1.0
TRAIL_FRAMES = 2
OCCLUSION_S = (2.0, 2.5)  # Between the two frames that show the object.


def tallies(scene, results):
    """`results` are the semantics and instances of each frame."""
    folder = SimpleNamespace(voxels=lambda scene, index, *layout: results[index])
    tally = tally_scene(scene, folder, choose_protocol("lags", scene.classes), with_poses=True, on_frame=lambda: None)
    return tally.tallies | count_movers(scene, results)


def count_movers(scene, results):
    """The tubes of moving objects; trails; and the occlusions that an id survived, out of those that had an id before.

    A trail is a voxel of a movable class, predicted in free space that a mover filled one or two frames earlier.
    """
    grid, classes, overlaps = scene.grid, scene.classes, []
    boxes = [scene.boxes(index) for index in range(len(scene))]
    movers = np.concatenate([each.ids[np.linalg.norm(each.velocities, axis=1) > MOVING_M_PER_S] for each in boxes])
    trails, wakes, sightings = 0, [], defaultdict(list)
    for index, (semantics, instances) in enumerate(results):
        labels, pose = scene.labels(index, with_lidar_mask=False), scene.world_from_ego(index)
        moving = np.isin(labels.instances, movers)
        # Standing objects lose their ids, which leaves their voxels out of AQ.
        frame = Comparison(labels._replace(instances=labels.instances * moving), semantics, instances, classes.free)
        overlaps.append(frame.overlaps(frame.counted(frame.visible)))

        voxels, inside = grid.locate(transform(invert(pose), np.concatenate([np.zeros((0, 3)), *wakes])))
        wake = np.unique(np.ravel_multi_index(voxels[inside].T, grid.shape))
        trails += int((classes.is_movable[semantics.flat[wake]] & (labels.semantics.flat[wake] == classes.free)).sum())
        wakes = [transform(pose, grid.flat_centres(np.flatnonzero(moving))), *wakes][:TRAIL_FRAMES]

        shown = labels.mask_camera & (labels.instances > 0)
        true, found = labels.instances[shown], instances[shown]
        for number in np.unique(true).tolist():
            ids = found[(true == number) & (found > 0)]
            sightings[number].append((index, np.bincount(ids).argmax() if len(ids) else 0))
    times_s = (scene.timestamps_ns - scene.timestamps_ns[0]) / 1e9
    kept = [
        before == after
        for seen in sightings.values()
        for (first, before), (second, after) in pairwise(seen)
        if before and OCCLUSION_S[0] <= round(times_s[second] - times_s[first], 1) <= OCCLUSION_S[1]
    ]
    tubes = tube_tally(merge(overlaps), choose_protocol("lags", classes))
    return {
        "movers": {name: counts.tolist() for name, counts in tubes.items()},
        "counts": {"trails": [trails], "occlusions": [len(kept)], "survived": [int(sum(kept))]},
    }
