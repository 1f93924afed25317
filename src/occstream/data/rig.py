"""A recording's `rig.yaml`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import yaml

from occstream.data.classes import CLASS_SETS, ClassSet
from occstream.data.frame import MAX_CAMERAS
from occstream.data.images import read_mask
from occstream.errors import InputError, blame
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.lens import Lens
from occstream.geometry.poses import Pose, checked_pose, rigid, unit_rotations

RECORDING_VERSION = 1
_MAX_BYTES = 1 << 20
_MAX_NESTING = 16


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
    with blame(path, OSError, yaml.YAMLError, msgspec.ValidationError):
        document = _lower_keys(_read_yaml(path))
        version = document.get("version") if isinstance(document, dict) else None
        if version not in (None, str(RECORDING_VERSION)):
            raise InputError(f"is format version {version}, but this occstream reads {RECORDING_VERSION}; upgrade it")
        rig = msgspec.convert(document, _Rig, strict=False)
        if len(rig.cameras) > MAX_CAMERAS:
            raise InputError(f"{len(rig.cameras)} cameras are more than the limit of {MAX_CAMERAS}")
        cameras = {}
        for name, fields in rig.cameras.items():
            with blame(f"camera {name!r}", msgspec.ValidationError):
                cameras[name] = msgspec.convert(fields, _Camera, strict=False).camera(path.parent)
        return Rig(cameras, rig.lidar.pose() if rig.lidar else np.eye(4), rig.grid, _class_set(rig.classes))


def _read_yaml(path: Path) -> yaml.Node | None:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError("is larger than the limit of 1 MiB")
    text, depth = path.read_bytes(), 0
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_NESTING:
            raise InputError(f"nests deeper than the limit of {_MAX_NESTING}")
    return yaml.compose(text, yaml.SafeLoader)


def _lower_keys(root: yaml.Node | None) -> Any:
    """Plain data with scalars left as text, so that a camera named `01` or `no` keeps its name."""
    remaining = _MAX_BYTES // 16  # Aliases can make a small file expand without bound.

    def convert(node: yaml.Node, depth: int, *, names: bool = False) -> Any:
        nonlocal remaining
        remaining -= 1
        if remaining < 0 or depth > _MAX_NESTING:
            raise InputError("expands past the limits of size and nesting; remove its aliases")
        if isinstance(node, yaml.SequenceNode):
            return [convert(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value in node.value:
            key = str(key_node.value) if names else str(key_node.value).lower()
            if key in own:
                raise InputError(f"line {key_node.start_mark.line + 1} repeats the key {key!r}; keep one")
            own[key] = convert(value, depth + 1, names=depth == 0 and key == "cameras")
        merged = own.pop("<<", [])
        for parent in reversed(merged if isinstance(merged, list) else [merged]):
            inherited |= msgspec.convert(parent, dict)
        return inherited | own

    return convert(root, 0) if root else None


def _scalar(node: yaml.ScalarNode) -> str | float | bool | None:
    kind = node.tag.rsplit(":", 1)[-1]
    if kind == "float":
        return yaml.constructor.SafeConstructor().construct_yaml_float(node)
    if kind == "bool":
        return yaml.constructor.SafeConstructor().construct_yaml_bool(node)
    return None if kind == "null" else node.value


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
