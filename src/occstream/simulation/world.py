"""A world: ground, objects and their motion, drawn from a random generator."""

from itertools import chain

import numpy as np
from jaxtyping import Float

from occstream.data.boxes import Boxes
from occstream.data.classes import OCC3D_NUSCENES
from occstream.geometry.poses import Pose, rigid
from occstream.jit import serial
from occstream.simulation import roadside, traffic
from occstream.simulation.ground import Road, gradient, height, random_ground, survey
from occstream.simulation.shapes import Random, Shape
from occstream.simulation.traffic import SIGHT_M, Path
from occstream.simulation.wild import clutter

TICK_S = 0.25
_EGO_SIZE = (7.5, 2.4)  # With room to spare.
_PITCH_PER_ACCELERATION = 0.003


class World:
    def __init__(self, random: Random, duration_s: float, wild: bool = False) -> None:
        self.clock = clock = np.arange(-2, duration_s / TICK_S + 3) * TICK_S
        turning = random.random() < 0.3
        driven = traffic.distances(random, clock, random.uniform(3, 7 if turning else 12), 0.4)
        along, reach = driven - driven[-1] / 2, driven[-1] / 2 + SIGHT_M
        junctions = [random.uniform(0.6 * along[0], 0.6 * along[-1])] if turning else []
        junctions += [place for place in traffic.spaced(random, -reach, reach, 70, 200) if not turning][:8]
        self.ground = random_ground(random, reach, junctions)
        roads = [Road(*row) for row in self.ground.roads]
        self._ego = traffic.ego_path(random, roads, along, junctions[0] if turning else None)
        sway = 0.002 * np.sin(np.outer(driven, random.uniform(0.3, 0.9, 2)) + random.uniform(0, 7, 2))
        self._tilt = sway + np.outer(np.gradient(np.gradient(driven, clock), clock), (_PITCH_PER_ACCELERATION, 0))

        spans = [(-reach, reach)] + [(-(far := SIGHT_M + turning * driven[-1] * 0.8), far)] * len(junctions)
        candidates = chain(
            *(clutter(random, road, span) for road, span in zip(roads, spans, strict=True) if wild),
            *(roadside.landscape(random, *each) for each in zip(roads, self.ground.plots, spans, strict=True)),
            *(roadside.kerbside(random, road, span, clock) for road, span in zip(roads, spans, strict=True)),
            traffic.movers(random, roads[0], spans[0], clock, driven),
            *(traffic.movers(random, road, span, clock, None) for road, span in zip(roads[1:], spans[1:], strict=True)),
        )
        self.shapes, self._paths = self._admit(list(candidates))
        self.kinds, self.sizes = np.array([s.kind for s in self.shapes]), np.array([s.size for s in self.shapes])
        things = OCC3D_NUSCENES.is_thing[self.kinds]
        self.ids = things.cumsum() * things
        self.parts = np.array([part for shape in self.shapes for part in shape.parts], dtype=np.float64)
        self.owners = np.repeat(np.arange(len(self.shapes)), [len(shape.parts) for shape in self.shapes])

    def world_from_ego(self, time_s: float) -> Pose:
        """The vehicle follows the slope, dips when it brakes and sways as it goes."""
        x, y, heading = self._between_ticks(self._ego, time_s)
        z, (slope_x, slope_y) = height(self.ground.relief, x, y), gradient(self.ground.relief, x, y)
        pitch, roll = self._between_ticks(self._tilt, time_s)
        cosine, sine = np.cos(heading), np.sin(heading)
        forward = np.array([cosine, sine, cosine * slope_x + sine * slope_y + pitch])
        up = np.cross(forward, [-sine, cosine, cosine * slope_y - sine * slope_x + roll])
        axes = np.column_stack([forward, np.cross(up, forward), up])
        return rigid(axes / np.linalg.norm(axes, axis=0), (x, y, z))

    def world_from_objects(self, time_s: float) -> Float[np.ndarray, "objects 3 4"]:
        """Objects stay upright, and are sheared to meet the slope."""
        places = self._between_ticks(self._paths, time_s)
        _, z, slope_x, slope_y, _ = survey(*self.ground, places).T
        cosine, sine, zero = np.cos(places[:, 2]), np.sin(places[:, 2]), np.zeros(len(places))
        rows = (
            (cosine, -sine, zero, places[:, 0]),
            (sine, cosine, zero, places[:, 1]),
            (cosine * slope_x + sine * slope_y, cosine * slope_y - sine * slope_x, zero + 1, z),
        )
        return np.array(rows).transpose(2, 0, 1)

    def boxes(self, time_s: float) -> Boxes:
        """Every thing, in the world frame."""
        poses = self.world_from_objects(time_s)
        centres = poses[:, :, 3] + self.sizes * (0, 0, 0.5)
        velocities = (
            self._between_ticks(self._paths, time_s + 0.1) - self._between_ticks(self._paths, time_s - 0.1)
        ) / 0.2
        yaws = np.arctan2(poses[:, 1, 0], poses[:, 0, 0])
        return Boxes(self.ids, self.kinds, centres, self.sizes, yaws, velocities * (1, 1, 0)).select(self.ids > 0)

    def _between_ticks(self, values: Float[np.ndarray, "*n ticks c"], time_s: float) -> Float[np.ndarray, "*n c"]:
        tick, share = divmod((time_s - self.clock[0]) / TICK_S, 1)
        return (1 - share) * values[..., int(tick), :] + share * values[..., int(tick) + 1, :]

    def _admit(self, candidates: list[tuple[Shape, Path]]) -> tuple[list[Shape], Float[np.ndarray, "objects ticks 3"]]:
        """Keep what blocks no road and never touches the ego vehicle or anything kept before it."""
        paths = np.stack(
            [np.broadcast_to(path, self._ego.shape) for path in (self._ego, *(path for _, path in candidates))]
        )
        halves = np.array([_EGO_SIZE, *(shape.size[:2] for shape, _ in candidates)]) / 2
        x, y, heading = paths[:, 0].T[..., None]
        along, across = (np.outer(halves[:, axis], signs) for axis, signs in enumerate(_OUTLINE))
        outline = np.stack(
            [
                x + along * np.cos(heading) - across * np.sin(heading),
                y + along * np.sin(heading) + across * np.cos(heading),
            ],
            -1,
        )
        off_road = (survey(*self.ground, outline.reshape(-1, 2))[:, 4].reshape(len(paths), -1) > 0.2).all(axis=1)
        kept = off_road | np.array([True, *(OCC3D_NUSCENES.is_thing[shape.kind] for shape, _ in candidates)])
        _drop_collisions(paths, halves, np.ptp(paths, axis=1).any(axis=1), kept)
        return [candidates[index][0] for index in np.flatnonzero(kept[1:])], paths[1:][kept[1:]]


