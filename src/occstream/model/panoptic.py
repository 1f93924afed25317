"""Panoptic assembly: one class and one id for every voxel."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int32, Int64, UInt8
from torch import Tensor

from occstream.geometry.grid import Grid
from occstream.model.decoder import mask_prior
from occstream.model.tensors import take, take_all
from occstream.model.tracks import Findings, Tracks
from occstream.model.voxels import Voxels

MIN_MASK_PROBABILITY = 0.25
_TILE_VOXELS = 4
_RIVALS = 3


class Panoptic(NamedTuple):
    semantics: UInt8[Tensor, "b x y z"]
    instances: Int32[Tensor, "b x y z"]
    remembered: Bool[Tensor, "b x y z"]  # Occupied, and seen by a camera.


def assemble(
    voxels: Voxels,
    tracks: Tracks,
    findings: Findings,
    thing_classes: Int64[Tensor, " things"],
    thing_voxels: int,
    grid: Grid,
) -> Panoptic:
    """Classes come first. Each thing voxel then goes to the seen track with the best score × mask, and takes its class.

    `findings` holds the query of each track slot. A thing voxel that no mask covers keeps its class, without an id.
    """
    free, shape = voxels.class_logits.shape[-1] - 1, grid.shape
    best, classes = voxels.class_logits.max(dim=-1)
    semantics = torch.full((len(classes), math.prod(shape)), free, dtype=torch.uint8, device=classes.device)
    semantics.scatter_(1, voxels.places, classes.to(torch.uint8))
    instances = torch.zeros_like(semantics, dtype=torch.int32)
    if len(thing_classes):
        is_thing = torch.zeros(free + 1, dtype=torch.bool, device=classes.device).index_fill(0, thing_classes, True)
        likeliness = torch.where(is_thing[classes], best - voxels.class_logits[..., free], -1)
        likeliness, chosen = likeliness.topk(min(thing_voxels, classes.shape[1]), dim=1, sorted=False)
        things = take_all(voxels, chosen)

        claim, slot = _best_claims(things, tracks, findings, grid)
        owned = (claim > 0) & (likeliness >= 0)
        track_classes = thing_classes[tracks.classes.argmax(dim=-1)]
        painted = torch.where(owned, track_classes.gather(1, slot), classes.gather(1, chosen))
        semantics.scatter_(1, things.places, painted.to(torch.uint8))
        instances.scatter_(1, things.places, (tracks.ids.gather(1, slot) * owned).int())
    seen = torch.zeros_like(semantics, dtype=torch.bool).scatter_(1, voxels.places, voxels.exposed & (classes != free))
    volumes = semantics, instances, seen
    return Panoptic(*(volume.unflatten(1, shape) for volume in volumes))


def _best_claims(
    things: Voxels, tracks: Tracks, findings: Findings, grid: Grid
) -> tuple[Float[Tensor, "b p"], Int64[Tensor, "b p"]]:
    """Each voxel's best score × mask, and that track's slot. Only the few boxes nearest to its tile compete."""
    (size_x, size_y, size_z), device = grid.shape, things.places.device
    x, y = (
        start + (torch.arange(0, size, _TILE_VOXELS, device=device) + _TILE_VOXELS / 2) * grid.voxel_size
        for start, size in zip(grid.origin[:2], (size_x, size_y), strict=True)
    )
    distances = findings.boxes.outside(torch.stack(torch.meshgrid(x, y, indexing="ij"), dim=-1).flatten(0, 1))
    distances = torch.where(tracks.seen[..., None], distances, torch.inf).mT
    nearest = distances.topk(min(_RIVALS, distances.shape[2]), largest=False).indices
    columns = things.places // size_z
    slots = take(nearest, columns // size_y // _TILE_VOXELS * len(y) + columns % size_y // _TILE_VOXELS)

    rivals = findings.boxes, findings.mask_vectors, tracks.scores * tracks.seen
    boxes, vectors, scores = take_all(rivals, slots.flatten(1))
    prior = mask_prior(boxes, things.centres[:, :, None].expand(*slots.shape, 3).flatten(1, 2)[:, :, None])
    logits = (vectors.unflatten(1, slots.shape[1:]) * things.embeddings[:, :, None]).sum(-1) + prior.view_as(slots)
    masks = F.threshold(logits.sigmoid(), MIN_MASK_PROBABILITY, 0)
    claim, winner = (masks * scores.view_as(slots)).max(dim=-1)
    return claim, slots.gather(2, winner[..., None])[..., 0]
