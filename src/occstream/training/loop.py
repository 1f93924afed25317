"""The Lightning module: one optimiser step for each turn of a stream."""

import logging
import math
import time
from collections.abc import Sequence
from itertools import count
from typing import Any, NamedTuple, cast

import torch
from jaxtyping import Int64
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.utils.data import DataLoader

from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.model.devices import has_fast_bfloat16
from occstream.model.step import SGE, State
from occstream.training.clips import Step, Steps
from occstream.training.config import TrainingConfig
from occstream.training.losses import frame_losses
from occstream.training.optimiser import Optimiser

log = logging.getLogger(__name__)

_FINAL_RATE_SHARE = 0.01
_MAX_SKIPS_IN_A_ROW = 50


class Budget(NamedTuple):
    """A run ends at whichever comes first."""

    seconds: float = math.inf
    steps: float = math.inf


class Training(LightningModule):
    def __init__(self, model: SGE, scenes: Sequence[Scene], config: TrainingConfig, budget: Budget, seed: int) -> None:
        super().__init__()
        self.automatic_optimization = False  # Each gradient frame is back-propagated alone, to save memory.
        self.model, self.scenes, self.config, self.budget, self.seed = model, scenes, config, budget, seed
        self.steps_done = self._skips = 0
        self._started = time.monotonic()
        self._streams: dict[int, tuple[State, Int64[Tensor, "b slots"]]] = {}

    @property
    def seconds_done(self) -> float:
        return time.monotonic() - self._started

    @property
    def share_done(self) -> float:
        return min(max(self.seconds_done / self.budget.seconds, self.steps_done / self.budget.steps), 1)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["done"] = {"steps": self.steps_done, "seconds": self.seconds_done}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.steps_done = checkpoint["done"]["steps"]
        self._started = time.monotonic() - checkpoint["done"]["seconds"]

    def on_train_start(self) -> None:
        self.model.uses_bfloat16 = has_fast_bfloat16(self.device)

    def train_dataloader(self) -> DataLoader[Step | InputError]:
        # On a CPU, loading in other processes would only take cores from the network.
        workers = 0 if self.device.type == "cpu" else min(torch.get_num_threads(), 8)
        steps = Steps(self.scenes, self.config, self.seed)
        return DataLoader(steps, batch_size=None, sampler=count(self.steps_done), num_workers=workers)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return Optimiser(self.model, self.config.optimiser)

    def on_train_batch_start(self, batch: Step | InputError, batch_idx: int) -> int | None:
        if isinstance(batch, InputError):
            raise batch
        self.trainer.should_stop |= self.share_done >= 1 and self.steps_done > 0
        return -1 if self.trainer.should_stop else None

    def training_step(self, step: Step) -> dict[str, Any]:
        torch.manual_seed(hash((self.seed, self.steps_done)))
        optimiser = cast(Optimiser, self.optimizers())
        optimiser.zero_grad()
        losses, carried = self._accumulate_gradients(step)
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), self.config.optimiser.max_gradient_norm, foreach=True)
        figures = {f"loss/{name}": value for name, value in losses.items()} | {"gradient_norm": norm.item()}
        rate = self._learning_rate()
        if faults := [name for name, value in figures.items() if not math.isfinite(value)]:
            self._skip(faults)
        else:
            optimiser.set_rate(rate)
            optimiser.step()
            self._streams[step.stream], self._skips = carried, 0
        self.steps_done += 1
        return {"figures": figures | {"learning_rate": rate}}

    def _accumulate_gradients(self, step: Step) -> tuple[dict[str, float], tuple[State, Int64[Tensor, "b slots"]]]:
        if step.stream in self._streams:
            state, owners = self._streams.pop(step.stream)
        else:
            state = self.model.empty_state(self.config.clips.batch_size)
            owners = state.tracks.ids
        means: dict[str, float] = {}
        for inputs, targets in step.frames:
            if targets is None:
                with torch.no_grad():
                    _, state = self.model.remember(inputs, state)
                continue
            outputs, state = self.model(inputs, state)
            losses, owners = frame_losses(self.model, outputs, state, targets, owners, self.config)
            weighted = [weight * value for name, value in losses.items() if (weight := getattr(self.config.loss, name))]
            losses["total"] = torch.stack(weighted).sum()
            self.manual_backward(losses["total"] / self.config.clips.gradient_frames)
            for name, value in losses.items():
                means[name] = means.get(name, 0) + value.item() / self.config.clips.gradient_frames
        return means, (state, owners)

    def _skip(self, faults: list[str]) -> None:
        """The weights stay as they are, and the stream's memory is dropped."""
        log.warning("Skipped step %d, since these are not finite: %s", self.steps_done, ", ".join(faults))
        self._skips += 1
        if self._skips >= _MAX_SKIPS_IN_A_ROW:
            raise InputError(f"{self._skips} steps in a row were not finite; check the data or lower the learning rate")

    def _learning_rate(self) -> float:
        config, done = self.config.optimiser, self.share_done
        ramp = min(0.05 + done / max(config.ramp_share, 1e-9), 1)
        return config.learning_rate * ramp * max((1 + math.cos(math.pi * done)) / 2, _FINAL_RATE_SHARE)
