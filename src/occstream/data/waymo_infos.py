"""Turning TrackOcc-Waymo's pickled list of frames into an index."""

from itertools import pairwise
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from occstream.data.index import Index, Microseconds, inner_paths, plain_names, records
from occstream.data.pickles import read_pickle
from occstream.errors import InputError, blame

_FRAME_STRIDE = 5  # The benchmark runs at 2 Hz.
_SENSORS = "kitti_format/training"  # For both splits.
_IMAGE_FOLDERS = {
    name: f"{_SENSORS}/image_{number}"
    for number, name in enumerate(("CAM_FRONT", "CAM_FRONT_LEFT", "CAM_FRONT_RIGHT", "CAM_SIDE_LEFT", "CAM_SIDE_RIGHT"))
}

_Line = tuple[float, float, float, float]
_Matrix = tuple[_Line, _Line, _Line, _Line]


class _Image(msgspec.Struct):
    img_path: str
    width: int
    height: int
    cam2img: Annotated[list[Annotated[list[float], msgspec.Meta(min_length=3)]], msgspec.Meta(min_length=3)]
    lidar2cam: _Matrix  # Camera from ego, despite its name.


class _Sweep(msgspec.Struct):
    lidar_path: str = ""


class _Numbered(msgspec.Struct):
    sample_idx: Annotated[int, msgspec.Meta(ge=0, lt=10**7)]


class _Entry(_Numbered):
    context_name: str
    timestamp: Microseconds
    ego2global: _Matrix
    images: dict[str, _Image]
    lidar_points: _Sweep = msgspec.field(default_factory=_Sweep)


class _Infos(msgspec.Struct):
    data_list: list[object]


def index_infos(path: Path) -> Index:
    document = read_pickle(path)
    with blame(path, msgspec.ValidationError, OverflowError):
        entries = []
        for place, entry in enumerate(msgspec.convert(document, _Infos).data_list):
            with blame(f"entry {place} of data_list", msgspec.ValidationError):
                if msgspec.convert(entry, _Numbered).sample_idx % _FRAME_STRIDE == 0:
                    entries.append(msgspec.convert(entry, _Entry))
        return _index(sorted(entries, key=lambda entry: (entry.context_name, entry.timestamp)))


def _index(entries: list[_Entry]) -> Index:
    shots = [(frame, name, image) for frame, entry in enumerate(entries) for name, image in entry.images.items()]
    if not shots:
        raise InputError(f"lists no images of a frame whose sample_idx is divisible by {_FRAME_STRIDE}")
    for name in {name for _, name, _ in shots} - _IMAGE_FOLDERS.keys():
        raise InputError(f"has a camera {name!r}; expected {', '.join(_IMAGE_FOLDERS)}")
    for first, second in pairwise(entries):
        if (first.context_name, first.timestamp) == (second.context_name, second.timestamp):
            raise InputError(f"frames {first.sample_idx} and {second.sample_idx} have the same timestamp; keep one")
    scenes = {name: place for place, name in enumerate(dict.fromkeys(entry.context_name for entry in entries))}
    poses, owners = np.array([entry.ego2global for entry in entries]), np.array([frame for frame, _, _ in shots])
    with blame("a lidar2cam is not a rigid transform", np.linalg.LinAlgError):
        ego_from_camera = np.linalg.inv([image.lidar2cam for _, _, image in shots])
    return Index(
        records(name=plain_names(scenes), token=plain_names(scenes)),
        records(
            number=np.arange(len(entries)),
            scene=[scenes[entry.context_name] for entry in entries],
            time_ns=[1000 * entry.timestamp for entry in entries],
            name=plain_names(str(entry.sample_idx) for entry in entries),
            world_from_ego=poses,
            sweep=inner_paths(f"{_SENSORS}/velodyne/{entry.lidar_points.lidar_path}" for entry in entries),
            ego_from_lidar=np.tile(np.eye(4), (len(entries), 1, 1)),  # Sweeps are stored in the ego frame.
        ),
        records(
            frame=owners,
            camera=np.array([name for _, name, _ in shots], "S"),
            file=inner_paths(f"{_IMAGE_FOLDERS[name]}/{image.img_path}" for _, name, image in shots),
            size=np.array([(image.width, image.height) for _, _, image in shots], np.int32),
            intrinsics=[[line[:3] for line in image.cam2img[:3]] for _, _, image in shots],
            ego_from_camera=ego_from_camera,
            world_from_ego=poses[owners],
        ),
        records(frame=np.zeros(0, int)),
    )
