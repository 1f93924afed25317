"""Roads and the ground they lie on."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from occstream.data.classes import OCC3D_NUSCENES
from occstream.jit import inlined, serial

ROAD, SIDEWALK, TERRAIN = map(OCC3D_NUSCENES.names.index, ("driveable_surface", "sidewalk", "terrain"))
KERB_M, LANE_M, PLOT_M = 0.14, 3.4, 22.0
PLOTS = 64


class Road(NamedTuple):
    """An arc. A place on it is (along, across), with across positive to the left."""

    x: float
    y: float
    cosine: float
    sine: float
    curvature: float
    lanes: float  # In each direction.
    half_width: float  # From the centre line to the kerb.
    walk_width: float

    def pose(self, along: np.ndarray | float, across: np.ndarray | float) -> Float[np.ndarray, "*n 3"]:
        """World x, y and heading."""
        turn = self.curvature * along
        ahead = along * np.sinc(turn / np.pi) - across * np.sin(turn)
        left = along * np.sin(turn / 2) * np.sinc(turn / 2 / np.pi) + across * np.cos(turn)
        x, y = self.x + ahead * self.cosine - left * self.sine, self.y + ahead * self.sine + left * self.cosine
        return np.stack([x, y, turn + np.arctan2(self.sine, self.cosine) + 0 * x], axis=-1)


class Ground(NamedTuple):
    roads: Float[np.ndarray, "roads 8"]
    plots: np.ndarray  # The class of the land behind the sidewalks: [road, side, plot].
    relief: Float[np.ndarray, "5"]  # Height is this times (x, y, x², xy, y²).


@inlined
def height(relief: np.ndarray, x: float, y: float) -> float:
    return x * (relief[0] + relief[2] * x + relief[3] * y) + y * (relief[1] + relief[4] * y)


@inlined
def gradient(relief: np.ndarray, x: float, y: float) -> tuple[float, float]:
    return relief[0] + 2 * relief[2] * x + relief[3] * y, relief[1] + relief[3] * x + 2 * relief[4] * y


@inlined
def road_place(roads: np.ndarray, road: int, x: float, y: float) -> tuple[float, float]:
    x, y, bend = x - roads[road, 0], y - roads[road, 1], roads[road, 4]
    ahead, left = x * roads[road, 2] + y * roads[road, 3], y * roads[road, 2] - x * roads[road, 3]
    if bend == 0:
        return ahead, left
    sine, cosine = bend * ahead, 1 - bend * left
    return np.arctan2(sine, cosine) / bend, (1 - np.sqrt(sine * sine + cosine * cosine)) / bend


@serial
def zone(roads: np.ndarray, plots: np.ndarray, x: float, y: float) -> tuple[int, int, float, float, float]:
    """The class of the ground; the nearest road and the place on it; and the distance to the next nearest kerb."""
    nearest, along, across, gap, next_gap = 0, 0.0, 0.0, np.inf, np.inf
    for road in range(len(roads)):
        this_along, this_across = road_place(roads, road, x, y)
        this_gap = abs(this_across) - roads[road, 6]
        next_gap = min(next_gap, max(gap, this_gap))
        if this_gap < gap:
            nearest, along, across, gap = road, this_along, this_across, this_gap
    if gap < roads[nearest, 7]:
        return ROAD if gap < 0 else SIDEWALK, nearest, along, across, next_gap
    return plots[nearest, int(across > 0), int(np.floor(along / PLOT_M)) % PLOTS], nearest, along, across, next_gap


@serial
def survey(roads: np.ndarray, plots: np.ndarray, relief: np.ndarray, places: np.ndarray) -> np.ndarray:
    """For each (x, y): the class, the height with its kerb, the slope in x and y, and the distance beyond any kerb."""
    rows = np.empty((len(places), 5))
    for index in range(len(places)):
        x, y = places[index, 0], places[index, 1]
        kind, road, _, across, _ = zone(roads, plots, x, y)
        rows[index, 0], rows[index, 1] = kind, height(relief, x, y) + KERB_M * (kind != ROAD)
        rows[index, 2], rows[index, 3] = gradient(relief, x, y)
        rows[index, 4] = abs(across) - roads[road, 6]
    return rows


@inlined
def reach_ground(relief: np.ndarray, origin: np.ndarray, x: float, y: float, z: float, lift: float) -> float:
    """How far a ray goes before it meets the ground raised by `lift`."""
    slope_x, slope_y = gradient(relief, origin[0], origin[1])
    above = origin[2] - height(relief, origin[0], origin[1]) - lift
    closing, bending = slope_x * x + slope_y * y - z, relief[2] * x * x + relief[3] * x * y + relief[4] * y * y
    discriminant = closing * closing + 4 * bending * above
    if discriminant < 0 or closing + np.sqrt(discriminant) <= 0:
        return np.inf
    return 2 * above / (closing + np.sqrt(discriminant))


def random_ground(random: np.random.Generator, reach_m: float, junctions: list[float]) -> Ground:
    """The main road runs through the origin for `reach_m` each way, crossed at the given places along it."""

    def road(x: float, y: float, heading: float, curvature: float, lanes: int) -> Road:
        half_width = lanes * LANE_M + random.choice([1.5, 3.6], p=[0.2, 0.8])  # Room for cyclists, and for parking.
        return Road(x, y, np.cos(heading), np.sin(heading), curvature, lanes, half_width, random.uniform(2, 5))

    sharpest = min(1 / 70, 2.2 / reach_m)  # The road must not close on itself.
    curvature = random.choice([0, 0, -1, 1]) * random.uniform(0.3, 1) * sharpest
    roads = [road(0, 0, random.uniform(-np.pi, np.pi), curvature, int(random.integers(1, 3)))]
    for x, y, heading in roads[0].pose(np.array(junctions), 0.0):
        roads.append(road(x, y, heading + np.pi / 2 + random.uniform(-0.2, 0.2), 0, 1))
    plots = random.choice([TERRAIN, SIDEWALK, ROAD], (len(roads), 2, PLOTS), p=random.dirichlet([3, 1.5, 1.5]))
    bend = min(3e-4, 0.04 / reach_m) * random.choice([0.1, 0.4, 1])
    relief = np.concatenate([random.uniform(-0.04, 0.04, 2), random.uniform(-bend, bend, 3)])
    return Ground(np.array(roads, dtype=np.float64), plots, relief)
