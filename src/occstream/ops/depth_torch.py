"""Depth rendering in plain PyTorch: the kernel's twin, and the implementation on other devices."""

import torch
from jaxtyping import Float
from torch import Tensor

from occstream.ops.common import MAX_ALPHA, MAX_SQUARED_DISTANCE, MIN_ALPHA, NEAR_M


def render_depth_torch(
    centres: Float[Tensor, "b k 3"],
    precisions: Float[Tensor, "b k 3 3"],
    opacities: Float[Tensor, "b k"],
    origins: Float[Tensor, "b views 3"],
    directions: Float[Tensor, "b views rays 3"],
) -> tuple[Float[Tensor, "b views rays"], Float[Tensor, "b views rays"]]:
    """Its cost is Gaussians × rays."""
    offsets = centres[:, None] - origins[:, :, None]
    order = offsets.detach().square().sum(-1).argsort(dim=-1, stable=True)
    sample = torch.arange(len(centres), device=centres.device)[:, None, None]
    offsets = offsets.take_along_dim(order[..., None], dim=2)
    precisions, opacities = precisions[sample, order], opacities[sample, order]

    pulled = (precisions @ offsets[..., None])[..., 0]
    along = directions @ pulled.mT
    spread = (directions[..., :, None] * directions[..., None, :]).flatten(-2) @ precisions.flatten(-2).mT
    distance = along / spread.clamp(min=1e-12)
    squared = ((offsets * pulled).sum(-1)[:, :, None] - along * distance).clamp(min=0)
    alpha = (opacities[:, :, None] * torch.exp(-0.5 * squared)).clamp(max=MAX_ALPHA)
    alpha = torch.where((distance > NEAR_M) & (squared <= MAX_SQUARED_DISTANCE) & (alpha >= MIN_ALPHA), alpha, 0)
    log_passed = torch.log1p(-alpha)
    share = alpha * torch.exp(log_passed.cumsum(-1) - log_passed)
    return (share * distance).sum(-1), share.sum(-1)
