"""What lenses cost: scores on the same simulated drives through each kind, and the time to prepare a frame.

python benchmarks/lenses.py [SCENES [FRAMES [MODEL]]]

Every rig is scored on the voxels that the usual pinhole rig sees. With 0 scenes, only the times are measured.
"""

import sys
import time

import cv2
import numpy as np

import occstream
from occstream.metrics.stq import HEADLINE, Scorer
from occstream.model.samples import Sample
from occstream.simulation.rigs import LENSES, random_rig
from occstream.simulation.scene import SimulatedScene

SEED = 1000


def scores(tracker, count, length):
    scorers = {lens: Scorer(tracker.classes) for lens in LENSES}
    for number in range(count):
        scenes = {
            lens: SimulatedScene(lens, [SEED, number], 0.5 * np.arange(length), image_width=512, lens=lens)
            for lens in LENSES
        }
        labels = [scenes["pinhole"].labels(index) for index in range(length)]
        for lens, scene in scenes.items():
            tracker.reset()
            for frame, truth in zip(scene, labels, strict=True):
                result = tracker.step(frame)
                scorers[lens].add(truth, result.semantics, result.instances)
            scorers[lens].end_scene()
    for lens, scorer in scorers.items():
        print(f"{lens:10}", *(f"{name} {getattr(scorer.scores(), name):.1f}" for name in HEADLINE), sep="   ")


def times(config):
    cv2.setNumThreads(1)
    random = np.random.default_rng(0)
    for width in (512, 1536):
        for lens in LENSES:
            cameras = random_rig(random, width, lens, varied=False).cameras
            images = {name: random.integers(0, 256, (c.height, c.width, 3), np.uint8) for name, c in cameras.items()}
            frame, spent = occstream.Frame(timestamp_ns=0, world_from_ego=np.eye(4), images=images, cameras=cameras), []
            for _ in range(20):
                start = time.process_time()
                views = Sample.of(frame, None, config).views
                spent.append(1e3 * (time.process_time() - start))
            print(
                f"{lens:10} {len(cameras)} × {cameras['front'].width}×{cameras['front'].height} to {len(views)} views: "
                f"first frame {spent[0]:.0f} ms, later ones {np.median(spent):.1f} ms"
            )


def main(count=4, length=5, model=None):
    tracker = occstream.Tracker.load(model)
    if int(count):
        scores(tracker, int(count), int(length))
    times(tracker.model.config)


if __name__ == "__main__":
    main(*sys.argv[1:])
