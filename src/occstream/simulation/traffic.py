"""How the ego vehicle and the others move. A path is x, y and heading at each tick of the world's clock."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from occstream.simulation import shapes
from occstream.simulation.ground import LANE_M, Road
from occstream.simulation.shapes import Random, Shape

Path = Float[np.ndarray, "#ticks 3"]
Clock = Float[np.ndarray, " ticks"]

SIGHT_M = 70.0
_TURN_M = 9.0


def smooth_step(values: np.ndarray) -> np.ndarray:
    clipped = values.clip(0, 1)
    return clipped * clipped * (3 - 2 * clipped)


def distances(random: Random, clock: Clock, speed: float, stop_chance: float) -> Clock:
    """Metres driven since the first tick, at a speed that drifts and now and then falls to a stop."""
    speeds = speed * (1 + 0.15 * np.sin(clock / random.uniform(2, 5) + random.uniform(0, 7)))
    for period in np.arange(0, clock[-1], 20):
        if random.random() < stop_chance:
            middle, wait = period + random.uniform(0, 10), random.uniform(1, 4)
            speeds *= smooth_step((abs(clock - middle) - wait / 2) / (1 + speed / 2))
    return np.cumsum(speeds * np.gradient(clock))


def along_lane(road: Road, along: Clock | float, across: Clock | float, direction: float) -> Path:
    return np.atleast_2d(road.pose(along, across)) + np.array([0, 0, np.pi * (direction < 0)])


def ego_path(random: Random, roads: list[Road], along: Clock, turn_at: float | None) -> Path:
    """In a lane of the main road, and from `turn_at` on in one of the first side street."""
    main, side = roads[0], random.choice([-1, 1])
    lane = -(random.integers(int(main.lanes)) + 0.5) * LANE_M + random.uniform(-0.3, 0.3)
    path = along_lane(main, along, lane, 1)
    if turn_at is None:
        return path
    corner = turn_at + side * LANE_M / 2
    ahead = np.arange(along[0] - 1, along[-1] + 3 * _TURN_M, 0.25)
    before, after = main.pose(ahead, lane), roads[1].pose(lane + side * (ahead - corner), -side * LANE_M / 2)
    corners = np.where((ahead < corner)[:, None], before, after)[:, :2]
    window = np.hanning(int(2 * _TURN_M / 0.25) + 1)
    padded = np.pad(corners, ((len(window) // 2,) * 2, (0, 0)), "reflect", reflect_type="odd")
    x, y = (np.convolve(column, window / window.sum(), "valid") for column in padded.T)
    heading = np.unwrap(np.arctan2(np.gradient(y), np.gradient(x)))
    driven = ahead[0] + np.concatenate([[0], np.hypot(np.diff(x), np.diff(y)).cumsum()])
    return np.stack([np.interp(along, driven, values) for values in (x, y, heading)], axis=-1)


def vehicle(random: Random, large_share: float) -> Shape:
    if random.random() > large_share:
        return shapes.car(random)
    return shapes.bus(random) if random.random() < 0.45 else shapes.truck(random)


def movers(
    random: Random, road: Road, span: tuple[float, float], clock: Clock, ego_driven: Clock | None
) -> Iterator[tuple[Shape, Path]]:
    """Candidates: the caller drops those that would collide. A lane keeps one pace, the ego's if it is given."""
    for side in (-1, 1):
        for lane in range(int(road.lanes)):
            driven = distances(random, clock, random.uniform(3, 12), 0.3)
            if side < 0 and ego_driven is not None:
                driven = ego_driven if road.lanes == 1 else ego_driven * random.uniform(0.75, 1.25)
            start, end = span[0] - driven[-1] * (side < 0), span[1] + driven[-1] * (side > 0)
            for place in spaced(random, start, end, 9, random.uniform(25, 70)):
                across = side * (lane + 0.5) * LANE_M + random.uniform(-0.3, 0.3)
                yield vehicle(random, 0.25), along_lane(road, place - side * driven, across, -side)
        speed = random.uniform(2.5, 6)
        for place in spaced(random, *span, 8, 70):
            across = side * (road.lanes * LANE_M + 0.45)
            yield shapes.cyclist(random), along_lane(road, place - side * speed * (clock - clock.mean()), across, -side)
        for place in spaced(random, *span, 1.5, random.uniform(20, 60)):
            pace = random.choice([-1, -1, 0, 1, 1]) * random.uniform(0.9, 1.7)
            across = side * (road.half_width + random.uniform(1.2, road.walk_width - 0.3))
            yield shapes.pedestrian(random), along_lane(road, place + pace * clock, across, pace)
        for place in spaced(random, *span, 10, 110):
            across = side * (1.4 * (clock - random.uniform(0, clock[-1]))).clip(
                -road.half_width - 1, road.half_width + 1
            )
            yield shapes.pedestrian(random), road.pose(place, across) + np.array([0, 0, side * np.pi / 2])


def leaving(random: Random, road: Road, place: float, side: float, clock: Clock) -> Path:
    """A parked car pulls out and drives off."""
    since = (clock - random.uniform(0.1, 0.7) * clock[-1]).clip(min=0)
    driven = np.where(since < 5, 0.8 * since**2, 8 * since - 20)

    def at(metres: Clock) -> Path:
        parked, lane = road.half_width - 1.1, (road.lanes - 0.5) * LANE_M
        return road.pose(place - side * metres, side * (parked + (lane - parked) * smooth_step(metres / 7)))

    path, onward = at(driven), at(driven + 0.1)
    path[:, 2] = np.unwrap(np.arctan2(*(onward - path)[:, 1::-1].T))
    return path


def spaced(random: Random, start: float, end: float, least: float, most: float) -> Iterator[float]:
    place = start + random.uniform(0, most)
    while place < end:
        yield place
        place += random.uniform(least, most)
