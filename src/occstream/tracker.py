"""Running a model over a stream of frames."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from occstream.data.boxes import Boxes
from occstream.data.classes import ClassSet
from occstream.data.frame import Frame
from occstream.data.predictions import GaussianArrays, Track
from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose
from occstream.model.convolutions import frozen_copy
from occstream.model.devices import choose_device, has_fast_bfloat16
from occstream.model.files import load_model
from occstream.model.graphs import Graphed
from occstream.model.inputs import Inputs, make_inputs
from occstream.model.panoptic import Panoptic
from occstream.model.samples import Sample
from occstream.model.step import SGE, Evidence, Outputs, State
from occstream.model.tensors import map_tensors
from occstream.model.tracks import Tracks
from occstream.result import Result
from occstream.threads import ahead


class _Prepared(NamedTuple):
    frame: Frame
    sample: Sample
    inputs: Inputs


class Tracker:
    """Takes one scene's frames in order of time. A frame that is refused leaves the memory as it was."""

    def __init__(
        self,
        model: SGE,
        device: str | torch.device = "auto",
        *,
        bfloat16: bool | None = None,
        cuda_graphs: bool = False,
    ) -> None:
        """`bfloat16` runs the heavy layers at that precision; by default they do where the processor has it.

        With `cuda_graphs`, a GPU replays each step as one graph. Later changes to the model's weights have no effect.
        """
        self.device = choose_device(device)
        bfloat16 = has_fast_bfloat16(self.device) if bfloat16 is None else bfloat16
        self.model, self._network = model, frozen_copy(model, self.device, bfloat16)
        self._network.uses_bfloat16 = bfloat16
        advance = partial(_advance, self._network)
        self._advance = Graphed(advance, self.device) if cuda_graphs and self.device.type == "cuda" else advance
        self.reset()

    @classmethod
    def load(
        cls,
        model: str | Path | None = None,
        device: str | torch.device = "auto",
        *,
        bfloat16: bool | None = None,
        cuda_graphs: bool = False,
    ) -> "Tracker":
        """From a `.safetensors` file or a run folder. The default is the bundled model."""
        return cls(load_model(model), device, bfloat16=bfloat16, cuda_graphs=cuda_graphs)

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @property
    def classes(self) -> ClassSet:
        return self.model.classes

    def reset(self) -> None:
        """Forget everything. The next frame opens a scene, whose ids start from 1."""
        self._state = self._network.empty_state(1)
        self._last: _Prepared | None = None

    @torch.inference_mode()
    def step(self, frame: Frame) -> Result:
        prepared = self._prepare(frame, self._last)
        with torch.autocast(self.device.type, enabled=False):  # A caller's autocast would spoil the geometry.
            panoptic, gaussians, state = self._advance(prepared.inputs, self._state)
        result = self._result(prepared, panoptic, gaussians, state)
        self._state, self._last = state, prepared
        return result

    def track(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """For recorded frames: as `step` from an empty memory, but reading a few frames ahead to fill a CPU's cores."""
        threads, network = torch.get_num_threads(), self._network
        if self.device.type != "cpu" or threads == 1:
            fresh = copy(self)
            fresh.reset()
            yield from map(fresh.step, frames)
            return
        state, last = network.empty_state(1), None
        snapshot = state.snapshot

        def see(frame: Frame) -> tuple[_Prepared, Evidence]:
            nonlocal last, snapshot
            last = self._prepare(frame, last)
            evidence = network.see(last.inputs, snapshot)
            snapshot = evidence.snapshot
            return last, evidence

        def update(seen: tuple[_Prepared, Evidence]) -> tuple[_Prepared, Outputs, State]:
            nonlocal state
            outputs, state = network(seen[0].inputs, state, seen[1])
            return seen[0], outputs, state

        def decode(updated: tuple[_Prepared, Outputs, State]) -> Result:
            return self._result(updated[0], *_decode(network, *updated[1:]))

        stages: Iterable[Any] = frames
        for stage in (see, update, decode):  # Small operations share out badly, and whole stages well.
            stages = ahead(partial(_on_threads, threads // 2, stage), stages, 1)
        try:
            yield from stages
        finally:
            torch.set_num_threads(threads)  # A stage's number also became that of every new thread.

    def _prepare(self, frame: Frame, last: _Prepared | None) -> _Prepared:
        same_scene = last and (last.frame.scene, last.frame.source) == (frame.scene, frame.source)
        previous = last.sample.now if last and same_scene else None
        if previous and frame.timestamp_ns <= previous.timestamp_ns:
            raise InputError(
                f"scene {frame.scene!r}: frame {frame.timestamp_ns} is not later than {previous.timestamp_ns}; "
                "give frames in order of time, or call reset() to start again"
            )
        sample = Sample.of(frame, previous, self.model.config)
        inputs = map_tensors(lambda values: values.to(self.device), make_inputs([sample], self.model.config))
        return _Prepared(frame, sample, inputs)

    def _result(
        self, prepared: _Prepared, panoptic: Panoptic, gaussians: tuple[torch.Tensor, ...], state: State
    ) -> Result:
        frame, sample, _ = prepared
        return Result(
            semantics=_array(panoptic.semantics),
            instances=_array(panoptic.instances),
            tracks=self._seen_tracks(state.tracks, frame.world_from_ego),
            gaussians=GaussianArrays(*map(_array, gaussians)),
            timestamp_ns=frame.timestamp_ns,
            grid=self.grid,
            classes=self.classes,
            world_from_ego=frame.world_from_ego,
            cameras=[camera for _, camera in sample.views],
        )

    def _seen_tracks(self, tracks: Tracks, world_from_ego: Pose) -> list[Track]:
        ids, classes, centres, sizes, headings, velocities, scores, seen = map(
            _array, (tracks.ids, tracks.classes, *tracks.boxes, tracks.velocities, tracks.scores, tracks.seen)
        )
        yaws, velocities = np.arctan2(headings[:, 1], headings[:, 0]), np.pad(velocities, ((0, 0), (0, 1)))
        world = Boxes(ids, classes.argmax(axis=1), centres, sizes, yaws, velocities).moved(world_from_ego)
        return [
            Track(
                id=int(ids[slot]),
                class_name=self.classes.names[self.classes.things[world.classes[slot]]],
                score=float(scores[slot]),
                centre=tuple(world.centres[slot].tolist()),
                size=tuple(sizes[slot].tolist()),
                yaw=float(world.yaws[slot]),
                velocity=tuple(world.velocities[slot, :2].tolist()),
            )
            for slot in np.argsort(ids)
            if seen[slot] and self.classes.things
        ]


def _advance(model: SGE, inputs: Inputs, state: State) -> tuple[Panoptic, tuple[torch.Tensor, ...], State]:
    """All of a step that runs on the device."""
    return _decode(model, *model(inputs, state))


def _decode(model: SGE, outputs: Outputs, state: State) -> tuple[Panoptic, tuple[torch.Tensor, ...], State]:
    """The Gaussians' fields are those of `GaussianArrays`."""
    decoded, in_view, memory = outputs.perception.gaussians, outputs.perception.in_view, state.memory
    classes = decoded.class_logits.argmax(dim=-1).to(torch.uint8)
    gaussians = (*decoded[:3], memory.opacity, memory.confidence, classes, memory.age.int(), in_view)
    return model.panoptic(outputs, state), gaussians, state


@torch.inference_mode()
def _on_threads(count: int, stage: Callable[[Any], Any], item: Any) -> Any:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return stage(item)


def _array(values: torch.Tensor) -> np.ndarray:
    """A copy of the first sample, so that a caller who edits a result cannot reach the memory."""
    return values[0].to("cpu", copy=True).numpy()
