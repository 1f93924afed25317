"""Running a model over a stream of frames."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from occstream.atlas import Atlas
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
from occstream.model.recall import Recall, Restore
from occstream.model.samples import Sample
from occstream.model.step import SGE, Evidence, Outputs, State
from occstream.model.tensors import map_tensors
from occstream.model.tracks import Tracks
from occstream.result import Result
from occstream.stream_files import Place, Stream, load_stream, save_stream
from occstream.threads import ahead


class _Prepared(NamedTuple):
    place: Place
    sample: Sample
    inputs: Inputs


class _Decoded(NamedTuple):
    panoptic: Panoptic
    gaussians: tuple[torch.Tensor, ...]  # The fields of `GaussianArrays`.
    state: State
    recall: Recall


class Tracker:
    """Takes one scene's frames in order of time. A frame that is refused leaves the memory as it was."""

    def __init__(
        self,
        model: SGE,
        device: str | torch.device = "auto",
        *,
        bfloat16: bool | None = None,
        cuda_graphs: bool = False,
        atlas: Atlas | None = None,
    ) -> None:
        """`bfloat16` runs the heavy layers at that precision; by default they do where the processor has it.

        With `cuda_graphs`, a GPU replays each step as one graph. Later changes to the model's weights have no effect.
        An `atlas` keeps the static structure that leaves the grid.
        """
        if atlas is not None and (cuda_graphs or not model.config.fine_memory):
            raise InputError("an atlas needs a model with fine_memory, and does not work with cuda_graphs")
        self.atlas = atlas if atlas is None else atlas.serve(model.grid, model.classes)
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
        atlas: Atlas | None = None,
    ) -> "Tracker":
        """From a `.safetensors` file or a run folder. The default is the bundled model."""
        return cls(load_model(model), device, bfloat16=bfloat16, cuda_graphs=cuda_graphs, atlas=atlas)

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @property
    def classes(self) -> ClassSet:
        return self.model.classes

    def reset(self) -> None:
        """Forget everything but the atlas. The next frame opens a scene, whose ids start from 1."""
        self._stream = Stream.empty(self._network)

    def save_state(self, path: str | Path) -> None:
        """Write the memory, the tracks and the atlas to a `.safetensors` file."""
        save_stream(Path(path), self._stream, self.model, self.atlas)

    def load_state(self, path: str | Path) -> None:
        """Go on where `save_state` left off, with the same model."""
        state, recall, place = load_stream(Path(path), self.model, self.atlas)
        self._stream = Stream(*map_tensors(lambda values: values.to(self.device), (state, recall)), place)

    @torch.inference_mode()
    def step(self, frame: Frame) -> Result:
        state, recall, place = self._stream
        prepared = self._prepare(frame, place)
        with torch.autocast(self.device.type, enabled=False):  # A caller's autocast would spoil the geometry.
            decoded = self._advance(prepared.inputs, state, recall, *self._restorers(prepared))
        result = self._finish(prepared, decoded)
        self._stream = Stream(decoded.state, decoded.recall, prepared.place)
        return result

    def track(self, frames: Iterable[Frame]) -> Iterator[Result]:
        """For recorded frames: as `step` from an empty memory, but reading a few frames ahead to fill a CPU's cores."""
        threads, network = torch.get_num_threads(), self._network
        if self.device.type != "cpu" or threads == 1:
            fresh = copy(self)
            fresh.reset()
            yield from map(fresh.step, frames)
            return
        state, recall, place = Stream.empty(network)
        keyframes = state.keyframes

        def see(frame: Frame) -> tuple[_Prepared, Evidence]:
            nonlocal place, keyframes
            prepared = self._prepare(frame, place)
            evidence = network.see(prepared.inputs, keyframes)
            place, keyframes = prepared.place, evidence.keyframes
            return prepared, evidence

        def update(seen: tuple[_Prepared, Evidence]) -> tuple[_Prepared, Outputs, State]:
            nonlocal state
            outputs, state = network(seen[0].inputs, state, seen[1])
            return seen[0], outputs, state

        def decode(updated: tuple[_Prepared, Outputs, State]) -> Result:
            nonlocal recall
            prepared, outputs, state = updated
            decoded = _decode(network, prepared.inputs, outputs, state, recall, *self._restorers(prepared))
            recall = decoded.recall
            return self._finish(prepared, decoded)

        stages: Iterable[Any] = frames
        for stage in (see, update, decode):  # Small operations share out badly, and whole stages well.
            stages = ahead(partial(_on_threads, threads // 2, stage), stages, 1)
        try:
            yield from stages
        finally:
            torch.set_num_threads(threads)  # A stage's number also became that of every new thread.

    def _prepare(self, frame: Frame, last: Place | None) -> _Prepared:
        scene = frame.scene, str(frame.source)
        previous = last.moment if last and last.scene == scene else None
        if previous and frame.timestamp_ns <= previous.timestamp_ns:
            raise InputError(
                f"scene {frame.scene!r}: frame {frame.timestamp_ns} is not later than {previous.timestamp_ns}; "
                "give frames in order of time, or call reset() to start again"
            )
        sample = Sample.of(frame, previous, self.model.config)
        inputs = map_tensors(lambda values: values.to(self.device), make_inputs([sample], self.model.config))
        return _Prepared(Place(scene, sample.now), sample, inputs)

    def _restorers(self, prepared: _Prepared) -> list[Restore]:
        """None without an atlas, since a CUDA graph takes only tensors."""
        if self.atlas is None:
            return []
        _, now, previous = prepared.sample
        before = previous.world_from_ego if previous and not self._network.is_stale(prepared.inputs).item() else None
        return [partial(self.atlas.restore, world_from_ego=now.world_from_ego, previous=before)]

    def _finish(self, prepared: _Prepared, decoded: _Decoded) -> Result:
        timestamp_ns, world_from_ego = prepared.sample.now
        if self.atlas is not None:
            self.atlas.store(decoded.recall.grains, world_from_ego)
        semantics, instances, remembered = map(_array, decoded.panoptic)
        return Result(
            semantics=semantics,
            instances=instances,
            tracks=self._tracks(decoded.state.tracks, instances, world_from_ego),
            gaussians=GaussianArrays(*map(_array, decoded.gaussians)),
            timestamp_ns=timestamp_ns,
            grid=self.grid,
            classes=self.classes,
            world_from_ego=world_from_ego.copy(),
            cameras=[camera for _, camera in prepared.sample.views],
            remembered=remembered,
        )

    def _tracks(self, tracks: Tracks, instances: np.ndarray, world_from_ego: Pose) -> list[Track]:
        """Those that are seen, or hold voxels."""
        ids, classes, scores, unseen_s, seen = map(
            _array, (tracks.ids, tracks.classes, tracks.scores, tracks.unseen_s, tracks.seen)
        )
        centres, sizes, headings, velocities = map(_array, (*tracks.boxes, tracks.velocities))
        listed = seen | np.isin(ids, np.unique(instances[instances > 0]))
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
                unseen_s=float(unseen_s[slot]),
            )
            for slot in np.argsort(ids)
            if listed[slot] and self.classes.things
        ]


def _advance(model: SGE, inputs: Inputs, state: State, recall: Recall, restore: Restore | None = None) -> _Decoded:
    """All of a step that runs on the device."""
    outputs, state = model(inputs, state)
    return _decode(model, inputs, outputs, state, recall, restore)


def _decode(
    model: SGE, inputs: Inputs, outputs: Outputs, state: State, recall: Recall, restore: Restore | None = None
) -> _Decoded:
    decoded, in_view, memory = outputs.perception.gaussians, outputs.perception.in_view, state.memory
    classes = decoded.class_logits.argmax(dim=-1).to(torch.uint8)
    gaussians = (*decoded[:3], memory.opacity, memory.confidence, classes, memory.age.int(), in_view)
    panoptic, recall = model.panoptic(inputs, outputs, state, recall, restore)
    return _Decoded(panoptic, gaussians, state, recall)


@torch.inference_mode()
def _on_threads(count: int, stage: Callable[[Any], Any], item: Any) -> Any:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return stage(item)


def _array(values: torch.Tensor) -> np.ndarray:
    """A copy of the first sample, so that a caller who edits a result cannot reach the memory."""
    return values[0].to("cpu", copy=True).numpy()
