"""Track slots: their motion, and their birth and death."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from occstream.model.config import ModelConfig
from occstream.model.tensors import choose, map_tensors, take_all, transform

LOOK_CHANNELS = 16
_SPEED_VARIANCE = 5.0**2  # Of a newborn's velocity, in (m/s)².
_ACCELERATION_VARIANCE = 1.5**2
_CLASS_MEMORY = 0.8


class Boxes(NamedTuple):
    centres: Float[Tensor, "b n 3"]
    sizes: Float[Tensor, "b n 3"]
    headings: Float[Tensor, "b n 2"]  # Cosine and sine of yaw.

    def outside(self, points: Float[Tensor, "b #n p 3"]) -> Float[Tensor, "b n p"]:
        """How far each point lies outside each box's footprint, in metres; negative inside."""
        x, y = (points[..., axis] - self.centres[..., axis, None] for axis in (0, 1))
        (cosine, sine), (length, width, _) = self.headings.split(1, dim=-1), (self.sizes / 2).split(1, dim=-1)
        return torch.maximum((x * cosine + y * sine).abs() - length, (y * cosine - x * sine).abs() - width)


class Tracks(NamedTuple):
    ids: Int64[Tensor, "b n"]  # 0 marks an empty slot.
    features: Float[Tensor, "b n d"]
    looks: Float[Tensor, "b n look"]  # What tells the object from its neighbours.
    boxes: Boxes
    velocities: Float[Tensor, "b n 2"]  # Over the ground, along the ego frame's axes.
    uncertainty: Float[Tensor, "b n 3"]  # Per axis: variance of position, covariance, variance of velocity.
    classes: Float[Tensor, "b n things"]  # Evidence for each thing class, gathered over time.
    scores: Float[Tensor, "b n"]
    unseen_s: Float[Tensor, "b n"]
    seen: Bool[Tensor, "b n"]  # In the latest frame.

    @classmethod
    def empty(cls, batch: int, count: int, width: int, things: int) -> "Tracks":
        def zeros(*tail: int) -> Tensor:
            return torch.zeros(batch, count, *tail)

        boxes = Boxes(zeros(3), zeros(3), zeros(2))
        return cls(
            zeros().long(),
            zeros(width),
            zeros(LOOK_CHANNELS),
            boxes,
            zeros(2),
            zeros(3),
            zeros(things),
            zeros(),
            zeros(),
            zeros().bool(),
        )


class Findings(NamedTuple):
    """What the decoder makes of its queries: first the track slots, then the peaks."""

    features: Float[Tensor, "b q d"]
    looks: Float[Tensor, "b q look"]
    class_logits: Float[Tensor, "b q things"]
    boxes: Boxes
    velocities: Float[Tensor, "b q 2"]
    codes: Float[Tensor, "b q code"]  # The box as regressed: see `decoder.BOX_CODE`.
    mask_vectors: Float[Tensor, "b q mask"]
    valid: Bool[Tensor, "b q"]


def move_tracks(
    tracks: Tracks, current_from_previous: Float[Tensor, "b 4 4"], elapsed_s: Float[Tensor, " b"]
) -> Tracks:
    """The prediction step of a constant-velocity Kalman filter, then ego motion."""
    time, turn = elapsed_s[:, None], current_from_previous[:, :2, :2].mT
    advanced = tracks.boxes.centres + F.pad(tracks.velocities * time[..., None], (0, 1))
    boxes = Boxes(transform(current_from_previous, advanced), tracks.boxes.sizes, tracks.boxes.headings @ turn)
    place, both, speed = tracks.uncertainty.unbind(-1)
    noise = _ACCELERATION_VARIANCE * time
    uncertainty = (
        place + time * (2 * both + time * (speed + noise / 3)),
        both + time * (speed + noise / 2),
        speed + noise,
    )
    return tracks._replace(
        boxes=boxes,
        velocities=tracks.velocities @ turn,
        uncertainty=torch.stack(uncertainty, dim=-1),
        unseen_s=tracks.unseen_s + time,
    )


def measurement_variance(centres: Float[Tensor, "b n axes"]) -> Float[Tensor, "b n"]:
    return (0.3 + 0.012 * centres.norm(dim=-1)).square()


def update_tracks(
    tracks: Tracks, findings: Findings, ids_used: Int64[Tensor, " b"], config: ModelConfig
) -> tuple[Tracks, Int64[Tensor, "b slots"], Int64[Tensor, " b"]]:
    """The next slots, the query that each came from, and the count of ids given out."""
    slots, extra = tracks.ids.shape[1], findings.valid.shape[1] - tracks.ids.shape[1]
    old = map_tensors(
        lambda values: torch.cat([values, values.new_zeros(len(values), extra, *values.shape[2:])], 1), tracks
    )
    known, classes = old.ids > 0, findings.class_logits.sigmoid()
    scores = classes.amax(-1)
    seen = findings.valid & (scores >= torch.where(known, config.keep_score, config.birth_score))
    seen = seen & ~_duplicates(findings.boxes, torch.where(seen, scores + 0.2 * known * (1 + old.seen), -1))

    centres, velocities, uncertainty = _filter(old, findings, known)
    boxes = findings.boxes._replace(centres=centres)
    classes = _CLASS_MEMORY * old.classes * known[..., None] + classes
    measured = Tracks(
        old.ids, findings.features, findings.looks, boxes, velocities, uncertainty, classes, scores, 0 * scores, seen
    )
    updated = choose(seen, measured, old._replace(seen=seen))

    alive = seen | (known & (old.unseen_s <= config.max_unseen_s + 1e-3))
    priority = torch.where(seen, 1 + scores, torch.where(alive, 1 / (1 + old.unseen_s), -1))
    source = priority.argsort(dim=1, descending=True, stable=True)[:, :slots]
    updated, alive = take_all(updated, source), alive.gather(1, source)
    born = alive & (updated.ids == 0)
    ids = torch.where(born, ids_used[:, None] + born.cumsum(dim=1), updated.ids)
    updated = choose(alive, updated._replace(ids=ids), map_tensors(torch.zeros_like, updated))
    return updated, source, ids_used + born.sum(dim=1)


def _duplicates(boxes: Boxes, strength: Float[Tensor, "b q"]) -> Bool[Tensor, "b q"]:
    """Boxes whose centres lie in a stronger box of like size. A rider beside a bus is no duplicate of it."""
    area = boxes.sizes[..., :2].prod(-1)
    stronger = strength[:, :, None] > strength[:, None]
    return ((boxes.outside(boxes.centres[:, None]) < 0.1) & stronger & (area[:, :, None] < 4 * area[:, None])).any(
        dim=1
    )


def _filter(old: Tracks, findings: Findings, known: Bool[Tensor, "b q"]) -> tuple[Tensor, Tensor, Tensor]:
    """The Kalman update of centre, velocity and uncertainty. A newborn starts from the decoder's velocity."""
    measured, noise = findings.boxes.centres, measurement_variance(findings.boxes.centres)
    place, both, speed = old.uncertainty.unbind(-1)
    place_gain, speed_gain = place / (place + noise), both / (place + noise)
    surprise = measured - old.boxes.centres
    fresh = torch.stack([noise, 0 * noise, 0 * noise + _SPEED_VARIANCE], dim=-1)
    filtered = torch.stack([(1 - place_gain) * place, (1 - place_gain) * both, speed - speed_gain * both], dim=-1)
    return (
        choose(known, old.boxes.centres + place_gain[..., None] * surprise, measured),
        choose(known, old.velocities + speed_gain[..., None] * surprise[..., :2], findings.velocities),
        choose(known, filtered, fresh),
    )
