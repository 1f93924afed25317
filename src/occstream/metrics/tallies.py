"""Counts that add up over frames, scenes and processes. Every score is a function of such counts."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Bool, Float64
from numpy.typing import ArrayLike

# Scoring functions take any leading axes, so that all draws of a bootstrap are scored at once.
Tally = dict[str, Float64[np.ndarray, "*draws n"]]
Figures = dict[str, Float64[np.ndarray, "..."]]  # In percent; NaN where there is nothing to score.

DRAWS, CONFIDENCE = 2000, 95


def plus(first: Tally, second: Tally) -> Tally:
    return {name: first.get(name, 0) + second.get(name, 0) for name in first | second}  # type: ignore[misc]


def ratio(part: ArrayLike, whole: ArrayLike) -> Float64[np.ndarray, "..."]:
    return np.divide(part, np.where(np.greater(whole, 0), whole, np.nan))


def class_mean(
    values: Float64[np.ndarray, "*draws classes"], chosen: Bool[np.ndarray, " classes"] | bool = True
) -> Float64[np.ndarray, "*draws"]:
    """Over the chosen classes that have a value."""
    used = ~np.isnan(values) & chosen
    return ratio(np.sum(values, axis=-1, where=used), used.sum(axis=-1))


def weighted(scenes: Sequence[Mapping[str, ArrayLike]], weights: Float64[np.ndarray, "*draws scenes"]) -> Tally:
    return {name: weights @ np.array([scene[name] for scene in scenes], np.float64) for name in scenes[0]}


def bootstrap_weights(scenes: int) -> Float64[np.ndarray, "draws scenes"]:
    """How often each scene is drawn. The seed is fixed, so two models' draws on the same scenes are paired."""
    return np.random.default_rng(0).multinomial(scenes, np.full(scenes, 1 / scenes), DRAWS).astype(np.float64)


def interval(draws: Float64[np.ndarray, " draws"]) -> tuple[float, float]:
    low, high = np.nanpercentile(draws, [50 - CONFIDENCE / 2, 50 + CONFIDENCE / 2]).tolist()
    return low, high
