"""Frames as the arrays that the network takes. World positions stop here. This needs no PyTorch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from occstream.data.frame import Frame, Image
from occstream.data.images import resize_image
from occstream.data.rectifying import pinhole_views
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, invert
from occstream.model.config import ModelConfig


class Moment(NamedTuple):
    timestamp_ns: int
    world_from_ego: Pose


class Sample(NamedTuple):
    """A frame as pinhole views of the model's size, and the moment before it unless it opens a scene."""

    views: Sequence[tuple[Image, Camera]]
    now: Moment
    previous: Moment | None

    @classmethod
    def of(cls, frame: Frame, previous: Moment | None, config: ModelConfig) -> "Sample":
        size = config.image_width, config.image_height
        views = [(resize_image(image, *size), camera.resized(*size)) for image, camera in pinhole_views(frame, *size)]
        return cls(views, Moment(frame.timestamp_ns, frame.world_from_ego), previous)


def input_arrays(samples: Sequence[Sample], config: ModelConfig, views: int = 1) -> dict[str, np.ndarray]:
    """Samples with fewer cameras than others, or than `views`, are filled up with absent ones."""
    shape = len(samples), max(views, *(len(sample.views) for sample in samples))
    images = np.zeros((*shape, config.image_height, config.image_width, 3), np.uint8)
    intrinsics, present = np.ones((*shape, 4), np.float32), np.zeros(shape, bool)
    ego_from_camera = np.tile(np.eye(4, dtype=np.float32), (*shape, 1, 1))
    motion, elapsed_s = np.zeros((len(samples), 4, 4), np.float32), np.zeros(len(samples), np.float32)
    for slot, (seen, now, previous) in enumerate(samples):
        for view, (image, camera) in enumerate(seen):
            images[slot, view], present[slot, view] = image, True
            intrinsics[slot, view], ego_from_camera[slot, view] = camera.intrinsics, camera.ego_from_camera
        before = previous or now
        motion[slot] = invert(now.world_from_ego) @ before.world_from_ego
        elapsed_s[slot] = (now.timestamp_ns - before.timestamp_ns) * 1e-9
    reset = np.array([sample.previous is None for sample in samples])
    return {
        "images": images,
        "intrinsics": intrinsics,
        "ego_from_camera": ego_from_camera,
        "present": present,
        "current_from_previous": motion,
        "elapsed_s": elapsed_s,
        "reset": reset,
    }
