"""One moment of a drive, as the tracker takes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import UInt8

from occstream.errors import InputError
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, checked_pose, invert

MAX_CAMERAS = 64

Image = UInt8[np.ndarray, "height width 3"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Frame:
    timestamp_ns: int
    world_from_ego: Pose
    images: Mapping[str, Image]  # RGB, by camera name. A camera without an image is absent from this frame.
    cameras: Mapping[str, Camera]
    # The ego pose at each image's own time, for cameras that do not fire at `timestamp_ns`.
    world_from_ego_at_image: Mapping[str, Pose] = field(default_factory=dict)
    scene: str = ""  # The tracker's memory resets when this or `source` changes.
    source: str = ""  # Where the scene was read from: it tells apart scenes of one name.

    def __post_init__(self) -> None:
        time = self.timestamp_ns
        if not isinstance(time, int | np.integer) or isinstance(time, bool) or not abs(int(time)) < 2**63:
            raise InputError(f"timestamp_ns must be whole nanoseconds that fit 64 bits, not {time!r}")
        object.__setattr__(self, "timestamp_ns", int(time))
        object.__setattr__(self, "world_from_ego", checked_pose(self.world_from_ego, "world_from_ego"))
        for part in ("images", "cameras", "world_from_ego_at_image"):
            if not isinstance(given := getattr(self, part), Mapping) or not all(isinstance(key, str) for key in given):
                raise InputError(f"{part} must be a dict whose keys are the cameras' names, as text")
        if len(self.cameras) > MAX_CAMERAS:
            raise InputError(f"{len(self.cameras)} cameras are more than the limit of {MAX_CAMERAS}")
        for name in (name for name, camera in self.cameras.items() if not isinstance(camera, Camera)):
            raise InputError(f"cameras[{name!r}] must be an occstream.Camera; see Camera.from_matrix")
        for name in {*self.images, *self.world_from_ego_at_image} - self.cameras.keys():
            raise InputError(f"camera {name!r} has no calibration; cameras holds {', '.join(self.cameras)}")
        for name, pose in self.world_from_ego_at_image.items():
            checked_pose(pose, f"world_from_ego_at_image[{name!r}]")
        for name, image in self.images.items():
            checked_pose(self.cameras[name].ego_from_camera, f"ego_from_camera of camera {name!r}")
            check_image(image, self.cameras[name], name)

    def views(self) -> dict[str, tuple[Image, Camera]]:
        """Images by name, each with its camera where it stood when it fired, in this frame's ego frame."""
        ego_from_world = invert(self.world_from_ego)
        views = {}
        for name in sorted(self.images):
            world_from_then = self.world_from_ego_at_image.get(name, self.world_from_ego)
            views[name] = self.images[name], self.cameras[name].moved(ego_from_world @ world_from_then)
        return views


def check_image(image: Image, camera: Camera, name: str) -> None:
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise InputError(f"the image of camera {name!r} must be a uint8 RGB array of shape [height, width, 3]")
    if image.shape[:2] != (camera.height, camera.width):
        raise InputError(
            f"the image is {image.shape[1]}×{image.shape[0]} but camera {name!r} is calibrated for "
            f"{camera.width}×{camera.height}; give the size and intrinsics of the images as they are"
        )
