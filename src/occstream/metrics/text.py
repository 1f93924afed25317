"""Scores as text for a terminal."""

from collections.abc import Iterable, Mapping

from occstream.metrics.stq import HEADLINE
from occstream.metrics.summary import Evaluation, RegionScores
from occstream.metrics.tallies import CONFIDENCE

_TITLES = {"stq": "STQ", "aq": "AQ", "miou": "mIoU", "iou": "IoU", "stq1": "STQ1", "aq1": "AQ1"}
_TITLES |= {"miou_things": "things", "miou_stuff": "stuff", "pq": "PQ"}
_WORST_PRINTED, _FRAMES_PRINTED = 5, 2


def headline(scores: Evaluation) -> str:
    return "   ".join(f"{_TITLES[name]} {getattr(scores, name):.2f}" for name in HEADLINE)


def describe(scores: Evaluation) -> str:
    intervals = "   ".join(
        "{} {:.2f} to {:.2f}".format(_TITLES[name], *scores.intervals[name])
        for name in HEADLINE
        if name in scores.intervals
    )
    unlabelled = f" ({scores.unlabelled_frames} more have no labels)" * bool(scores.unlabelled_frames)
    paragraphs = (
        [headline(scores), intervals and f"{CONFIDENCE}% intervals over {len(scores.scenes)} scenes: {intervals}"],
        _regions(scores),
        _classes(scores),
        [*_rays_and_flicker(scores), *_switches(scores)],
        [
            f"{scores.frames} frames{unlabelled}, {scores.tubes} objects, protocol {scores.protocol}.",
            *(scores.rules, scores.label_rule, scores.left_out),
        ],
    )
    return "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs)


def _regions(scores: Evaluation) -> list[str]:
    regions: dict[str, RegionScores] = {"Visible": scores} | _indented(scores.by_range)
    if scores.hidden:
        regions |= {"Hidden, seen before": scores.hidden} | _indented(scores.hidden_by_time)
    return [_row("", [*_TITLES.values(), "objects"]) + f"{'voxels':>11}"] + [
        _row(title, [*(_number(getattr(region, name)) for name in _TITLES), str(region.tubes)]) + f"{region.voxels:11}"
        for title, region in regions.items()
    ]


def _indented(regions: Mapping[str, RegionScores]) -> dict[str, RegionScores]:
    return {f"  {name}": region for name, region in regions.items() if region.voxels}


def _classes(scores: Evaluation) -> list[str]:
    columns = {"IoU": scores.class_iou, "AQ": scores.class_aq, "PQ": scores.class_pq}
    columns |= {"hidden": scores.hidden.class_iou} if scores.hidden else {}
    rows = (_row(name, (_number(column.get(name)) for column in columns.values())) for name in scores.class_iou)
    return [_row("", columns), *rows]


def _rays_and_flicker(scores: Evaluation) -> list[str]:
    if not scores.hidden:
        return []
    within = ", ".join(map(_number, (scores.ray_iou_1m, scores.ray_iou_2m, scores.ray_iou_4m)))
    return [
        f"RayIoU {_number(scores.ray_iou)} (within 1, 2 and 4 m: {within})",
        f"Flicker, in percent of static voxels a frame: {_number(scores.flicker)} visible, "
        f"{_number(scores.hidden_flicker)} hidden",
    ]


def _switches(scores: Evaluation) -> list[str]:
    return [f"Id switches: {scores.id_switches} in {scores.id_matches} matches"] + [
        f"  {record.switches} for {record.class_name} {record.true_id} of {record.scene}, "
        f"at {', '.join(record.frames[:_FRAMES_PRINTED])}{', ...' * (record.switches > _FRAMES_PRINTED)}"
        for record in scores.worst_switches[:_WORST_PRINTED]
    ]


def _row(title: str, cells: Iterable[str]) -> str:
    return f"{title:22}" + "".join(f"{cell:>8}" for cell in cells)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
