"""One pass over a scene, which tallies everything that is scored."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Float64, Int64

from occstream.data.predictions import PredictionFolder
from occstream.data.scene import Scene
from occstream.geometry.grid import Grid
from occstream.geometry.poses import invert, transform
from occstream.metrics.history import HORIZON_S, History
from occstream.metrics.overlaps import Comparison, Overlaps, Voxels, merge
from occstream.metrics.pq import pq_tally
from occstream.metrics.protocols import Protocol
from occstream.metrics.ray_iou import choose_origins, ray_tally
from occstream.metrics.stq import stq_tally, tube_tally
from occstream.metrics.switches import SwitchCounter, Switched, worst
from occstream.metrics.tallies import Tally, plus
from occstream.threads import ahead

_RANGE_EDGES_M, _AGE_EDGES_S = (10, 20, 40), (1, 2, 5)
RANGES = (*(f"{low}-{high} m" for low, high in pairwise((0, *_RANGE_EDGES_M))), f"over {_RANGE_EDGES_M[-1]} m")
AGES = tuple(f"{low}-{high} s" for low, high in pairwise((0, *_AGE_EDGES_S, HORIZON_S)))
_NUSCENES_LIDAR_M = (0.9858, 0.0, 1.8402)


@dataclass(frozen=True)
class SceneTally:
    """Plain data, as it goes to other processes and into the JSON file."""

    name: str
    frames: int
    id_switches: int
    id_matches: int
    worst_switches: list[Switched]
    tallies: dict[str, dict[str, list[float]]]  # By region, and under `rays` and `flicker`.


class _Region:
    """Some of each frame's voxels, scored as if there were no others."""

    def __init__(self, protocol: Protocol) -> None:
        self._protocol, self._scene = protocol, merge([])
        self._frames: Tally = {}

    def add(self, frame: Overlaps) -> None:
        self._scene = merge([self._scene, frame])
        if len(frame) or not self._frames:
            tally = tube_tally(frame, self._protocol, "frame_") | pq_tally(frame, self._protocol.is_thing)
            self._frames = plus(self._frames, tally)

    def tally(self) -> Tally:
        return stq_tally(self._scene, self._protocol) | self._frames


def tally_scene(
    scene: Scene, folder: PredictionFolder, protocol: Protocol, *, with_poses: bool, on_frame: Callable[[], None]
) -> SceneTally:
    grid, classes = scene.grid, scene.classes
    poses = [scene.world_from_ego(index) for index in range(len(scene))] if with_poses else []
    lidar_path = np.array([transform(pose, _lidar_position(scene)) for pose in poses])

    def read(index: int) -> tuple[Comparison, Tally]:
        labels, (semantics, instances) = (
            scene.labels(index, with_lidar_mask=False),
            folder.voxels(scene, index, grid, classes),
        )
        frame = Comparison(labels, semantics, instances, classes.free)
        if not with_poses:
            return frame, {}
        origins = choose_origins(transform(invert(poses[index]), lidar_path), grid)
        return frame, ray_tally(labels.semantics, semantics, origins, grid, classes.free)

    regions = {name: _Region(protocol) for name in ("visible", *RANGES, *("hidden", *AGES) * with_poses)}
    history, switches, column_ranges = History(grid, classes), SwitchCounter(scene.name, classes), _column_ranges(grid)
    others: dict[str, Tally] = {}

    def add(frame: Comparison, voxels: Voxels, whole: str, parts: tuple[str, ...], part_of: np.ndarray) -> Overlaps:
        tables = [frame.overlaps(voxels[part_of == part]) for part in range(len(parts))]
        for name, table in zip((*parts, whole), (*tables, merged := merge(tables)), strict=True):
            regions[name].add(table)
        return merged

    for index, (frame, rays) in enumerate(ahead(read, range(len(scene)))):
        visible = frame.counted(frame.visible)
        overlaps = add(frame, visible, "visible", RANGES, column_ranges[visible // grid.shape[2]])
        switches.add(overlaps, scene.frame_name(index))
        if with_poses:
            hidden, ages_s, flicker = history.step(frame, visible, int(scene.timestamps_ns[index]), poses[index])
            # Rounded, so that a clock's jitter does not scatter frames of one age over two bins.
            add(frame, hidden, "hidden", AGES, np.searchsorted(_AGE_EDGES_S, ages_s.round(1)))
            others = {name: plus(others.get(name, {}), new) for name, new in (("rays", rays), ("flicker", flicker))}
        on_frame()

    tallies = {name: region.tally() for name, region in regions.items()} | others
    return SceneTally(
        name=scene.name,
        frames=len(scene),
        id_switches=sum(record.switches for record in switches.switched.values()),
        id_matches=switches.matches,
        worst_switches=worst(switches.switched.values()),
        tallies={part: {name: counts.tolist() for name, counts in tally.items()} for part, tally in tallies.items()},
    )


def _column_ranges(grid: Grid) -> Int64[np.ndarray, " columns"]:
    centres = grid.flat_centres(np.arange(0, np.prod(grid.shape), grid.shape[2]))
    return np.searchsorted(_RANGE_EDGES_M, np.hypot(centres[:, 0], centres[:, 1]))


def _lidar_position(scene: Scene) -> Float64[np.ndarray, "3"]:
    """Data that give no mounting have the LiDAR at the ego origin, where every ray would start inside the road."""
    mounted = scene.ego_from_lidar[:3, 3]
    return mounted if mounted.any() else np.array(_NUSCENES_LIDAR_M)
