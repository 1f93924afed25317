"""One pass over a bag finds the rig, and a second writes the recording."""

from array import array
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from occstream.bags import Choices
from occstream.bags.calibration import Info, calibrated, frame_from_camera, is_rectified, optical_mount
from occstream.bags.clouds import cloud_points, store_cloud
from occstream.bags.images import pixels, store_image, to_rgb, used_bits
from occstream.bags.motion import Motion, base_frame, base_height
from occstream.bags.reading import CAMERA_INFO, CLOUD, ODOMETRY, OLD_TF, TF, Bag, Message, frame_id, open_bag, stamp_ns
from occstream.bags.topics import CameraTopics, choose, choose_cameras
from occstream.bags.transforms import Tree
from occstream.data.writing import write_rig
from occstream.errors import InputError, blame
from occstream.folders import atomic_folder
from occstream.geometry.camera import Camera
from occstream.geometry.poses import invert, rigid
from occstream.progress import Report, silent
from occstream.threads import ahead

_SAMPLES = 9
_SURVEY_SHARE = 0.2
_MAX_DISORDER_NS = 2_000_000_000

Content = TypeVar("Content")


@dataclass
class _Stream:
    """A sensor's topic on its way into a folder."""

    title: str
    folder: str
    store: Callable[[Message, Path], None]
    frame: str
    written_ns: "array[int]" = field(default_factory=lambda: array("q"))
    skipped: Counter[str] = field(default_factory=Counter)
    recent_ns: deque[int] = field(default_factory=lambda: deque(maxlen=64))


