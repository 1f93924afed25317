"""Writing the files of a recording."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import cv2
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from occstream.data.boxes import BOX_COLUMNS, Boxes
from occstream.data.classes import ClassSet
from occstream.data.frame import Image
from occstream.data.poses import POSE_COLUMNS
from occstream.data.rig import RECORDING_VERSION
from occstream.files import atomic, write_bytes
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose

_JPEG_QUALITY = 92


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """`rows` is consumed as it is written, so a long table takes no more memory than a short one."""
    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        table.writerow(columns)
        table.writerows(rows)


def write_image(path: Path, image: Image) -> None:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1]
    write_bytes(path, encoded.tobytes())


def write_rig(path: Path, cameras: Mapping[str, Camera], ego_from_lidar: Pose) -> None:
    """For the default grid and classes. Masks go into `masks/` beside it."""

    def mount(pose: Pose) -> dict[str, object]:
        numbers = _numbers(pose)
        return {
            "position": dict(zip("xyz", numbers[:3], strict=True)),
            "orientation": dict(zip("wxyz", numbers[3:], strict=True)),
        }

    entries = {}
    for name, camera in cameras.items():
        entry = {key: getattr(camera, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
        if camera.lens:
            entry["distortion"] = {"model": camera.lens.model, "coefficients": list(camera.lens.coefficients)}
        if camera.mask is not None:
            entry["mask"] = f"masks/{quote(name, safe='')}.png"
            write_bytes(path.parent / entry["mask"], cv2.imencode(".png", camera.mask * np.uint8(255))[1].tobytes())
        entries[name] = entry | mount(camera.ego_from_camera)
    rig = {"version": RECORDING_VERSION, "lidar": mount(ego_from_lidar), "cameras": entries}
    write_bytes(path, yaml.safe_dump(rig, sort_keys=False, default_flow_style=None).encode())


def write_poses(path: Path, world_from_ego: Iterable[tuple[int, Pose]]) -> None:
    write_table(path, POSE_COLUMNS, ([time, *_numbers(pose)] for time, pose in world_from_ego))


def write_boxes(path: Path, frames: Iterable[tuple[int, Boxes]], classes: ClassSet) -> None:
    rows = (
        [time, number, classes.names[kind], *(f"{value:.4f}" for value in (*centre, *size, yaw))]
        for time, boxes in frames
        for number, kind, centre, size, yaw, _ in zip(*boxes, strict=True)
    )
    write_table(path, BOX_COLUMNS, rows)


def _numbers(pose: Pose) -> list[float]:
    quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat(canonical=True, scalar_first=True)
    return [round(float(value), 8) for value in (*pose[:3, 3], *quaternion)]
