"""Colouring what the rays met: textures, sun, shadows, sky and haze."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Float32

from occstream.jit import inlined, serial
from occstream.simulation.casting import GROUND, KERB, SKY, Surfaces, cast
from occstream.simulation.ground import LANE_M, ROAD, SIDEWALK, Ground, zone
from occstream.simulation.look import NOISE_SIDE, Look
from occstream.simulation.shapes import FACADE, FOLIAGE, GLAZED, PAINT, STRIPED
from occstream.simulation.solids import Solids

_SHADOW_SIDE, _SHADOW_STEP_M, _SUN_DISTANCE_M = 288, 0.3, 3000.0

Rgb = tuple[float, float, float]


class Shadows(NamedTuple):
    """How far towards the sun the first solid lies, for a square of parallel rays around the vehicle."""

    map_from_world: Float[np.ndarray, "3 4"]
    heights: Float[np.ndarray, "side side"]


def cast_shadows(solids: Solids, look: Look, middle: Float[np.ndarray, "3"]) -> Shadows:
    level = np.cross(look.sun, (0, 0, 1)) / np.hypot(*look.sun[:2])
    axes = np.array([level, np.cross(look.sun, level), look.sun])
    offsets = (np.arange(_SHADOW_SIDE) + 0.5 - _SHADOW_SIDE / 2) * _SHADOW_STEP_M / _SUN_DISTANCE_M
    rays = offsets[:, None, None] * axes[0] + (offsets[:, None] * axes[1] - look.sun)
    heights = _SUN_DISTANCE_M - cast(solids, None, middle + _SUN_DISTANCE_M * look.sun, rays).distance
    axes[:2] /= _SHADOW_STEP_M
    return Shadows(np.column_stack([axes, np.array([1, 1, 0]) * _SHADOW_SIDE / 2 - axes @ middle]), heights)


@inlined
def _noise(table: np.ndarray, u: float, v: float) -> float:
    row, column = int(np.floor(u)), int(np.floor(v))
    a, b, last = u - row, v - column, NOISE_SIDE - 1
    upper = table[row & last, column & last] * (1 - b) + table[row & last, (column + 1) & last] * b
    lower = table[(row + 1) & last, column & last] * (1 - b) + table[(row + 1) & last, (column + 1) & last] * b
    return upper * (1 - a) + lower * a


@inlined
def _fraction(value: float) -> float:
    return value - np.floor(value)


@inlined
def _mix(a: Rgb, b: Rgb, share: float) -> Rgb:
    return a[0] + share * (b[0] - a[0]), a[1] + share * (b[1] - a[1]), a[2] + share * (b[2] - a[2])


@inlined
def _scale(a: Rgb, factor: float) -> Rgb:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inlined
def _rgb(values: np.ndarray) -> Rgb:
    return values[0], values[1], values[2]


@inlined
def _row(table: np.ndarray, k: int, row: int, x: float, y: float, z: float) -> float:
    return table[k, row, 0] * x + table[k, row, 1] * y + table[k, row, 2] * z + table[k, row, 3]


@inlined
def _is_painted(roads: np.ndarray, road: int, along: float, across: float, next_kerb: float) -> bool:
    if abs(across) > roads[road, 6] or next_kerb < 0.7:
        return False
    if next_kerb < 3.5:
        return _fraction(across) < 0.5  # A crossing.
    line = np.floor(abs(across) / LANE_M + 0.5)
    dashed = line < roads[road, 5] and not (line == 0 and roads[road, 5] > 1)
    return abs(abs(across) - line * LANE_M) < 0.08 and (not dashed or _fraction(along / 9) < 0.35)


@inlined
def _finish(
    base: Rgb, finish: int, u: float, v: float, upright: bool, rise: float, seed: float, rough: float, sky: Rgb
) -> Rgb:
    """A part's colour at (u, v) metres on its face; `rise` runs from -1 at its foot to 1 at its top."""
    glass = _mix((0.03, 0.035, 0.04), sky, max(0.05 + 0.25 * seed + 0.5 * rough, 0.0))
    if finish == GLAZED and upright and abs(rise) < 0.8 and _fraction(u / 1.3) > 0.09:
        return glass
    if finish in (PAINT, GLAZED):
        return _mix(_scale(base, 1 + 0.5 * rough), sky, 0.06 + 0.06 * rise if upright else 0.3)
    if finish == FACADE and upright:
        bay, floor = _fraction(u / (1.8 + 3 * seed)), _fraction(v / (2.8 + _fraction(7 * seed)))
        if seed > 0.15 and bay < 0.3 + 0.6 * _fraction(13 * seed) and 0.75 - 0.3 * _fraction(29 * seed) < floor + 0.1:
            return glass
        return _scale(base, (1 + rough) * (0.8 if floor < 0.06 else 1))
    if finish == STRIPED and _fraction(2.5 * v + seed * u) < 0.35:
        return 0.9, 0.9, 0.9
    return _scale(base, max(1 + rough * (4 if finish == FOLIAGE else 1), 0.15))


