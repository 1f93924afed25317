"""A model's step through Python, whole and by stage."""

import cProfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from occstream.benchmarking.meters import peak_memory, timed, times_ms, warmup_calls
from occstream.benchmarking.table import Row, Setting
from occstream.data.frame import Frame
from occstream.data.scenes import load_scenes
from occstream.model import memory
from occstream.model.backbone import ImageEncoder
from occstream.model.decoder import InstanceDecoder
from occstream.model.encoder import GaussianEncoder
from occstream.model.gaussians import GaussianHead, Gaussians
from occstream.model.lift import lift
from occstream.model.panoptic import assemble
from occstream.model.recall import FineMemory
from occstream.model.surfaces import add_unsure_surfaces
from occstream.model.tracks import move_tracks, update_tracks
from occstream.model.volume import Fusion, TrackMap, VolumeEncoder
from occstream.model.voxels import VoxelHead
from occstream.tracker import Tracker

_UPKEEP = "move, prune and confidence"
_STAGES: dict[str, list[Any]] = {
    "images and depth": [ImageEncoder.forward],
    "lift and volume": [lift, VolumeEncoder.forward],
    _UPKEEP: [memory.Motion.forward, memory.prune, memory.updated_confidence],
    "refill and encode": [memory.refill, GaussianEncoder.forward, GaussianHead.forward],
    "splat and fuse": [Gaussians.splat, TrackMap.forward, Fusion.forward],
    "objects and tracks": [InstanceDecoder.forward, move_tracks, update_tracks],
    "voxels and ids": [VoxelHead.forward, assemble, add_unsure_surfaces],
    "fine memory": [FineMemory.move, FineMemory.blend],
}


def rows(setting: Setting) -> Iterator[Row]:
    frames, tracker = list(load_scenes(setting.drive)[0]), Tracker.load(setting.model, setting.device, cuda_graphs=True)
    step = timed("Tracker.step", times_ms(tracker.step, frames, tracker.device))
    yield step
    if tracker.device.type == "cpu":
        stages = _stages(tracker, frames)
        yield from stages.values()
        yield Row(f"Share of {_UPKEEP}", 100 * stages[_UPKEEP].value / step.value, "%", at_most=2)
    start = time.perf_counter()
    with peak_memory("Peak memory", tracker.device) as peak:
        counts = [(len(result.tracks), np.mean(result.semantics != result.free)) for result in tracker.track(frames)]
    yield Row("Tracker.track, a frame", 1000 * (time.perf_counter() - start) / len(frames), "ms")
    yield peak
    tracks, occupied = np.mean(counts, axis=0).tolist()
    yield Row("Tracks in a frame", tracks, "")
    yield Row("Occupied voxels", 100 * occupied, "%")


def _stages(tracker: Tracker, frames: Sequence[Frame]) -> dict[str, Row]:
    tracker.reset()
    times = []
    for frame in frames:
        with cProfile.Profile(builtins=False) as profile:
            tracker.step(frame)
        spent = {entry.code: 1000 * entry.totaltime for entry in profile.getstats()}
        times.append([sum(spent.get(function.__code__, 0) for function in functions) for functions in _STAGES.values()])
    by_stage = np.array(times[warmup_calls(tracker.device) :]).T
    return {name: timed(f"  {name}", each) for name, each in zip(_STAGES, by_stage, strict=True)}
