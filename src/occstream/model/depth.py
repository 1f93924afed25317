"""Each pixel's depth distribution: a mixture of logistics over the logarithm of depth."""

from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

COMPONENTS = 3
RELATION_CHANNELS = 8
_MIN_SPREAD = 0.01


class DepthMixture(NamedTuple):
    """The components lie along axis 1. The first starts from the flat ground's depth."""

    weight: Float[Tensor, "b components *pixels"]
    log_depth: Float[Tensor, "b components *pixels"]
    spread: Float[Tensor, "b components *pixels"]

    @classmethod
    def from_head(
        cls,
        raw: Float[Tensor, "b channels h w"],
        log_focal: Float[Tensor, "b 1 1 1"],
        log_ground: Float[Tensor, "b 1 h w"],
    ) -> "DepthMixture":
        """The head and `log_ground` give depth over focal length, which is all that an image reveals."""
        logits, offsets, spreads = raw.contiguous().chunk(3, dim=1)
        starts = torch.cat([log_ground, torch.full_like(log_ground, 1.6), torch.full_like(log_ground, 2.6)], dim=1)
        spread = _MIN_SPREAD + 0.5 * torch.sigmoid(spreads - 1)
        return cls(logits.softmax(dim=1), (starts + offsets + log_focal).clamp(-2, 6), spread)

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
