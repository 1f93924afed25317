"""Time the scorer against reading the labels, and measure its memory on a long stream.

python benchmarks/scoring.py RECORDING

The prediction is each label moved by one voxel, with new ids from the middle frame on. The target: the four headline
scores take at most a fifth of the time that `numpy.load` needs for the label files.
"""

import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import occstream
from occstream.files import write_arrays
from occstream.metrics.stq import Scorer

ROUNDS = 7


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def main(data):
    (scene,) = occstream.load_scenes(data)
    paths, frames = sorted(Path(data).glob("labels/*.npz")), []
    for index in range(len(scene)):
        labels = scene.labels(index)
        semantics, instances = (np.roll(array, 1, axis=0) for array in labels[:2])
        instances[instances > 0] += 1000 * (index >= len(scene) // 2)
        frames.append((labels, semantics, instances))

    def load():
        for path in paths:
            with np.load(path) as arrays:
                dict(arrays)

    def score(protocol="lags", repeats=1):
        scorer = Scorer(scene.classes, protocol)
        for _ in range(repeats):
            for frame in frames:
                scorer.add(*frame)
        return scorer.scores()

    for protocol in ("lags", "trackocc"):  # This also compiles the kernels.
        scores = score(protocol)
        print(f"{protocol}: STQ {scores.stq:.4f}, AQ {scores.aq:.4f}, mIoU {scores.miou:.4f}, IoU {scores.iou:.4f}")
    # In turns, so that a busy machine slows both alike.
    loading, scoring = np.median([(seconds(load), seconds(score)) for _ in range(ROUNDS)], axis=0) * 1000 / len(scene)
    print(f"numpy.load {loading:.2f} ms a frame, headline scores {scoring:.2f} ms: a ratio of {scoring / loading:.3f}")

    with tempfile.TemporaryDirectory() as folder:
        for index, (_, semantics, instances) in enumerate(frames):
            path = Path(folder, scene.name, f"{scene.frame_name(index)}.npz")
            write_arrays(path, {"semantics": semantics, "instances": instances})
        occstream.evaluate([scene[:2]], folder)
        for quick in (True, False):
            taken = seconds(lambda quick=quick: occstream.evaluate([scene], folder, quick=quick))
            print(f"evaluate{' --quick' * quick}, with reading: {1000 * taken / len(scene):.1f} ms a frame")

    for repeats in (1, 50):
        tracemalloc.start()
        score(repeats=repeats)
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        print(f"Scorer's peak memory over {repeats * len(scene)} frames: {peak_mb:.2f} MB")
        tracemalloc.stop()


if __name__ == "__main__":
    main(*sys.argv[1:])
