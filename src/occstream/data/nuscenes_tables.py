"""Joining nuScenes' JSON tables into an index."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from jaxtyping import Bool, Float64, UInt8

from occstream.data.classes import OCC3D_NUSCENES
from occstream.data.index import Index, Microseconds, Records, inner_paths, plain_names, records
from occstream.data.json_rows import read_blocks, read_rows
from occstream.errors import InputError, blame
from occstream.geometry.poses import unit_rotations

FRAME_TABLES = ("scene", "sample", "sensor", "calibrated_sensor", "sample_data", "ego_pose")
BOX_TABLES = ("category", "instance", "sample_annotation")
LIDARSEG_TABLE = "lidarseg"

_LIDAR = "LIDAR_TOP"
_CLASS_OF_CATEGORY = {
    **{
        f"human.pedestrian.{kind}": "pedestrian" for kind in ("adult", "child", "construction_worker", "police_officer")
    },
    **{f"vehicle.{kind}": kind for kind in ("bicycle", "car", "motorcycle", "trailer", "truck")},
    "vehicle.bus.bendy": "bus",
    "vehicle.bus.rigid": "bus",
    "vehicle.construction": "construction_vehicle",
    "movable_object.barrier": "barrier",
    "movable_object.trafficcone": "traffic_cone",
}
_CLASS_OF_POINTS = _CLASS_OF_CATEGORY | {
    **{f"flat.{kind}": kind for kind in ("driveable_surface", "sidewalk", "terrain")},
    **{f"static.{kind}": kind for kind in ("manmade", "vegetation")},
    "flat.other": "other_flat",
}

Value = TypeVar("Value")
_Vector = tuple[float, float, float]


class _Row(msgspec.Struct, gc=False):
    """Rows hold no cycles, and the collector would walk millions of them."""


class _Named(_Row):
    token: str
    name: str


class _Sample(_Row):
    token: str
    scene_token: str
    timestamp: Microseconds


class _Sensor(_Row):
    token: str
    channel: Annotated[str, msgspec.Meta(max_length=128)]


class _Placed(_Row):
    translation: _Vector
    rotation: tuple[float, float, float, float]


class _EgoPose(_Placed):
    token: str


class _Mount(_EgoPose):
    sensor_token: str
    camera_intrinsic: tuple[_Vector, ...]  # Empty unless it is a camera.


class _Reading(_Row):
    token: str
    sample_token: str
    ego_pose_token: str
    calibrated_sensor_token: str
    is_key_frame: bool
    filename: str
    width: int
    height: int


class _Lidarseg(_Row):
    token: str  # That of its sweep.
    filename: str


class _PointCategory(_Row):
    name: str
    index: Annotated[int, msgspec.Meta(ge=0, le=255)]


class _Instance(_Row):
    token: str
    category_token: str


class _Annotation(_Placed):
    sample_token: str
    instance_token: str
    size: _Vector  # Width, length, height.


def table_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.json"


def index_tables(folder: Path) -> Index:
    """The three large tables are streamed, and only their key frames' rows are kept."""
    path = table_path(folder, "scene")
    scenes = sorted(read_rows(path, _Named), key=attrgetter("name"))
    with blame(path):
        names, tokens = plain_names(row.name for row in scenes), plain_names(row.token for row in scenes)
    path = table_path(folder, "sample")
    samples = read_rows(path, _Sample)
    owners = np.array(_join(path, samples, "scene", _places(scenes)), int)
    times_ns = 1000 * np.array([row.timestamp for row in samples], np.int64)
    order = np.lexsort((times_ns, owners))
    samples, owners, times_ns = [samples[row] for row in order], owners[order], times_ns[order]
    with blame(path):
        frame_names = plain_names(row.token for row in samples)
        if not samples:
            raise InputError("has no rows; restore it from the download")
        for row in np.flatnonzero((np.diff(owners) == 0) & (np.diff(times_ns) == 0)):
            raise InputError(f"{scenes[owners[row]].name} has two samples at time {samples[row].timestamp}; keep one")
    sweeps, shots = _readings(folder, samples)
    frames = records(
        number=np.arange(len(samples)),
        scene=owners,
        time_ns=times_ns,
        name=frame_names,
        world_from_ego=sweeps["world_from_ego"],
        sweep=sweeps["file"],
        ego_from_lidar=sweeps["ego_from_camera"],
        **_lidarseg_files(folder, sweeps),
    )
    annotated = all(table_path(folder, name).exists() for name in BOX_TABLES)
    boxes = _boxes(folder, _places(samples)) if annotated else records(frame=np.zeros(0, int))
    return Index(records(name=names, token=tokens), frames, shots, boxes)


