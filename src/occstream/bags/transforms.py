"""A bag's frames and the links between them, from /tf, /tf_static and odometry."""

import math
from array import array
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Float64, Int64
from scipy.spatial.transform import Rotation, Slerp

from occstream.bags.reading import ODOMETRY, Message, frame_id, stamp_ns
from occstream.errors import InputError
from occstream.geometry.poses import Pose, invert, rigid

# A link that stays within these counts as fixed. The second is in quaternion units: about 0.2°.
_STILL_M, _STILL_TURN = 0.005, 0.002

_Value = tuple[float, ...]  # x, y, z, qx, qy, qz, qw
_Key = tuple[str, str, str]  # The odometry topic (empty for tf), the parent and the child.


@dataclass(eq=False)
class Link:
    odometry: str
    parent: str
    child: str
    value: _Value
    first_ns: int
    last_ns: int
    static: bool = False
    moves: bool = False
    # Filled only for the links that carry the vehicle's pose.
    times_ns: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def key(self) -> _Key:
        return self.odometry, self.parent, self.child

    @property
    def pose(self) -> Pose:
        return rigid(Rotation.from_quat(self.value[3:]).as_matrix(), self.value[:3])

    def poses(self, times_ns: Int64[np.ndarray, " n"]) -> Float64[np.ndarray, "n 4 4"]:
        own, rows = np.unique(self.times_ns, return_index=True)
        values, known, wanted = np.reshape(self.values, (-1, 7))[rows], own - own[0], times_ns - own[0]
        poses = np.tile(np.eye(4), (len(times_ns), 1, 1))
        poses[:, :3, :3] = Slerp(known, Rotation.from_quat(values[:, 3:]))(wanted).as_matrix()
        poses[:, :3, 3] = np.column_stack([np.interp(wanted, known, axis) for axis in values.T[:3]])
        return poses


Chain = list[tuple[Link, bool]]  # Each link, and whether it is walked from its parent to its child.


def transforms(topic: str, message: Message) -> Iterator[tuple[_Key, int, _Value]]:
    """As in tf2, those that are not finite or whose quaternion is no rotation are passed over."""
    if message.__msgtype__ == ODOMETRY:
        entries = [(topic, message, message.pose.pose.position, message.pose.pose.orientation)]
    else:
        entries = [("", each, each.transform.translation, each.transform.rotation) for each in message.transforms]
    for odometry, each, shift, turn in entries:
        value = shift.x, shift.y, shift.z, turn.x, turn.y, turn.z, turn.w
        if math.isfinite(sum(value)) and abs(math.hypot(*value[3:]) - 1) < 0.02:
            yield (odometry, frame_id(each), each.child_frame_id.lstrip("/")), stamp_ns(each), value


class Tree:
    """It keeps one value for each link, however long the bag."""

    def __init__(self) -> None:
        self.links: dict[_Key, Link] = {}

    @property
    def frames(self) -> list[str]:
        return sorted({frame for _, *ends in self.links for frame in ends if frame})

    def add(self, topic: str, message: Message) -> None:
        static = topic.endswith("tf_static")
        for key, time_ns, value in transforms(topic, message):
            link = self.links.get(key)
            if static or link is None:  # The latest static transform holds for all time.
                self.links[key] = Link(*key, value, time_ns, time_ns, static)
            elif not link.static:
                link.first_ns, link.last_ns = min(link.first_ns, time_ns), max(link.last_ns, time_ns)
                link.moves = link.moves or _differ(link.value, value)

    def chain(self, start: str, end: str, usable: Callable[[Link], bool] = lambda link: True) -> Chain | None:
        """The shortest way through tf's links."""
        ways: dict[str, list[tuple[str, Link, bool]]] = {}
        for link in self.links.values():
            if not link.odometry and usable(link):
                ways.setdefault(link.parent, []).append((link.child, link, True))
                ways.setdefault(link.child, []).append((link.parent, link, False))
        chains: dict[str, Chain] = {start: []}
        queue = deque([start])
        while queue and end not in chains:
            here = queue.popleft()
            for there, link, forward in ways.get(here, ()):
                if there not in chains:
                    chains[there] = [*chains[here], (link, forward)]
                    queue.append(there)
        return chains.get(end)

    def fixed_chain(self, start: str, end: str) -> Chain | None:
        return self.chain(start, end, lambda link: not link.moves)

    def mount(self, base: str, frame: str) -> Pose:
        """Base from frame."""
        if (chain := self.fixed_chain(base, frame)) is not None:
            return np.asarray(compose(chain, np.zeros(1, np.int64))[0])
        for link in (link for link, _ in self.chain(base, frame) or [] if link.moves):
            raise InputError(f"frame {frame!r} is not fixed to {base!r}: {link.parent} → {link.child} moves")
        raise InputError(
            f"no transform leads from {base!r} to frame {frame!r}; the frames are {', '.join(self.frames) or 'none'}. "
            "Record /tf_static too"
        )

    def fixed_to(self, base: str) -> dict[str, Pose]:
        return {frame: self.mount(base, frame) for frame in self.frames if self.fixed_chain(base, frame) is not None}


def compose(chain: Chain, times_ns: Int64[np.ndarray, " n"]) -> Float64[np.ndarray, "n 4 4"]:
    """The chain's start from its end."""
    poses = np.tile(np.eye(4), (len(times_ns), 1, 1))
    for link, forward in chain:
        if link.moves:
            poses = poses @ (link.poses(times_ns) if forward else np.linalg.inv(link.poses(times_ns)))
        else:
            poses = poses @ (link.pose if forward else invert(link.pose))
    return poses


def _differ(first: _Value, second: _Value) -> bool:
    turn = min(math.dist(first[3:], second[3:]), math.dist(first[3:], [-part for part in second[3:]]))
    return turn > _STILL_TURN or math.dist(first[:3], second[:3]) > _STILL_M
