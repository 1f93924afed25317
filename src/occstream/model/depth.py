"""Each pixel's depth distribution: a mixture of logistics over the logarithm of depth."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

COMPONENTS = 3
RELATION_CHANNELS = 8
_MIN_SPREAD = 0.005
_USUAL = 2.0


def starting_depths(
    log_ground: Float[Tensor, "b 1 h w"], foot_logits: Float[Tensor, "b 1 h w"]
) -> Float[Tensor, "b components h w"]:
    """Log depths over focal length: of the ground; of the nearest foot below, as for what stands upright; and far."""
    rows = torch.arange(foot_logits.shape[2], device=foot_logits.device)
    log_passed = F.logsigmoid(-foot_logits[:, 0].mT)
    above = log_passed.cumsum(dim=-1) - log_passed
    # For each column, row and foot: the chance that there is no foot on the way down, and one there.
    log_shares = (above + F.logsigmoid(foot_logits[:, 0].mT))[:, :, None] - above[..., None]
    shares = log_shares.clamp(-30, 0).exp() * (rows[:, None] <= rows)
    upright = _USUAL + (shares * (log_ground[:, 0].mT[:, :, None] - _USUAL)).sum(-1).mT[:, None]
    return torch.cat([log_ground, upright, torch.full_like(log_ground, _USUAL + 0.4)], dim=1)


class DepthMixture(NamedTuple):
    """The components lie along axis 1."""

    weight: Float[Tensor, "b components *pixels"]
    log_depth: Float[Tensor, "b components *pixels"]
    spread: Float[Tensor, "b components *pixels"]

    @classmethod
    def from_head(
        cls, raw: Float[Tensor, "b channels h w"], starts: Float[Tensor, "b components h w"]
    ) -> "DepthMixture":
        logits, offsets, spreads = raw.contiguous().chunk(3, dim=1)
        spread = _MIN_SPREAD + 0.5 * torch.sigmoid(2 * spreads - 1)
        return cls((2 * logits).softmax(dim=1), (starts + offsets).clamp(-2, 6), spread)

    def strongest(self) -> tuple[Float[Tensor, "b 1 *pixels"], Float[Tensor, "b 1 *pixels"]]:
        """The log depth and the spread of the heaviest component."""
        heaviest = self.weight.max(dim=1, keepdim=True).indices
        return self.log_depth.gather(1, heaviest), self.spread.gather(1, heaviest)

    @classmethod
    def unpack(cls, packed: Float[Tensor, "b channels *pixels"]) -> "DepthMixture":
        return cls(*packed.chunk(3, dim=1))

    def nearer_than(self, depth: Float[Tensor, "b 1 *pixels"]) -> Float[Tensor, "b 1 *pixels"]:
        """The probability that the surface is nearer than `depth`."""
        return (self.weight * torch.sigmoid((depth.log() - self.log_depth) / self.spread)).sum(1, keepdim=True)

    def relation(self, depth: Float[Tensor, "b 1 *pixels"]) -> Float[Tensor, "b relation *pixels"]:
        """How far before or behind the surface a point at `depth` lies, at several scales."""
        behind = depth - self.log_depth.exp()
        near = torch.tanh(2 * behind)
        terms = near, 1 - near * near, torch.tanh(behind / 2), torch.tanh(behind / 8), 10 * self.spread
        averages = [(self.weight * term).sum(1, keepdim=True) for term in terms]
        return torch.cat([*averages, 2 * self.nearer_than(depth) - 1, self.weight[:, :1], depth.log() / 2], dim=1)


def lies_before(relation: Float[Tensor, "*n relation"], margin_m: float) -> Bool[Tensor, "*n"]:
    """Whether a point is at most `margin_m` behind the surface. A point in no image has a relation of zeros."""
    return (relation[..., 2] < math.tanh(margin_m / 2)) & (relation[..., 4] > 0)
