"""The data of each training step, as a function of the seed and the step's number alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from occstream.data.scene import Scene
from occstream.geometry.poses import Pose, invert
from occstream.model.inputs import Inputs, Moment, Sample, make_inputs
from occstream.training.augmentation import random_camera, random_ego_change, recolour, reproject
from occstream.training.config import TrainingConfig
from occstream.training.targets import Targets, object_targets, pixel_targets, stack_targets, voxel_targets


class Step(NamedTuple):
    stream: int
    frames: list[tuple[Inputs, Targets | None]]  # Warm-up frames have no targets.


class Clip(NamedTuple):
    scene: Scene
    indices: list[int]
    new_from_old: Pose


class Steps(Dataset[Step]):
    def __init__(self, scenes: Sequence[Scene], config: TrainingConfig, seed: int) -> None:
        self._scenes, self._config, self._seed = scenes, config, seed
        self._ends = np.cumsum([len(scene) for scene in scenes])

    def __getitem__(self, index: int) -> Step:
        config = self._config.clips
        turn, stream = divmod(index, config.streams)
        # Streams start their clips at different turns, so that cold starts are spread out.
        number, progress = divmod(turn + stream, config.steps_per_clip)
        clips = [self.clip(stream, number, slot) for slot in range(config.batch_size)]
        end = config.warmup_frames + (progress + 1) * config.gradient_frames
        random = np.random.default_rng([self._seed, 0, index])
        frames = []
        for place in range(end - config.gradient_frames if progress else 0, end):
            loaded = [self._load(clip, place, random) for clip in clips]
            targets = [target for _, target in loaded if target]
            inputs = make_inputs([sample for sample, _ in loaded], self._config.model)
            frames.append((inputs, stack_targets(targets) if targets else None))
        return Step(stream, frames)

    def clip(self, stream: int, number: int, slot: int) -> Clip:
        config, random = self._config.clips, np.random.default_rng([self._seed, 1, stream, number, slot])
        scene = self._scenes[int(np.searchsorted(self._ends, random.integers(self._ends[-1]), side="right"))]
        length = config.warmup_frames + config.steps_per_clip * config.gradient_frames
        interval_s = np.median(np.diff(scene.timestamps_ns)) * 1e-9 if len(scene) > 1 else np.inf
        longest = min(config.max_interval_s / interval_s, (len(scene) - 1) / max(length - 1, 1))
        stride = int(random.integers(1, max(int(longest), 1) + 1))
        # Clips may overhang and are then pushed back in, or a scene's first and last frames would be rare.
        span = (length - 1) * stride
        start = int(np.clip(random.integers(-(span // 2), len(scene) - span // 2), 0, max(len(scene) - 1 - span, 0)))
        indices = [(start + place * stride) % len(scene) for place in range(length)]
        return Clip(scene, indices, random_ego_change(random, self._config.augmentation, scene.grid))

    def _load(self, clip: Clip, place: int, random: np.random.Generator) -> tuple[Sample, Targets | None]:
        (scene, indices, new_from_old), config = clip, self._config.augmentation
        size, index = (self._config.model.image_width, self._config.model.image_height), indices[place]
        views, coverage = [], []
        for image, camera in scene.frame(index).views().values():
            if random.random() >= config.camera_dropout:
                changed = random_camera(random, config, camera, *size)
                warped, covered = reproject(image, camera, changed)
                views.append((recolour(random, config.colour, warped), changed.moved(new_from_old)))
                coverage.append((changed, covered))

        def moment(index: int) -> Moment:
            return Moment(int(scene.timestamps_ns[index]), scene.world_from_ego(index) @ invert(new_from_old))

        # A scene shorter than the clip starts again, with an empty memory.
        follows = place > 0 and indices[place - 1] < index
        sample = Sample(views, moment(index), moment(indices[place - 1]) if follows else None)
        if place < self._config.clips.warmup_frames:
            return sample, None
        labels, grid, classes = scene.labels(index), scene.grid, scene.classes
        voxels = voxel_targets(labels, grid, classes, new_from_old)
        pixels = pixel_targets(coverage, size, scene.points(index), labels, grid, classes, new_from_old)
        return sample, Targets(
            voxels, pixels, object_targets(voxels, scene.boxes(index).moved(new_from_old), grid, classes)
        )
