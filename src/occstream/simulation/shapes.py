"""Objects made of convex parts. An object's x points forward, and its origin is on the ground under its middle."""

import colorsys
from typing import NamedTuple

import numpy as np

from occstream.data.classes import OCC3D_NUSCENES

BOX, PRISM, BALL = range(3)
PLAIN, PAINT, GLAZED, FACADE, FOLIAGE, STRIPED, SHADE = range(7)

Random = np.random.Generator
Colour = tuple[float, float, float]
_DARK: Colour = (0.04, 0.04, 0.045)


class Part(NamedTuple):
    form: int
    x: float
    y: float
    bottom: float
    length: float
    width: float
    height: float
    red: float
    green: float
    blue: float
    finish: int = PLAIN
    taper_x: float = 0  # The share by which the top is shorter than the bottom.
    taper_y: float = 0
    lean: float = 0  # How far the top lies ahead of the bottom.


class Shape(NamedTuple):
    kind: int
    size: tuple[float, float, float]
    parts: list[Part]


def _shape(name: str, size: tuple[float, float, float], parts: list[Part]) -> Shape:
    return Shape(OCC3D_NUSCENES.names.index(name), size, parts)


def colour(random: Random, vivid: float = 0.4) -> Colour:
    """Every class draws from these same colours, at least some of the time."""
    saturation = random.uniform(0.3, 0.9) if random.random() < vivid else random.uniform(0, 0.2)
    return colorsys.hsv_to_rgb(random.random(), saturation, random.uniform(0.08, 0.95))


def plant_colour(random: Random) -> Colour:
    if random.random() < 0.15:
        return colour(random)
    return colorsys.hsv_to_rgb(random.uniform(0.08, 0.38), random.uniform(0.25, 0.8), random.uniform(0.15, 0.55))


def _warning_colour(random: Random) -> Colour:
    return colorsys.hsv_to_rgb(random.uniform(0, 0.14), 0.85, 0.9) if random.random() < 0.5 else colour(random)


def _running_gear(length: float, width: float, wheel: float, axles: tuple[float, ...], lamps: float) -> list[Part]:
    parts = [Part(BOX, 0, 0, 0.01, 0.96 * length, width, 0.02, *_DARK, SHADE)]
    for side in (-1, 1):
        parts += [Part(BALL, axle * length, side * (width / 2 - 0.08), 0, wheel, 0.3, wheel, *_DARK) for axle in axles]
        for end, light in ((1, (0.9, 0.9, 0.8)), (-1, (0.55, 0.04, 0.03))):
            parts.append(Part(BOX, end * (length / 2 - 0.12), side * 0.35 * width, lamps, 0.24, 0.36, 0.15, *light))
    return parts


def car(random: Random) -> Shape:
    """A saloon, a hatchback, an off-roader or a van."""
    height, cabin, back, taper = [
        (1.45, 0.66, 0.05, 0.45),
        (1.5, 0.7, 0.13, 0.33),
        (1.72, 0.72, 0.12, 0.26),
        (1.95, 0.82, 0.08, 0.17),
    ][random.choice(4, p=[0.4, 0.2, 0.3, 0.1])]
    scale, paint = random.uniform(0.94, 1.06), colour(random, 0.3)
    length, width, height = random.uniform(4.15, 4.85) * scale, 1.85 * scale, height * scale
    waist = 0.6 * height
    body = [
        Part(BOX, 0, 0, 0.22, length, width, waist - 0.22, *paint, PAINT, 0.05, 0.04),
        Part(
            BOX,
            -back * length,
            0,
            waist,
            cabin * length,
            0.95 * width,
            height - waist,
            *paint,
            GLAZED,
            taper,
            0.2,
            -0.2,
        ),
    ]
    return _shape("car", (length, width, height), body + _running_gear(length, width, 0.68, (-0.3, 0.31), waist - 0.24))


