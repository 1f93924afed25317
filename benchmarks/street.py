"""Score a model on a drive: STQ, STQ with blank images, and how well opacity predicts visibility.

python benchmarks/street.py DATA MODEL A:B [A:B ...]
"""

import sys
from dataclasses import replace

import numpy as np
from scipy.stats import rankdata

import occstream
from occstream.metrics.stq import Scorer


def auroc(scores, positive):
    count = positive.sum()
    return (rankdata(scores)[positive].sum() - count * (count + 1) / 2) / (count * (~positive).sum())


def track(tracker, scene, grey=None):
    """The scores, and a row for each Gaussian in view and in the grid: opacity, range, and `mask_camera` there."""
    tracker.reset()
    scorer, rows = Scorer(scene.classes), []
    for index, frame in enumerate(scene):
        if grey is not None:
            frame = replace(frame, images={name: np.full_like(image, grey) for name, image in frame.images.items()})
        result, labels = tracker.step(frame), scene.labels(index)
        scorer.add(labels, result.semantics, result.instances)
        gaussians = result.gaussians
        voxels, inside = scene.grid.locate(gaussians.centres)
        columns = gaussians.opacity, np.linalg.norm(gaussians.centres, axis=1), labels.mask_camera[tuple(voxels.T)]
        rows.append(np.column_stack(columns)[inside & gaussians.in_view])
    return scorer.scores(), np.concatenate(rows).T


def main(data, model, *ranges):
    tracker = occstream.Tracker.load(model)
    print(f"{sum(weights.numel() for weights in tracker.model.parameters()):,} parameters")
    for frames in ranges:
        (scene,) = occstream.load_scenes(data, frames=slice(*map(int, frames.split(":"))))
        scores, (opacity, distance, visible) = track(tracker, scene)
        print(f"{frames}: STQ {scores.stq:.1f}, AQ {scores.aq:.1f}, mIoU {scores.miou:.1f}, IoU {scores.iou:.1f}")
        print("  " + ", ".join(f"{name} {iou:.0f}" for name, iou in scores.class_iou.items()))
        print(
            f"  AUROC of opacity {auroc(opacity, visible > 0):.3f}, of nearness {auroc(-distance, visible > 0):.3f}",
            end="",
        )
        print(f" ({visible.mean():.0%} of {len(visible)} visible)")
        black, grey = (track(tracker, scene, level)[0].stq for level in (0, 128))
        print(f"  STQ with black images {black:.1f}, with grey {grey:.1f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
