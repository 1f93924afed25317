"""Sharpening each pixel's depth by matching it against an earlier frame's images."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor, nn

from occstream.model.alignment import align
from occstream.model.cameras import Cameras, sample_views, stack_views
from occstream.model.depth import COMPONENTS, DepthMixture
from occstream.model.keyframes import CHANNELS, Keyframes, Snapshot
from occstream.model.layers import residual_convs, zeroed

CANDIDATES = 7
_SHARPNESS = 8.0


class Matching(NamedTuple):
    log_depths: Float[Tensor, "b candidates pixels"]
    logits: Float[Tensor, "b candidates pixels"]  # From likeness alone.
    seen: Bool[Tensor, "b 1 pixels"]
    correction: Float[Tensor, "b 4 4"] | None  # To the reported ego motion.


class Stereo(nn.Module):
    """It tries a few depths around the image's own guess, and learns when to distrust them, as on what moves."""

    def __init__(self, channels: int, aligns: bool) -> None:
        super().__init__()
        self.aligns = aligns
        self.describe = nn.Linear(channels, CHANNELS)
        self.enter, self.mix = nn.Linear(CANDIDATES + 4, channels), residual_convs(channels, 1)
        self.head = zeroed(nn.Linear(channels, CANDIDATES + 3 * COMPONENTS))

    def forward(
        self, fine: Float[Tensor, "b*views h w c"], guess: DepthMixture, cameras: Cameras, past: Keyframes
    ) -> tuple[Float[Tensor, "b*views h w c"], Float[Tensor, "b*views 3*components h w"], Matching, Keyframes]:
        """The new features, the change to the depth head's outputs, the evidence, and the next keyframes."""
        batch, (height, width) = len(cameras.present), fine.shape[1:3]
        with torch.autocast(fine.device.type, enabled=False):
            features = stack_views(F.normalize(self.describe(fine), dim=-1, eps=1e-3).permute(0, 3, 1, 2), batch)
            middle, spread = (part.detach().reshape(batch, 1, -1) for part in guess.strongest())
            previous, correction = past.reference(), None
            if self.aligns:
                correction, doubt = align(cameras, features, *previous, past.doubt, middle, spread)
                previous, past = previous.moved(correction), past.moved(correction)._replace(doubt=doubt)
            reach = (0.04 + 3.5 * spread).clamp(max=0.4)
            shifts = reach * torch.linspace(-1, 1, CANDIDATES, device=fine.device)[:, None]
            samples, seen, parallax = sweep(cameras, previous, height, width, middle, shifts)
            likeness = (samples * features.flatten(2)[:, :, None]).sum(dim=1) * seen
            contrast = _SHARPNESS * (likeness - likeness.mean(dim=1, keepdim=True))
            facts = contrast, likeness.amax(dim=1, keepdim=True), seen.float(), (parallax * seen).tanh(), 4 * reach
            hidden = fine + self.enter(torch.cat(facts, dim=1).mT).reshape(fine.shape)
        hidden = self.mix(hidden.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        with torch.autocast(fine.device.type, enabled=False):
            hidden = hidden.float()
            votes, change = self.head(hidden).split([CANDIDATES, 3 * COMPONENTS], dim=-1)
            shift = ((contrast + 2 * votes.reshape(batch, -1, CANDIDATES).mT).softmax(dim=1) * shifts).sum(dim=1)
            shift = F.pad(shift.reshape(-1, height, width, 1).expand(-1, -1, -1, COMPONENTS), (COMPONENTS,) * 2)
        change = (0.25 * change + shift).permute(0, 3, 1, 2)
        matching = Matching(middle + shifts, contrast, seen, correction)
        return hidden, change, matching, past.joined_by(Snapshot(cameras, features.detach()))


def sweep(
    cameras: Cameras,
    previous: Snapshot,
    height: int,
    width: int,
    log_depth: Float[Tensor, "b 1 pixels"],
    shifts: Float[Tensor, "b candidates pixels"],
) -> tuple[Float[Tensor, "b channels candidates pixels"], Tensor, Float[Tensor, "b 1 pixels"]]:
    """The previous features at each candidate, whether a camera saw it, and how far apart the candidates fell."""
    before, batch = previous.cameras, len(log_depth)
    steps = cameras.rays(height, width) * log_depth.exp().reshape(batch, -1, 1, height * width)
    points, steps = (each.transpose(1, 2).flatten(2) for each in (steps + cameras.position[..., None], steps))
    view, across, down, depth, seen = before.sight(points.mT)
    # Homogeneous image positions change in proportion to depth along a ray.
    slopes = (before.projections() @ steps[:, None]).gather(1, view[:, :, None].expand(-1, -1, 3, -1))
    slope_across, slope_down, slope_depth = slopes.unbind(2)
    stretch = shifts.exp() - 1
    inverse = (depth + stretch * slope_depth).clamp(min=0.1).reciprocal()
    across, down = (across * depth + stretch * slope_across) * inverse, (down * depth + stretch * slope_down) * inverse
    parallax = (width * (across[:, :1] - across[:, -1:]).abs() + height * (down[:, :1] - down[:, -1:]).abs()) / 8
    return sample_views(previous.features, before.present.shape[1], view, across, down), seen, parallax
