"""Deformable attention: each token reads a few learned places around its own."""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.backbone import Views
from occstream.model.cameras import Sighting, sample_views
from occstream.model.layers import zeroed

POINTS = 2


class _Deformable(nn.Module):
    """Each head reads its own share of the channels. Values are projected after sampling, where they are few."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.norm = heads, nn.LayerNorm(width)
        self.aim, self.output = zeroed(nn.Linear(width, heads * 3 * POINTS)), nn.Linear(width, width)
        angles, radii = torch.arange(heads)[:, None] * 2 * math.pi / heads, 1.5 * torch.arange(POINTS)
        self.aim.bias.data = torch.stack(
            [radii * angles.cos(), radii * angles.sin(), 0 * radii * angles], dim=1
        ).flatten()

    def _aim(self, tokens: Float[Tensor, "b n d"]) -> tuple[Tensor, Tensor, Tensor]:
        """Offsets across and down, in pixels of the map, and weights: each [b, heads, points, n]."""
        across, down, logits = self.aim(self.norm(tokens)).mT.unflatten(1, (self.heads, 3, POINTS)).unbind(2)
        return across, down, logits.softmax(dim=2)

    def _by_head(self, maps: Float[Tensor, "b d h w"]) -> Float[Tensor, "b*heads d/heads h w"]:
        return maps.unflatten(1, (self.heads, -1)).flatten(0, 1)

    def _gather(self, tokens: Tensor, samples: Float[Tensor, "b*heads c rows n"], weights: Tensor) -> Tensor:
        read = (samples * weights.reshape(len(samples), 1, *samples.shape[2:])).sum(dim=2)
        return tokens + self.output(read.reshape(len(tokens), -1, tokens.shape[1]).mT)


class ImageAttention(_Deformable):
    def forward(self, tokens: Float[Tensor, "b n d"], sighting: Sighting, views: Views) -> Float[Tensor, "b n d"]:
        """Averaged over the cameras of `sighting` that see the token."""
        count = views.cameras.present.shape[1]
        height, width = views.features.shape[2] // count, views.features.shape[3]
        across, down, weights = (part[:, :, None] for part in self._aim(tokens))
        view, centre_across, centre_down, _, seen = (part[:, None, :, None] for part in sighting)
        across, down = centre_across + across * (2 / width), centre_down + down * (2 / height)
        places = (part.flatten(2, 3).flatten(0, 1) for part in (view.expand_as(across), across, down))
        samples = sample_views(self._by_head(views.features), count, *places)
        return self._gather(tokens, samples, weights * (seen / seen.sum(dim=2, keepdim=True).clamp(min=1)))


class VolumeAttention(_Deformable):
    def forward(
        self, tokens: Float[Tensor, "b n d"], normalised: Float[Tensor, "b n 3"], bird: Float[Tensor, "b d x y"]
    ) -> Float[Tensor, "b n d"]:
        across, down, weights = self._aim(tokens)
        x = normalised[:, None, None, :, 0] + down * (2 / bird.shape[2])
        y = normalised[:, None, None, :, 1] + across * (2 / bird.shape[3])
        places = torch.stack([y, x], dim=-1).flatten(0, 1).nan_to_num()
        return self._gather(tokens, F.grid_sample(self._by_head(bird), places, align_corners=False), weights)
