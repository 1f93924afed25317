"""A scene's light, weather and ground textures."""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Float32

from occstream.simulation.shapes import Random, colour, plant_colour

NOISE_SIDE = 256


class Look(NamedTuple):
    sun: Float[np.ndarray, "3"]  # Towards it.
    sunlight: Float[np.ndarray, "3"]
    skylight: Float[np.ndarray, "3"]
    zenith: Float[np.ndarray, "3"]
    horizon: Float[np.ndarray, "3"]
    clouds: float
    haze: float  # Per metre.
    ground: Float[np.ndarray, "4 3"]  # Road, sidewalk, terrain, and lane paint.
    roughness: float
    slab_m: float  # The size of paving slabs.
    noise: Float32[np.ndarray, "side side"]  # Tiles without a seam; unit variance.
    exposure: float
    gamma: float
    grain: float  # Sensor noise, in grey levels.


def random_look(random: Random) -> Look:
    bearing, elevation, overcast = random.uniform(0, 2 * np.pi), random.uniform(0.3, 1.3), random.random() ** 2
    sun = np.array([np.cos(bearing) * np.cos(elevation), np.sin(bearing) * np.cos(elevation), np.sin(elevation)])
    warmth, blue = random.uniform(0, 0.25), (1 - overcast) * random.uniform(0.3, 1)

    def paving(low: float, high: float) -> np.ndarray:
        return 0.8 * random.uniform(low, high) + 0.2 * np.array(colour(random, 0.6))

    paint = (0.9, 0.9, 0.88) if random.random() < 0.7 else (0.85, 0.7, 0.2)
    frequency = np.hypot(np.fft.fftfreq(NOISE_SIDE)[:, None], np.fft.rfftfreq(NOISE_SIDE)) + 0.012
    spectrum = np.fft.rfft2(random.normal(size=(NOISE_SIDE, NOISE_SIDE))) / frequency ** random.uniform(1, 1.6)
    noise = np.fft.irfft2(spectrum)
    return Look(
        sun=sun,
        sunlight=(1 - overcast) * random.uniform(0.4, 0.8) * np.array([1 + warmth, 1, 1 - warmth]),
        skylight=(0.45 + 0.35 * overcast) * np.array([1 - 0.1 * blue, 1, 1 + 0.15 * blue]),
        zenith=random.uniform(0.55, 1) * np.array([1 - 0.6 * blue, 1 - 0.35 * blue, 1]),
        horizon=random.uniform(0.65, 1) * np.array([1 - 0.1 * blue + warmth / 3, 1 - 0.05 * blue, 1]),
        clouds=random.uniform(0, 0.5),
        haze=random.uniform(0, 0.004),
        ground=np.array([paving(0.15, 0.55), paving(0.25, 0.7), plant_colour(random), paint]),
        roughness=random.uniform(0.04, 0.16),
        slab_m=random.uniform(0.7, 2),
        noise=((noise - noise.mean()) / noise.std()).astype(np.float32),
        exposure=random.uniform(0.75, 1.5),
        gamma=random.uniform(0.65, 1.05),
        grain=random.uniform(0.5, 4),
    )


def develop(radiance: Float32[np.ndarray, "height width 3"], look: Look, random: Random) -> np.ndarray:
    """What a camera makes of the light: blur, its own exposure and white balance, a tone curve and noise."""
    gains = look.exposure * random.uniform(0.88, 1.12) * random.uniform(0.97, 1.03, 3)
    levels = cv2.convertScaleAbs(cv2.GaussianBlur(radiance, (3, 3), 0.55), alpha=160)
    curve = 255 * np.tanh(1.15 * (np.arange(256)[:, None] / 160 * gains) ** look.gamma)
    image = cv2.LUT(levels, curve.astype(np.uint8)[:, None])
    bits = np.frombuffer(random.bytes(image.size), np.uint8).reshape(image.shape)
    return cv2.addWeighted(image, 1, bits, look.grain / 74, -127.5 * look.grain / 74)
