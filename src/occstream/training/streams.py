"""Dealing clips to streams, which take turns. Each stream carries its memory from one of its turns to the next."""

import math
import os
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import DataLoader

from occstream.errors import InputError
from occstream.model.inputs import Inputs
from occstream.model.tensors import Record, map_tensors, pad_axis
from occstream.threads import CORES, Prefetched
from occstream.training.clips import Clip, Clips
from occstream.training.config import ClipConfig
from occstream.training.restyling import mirror_images, recolour
from occstream.training.targets import Targets, stack_padded

_MAX_WORKERS = 16
# Each shape needs a CUDA graph of its own, so there should be few.
_GPU_OBJECT_MULTIPLE = 64


class Turn(NamedTuple):
    stream: int
    warmup: tuple[Inputs, ...]
    frames: tuple[tuple[Inputs, Targets], ...]


class Streams:
    """Without reuse, a turn's data depends only on the seed, the turn's number and the process."""

    def __init__(
        self, clips: Clips, config: ClipConfig, seed: int, device: torch.device, rank: int = 0, processes: int = 1
    ) -> None:
        self._clips, self._config, self._seed, self._device = clips, config, seed, device
        self._rank, self._processes = rank, processes

    def turns(self, first: int = 0, local_processes: int = 1) -> Generator[Turn]:
        config, workers = self._config, _workers(self._device, local_processes)
        wanted = (number for _, _, numbers in self._plan(first) for number in numbers if number is not None)
        loader = DataLoader(
            self._clips,
            batch_size=None,
            sampler=wanted,
            num_workers=workers,
            pin_memory=self._device.type == "cuda",
            worker_init_fn=_give_way,
        )
        pool: deque[Clip] = deque(maxlen=config.pool if config.reuse > 1 else 0)
        batches = {}
        with closing(Prefetched(iter(loader), config.batch_size if workers else 0)) as fresh:
            for turn, (stream, progress, numbers) in enumerate(self._plan(first), first):
                if numbers:
                    random = np.random.default_rng(
                        [self._seed, 2, turn - progress * config.streams + (1 << 32), self._rank]
                    )
                    clips = [self._to_device(next(fresh)) for number in numbers if number is not None]
                    while len(clips) < len(numbers) and fresh.ready:
                        clips.append(self._to_device(next(fresh)))
                    pool.extend(clips)
                    clips += [pool[random.integers(len(pool))] for _ in numbers[len(clips) :]]
                    batches[stream] = self._batch(clips, random)
                yield self._turn(stream, progress, batches[stream])

    def _plan(self, first: int) -> Iterator[tuple[int, int, list[int | None]]]:
        """Each turn's stream, its place in its clips, and the clips it opens: None where an old one will do."""
        config = self._config
        for turn in count(first):
            lap, stream = divmod(turn, config.streams)
            # Streams open their clips in different laps, so that cold starts are spread out.
            opened, progress = divmod(lap + stream, config.steps_per_clip)
            starting = turn < first + config.streams
            start = ((opened * config.streams + stream) * self._processes + self._rank) * config.batch_size
            numbers = range(start, start + config.batch_size) if starting or not progress else ()
            yield stream, progress, [number if starting or number % config.reuse == 0 else None for number in numbers]

    def _to_device(self, clip: Clip | InputError) -> Clip:
        if isinstance(clip, InputError):
            raise clip
        return map_tensors(lambda values: values.to(self._device, non_blocking=True), clip)

    def _batch(self, clips: list[Clip], random: np.random.Generator) -> Clip:
        inputs, targets = stack_padded(clips)
        multiple = _GPU_OBJECT_MULTIPLE if inputs.images.is_cuda else 1
        objects = multiple * max(math.ceil(targets.objects.ids.shape[2] / multiple), 1)
        # A warm-up frame may have more cameras than any frame with targets.
        pixels = pad_axis(targets.pixels, 2, inputs.present.shape[2])
        targets = Targets(targets.voxels, pixels, pad_axis(targets.objects, 2, objects))
        generator = torch.Generator(self._device).manual_seed(int(random.integers(1 << 62)))
        batch = Clip(inputs._replace(images=recolour(inputs.images, self._config.colour, generator)), targets)
        return mirror_images(batch) if self._config.mirror_images and random.random() < 0.5 else batch

    def _turn(self, stream: int, progress: int, batch: Clip) -> Turn:
        def at(record: Record, place: int) -> Record:
            return map_tensors(lambda values: values[:, place].contiguous(), record)

        warmup, length = self._config.warmup_frames, self._config.gradient_frames
        places = range(progress * length, (progress + 1) * length)
        frames = tuple((at(batch.inputs, warmup + place), at(batch.targets, place)) for place in places)
        return Turn(stream, tuple(at(batch.inputs, place) for place in range(0 if progress else warmup)), frames)


def _workers(device: torch.device, local_processes: int) -> int:
    """On a CPU, loading in other processes would only take cores from the network."""
    return 0 if device.type == "cpu" else min(max(CORES // local_processes - 1, 1), _MAX_WORKERS)


def _give_way(worker: int) -> None:
    """The workers fill every core, and must not hold up the process that feeds the GPU."""
    if os.name == "posix":
        os.nice(10)
        os.setpgid(0, 0)  # Ctrl-C must reach only the main process, which saves the run first.