def truck(random: Random) -> Shape:
    length, width, cab = random.uniform(5.8, 9.5), random.uniform(2.1, 2.5), random.uniform(2.2, 2.8)
    load, paint = random.choice([1.5, random.uniform(2.7, 3.6)], p=[0.25, 0.75]), colour(random)
    body = [
        Part(BOX, 0, 0, 0.4, length, 0.8 * width, 0.5, *_DARK),
        Part(BOX, length / 2 - 0.95, 0, 0.4, 1.9, 0.94 * width, 1.05, *paint, PAINT),
        Part(BOX, length / 2 - 0.95, 0, 1.45, 1.85, 0.94 * width, cab - 1.45, *paint, GLAZED, 0.25, 0.1, -0.2),
        Part(BOX, -1.0, 0, 0.9, length - 2.0, width, load - 0.9, *colour(random), PLAIN),
    ]
    return _shape(
        "truck", (length, width, max(cab, load)), body + _running_gear(length, width, 0.95, (-0.28, 0.36), 0.7)
    )


def bus(random: Random) -> Shape:
    length, width, height, paint = random.uniform(9.5, 12.5), 2.55, random.uniform(3.0, 3.4), colour(random, 0.7)
    body = [
        Part(BOX, 0, 0, 0.3, length, width, 1.1, *paint, PAINT),
        Part(BOX, 0, 0, 1.4, length, width, height - 1.8, *paint, GLAZED, 0.02, 0.03),
        Part(BOX, 0, 0, height - 0.4, 0.98 * length, 0.97 * width, 0.4, *colour(random), PAINT, 0.04, 0.15),
    ]
    return _shape("bus", (length, width, height), body + _running_gear(length, width, 1.0, (-0.25, 0.3), 0.8))


def _person(random: Random, hips: float, height: float, stride: float, lean: float) -> list[Part]:
    top, legs, tone = colour(random, 0.5), colour(random, 0.25), random.uniform(0.25, 0.9)
    trunk, neck = height - hips - 0.25, height - 0.25
    parts = [
        Part(PRISM, 0, 0, hips, 0.3, 0.42, trunk, *top, lean=lean),
        Part(BALL, lean, 0, neck - 0.02, 0.22, 0.2, 0.27, tone, 0.75 * tone, 0.6 * tone),
    ]
    for side in (-1, 1):
        parts.append(Part(BOX, side * stride, side * 0.1, hips - 0.88, 0.17, 0.17, 0.9, *legs, lean=-side * stride))
        hand = 2.5 * lean - side * stride / 2
        parts.append(Part(BOX, hand, side * 0.26, neck - 0.65, 0.11, 0.1, 0.62, *top, lean=lean - hand))
    return parts


def pedestrian(random: Random) -> Shape:
    height = random.uniform(1.58, 1.9)
    return _shape("pedestrian", (0.7, 0.65, height), _person(random, 0.88, height, random.uniform(0, 0.27), 0))


def cyclist(random: Random) -> Shape:
    height, paint = random.uniform(1.65, 1.85), colour(random, 0.6)
    cycle = [Part(BALL, end * 0.55, 0, 0, 0.7, 0.08, 0.7, *_DARK) for end in (-1, 1)]
    cycle += [
        Part(BOX, 0, 0, 0.55, 1.1, 0.07, 0.12, *paint),
        Part(BOX, 0.55, 0, 0.4, 0.07, 0.07, 0.65, *paint, lean=-0.1),
    ]
    return _shape("bicycle", (1.8, 0.65, height), cycle + _person(random, 1.0, height, 0.12, 0.2))


def cone(random: Random) -> Shape:
    height, paint = random.uniform(0.7, 1.0), _warning_colour(random)
    parts = [
        Part(PRISM, 0, 0, 0, 0.38, 0.38, height, *paint, STRIPED, 0.8, 0.8),
        Part(BOX, 0, 0, 0, 0.46, 0.46, 0.05, *paint),
    ]
    return _shape("traffic_cone", (0.46, 0.46, height), parts)


