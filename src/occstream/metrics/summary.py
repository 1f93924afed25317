"""From the scenes' tallies to the scores that are reported, with their intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from occstream.metrics.history import flicker_figures
from occstream.metrics.pq import pq_figures
from occstream.metrics.protocols import Protocol
from occstream.metrics.ray_iou import ray_figures
from occstream.metrics.scenes import AGES, RANGES, SceneTally
from occstream.metrics.stq import HEADLINE, association, by_class, stq_figures
from occstream.metrics.switches import Switched, worst
from occstream.metrics.tallies import Figures, Tally, bootstrap_weights, interval, weighted


@dataclass(frozen=True, kw_only=True)
class RegionScores:
    """In percent, and None where there is nothing to score."""

    stq: float | None
    aq: float | None
    miou: float | None
    iou: float | None
    stq1: float | None
    aq1: float | None
    miou_things: float | None
    miou_stuff: float | None
    pq: float | None
    pq_dagger: float | None
    voxels: int  # Those that are occupied in the labels.
    tubes: int
    class_iou: dict[str, float]
    class_aq: dict[str, float]
    class_pq: dict[str, float]
    intervals: dict[str, tuple[float, float]]  # By score's name. One scene gives none.


@dataclass(frozen=True, kw_only=True)
class Evaluation(RegionScores):
    """The scores on visible voxels, and all the others. A headline score with nothing to score is 0."""

    stq: float
    aq: float
    miou: float
    iou: float
    ray_iou: float | None = None
    ray_iou_1m: float | None = None
    ray_iou_2m: float | None = None
    ray_iou_4m: float | None = None
    flicker: float | None = None
    hidden_flicker: float | None = None
    id_switches: int
    id_matches: int
    worst_switches: list[Switched]
    frames: int
    unlabelled_frames: int
    protocol: str
    rules: str
    label_rule: str
    left_out: str  # Which scores are missing, and why.
    by_range: dict[str, RegionScores]
    hidden: RegionScores | None = None
    hidden_by_time: dict[str, RegionScores] = field(default_factory=dict)
    scenes: list[SceneTally] = field(repr=False)


def summarise(scenes: Sequence[SceneTally], protocol: Protocol, /, **description: Any) -> Evaluation:
    """`description` holds the fields that do not come from tallies."""
    # One order, so that the sums and the draws do not depend on which process scored what.
    scenes = sorted(scenes, key=lambda scene: scene.name)
    draws = bootstrap_weights(len(scenes))

    def score(part: str, figures_of: Callable[[Tally], Figures]) -> dict[str, Any]:
        tallies = [scene.tallies[part] for scene in scenes]
        figures, drawn = (figures_of(weighted(tallies, weights)) for weights in (np.ones(len(scenes)), draws))
        known = {name: float(value) for name, value in figures.items() if not value.ndim and not np.isnan(value)}
        return {
            **{
                name: by_class(value, protocol.classes) if value.ndim else known.get(name)
                for name, value in figures.items()
            },
            "intervals": {name: interval(drawn[name]) for name in known if len(scenes) > 1},
        }

    def region(part: str) -> dict[str, Any]:
        voxels, tubes = (
            int(np.sum([scene.tallies[part][name] for scene in scenes])) for name in ("true_voxels", "tubes")
        )
        return score(part, lambda tally: _region_figures(tally, protocol)) | {"voxels": voxels, "tubes": tubes}

    fields = region("visible")
    fields |= {name: fields[name] or 0.0 for name in HEADLINE}
    if "hidden" in scenes[0].tallies:
        for more in (score("rays", ray_figures), score("flicker", flicker_figures)):
            fields |= more | {"intervals": fields["intervals"] | more["intervals"]}
        fields["hidden"] = RegionScores(**region("hidden"))
        fields["hidden_by_time"] = {name: RegionScores(**region(name)) for name in AGES}
    return Evaluation(
        **fields,
        **description,
        by_range={name: RegionScores(**region(name)) for name in RANGES},
        id_switches=sum(scene.id_switches for scene in scenes),
        id_matches=sum(scene.id_matches for scene in scenes),
        worst_switches=worst(record for scene in scenes for record in scene.worst_switches),
        frames=sum(scene.frames for scene in scenes),
        rules=protocol.rules,
        scenes=scenes,
    )


def _region_figures(tally: Tally, protocol: Protocol) -> Figures:
    figures, aq1 = stq_figures(tally, protocol), association(tally, "frame_")
    return figures | {"stq1": np.sqrt(aq1 * figures["miou"]), "aq1": aq1} | pq_figures(tally, protocol.is_thing)
