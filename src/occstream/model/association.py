"""Deciding which heat-map peak belongs to which track."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from occstream.model.layers import mlp
from occstream.model.tracks import Tracks, measurement_variance

MIN_PEAK_SCORE = 0.1
MIN_CLAIM_LOGIT = -2.0
_GATE_M = 11.0
_ROUNDS = 4


class Peaks(NamedTuple):
    centres: Float[Tensor, "b n 3"]
    classes: Float[Tensor, "b n things"]  # Heat, from 0 to 1.
    looks: Float[Tensor, "b n look"]  # Unit vectors.


class Affinity(NamedTuple):
    logits: Float[Tensor, "b slots peaks"]  # That the two are one object.
    possible: Bool[Tensor, "b slots peaks"]

    def claims(self) -> Bool[Tensor, "b slots peaks"]:
        return pair_up(-self.logits.detach(), self.possible & (self.logits > MIN_CLAIM_LOGIT))


def pair_up(cost: Float[Tensor, "b n m"], allowed: Bool[Tensor, "b n m"]) -> Bool[Tensor, "b n m"]:
    """One to one, by rounds in which each other's cheapest choices pair. It never leaves the device."""
    rows, columns = (torch.arange(count, device=cost.device) for count in cost.shape[1:])
    pairs = torch.zeros_like(allowed)
    for _ in range(_ROUNDS):
        offers = torch.where(allowed, cost, torch.inf)
        mutual = (offers.argmin(2, keepdim=True) == columns) & (offers.argmin(1, keepdim=True) == rows[:, None])
        pairs = pairs | (mutual & allowed)
        allowed = allowed & ~pairs.any(2, keepdim=True) & ~pairs.any(1, keepdim=True)
    return pairs


class Association(nn.Module):
    """The Kalman filter's likelihood and the agreement of classes, with a learned correction."""

    def __init__(self) -> None:
        super().__init__()
        self.correct = mlp(16, 32, 1, start_at_zero=True)

    def forward(self, tracks: Tracks, peaks: Peaks) -> Affinity:
        centres, headings = tracks.boxes.centres[..., :2], tracks.boxes.headings
        variance = (tracks.uncertainty[..., 0] + measurement_variance(centres))[..., None]
        x, y = (peaks.centres[:, None, :, axis] - centres[..., axis, None] for axis in (0, 1))
        squared, strength = x * x + y * y, peaks.classes.amax(-1)[:, None]
        agreement = F.normalize(tracks.classes, p=1, dim=-1) @ peaks.classes.mT / (strength + 1e-3)
        prior = 2 - (squared / variance + variance.log()) / 2 + 2.5 * (agreement + 0.02).log() + (strength + 0.02).log()
        prior = prior.clamp(min=-8)

        # Depth errs along the line of sight, and vehicles move along their headings.
        misses = [
            miss
            for cosine, sine in (axes[..., None].unbind(2) for axes in (F.normalize(centres, dim=-1), headings))
            for miss in (x * cosine + y * sine, y * cosine - x * sine)
        ]
        own = (
            tracks.unseen_s,
            tracks.scores,
            tracks.classes.sum(-1) / 2,
            tracks.boxes.sizes[..., 0].log1p(),
            tracks.velocities.norm(dim=-1) / 5,
            centres.norm(dim=-1) / 20,
        )
        likeness = 3 * tracks.looks @ peaks.looks.mT
        facts = [prior / 4, agreement, strength, likeness, variance.log(), (misses[2] / 3).tanh()]
        facts += [miss.abs().log1p() for miss in misses] + [values[..., None] for values in own]
        correction = self.correct(torch.stack(torch.broadcast_tensors(*facts), dim=-1))[..., 0]
        possible = (squared < _GATE_M**2) & (tracks.ids > 0)[..., None] & (strength > MIN_PEAK_SCORE)
        return Affinity(prior + 2 * correction, possible)
