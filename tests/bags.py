"""Real bag files, written from recordings. Messages are plain dicts until then, so that a test can change them."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.interfaces import Nodetype
from scipy.spatial.transform import Rotation

from occstream.bags.reading import CAMERA_INFO, CLOUD, COMPRESSED_IMAGE, IMAGE, ODOMETRY, TF, typestore
from occstream.data.poses import POSE_COLUMNS
from occstream.data.rig import read_rig
from occstream.data.tables import Table
from occstream.geometry.poses import invert, rigid, unit_rotations

STORAGES = ("ros1", "mcap", "sqlite3")


class Entry(NamedTuple):
    topic: str
    kind: str
    time_ns: int
    fields: dict


def write_bag(path, recording, storage="mcap", **options):
    """The recording's images, calibration, poses and LiDAR as a bag. Returns its path. See `drive` for the options."""
    return write_entries(path, drive(recording, **options), storage)


def drive(recording, *, compressed=False, odometry=False, lidar=True, base="base_footprint", base_height=0.0):
    """Each camera is on /<name>/image_raw. The base frame lies `base_height` above the ground."""
    rig, table = read_rig(recording / "rig.yaml"), Table(recording / "poses.csv", POSE_COLUMNS)
    ego_from_base, times = rigid(np.eye(3), (0, 0, base_height)), table.timestamps().tolist()
    mounts = {f"{name}_optical": camera.ego_from_camera for name, camera in rig.cameras.items()}
    for frame, mount in (mounts | {"lidar": rig.ego_from_lidar}).items():
        yield link(times[0], base, frame, invert(ego_from_base) @ mount, "/tf_static")
    turns = unit_rotations(table.numbers("qw", "qx", "qy", "qz")).as_matrix()
    for time, turn, position in zip(times, turns, table.numbers("x", "y", "z"), strict=True):
        yield (odometer if odometry else link)(time, "odom", base, rigid(turn, position) @ ego_from_base)
    for name, camera in rig.cameras.items():
        for file in sorted((recording / "images" / name).iterdir()):
            time, frame, topic = int(file.stem), f"{name}_optical", f"/{name}/image_raw"
            yield info(f"/{name}/camera_info", time, frame, camera)
            if compressed:
                kind = f"bgr8; {'png' if file.suffix == '.png' else 'jpeg'} compressed bgr8"
                yield compressed_image(f"{topic}/compressed", time, frame, file.read_bytes(), kind)
            else:
                yield image(topic, time, frame, cv2.imread(str(file)), "bgr8")
    for file in sorted(recording.glob("lidar/*.npz")) if lidar else ():
        yield cloud("/points", int(file.stem), "lidar", np.load(file)["points"])


def header(time_ns, frame):
    return {"header": {"stamp": {"sec": time_ns // 10**9, "nanosec": time_ns % 10**9}, "frame_id": frame}}


def _placed(pose, position, orientation):
    turn = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return {position: dict(zip("xyz", pose[:3, 3], strict=True)), orientation: dict(zip("xyzw", turn, strict=True))}


def link(time_ns, parent, child, parent_from_child, topic="/tf"):
    fields = {"child_frame_id": child, "transform": _placed(parent_from_child, "translation", "rotation")}
    return Entry(topic, TF, time_ns, {"transforms": [header(time_ns, parent) | fields]})


def odometer(time_ns, parent, child, parent_from_child, topic="/odom"):
    fields = {"child_frame_id": child, "pose": {"pose": _placed(parent_from_child, "position", "orientation")}}
    return Entry(topic, ODOMETRY, time_ns, header(time_ns, parent) | fields)


def info(topic, time_ns, frame, camera, **changes):
    model, d = (camera.lens.model, camera.lens.coefficients) if camera.lens else ("plumb_bob", [0] * 5)
    fields = {"width": camera.width, "height": camera.height, "distortion_model": model, "d": d, "k": camera.matrix}
    fields |= {"r": np.eye(3), "p": camera.matrix @ np.eye(3, 4)}
    return Entry(topic, CAMERA_INFO, time_ns, header(time_ns, frame) | fields | changes)


def image(topic, time_ns, frame, values, encoding, padding=0):
    rows = np.pad(np.ascontiguousarray(values).reshape(len(values), -1).view(np.uint8), ((0, 0), (0, padding)))
    fields = {
        "height": len(values),
        "width": values.shape[1],
        "encoding": encoding,
        "step": rows.shape[1],
        "data": rows,
    }
    return Entry(
        topic, IMAGE, time_ns, header(time_ns, frame) | fields | {"is_bigendian": values.dtype.byteorder == ">"}
    )


def compressed_image(topic, time_ns, frame, content, kind):
    fields = {"format": kind, "data": np.frombuffer(content, np.uint8)}
    return Entry(topic, COMPRESSED_IMAGE, time_ns, header(time_ns, frame) | fields)


def cloud(topic, time_ns, frame, points, layout="x:<f4 y:<f4 z:<f4 intensity:<f4", height=1, padding=0):
    kind = np.dtype([tuple(field.split(":")) for field in layout.split()])
    packed, codes = np.ones(len(points), kind), ["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"]
    for axis, values in zip("xyz", np.transpose(points), strict=True):
        packed[axis] = values
    rows = np.pad(packed.view(np.uint8).reshape(height, -1), ((0, 0), (0, padding)))
    listed = [
        {"name": name, "offset": offset, "datatype": codes.index(own.str[1:]) + 1, "count": 1}
        for name, (own, offset) in kind.fields.items()
    ]
    fields = {"height": height, "width": len(points) // height, "fields": listed, "is_bigendian": ">" in layout}
    fields |= {"point_step": kind.itemsize, "row_step": rows.shape[1], "data": rows}
    return Entry(topic, CLOUD, time_ns, header(time_ns, frame) | fields)


def message(kind, fields, *, ros1=False):
    """Fields that are not given are zero."""
    store = typestore(ros1=ros1)

    def build(node, detail, value):
        if node == Nodetype.NAME:
            return message(detail, value or {}, ros1=ros1)
        if node == Nodetype.BASE:
            return {"string": "", "bool": False}.get(detail[0], 0) if value is None else value
        (inner, inner_detail), length = detail
        if inner == Nodetype.NAME:
            return [build(inner, inner_detail, item) for item in value or ()]
        return np.asarray(np.zeros(length) if value is None else value, inner_detail[0]).ravel()

    return store.types[kind](*(build(*spec, fields.get(name.lower())) for name, spec in store.fielddefs[kind][1]))


def write_entries(path, entries, storage="mcap", *, in_order=False):
    """Each message is received 70 to 90 ms after its stamp. A ROS 1 bag's path gains its suffix."""
    ros1, connections = storage == "ros1", {}
    store, path = typestore(ros1=ros1), Path(path).with_suffix(".bag") if ros1 else Path(path)
    plugin = None if ros1 else rosbag2.StoragePlugin[storage.upper()]
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    with rosbag1.Writer(path) if ros1 else rosbag2.Writer(path, version=9, storage_plugin=plugin) as writer:
        ordered = entries if in_order else sorted(entries, key=lambda entry: entry.time_ns)
        for number, (topic, kind, time_ns, fields) in enumerate(ordered):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            data = serialise(message(kind, fields, ros1=ros1), kind)
            writer.write(connections[topic], time_ns + (70 + number % 21) * 10**6, data)
    return path


def drop_definitions(path):
    """Makes a SQLite bag one of Humble's, which carry none."""
    with closing(sqlite3.connect(next(path.glob("*.db3")))) as database:
        database.executescript("DROP TABLE message_definitions; UPDATE schema SET schema_version = 3;")
    return path
