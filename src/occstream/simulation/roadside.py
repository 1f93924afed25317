"""What stands along a road. These are candidates: the caller drops those that are in the way."""

from collections.abc import Iterator

import numpy as np

from occstream.simulation import shapes
from occstream.simulation.ground import LANE_M, PLOT_M, PLOTS, ROAD, TERRAIN, Road
from occstream.simulation.shapes import Random, Shape
from occstream.simulation.traffic import Clock, Path, along_lane, leaving, spaced, vehicle


def kerbside(random: Random, road: Road, span: tuple[float, float], clock: Clock) -> Iterator[tuple[Shape, Path]]:
    """Road works and parked vehicles."""
    for side in (-1, 1):
        for place in spaced(random, *span, 30, 130):
            across, make = side * (road.half_width - random.uniform(0.35, 0.9)), random.choice([0, 1])
            for step in range(random.integers(3, 7)):
                shape = shapes.cone(random) if make else shapes.barrier(random)
                yield shape, along_lane(road, place + 2.9 * step, across + random.uniform(-0.15, 0.15), 1)
        if road.half_width - road.lanes * LANE_M > 2:
            for place in spaced(random, *span, 5.4, random.uniform(7, 30)):
                across = side * (road.half_width - 1.1)
                if random.random() < 0.12:
                    yield shapes.car(random), leaving(random, road, place, side, clock)
                else:
                    yield (
                        vehicle(random, 0.12),
                        along_lane(road, place, across, -side) + random.normal(0, (0.1, 0.1, 0.03)),
                    )


def landscape(random: Random, road: Road, plots: np.ndarray, span: tuple[float, float]) -> Iterator[tuple[Shape, Path]]:
    """Poles and trees on the sidewalks, and what fills the plots behind them."""
    edge, built_up = road.half_width + road.walk_width, random.uniform(0.5, 1)
    for side in (-1, 1):
        for make, most in ((shapes.pole, 35), (shapes.tree, random.uniform(12, 90))):
            for place in spaced(random, *span, 7, most):
                yield make(random), along_lane(road, place, side * (road.half_width + 0.55), 1)
        for plot in range(int(span[0] // PLOT_M), int(span[1] // PLOT_M) + 1):
            middle, land = (plot + 0.5) * PLOT_M, plots[int(side > 0), plot % PLOTS]
            setback = random.uniform(14, 24) if land == ROAD else random.choice([1.2, random.uniform(2, 14)])
            if random.random() < built_up:
                length, depth = random.uniform(12, PLOT_M), random.uniform(8, 16)
                yield (
                    shapes.building(random, length, depth),
                    along_lane(road, middle, side * (edge + setback + depth / 2), 1),
                )
            if setback > 2 and random.random() < 0.45:
                make_border, length = shapes.wall if random.random() < 0.6 else shapes.hedge, random.uniform(6, 18)
                yield make_border(random, length), along_lane(road, middle, side * (edge + 1), 1)
            for _ in range(random.integers(1, 6) if land in (ROAD, TERRAIN) else 0):
                along = middle + random.uniform(-0.4, 0.4) * PLOT_M
                across = side * (edge + random.uniform(3, 13 if land == ROAD else 28))
                heading = random.choice([0, 1, 1, 3]) * np.pi / 2 + random.normal(0, 0.15)
                shape = vehicle(random, 0.15) if land == ROAD else shapes.tree(random)
                yield shape, along_lane(road, along, across, 1) + np.array([0, 0, heading])
            length, depth = random.uniform(15, 30), random.uniform(10, 20)  # A second row closes the horizon.
            if random.random() < 0.6:
                yield shapes.building(random, length, depth), along_lane(road, middle, side * random.uniform(50, 70), 1)
