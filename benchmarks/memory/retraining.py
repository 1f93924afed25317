"""Training and scoring variants behind a frozen image and volume encoder, whose outputs are worked out only once."""

import math
import warnings

import numpy as np
import safetensors.torch
import torch
from msgspec.structs import replace
from tallying import tallies
from variants import NO_MEMORY, Variant

from occstream.files import atomic
from occstream.model.backbone import Views
from occstream.model.cameras import Cameras
from occstream.model.convolutions import frozen_copy
from occstream.model.devices import has_fast_bfloat16
from occstream.model.files import load_model
from occstream.model.inputs import Inputs, make_inputs
from occstream.model.samples import Sample
from occstream.model.step import Evidence
from occstream.model.tensors import map_tensors
from occstream.model.volume import Volume
from occstream.training.clips import Clips
from occstream.training.config import ClipConfig, LossConfig, SimulationConfig, TrainingConfig
from occstream.training.losses import frame_losses, total_loss
from occstream.training.optimiser import Optimiser
from occstream.training.targets import ObjectTargets, PixelTargets, Targets, VoxelTargets

CLIP_FRAMES, STREAMS, LEARNING_RATE = 10, 10, 8e-4
CPU = torch.device("cpu")
PUBLISHED = {"fine_memory": False, "align_poses": False}
# The common start has never had its opacity taught, or the row without depth splatting would inherit it.
PER_FRAME = Variant(config=NO_MEMORY, loss={"depth_splatting": 0})
_FORGOTTEN = ("move.", "gaussians.opacity.")
_RECORDS = [Inputs, Views, Cameras, Volume, Targets, VoxelTargets, PixelTargets, ObjectTargets]


def build(model, variant, weights=None, **config):
    """With the weights in a file, or else with `model`'s, less those of the memory."""
    source = load_model(model)
    network = variant.network(
        replace(source.config, **PUBLISHED | variant.config | config), source.grid, source.classes
    )
    kept = {name: values for name, values in source.state_dict().items() if not name.startswith(_FORGOTTEN)}
    # A larger ResNet's extra blocks start as the identity, so it starts out as good as the small one.
    network.load_state_dict(safetensors.torch.load_file(weights) if weights else kept, strict=False)
    network.uses_bfloat16 = has_fast_bfloat16(CPU)
    return network, network.config.backbone == source.config.backbone


def store_frames(model, frames, path):
    """`frames` are inputs and whatever else should be kept with them."""
    network = build(model, PER_FRAME)[0]
    network = frozen_copy(network, CPU, network.uses_bfloat16)
    keyframes, stored = network.empty_state(1).keyframes, []
    for inputs, *rest in frames:
        with torch.no_grad():
            views, volume, keyframes = network.see(inputs, keyframes)
        volume = volume._replace(lifted=volume.lifted.to_sparse(2))
        stored.append((inputs, views._replace(matching=None), volume, *rest))
    with atomic(path) as partial:
        torch.save(stored, partial)


def stored_frames(path, with_evidence):
    with torch.serialization.safe_globals(_RECORDS), warnings.catch_warnings(action="ignore"):  # On sparse tensors.
        stored = torch.load(path, mmap=True)
    for inputs, views, volume, *rest in stored:
        evidence = Evidence(views, volume._replace(lifted=volume.lifted.to_dense()), None)
        yield inputs, evidence if with_evidence else None, *rest


def store_clip(model, number, path):
    simulation = SimulationConfig(share=1, wild_scenes=0.3)
    exact = replace(simulation.augmentation, noisy_poses=0)
    clips = ClipConfig(steps_per_clip=CLIP_FRAMES)
    config = TrainingConfig(
        model=load_model(model).config, clips=clips, simulation=replace(simulation, augmentation=exact)
    )
    clip = tuple(Clips([], config, seed=6)[number])
    store_frames(model, (map_tensors(lambda t, at=at: t[at, None].clone(), clip) for at in range(CLIP_FRAMES)), path)


def store_scene(model, scene, path):
    config, samples = load_model(model).config, []
    for frame in scene:
        samples.append(Sample.of(frame, samples[-1].now if samples else None, config))
    store_frames(model, ([make_inputs([sample], config)] for sample in samples), path)


def train(model, variant, seed, clips, start, path):
    """One pass over the stored clips, of which `STREAMS` take turns. The seed sets their order and all draws."""
    torch.manual_seed(seed)
    network, frozen = build(model, variant, start)
    network.train().images.freeze_first_stage()
    off = {"visibility": 0}  # The published method teaches opacity by depth splatting alone.
    if frozen:
        network.images.requires_grad_(False), network.volume.requires_grad_(False)
        off |= dict.fromkeys(("depth_bins", "depth_guess", "stereo_matching", "pixel_classes"), 0)
    config = TrainingConfig(model=network.config, loss=LossConfig(**off, **variant.loss))
    optimiser, order = Optimiser(network, config.optimiser), np.random.default_rng(seed).permutation(clips)
    step, steps = 0, CLIP_FRAMES * len(clips)
    for first in range(0, len(clips), STREAMS):
        streams, carried = [stored_frames(clip, frozen) for clip in order[first : first + STREAMS]], {}
        for place, frames in enumerate(zip(*streams, strict=True)):
            for stream, (inputs, evidence, targets) in enumerate(frames):
                before, owners = carried.get(stream) or (empty := network.empty_state(1), empty.tracks.ids)
                if (place + stream) % variant.span == 0:  # Tracks go on, so that only the memory's age differs.
                    before = before._replace(memory=map_tensors(torch.zeros_like, before.memory))
                outputs, after = network(inputs, before, evidence)
                losses, owners = frame_losses(network, outputs, after, targets, owners, config)
                optimiser.gradient.zero_()
                optimiser.add_gradient(
                    total_loss(losses, config.loss) + network.extra_loss(inputs, before, outputs, after, targets)
                )
                share = min(0.05 + step / 30, (1 + math.cos(math.pi * step / steps)) / 2)
                optimiser.descend(torch.tensor(LEARNING_RATE * share))
                carried[stream], step = (after, owners), step + 1
    with atomic(path) as partial:
        safetensors.torch.save_file({name: t.contiguous() for name, t in network.state_dict().items()}, partial)


@torch.inference_mode()
def score(model, variant, weights, config, scenes, stored):
    network, frozen = build(model, variant, weights, **config)
    network, scored = frozen_copy(network, CPU, network.uses_bfloat16), []
    for scene in scenes:
        state, recall, results = network.empty_state(1), network.fine.empty(1), []
        for inputs, evidence in stored_frames(stored / scene.name, frozen):
            outputs, state = network(inputs, state, evidence)
            panoptic, recall = network.panoptic(inputs, outputs, state, recall)
            results.append((panoptic.semantics[0].numpy(), panoptic.instances[0].numpy()))
        scored.append(tallies(scene, results))
    return scored
