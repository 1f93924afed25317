"""Reporting, logging, validating and saving while a run goes on."""

import io
import math
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from occstream.data.scene import Scene
from occstream.files import write_bytes
from occstream.model.files import MODEL_FILE, save_model
from occstream.process import on_stop_signals
from occstream.progress import Report
from occstream.ranks import Rank
from occstream.training.loop import Training
from occstream.training.validation import validate

CHECKPOINT_FILE = "checkpoint.ckpt"
_LOG_EVERY_STEPS = 20


class CheckpointWriter(TorchCheckpointIO):
    """Lightning's own goes through the system's temporary folder, which may be small, and where a kill leaves it."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        content = io.BytesIO()  # On a file, PyTorch hides a full disk behind an error of its own.
        torch.save(checkpoint, content)
        write_bytes(Path(path), content.getvalue())


class Keeper(Callback):
    """Stands in for Lightning's own bar, validation and checkpoints, which count in epochs."""

    def __init__(self, out: Path, validation: Sequence[Scene], report: Report) -> None:
        self._out, self._validation, self._report = out, validation, report
        self._recent: list[dict[str, float]] = []
        self._handlers = ExitStack()
        self._loss, self._saved_s, self._validated = math.nan, 0.0, 0
        self.scores: dict[str, float] = {}

    def on_train_start(self, trainer: Trainer, training: LightningModule) -> None:
        """Lightning would drop the work since the last checkpoint, and exit with status 0 on SIGTERM."""
        assert isinstance(training, Training)
        self._saved_s, self._validated = training.seconds_done, _validations_due(training)

        def stop_soon(number: int, frame: object) -> None:
            training.stop_asked = True

        self._handlers.enter_context(on_stop_signals(stop_soon))

    def on_train_end(self, trainer: Trainer, training: LightningModule) -> None:
        assert isinstance(training, Training)
        self._save(trainer, training)
        self._handlers.close()

    def on_exception(self, trainer: Trainer, training: LightningModule, exception: BaseException) -> None:
        self._handlers.close()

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

    def _save(self, trainer: Trainer, training: Training) -> None:
        """Every process adds its streams, and the first one writes."""
        self._saved_s = training.seconds_done
        trainer.save_checkpoint(self._out / CHECKPOINT_FILE, weights_only=False)
        if trainer.is_global_zero:
            save_model(training.best_model, self._out / MODEL_FILE)


def _validations_due(training: Training) -> int:
    return int(training.share_done * training.config.validations)
