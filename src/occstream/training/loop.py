"""The Lightning module: one optimiser step for each turn of a stream, or for several."""

import logging
import math
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from copy import deepcopy
from itertools import islice
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int64
from lightning.pytorch import LightningModule
from torch import Tensor

from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.model.devices import has_fast_bfloat16
from occstream.model.graphs import Graphed
from occstream.model.inputs import Inputs
from occstream.model.step import SGE, State
from occstream.model.tensors import filled, map_tensors, named
from occstream.training.clips import Clips
from occstream.training.cluster import gathered
from occstream.training.config import TrainingConfig
from occstream.training.losses import LOSS_NAMES, frame_losses, total_loss
from occstream.training.optimiser import Optimiser
from occstream.training.streams import Streams, Turn
from occstream.training.targets import Targets

log = logging.getLogger(__name__)

_FINAL_RATE_SHARE = 0.01
_MAX_SKIPS_IN_A_ROW = 50
_MIN_RAMP_STEPS = 50
_FIGURES = [*(f"loss/{name}" for name in (*LOSS_NAMES, "total")), "gradient_norm"]


class Budget(NamedTuple):
    """A run ends at whichever comes first."""

    seconds: float = math.inf
    steps: float = math.inf


class Carried(NamedTuple):
    """What a stream keeps between its turns."""

    state: State
    owners: Int64[Tensor, "b slots"]  # The true id that each track follows.


