"""Muon for the hidden matrices and AdamW for the rest: in short runs it learns far more than AdamW alone."""

from collections import defaultdict
from itertools import accumulate
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from occstream.model.devices import has_fast_bfloat16
from occstream.training.config import OptimiserConfig

_MIN_SIDE = 32
_MOMENTUM = 0.9
# Jordan's quintic Newton-Schulz iteration (2024).
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)
_ITERATIONS = 4
_ALIGNMENT = 4


class Optimiser(torch.optim.AdamW):
    """`torch.optim.Muon` takes no convolutions and works one matrix at a time; this batches equal shapes.

    All gradients lie in one tensor, so one operation clears, clips or shares them.
    """

    def __init__(self, model: nn.Module, config: OptimiserConfig) -> None:
        named = {name: weights for name, weights in model.named_parameters() if weights.requires_grad}
        self.weights, self._max_norm = list(named.values()), config.max_gradient_norm
        starts = [0, *accumulate(-(-weights.numel() // _ALIGNMENT) * _ALIGNMENT for weights in self.weights)]
        self.gradient = self.weights[0].new_zeros(starts.pop())
        self._gradients = [
            self.gradient.as_strided(weights.shape, weights.stride(), start)
            for weights, start in zip(self.weights, starts, strict=True)
        ]
        groups: dict[tuple[float, bool, bool], list[Tensor]] = defaultdict(list)
        for name, weights in named.items():
            share = config.backbone_share if name.startswith("images.backbone.") else 1
            hidden = config.muon and min(weights.shape[:2], default=0) >= _MIN_SIDE and weights.ndim > 1
            groups[share, weights.ndim > 1, hidden].append(weights)
        listed = [
            {"params": members, "share": share, "weight_decay": config.weight_decay * decayed, "muon": hidden}
            for (share, decayed, hidden), members in groups.items()
        ]
        super().__init__(listed, betas=(0.9, 0.99), fused=True)

    def add_gradient(self, loss: Float[Tensor, ""]) -> None:
        found = torch.autograd.grad(loss, self.weights, allow_unused=True, materialize_grads=True)
        for gathered, gradient in zip(self._gradients, found, strict=True):
            gathered.add_(gradient)

    @torch.no_grad()
    def descend(self, rate: Float[Tensor, ""]) -> None:
        """Clip the gathered gradient and step. The rate is a tensor, so that a CUDA graph can replay this."""
        self.gradient.mul_((self._max_norm / (self.gradient.norm() + 1e-6)).clamp(max=1))
        for weights, gradient in zip(self.weights, self._gradients, strict=True):
            weights.grad = gradient
        for group in self.param_groups:
            group.update(lr=rate * group["share"], capturable=rate.is_cuda)
            if group["muon"]:
                self._muon_step(group)
        self.step()

    def _muon_step(self, group: dict[str, Any]) -> None:
        """Gradients are taken away once used, so AdamW passes these weights over."""
        precision = torch.bfloat16 if has_fast_bfloat16(self.gradient.device) else torch.float32
        by_shape, kept = defaultdict(list), 1 - group["lr"] * group["weight_decay"]
        for weights in group["params"]:
            state = self.state[weights]
            if not state:
                state.update(momentum=torch.zeros_like(weights), step=torch.zeros(()))
            update = weights.grad.lerp_(state["momentum"].lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM)
            by_shape[weights.shape].append((weights, update.movedim(1, -1).flatten(1)))
            weights.grad = None
        for members in by_shape.values():
            updates = _orthogonalise(torch.stack([update for _, update in members]).to(precision))
            # This scale gives the size of a typical AdamW update, so that the two can share a rate.
            updates = updates.float() * (group["lr"] * (-0.2 * max(updates.shape[1:]) ** 0.5))
            for (weights, _), update in zip(members, updates, strict=True):
                stored = weights.movedim(1, -1)
                stored.mul_(kept).add_(update.reshape(stored.shape))


def _orthogonalise(matrices: Float[Tensor, "n rows columns"]) -> Float[Tensor, "n rows columns"]:
    if matrices.shape[1] > matrices.shape[2]:
        return _orthogonalise(matrices.mT).mT
    a, b, c = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = torch.baddbmm(matrices, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), matrices, beta=a)
    return matrices
