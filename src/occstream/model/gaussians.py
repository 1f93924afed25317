"""Latent Gaussians: decoding them from features, and splatting them."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.backbone import Views
from occstream.model.config import ModelConfig
from occstream.model.depth import RELATION_CHANNELS
from occstream.model.layers import mlp
from occstream.ops.common import Lattice
from occstream.ops.splat import Splat, splat


class Gaussians(NamedTuple):
    centres: Float[Tensor, "b k 3"]
    scales: Float[Tensor, "b k 3"]
    rotations: Float[Tensor, "b k 4"]  # Unit quaternions: w, x, y, z.
    opacity_logits: Float[Tensor, "b k"]
    class_logits: Float[Tensor, "b k classes"]
    embeddings: Float[Tensor, "b k channels"]

    @property
    def opacity(self) -> Float[Tensor, "b k"]:
        return self.opacity_logits.sigmoid()

    def precisions(self) -> Float[Tensor, "b k 3 3"]:
        return precision_matrices(self.scales, self.rotations)

    def splat(self, features: Float[Tensor, "b k c"], lattice: Lattice, max_scale: float) -> Splat:
        """Opacity weighs the mixture but not the occupancy, which leaves it free to mean visibility."""
        # The floor keeps a fully hidden Gaussian above the weight at which a cell counts as empty.
        # The gradient of `Tensor.prod` would wait for the device.
        weights = (self.opacity + 1e-3) / ((2 * math.pi) ** 1.5 * math.prod(self.scales.unbind(-1)))
        return splat(self.centres, self.precisions(), weights, features, lattice, max_scale)


def precision_matrices(scales: Float[Tensor, "*n 3"], quaternions: Float[Tensor, "*n 4"]) -> Float[Tensor, "*n 3 3"]:
    """Inverse covariances."""
    w, vector = quaternions[..., :1, None], quaternions[..., 1:]
    identity = torch.eye(3, device=quaternions.device)
    cross = torch.linalg.cross(identity.expand(*vector.shape, 3), vector[..., None, :])
    rotations = (2 * w * w - 1) * identity + 2 * vector[..., :, None] * vector[..., None, :] + 2 * w * cross
    axes = rotations / scales[..., None, :]
    return axes @ axes.mT


class GaussianHead(nn.Module):
    def __init__(self, config: ModelConfig, classes: int) -> None:
        super().__init__()
        self.config, width = config, config.width
        self.geometry = mlp(width, width, 10, start_at_zero=True)
        self.classify = mlp(width, width, classes)
        self.embed = mlp(width, width, config.volume_channels // 2)
        self.opacity = mlp(width + config.volume_channels - 1 + RELATION_CHANNELS + 1, width, 1)

    def forward(self, features: Float[Tensor, "b k d"], references: Float[Tensor, "b k 3"], views: Views) -> Gaussians:
        config = self.config
        offsets, scales, turns = (0.5 * self.geometry(features)).split([3, 3, 4], dim=-1)
        centres = references + config.max_offset_m * offsets.tanh()
        scales = config.min_scale_m + (config.max_scale_m - config.min_scale_m) * (scales - 0.5).sigmoid()
        rotations = F.normalize(torch.cat([1 + turns[..., :1], turns[..., 1:]], dim=-1), dim=-1)
        # Visibility belongs to where the Gaussian ends up, so look again from there.
        opacity = self.opacity(torch.cat([features, views.look(centres), centres[..., 2:].detach().tanh()], dim=-1))
        return Gaussians(centres, scales, rotations, opacity[..., 0], self.classify(features), self.embed(features))
