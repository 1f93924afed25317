"""Transfer to a real rig: one nuScenes key frame, judged by its LiDAR sweep.

python benchmarks/transfer.py NUSCENES_ROOT [MODEL]

A ray goes from the LiDAR to each point inside the grid and beyond 3 m. It matches if its first occupied voxel,
from 2 m on, is within 2 m of the point's range.
"""

import json
import sys
from pathlib import Path

import numpy as np

import occstream
from occstream.data.images import read_image
from occstream.geometry.poses import rigid, transform, unit_rotations
from occstream.geometry.rays import cast_rays


def key_frame(root, scene_name):
    """The scene's first frame, the LiDAR's position and its points."""

    def table(name):
        return {row["token"]: row for row in json.loads((root / "v1.0-mini" / f"{name}.json").read_text())}

    def pose(row):
        return rigid(unit_rotations(np.array(row["rotation"])).as_matrix(), row["translation"])

    mounts, poses, sensors = table("calibrated_sensor"), table("ego_pose"), table("sensor")
    sample = next(row["first_sample_token"] for row in table("scene").values() if row["name"] == scene_name)
    images, cameras, fired = {}, {}, {}
    for row in table("sample_data").values():
        if row["sample_token"] != sample or not row["is_key_frame"]:
            continue
        mount, world_from_ego = mounts[row["calibrated_sensor_token"]], pose(poses[row["ego_pose_token"]])
        name = sensors[mount["sensor_token"]]["channel"]
        if name == "LIDAR_TOP":
            points = np.fromfile(root / row["filename"], np.float32).reshape(-1, 5)[:, :3]
            now, ego_from_lidar = (
                {"timestamp_ns": 1000 * row["timestamp"], "world_from_ego": world_from_ego},
                pose(mount),
            )
        elif name.startswith("CAM"):
            images[name], fired[name] = read_image(root / row["filename"]), world_from_ego
            cameras[name] = occstream.Camera.from_matrix(
                row["width"], row["height"], mount["camera_intrinsic"], pose(mount)
            )
    frame = occstream.Frame(**now, images=images, cameras=cameras, world_from_ego_at_image=fired)
    return frame, ego_from_lidar[:3, 3], transform(ego_from_lidar, points)


def main(root, model=None):
    frame, origin, points = key_frame(Path(root), "scene-0061")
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