def barrier(random: Random) -> Shape:
    length, height, paint = random.uniform(1.9, 2.6), random.uniform(0.85, 1.15), _warning_colour(random)
    parts = [
        Part(BOX, 0, 0, 0, length, 0.6, 0.3, *paint, PLAIN, 0, 0.5),
        Part(BOX, 0, 0, 0.3, length, 0.3, height - 0.3, *paint, int(random.choice([PLAIN, STRIPED])), 0.04, 0.4),
    ]
    return _shape("barrier", (length, 0.6, height), parts)


def building(random: Random, length: float, depth: float) -> Shape:
    height, paint = random.choice([random.uniform(3, 8), random.uniform(8, 24)]), colour(random, 0.35)
    parts = [Part(BOX, 0, 0, -1, length, depth, height + 1, *paint, FACADE)]
    if random.random() < 0.4:
        parts.append(
            Part(BOX, 0, 0, height, length + 0.6, depth + 0.6, random.uniform(1, 3), *colour(random), PLAIN, 0.2, 0.95)
        )
    if random.random() < 0.5:  # A wing or a porch.
        place, span = random.uniform(-0.25, 0.25) * length, random.uniform(0.2, 0.5) * length
        parts.append(
            Part(BOX, place, 0, -1, span, depth + 2, 1 + random.uniform(0.4, 1.2) * height, *colour(random), FACADE)
        )
    if random.random() < 0.25:  # An awning.
        parts.append(Part(BOX, 0, 0, 2.7, 0.7 * length, depth + 2, 0.4, *colour(random, 0.7), PLAIN, 0, 0.1))
    return _shape("manmade", (length, depth, height), parts)


def wall(random: Random, length: float) -> Shape:
    """Solid, or a fence of posts and rails."""
    height, paint = random.uniform(1, 3), colour(random, 0.2)
    parts = [Part(BOX, 0, 0, -0.3, length, 0.3, height + 0.3, *paint)]
    if random.random() < 0.3:
        parts = [Part(BOX, place, 0, 0, 0.12, 0.12, height, *paint) for place in np.linspace(-0.5, 0.5, 6) * length]
        parts += [Part(BOX, 0, 0, level * height, length, 0.06, 0.15, *paint) for level in (0.2, 0.55, 0.9)]
    return _shape("manmade", (length, 0.3, height), parts)


def pole(random: Random) -> Shape:
    """A street lamp or a sign."""
    lamp, paint = random.random() < 0.55, colour(random, 0.1)
    height, girth = (random.uniform(5, 9), random.uniform(0.2, 0.35)) if lamp else (random.uniform(2.4, 3.5), 0.12)
    size = (0.25, 2.4, 0.15) if lamp else (0.06, 0.75, 0.75)
    head = Part(BOX, 0, 0, height - size[2], *size, *(paint if lamp else colour(random, 0.9)))
    return _shape("manmade", (0.4, 0.4, height), [Part(PRISM, 0, 0, 0, girth, girth, height, *paint), head])


def tree(random: Random) -> Shape:
    trunk, crown, leaves, bark = (
        random.uniform(2.2, 3.6),
        random.uniform(2.5, 6),
        plant_colour(random),
        random.uniform(0.1, 0.4),
    )
    parts = [Part(PRISM, 0, 0, 0, 0.4, 0.4, trunk + 1, bark, 0.8 * bark, 0.6 * bark, PLAIN, 0.3, 0.3)]
    for x, y, z, size in random.uniform((-0.25, -0.25, 0, 0.45), (0.25, 0.25, 0.45, 0.85), (5, 4)) * crown:
        parts.append(Part(BALL, x, y, trunk + z, size, size, 0.85 * size, *leaves, FOLIAGE))
    return _shape("vegetation", (0.5, 0.5, trunk + crown), parts)


def hedge(random: Random, length: float) -> Shape:
    height, leaves = random.uniform(0.9, 2.4), plant_colour(random)
    places = np.linspace(-0.4, 0.4, int(length / 1.6) + 1) * length
    parts = [
        Part(BALL, x, 0, -0.4, 2.6, 1.6, height * random.uniform(0.85, 1.15) + 0.4, *leaves, FOLIAGE) for x in places
    ]
    return _shape("vegetation", (length, 1.6, height), parts)