def lidarseg_classes(folder: Path) -> UInt8[np.ndarray, "256"]:
    """The class for each byte of a lidarseg file. Noise and the car itself get free's id."""
    classes = np.full(256, OCC3D_NUSCENES.free, np.uint8)
    for row in read_rows(table_path(folder, "category"), _PointCategory):
        if row.name not in ("noise", "vehicle.ego"):
            classes[row.index] = OCC3D_NUSCENES.names.index(_CLASS_OF_POINTS.get(row.name, "others"))
    return classes


def _lidarseg_files(folder: Path, sweeps: Records) -> dict[str, np.ndarray]:
    """A column for the frames, if nuScenes-lidarseg is unpacked."""
    if not (path := table_path(folder, LIDARSEG_TABLE)).exists():
        return {}
    files = {row.token.encode(): row.filename for row in read_rows(path, _Lidarseg)}
    with blame(path):
        return {"lidarseg": inner_paths(files.get(token, "") for token in sweeps["token"])}


def _readings(folder: Path, samples: Sequence[_Sample]) -> tuple[Records, Records]:
    """Each sample's LiDAR reading, and all camera readings."""
    path = table_path(folder, "calibrated_sensor")
    mounts = read_rows(path, _Mount)
    sensors = {row.token: row.channel for row in read_rows(table_path(folder, "sensor"), _Sensor)}
    channels = np.array([channel.encode() for channel in _join(path, mounts, "sensor", sensors)], "S")
    is_lidar, is_camera = channels == _LIDAR.encode(), np.array([bool(row.camera_intrinsic) for row in mounts], bool)
    with blame(path):
        for row in (row for row in mounts if len(row.camera_intrinsic) not in (0, 3)):
            raise InputError(f"camera_intrinsic of {row.token} must be 3×3")
        for channel in channels[np.strings.startswith(channels, b"CAM") & ~is_camera]:
            raise InputError(f"{channel.decode()} has an empty camera_intrinsic; restore the table from the download")
        ego_from_sensor = _poses(_numbers(mounts, "translation", 3), _numbers(mounts, "rotation", 4))
    intrinsics = np.array([row.camera_intrinsic or np.eye(3) for row in mounts])

    path = table_path(folder, "sample_data")
    unused = {row.token for row, used in zip(mounts, is_lidar | is_camera, strict=True) if not used}
    readings = [
        row
        for block in read_blocks(path, _Reading)
        for row in block
        if row.is_key_frame and row.calibrated_sensor_token not in unused
    ]
    frames = np.array(_join(path, readings, "sample", _places(samples)), int)
    mount = np.array(_join(path, readings, "calibrated_sensor", _places(mounts)), int)
    with blame(path, OverflowError):
        files = inner_paths(row.filename for row in readings)
        sizes = np.array([[row.width for row in readings], [row.height for row in readings]], np.int32).T
        counts = np.bincount(frames[is_lidar[mount]], minlength=len(samples))
        for frame in np.flatnonzero(counts != 1).tolist():
            raise InputError(
                f"has {counts[frame]} {_LIDAR} key frames for sample {samples[frame].token}; "
                "it needs one, whose ego pose places the grid"
            )
    world_from_ego = _ego_poses(folder, readings)

    def select(chosen: Bool[np.ndarray, " mounts"]) -> Records:
        rows = np.flatnonzero(chosen[mount])
        rows = rows[np.argsort(frames[rows], kind="stable")]
        return records(
            frame=frames[rows],
            camera=channels[mount[rows]],
            file=files[rows],
            **({"token": [readings[row].token.encode() for row in rows]} if chosen is is_lidar else {}),
            size=sizes[rows],
            intrinsics=intrinsics[mount[rows]],
            ego_from_camera=ego_from_sensor[mount[rows]],
            world_from_ego=world_from_ego[rows],
        )

    return select(is_lidar), select(is_camera)


