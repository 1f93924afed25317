"""The data of each training step, as a function of the seed and the step's number alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert
from occstream.model.inputs import Inputs, Moment, Sample, make_inputs
from occstream.simulation.scene import SimulatedScene
from occstream.training.augmentation import random_camera, random_ego_change, recolour, reproject
from occstream.training.config import AugmentationConfig, TrainingConfig
from occstream.training.targets import Targets, object_targets, pixel_targets, stack_targets, voxel_targets

_SIMULATED_SPAN_S = 8


class Step(NamedTuple):
    stream: int
    frames: list[tuple[Inputs, Targets | None]]  # Warm-up frames have no targets.


class Clip(NamedTuple):
    scene: Scene
    indices: list[int]
    augmentation: AugmentationConfig
    new_from_old: Pose


class Steps(Dataset[Step | InputError]):
    def __init__(self, scenes: Sequence[Scene], config: TrainingConfig, seed: int) -> None:
        self._scenes, self._config, self._seed = scenes, config, seed
        self._ends = np.cumsum([len(scene) for scene in scenes])
        self._length = config.clips.warmup_frames + config.clips.steps_per_clip * config.clips.gradient_frames
        self._simulated: dict[tuple[int, int], tuple[int, Scene]] = {}

    def __getitem__(self, index: int) -> Step | InputError:
        """An error is returned, since a loader's worker would wrap a raised one in its traceback."""
        try:
            return self._step(index)
        except InputError as error:
            return error

    def _step(self, index: int) -> Step:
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
        random, simulation = np.random.default_rng([self._seed, 1, stream, number, slot]), self._config.simulation
        batch = number // simulation.reuse
        if np.random.default_rng([self._seed, 2, stream, batch, slot]).random() < simulation.share:
            scene, indices = self._simulate(stream, batch, slot), list(range(self._length))
            augmentation = simulation.augmentation
        else:
            scene = self._scenes[int(np.searchsorted(self._ends, random.integers(self._ends[-1]), side="right"))]
            indices, augmentation = self._choose_frames(scene, random), self._config.augmentation
        return Clip(scene, indices, augmentation, random_ego_change(random, augmentation, scene.grid))

    def _choose_frames(self, scene: Scene, random: np.random.Generator) -> list[int]:
        interval_s = np.median(np.diff(scene.timestamps_ns)) * 1e-9 if len(scene) > 1 else np.inf
        longest = min(self._config.clips.max_interval_s / interval_s, (len(scene) - 1) / max(self._length - 1, 1))
        stride = int(random.integers(1, max(int(longest), 1) + 1))
        # Clips may overhang and are then pushed back in, or a scene's first and last frames would be rare.
        span = (self._length - 1) * stride
        start = int(np.clip(random.integers(-(span // 2), len(scene) - span // 2), 0, max(len(scene) - 1 - span, 0)))
        return [(start + place * stride) % len(scene) for place in range(self._length)]

    def _simulate(self, stream: int, batch: int, slot: int) -> Scene:
        """Its seed has more parts than any of `occstream simulate`, so no stored scene is ever trained on."""
        if self._simulated.get((stream, slot), (None,))[0] != batch:
            seed, config = [self._seed, 3, stream, batch, slot, 1], self._config
            random = np.random.default_rng(seed)
            interval_s = min(random.choice([0.1, 0.3, 0.5], p=[0.1, 0.1, 0.8]), config.clips.max_interval_s)
            scene = SimulatedScene(
                "simulated",
                seed,
                random.uniform(0, _SIMULATED_SPAN_S) + interval_s * np.arange(self._length),
                image_width=3 * config.model.image_width // 2,
                varied=random.random() < config.simulation.varied_rigs,
                grid=self._scenes[0].grid if self._scenes else Grid(),
                remembered_frames=self._length if config.simulation.reuse > 1 else 1,
            )
            self._simulated[stream, slot] = batch, scene
        return self._simulated[stream, slot][1]

    def _load(self, clip: Clip, place: int, random: np.random.Generator) -> tuple[Sample, Targets | None]:
        scene, indices, config, new_from_old = clip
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