_OUTLINE = np.array(np.meshgrid(np.linspace(-1, 1, 5), np.linspace(-1, 1, 3))).reshape(2, -1)


@serial
def _drop_collisions(paths: np.ndarray, halves: np.ndarray, moving: np.ndarray, kept: np.ndarray) -> None:
    for new in range(1, len(paths)):
        for old in range(new):
            if not (kept[new] and kept[old]):
                continue
            reach = halves[new, 0] + halves[new, 1] + halves[old, 0] + halves[old, 1]
            for tick in range(paths.shape[1] if moving[new] or moving[old] else 1):
                x, y = paths[new, tick, 0] - paths[old, tick, 0], paths[new, tick, 1] - paths[old, tick, 1]
                if abs(x) < reach and abs(y) < reach:
                    a, b = paths[new, tick, 2], paths[old, tick, 2]
                    if not (
                        _apart(x, y, a, b, halves[new], halves[old]) or _apart(x, y, b, a, halves[old], halves[new])
                    ):
                        kept[new] = False
                        break


@serial
def _apart(x: float, y: float, heading: float, other_heading: float, half: np.ndarray, other: np.ndarray) -> bool:
    """Whether one of a rectangle's own axes separates it from another rectangle at (x, y)."""
    cosine, sine = abs(np.cos(other_heading - heading)), abs(np.sin(other_heading - heading))
    along, across = x * np.cos(heading) + y * np.sin(heading), y * np.cos(heading) - x * np.sin(heading)
    return (
        abs(along) > half[0] + cosine * other[0] + sine * other[1]
        or abs(across) > half[1] + sine * other[0] + cosine * other[1]
    )
