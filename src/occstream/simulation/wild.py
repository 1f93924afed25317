"""Extra variety for training. Real streets are more cluttered and more patterned than the plain city."""

from collections.abc import Iterator

import cv2
import numpy as np

from occstream.data.frame import Image
from occstream.simulation import shapes
from occstream.simulation.ground import Road
from occstream.simulation.look import NOISE_SIDE, Look
from occstream.simulation.shapes import Random, Shape
from occstream.simulation.traffic import Path, along_lane, spaced


def wild_look(random: Random, look: Look, photo: Image | None) -> Look:
    """Bold textures, cut from the photo if there is one, and a sky that may be stormy."""
    pattern = np.round(look.noise * random.uniform(0.7, 2))
    if photo is not None and random.random() < 0.7:
        side = max(int(min(photo.shape[:2]) * random.uniform(0.35, 1)), 1)
        top, left = (random.integers(size - side + 1) for size in photo.shape[:2])
        crop = photo[top : top + side, left : left + side, random.integers(3)]
        pattern = np.log(np.rot90(cv2.resize(crop, (NOISE_SIDE, NOISE_SIDE)), int(random.integers(4))) + np.float32(20))
        pattern -= cv2.GaussianBlur(pattern, (0, 0), random.uniform(4, 16))
    noise = (pattern - pattern.mean()) / (pattern.std() + 1e-6) + random.uniform(0, 0.6) * look.noise
    gloom = random.uniform(0.35, 1.2)
    return look._replace(
        noise=np.ascontiguousarray(noise.clip(-2.5, 2.5), np.float32),
        roughness=random.uniform(0.08, 0.32),
        clouds=random.uniform(0, 0.6),
        zenith=look.zenith * gloom,
        horizon=look.horizon * gloom**0.5,
        skylight=look.skylight * random.uniform(0.5, 1.1),
    )


def clutter(random: Random, road: Road, span: tuple[float, float]) -> Iterator[tuple[Shape, Path]]:
    """Railings, hoardings, bushes, kiosks, trees of all sizes and close houses, from the kerb outwards."""
    for side in (-1, 1):
        tastes = random.dirichlet([0.6, 0.4, 1, 0.4, 0.4, 0.6])
        for place in spaced(random, *span, 2, random.uniform(6, 30)):
            length, kind = random.uniform(5, 20), random.choice(len(tastes), p=tastes)
            gap = random.uniform(0.6, random.choice([2, 6, 20]))
            if kind == 0:
                shape = _stretched(shapes.wall(random, length), 1, random.uniform(0.5, 1.3))
            elif kind == 1:
                shape = _stretched(shapes.hedge(random, length / 3), random.uniform(0.7, 2), random.uniform(0.5, 2.5))
            elif kind == 2:
                shape = _stretched(shapes.tree(random), random.uniform(0.5, 2.4), random.uniform(0.5, 1.8))
            elif kind == 3:
                shape = _stretched(shapes.pole(random), random.uniform(0.7, 2.5), random.uniform(0.3, 1.3))
            elif kind == 4:
                shape = _stretched(
                    shapes.building(random, length, 8), random.uniform(0.1, 0.3), random.uniform(0.1, 0.3)
                )
            else:
                shape, gap = shapes.building(random, length, random.uniform(6, 14)), gap + 1.5
            turn = np.array([0, 0, random.choice([0, 0, random.normal(0, 0.4)])])
            yield shape, along_lane(road, place, side * (road.half_width + gap + shape.size[1] / 2), 1) + turn


def _stretched(shape: Shape, across: float, up: float) -> Shape:
    factors = (1, across, across, up, across, across, up)
    parts = [shapes.Part(*np.multiply(part[: len(factors)], factors), *part[len(factors) :]) for part in shape.parts]
    return Shape(shape.kind, (shape.size[0] * across, shape.size[1] * across, shape.size[2] * up), parts)
