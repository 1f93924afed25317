"""The network: one function from a frame and a state to outputs and the next state."""

import math
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from occstream.data.classes import ClassSet
from occstream.geometry.grid import Grid
from occstream.model.backbone import STRIDES, ImageEncoder, Views
from occstream.model.cameras import Cameras
from occstream.model.config import ModelConfig
from occstream.model.convolutions import use_winograd
from occstream.model.decoder import Decoded, InstanceDecoder
from occstream.model.devices import reduced_precision
from occstream.model.encoder import GaussianEncoder
from occstream.model.gaussians import GaussianHead, Gaussians
from occstream.model.inputs import Inputs
from occstream.model.keyframes import Keyframes
from occstream.model.lift import lift
from occstream.model.memory import Memory, Motion, prune, refill, updated_confidence
from occstream.model.panoptic import Panoptic, assemble
from occstream.model.recall import FineMemory, Recall, Restore
from occstream.model.space import Space
from occstream.model.surfaces import add_unsure_surfaces
from occstream.model.tensors import Record, choose, map_tensors, take_all
from occstream.model.tracks import Tracks, move_tracks, update_tracks
from occstream.model.volume import Fused, Fusion, TrackMap, Volume, VolumeEncoder
from occstream.model.voxels import VoxelHead


class State(NamedTuple):
    """All that crosses time. For a given rig its shapes never change, and all zeros is the empty state."""

    memory: Memory
    tracks: Tracks
    keyframes: Keyframes
    frames: Int64[Tensor, " b"]  # Since the memory was last empty.
    ids_used: Int64[Tensor, " b"]


class Evidence(NamedTuple):
    """What the images show. It needs no memory, so it can be worked out ahead."""

    views: Views
    volume: Volume
    keyframes: Keyframes


class Perception(NamedTuple):
    views: Views
    volume: Volume
    gaussians: Gaussians  # In the order of the next state's memory.
    in_view: Bool[Tensor, "b k"]
    coarse: Float[Tensor, "b m d"]


class Outputs(NamedTuple):
    perception: Perception
    fused: Fused
    decoded: Decoded
    query_ids: Int64[Tensor, "b slots"]  # The track that each of the first queries stood for.
    sources: Int64[Tensor, "b slots"]  # The query behind each of the next state's track slots.


