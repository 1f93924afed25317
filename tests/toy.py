"""A toy street on a small, non-square grid, written out as a recording."""

import cv2
import numpy as np
import yaml
from scipy.spatial.transform import Rotation

from occstream.data.classes import OCC3D_NUSCENES as CLASSES
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import rigid, yaw_pose
from occstream.geometry.rays import cast_rays
from occstream.geometry.visibility import visible_voxels
from occstream.model.config import ModelConfig

GRID = Grid((48, 32, 8), 0.4, (-9.6, -6.4, -1.0))
CAR, PEDESTRIAN, ROAD, WALL, FREE = 4, 7, 11, 15, 17
START_NS, INTERVAL_NS = 1_700_000_000_123_456_789, 500_000_000
SIZES = {"image_height": 32, "image_width": 48, "width": 32, "heads": 2, "gaussians": 128, "coarse_tokens": 16}
SIZES |= {"window": 16, "detection_queries": 8, "track_slots": 12, "thing_voxels": 512, "decoded_share": 0.3}
MODEL = ModelConfig(backbone="test_resnet", **SIZES)
MODEL_OPTIONS = ["--no-pretrained", "--model.backbone", "test_resnet", "--sampled-cells", "512", "--clips.streams", "2"]
MODEL_OPTIONS += [f"--model.{name.replace('_', '-')}={value}" for name, value in SIZES.items()]


def camera(yaw_degrees, width=96, height=64):
    looking_forward = rigid(np.array([[0, 0, 1], [-1, 0, 0], [0, -1, 0]]), (0.3, 0, 1.5))
    pose = yaw_pose(np.radians(yaw_degrees)) @ looking_forward
    return Camera(width, height, width / 2.2, width / 2.2, (width - 1) / 2, (height - 1) / 2, pose)


CAMERAS = {"front": camera(0), "left": camera(90, 80, 80), "back": camera(180), "right": camera(-90, 120, 50)}


def world(frame):
    """Semantics and instances in the ego frame. The vehicle moves a voxel a frame, and car 2 moves three."""
    semantics, instances = np.full(GRID.shape, FREE, np.uint8), np.zeros(GRID.shape, np.int32)
    semantics[:, :, 2], semantics[:, 29, 3:] = ROAD, WALL
    for number, kind, x, y in objects(frame):
        semantics[x, y, 3:6], instances[x, y, 3:6] = kind, number
    return semantics, instances


def objects(frame):
    return [
        (1, CAR, slice(32 - frame, 42 - frame), slice(20, 24)),
        (2, CAR, slice(4 + 2 * frame, 14 + 2 * frame), slice(6, 10)),
        (3, PEDESTRIAN, slice(16 - frame, 18 - frame), slice(22, 24)),
    ]


def write_recording(folder, frames=6):
    def mount(pose):
        quaternion = Rotation.from_matrix(pose[:3, :3]).as_quat(scalar_first=True).tolist()
        return {
            "position": dict(zip("xyz", pose[:3, 3].tolist(), strict=True)),
            "orientation": dict(zip("wxyz", quaternion, strict=True)),
        }

    for part in ("labels", "lidar", *(f"images/{name}" for name in CAMERAS)):
        (folder / part).mkdir(parents=True)
    lenses = {
        name: {key: getattr(lens, key) for key in ("width", "height", "fx", "fy", "cx", "cy")}
        | mount(lens.ego_from_camera)
        for name, lens in CAMERAS.items()
    }
    grid = {"shape": list(GRID.shape), "voxel_size": GRID.voxel_size, "origin": list(GRID.origin)}
    (folder / "rig.yaml").write_text(yaml.safe_dump({"version": 1, "grid": grid, "cameras": lenses}))
    poses, boxes = ["timestamp,x,y,z,qw,qx,qy,qz"], ["timestamp,track,class,x,y,z,length,width,height,yaw"]
    palette = np.random.default_rng(0).integers(0, 256, (FREE + 1, 3), np.uint8)
    for frame in range(frames):
        time, (semantics, instances), points = START_NS + frame * INTERVAL_NS, world(frame), []
        poses.append(f"{time},{100 + 0.4 * frame},50.5,0,1,0,0,0")
        for number, kind, x, y in objects(frame):
            centre = GRID.centres(np.array([x.start + x.stop - 1, y.start + y.stop - 1, 8]) / 2)
            numbers = (
                *(centre + np.array([100 + 0.4 * frame, 50.5, 0])),
                0.4 * (x.stop - x.start),
                0.4 * (y.stop - y.start),
            )
            boxes.append(f"{time},{number},{CLASSES.names[kind]},{','.join(f'{n:.2f}' for n in numbers)},1.2,0")
        for name, lens in CAMERAS.items():
            hits = cast_rays(semantics != FREE, GRID, lens.position, lens.rays())
            image = palette[np.where(hits.voxel < 0, FREE, semantics.ravel()[hits.voxel])]
            cv2.imwrite(
                str(folder / "images" / name / f"{time}.png"), image.reshape(lens.height, lens.width, 3)[..., ::-1]
            )
            points.append((lens.position + (hits.distance[:, None] + 0.05) * lens.rays())[hits.voxel >= 0][::5])
        seen = visible_voxels(semantics != FREE, GRID, CAMERAS.values())
        arrays = {"semantics": semantics, "instances": instances, "mask_camera": seen, "mask_lidar": np.ones_like(seen)}
        np.savez_compressed(folder / "labels" / f"{time}.npz", **arrays)
        np.savez(folder / "lidar" / f"{time}.npz", points=np.concatenate(points))
    (folder / "poses.csv").write_text("\n".join(poses) + "\n")
    (folder / "boxes.csv").write_text("\n".join(boxes) + "\n")
    return folder