def import_bag(paths: Sequence[Path], out: Path, choices: Choices, report: Report = silent) -> list[str]:
    """Returns lines that say what was taken and what was left out."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out}: is there already; choose another --out, or remove it")
    with blame(", ".join(map(str, paths))), open_bag(paths) as bag:
        topics, left_out = choose_cameras(bag, choices.cameras)
        tree, infos = _survey(bag, {pair.info for pair in topics.values()}, report)
        first = next(iter(topics.values()))
        base = base_frame(tree, _camera_frame(bag, tree, first, infos), choices.base_frame)
        motion = Motion(bag, tree, base, choices)
        cameras, streams = {}, {}
        for name, pair in topics.items():
            cameras[name], streams[pair.image] = _camera(bag, tree, base, name, pair, infos, choices)
        base_from_lidar, sweeps = np.eye(4), []
        if lidar := _choose_lidar(bag, tree, base, choices.lidar):
            with blame(f"{lidar} (--lidar none goes without)"):
                frame = frame_id(bag.first(lidar))
                base_from_lidar, sweeps = tree.mount(base, frame), list(_readable(cloud_points, bag, lidar))
            streams[lidar] = _Stream("LiDAR", "lidar", store_cloud, frame)
        mounts = {name: camera.ego_from_camera for name, camera in cameras.items()}
        height, known = base_height(tree, base, mounts, sweeps, base_from_lidar, choices.base_height)
        ego_from_base = rigid(np.eye(3), (0, 0, height))
        cameras = {name: camera.moved(ego_from_base) for name, camera in cameras.items()}
        with atomic_folder(out.resolve()) as folder:
            _copy(bag, streams, motion, folder, report)
            sensed_ns = np.concatenate([stream.written_ns for stream in streams.values()])
            poses = motion.write(folder / "poses.csv", invert(ego_from_base), sensed_ns)
            write_rig(folder / "rig.yaml", cameras, ego_from_base @ base_from_lidar if lidar else np.eye(4))
    for topic, stream in streams.items():
        left_out += [f"{count} of {topic}: {cause}" for cause, count in stream.skipped.items()]
    return [
        *(f"{stream.title}: {len(stream.written_ns)} from {topic}" for topic, stream in streams.items()),
        f"Poses: {poses} of {motion.source}",
        f"Ground: {height + 0.0:.2f} m below {base}, {known}",
        *(f"Left out {note}" for note in left_out),
    ]


def _survey(bag: Bag, used: set[str], report: Report) -> tuple[Tree, dict[str, Info]]:
    tree, infos = Tree(), {topic: Info.of(bag.first(topic)) for topic in bag.topics(CAMERA_INFO)}
    topics = {*bag.topics(TF, OLD_TF, ODOMETRY), *used}
    total = sum(bag.counts[topic] for topic in topics)
    for done, (topic, message) in enumerate(bag.messages(topics)):
        if done % 1000 == 0:
            report(_SURVEY_SHARE * done / total, "transforms")
        if topic not in used:
            tree.add(topic, message)
        elif (info := Info.of(message)).k[0] and info != infos[topic]:
            if not infos[topic].k[0]:  # Some drivers start before they have their calibration.
                infos[topic] = info
            elif not info.resembles(infos[topic]):
                raise InputError(
                    f"{topic}: the calibration changes at {stamp_ns(message) / 1e9:.3f} s; cut the bag there"
                )
    return tree, infos


def _camera_frame(bag: Bag, tree: Tree, pair: CameraTopics, infos: dict[str, Info]) -> str:
    frame = infos[pair.info].frame
    return frame if frame in tree.frames else frame_id(bag.first(pair.image)) or frame


def _camera(
    bag: Bag, tree: Tree, base: str, name: str, pair: CameraTopics, infos: dict[str, Info], choices: Choices
) -> tuple[Camera, _Stream]:
    """In the base frame."""
    rectified = is_rectified(pair.image) if choices.rectified == "auto" else choices.rectified == "yes"
    frame = frame_id(bag.first(pair.image))
    with blame(pair.image):
        values, layout = next(_readable(pixels, bag, pair.image))
        bits = 8 if values.itemsize == 1 else used_bits(each for each, _ in _readable(pixels, bag, pair.image))
        height, width, _ = to_rgb(values, layout, bits).shape
        mount, body = optical_mount(tree, base, _camera_frame(bag, tree, pair, infos))
    with blame(pair.info):
        info, neighbours = infos[pair.info], (invert(mount) @ pose for pose in tree.fixed_to(base).values())
        mount = mount @ frame_from_camera(info, infos.values(), neighbours, rectified=rectified)
        camera = calibrated(info, (width, height), mount, rectified=rectified, resized=choices.resized)
    traits = [f"{width}×{height}", "rectified" if rectified else camera.lens.model if camera.lens else "pinhole"]
    traits += [f"{bits} bits"] * (values.itemsize > 1) + ["its frame taken as x forward, z up"] * int(body)
    store = partial(store_image, size=(width, height), bits=bits, copy=values.itemsize == 1)
    return camera, _Stream(f"Camera {name} ({', '.join(traits)})", f"images/{name}", store, frame)


def _readable(read: Callable[[Message], Content], bag: Bag, topic: str) -> Iterator[Content]:
    """Samples of a topic, of which some may be damaged but not all."""
    errors, found = [], False
    for message in bag.samples(topic, _SAMPLES):
        try:
            yield read(message)
            found = True
        except InputError as error:
            errors.append(error)
    if not found:
        raise errors[0]


def _choose_lidar(bag: Bag, tree: Tree, base: str, wanted: str | None) -> str | None:
    clouds = bag.topics(CLOUD)
    if (wanted or "").lower() == "none" or not (wanted or clouds):
        return None
    # Maps and registered clouds lie in a world frame.
    mounted = [topic for topic in clouds if tree.fixed_chain(base, frame_id(bag.first(topic))) is not None]
    return choose(clouds if wanted else mounted or clouds, wanted, "PointCloud2 topic", "--lidar TOPIC|none")


def _copy(bag: Bag, streams: dict[str, _Stream], motion: Motion, folder: Path, report: Report) -> None:
    total = sum(bag.counts[topic] for topic in streams)

    def wanted() -> Iterator[tuple[_Stream, Message]]:
        done = 0
        for topic, message in bag.messages({*streams, *motion.topics}):
            if topic not in streams:
                motion.add(topic, message)
                continue
            stream, time_ns, done = streams[topic], stamp_ns(message), done + 1
            report(_SURVEY_SHARE + (1 - _SURVEY_SHARE) * done / total, topic)
            if frame_id(message) != stream.frame:
                raise InputError(
                    f"{topic}: mixes frames {stream.frame} and {frame_id(message)}; give each its own topic"
                )
            if time_ns < 0 or not motion.covers(time_ns):
                stream.skipped["no pose at its stamp"] += 1
            elif stream.recent_ns and time_ns < stream.recent_ns[-1] - _MAX_DISORDER_NS:
                raise InputError(
                    f"{topic}: its stamps go back from {stream.recent_ns[-1] / 1e9:.3f} to {time_ns / 1e9:.3f} s, "
                    "as when a simulator restarts or a replay loops; cut the bag there"
                )
            elif time_ns in stream.recent_ns:
                stream.skipped["its stamp repeats"] += 1
            else:
                stream.recent_ns.append(time_ns)
                yield stream, message

    def store(job: tuple[_Stream, Message]) -> tuple[_Stream, int, str]:
        stream, message = job
        try:
            stream.store(message, folder / stream.folder / str(stamp_ns(message)))
        except InputError as error:
            return stream, 0, str(error)
        return stream, stamp_ns(message), ""

    for stream, time_ns, fault in ahead(store, wanted()):
        if fault:
            stream.skipped[fault] += 1
        else:
            stream.written_ns.append(time_ns)
    for topic, stream in streams.items():
        if len(stream.written_ns) < min(2, bag.counts[topic]) <= stream.skipped.total():
            stamp_s, cause = stamp_ns(bag.first(topic)) / 1e9, stream.skipped.most_common(1)[0][0]
            span = f", and the poses' run from {motion.first_ns / 1e9:.3f} to {motion.last_ns / 1e9:.3f} s"
            raise InputError(
                f"{topic}: its messages cannot be used ({cause}). Their stamps start at {stamp_s:.3f} s"
                f"{span * bool(motion.first_ns)}; stamp all headers on one clock, or leave the topic out"
            )
