"""Losses on pixels, Gaussians and voxels."""

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from occstream.model.backbone import Views
from occstream.model.cameras import sample_views
from occstream.model.depth import DepthMixture
from occstream.model.space import Space
from occstream.model.step import Perception
from occstream.model.tensors import take
from occstream.ops.depth import MIN_COVERAGE, render_depth
from occstream.training.targets import IGNORED, OUTSIDE, VISIBLE, PixelTargets, VoxelTargets

_RAY_STRIDE = 3
_RARITY_POWER = 0.4


def weighted_mean(values: Float[Tensor, "*n"], weights: Float[Tensor, "*n"] | Bool[Tensor, "*n"]) -> Float[Tensor, ""]:
    """Zero when nothing has weight."""
    return (values * weights).sum() / weights.sum().clamp(min=1)


def depth_bins(
    views: Views, depths: Tensor, pixels: PixelTargets, weights: Float[Tensor, "b views pixels"], bin_m: float
) -> Float[Tensor, ""]:
    """The negative log probability of the bin that holds each point, read at the point's exact place in its pixel."""
    count = pixels.points.shape[1]
    across, down, depth = views.cameras.project(pixels.points)
    view = torch.arange(count, device=depth.device)[None, :, None]
    mixture = DepthMixture.unpack(sample_views(depths, count, view, across, down))
    near = (depth[:, None] - bin_m / 2).clamp(min=0.1)
    probability = mixture.nearer_than(near + bin_m) - mixture.nearer_than(near)
    return weighted_mean(-(probability[:, 0].clamp(min=0) + 1e-5).log(), weights * pixels.has_point)


def stereo_matching(views: Views, pixels: PixelTargets, weights: Float[Tensor, "b views pixels"]) -> Float[Tensor, ""]:
    """Cross-entropy against the two candidates around the true depth. Without it, matching is slow to start."""
    if views.matching is None:
        return weights.new_zeros(())
    log_depths, logits, seen, _ = views.matching
    true = views.cameras.project(pixels.points)[2].clamp(min=0.1).log().flatten(1)[:, None]
    shares = (1 - (true - log_depths).abs() / (log_depths[:, 1:2] - log_depths[:, :1])).clamp(min=0)
    return weighted_mean(-logits.log_softmax(dim=1), shares * seen * (weights * pixels.has_point).flatten(1)[:, None])


def pixel_weights(views: Views, pixels: PixelTargets) -> Float[Tensor, "b views pixels"]:
    """Pixels of rare classes weigh more, or road and walls would drown out the small things."""
    classes = pixels.classes.clamp(min=0).flatten(1)
    known = ((pixels.classes != IGNORED) & views.cameras.present[..., None]).flatten(1).float()
    counts = known.new_zeros(views.class_logits.shape[:2]).scatter_add(1, classes, known)
    rarity = (classes.shape[1] / (counts + 20)) ** _RARITY_POWER
    return (
        torch.where(known > 0, rarity.gather(1, classes), 1).view_as(pixels.classes) * views.cameras.present[..., None]
    )


def pixel_classes(views: Views, pixels: PixelTargets, weights: Float[Tensor, "b views pixels"]) -> Float[Tensor, ""]:
    classes = pixels.classes.flatten(1)
    losses = F.cross_entropy(views.class_logits.flatten(2), classes, reduction="none", ignore_index=IGNORED)
    return weighted_mean(losses, weights.flatten(1) * (classes != IGNORED))


def depth_splatting(perception: Perception, pixels: PixelTargets, space: Space) -> Float[Tensor, ""]:
    """The rendered distance's error in metres. Only a transparent Gaussian may stand before the surface."""
    gaussians, origins = perception.gaussians, perception.views.cameras.position
    points = pixels.points[:, :, ::_RAY_STRIDE]
    aimed = pixels.has_point[:, :, ::_RAY_STRIDE] & space.contains(points)
    rays = points - origins[:, :, None]
    directions = F.normalize(rays, dim=-1) * aimed[..., None]
    rendering = render_depth(gaussians.centres, gaussians.precisions(), gaussians.opacity, origins, directions)
    return weighted_mean((rendering.distance - rays.norm(dim=-1)).abs(), rendering.coverage > MIN_COVERAGE)


def field_of_view(perception: Perception, newborn: Bool[Tensor, "b k"]) -> Float[Tensor, ""]:
    return weighted_mean(perception.gaussians.opacity * ~perception.in_view, newborn)


def visibility(perception: Perception, voxels: VoxelTargets, space: Space) -> Float[Tensor, ""]:
    gaussians = perception.gaussians
    status = take(voxels.status, space.voxel_at(gaussians.centres))
    visible = (status == VISIBLE) & perception.in_view
    losses = F.binary_cross_entropy_with_logits(gaussians.opacity_logits, visible.float(), reduction="none")
    return weighted_mean(losses, (status != OUTSIDE) & space.contains(gaussians.centres))


def gaussian_semantics(
    perception: Perception,
    classes: Int64[Tensor, "b cells"],
    weights: Float[Tensor, "b cells"],
    space: Space,
    max_scale: float,
) -> Float[Tensor, ""]:
    """The negative log probability that the splat of the Gaussians' classes gives each cell's class."""
    gaussians = perception.gaussians
    free = gaussians.class_logits.shape[-1]
    mixed, occupancy, _ = gaussians.splat(gaussians.class_logits.softmax(dim=-1), space.lattice, max_scale)
    occupied = classes != free
    right_class = mixed.gather(2, (classes * occupied)[..., None])[..., 0]
    probability = torch.where(occupied, occupancy * right_class, 1 - occupancy)
    return weighted_mean(-(probability + 1e-3).log(), weights * torch.where(occupied, 1, 0.25))


def voxel_classes(
    logits: Float[Tensor, "b p classes"], classes: Int64[Tensor, "b p"], weights: Float[Tensor, "b p"]
) -> tuple[Float[Tensor, ""], Float[Tensor, ""]]:
    """Cross-entropy, and Dice over the classes present. A voxel without weight is left out of both."""
    log_probabilities = logits.mT.contiguous().log_softmax(dim=1)
    right = log_probabilities.gather(1, classes[:, None])[:, 0]
    per_class = logits.new_zeros(len(logits), logits.shape[-1])
    true, agreed = per_class.scatter_add(1, classes, weights), per_class.scatter_add(1, classes, weights * right.exp())
    found = (log_probabilities.exp() * weights[:, None]).sum(-1)
    dice = 1 - (2 * agreed + 1) / (found + true + 1)
    return weighted_mean(-right, weights), weighted_mean(dice[:, :-1], (true[:, :-1] / 2).clamp(max=1))
