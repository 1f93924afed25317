"""The tables and the plot of benchmarks/memory.py."""

import numpy as np
from matplotlib.figure import Figure

from occstream.metrics.history import flicker_figures
from occstream.metrics.stq import association, stq_figures
from occstream.metrics.tallies import bootstrap_weights, interval, weighted

PAIRS = ("long drive", "second lap")


def report(results, protocol, picture):
    def figures(name, count, part="visible", weights=None):
        tally = weighted(
            [scene[part] for scene in results[name][:count]], np.ones(count) if weights is None else weights
        )
        return stq_figures(tally, protocol) if part in ("visible", "hidden") else tally

    print(
        "Row | Scenes | STQ | Less the default's | Hidden IoU, mIoU | Flicker | Movers' AQ | Trails a scene | Ids kept"
    )
    for name in (name for name in results if name not in PAIRS):
        count = len(results[name])
        stq, usual = (figures(each, count)["stq"] for each in (name, "default"))
        drawn, usually = (figures(each, count, weights=bootstrap_weights(count))["stq"] for each in (name, "default"))
        (low, high), share = interval(drawn - usually), 100 * stq / usual
        hidden, counts = figures(name, count, "hidden"), figures(name, count, "counts")
        flicker = flicker_figures(figures(name, count, "flicker"))["flicker"]
        print(
            f"{name} | {count} | {stq:.2f} | {stq - usual:+.2f} [{low:+.2f}, {high:+.2f}], {share:.1f}%",
            f"{hidden['iou']:.1f}, {hidden['miou']:.1f} | {flicker:.1f}",
            f"{association(figures(name, count, 'movers')):.1f} | {counts['trails'][0] / count:,.0f}",
            f"{counts['survived'][0]:.0f} of {counts['occlusions'][0]:.0f}",
            sep=" | ",
        )
    for name in (name for name in PAIRS if name in results):
        means = (f"{key} {np.mean([scene[key] for scene in results[name]]):.1f}" for key in results[name][0])
        print(f"{name}, {len(results[name])} scenes:", ", ".join(means))

    figure = Figure(figsize=(7, 2.8), layout="constrained")
    for axes, kind in zip(figure.subplots(1, 2, sharey=True), ("noise", "bias"), strict=True):
        for exact, suffix in (("default", ""), ("published rule", ", published rule")):
            sizes = [size for size in (1, 2) if f"pose {kind} {size}{suffix}" in results]
            if sizes and exact in results:
                names = [f"pose {kind} {size}{suffix}" for size in sizes]
                stqs = [figures(name, len(results[names[0]]))["stq"] for name in (exact, *names)]
                axes.plot([0.2 * size for size in (0, *sizes)], stqs, "o-", label=exact)
                axes.legend()
        axes.set(xlabel=f"Pose {kind} in half a second, m (2.5° per m)", ylabel="STQ" * (kind == "noise"))
    figure.savefig(picture, dpi=90)
