"""The world's parts at one moment, as the ray caster and the voxeliser take them."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from occstream.simulation.shapes import BALL, PRISM, Part
from occstream.simulation.world import World

DRAW_DISTANCE_M = 110.0
_SIDES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1), *(0.5**0.5 * np.array([(1, 1), (1, -1), (-1, 1), (-1, -1)]))])


class Solids(NamedTuple):
    """Each is the image of a shape in the cube from -1 to 1: a ball, or else the inside of some planes."""

    world_from_unit: Float[np.ndarray, "n 3 4"]
    unit_from_world: Float[np.ndarray, "n 3 4"]
    planes: Float[np.ndarray, "n 10 4"]  # Inside, the product with (x, y, z, 1) is negative.
    plane_counts: Int[np.ndarray, " n"]  # Zero for a ball.
    parts: Int[np.ndarray, " n"]  # Rows of `World.parts`.


def solids_at(world: World, time_s: float) -> Solids:
    poses = world.world_from_objects(time_s)
    near = np.linalg.norm(poses[:, :, 3] - world.world_from_ego(time_s)[:3, 3], axis=1) < DRAW_DISTANCE_M
    rows = np.flatnonzero(near[world.owners])
    part, poses = Part(*world.parts[rows].T), poses[world.owners[rows]]
    local = np.zeros((len(rows), 4, 4))
    local[:, 0, 0], local[:, 1, 1], local[:, 2, 2], local[:, 0, 2] = (
        np.array([part.length, part.width, part.height, part.lean]) / 2
    )
    local[:, 0, 3], local[:, 1, 3], local[:, 2, 3], local[:, 3, 3] = (
        part.x + part.lean / 2,
        part.y,
        part.bottom + part.height / 2,
        1,
    )
    world_from_unit = poses @ local
    unit_from_world = np.linalg.inv(np.concatenate([world_from_unit, local[:, 3:]], axis=1))

    planes = np.zeros((len(rows), 10, 4))
    narrowing = np.column_stack([part.taper_x, part.taper_y]) @ (_SIDES**2).T / 2
    planes[:, :2] = (0, 0, 1, -1), (0, 0, -1, -1)
    planes[:, 2:, :2], planes[:, 2:, 2], planes[:, 2:, 3] = _SIDES, narrowing, narrowing - 1
    counts = np.select([np.equal(part.form, BALL), np.equal(part.form, PRISM)], [0, 10], 6)
    return Solids(world_from_unit, np.ascontiguousarray(unit_from_world[:, :3]), planes @ unit_from_world, counts, rows)