def _ego_poses(folder: Path, readings: Sequence[_Reading]) -> Float64[np.ndarray, "n 4 4"]:
    path, wanted = table_path(folder, "ego_pose"), {row.ego_pose_token for row in readings}
    found = {row.token: row for block in read_blocks(path, _EgoPose) for row in block if row.token in wanted}
    rows = _join(table_path(folder, "sample_data"), readings, "ego_pose", found)
    with blame(path):
        return _poses(_numbers(rows, "translation", 3), _numbers(rows, "rotation", 4))


def _boxes(folder: Path, frame_of_sample: Mapping[str, int]) -> Records:
    """A frame's boxes keep the table's order, which breaks ties between them."""
    categories = {
        row.token: OCC3D_NUSCENES.names.index(_CLASS_OF_CATEGORY[row.name]) if row.name in _CLASS_OF_CATEGORY else -1
        for row in read_rows(table_path(folder, "category"), _Named)
    }
    path = table_path(folder, "instance")
    instances = read_rows(path, _Instance)
    kinds, row_of_instance = np.array(_join(path, instances, "category", categories), np.int8), _places(instances)
    path = table_path(folder, "sample_annotation")
    blocks = [
        (
            np.array(_join(path, block, "sample", frame_of_sample), np.int32),
            np.array(_join(path, block, "instance", row_of_instance), np.int32),
            _numbers(block, "translation", 3),
            _numbers(block, "size", 3),
            _numbers(block, "rotation", 4),
        )
        for block in read_blocks(path, _Annotation)
    ]
    frames, tracks, centres, sizes, rotations = map(np.concatenate, zip(*blocks, strict=True))
    rows = np.flatnonzero(kinds[tracks] >= 0)
    rows = rows[np.argsort(frames[rows], kind="stable")]
    with blame(path):
        for row in rows[sizes.min(axis=1)[rows] <= 0]:
            raise InputError(f"a box of instance {instances[tracks[row]].token} has a size that is not positive")
        headings = unit_rotations(rotations).apply([1, 0, 0]) if len(rotations) else centres
    return records(
        frame=frames[rows],
        id=tracks[rows] + 1,
        kind=kinds[tracks[rows]],
        centre=centres[rows],
        size=sizes[rows][:, [1, 0, 2]],
        heading=headings[rows],
    )


def _places(rows: Iterable[_Named | _Sample | _Mount | _Instance]) -> dict[str, int]:
    return {row.token: place for place, row in enumerate(rows)}


def _join(path: Path, rows: Iterable[_Row], table: str, by_token: Mapping[str, Value]) -> list[Value]:
    """What each row's `<table>_token` refers to."""
    try:
        return list(map(by_token.__getitem__, map(attrgetter(f"{table}_token"), rows)))
    except KeyError as error:
        raise InputError(f"{path}: refers to {error}, which {table}.json lacks; use tables of one download") from error


def _numbers(rows: Sequence[_Row], field: str, width: int) -> Float64[np.ndarray, "rows width"]:
    values = chain.from_iterable(map(attrgetter(field), rows))
    return np.fromiter(values, np.float64, len(rows) * width).reshape(-1, width)


def _poses(positions: Float64[np.ndarray, "n 3"], wxyz: Float64[np.ndarray, "n 4"]) -> Float64[np.ndarray, "n 4 4"]:
    poses = np.tile(np.eye(4), (len(positions), 1, 1))
    poses[:, :3, :3], poses[:, :3, 3] = unit_rotations(wxyz).as_matrix(), positions
    return poses
