"""Matching, and the losses on the centre heat map, the association and the instance queries."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from occstream.model.association import pair_up
from occstream.model.decoder import BOX_CODE, Decoded, mask_logits
from occstream.model.space import Space
from occstream.model.tensors import take, take_all
from occstream.model.tracks import Findings
from occstream.model.voxels import Voxels
from occstream.ops.bridge import constant
from occstream.training.scene_losses import weighted_mean
from occstream.training.targets import ObjectTargets

_CODE_WEIGHTS = tuple(weight for weight, size in zip((2, 1, 0.3, 1, 0.5), BOX_CODE, strict=True) for _ in range(size))
_MATCH_MARGIN_M = 1.5
_LOYALTY = 3.0


class MaskTargets(NamedTuple):
    voxels: Voxels
    masks: Float[Tensor, "b n p"]
    weights: Float[Tensor, "b 1 p"]


def centre_heat(logits: Float[Tensor, "b things x y"], objects: ObjectTargets, space: Space) -> Float[Tensor, ""]:
    """CenterNet's focal loss. A hidden object is neither asked for nor punished."""
    batch, things, size_x, size_y = logits.shape
    places = ((objects.places - space.origin[:2]) / space.cell_size[:2]).floor()
    places = places.clamp(min=0).minimum(space.counts[:2] - 1)
    spread = (0.3 * objects.footprints.prod(-1, keepdim=True).sqrt() / space.cell_size[0]).clamp(min=0.8)
    x, y = (
        torch.exp(-0.5 * ((torch.arange(size, device=logits.device) - places[..., axis, None]) / spread).square())
        for axis, size in enumerate((size_x, size_y))
    )
    bumps = (x * (objects.ids > 0)[..., None])[..., :, None] * y[..., None, :]
    heat = (
        (objects.things[:, None] == torch.arange(things, device=logits.device)[:, None]).float() @ bumps.flatten(2)
    ).clamp(max=1)
    logits = logits.flatten(2)
    cold = -(F.logsigmoid(-logits) * logits.sigmoid().square() * (1 - heat).square().square()).sum()
    at_centres = take(
        logits.reshape(batch, -1), (objects.things * size_x + places[..., 0].long()) * size_y + places[..., 1].long()
    )
    hot = -(F.logsigmoid(at_centres) * (-at_centres).sigmoid().square() * objects.visible).sum()
    return (cold + hot) / objects.visible.sum().clamp(min=4)


def _distances(
    centres: Float[Tensor, "b q 3"], objects: ObjectTargets
) -> tuple[Float[Tensor, "b q n"], Bool[Tensor, "b q n"]]:
    """Over the ground, and whether that is near enough for a match."""
    distance = (centres[:, :, None, :2] - objects.places[:, None]).norm(dim=-1)
    near = distance < _MATCH_MARGIN_M + 0.3 * objects.footprints[:, None, :, 0]
    return distance, near & (objects.ids > 0)[:, None]


def association(decoded: Decoded, objects: ObjectTargets, owners: Int64[Tensor, "b slots"]) -> Float[Tensor, ""]:
    """A track and a peak belong together if the peak is the best one for the object that the track follows."""
    _, peaks, (logits, possible) = decoded
    distance, near = _distances(peaks.centres, objects)
    heat = take(peaks.classes.mT, objects.things).mT
    peak_ids = (pair_up(distance - 5 * heat, near) * objects.ids[:, None]).sum(-1)
    same = (owners[..., None] == peak_ids[:, None]) & (owners > 0)[..., None] & possible
    losses = F.binary_cross_entropy_with_logits(logits, same.float(), reduction="none")
    return (losses * possible).sum() / same.sum().clamp(min=4 * len(same))


@torch.no_grad()
def match(
    findings: Findings,
    masks: Float[Tensor, "b q p"],
    objects: ObjectTargets,
    truth: MaskTargets,
    owners: Int64[Tensor, "b q"],
) -> tuple[Int64[Tensor, "b n"], Bool[Tensor, "b n"]]:
    """Each object's query, and whether it has one. A track keeps its object while it stays near it."""
    distance, near = _distances(findings.boxes.centres, objects)
    score = take(findings.class_logits.mT, objects.things).mT.sigmoid()
    found, true = masks.sigmoid() * truth.weights, truth.masks * truth.weights
    dice = (2 * found @ truth.masks.mT + 1) / (found.sum(-1)[:, :, None] + true.sum(-1)[:, None] + 1)
    loyal = owners[:, :, None] == objects.ids[:, None]
    allowed = near & findings.valid[..., None] & (objects.visible[:, None] | loyal)
    matched, queries = pair_up(distance - 2 * score - dice - _LOYALTY * loyal, allowed).max(dim=1)
    return queries, matched


def query_losses(
    findings: Findings, objects: ObjectTargets, truth: MaskTargets, owners: Int64[Tensor, "b q"]
) -> tuple[dict[str, Float[Tensor, ""]], Int64[Tensor, "b q"]]:
    """The losses of one decoder layer, and the id of the object matched with each query, or 0."""
    with torch.no_grad():
        all_masks = mask_logits(findings, truth.voxels.embeddings, truth.voxels.centres)
    queries, matched = match(findings, all_masks, objects, truth, owners)
    chosen = take_all(findings, queries)

    logits = findings.class_logits
    wanted = (
        torch.zeros_like(logits).flatten(1).scatter_add(1, queries * logits.shape[-1] + objects.things, matched.float())
    )
    wanted = wanted.view_as(logits)
    focal = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none") * (logits.sigmoid() - wanted).square()

    known = ~objects.codes.isnan()
    errors = (chosen.codes - objects.codes.nan_to_num()).abs() * known @ constant(_CODE_WEIGHTS, logits.device)

    masks = mask_logits(chosen, truth.voxels.embeddings, truth.voxels.centres)
    found, size = masks.sigmoid() * truth.weights, (truth.masks * truth.weights).sum(-1)
    dice = 1 - (2 * (found * truth.masks).sum(-1) + 1) / (found.sum(-1) + size + 1)
    entropy = F.binary_cross_entropy_with_logits(masks, truth.masks, truth.weights, reduction="none").sum(-1) / (
        size + 20
    )
    losses = {
        "query_classes": (focal * findings.valid[..., None]).sum() / matched.sum().clamp(min=4),
        "boxes": weighted_mean(errors, matched),
        "masks": weighted_mean(dice + 0.5 * entropy, matched),
    }
    return losses, torch.zeros_like(owners).scatter_add(1, queries, objects.ids * matched)
