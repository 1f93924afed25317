"""Panoptic assembly: one class and one id for every voxel."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Int32, Int64, UInt8
from torch import Tensor

from occstream.model.decoder import mask_logits
from occstream.model.tensors import take_all
from occstream.model.tracks import Findings, Tracks
from occstream.model.voxels import Voxels

MIN_MASK_PROBABILITY = 0.25


class Panoptic(NamedTuple):
    semantics: UInt8[Tensor, "b x y z"]
    instances: Int32[Tensor, "b x y z"]


def assemble(
    voxels: Voxels,
    tracks: Tracks,
    findings: Findings,
    thing_classes: Int64[Tensor, " things"],
    thing_voxels: int,
    shape: tuple[int, int, int],
) -> Panoptic:
    """Classes come first. Each thing voxel then goes to the seen track with the best score × mask, and takes its class.

    `findings` holds the query of each track slot. A thing voxel that no mask covers keeps its class, without an id.
    """
    free = voxels.class_logits.shape[-1] - 1
    best, classes = voxels.class_logits.max(dim=-1)
    semantics = torch.full((len(classes), math.prod(shape)), free, dtype=torch.uint8, device=classes.device)
    semantics.scatter_(1, voxels.places, classes.to(torch.uint8))
    instances = torch.zeros_like(semantics, dtype=torch.int32)
    if len(thing_classes):
        is_thing = torch.zeros(free + 1, dtype=torch.bool, device=classes.device).index_fill(0, thing_classes, True)
        likeliness = torch.where(is_thing[classes], best - voxels.class_logits[..., free], -1)
        likeliness, chosen = likeliness.topk(min(thing_voxels, classes.shape[1]), dim=1, sorted=False)
        things = take_all(voxels, chosen)

        masks = mask_logits(findings, things.embeddings, things.centres).sigmoid_()
        masks = F.threshold(masks, MIN_MASK_PROBABILITY, 0, inplace=True)
        claim, slot = masks.mul_((tracks.scores * tracks.seen)[..., None]).max(dim=1)
        owned = (claim > 0) & (likeliness >= 0)
        track_classes = thing_classes[tracks.classes.argmax(dim=-1)]
        painted = torch.where(owned, track_classes.gather(1, slot), classes.gather(1, chosen))
        semantics.scatter_(1, things.places, painted.to(torch.uint8))
        instances.scatter_(1, things.places, (tracks.ids.gather(1, slot) * owned).int())
    return Panoptic(semantics.unflatten(1, shape), instances.unflatten(1, shape))
