"""Training clips, each a function of the seed and its number alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import Dataset

from occstream.data.frame import Image
from occstream.data.rectifying import pinhole_views
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.geometry.camera import Camera
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose, invert
from occstream.model.inputs import Inputs, make_inputs
from occstream.model.samples import Moment, Sample
from occstream.simulation.rigs import LENSES
from occstream.simulation.scene import SimulatedScene
from occstream.training.augmentation import pose_errors, random_camera, random_ego_change, reproject
from occstream.training.config import AugmentationConfig, TrainingConfig
from occstream.training.targets import Targets, object_targets, pixel_targets, stack_padded, voxel_targets

_SIMULATED_SPAN_S = 8


class Clip(NamedTuple):
    """Time runs along the first axis. The targets are those of the last frames: warm-up frames have none."""

    inputs: Inputs
    targets: Targets


class Clips(Dataset[Clip | InputError]):
    def __init__(self, scenes: Sequence[Scene], config: TrainingConfig, seed: int) -> None:
        self._scenes, self._config, self._seed = scenes, config, seed
        self._ends = np.cumsum([len(scene) for scene in scenes])
        self._length = config.clips.warmup_frames + config.clips.steps_per_clip * config.clips.gradient_frames

    def __getitem__(self, number: int) -> Clip | InputError:
        """An error is returned, since a loader's worker would wrap a raised one in its traceback."""
        try:
            return self._clip(number)
        except InputError as error:
            return error

    def _clip(self, number: int) -> Clip:
        random, config = np.random.default_rng([self._seed, 1, number]), self._config
        if random.random() < config.simulation.share:
            scene, augmentation = self._simulate(number, random), config.simulation.augmentation
            indices = list(range(self._length))
        else:
            scene, augmentation = self._choose_scene(random), config.augmentation
            indices = self._choose_frames(scene, random)
        new_from_old = random_ego_change(random, augmentation, scene.grid)
        samples: list[Sample] = []
        errors, targets = pose_errors(random, augmentation, self._length), []
        for place, index in enumerate(indices):
            pose = scene.world_from_ego(index) @ invert(new_from_old)
            views, target = self._load(scene, index, place, augmentation, new_from_old, random)
            # A scene shorter than the clip starts again, with an empty memory.
            previous = samples[-1].now if place and indices[place - 1] < index else None
            if previous:
                previous = previous._replace(world_from_ego=previous.world_from_ego @ errors[place])
            samples.append(Sample(views, Moment(int(scene.timestamps_ns[index]), pose), previous))
            targets += [target] if target else []
        return Clip(make_inputs(samples, config.model), stack_padded(targets))

    def _choose_scene(self, random: np.random.Generator) -> Scene:
        return self._scenes[int(np.searchsorted(self._ends, random.integers(self._ends[-1]), side="right"))]

    def _choose_frames(self, scene: Scene, random: np.random.Generator) -> list[int]:
        interval_s = np.median(np.diff(scene.timestamps_ns)) * 1e-9 if len(scene) > 1 else np.inf
        longest = min(self._config.clips.max_interval_s / interval_s, (len(scene) - 1) / max(self._length - 1, 1))
        stride = int(random.integers(1, max(int(longest), 1) + 1))
        # Clips may overhang and are then pushed back in, or a scene's first and last frames would be rare.
        span = (self._length - 1) * stride
        start = int(np.clip(random.integers(-(span // 2), len(scene) - span // 2), 0, max(len(scene) - 1 - span, 0)))
        return [(start + place * stride) % len(scene) for place in range(self._length)]

    def _simulate(self, number: int, random: np.random.Generator) -> Scene:
        """Its seed has more parts than any of `occstream simulate`, so no stored scene is ever trained on."""
        config, photo = self._config, None
        interval_s = min(random.choice([0.1, 0.3, 0.5], p=[0.1, 0.05, 0.85]), config.clips.max_interval_s)
        wild = random.random() < config.simulation.wild_scenes
        if wild and self._scenes:
            source = self._choose_scene(random)
            images = list(source.frame(int(random.integers(len(source)))).images.values())
            photo = images[random.integers(len(images))] if images else None
        # Drawn apart, so that these shares change no other draw.
        shares = np.cumsum([config.simulation.fisheye_rigs, config.simulation.distorted_rigs])
        lens = LENSES[int((np.random.default_rng([self._seed, 4, number]).random() < shares).sum())]
        return SimulatedScene(
            "simulated",
            [self._seed, 3, number, 0, 0, 1],
            random.uniform(0, _SIMULATED_SPAN_S) + interval_s * np.arange(self._length),
            image_width=3 * config.model.image_width // 2,
            varied=random.random() < config.simulation.varied_rigs,
            lens=lens,
            wild=wild,
            photo=photo,
            grid=self._scenes[0].grid if self._scenes else Grid(),
        )

    def _load(
        self,
        scene: Scene,
        index: int,
        place: int,
        config: AugmentationConfig,
        new_from_old: Pose,
        random: np.random.Generator,
    ) -> tuple[list[tuple[Image, Camera]], Targets | None]:
        size, views, coverage = (self._config.model.image_width, self._config.model.image_height), [], []
        for image, camera in pinhole_views(scene.frame(index), *size):
            if random.random() >= config.camera_dropout:
                changed = random_camera(random, config, camera, *size)
                warped, covered = reproject(image, camera, changed)
                views.append((warped, changed.moved(new_from_old)))
                coverage.append((changed, covered))
        if place < self._config.clips.warmup_frames:
            return views, None
        labels, grid, classes = scene.labels(index), scene.grid, scene.classes
        voxels = voxel_targets(labels, grid, classes, new_from_old)
        pixels = pixel_targets(coverage, size, scene.points(index), labels, grid, classes, new_from_old)
        objects = object_targets(voxels, scene.boxes(index).moved(new_from_old), grid, classes)
        return views, Targets(voxels, pixels, objects)
