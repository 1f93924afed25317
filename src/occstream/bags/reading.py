"""The messages of a ROS 1 or ROS 2 bag, which may come in several parts."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from occstream.errors import InputError
from occstream.files import visible_entries

try:
    from rosbags import rosbag1, rosbag2
    from rosbags.typesys import Stores, get_types_from_msg, get_typestore
    from rosbags.typesys.store import Typestore
except ModuleNotFoundError as error:
    raise InputError("reading bags needs the ros extra: pip install 'occstream[ros]'") from error

IMAGE, COMPRESSED_IMAGE = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
CAMERA_INFO, CLOUD = "sensor_msgs/msg/CameraInfo", "sensor_msgs/msg/PointCloud2"
ODOMETRY, TF, OLD_TF = "nav_msgs/msg/Odometry", "tf2_msgs/msg/TFMessage", "tf/msg/tfMessage"

_SUFFIXES = (".bag", ".mcap", ".db3")
_MAX_PAUSE_NS = 10_000_000_000

Message = Any
_Reader = rosbag1.Reader | rosbag2.Reader


@cache
def typestore(*, ros1: bool) -> Typestore:
    """The standard types. A bag's own definitions may be absent, and rosbags would compile them and run the code."""
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.LATEST)
    for name in (TF, OLD_TF) if ros1 else ():
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def stamp_ns(message: Message) -> int:
    return int(message.header.stamp.sec * 10**9 + message.header.stamp.nanosec)


def frame_id(message: Message) -> str:
    return str(message.header.frame_id.lstrip("/"))


class Bag:
    def __init__(self, parts: dict[Path, _Reader]) -> None:
        self._parts = parts
        connections = [each for reader in parts.values() for each in reader.connections if each.msgcount]
        self.types = {each.topic: each.msgtype for each in connections}
        self.counts: Counter[str] = Counter()
        for each in connections:
            self.counts[each.topic] += each.msgcount
        spans = sorted((part.start_time, part.end_time, path) for path, part in parts.items() if part.message_count)
        if not spans:
            raise InputError("holds no messages")
        self._start_ns, self._end_ns, _ = spans[0]
        for start, end, path in spans[1:]:
            if start > self._end_ns + _MAX_PAUSE_NS:
                pause = (start - self._end_ns) / 1e9
                raise InputError(f"{path.name} starts {pause:.0f} s after the files before it; import each drive apart")
            self._end_ns = max(self._end_ns, end)

    def topics(self, *types: str) -> list[str]:
        return sorted(topic for topic, kind in self.types.items() if kind in types)

    def messages(self, topics: Collection[str], start_ns: int | None = None) -> Iterator[tuple[str, Message]]:
        """In the order in which they were received."""
        parts = (self._read(path, topics, start_ns) for path in self._parts)
        return ((topic, message) for _, topic, message in heapq.merge(*parts, key=lambda entry: entry[0]))

    def samples(self, topic: str, count: int) -> Iterator[Message]:
        """Up to `count` messages, spread over the bag from its first."""
        for step in range(count):
            start_ns = self._start_ns + (self._end_ns - self._start_ns) * step // count
            if found := next(self.messages([topic], start_ns), None):
                yield found[1]

    def first(self, topic: str) -> Message:
        for message in self.samples(topic, 1):
            return message
        raise InputError(f"lists messages on {topic} but holds none; repair it with `ros2 bag reindex`")

    def _read(self, path: Path, topics: Collection[str], start_ns: int | None) -> Iterator[tuple[int, str, Message]]:
        reader = self._parts[path]
        store = typestore(ros1=isinstance(reader, rosbag1.Reader))
        decode = store.deserialize_ros1 if isinstance(reader, rosbag1.Reader) else store.deserialize_cdr
        if connections := [each for each in reader.connections if each.topic in topics]:
            with _damage(path):
                for connection, received_ns, data in reader.messages(connections, start_ns):
                    yield received_ns, connection.topic, decode(data, connection.msgtype)


@contextmanager
def open_bag(paths: Sequence[Path]) -> Iterator[Bag]:
    with ExitStack() as stack:
        parts: dict[Path, _Reader] = {}
        for path in dict.fromkeys(part for given in paths for part in _parts(given)):
            with _damage(path):
                parts[path] = rosbag1.Reader(path) if path.suffix.lower() == ".bag" else rosbag2.Reader(path)
                stack.enter_context(parts[path])
        yield Bag(parts)


def _parts(path: Path) -> list[Path]:
    if path.name == "metadata.yaml" or (path / "metadata.yaml").is_file():
        return [path if path.is_dir() else path.parent]
    files = visible_entries(path) if path.is_dir() else [path]
    if not (parts := [file for file in files if file.is_file() and file.suffix.lower() in _SUFFIXES]):
        cause = "is not a bag" if path.exists() else "does not exist"
        raise InputError(f"{cause}; give a ROS 2 bag's folder, or a .bag, .mcap or .db3 file")
    return parts


@contextmanager
def _damage(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # rosbags lets through the errors of SQLite, struct and each decompressor.
        repair = "`rosbag reindex`" if path.suffix.lower() == ".bag" else "`ros2 bag reindex` or `mcap recover`"
        cause = str(error).strip().rstrip(".") or type(error).__name__
        raise InputError(f"cannot read {path.name} ({cause}); if it was cut short, repair it with {repair}") from error
