"""Transfer to a real rig: one nuScenes key frame, judged by its LiDAR sweep.

python benchmarks/transfer.py NUSCENES_ROOT [MODEL]

A ray goes from the LiDAR to each point inside the grid and beyond 3 m. It matches if its first occupied voxel,
from 2 m on, is within 2 m of the point's range.
"""

import sys

import numpy as np

import occstream
from occstream.geometry.rays import cast_rays


def main(root, model=None):
    (scene,) = occstream.load_scenes(root, "scene-0061")
    frame, origin, points = scene.frame(0), scene.ego_from_lidar[:3, 3], scene.points(0)
    tracker = occstream.Tracker.load(model)
    points = points[tracker.grid.locate(points)[1] & (np.linalg.norm(points - origin, axis=1) > 3)]
    ranges, flat = np.linalg.norm(points - origin, axis=1), np.zeros(tracker.grid.shape, bool)
    flat[:, :, 2] = True
    for name, occupied in (("model", tracker.step(frame).semantics != tracker.classes.free), ("flat ground", flat)):
        hits = cast_rays(occupied, tracker.grid, origin, (points - origin) / ranges[:, None], start=2)
        matched = (hits.voxel >= 0) & (np.abs(hits.distance - ranges) <= 2)
        print(
            f"{name}: {matched[points[:, 2] > 0.6].mean():.1%} of points over 0.6 m high, {matched.mean():.1%} of all"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
