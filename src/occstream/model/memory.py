"""The streaming Gaussian memory: move, prune, refill, and the confidence update."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from occstream.model.layers import mlp
from occstream.model.space import Space
from occstream.model.tensors import choose, gumbel_noise, take, take_all, transform

MARGIN_M = 1.0
MIN_EVIDENCE = 0.01
GAIN = 0.8
GAIN_RANGE_M = 20.0
# The published decay is 0.9 a frame, at 2 Hz.
DECAY_PER_S = 0.9**2


class Memory(NamedTuple):
    """Geometry is decoded afresh from the features in every frame, so only these cross time."""

    features: Float[Tensor, "b k d"]
    centres: Float[Tensor, "b k 3"]
    opacity: Float[Tensor, "b k"]
    confidence: Float[Tensor, "b k"]
    age: Int64[Tensor, "b k"]  # In frames; 0 for a newborn.
    serial: Int64[Tensor, "b k"]  # Stays with a Gaussian for life.

    @classmethod
    def empty(cls, batch: int, count: int, width: int) -> "Memory":
        zeros = torch.zeros(batch, count)
        return cls(
            torch.zeros(batch, count, width), torch.zeros(batch, count, 3), zeros, zeros, zeros.long(), zeros.long()
        )


class Motion(nn.Module):
    """Ego-motion compensation: centres move rigidly, and features by a gated FiLM update."""

    def __init__(self, width: int) -> None:
        super().__init__()
        hidden = min(width, 64)
        self.shift, self.ego = mlp(3, hidden, hidden), mlp(2, hidden, hidden)
        self.film, self.change = nn.Linear(hidden, 2 * width), mlp(width + hidden, width, width)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, memory: Memory, current_from_previous: Float[Tensor, "b 4 4"]) -> Memory:
        centres = transform(current_from_previous, memory.centres)
        rotation, translation = current_from_previous[:, :3, :3], current_from_previous[:, :3, 3]
        # An arc cosine of the trace would lose small turns to rounding.
        sine, cosine = (rotation - rotation.mT).norm(dim=(1, 2)) / 8**0.5, (rotation.diagonal(0, 1, 2).sum(-1) - 1) / 2
        ego = self.ego(torch.stack([translation.norm(dim=-1), torch.atan2(sine, cosine)], dim=-1))
        gain, bias = self.film(ego)[:, None].chunk(2, dim=-1)
        change = self.change(torch.cat([memory.features, self.shift(centres - memory.centres)], dim=-1))
        features = memory.features + self.gate.sigmoid() * ((1 + gain) * change + bias)
        return memory._replace(features=features, centres=centres, age=memory.age + 1)


def prune(memory: Memory, space: Space, survivors: int, frame: Int64[Tensor, " b"]) -> Bool[Tensor, "b k"]:
    """Which Gaussians stay: a draw in proportion to the better of their ranks in opacity and in confidence."""
    evident = (memory.confidence >= MIN_EVIDENCE) | (memory.opacity >= MIN_EVIDENCE)
    eligible = evident & space.contains(memory.centres, MARGIN_M)
    dropped = (~eligible).sum(dim=1, keepdim=True)
    opacity, confidence = (ranks(torch.where(eligible, v, -1)) - dropped for v in (memory.opacity, memory.confidence))
    keys = torch.maximum(opacity, confidence).clamp(min=1).log() + gumbel_noise(memory.serial, frame)
    drawn = torch.where(eligible, keys, -torch.inf).topk(survivors, dim=1, sorted=False).indices
    return torch.zeros_like(eligible).scatter(1, drawn, True) & eligible


def ranks(values: Float[Tensor, "b k"]) -> Int64[Tensor, "b k"]:
    order = values.argsort(dim=1, stable=True)
    return torch.empty_like(order).scatter(
        1, order, torch.arange(values.shape[1], device=values.device).expand_as(order)
    )


def draw(priority: Float[Tensor, "b n"], count: int, frame: Int64[Tensor, " b"]) -> Int64[Tensor, "b count"]:
    """Draw in proportion to priority without replacement, best first. Too few candidates are used again."""
    candidates = torch.arange(priority.shape[1], device=priority.device)
    keys = (priority.nan_to_num() + 1e-6).log() + gumbel_noise(-1 - candidates[None], frame)
    drawn = keys.topk(min(count, len(candidates)), dim=1).indices
    return drawn.repeat(1, -(-count // len(candidates)))[:, :count]


def refill(
    memory: Memory,
    stays: Bool[Tensor, "b k"],
    response: Float[Tensor, "b cells"],
    space: Space,
    frame: Int64[Tensor, " b"],
) -> Memory:
    """Fill the other slots with newborns, each on the best cell of a 2×2×2 block, and sort along the curve."""
    priority, best = F.max_pool3d(response.reshape(-1, 1, *space.shape), 2, ceil_mode=True, return_indices=True)
    cells = take(best.flatten(1), draw(priority.flatten(1), stays.shape[1], frame))
    cells = take(cells, ((~stays).cumsum(dim=1) - 1).clamp(min=0))
    zeros = torch.zeros_like(memory.opacity)
    serial = frame[:, None] * space.cells + cells
    newborns = Memory(torch.zeros_like(memory.features), space.centres(cells), zeros, zeros, zeros.long(), serial)
    memory = choose(stays, memory, newborns)
    return take_all(memory, space.curve_order(memory.centres))


def updated_confidence(
    memory: Memory, in_view: Bool[Tensor, "b k"], movable: Bool[Tensor, "b k"], elapsed_s: Float[Tensor, " b"]
) -> Float[Tensor, "b k"]:
    evidence = memory.opacity * in_view / (1 + memory.centres.norm(dim=-1) / GAIN_RANGE_M)
    confidence = memory.confidence + GAIN * (1 - memory.confidence) * evidence
    return torch.where(movable, confidence * DECAY_PER_S ** elapsed_s[:, None], confidence)
