"""Lens distortion, with ROS's names for OpenCV's models. Image positions here are (pixel - centre) / focal length."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Float, Float64
from scipy.ndimage import median_filter

from occstream.errors import InputError
from occstream.geometry.poses import float_array

COEFFICIENTS = {
    "plumb_bob": ("k1", "k2", "p1", "p2", "k3"),
    "rational_polynomial": ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"),
    "equidistant": ("k1", "k2", "k3", "k4"),
}
_STEPS_PER_DEGREE = 20
_MIN_REACH_DEGREES = 2
_MAX_ITERATIONS = 30


@dataclass(frozen=True)
class Lens:
    model: str
    coefficients: Sequence[float]  # Those left off the end are zero.

    def __post_init__(self) -> None:
        model, given = str(self.model).lower(), float_array(self.coefficients, "coefficients").ravel().tolist()
        if model not in COEFFICIENTS:
            raise InputError(f"the distortion model is {self.model!r}; expected one of {', '.join(COEFFICIENTS)}")
        names = COEFFICIENTS[model]
        if any(given[len(names) :]) or not np.isfinite(given).all():
            raise InputError(f"{model} takes the finite coefficients {', '.join(names)}; check the model's name")
        object.__setattr__(self, "model", model)
        object.__setattr__(self, "coefficients", tuple((given + [0.0] * len(names))[: len(names)]))
        if self.reach < np.radians(_MIN_REACH_DEGREES):
            raise InputError(f"these {model} coefficients fold the image at its centre; give {', '.join(names)}")

    @property
    def is_fisheye(self) -> bool:
        return self.model == "equidistant"

    @property
    def reach(self) -> float:
        """The angle from the axis at which the model ends. Past it, a polynomial folds back into the image."""
        return float(self._profile[0][-1])

    def project(self, points: Float[np.ndarray, "n 3"]) -> tuple[Float64[np.ndarray, "2 n"], Float64[np.ndarray, " n"]]:
        """Image positions and depths of camera-frame points: see `Camera.project`."""
        x, y, z = points.T
        aside = np.sqrt(x * x + y * y).clip(min=1e-12)
        angle = np.arctan2(aside, z)
        held, bearing = angle.clip(max=self.reach), np.stack([x, y]) / aside
        depth = np.sqrt(x * x + y * y + z * z) if self.is_fisheye else z
        places = self._radius(held) * bearing + self._tangential(held, bearing)
        return places, np.where(angle <= self.reach, depth, -np.abs(depth))

    def rays(self, places: Float[np.ndarray, "2 n"]) -> tuple[Float64[np.ndarray, "n 3"], Bool[np.ndarray, " n"]]:
        """Camera-frame directions at unit depth, and which lie within reach. The others are held at its rim."""
        angles, radii = self._profile
        shift: np.ndarray | float = 0.0
        for _ in range(_MAX_ITERATIONS):
            radial = places - shift
            radius = np.linalg.norm(radial, axis=0).clip(min=1e-12)
            angle, bearing = np.interp(radius, radii, angles), radial / radius
            shift, before = self._tangential(angle, bearing), shift
            if np.abs(shift - before).max(initial=0) < 1e-8:
                break
        rays = np.column_stack([*(np.sin(angle) * bearing), np.cos(angle)])
        return rays if self.is_fisheye else rays / rays[:, 2:], radius <= radii[-1]

    def _radius(self, angle: np.ndarray) -> np.ndarray:
        if self.is_fisheye:
            return angle * np.polyval([*self.coefficients[::-1], 1], angle * angle)
        k1, k2, _, _, k3, *below = self.coefficients
        plain = np.tan(angle)
        return plain * np.polyval([k3, k2, k1, 1], plain * plain) / np.polyval([*below[::-1], 1], plain * plain)

    def _tangential(self, angle: np.ndarray, bearing: np.ndarray) -> np.ndarray | float:
        if self.is_fisheye:
            return 0.0
        p1, p2 = self.coefficients[2:4]
        return np.tan(angle) ** 2 * (2 * (p2 * bearing[0] + p1 * bearing[1]) * bearing + np.array([[p2], [p1]]))

    @cached_property
    def _profile(self) -> tuple[np.ndarray, np.ndarray]:
        """Angles from the axis and their radii in the image, for as long as the radius grows."""
        angles = np.radians(np.arange((180 if self.is_fisheye else 85) * _STEPS_PER_DEGREE) / _STEPS_PER_DEGREE)
        with np.errstate(all="ignore"):
            # Fitted rational models often have a pole beside a zero. The median steps over that thin ring.
            radii = median_filter(self._radius(angles), 2 * _STEPS_PER_DEGREE + 1, mode="nearest")
            # The radius must outgrow the tangential shift twice over, for `rays` to converge.
            skew = 0 if self.is_fisheye else 6 * math.hypot(*self.coefficients[2:4]) * np.diff(np.tan(angles) ** 2)
            count = 1 + np.argmin(np.append(np.diff(radii) > skew, False))
        return angles[:count], radii[:count]
