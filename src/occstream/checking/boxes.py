"""Boxes in the wrong unit or frame."""

from collections import Counter

import numpy as np
from jaxtyping import Float

from occstream.checking.files import Contents
from occstream.checking.findings import Findings
from occstream.checking.sensors import RecordingSensors
from occstream.checking.witnesses import thinned
from occstream.data.boxes import Boxes
from occstream.geometry.poses import invert, transform, yaw_pose

_MAX_SIZE_M, _MAX_DISTANCE_M = 50, 200
_SWEEPS, _POINTS, _GROUND_M, _MIN_HITS = 5, 5000, 0.3, 5


def check_boxes(sensors: RecordingSensors, contents: Contents, findings: Findings) -> None:
    source, boxes, posed = sensors.scene.path / "boxes.csv", sensors.world_boxes, list(contents.poses)
    centres = (sensors.boxes(index).centres for index in posed[:: len(posed) // 20 + 1])
    nearest = min((np.linalg.norm(each, axis=1).min() for each in centres if len(each)), default=0)
    if (length := np.median(boxes.sizes.max(axis=1))) > _MAX_SIZE_M:
        findings.add(
            f"{source}: a usual box is {length:,.0f} m long. Likely cause: millimetres or centimetres; give metres"
        )
    elif nearest > _MAX_DISTANCE_M:
        findings.add(f"{source}: the nearest box is {nearest:,.0f} m away; give boxes in the world frame of poses.csv")
    elif not findings.errors and (frame := _better_frame(sensors, contents.swept)):  # Or the LiDAR may be at fault.
        findings.add(
            f"{source}: the boxes miss the LiDAR's points. Likely cause: they are in the {frame} frame; "
            "give them in the world frame of the poses"
        )
    if np.mean(np.abs(boxes.yaws) > 4 * np.pi) > 0.25:
        findings.add(f"{source}: yaws reach {np.abs(boxes.yaws).max():.0f}. Likely cause: degrees; give radians")


def _better_frame(sensors: RecordingSensors, swept: list[int]) -> str | None:
    """The frame in which far more boxes hold points. Odometry starts at the origin, so distance does not tell."""
    hits = Counter[str]()
    for index in swept[:: -(len(swept) // _SWEEPS + 1)]:
        if (sweep := sensors.sweep(index)) and sweep.world_from_ego is not None and sensors.pose(index) is not None:
            boxes, mount = sensors.boxes(index).moved(sensors.scene.world_from_ego(index)), sensors.scene.ego_from_lidar
            points = transform(mount, sweep.data)
            points = thinned(points[points[:, 2] > _GROUND_M], _POINTS)
            for name, pose in {"world": sweep.world_from_ego, "ego": np.eye(4), "LiDAR's": invert(mount)}.items():
                hits[name] += _holding(boxes, transform(pose, points))
    return next((name for name, count in hits.most_common(1) if count >= 2 * hits["world"] + _MIN_HITS), None)


def _holding(boxes: Boxes, points: Float[np.ndarray, "n 3"]) -> int:
    """How many of the boxes hold a point."""
    return sum(
        bool((np.abs(transform(invert(yaw_pose(yaw, centre)), points)) < size / 2).all(axis=1).any())
        for centre, size, yaw in zip(boxes.centres, boxes.sizes, boxes.yaws, strict=True)
    )
