"""Quicker convolutions that compute the same."""

from copy import deepcopy
from itertools import pairwise
from typing import TypeVar

import torch
from jaxtyping import Float
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from occstream.ops.bridge import has_kernels
from occstream.ops.winograd import transform_weight, winograd

Network = TypeVar("Network", bound=nn.Module)

# Below these, the transforms cost more than they save.
_MIN_CHANNELS, _MIN_PIXELS = 32, 512


class Conv3x3(nn.Conv2d):
    transformed: Float[Tensor, "36 out in"] | None = None

    def forward(self, maps: Float[Tensor, "b c h w"]) -> Float[Tensor, "b d h w"]:
        plain = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (plain and has_kernels(maps.device) and maps.numel() >= _MIN_PIXELS * self.in_channels):
            return super().forward(maps)
        bias = maps.new_zeros(self.out_channels) if self.bias is None else self.bias
        return winograd(maps, self.weight, bias, self.dilation[0], self.transformed)


def use_winograd(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and min(layer.in_channels, layer.out_channels) >= _MIN_CHANNELS:
            form = layer.kernel_size, layer.stride, layer.padding, layer.groups, layer.padding_mode
            if form == ((3, 3), (1, 1), (layer.dilation[1],) * 2, 1, "zeros") and layer.dilation == layer.padding:
                layer.__class__ = Conv3x3


@torch.no_grad()
def frozen_copy(network: Network, device: torch.device, bfloat16: bool) -> Network:
    """For inference alone: what depends only on the weights is worked out once."""
    network = deepcopy(network).to(device).eval().requires_grad_(False)
    for block in list(network.modules()):
        # In these, a layer's output goes to the next layer and nowhere else.
        if isinstance(block, FeatureListNet | BasicBlock | Bottleneck | nn.Sequential):
            for (_, conv), (name, norm) in pairwise(list(block.named_children())):
                if isinstance(conv, nn.Conv2d) and type(norm) is nn.BatchNorm2d:
                    _fold(conv, norm)
                    setattr(block, name, nn.Identity())
    for layer in network.modules():
        if isinstance(layer, Conv3x3):
            if bfloat16:
                layer.bfloat16()
            elif device.type == "cpu":
                layer.transformed = transform_weight(layer.weight)
    return network


def _fold(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> None:
    assert norm.running_mean is not None and norm.running_var is not None
    conv.weight, conv.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
    )
