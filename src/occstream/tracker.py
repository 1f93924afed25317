"""Running a model over a stream of frames."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from occstream.data.boxes import Boxes
from occstream.data.classes import ClassSet
from occstream.data.frame import Frame
from occstream.data.predictions import GaussianArrays, Track
from occstream.errors import InputError
from occstream.geometry.grid import Grid
from occstream.geometry.poses import Pose
from occstream.model.devices import choose_device, has_fast_bfloat16
from occstream.model.files import load_model
from occstream.model.graphs import Graphed
from occstream.model.inputs import Inputs, make_inputs
from occstream.model.panoptic import Panoptic
from occstream.model.samples import Moment, Sample
from occstream.model.step import SGE, State
from occstream.model.tensors import map_tensors
from occstream.model.tracks import Tracks
from occstream.result import Result


class Tracker:
    """Takes one scene's frames in order of time. A frame that is refused leaves the memory as it was."""

    def __init__(self, model: SGE, device: str | torch.device = "auto", *, bfloat16: bool | None = None) -> None:
        """`bfloat16` runs the heavy layers at that precision; by default they do where the processor has it."""
        self.device = choose_device(device)
        self.model = model.to(self.device).eval()
        model.uses_bfloat16 = has_fast_bfloat16(self.device) if bfloat16 is None else bfloat16
        advance = partial(_advance, self.model)
        self._advance = Graphed(advance, self.device) if self.device.type == "cuda" else advance
        self.reset()

    @classmethod
    def load(
        cls, model: str | Path | None = None, device: str | torch.device = "auto", *, bfloat16: bool | None = None
    ) -> "Tracker":
        """From a `.safetensors` file or a run folder. The default is the bundled model."""
        return cls(load_model(model), device, bfloat16=bfloat16)

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @property
    def classes(self) -> ClassSet:
        return self.model.classes

    def reset(self) -> None:
        """Forget everything. The next frame opens a scene, whose ids start from 1."""
        self._state = self.model.empty_state(1)
        self._scene: tuple[str, str] | None = None
        self._previous: Moment | None = None

    @torch.inference_mode()
    def step(self, frame: Frame) -> Result:
        scene = frame.scene, frame.source
        previous = self._previous if scene == self._scene else None
        if previous and frame.timestamp_ns <= previous.timestamp_ns:
            raise InputError(
                f"scene {frame.scene!r}: frame {frame.timestamp_ns} is not later than {previous.timestamp_ns}; "
                "give frames in order of time, or call reset() to start again"
            )
        sample = Sample.of(frame, previous, self.model.config)
        inputs = map_tensors(lambda values: values.to(self.device), make_inputs([sample], self.model.config))
        with torch.autocast(self.device.type, enabled=False):  # A caller's autocast would spoil the geometry.
            panoptic, gaussians, state = self._advance(inputs, self._state)
        result = Result(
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
        self._state, self._scene, self._previous = state, scene, sample.now
        return result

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
    """All of a step that runs on the device. The Gaussians' fields are those of `GaussianArrays`."""
    outputs, state = model(inputs, state)
    decoded, in_view, memory = outputs.perception.gaussians, outputs.perception.in_view, state.memory
    classes = decoded.class_logits.argmax(dim=-1).to(torch.uint8)
    gaussians = (*decoded[:3], memory.opacity, memory.confidence, classes, memory.age.int(), in_view)
    return model.panoptic(outputs, state), gaussians, state


def _array(values: torch.Tensor) -> np.ndarray:
    """A copy of the first sample, so that a caller who edits a result cannot reach the memory."""
    return values[0].to("cpu", copy=True).numpy()