class SGE(nn.Module):
    movable: Bool[Tensor, " classes_and_free"]
    is_stuff: Bool[Tensor, " classes_and_free"]
    thing_classes: Int64[Tensor, " things"]
    class_bias: Float[Tensor, " classes_and_free"]

    def __init__(self, config: ModelConfig, grid: Grid, classes: ClassSet, *, pretrained: bool = False) -> None:
        super().__init__()
        self.config, self.grid, self.classes = config, grid, classes
        self.uses_bfloat16 = False
        self.things = max(len(classes.things), 1)
        self.space = space = Space(grid, config.volume_stride)
        self.images = ImageEncoder(config, classes.free + 1, pretrained=pretrained)
        self.volume = VolumeEncoder(config, space)
        self.move = Motion(config.width)
        self.encoder = GaussianEncoder(config, space)
        self.gaussians = GaussianHead(config, classes.free)
        self.track_map = TrackMap(config, space, self.things)
        self.fusion = Fusion(config, space, self.things)
        self.decoder = InstanceDecoder(config, space, self.things)
        self.voxels = VoxelHead(config, space, classes.free + 1)
        self.fine = FineMemory(config.decoded_share * config.fine_memory, space, classes)
        self.register_buffer("movable", torch.tensor(classes.is_movable), persistent=False)
        self.register_buffer("thing_classes", torch.tensor(classes.things, dtype=torch.int64), persistent=False)
        self.register_buffer("is_stuff", torch.tensor([*(~classes.is_thing[:-1]).tolist(), False]), persistent=False)
        bias = [config.occupied_bias + config.thing_bias * (index in classes.things) for index in range(classes.free)]
        self.register_buffer("class_bias", torch.tensor([*bias, 0.0]), persistent=False)
        self.to(memory_format=torch.channels_last)
        use_winograd(self)

    def empty_state(self, batch: int, views: int = 1) -> State:
        config, zeros = self.config, torch.zeros(batch, dtype=torch.int64)
        memory = Memory.empty(batch, config.gaussians, config.width)
        tracks = Tracks.empty(batch, config.track_slots, config.width, self.things)
        size = (side // STRIDES[0] if config.stereo else 1 for side in (config.image_height, config.image_width))
        state = State(memory, tracks, Keyframes.empty(batch, views, *size), zeros, zeros)
        return map_tensors(lambda values: values.to(self.movable.device), state)

    def see(self, inputs: Inputs, past: Keyframes) -> Evidence:
        past = self._unless_stale(inputs, past.aged(inputs.elapsed_s)).moved(inputs.current_from_previous)
        cameras = Cameras.of(inputs)
        with reduced_precision(inputs.images.device, self.uses_bfloat16):
            views, keyframes = self.images(inputs.images, cameras, past)
        lifted = lift(views, self.space)
        with reduced_precision(inputs.images.device, self.uses_bfloat16):
            return Evidence(views, self.volume(lifted), keyframes)

    def remember(self, inputs: Inputs, state: State, evidence: Evidence | None = None) -> tuple[Perception, State]:
        """Update the memory. A warm-up frame needs no more than this."""
        views, volume, keyframes = evidence or self.see(inputs, state.keyframes)
        memory, tracks, frames = self._unless_stale(inputs, (state.memory, state.tracks, state.frames))
        motion = views.corrected(inputs.current_from_previous)

        memory = self.renew(self.move(memory, motion), volume, frames)
        features, coarse = self.encoder(memory, volume, views, frames)
        gaussians = self.gaussians(features, memory.centres, views)

        memory = memory._replace(features=features, centres=gaussians.centres, opacity=gaussians.opacity)
        memory = map_tensors(Tensor.detach, memory)
        in_view = views.cameras.sight(memory.centres).seen[:, 0]
        movable = self.movable[gaussians.class_logits.argmax(dim=-1)]
        memory = memory._replace(confidence=updated_confidence(memory, in_view, movable, inputs.elapsed_s))
        tracks = move_tracks(tracks, motion, inputs.elapsed_s)
        state = State(memory, tracks, keyframes, frames + 1, state.ids_used * ~inputs.reset)
        return Perception(views, volume, gaussians, in_view, coarse), state

    def forward(self, inputs: Inputs, state: State, evidence: Evidence | None = None) -> tuple[Outputs, State]:
        perception, state = self.remember(inputs, state, evidence)
        views, volume, gaussians, _, coarse = perception
        splat = gaussians.splat(gaussians.embeddings, self.space.lattice, self.config.max_scale_m)
        track_map = self.track_map(state.tracks)
        with reduced_precision(inputs.images.device, self.uses_bfloat16):
            fused = self.fusion(volume, splat.mixed * splat.occupancy[..., None], track_map)
        decoded = self.decoder(fused, coarse, views, state.tracks)
        latest = map_tensors(Tensor.detach, decoded.findings[-1])
        tracks, sources, ids_used = update_tracks(state.tracks, latest, state.ids_used, self.config)
        outputs = Outputs(perception, fused, decoded, state.tracks.ids, sources)
        return outputs, state._replace(tracks=tracks, ids_used=ids_used)

    def renew(self, memory: Memory, volume: Volume, frames: Int64[Tensor, " b"]) -> Memory:
        stays = prune(memory, self.space, self.config.survivors, frames)
        return refill(memory, stays, volume.response, self.space, frames)

    def likeliest_cells(self, fused: Fused) -> Int64[Tensor, "b n"]:
        count = math.ceil(self.config.decoded_share * self.space.cells)
        return fused.occupancy_logits.detach().topk(count, dim=1, sorted=False).indices

    @torch.no_grad()
    def panoptic(
        self, inputs: Inputs, outputs: Outputs, state: State, recall: Recall, restore: Restore | None = None
    ) -> tuple[Panoptic, Recall]:
        """The voxels of a step, from its outputs and the state it returned. Training needs none of this."""
        config, views = self.config, outputs.perception.views
        voxels = self.voxels(self.likeliest_cells(outputs.fused), outputs.fused, views, self.uses_bfloat16)
        voxels.class_logits.add_(self.class_bias)
        findings = take_all(outputs.decoded.findings[-1], outputs.sources)
        panoptic = assemble(voxels, state.tracks, findings, self.thing_classes, config.thing_voxels, self.grid)
        if config.fine_memory:
            motion = views.corrected(inputs.current_from_previous)
            recall = self.fine.move(self._unless_stale(inputs, recall), motion, inputs.elapsed_s, state.tracks)
            recall = restore(recall) if restore else recall
            panoptic, recall = self.fine.blend(recall, views, state.tracks, voxels, panoptic)
        semantics = add_unsure_surfaces(panoptic.semantics, views, self.space, self.is_stuff, config.unsure_spread_m)
        return panoptic._replace(semantics=semantics), recall

    def is_stale(self, inputs: Inputs) -> Bool[Tensor, " b"]:
        """Whether a frame starts a scene or follows a long gap, and so finds the memory empty."""
        return inputs.reset | (inputs.elapsed_s > self.config.max_gap_s)

    def _unless_stale(self, inputs: Inputs, record: Record) -> Record:
        empty = map_tensors(lambda values: values.new_zeros([1] * values.ndim), record)
        return choose(self.is_stale(inputs), empty, record)