@serial
def shade(
    found: Surfaces,
    origin: np.ndarray,
    rays: np.ndarray,
    solids: Solids,
    parts: np.ndarray,
    ground: Ground,
    look: Look,
    shadows: Shadows,
) -> Float32[np.ndarray, "rows columns 3"]:
    radiance = np.empty(rays.shape, np.float32)
    distances, met, faces = found
    _, unit, planes, plane_counts, rows = solids
    roads, plots, noise, heights, to_map = (
        ground.roads,
        ground.plots,
        look.noise,
        shadows.heights,
        shadows.map_from_world[None],
    )
    sun, sunlight, skylight, zenith, horizon = (
        _rgb(look.sun),
        _rgb(look.sunlight),
        _rgb(look.skylight),
        _rgb(look.zenith),
        _rgb(look.horizon),
    )
    road, walk, land, paint = _rgb(look.ground[0]), _rgb(look.ground[1]), _rgb(look.ground[2]), _rgb(look.ground[3])
    for row in range(rays.shape[0]):
        for column in range(rays.shape[1]):
            dx, dy, dz = rays[row, column, 0], rays[row, column, 1], rays[row, column, 2]
            k, reach = met[row, column], distances[row, column]
            if k == SKY:
                rise = abs(dz) / np.sqrt(dx * dx + dy * dy + dz * dz)
                cloud = look.clouds * _noise(noise, 9 * dx / (abs(dz) + 0.2), 9 * dy / (abs(dz) + 0.2))
                seen = _mix(_mix(horizon, zenith, min(2.5 * rise, 1.0)), (0.95, 0.95, 0.95), min(max(cloud, -0.2), 1.0))
                radiance[row, column, 0], radiance[row, column, 1], radiance[row, column, 2] = seen
                continue
            x, y, z = origin[0] + reach * dx, origin[1] + reach * dy, origin[2] + reach * dz
            nx, ny, nz = 0.0, 0.0, 1.0
            if k == KERB:
                base = _scale(walk, 0.7)
            elif k == GROUND:
                kind, nearest, along, across, next_kerb = zone(roads, plots, x, y)
                rough = look.roughness * _noise(noise, 6 * x, 6 * y)
                if kind == ROAD:
                    base = _scale(
                        paint if _is_painted(roads, nearest, along, across, next_kerb) else road, 1 + 0.6 * rough
                    )
                elif kind == SIDEWALK:
                    joint = min(_fraction(along / look.slab_m), _fraction(across / look.slab_m)) < 0.06
                    base = _scale(walk, 1 + 0.6 * rough - 0.2 * joint)
                else:
                    base = _scale(land, 1 + rough + 0.12 * _noise(noise, 23 * y, 23 * x))
            else:
                part, face = rows[k], faces[row, column]
                a, b, c = _row(unit, k, 0, x, y, z), _row(unit, k, 1, x, y, z), _row(unit, k, 2, x, y, z)
                nx, ny, nz = planes[k, face, 0], planes[k, face, 1], planes[k, face, 2]
                if plane_counts[k] == 0:
                    nx = a * unit[k, 0, 0] + b * unit[k, 1, 0] + c * unit[k, 2, 0]
                    ny = a * unit[k, 0, 1] + b * unit[k, 1, 1] + c * unit[k, 2, 1]
                    nz = a * unit[k, 0, 2] + b * unit[k, 1, 2] + c * unit[k, 2, 2]
                nx, ny, nz = _scale((nx, ny, nz), 1 / np.sqrt(nx * nx + ny * ny + nz * nz))
                a, b, level = a * parts[part, 4] / 2, b * parts[part, 5] / 2, face < 2 and plane_counts[k] > 0
                u, v = (a, b) if level else (a + b, (c + 1) * parts[part, 6] / 2)
                seed, finish = _fraction(97 * parts[part, 7]), int(parts[part, 10])
                detail = 22 if finish == FOLIAGE else 3 + 9 * seed
                rough = look.roughness * _noise(noise, detail * u + 200 * seed, detail * v)
                base = _finish(
                    (parts[part, 7], parts[part, 8], parts[part, 9]), finish, u, v, not level, c, seed, rough, horizon
                )

            direct = max(nx * sun[0] + ny * sun[1] + nz * sun[2], 0.0)
            x, y, z = x + 0.25 * nx, y + 0.25 * ny, z + 0.25 * nz  # Off the surface, so that it does not shade itself.
            i, j = int(_row(to_map, 0, 0, x, y, z)), int(_row(to_map, 0, 1, x, y, z))
            if 0 < i < _SHADOW_SIDE and 0 < j < _SHADOW_SIDE and heights[i, j] > _row(to_map, 0, 2, x, y, z) + 0.15:
                direct = 0.0
            ambient = 0.8 + 0.2 * nz + 0.08 * nx
            lit = (
                base[0] * (direct * sunlight[0] + ambient * skylight[0]),
                base[1] * (direct * sunlight[1] + ambient * skylight[1]),
                base[2] * (direct * sunlight[2] + ambient * skylight[2]),
            )
            seen = _mix(lit, horizon, look.haze * reach / (1 + look.haze * reach))
            radiance[row, column, 0], radiance[row, column, 1], radiance[row, column, 2] = seen
    return radiance
