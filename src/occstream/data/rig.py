"""A recording's `rig.yaml`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from occstream.data.classes import CLASS_SETS, ClassSet
from occstream.data.frame import MAX_CAMERAS
from occstream.data.images import read_mask
from occstream.data.yaml_files import convert, read_yaml
from occstream.errors import InputError, blame, check_version
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.lens import Lens
from occstream.geometry.pinholes import check_reach
from occstream.geometry.poses import Pose, checked_pose, rigid, unit_rotations

RECORDING_VERSION = 1


class Rig(NamedTuple):
    cameras: dict[str, Camera]
    ego_from_lidar: Pose
    grid: Grid
    classes: ClassSet


class _Section(msgspec.Struct, forbid_unknown_fields=True):
    pass


class _Position(_Section):
    x: float
    y: float
    z: float


class _Orientation(_Position):
    w: float


class _Mount(_Section):
    position: _Position
    orientation: _Orientation

    def pose(self) -> Pose:
        turn = self.orientation
        rotation = unit_rotations(np.array([turn.w, turn.x, turn.y, turn.z])).as_matrix()
        return checked_pose(rigid(rotation, msgspec.structs.astuple(self.position)), "the mounting")


class _Distortion(_Section):
    model: str
    coefficients: list[float]


class _Camera(_Mount):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: _Distortion | None = None
    mask: str | None = None

    def camera(self, folder: Path) -> Camera:
        lens = Lens(self.distortion.model, self.distortion.coefficients) if self.distortion else None
        camera = Camera(self.width, self.height, self.fx, self.fy, self.cx, self.cy, self.pose(), lens)
        check_reach(camera)
        # [0,25, 0,1] is a list of four whole numbers, which no calibration gives.
        if lens and any(lens.coefficients) and not any(value % 1 for value in lens.coefficients):
            raise InputError("its coefficients are all whole numbers; write decimals with a point")
        return replace(camera, mask=read_mask(folder / self.mask, self.width, self.height)) if self.mask else camera


class _Class(_Section):
    name: str
    thing: bool = False
    movable: bool | None = None  # Things move unless this says otherwise.


class _Rig(_Section):
    version: int = RECORDING_VERSION
    cameras: dict[str, Any] = {}
    classes: str | list[str | _Class] = "occ3d-nuscenes"
    lidar: _Mount | None = None
    grid: Grid = Grid()


def read_rig(path: Path) -> Rig:
    with blame(path, OSError, msgspec.ValidationError):
        document = read_yaml(path, named="cameras")
        # First, since a newer version may have other keys.
        check_version(document.get("version", RECORDING_VERSION), RECORDING_VERSION)
        rig = convert(document, _Rig)
        if len(rig.cameras) > MAX_CAMERAS:
            raise InputError(f"{len(rig.cameras)} cameras are more than the limit of {MAX_CAMERAS}")
        cameras = {}
        for name, fields in rig.cameras.items():
            with blame(f"camera {name!r}", msgspec.ValidationError):
                cameras[name] = convert(fields, _Camera).camera(path.parent)
        with blame("lidar"):
            ego_from_lidar = rig.lidar.pose() if rig.lidar else np.eye(4)
        return Rig(cameras, ego_from_lidar, rig.grid, _class_set(rig.classes))


def _class_set(classes: str | list[str | _Class]) -> ClassSet:
    if isinstance(classes, str):
        if classes.lower() not in CLASS_SETS:
            raise InputError(f"classes is {classes!r}; expected {', '.join(CLASS_SETS)} or a list of your own")
        return CLASS_SETS[classes.lower()]
    entries = [_Class(entry) if isinstance(entry, str) else entry for entry in classes]
    if entries and entries[-1].name.lower() == "free":
        entries.pop()
    if any(entry.name.lower() == "free" for entry in entries):
        raise InputError("free must be the last class, or be left out: it takes the id after the others")
    return ClassSet(
        names=tuple(entry.name for entry in entries),
        things=tuple(index for index, entry in enumerate(entries) if entry.thing),
        movable=tuple(
            i for i, entry in enumerate(entries) if (entry.thing if entry.movable is None else entry.movable)
        ),
    )
