"""Building blocks. No norm depends on the batch."""

import math
from typing import TypeVar

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

Layer = TypeVar("Layer", bound=nn.Module)


def mlp(inputs: int, hidden: int, outputs: int, *, start_at_zero: bool = False) -> nn.Sequential:
    last = nn.Linear(hidden, outputs)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(inplace=True), zeroed(last) if start_at_zero else last)


def zeroed(layer: Layer) -> Layer:
    for weights in layer.parameters():
        nn.init.zeros_(weights)
    return layer


def conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(4, outputs), nn.ReLU(inplace=True))


def enlarge(
    small: Float[Tensor, "b c h w"], like: Float[Tensor, "b d height width"]
) -> Float[Tensor, "b c height width"]:
    return F.interpolate(small, size=like.shape[-2:], mode="bilinear")


class ResidualConv(nn.Module):
    """It starts as the identity, so it needs no norm, which would take longer than its convolutions."""

    def __init__(self, channels: int, dilation: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.second = zeroed(nn.Conv2d(channels, channels, 3, padding=1))

    def forward(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b c h w"]:
        return self.second(self.first(maps).relu_()).add_(maps)


def residual_convs(channels: int, count: int) -> nn.Sequential:
    """Every second one looks twice as far."""
    return nn.Sequential(*(ResidualConv(channels, 1 + index % 2) for index in range(count)))


class FeedForward(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mlp = nn.LayerNorm(width), mlp(width, 2 * width, width)

    def forward(self, tokens: Float[Tensor, "b n d"]) -> Float[Tensor, "b n d"]:
        return tokens + self.mlp(self.norm(tokens))


class Attention(nn.Module):
    """Residual and pre-norm. Without `others` the tokens attend to each other."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output = nn.Linear(width, width)

    def forward(
        self,
        tokens: Float[Tensor, "b n d"],
        others: Float[Tensor, "b m d"] | None = None,
        bias: Float[Tensor, "b #heads #n m"] | None = None,
    ) -> Float[Tensor, "b n d"]:
        normed = self.norm(tokens)
        parts = self.query(normed), *self.key_value(normed if others is None else others).chunk(2, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        attended = F.scaled_dot_product_attention(query, key, value, attn_mask=bias)
        return tokens + self.output(attended.transpose(1, 2).flatten(2))


class PositionCode(nn.Module):
    """Sinusoids of a point normalised to the range -1 to 1."""

    OCTAVES = 6

    def __init__(self, width: int) -> None:
        super().__init__()
        self.linear = nn.Linear(6 * self.OCTAVES, width)

    def forward(self, points: Float[Tensor, "b n 3"]) -> Float[Tensor, "b n d"]:
        frequencies = math.pi / 2 * 2 ** torch.arange(self.OCTAVES, device=points.device)
        angles = (points[..., None] * frequencies).flatten(-2)
        return self.linear(torch.cat([angles.sin(), angles.cos()], dim=-1))
