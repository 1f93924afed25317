"""A training run and its folder."""

import hashlib
import logging
import pickle
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib.metadata import version
from pathlib import Path
from typing import Any

import msgspec
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.loggers import TensorBoardLogger

from occstream.data.classes import OCC3D_NUSCENES, ClassSet
from occstream.data.scene import Scene
from occstream.data.scenes import labelled
from occstream.errors import InputError, blame, check_version
from occstream.files import remove_partials, visible_entries, write_json, writing_to
from occstream.folders import claimed
from occstream.geometry.grid import Grid
from occstream.model.devices import choose_device
from occstream.model.files import MODEL_FILE, load_model, model_digest, read_description
from occstream.model.step import SGE
from occstream.progress import Report, silent
from occstream.ranks import Rank
from occstream.training.cluster import lost_peers, trainer_settings
from occstream.training.config import TrainingConfig
from occstream.training.keeper import CHECKPOINT_FILE, CheckpointWriter, Keeper
from occstream.training.loop import Budget, Training
from occstream.training.transfer import transfer

RUN_VERSION = 1
RUN_FILE = "run.json"
_LOGS = "logs"

log = logging.getLogger(__name__)


def train(
    scenes: Sequence[Scene],
    out: Path,
    config: TrainingConfig,
    budget: Budget,
    *,
    seed: int = 0,
    init: Path | None = None,
    device: str = "auto",
    validation: Sequence[Scene] = (),
    report: Report = silent,
) -> Training:
    """Train until the budget, counted over all sittings, is spent. The same call again resumes.

    Under torchrun or srun the processes train one model together.
    """
    scenes, rank = labelled(scenes), Rank.of_this_process()
    validation, settings = (
        labelled([*scenes[:1], *validation])[len(scenes[:1]) :],
        trainer_settings(rank, choose_device(device)),
    )
    grid, classes = (scenes[0].grid, scenes[0].classes) if scenes else (Grid(), OCC3D_NUSCENES)
    if not scenes and config.simulation.share < 1:
        raise InputError(
            "name at least one recording to train on, or train on simulation alone with --simulation.share 1"
        )
    if config.simulation.share and classes != OCC3D_NUSCENES:
        raise InputError(
            f"{scenes[0].path}: has other classes than the simulator's occ3d-nuscenes; set --simulation.share 0"
        )
    identity = _identity(scenes, grid, classes, config, seed, init)
    with claimed(out) if rank.index == 0 else nullcontext():
        _check_folder(out, identity)
        steps_done = _steps_saved(out / CHECKPOINT_FILE)
        resuming = steps_done is not None
        torch.manual_seed(seed)
        inherits_backbone = init and read_description(init).model.backbone == config.model.backbone
        model = SGE(config.model, grid, classes, pretrained=config.pretrained and not (inherits_backbone or resuming))
        for note in transfer(load_model(init), model) if init and not resuming else ():
            if rank.index == 0:
                log.warning("%s: %s", init, note)
        if config.frozen_first_stage:
            model.images.freeze_first_stage()
        for scene in (*scenes[:1], *validation[:1]):  # Fail on plain mistakes before writing anything.
            scene.frame(0), scene.labels(0), scene.boxes(0)
        if rank.index == 0:
            _prepare_folder(out, identity, resuming=resuming)
        training = Training(model.train(), scenes, config, budget, seed)
        with lost_peers(rank):
            _fit(training, Keeper(out, validation, report), out, settings, steps_done)
    if training.interrupted:
        raise KeyboardInterrupt(f"saved at step {training.steps_done}; the same command resumes")
    return training


def _fit(training: Training, keeper: Keeper, out: Path, settings: dict[str, Any], steps_done: int | None) -> None:
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    # A killed sitting may have logged steps that its checkpoint lacks, and that are now taken again.
    purge_step = None if steps_done is None else steps_done + 1
    with warnings.catch_warnings(), writing_to(out / _LOGS), _quiet_log_thread():
        warnings.filterwarnings("ignore", module=r"lightning\.")  # Advice on workers and epochs that does not apply.
        trainer = Trainer(
            **settings,
            max_epochs=-1,
            logger=TensorBoardLogger(out, name=_LOGS, version="", default_hp_metric=False, purge_step=purge_step),
            callbacks=[keeper],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            benchmark=True,
        )
        trainer.strategy.checkpoint_io = CheckpointWriter()
        trainer.fit(training, ckpt_path=None if steps_done is None else out / CHECKPOINT_FILE, weights_only=True)


@contextmanager
def _quiet_log_thread() -> Iterator[None]:
    """On a full disk TensorBoard's thread prints a traceback, though it also hands the error to this one."""
    before = threading.excepthook
    threading.excepthook = lambda failure: None if isinstance(failure.exc_value, OSError) else before(failure)
    try:
        yield
    finally:
        threading.excepthook = before


def _steps_saved(checkpoint: Path) -> int | None:
    if not checkpoint.exists():
        return None
    damage = RuntimeError, EOFError, KeyError, OSError, pickle.UnpicklingError
    with blame(f"{checkpoint}: is damaged; train on with --init and another --out", *damage):
        return torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)["done"]["steps"]


def _identity(
    scenes: Sequence[Scene], grid: Grid, classes: ClassSet, config: TrainingConfig, seed: int, init: Path | None
) -> dict[str, Any]:
    """What must be the same for a run to resume."""
    sources = [(scene.name, scene.fingerprint(), scene.label_rule + scene.label_source) for scene in scenes]
    frames = hashlib.sha256(repr(sources).encode())
    identity = {
        "version": RUN_VERSION,
        "config": config,
        "seed": seed,
        "data": {"frames": sum(map(len, scenes)), "sha256": frames.hexdigest()},
        "init": model_digest(init) if init else None,
        "grid": grid,
        "classes": classes,
    }
    return _plain(identity)


def _check_folder(out: Path, identity: dict[str, Any]) -> None:
    entries = visible_entries(out)  # Listed once, since another process may be starting the run.
    if out / RUN_FILE not in entries:
        if out.is_file() or entries:
            raise InputError(f"{out}: already holds something that is not a training run; choose another --out")
        return
    stored = _stored_identity(out / RUN_FILE)
    if not (out / CHECKPOINT_FILE).exists():
        if (out / MODEL_FILE).exists():
            raise InputError(f"{out}: holds a model but no checkpoint to resume; give it as --init, with another --out")
        return
    if differing := [name for name, value in identity.items() if stored.get(name) != value]:
        raise InputError(
            f"{out}: holds a run that differs in {' and '.join(differing)}; "
            "repeat its command to resume it, or choose another --out"
        )


def _stored_identity(path: Path) -> dict[str, Any]:
    """Config fields that were added since the run began take their defaults."""
    with blame(path, msgspec.DecodeError):
        stored = msgspec.json.decode(path.read_bytes(), type=dict)
        if not {"occstream", "version", "config"} <= stored.keys():
            raise InputError("was not written by `occstream train`; choose another --out")
        check_version(stored["version"], RUN_VERSION)
        return stored | {"config": _plain(msgspec.convert(stored["config"], TrainingConfig))}


def _plain(value: object) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


def _prepare_folder(out: Path, identity: dict[str, Any], *, resuming: bool) -> None:
    remove_partials(out)
    if not resuming:  # A start that reached no checkpoint may have had another config.
        for path in (out / _LOGS).glob("events.out.tfevents.*"):
            path.unlink()
    write_json(out / RUN_FILE, identity | {"occstream": version("occstream")})
