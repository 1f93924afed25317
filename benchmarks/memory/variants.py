"""The networks that are retrained: the published ablations, and changes to the latent memory that go beyond them."""

from typing import NamedTuple

import torch
import torch.nn.functional as F

from occstream.model.cameras import sample_views
from occstream.model.depth import DepthMixture
from occstream.model.gaussians import precision_matrices
from occstream.model.layers import mlp
from occstream.model.memory import DECAY_PER_S, GAIN, MARGIN_M, MIN_EVIDENCE, ranks, refill
from occstream.model.step import SGE
from occstream.model.tensors import gumbel_noise, take, take_all, transform
from occstream.ops.splat import splat
from occstream.training.scene_losses import weighted_mean


class Published(SGE):
    def extra_loss(self, inputs, before, outputs, after, targets):
        return 0

    def movable_share(self, memory):
        return self.gaussians.classify(memory.features).softmax(dim=-1) @ self.movable[:-1].float()


class Uncompensated(Published):
    def remember(self, inputs, state, evidence):
        """Tracks still follow the vehicle, as in the published ablation."""
        self._unmoved = self._unless_stale(inputs, state.memory)
        return super().remember(inputs, state, evidence)

    def renew(self, memory, volume, frames):
        return super().renew(self._unmoved._replace(age=memory.age), volume, frames)


class WithoutFilm(Uncompensated):
    def renew(self, memory, volume, frames):
        return SGE.renew(self, memory._replace(features=self._unmoved.features), volume, frames)


class OtherPruning(Published):
    def renew(self, memory, volume, frames):
        evident, keys = self.claims(memory, frames)
        eligible = evident & self.space.contains(memory.centres, MARGIN_M)
        drawn = torch.where(eligible, keys, -torch.inf).topk(self.config.survivors, dim=1).indices
        stays = torch.zeros_like(eligible).scatter(1, drawn, True) & eligible
        return refill(memory, stays, volume.response, self.space, frames)


class OpacityPruning(OtherPruning):
    def claims(self, memory, frames):
        return memory.opacity >= MIN_EVIDENCE, (memory.opacity + 1e-9).log() + gumbel_noise(memory.serial, frames)


class DeterministicPruning(OtherPruning):
    def claims(self, memory, frames):
        evident = torch.maximum(memory.opacity, memory.confidence) >= MIN_EVIDENCE
        return evident, torch.maximum(ranks(memory.opacity), ranks(memory.confidence)).float()


