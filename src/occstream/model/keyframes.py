"""The earlier frames that stereo matches against."""

from typing import NamedTuple

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from occstream.model.cameras import Cameras
from occstream.model.tensors import choose, pad_axis

CHANNELS = 12
# A closer frame shows too little parallax, so quick cameras match against one from 0.25 to about 0.6 s ago.
MIN_BASELINE_S = 0.25


class Snapshot(NamedTuple):
    """A frame's matching features and its cameras. All zeros is no frame."""

    cameras: Cameras
    features: Float[Tensor, "b channels views*h4 w4"]

    @property
    def is_empty(self) -> Bool[Tensor, " b"]:
        return ~self.cameras.present.any(dim=1)

    def moved(self, current_from_previous: Float[Tensor, "b 4 4"]) -> "Snapshot":
        return self._replace(cameras=self.cameras.moved(current_from_previous))

    def padded(self, views: int) -> "Snapshot":
        """With absent cameras, up to this many."""
        own = self.cameras.present.shape[1]
        if own >= views:
            return self
        features = pad_axis(self.features, 2, views * self.features.shape[2] // own)
        return Snapshot(pad_axis(self.cameras, 1, views), features.contiguous(memory_format=torch.channels_last))


class Keyframes(NamedTuple):
    newer: Snapshot
    older: Snapshot
    age_s: Float[Tensor, " b"]  # Of the newer.
    doubt: Float[Tensor, "b 2"]  # In the poses so far: see `align`.

    @classmethod
    def empty(cls, batch: int, views: int, height: int, width: int) -> "Keyframes":
        focal, centre, rotation, position = (torch.zeros(batch, views, *tail) for tail in ((2,), (2,), (3, 3), (3,)))
        cameras = Cameras(focal, centre, rotation, position, torch.zeros(batch, views, dtype=torch.bool))
        none = Snapshot(cameras, torch.zeros(batch, views * height, width, CHANNELS).permute(0, 3, 1, 2))
        return cls(none, none, torch.zeros(batch), torch.zeros(batch, 2))

    @property
    def views(self) -> int:
        return self.newer.cameras.present.shape[1]

    def moved(self, current_from_previous: Float[Tensor, "b 4 4"]) -> "Keyframes":
        return self._replace(
            newer=self.newer.moved(current_from_previous), older=self.older.moved(current_from_previous)
        )

    def aged(self, elapsed_s: Float[Tensor, " b"]) -> "Keyframes":
        return self._replace(age_s=self.age_s + elapsed_s)

    def reference(self) -> Snapshot:
        return choose((self.age_s >= MIN_BASELINE_S) | self.older.is_empty, self.newer, self.older)

    def joined_by(self, now: Snapshot) -> "Keyframes":
        newer, older, now = (each.padded(max(self.views, now.cameras.present.shape[1])) for each in (*self[:2], now))
        due = (self.age_s >= MIN_BASELINE_S) | newer.is_empty
        return Keyframes(*choose(due, (now, newer), (newer, older)), self.age_s * ~due, self.doubt)
