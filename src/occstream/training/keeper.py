"""Reporting, logging and saving while a run goes on."""

import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from occstream.files import atomic
from occstream.model.files import MODEL_FILE, save_model
from occstream.progress import Report
from occstream.training.loop import Training

CHECKPOINT_FILE = "checkpoint.ckpt"
_LOG_EVERY_STEPS = 20


class Keeper(Callback):
    """Stands in for Lightning's own bar and checkpoints, which count in epochs."""

    def __init__(self, out: Path, report: Report) -> None:
        self._out, self._report, self._saved = out, report, time.monotonic()
        self._recent: list[dict[str, float]] = []
        self._handlers: dict[signal.Signals, Any] = {}
        self._loss, self.interrupted = math.nan, False

    def on_train_start(self, trainer: Trainer, training: LightningModule) -> None:
        """Lightning would drop the work since the last checkpoint, and exit with status 0 on SIGTERM."""

        def stop_after_this_step(number: int, frame: object) -> None:
            self.interrupted = trainer.should_stop = True

        if threading.current_thread() is threading.main_thread():
            self._handlers = {
                number: signal.signal(number, stop_after_this_step) for number in (signal.SIGINT, signal.SIGTERM)
            }

    def on_train_end(self, trainer: Trainer, training: LightningModule) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def on_exception(self, trainer: Trainer, training: LightningModule, exception: BaseException) -> None:
        self.on_train_end(trainer, training)

    def on_train_batch_end(
        self, trainer: Trainer, training: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        assert isinstance(training, Training) and trainer.logger
        self._recent.append(outputs["figures"])
        if len(self._recent) == _LOG_EVERY_STEPS or math.isnan(self._loss):
            means = {name: sum(row[name] for row in self._recent) / len(self._recent) for name in self._recent[0]}
            trainer.logger.log_metrics(means, training.steps_done)
            self._recent, self._loss = [], means["loss/total"]
        self._report(training.share_done, f"step {training.steps_done}, loss {self._loss:.2f}")
        if time.monotonic() - self._saved > 60 * training.config.checkpoint_minutes:
            self.save(trainer, training)

    def save(self, trainer: Trainer, training: Training) -> None:
        with atomic(self._out / CHECKPOINT_FILE) as partial:
            trainer.save_checkpoint(partial, weights_only=False)
        save_model(training.model, self._out / MODEL_FILE)
        self._saved = time.monotonic()
