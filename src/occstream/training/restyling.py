"""Changes to the look of a batch of clips. They run on the device, so a clip that is used again looks new."""

import torch
import torch.nn.functional as F
from jaxtyping import UInt8
from torch import Tensor

from occstream.model.backbone import STRIDES
from occstream.model.tensors import map_tensors
from occstream.ops.bridge import constant
from occstream.training.clips import Clip

# Each image differs from its clip by this share of the strength. More would spoil matching across frames.
_OWN_SHARE = 0.3


def mirror_images(clips: Clip) -> Clip:
    """The world stays as it is: the cameras become left-handed."""
    inputs, pixels, width = clips.inputs, clips.targets.pixels, clips.inputs.images.shape[-2]
    fx, fy, cx, cy = inputs.intrinsics.unbind(-1)
    inputs = inputs._replace(
        images=inputs.images.flip(-2),
        intrinsics=torch.stack([fx, fy, width - 1 - cx, cy], dim=-1),
        ego_from_camera=inputs.ego_from_camera * constant((-1, 1, 1, 1), fx.device),
    )
    pixels = map_tensors(lambda each: each.unflatten(3, (-1, width // STRIDES[0])).flip(4).flatten(3, 4), pixels)
    return Clip(inputs, clips.targets._replace(pixels=pixels))


def recolour(
    images: UInt8[Tensor, "b time views height width 3"], strength: float, random: torch.Generator
) -> UInt8[Tensor, "b time views height width 3"]:
    """Changes of tone, colour, sharpness, local brightness and noise."""
    if not strength:
        return images
    lead, (height, width), device = images.shape[:3], images.shape[3:5], images.device

    def draw(*tail: int) -> Tensor:
        shapes = (lead[0], 1, 1), lead
        shared, own = (2 * torch.rand(*shape, *tail, generator=random, device=device) - 1 for shape in shapes)
        return strength * (shared + _OWN_SHARE * own).flatten(0, 2)

    pixels = images.flatten(0, 2).permute(0, 3, 1, 2).contiguous().float().add_(0.5).div_(256)
    pixels = pixels.log_().mul_((1.2 * draw(1, 1, 1)).exp()).exp_()
    pixels = pixels.lerp_(F.avg_pool2d(pixels, 3, 1, 1, count_include_pad=False), 2 * draw(1, 1, 1))
    light = F.interpolate((0.7 * draw(1, 3, 5) + draw(1, 1, 1)).exp(), (height, width), mode="bilinear")

    identity, contrast, saturation = torch.eye(3, device=device), draw(1, 1).exp(), (2.5 * draw(1, 1) - strength).exp()
    hue = identity + 0.8 * draw(1, 1) * (identity.roll(1, 0) - identity.roll(-1, 0))
    mixing = contrast * (saturation * hue + (1 - saturation) / 3) * (draw(3, 1) / 4).exp()
    pixels = torch.baddbmm(0.35 * (1 - contrast), mixing, pixels.flatten(2)).view_as(pixels).mul_(light)
    noise = torch.rand(len(pixels), 1, height, width, generator=random, device=device).sub_(0.5)
    pixels = pixels.add_(noise.mul_(0.15 * draw(1, 1, 1).clamp(min=0))).mul_(256).clamp_(0, 255)
    return pixels.to(torch.uint8).permute(0, 2, 3, 1).contiguous().unflatten(0, lead)
