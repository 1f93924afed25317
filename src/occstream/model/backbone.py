"""From images to features and depth."""

from typing import Any, NamedTuple, Self

import timm
import torch
from jaxtyping import Float, UInt8
from torch import Tensor, nn

from occstream.errors import InputError
from occstream.model.cameras import Cameras, sample_views, stack_views
from occstream.model.config import ModelConfig
from occstream.model.depth import COMPONENTS, DepthMixture, starting_depths
from occstream.model.keyframes import Keyframes
from occstream.model.layers import conv, enlarge, residual_convs, zeroed
from occstream.model.stereo import Matching, Stereo

STRIDES = (4, 8, 16)


class Views(NamedTuple):
    """What the rest of the network reads of the images. Maps are stacked: see `stack_views`."""

    cameras: Cameras
    depth: Float[Tensor, "b mixture views*h4 w4"]
    guess: Float[Tensor, "b mixture views*h4 w4"]  # The depth before stereo.
    context: Float[Tensor, "b context views*h4 w4"]
    class_logits: Float[Tensor, "b classes_and_free views*h4 w4"]
    features: Float[Tensor, "b d views*h8 w8"]
    tokens: Float[Tensor, "b views h16*w16 d"]
    matching: Matching | None = None

    def corrected(self, current_from_previous: Float[Tensor, "b 4 4"]) -> Float[Tensor, "b 4 4"]:
        """The reported ego motion, less the error that the images show."""
        if self.matching is None or self.matching.correction is None:
            return current_from_previous
        return self.matching.correction @ current_from_previous

    def look(self, points: Float[Tensor, "b n 3"]) -> Float[Tensor, "b n context+relation"]:
        """What the best camera shows at each point, and where the point lies against its surface; else zeros."""
        views = self.cameras.present.shape[1]
        view, across, down, depth, seen = self.cameras.sight(points.detach())
        maps = torch.cat([self.context, self.depth.detach()], dim=1)
        context, packed = sample_views(maps, views, view, across, down).split(
            [self.context.shape[1], 3 * COMPONENTS], 1
        )
        relation = DepthMixture.unpack(packed.detach()).relation(depth[:, None].clamp(min=0.1))
        return (torch.cat([context, relation], dim=1)[:, :, 0] * seen).mT


def create_backbone(name: str, *, pretrained: bool) -> Any:
    if not timm.is_model(name):
        raise InputError(f"backbone {name!r} is not a timm model")
    try:
        with torch.device("meta"):
            reductions = timm.create_model(name, features_only=True).feature_info.reduction()  # type: ignore[union-attr,operator]
        stages = [reductions.index(stride) for stride in STRIDES]
    except (RuntimeError, ValueError) as error:
        raise InputError(f"backbone {name!r} gives no feature maps at strides {STRIDES}: {error}") from error
    try:
        return timm.create_model(name, pretrained=pretrained, features_only=True, out_indices=stages)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"could not fetch the weights of backbone {name!r} ({error}); connect to the network, or start from --init"
        ) from error


