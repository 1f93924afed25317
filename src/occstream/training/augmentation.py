"""Random changes of the ego frame and of the cameras, all exact in geometry."""

import cv2
import numpy as np
from jaxtyping import Bool, Int64
from scipy.spatial.transform import Rotation

from occstream.data.frame import Image
from occstream.data.images import resize_image
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert, rigid, transform, yaw_pose
from occstream.training.config import AugmentationConfig

_MIRROR = np.diag([-1.0, 1, 1, 1])
_POSE_ERROR_M, _POSE_ERROR_DEGREES = (0.2, 0.2, 0.1), (0.2, 0.2, 0.5)


def random_ego_change(random: np.random.Generator, config: AugmentationConfig, grid: Grid) -> Pose:
    """New ego frame from old. It turns about the grid's middle, and by quarters only if the grid is square."""
    quarters = random.integers(4) if grid.shape[0] == grid.shape[1] else 2 * random.integers(2)
    yaw = config.turn_ego * quarters * np.pi / 2 + np.radians(random.uniform(-1, 1) * config.turn_degrees)
    reach = min(config.shift_m / grid.voxel_size, min(grid.shape[:2]) / 8)
    shift = np.round(random.uniform(-reach, reach, 3)) * grid.voxel_size * (1, 1, 0)
    middle = (grid.end + grid.origin) / 2
    mirror = _MIRROR if random.random() < 0.5 and config.turn_ego else np.eye(4)
    return yaw_pose(yaw, middle + shift) @ mirror @ yaw_pose(0, -middle)


def pose_errors(random: np.random.Generator, config: AugmentationConfig, frames: int) -> list[Pose]:
    """What odometry gets wrong from each frame to the next."""
    scale = random.random() * (random.random() < config.noisy_poses)
    draws = scale * random.normal(size=(frames, 2, 3)) * np.array([_POSE_ERROR_M, np.radians(_POSE_ERROR_DEGREES)])
    return [rigid(Rotation.from_rotvec(turn).as_matrix(), shift) for shift, turn in draws]


def source_columns(
    grid: Grid, new_from_old: Pose
) -> tuple[Int64[np.ndarray, " columns"], Bool[np.ndarray, " columns"]]:
    """For each column of the changed grid, the old column under it, and whether there is one."""
    centres = grid.centres(np.indices((*grid.shape[:2], 1)).reshape(3, -1).T)
    indices, inside = grid.locate(transform(invert(new_from_old), centres))
    return indices[:, 0] * grid.shape[1] + indices[:, 1], inside


def random_camera(
    random: np.random.Generator, config: AugmentationConfig, camera: Camera, width: int, height: int
) -> Camera:
    """A camera in the same place, zoomed, shifted and turned."""
    zoom = config.zoom ** (random.uniform(-1, 1) + random.uniform(-0.2, 0.2, 2))
    zoomed = camera.resized(*np.round(zoom * (width, height)).astype(int).tolist())
    left, top = random.random(2) * (zoomed.width - width, zoomed.height - height)
    view = zoomed.cropped(left, top, width, height)
    angles = random.uniform(-1, 1, 3) * config.pan_degrees * np.array([1 / 3, 1, 1 / 3])
    pose = view.ego_from_camera @ rigid(Rotation.from_euler("xyz", angles, degrees=True).as_matrix())
    return Camera(width, height, view.fx, view.fy, view.cx, view.cy, pose)


def reproject(image: Image, camera: Camera, new: Camera) -> tuple[Image, Bool[np.ndarray, "height width"]]:
    """A pinhole's image as another in the same place would see it, and which pixels the old one covers."""
    # Drawn at twice the size and then halved, it is as sharp as `resize_image` makes it for inference.
    if camera.width > 4 * new.width:
        image, camera = (
            resize_image(image, 3 * new.width, 3 * new.height),
            camera.resized(3 * new.width, 3 * new.height),
        )
    turn = camera.ego_from_camera[:3, :3].T @ new.ego_from_camera[:3, :3]

    def warp(source: np.ndarray, target: Camera, interpolation: int) -> np.ndarray:
        old_from_new = camera.matrix @ turn @ np.linalg.inv(target.matrix)
        size, flags = (target.width, target.height), interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpPerspective(source, old_from_new, size, flags=flags)

    doubled = warp(image, new.resized(2 * new.width, 2 * new.height), cv2.INTER_LINEAR)
    covered = warp(camera.coverage().view(np.uint8), new, cv2.INTER_NEAREST).view(bool)
    return cv2.resize(doubled, (new.width, new.height), interpolation=cv2.INTER_AREA), covered