class LearnedPruning(Published):
    """Confidence grows with a learned chance that the Gaussian's class is right."""

    def __init__(self, config, *layout):
        super().__init__(config, *layout)
        self.rightness = mlp(config.width, config.width // 2, 1)

    def remember(self, inputs, state, evidence):
        perception, state = super().remember(inputs, state, evidence)
        memory = state.memory
        confidence = torch.lerp(self._before, torch.ones(()), GAIN * self.rightness(memory.features)[..., 0].sigmoid())
        movable = self.movable[perception.gaussians.class_logits.argmax(dim=-1)]
        confidence = confidence.detach() * torch.where(movable, DECAY_PER_S ** inputs.elapsed_s[:, None], 1)
        return perception, state._replace(memory=memory._replace(confidence=confidence))

    def renew(self, memory, volume, frames):
        unsure = (memory.confidence < 0.5) & (memory.opacity < MIN_EVIDENCE)
        memory = super().renew(memory._replace(confidence=memory.confidence * ~unsure), volume, frames)
        self._before = memory.confidence
        return memory

    def extra_loss(self, inputs, before, outputs, after, targets):
        gaussians = outputs.perception.gaussians
        right = take(targets.voxels.semantics, self.space.voxel_at(gaussians.centres)) == gaussians.class_logits.argmax(
            -1
        )
        return F.binary_cross_entropy_with_logits(self.rightness(after.memory.features)[..., 0], right.float())


class CrowdedBirths(Published):
    """Births are held back where the last frame's Gaussians now lie."""

    def remember(self, inputs, state, evidence):
        memory, motion = self._unless_stale(inputs, state.memory), inputs.current_from_previous
        with torch.no_grad():
            old, turn = self.gaussians(memory.features, memory.centres, evidence.views), motion[:, None, :3, :3]
            centres = torch.where(memory.opacity[..., None] > 0, transform(motion, memory.centres), 1e6)
            weights = memory.opacity / ((2 * torch.pi) ** 1.5 * old.scales.prod(-1))
            shapes = centres, turn @ old.precisions() @ turn.mT, weights, weights[..., None]
            self._room = self.room(splat(*shapes, self.space.lattice, self.config.max_scale_m))
        return super().remember(inputs, state, evidence)

    def renew(self, memory, volume, frames):
        return super().renew(memory, volume._replace(lifted=(volume.response * self._room)[..., None]), frames)


class DensityAwareBirths(CrowdedBirths):
    def room(self, covered):
        return torch.exp(-2 * covered.total_weight)


class UnexplainedBirths(CrowdedBirths):
    def room(self, covered):
        return (1 - covered.occupancy).square() + 0.02


class Consistent(Published):
    def extra_loss(self, inputs, before, outputs, after, targets):
        now, motion = outputs.perception.gaussians, inputs.current_from_previous
        with torch.no_grad():
            serials, order = before.memory.serial.sort(dim=1)
            places = torch.searchsorted(serials, after.memory.serial).clamp(max=serials.shape[1] - 1)
            memory = take_all(before.memory, take(order, places))
            old = self.gaussians(memory.features, memory.centres, outputs.perception.views)
            weights = (after.memory.age > 0) * (1 - self.movable_share(memory))
        # Precisions at fixed, unequal scales compare rotations by their axes.
        axes = [precision_matrices(torch.tensor([1.0, 1.5, 3.0]), each.rotations) for each in (now, old)]
        turn = motion[:, None, :3, :3]
        errors = (now.centres - transform(motion, memory.centres)).square().mean(-1)
        errors = errors + 0.5 * (now.scales - old.scales).square().mean(-1)
        errors = errors + 0.5 * (axes[0] - turn @ axes[1] @ turn.mT).square().mean((-1, -2))
        errors = errors + 0.1 * (now.opacity - memory.opacity).square()
        logs = (each.class_logits.log_softmax(dim=-1) for each in (now, old))
        return weighted_mean(errors + 2 * F.kl_div(*logs, reduction="none", log_target=True).sum(-1), weights)


class Lively(Published):
    """A Gaussian of a movable class takes the velocity of the track it lies in, and any that is seen through goes."""

    def remember(self, inputs, state, evidence):
        memory, tracks, views = state.memory, state.tracks, evidence.views
        with torch.no_grad():
            outside = tracks.boxes.outside(memory.centres[:, None]) + 1e3 * (tracks.ids == 0)[..., None]
            nearest, slots = outside.min(dim=1)
            velocities = take(tracks.velocities, slots)
            moves = (nearest < 1) & (self.movable_share(memory) > 0.5) & (velocities.norm(dim=-1) > 1)
            centres = memory.centres + F.pad(velocities * (moves * inputs.elapsed_s[:, None])[..., None], (0, 1))
            view, across, down, depth, seen = views.cameras.sight(transform(inputs.current_from_previous, centres))
            mixture = DepthMixture.unpack(sample_views(views.depth, views.cameras.present.shape[1], view, across, down))
            through = ((1 - mixture.nearer_than((1.1 * depth + 1)[:, None].clamp(min=0.1))[:, 0]) * seen)[:, 0]
            kept = (1 - through) * (through < 0.8)
        memory = memory._replace(centres=centres, confidence=memory.confidence * kept, opacity=memory.opacity * kept)
        return super().remember(inputs, state._replace(memory=memory), evidence)


class Variant(NamedTuple):
    network: type = Published
    config: dict = {}  # noqa: RUF012 (never changed)
    loss: dict = {}  # noqa: RUF012
    span: int = 5  # In training, the memory is emptied after this many frames.
    seeds: int = 1


NO_MEMORY = {"survivor_share": 0}
VARIANTS = {
    "SGE": Variant(seeds=3),
    "no memory": Variant(config=NO_MEMORY, seeds=3),
    "no ego-motion compensation": Variant(Uncompensated),
    "no depth splatting": Variant(loss={"depth_splatting": 0}),
    "no FiLM": Variant(WithoutFilm),
    "consistency loss": Variant(Consistent),
    "opacity-only pruning": Variant(OpacityPruning),
    "deterministic pruning": Variant(DeterministicPruning),
    "learned pruning": Variant(LearnedPruning),
    "density-aware births": Variant(DensityAwareBirths),
    "short warm-up": Variant(span=2),
    "long warm-up": Variant(span=10),
    "ResNet-34, no memory": Variant(config=NO_MEMORY | {"backbone": "resnet34.tv_in1k"}),
    "velocity and evidence against": Variant(Lively),
    "half the Gaussians, born by coverage": Variant(UnexplainedBirths, {"gaussians": 1024}),
}