class ImageEncoder(nn.Module):
    mean: Float[Tensor, "3"]
    scale: Float[Tensor, "3"]

    def __init__(self, config: ModelConfig, classes_and_free: int, *, pretrained: bool) -> None:
        super().__init__()
        self.backbone = create_backbone(config.backbone, pretrained=pretrained)
        statistics = self.backbone.pretrained_cfg
        self.register_buffer("mean", 255 * torch.tensor(statistics["mean"]))
        self.register_buffer("scale", 1 / (255 * torch.tensor(statistics["std"])))
        fine, middle, coarse = config.width // 2, config.width, 2 * config.width
        widths = zip(self.backbone.feature_info.channels(), (fine, middle, coarse), strict=True)
        self.laterals = nn.ModuleList(conv(inputs, outputs, 1) for inputs, outputs in widths)
        self.horizons = nn.ModuleList(nn.Linear(3, width, bias=False) for width in (fine, middle, coarse))
        self.mix16 = nn.Sequential(residual_convs(coarse, 3), nn.Conv2d(coarse, middle, 1))
        self.mix8 = residual_convs(middle, 2)
        self.narrow, self.mix4 = nn.Conv2d(middle, fine, 1), residual_convs(fine, 1)
        self.depth = zeroed(nn.Linear(fine, 3 * COMPONENTS + 1))
        self.stereo = Stereo(fine, config.align_poses) if config.stereo else None
        self.context = nn.Linear(fine, config.volume_channels - 1)
        self.classify = nn.Linear(config.volume_channels - 1, classes_and_free)
        self.ray_code, self.token_norm = nn.Linear(3, middle), nn.LayerNorm(middle)

    def freeze_first_stage(self) -> None:
        """Everything up to the finest feature map."""
        last = self.backbone.feature_info.module_name()[0].replace(".", "_") + "_"
        names, weights = zip(*self.backbone.named_parameters(), strict=True)
        inside = [place for place, name in enumerate(names) if name.replace(".", "_").startswith(last)]
        for each in weights[: max(inside, default=-1) + 1]:
            each.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        """The backbone's batch statistics stay frozen: a few images of one street would spoil them."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(
        self, images: UInt8[Tensor, "b views height width 3"], cameras: Cameras, past: Keyframes
    ) -> tuple[Views, Keyframes]:
        batch = len(images)
        pixels = images.flatten(0, 1).float().flatten(2)
        tiles = images.shape[3]  # Whole rows vectorise; a last axis of three does not.
        pixels = pixels.sub_(self.mean.repeat(tiles)).mul_(self.scale.repeat(tiles)).unflatten(2, (tiles, 3))
        maps = self.backbone(pixels.permute(0, 3, 1, 2))
        horizons = [_horizon_code(cameras, *level.shape[2:]) for level in maps]
        fine, middle, coarse = (
            lateral(level) + embed(horizon).permute(0, 3, 1, 2)
            for lateral, level, embed, horizon in zip(self.laterals, maps, self.horizons, horizons, strict=True)
        )
        coarse = self.mix16(coarse)
        middle = self.mix8(middle + enlarge(coarse, middle))
        fine = self.mix4(fine + enlarge(self.narrow(middle), fine)).float().permute(0, 2, 3, 1)
        with torch.autocast(images.device.type, enabled=False):
            raw, feet = self.depth(fine).permute(0, 3, 1, 2).split([3 * COMPONENTS, 1], dim=1)
            # An image reveals only depth over focal length.
            log_focal = cameras.focal[..., 1].log().reshape(-1, 1, 1, 1)
            raw, starts = raw / 4, starting_depths(horizons[0][:, None, :, :, 0] + 2, 2 * feet - 2) + log_focal
            depth = guess = DepthMixture.from_head(raw, starts)
        matching = None
        if self.stereo is not None:
            fine, change, matching, past = self.stereo(fine, guess, cameras, past)
            depth = DepthMixture.from_head(raw + change, starts)
        with torch.autocast(images.device.type, enabled=False):
            context = self.context(fine)
            rays = torch.nn.functional.normalize(cameras.rays(*coarse.shape[2:]).mT, dim=-1)
            tokens = coarse.float().flatten(2).mT.unflatten(0, (batch, -1)) + self.ray_code(rays)
            planes = (each.permute(0, 3, 1, 2) for each in (context, self.classify(context)))
            maps = torch.cat(depth, dim=1), torch.cat(guess, dim=1), *planes, middle.float()
            stacked = (stack_views(each, batch) for each in maps)
            return Views._make([cameras, *stacked, self.token_norm(tokens), matching]), past


def _horizon_code(cameras: Cameras, height: int, width: int) -> Float[Tensor, "b*views height width 3"]:
    """Each pixel's ray against the ground, in terms that do not give the focal length away.

    A network that knew the focal length could learn a street's depths by heart and ignore how large things look.
    The first channel is the log of the flat ground's depth over focal length, less 2.
    """
    with torch.autocast(cameras.focal.device.type, enabled=False):
        fall = -cameras.rays(height, width)[:, :, 2] * cameras.focal[..., 1:]
        nearness = (fall / cameras.position[..., 2:].clamp(min=0.05)).reshape(-1, height, width)
        return torch.stack(
            [-nearness.clamp(min=0.015).log() - 2, (3 * nearness).clamp(-4, 4), torch.tanh(20 * nearness)], -1
        )
