"""Which frame is the vehicle's, where the ground lies under it, and how it moves."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int64
from scipy.spatial.transform import Rotation

from occstream.bags import Choices
from occstream.bags.reading import ODOMETRY, OLD_TF, TF, Bag, Message
from occstream.bags.topics import choose
from occstream.bags.transforms import Chain, Link, Tree, compose, transforms
from occstream.data.poses import POSE_COLUMNS
from occstream.data.writing import write_table
from occstream.errors import InputError
from occstream.geometry.ground_plane import find_ground
from occstream.geometry.poses import MAX_EXTRAPOLATION_NS, Pose

_ON_THE_GROUND_M = 0.05


def _named(frames: Iterable[str], name: str) -> list[str]:
    return [frame for frame in frames if frame.rsplit("/", 1)[-1] == name]


def base_frame(tree: Tree, camera_frame: str, wanted: str | None) -> str:
    if wanted:
        return choose(tree.frames, wanted, "frame", "--base-frame")
    fixed = [frame for frame in tree.frames if tree.fixed_chain(camera_frame, frame) is not None]
    # A base that the camera is not fixed to comes last, so that its mounting names the faulty link.
    usual = (_named(frames, name) for frames in (fixed, tree.frames) for name in ("base_footprint", "base_link"))
    if found := next(filter(None, usual), None):
        return choose(found, None, "base frame", "--base-frame")
    if not tree.frames:
        raise InputError("has no transforms, so the cameras' places are unknown; record /tf and /tf_static too")
    raise InputError(f"has no frame base_link; give the vehicle's with --base-frame: {', '.join(fixed or tree.frames)}")


def base_height(
    tree: Tree,
    base: str,
    cameras: Mapping[str, Pose],
    sweeps: Iterable[Float[np.ndarray, "n 3"]],
    base_from_lidar: Pose,
    given: float | None,
) -> tuple[float, str]:
    """How far the base lies above the ground, and how that is known."""
    if given is not None:
        if not abs(given) < 10:
            raise InputError(f"--base-height is {given:g}; give metres, less than 10")
        return given, "as given"
    if _named([base], "base_footprint"):
        return 0.0, "by its name"
    fixed = tree.fixed_to(base)
    for footprint in _named(fixed, "base_footprint"):
        return -fixed[footprint][2, 3], f"as {footprint} shows"
    if ground := find_ground(sweeps, base_from_lidar):
        return round(-ground.height, 3) * (abs(ground.height) > _ON_THE_GROUND_M), "measured in the LiDAR's sweeps"
    raised = {f"camera {name}": pose for name, pose in cameras.items()}
    raised |= {f"the axle of {frame}": pose for frame, pose in fixed.items() if "wheel" in frame.lower()}
    for name in (name for name, pose in raised.items() if pose[2, 3] < _ON_THE_GROUND_M):
        raise InputError(
            f"{base} does not lie on the ground, since {name} is at z = {raised[name][2, 3]:.2f} m in it; "
            "give its height above the ground with --base-height METRES"
        )
    return 0.0, "assumed, since nothing in the bag shows the ground: if not, give --base-height"


class Motion:
    """World from base, gathered while the bag is read."""

    def __init__(self, bag: Bag, tree: Tree, base: str, choices: Choices) -> None:
        if choices.odometry and choices.world_frame:
            raise InputError("odometry has its own world frame; give --odometry or --world-frame, not both")
        worlds = _worlds(tree, base)
        if choices.odometry or (not choices.world_frame and not worlds and bag.topics(ODOMETRY)):
            topic = choose(bag.topics(ODOMETRY), choices.odometry, "Odometry topic", "--odometry")
            self._chain, self.topics = _odometry_chain(tree, topic, base), [topic]
            self.source = f"{base} in {self._chain[0][0].parent}, from {topic}"
        else:
            worlds = worlds or _worlds(tree, base, standing=True)
            if not worlds and not choices.world_frame:
                raise InputError(
                    f"has no poses of {base}, in /tf or as odometry; record one. "
                    f"If the rig stands still, give --world-frame {base}"
                )
            world = choose(
                tree.frames if choices.world_frame else worlds, choices.world_frame, "frame", "--world-frame"
            )
            if (chain := tree.chain(world, base)) is None:
                raise InputError(f"no transform leads from {world!r} to {base!r}; choose another --world-frame")
            self._chain, self.topics, self.source = chain, bag.topics(TF, OLD_TF), f"{base} in {world}, from /tf"
        self._moving = {link.key: link for link, _ in self._chain if link.moves}
        self.first_ns = max((link.first_ns for link in self._moving.values()), default=0)
        self.last_ns = min((link.last_ns for link in self._moving.values()), default=2**63 - 1)
        if self.first_ns >= self.last_ns:
            raise InputError(f"the stamps of the poses ({self.source}) span no time; stamp them all on one clock")

    def covers(self, time_ns: int) -> bool:
        return self.first_ns - MAX_EXTRAPOLATION_NS <= time_ns <= self.last_ns + MAX_EXTRAPOLATION_NS

    def add(self, topic: str, message: Message) -> None:
        for key, time_ns, value in transforms(topic, message):
            if link := self._moving.get(key):
                link.times_ns.append(time_ns)
                link.values.extend(value)

    def write(self, path: Path, base_from_ego: Pose, sensed_ns: Int64[np.ndarray, " n"]) -> int:
        """A rig that stands still gets a pose at each of `sensed_ns`. Returns the number of poses."""
        if self._moving:
            times = np.unique(np.concatenate([link.times_ns for link in self._moving.values()]))
            times = times[(times >= self.first_ns) & (times <= self.last_ns)]
        else:
            times = np.unique(sensed_ns)
        poses = compose(self._chain, times) @ base_from_ego
        turns = Rotation.from_matrix(poses[:, :3, :3]).as_quat(canonical=True, scalar_first=True)
        rows = zip(times, np.column_stack([poses[:, :3, 3], turns]).round(8), strict=True)
        write_table(path, POSE_COLUMNS, ([time, *row.tolist()] for time, row in rows))
        return len(times)


def _worlds(tree: Tree, base: str, *, standing: bool = False) -> list[str]:
    """The frames above the base in which it moves, or with `standing` is published as if it might."""
    above: list[Link] = []
    frames = [base]
    for frame in frames:
        links = [link for link in tree.links.values() if link.child == frame and not link.odometry]
        above += links
        frames += {link.parent for link in links} - set(frames)
    worlds = {link.parent for link in above if (not link.static if standing else link.moves)}
    # By REP 105 odom is smooth, while map jumps, which would tear the memory from the images.
    odom = [frame for frame in _named(frames, "odom") if tree.chain(frame, base, lambda link: link.static) is None]
    return odom or sorted(worlds)


def _odometry_chain(tree: Tree, topic: str, base: str) -> Chain:
    links = [link for link in tree.links.values() if link.odometry == topic]
    if len(links) != 1:
        cause = "mixes several frames" if links else "holds no valid pose"
        raise InputError(f"{topic}: {cause}; choose another --odometry, or a --world-frame of /tf")
    child = links[0].child or base
    tree.mount(base, child)  # Says why, if it is not fixed to the base.
    return [(links[0], True), *(tree.fixed_chain(child, base) or [])]
