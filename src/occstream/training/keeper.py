"""Reporting, logging, validating and saving while a run goes on."""

import math
import signal
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from occstream.data.scene import Scene
from occstream.files import atomic
from occstream.model.files import MODEL_FILE, save_model
from occstream.progress import Report
from occstream.ranks import Rank
from occstream.training.loop import Training
from occstream.training.validation import validate

CHECKPOINT_FILE = "checkpoint.ckpt"
_LOG_EVERY_STEPS = 20


class Keeper(Callback):
    """Stands in for Lightning's own bar, validation and checkpoints, which count in epochs."""

    def __init__(self, out: Path, validation: Sequence[Scene], report: Report) -> None:
        self._out, self._validation, self._report = out, validation, report
        self._recent: list[dict[str, float]] = []
        self._handlers: dict[signal.Signals, Any] = {}
        self._loss, self._saved_s, self._validated = math.nan, 0.0, 0
        self.scores: dict[str, float] = {}

    def on_train_start(self, trainer: Trainer, training: LightningModule) -> None:
        """Lightning would drop the work since the last checkpoint, and exit with status 0 on SIGTERM."""
        assert isinstance(training, Training)
        self._saved_s, self._validated = training.seconds_done, _validations_due(training)

        def stop_soon(number: int, frame: object) -> None:
            training.stop_asked = True

        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, stop_soon) for number in (signal.SIGINT, signal.SIGTERM)}

    def on_train_end(self, trainer: Trainer, training: LightningModule) -> None:
        assert isinstance(training, Training)
        self._save(trainer, training)
        self._restore_handlers()

    def on_exception(self, trainer: Trainer, training: LightningModule, exception: BaseException) -> None:
        self._restore_handlers()

    def on_train_batch_end(
        self, trainer: Trainer, training: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(training, Training) and trainer.logger
        self._recent.append(outputs["figures"])
        if len(self._recent) == _LOG_EVERY_STEPS or math.isnan(self._loss):
            means = {name: sum(row[name] for row in self._recent) / len(self._recent) for name in self._recent[0]}
            trainer.logger.log_metrics(means, training.steps_done)
            self._recent, self._loss = [], means["loss/total"]
        if self._validation and _validations_due(training) > self._validated:
            self._validated = _validations_due(training)
            self.scores = validate(training.best_model, self._validation, Rank(trainer.global_rank, trainer.world_size))
            trainer.logger.log_metrics({f"validation/{k}": v for k, v in self.scores.items()}, training.steps_done)
        if trainer.is_global_zero:
            stq = f", STQ {self.scores['stq']:.1f}" if self.scores else ""
            self._report(training.share_done, f"step {training.steps_done}, loss {self._loss:.2f}{stq}")
        if training.seconds_done - self._saved_s > 60 * training.config.checkpoint_minutes:
            self._save(trainer, training)

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _save(self, trainer: Trainer, training: Training) -> None:
        """Every process adds its streams, and the first one writes."""
        self._saved_s = training.seconds_done
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self._out / CHECKPOINT_FILE, weights_only=False)
            return
        with atomic(self._out / CHECKPOINT_FILE) as partial:
            trainer.save_checkpoint(partial, weights_only=False)
        save_model(training.best_model, self._out / MODEL_FILE)


def _validations_due(training: Training) -> int:
    return int(training.share_done * training.config.validations)
