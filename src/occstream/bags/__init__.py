"""Turning ROS bags into recordings."""

from dataclasses import dataclass
from typing import Annotated, Literal

import tyro


@dataclass(kw_only=True)
class Choices:
    """What is left unset is found in the bag."""

    cameras: Annotated[tuple[str, ...], tyro.conf.arg(metavar="[NAME=]TOPIC[,INFO] ...")] = ()
    """The image topics, each with a name and a CameraInfo topic if you like."""
    lidar: Annotated[str | None, tyro.conf.arg(metavar="TOPIC|none")] = None
    """The PointCloud2 topic."""
    odometry: Annotated[str | None, tyro.conf.arg(metavar="TOPIC")] = None
    """Take the poses from this Odometry topic, and not from /tf."""
    base_frame: Annotated[str | None, tyro.conf.arg(metavar="FRAME")] = None
    """The vehicle's frame: x forward, y left, z up."""
    world_frame: Annotated[str | None, tyro.conf.arg(metavar="FRAME")] = None
    """The fixed frame of /tf in which the poses are given."""
    base_height: Annotated[float | None, tyro.conf.arg(metavar="METRES")] = None
    """How far the base frame lies above the ground."""
    rectified: Literal["auto", "yes", "no"] = "auto"
    """Whether the images are rectified. auto goes by each topic's name, as in image_rect."""
    resized: tyro.conf.FlagCreatePairsOff[bool] = False
    """The images were resized after calibration: scale each CameraInfo to fit."""
