"""All the losses of one frame."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int64
from torch import Tensor

from occstream.model.step import SGE, Outputs, State
from occstream.model.tensors import take, take_all
from occstream.model.voxels import Voxels
from occstream.ops.bridge import constant
from occstream.training import scene_losses
from occstream.training.config import LossConfig, TrainingConfig
from occstream.training.instance_losses import MaskTargets, association, centre_heat, query_losses
from occstream.training.targets import Targets

LOSS_NAMES = [name for name in LossConfig.__struct_fields__ if not name.endswith("_voxels")]

_MASK_SHARE = 0.125
_THING_STAKE, _STUFF_STAKE = 6.0, 2.0
_THING_CHANCE = 3


def frame_losses(
    model: SGE,
    outputs: Outputs,
    state: State,
    targets: Targets,
    owners: Int64[Tensor, "b slots"],
    config: TrainingConfig,
) -> tuple[dict[str, Float[Tensor, ""]], Int64[Tensor, "b slots"]]:
    """Unweighted losses by name, and the true id that each of `state`'s track slots now follows.

    `owners` is the same for the state that the step began with.
    """
    space, perception, free = model.space, outputs.perception, model.classes.free
    is_thing = constant(tuple(model.classes.is_thing.tolist()), owners.device, torch.bool)
    by_status = constant((0, config.loss.unknown_voxels, config.loss.hidden_voxels, 1), owners.device)
    cell_classes, cell_weights = _cell_targets(model, targets, by_status)
    # A cell that is passed over is lost for good, so missing one costs more than decoding one in vain.
    stakes = F.pad(torch.where(is_thing[:free], _THING_STAKE, _STUFF_STAKE), (0, 1), value=1)
    occupied = (cell_classes != free).float()
    occupancy = F.binary_cross_entropy_with_logits(outputs.fused.occupancy_logits, occupied, reduction="none")

    # The voxel head learns only on cells that it would be given in use. Were missed occupied cells added,
    # it would learn that an unlikely cell is an occupied one.
    candidates = model.likeliest_cells(outputs.fused)
    chances = take(cell_weights, candidates) * torch.where(is_thing[take(cell_classes, candidates)], _THING_CHANCE, 1)
    keys = (chances + 1e-9) / -torch.rand_like(chances).log()
    drawn = keys.topk(min(config.sampled_cells, candidates.shape[1]), dim=1, sorted=False).indices
    voxels = model.voxels(take(candidates, drawn), outputs.fused, perception.views, model.uses_bfloat16)
    classes, instances, status = take_all(targets.voxels, voxels.places)
    classes, weights = classes.long(), by_status[status.long()]
    entropy, dice = scene_losses.voxel_classes(voxels.class_logits, classes, weights)

    pixel_weights, bin_m = scene_losses.pixel_weights(perception.views, targets.pixels), model.grid.voxel_size / 2
    owners, views = owners * (outputs.query_ids > 0), perception.views
    losses = {
        "depth_bins": scene_losses.depth_bins(views, views.depth, targets.pixels, pixel_weights, bin_m),
        "depth_guess": scene_losses.depth_bins(views, views.guess, targets.pixels, pixel_weights, bin_m),
        "stereo_matching": scene_losses.stereo_matching(views, targets.pixels, pixel_weights),
        "pixel_classes": scene_losses.pixel_classes(perception.views, targets.pixels, pixel_weights),
        "depth_splatting": scene_losses.depth_splatting(perception, targets.pixels, space),
        "field_of_view": scene_losses.field_of_view(perception, state.memory.age == 0),
        "visibility": scene_losses.visibility(perception, targets.voxels, space),
        "gaussian_semantics": scene_losses.gaussian_semantics(
            perception, cell_classes, cell_weights, space, model.config.max_scale_m
        ),
        "occupancy": scene_losses.weighted_mean(occupancy, cell_weights * stakes[cell_classes]),
        "voxel_classes": entropy,
        "voxel_dice": dice,
        "centres": centre_heat(outputs.fused.centre_logits, targets.objects, space),
        "association": association(outputs.decoded, targets.objects, owners),
    }

    # Masks only share out thing voxels, so only those teach them; one without an id says nothing.
    truth = _mask_targets(voxels, instances, weights.sqrt() * (instances != 0), targets)
    owners = F.pad(owners, (0, outputs.decoded.peaks.centres.shape[1]))
    for findings in outputs.decoded.findings:
        layer_losses, matched_ids = query_losses(findings, targets.objects, truth, owners)
        for name, value in layer_losses.items():
            losses[name] = losses.get(name, 0) + value / len(outputs.decoded.findings)
    return losses, torch.where(matched_ids > 0, matched_ids, owners).gather(1, outputs.sources)


def total_loss(losses: dict[str, Float[Tensor, ""]], weights: LossConfig) -> Float[Tensor, ""]:
    return torch.stack([weight * value for name, value in losses.items() if (weight := getattr(weights, name))]).sum()


def _cell_targets(
    model: SGE, targets: Targets, by_status: Float[Tensor, "4"]
) -> tuple[Int64[Tensor, "b cells"], Float[Tensor, "b cells"]]:
    """A cell is occupied if any of its voxels is, and as well known as the best known of them."""
    (x, y, z), stride = model.space.shape, model.space.stride
    semantics, _, status = (values.reshape(-1, x, stride, y, stride, z) for values in targets.voxels)
    return semantics.amin(dim=2).amin(dim=3).flatten(1).long(), by_status[
        status.amax(dim=2).amax(dim=3).flatten(1).long()
    ]


def _mask_targets(voxels: Voxels, instances: Tensor, weights: Float[Tensor, "b p"], targets: Targets) -> MaskTargets:
    count = max(int(_MASK_SHARE * weights.shape[1]), 1)
    chosen = (weights * (1 + torch.rand_like(weights))).topk(count, dim=1, sorted=False).indices
    masks = take(instances, chosen)[:, None] == targets.objects.ids[..., None]
    return MaskTargets(take_all(voxels, chosen), masks.float(), take(weights, chosen)[:, None])