class Training(LightningModule):
    def __init__(self, model: SGE, scenes: Sequence[Scene], config: TrainingConfig, budget: Budget, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False  # Each gradient frame is back-propagated alone, to save memory.
        self.model, self.scenes, self.config, self.budget, self.seed = model, scenes, config, budget, seed
        self.average = deepcopy(model).requires_grad_(False) if config.optimiser.average_decay else None
        self.steps_done = self._skips = 0
        self.seconds_done, self._started = 0.0, math.nan
        self.stop_asked = self.interrupted = False  # By a signal to this process, and to any of them.
        self.waits_s: deque[float] = deque(maxlen=100)  # For the data of the latest steps.
        self._carried: dict[int, Carried] = {}
        self._closing = ExitStack()

    @property
    def best_model(self) -> SGE:
        return self.average or self.model

    @property
    def share_done(self) -> float:
        return min(max(self.seconds_done / self.budget.seconds, self.steps_done / self.budget.steps), 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["done"] = {"steps": self.steps_done, "seconds": self.seconds_done}
        own = {stream: named(map_tensors(Tensor.cpu, carried)) for stream, carried in self._carried.items()}
        checkpoint["streams"] = gathered(own)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.steps_done, self.seconds_done = checkpoint["done"]["steps"], checkpoint["done"]["seconds"]
        # Otherwise the streams go on with other clips than they left off with.
        if len(checkpoint["streams"]) == self.trainer.world_size and self.config.clips.reuse == 1:
            for stream, tensors in checkpoint["streams"][self.global_rank].items():
                if tensors.keys() == (names := named(self._empty(1)).keys()):  # Another version's streams start cold.
                    self._carried[stream] = filled(self._empty(1), (tensors[name] for name in names))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        self._optimiser = Optimiser(self.model, self.config.optimiser)
        return self._optimiser

    def train_dataloader(self) -> Iterator[list[Turn]]:
        trainer, clips, turns = self.trainer, self.config.clips, self.config.optimiser.accumulate
        source = Clips(self.scenes, self.config, self.seed)
        streams = Streams(source, clips, self.seed, self.device, trainer.global_rank, trainer.world_size)
        dealt = self._closing.enter_context(closing(streams.turns(self.steps_done * turns, trainer.num_devices)))
        while True:
            start = time.monotonic()
            batch = list(islice(dealt, turns))
            self.waits_s.append(time.monotonic() - start)
            yield batch

    def on_train_end(self) -> None:
        """Stop the loader's workers, and free the clips and graphs on the device."""
        self._closing.close()
        del self._learn, self._update

    def transfer_batch_to_device(self, batch: list[Turn], device: torch.device, dataloader_idx: int) -> list[Turn]:
        return batch

    def on_train_start(self) -> None:
        self.model.uses_bfloat16 = has_fast_bfloat16(self.device)
        self._carried = {
            stream: map_tensors(lambda t: t.to(self.device), each) for stream, each in self._carried.items()
        }
        self._learn, self._update = self._add_gradients, self._update_weights
        if self.config.cuda_graphs and self.device.type == "cuda" and self.trainer.world_size == 1:
            self._learn, self._update = (Graphed(each, self.device) for each in (self._learn, self._update))  # type: ignore[assignment]

    def on_train_batch_start(self, batch: list[Turn], batch_idx: int) -> int | None:
        self.trainer.should_stop |= self.share_done >= 1 or self.interrupted
        return -1 if self.trainer.should_stop else None

    def training_step(self, turns: list[Turn]) -> dict[str, Any]:
        torch.manual_seed(hash((self.seed, self.steps_done, self.global_rank)))
        self._optimiser.gradient.zero_()
        losses = []
        for stream, warmup, frames in turns:
            carried, (first, *_) = self._carried.pop(stream, None), (*warmup, frames[0][0])
            if carried is None or carried.state.keyframes.views != first.present.shape[1]:
                carried = self._empty(first.present.shape[1])
            loss, self._carried[stream] = self._learn(warmup, frames, carried)
            losses.append(loss)
        figures, rate = self._agree(torch.stack(losses).mean(dim=0)), self._learning_rate()
        if faults := [name for name, value in figures.items() if not math.isfinite(value)]:
            self._skip(faults, turns)
        else:
            decay = min(self.config.optimiser.average_decay, self.steps_done / (self.steps_done + 9))
            self._update(*(torch.full((), value, device=self.device) for value in (rate, 1 - decay)))
            self._skips = 0
        self.steps_done += 1
        return {"figures": figures | {"learning_rate": rate, "seconds_waited": self.waits_s[-1]}}

    def _empty(self, views: int) -> Carried:
        state = self.model.empty_state(self.config.clips.batch_size, views)
        return Carried(state, state.tracks.ids)

    def _add_gradients(
        self, warmup: tuple[Inputs, ...], frames: tuple[tuple[Inputs, Targets], ...], carried: Carried
    ) -> tuple[Float[Tensor, " losses"], Carried]:
        (state, owners), rows = carried, []
        with torch.no_grad():
            for inputs in warmup:
                _, state = self.model.remember(inputs, state)
        for inputs, targets in frames:
            outputs, state = self.model(inputs, state)
            losses, owners = frame_losses(self.model, outputs, state, targets, owners, self.config)
            total = total_loss(losses, self.config.loss)
            self._optimiser.add_gradient(total / (len(frames) * self.config.optimiser.accumulate))
            rows.append(torch.stack([*(losses[name] for name in LOSS_NAMES), total]).detach())
        return torch.stack(rows).mean(dim=0), Carried(state, owners)

    def _agree(self, losses: Float[Tensor, " losses"]) -> dict[str, float]:
        """Average gradients and losses over the processes, and the clock too, so that all take the same decisions."""
        if math.isnan(self._started):  # A sitting's first step compiles, and is not counted.
            self._started = time.monotonic() - self.seconds_done
        gradient, reduce = self._optimiser.gradient, self.trainer.strategy.reduce
        own = torch.tensor([time.monotonic() - self._started, self.stop_asked]).to(self.device, non_blocking=True)
        gradient.copy_(reduce(gradient))
        *figures, self.seconds_done, stop = reduce(torch.cat([losses, gradient.norm()[None], own])).tolist()
        self.interrupted = stop > 0
        return dict(zip(_FIGURES, figures, strict=True))

    @torch.no_grad()
    def _update_weights(self, rate: Float[Tensor, ""], average_share: Float[Tensor, ""]) -> tuple[()]:
        self._optimiser.descend(rate)
        if self.average:
            for mean, weights in zip(self.average.parameters(), self.model.parameters(), strict=True):
                mean.lerp_(weights, average_share)
        return ()

    def _skip(self, faults: list[str], turns: list[Turn]) -> None:
        """The weights stay as they are, and the streams' memories are dropped."""
        log.warning("Skipped step %d, since these are not finite: %s", self.steps_done, ", ".join(faults))
        for turn in turns:
            self._carried.pop(turn.stream, None)
        self._skips += 1
        if self._skips >= _MAX_SKIPS_IN_A_ROW:
            raise InputError(f"{self._skips} steps in a row were not finite; check the data or lower the learning rate")

    def _learning_rate(self) -> float:
        config, done = self.config.optimiser, self.share_done
        ramp = min(0.05 + done / max(config.ramp_share, 1e-9), 1)
        if self.budget.seconds < math.inf:  # Slow early steps would use up a ramp measured in time.
            ramp = min(ramp, 0.05 + self.steps_done / _MIN_RAMP_STEPS)
        return config.learning_rate * ramp * max((1 + math.cos(math.pi * done)) / 2, _FINAL_RATE_SHARE)
