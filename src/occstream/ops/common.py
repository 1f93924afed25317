"""What the kernels and their twins must agree on."""

from typing import NamedTuple

# A Gaussian ends at three standard deviations.
MAX_SQUARED_DISTANCE = 9.0
# On a cell's centre a Gaussian is exactly 1, where the gradient of the product of (1 - g) is singular.
MAX_DENSITY = 0.9999
MIN_TOTAL_WEIGHT = 1e-8

MAX_ALPHA = 0.99
MIN_ALPHA = 1 / 255
NEAR_M = 0.1


class Lattice(NamedTuple):
    """Cells that need not be cubes, indexed [X, Y, Z]. `origin` is the lowest corner."""

    shape: tuple[int, int, int]
    cell_size: tuple[float, float, float]
    origin: tuple[float, float, float]
