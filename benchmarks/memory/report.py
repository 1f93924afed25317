"""The tables and the plots."""

import numpy as np
from matplotlib.figure import Figure

from occstream.metrics.history import flicker_figures
from occstream.metrics.stq import association, stq_figures
from occstream.metrics.tallies import bootstrap_weights, interval, weighted

PAIRS = ("long drive", "second lap", "stay and go")
_INTERVAL = "{:+.2f} [{:+.2f}, {:+.2f}]"


def total(scenes, part, weights=None):
    return weighted([scene[part] for scene in scenes], np.ones(len(scenes)) if weights is None else weights)


def stq(runs, protocol, weights=None):
    """The mean over runs, each of which is a list of scenes."""
    return np.mean([stq_figures(total(scenes, "visible", weights), protocol)["stq"] for scenes in runs], axis=0)


def difference(runs, others, protocol):
    """In STQ, with its interval, paired over the seeds and scenes of `runs`."""
    count = len(runs[0])
    others = [scenes[:count] for scenes in others[: len(runs)]]
    plain, drawn = (stq(runs, protocol, w) - stq(others, protocol, w) for w in (None, bootstrap_weights(count)))
    return plain, *interval(drawn)


def print_table(results, reference, protocol):
    print(f"Row | Scenes | STQ by seed | Against {reference} | AQ | mIoU | Hidden IoU | Hidden mIoU | Flicker", end="")
    print(" | Movers' AQ | Trails a scene | Ids kept")
    for name, runs in results.items():
        scenes = [scene for run in runs for scene in run]
        visible, hidden = (stq_figures(total(scenes, part), protocol) for part in ("visible", "hidden"))
        counts, flicker = total(scenes, "counts"), flicker_figures(total(scenes, "flicker"))["flicker"]
        figures = visible["aq"], visible["miou"], hidden["iou"], hidden["miou"], flicker
        print(
            f"{name} | {len(runs[0])}",
            ", ".join(f"{stq([run], protocol):.2f}" for run in runs),
            _INTERVAL.format(*difference(runs, results[reference], protocol)) if reference in results else "",
            *(f"{value:.1f}" for value in (*figures, association(total(scenes, "movers")))),
            f"{counts['trails'][0] / len(scenes):,.0f} | {counts['survived'][0]:.0f} of {counts['occlusions'][0]:.0f}",
            sep=" | ",
        )


def report_variants(results, protocol, folder):
    print_table(results, "SGE", protocol)
    if "SGE" in results:
        rows = {name: difference(runs, results["SGE"], protocol) for name, runs in results.items() if name != "SGE"}
        names = sorted(rows, key=rows.get)
        figure = Figure(figsize=(7, 1 + 0.22 * len(names)), layout="constrained")
        axes, (middle, low, high) = figure.subplots(), np.array([rows[name] for name in names]).T
        axes.axvline(0, color="grey", linewidth=1)
        axes.hlines(names, low, high)
        axes.plot(middle, names, "o")
        axes.set(xlabel="STQ against SGE's, with 95% intervals over scenes")
        figure.savefig(folder / "ablations.png", dpi=90)


def report_conditions(results, protocol, folder):
    print_table({name: [scenes] for name, scenes in results.items() if name not in PAIRS}, "default", protocol)
    for name in (name for name in PAIRS if name in results):
        means = (f"{key} {np.mean([scene[key] for scene in results[name]]):.1f}" for key in results[name][0])
        print(f"{name}, {len(results[name])} scenes:", ", ".join(means))

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("noise", "bias"), strict=True):
        for exact, suffix in (("default", ""), ("published rule", ", published rule")):
            sizes = [size for size in (1, 2) if f"pose {kind} {size}{suffix}" in results]
            if sizes and exact in results:
                names = [f"pose {kind} {size}{suffix}" for size in sizes]
                stqs = [stq([results[name][: len(results[names[0]])]], protocol) for name in (exact, *names)]
                axes.plot([0.2 * size for size in (0, *sizes)], stqs, "o-", label=exact)
                axes.legend()
        axes.set(xlabel=f"Pose {kind} in half a second, m (2.5° per m)", ylabel="STQ" * (kind == "noise"))
    figure.savefig(folder / "pose-error.png", dpi=90)
