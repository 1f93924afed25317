"""The fine memory: a grain, a Gaussian shrunk to a point, for each occupied voxel.

Grains keep exact positions, so moving them never blurs them. They follow fixed rules, and need no training.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int32, Int64, UInt8
from torch import Tensor, nn

from occstream.data.classes import ClassSet
from occstream.model.backbone import Views
from occstream.model.panoptic import Panoptic
from occstream.model.space import Space
from occstream.model.tensors import map_tensors, take, take_all, transform
from occstream.model.tracks import Tracks
from occstream.model.trust import Blocks, Trust
from occstream.model.voxels import Voxels

SHOWN, _KEPT, _MOST = 0.45, 0.2, 1.5  # Levels of evidence. Even odds are 0.5.
_EVIDENCE_PER_LOGIT = 0.25
_CLEARING = 0.8  # The gain where a movable thing is seen through.
# A track moves if it covers this much of its length a second. Slower ones are mostly errors of depth.
_MOVING_LENGTHS, _MOVING_M_PER_S = 0.5, (0.5, 2.0)
_GRAINS_PER_DECODED_VOXEL = 1.2
_ID_TABLE = 1 << 20  # Two tracks share an entry only if one outlives this many births.


class Grains(NamedTuple):
    centres: Float[Tensor, "b n 3"]
    evidence: Float[Tensor, "b n"]  # The weighted mean over frames; 0 marks an empty slot.
    weights: Float[Tensor, "b n"]  # Of those frames.
    classes: UInt8[Tensor, "b n"]
    lead: Float[Tensor, "b n"]  # Of that class over all others.
    ids: Int32[Tensor, "b n"]
    moving: Bool[Tensor, "b n"]
    seen: Bool[Tensor, "b n"]  # In some frame, and not only guessed.

    @classmethod
    def at(cls, centres: Float[Tensor, "b n 3"]) -> "Grains":
        """Without evidence."""
        kinds = torch.float32, torch.float32, torch.uint8, torch.float32, torch.int32, torch.bool, torch.bool
        return cls(centres, *(centres.new_zeros(centres.shape[:2], dtype=kind) for kind in kinds))


class Recall(NamedTuple):
    """All zeros is empty."""

    grains: Grains
    weights: Float[Tensor, "b blocks"]  # Of past frames, for places without a grain.


Restore = Callable[[Recall], Recall]


class FineMemory(nn.Module):
    is_thing: Bool[Tensor, " classes_and_free"]
    is_movable: Bool[Tensor, " classes_and_free"]
    thing_classes: UInt8[Tensor, " things"]

    def __init__(self, decoded_share: float, space: Space, classes: ClassSet) -> None:
        super().__init__()
        self.space, self.blocks, self.free = space, Blocks(space.grid), classes.free
        self.voxels = math.prod(space.grid.shape)
        self.count = max(math.ceil(_GRAINS_PER_DECODED_VOXEL * decoded_share * self.voxels), 1)
        self.register_buffer("is_thing", torch.tensor(classes.is_thing), persistent=False)
        self.register_buffer("is_movable", torch.tensor(classes.is_movable), persistent=False)
        self.register_buffer("thing_classes", torch.tensor(classes.things or [0], dtype=torch.uint8), persistent=False)

    def empty(self, batch: int) -> Recall:
        zeros = self.blocks.origin.new_zeros
        return Recall(Grains.at(zeros(batch, self.count, 3)), zeros(batch, self.blocks.count))

    def move(
        self,
        recall: Recall,
        current_from_previous: Float[Tensor, "b 4 4"],
        elapsed_s: Float[Tensor, " b"],
        tracks: Tracks,
    ) -> Recall:
        """Grains follow the ego motion and their track. Those of a mover that is lost would be a trail, so they go."""
        grains, movers = recall.grains, self._movers(tracks)
        slots = _slots(grains.ids, movers)
        steps = F.pad(movers.velocities * elapsed_s[:, None, None], (0, 1))
        centres = transform(current_from_previous, grains.centres) + take(steps, slots)
        stays = self.space.contains(centres) & ~(grains.moving & (slots == 0))
        grains = grains._replace(centres=centres, evidence=grains.evidence * stays)
        return Recall(grains, self.blocks.moved(recall.weights, current_from_previous))

    def blend(
        self, recall: Recall, views: Views, tracks: Tracks, voxels: Voxels, now: Panoptic
    ) -> tuple[Panoptic, Recall]:
        """Add this frame's voxels, `now`, to the moved memory, and return those that it then holds."""
        trust = self.blocks.trust(views.cameras, views.depth)
        odds = voxels.class_logits[..., :-1].amax(dim=-1) - voxels.class_logits[..., -1]
        evidence = (0.5 + _EVIDENCE_PER_LOGIT * odds).clamp(0.0, _MOST)
        volume = self._volume(voxels.places, evidence)
        grains, places = self._refill(recall.grains, voxels, evidence, volume)
        local, free_weights = take_all((trust, recall.weights), self.blocks.at(grains.centres))
        grains = grains._replace(weights=torch.where(grains.evidence > 0, grains.weights, free_weights))
        grains = self._update(grains, places, take(volume, places), now, local, self._movers(tracks))
        return self._draw(grains, places), Recall(grains, trust.added_to(recall.weights))

    def _movers(self, tracks: Tracks) -> Tracks:
        """The tracks, with zero velocity where they stand, and an empty slot first."""
        least = (_MOVING_LENGTHS * tracks.boxes.sizes[..., 0]).clamp(*_MOVING_M_PER_S)
        moves = (tracks.velocities.norm(dim=-1) > least) & self.is_movable[self._classes(tracks).long()]
        tracks = tracks._replace(velocities=tracks.velocities * moves[..., None])
        return map_tensors(lambda values: torch.cat([torch.zeros_like(values[:, :1]), values], dim=1), tracks)

    def _classes(self, tracks: Tracks) -> UInt8[Tensor, "b slots"]:
        return self.thing_classes[tracks.classes.argmax(dim=-1)]

    def _refill(
        self, grains: Grains, voxels: Voxels, evidence: Float[Tensor, "b p"], volume: Float[Tensor, "b voxels+1"]
    ) -> tuple[Grains, Int64[Tensor, "b n"]]:
        """Give a grain to each occupied voxel that has none. Also the voxel of each, or one past the last if unused."""
        places = torch.where(grains.evidence > 0, self.space.voxel_at(grains.centres), self.voxels)
        held = self._volume(places, torch.ones_like(grains.seen))
        born = (evidence > 0.5) & ~take(held, voxels.places)
        # A turn leaves gaps between grains. Those are no sign of free space, so they start with this frame's evidence.
        _, size_y, size_z = self.space.grid.shape
        left, right, back, front = (
            take(held, (voxels.places + step).clamp(0, self.voxels - 1))
            for step in (size_z, -size_z, -size_y * size_z, size_y * size_z)
        )
        newborns = Grains.at(voxels.centres)._replace(evidence=evidence * (born & left & right & back & front))
        # When slots run short, what is occupied now comes first.
        claims = torch.cat([grains.evidence + _MOST * (take(volume, places) > 0.5), (_MOST + _KEPT) * born], dim=1)
        chosen = claims.topk(self.count, dim=1, sorted=False).indices
        both = (grains, places), (newborns, torch.where(born, voxels.places, self.voxels))
        return take_all(map_tensors(lambda old, new: torch.cat([old, new], dim=1), *both), chosen)

    def _update(
        self,
        grains: Grains,
        places: Int64[Tensor, "b n"],
        evidence: Float[Tensor, "b n"],
        now: Panoptic,
        trust: Trust,
        movers: Tracks,
    ) -> Grains:
        volumes = tuple(volume.flatten(1) for volume in now)
        classes, ids, exposed = take_all(volumes, places.clamp(max=self.voxels - 1))
        trust = trust._replace(visible=torch.maximum(trust.visible, exposed.float()))  # Its block may be hidden.
        occupied, weights = classes != self.free, trust.added_to(grains.weights)
        ids = torch.where(ids > 0, ids, grains.ids)
        slots, moving = _slots(ids, movers), (movers.velocities != 0).any(dim=-1)
        moving, followed, kinds = take_all((moving, moving & movers.seen, self._classes(movers)), slots)
        cleared = _CLEARING * trust.seen_through * self.is_movable[grains.classes.long()]
        # A mover in sight is where this frame has it.
        gain = torch.maximum(torch.maximum(trust.gain(weights, grains.seen), cleared), followed.float())

        vote = gain * evidence * occupied
        lead = (1 - gain) * grains.lead + torch.where(classes == grains.classes, vote, -vote)
        classes = torch.where(lead < 0, classes, grains.classes)
        tracked = self.is_thing[classes.long()] & (slots > 0)
        classes = torch.where(tracked, kinds, classes)
        blended = torch.lerp(grains.evidence, evidence, gain)
        # What this frame shows stays however weak it is, or it could never grow.
        blended = blended * (((blended > _KEPT) | occupied) & (places < self.voxels))
        seen = grains.seen | exposed
        return Grains(grains.centres, blended, weights, classes, lead.abs(), ids * tracked, moving & tracked, seen)

    def _draw(self, grains: Grains, places: Int64[Tensor, "b n"]) -> Panoptic:
        places = torch.where(grains.evidence > SHOWN, places, self.voxels)
        # One grain speaks for each voxel, or a GPU could take the class from one and the id from another.
        slots = torch.arange(self.count, dtype=torch.int32, device=places.device).expand_as(places)
        places = torch.where(take(self._volume(places, slots), places) == slots, places, self.voxels)
        layers = (grains.classes, self.free), (grains.ids, 0), (grains.seen, 0)
        volumes = (self._volume(places, values, fill)[:, :-1] for values, fill in layers)
        return Panoptic(*(volume.unflatten(1, self.space.grid.shape) for volume in volumes))

    def _volume(self, places: Int64[Tensor, "b n"], values: Tensor, fill: int = 0) -> Tensor:
        """With a spare voxel at the end."""
        return values.new_full((len(places), self.voxels + 1), fill).scatter_(1, places, values)


def _slots(ids: Int32[Tensor, "b n"], tracks: Tracks) -> Int64[Tensor, "b n"]:
    """The slot of each id's track, or 0. A table is far quicker than comparing each grain with each track."""
    numbers = torch.arange(tracks.ids.shape[1], dtype=torch.int32, device=ids.device).expand_as(tracks.ids)
    entries = torch.where(tracks.ids > 0, tracks.ids & (_ID_TABLE - 1), _ID_TABLE)
    table = numbers.new_zeros(len(ids), _ID_TABLE + 1).scatter_(1, entries, numbers)
    slots = take(table, (ids & (_ID_TABLE - 1)).long()).long()
    return slots * (take(tracks.ids, slots) == ids)
