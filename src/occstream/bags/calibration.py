"""Cameras from CameraInfo messages."""

import re
from collections.abc import Iterable
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from occstream.bags.reading import Message, frame_id
from occstream.bags.transforms import Tree
from occstream.errors import InputError
from occstream.geometry.axes import BODY_FROM_OPTICAL
from occstream.geometry.camera import Camera
from occstream.geometry.lens import Lens
from occstream.geometry.poses import Pose, checked_pose, invert, rigid


class Info(NamedTuple):
    """A CameraInfo of either ROS, as plain values."""

    frame: str
    size: tuple[int, int]
    model: str
    d: tuple[float, ...]
    k: tuple[float, ...]
    r: tuple[float, ...]
    p: tuple[float, ...]
    binning: tuple[int, int]
    roi: tuple[int, int, int, int]
    rectify_roi: bool

    @classmethod
    def of(cls, message: Message) -> "Info":
        names, roi = "dkrp" if hasattr(message, "k") else "DKRP", message.roi
        d, k, r, p = (tuple(getattr(message, name).tolist()) for name in names)
        size, binning = (message.width, message.height), (message.binning_x or 1, message.binning_y or 1)
        window = roi.x_offset, roi.y_offset, roi.width or size[0], roi.height or size[1]
        return cls(frame_id(message), size, message.distortion_model, d, k, r, p, binning, window, roi.do_rectify)

    def resembles(self, other: "Info") -> bool:
        """Some drivers refine their calibration by a fraction of a pixel as they run."""
        same = (self.size, self.model, self.binning, self.roi) == (other.size, other.model, other.binning, other.roi)
        lens = not any(abs(a - b) > 0.01 for a, b in zip_longest(self.r + self.d, other.r + other.d, fillvalue=0.0))
        return same and lens and np.allclose(self.k + self.p, other.k + other.p, rtol=0, atol=1, equal_nan=True)

    @property
    def rectified_from_raw(self) -> Pose:
        return checked_pose(rigid(np.reshape(self.r, (3, 3))), "R") if any(self.r) else np.eye(4)

    @property
    def baseline(self) -> np.ndarray:
        """Where the camera lies in the rectified frame of its stereo pair's first camera."""
        return -np.array([self.p[3] / (self.p[0] or 1), self.p[7] / (self.p[5] or 1), 0])


def is_rectified(topic: str) -> bool:
    return bool(re.search(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", topic.lower()))


def optical_mount(tree: Tree, base: str, frame: str) -> tuple[Pose, bool]:
    """Base from the frame in a camera's axes, and whether the frame had a body's axes, as simulators often give."""
    mount = tree.mount(base, frame)
    body = "optical" not in frame.lower() and abs(mount[2, 1]) < 0.3 and mount[2, 2] > 0.5
    return mount @ BODY_FROM_OPTICAL if body else mount, body


def frame_from_camera(info: Info, others: Iterable[Info], neighbours: Iterable[Pose], *, rectified: bool) -> Pose:
    """`neighbours` are the poses of the frames that are fixed to the camera's own.

    By CameraInfo's rule both cameras of a stereo pair carry the first one's frame, and P holds the baseline. Many
    drivers fill in P and yet give the second its own frame, which then has another frame one baseline away.
    """
    baseline, rectified_from_frame = info.baseline, info.rectified_from_raw
    first = next((other for other in others if other.frame == info.frame and not other.baseline.any()), None)
    if baseline.any() and first:
        rectified_from_frame = first.rectified_from_raw
    elif any(np.linalg.norm(pose[:3, 3] + baseline) < 0.2 * np.linalg.norm(baseline) for pose in neighbours):
        baseline = np.zeros(3)
    frame_from_rectified = invert(rectified_from_frame) @ rigid(np.eye(3), baseline)
    return frame_from_rectified if rectified else frame_from_rectified @ info.rectified_from_raw


def calibrated(info: Info, size: tuple[int, int], mount: Pose, *, rectified: bool, resized: bool) -> Camera:
    """The camera of images of `size`."""
    matrix = np.reshape(info.p, (3, 4))[:, :3] if rectified else np.reshape(info.k, (3, 3))
    if not matrix[0, 0]:
        raise InputError(f"{'P' if rectified else 'K'} is zero; calibrate the camera, or leave it out with --cameras")
    model = {"fisheye": "equidistant", "radtan": "plumb_bob"}.get(info.model.lower(), info.model.lower())
    lens = Lens(model, info.d) if not rectified and (any(info.d) or model == "equidistant") else None
    if abs(matrix[0, 1]) * info.size[1] / 2 < matrix[1, 1]:  # Skew that moves no point by a pixel is dropped.
        matrix[0, 1] = 0
    camera = Camera.from_matrix(*info.size, matrix, mount, lens)
    (left, top, width, height), (across, down) = info.roi, info.binning
    if rectified and info.rectify_roi and (width, height) != info.size:
        raise InputError("its rectified images have a window of their own (roi.do_rectify); import the raw topic")
    binned = width // across, height // down
    if not min(binned):
        raise InputError(f"binning of {across}×{down} leaves nothing of {width}×{height} pixels; correct it")
    if binned != size and not resized:
        raise InputError(
            f"is for images of {binned[0]}×{binned[1]}, but they are {size[0]}×{size[1]}; "
            "if they were resized and not cropped, give --resized"
        )
    camera = camera.cropped(left, top, binned[0] * across, binned[1] * down)
    return camera if (camera.width, camera.height) == size else camera.resized(*size)
