"""A training run and its folder."""

import hashlib
import logging
import pickle
import warnings
from collections.abc import Sequence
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
from occstream.errors import InputError, blame
from occstream.files import visible_entries, write_json
from occstream.geometry.grid import Grid
from occstream.model.devices import choose_device
from occstream.model.files import MODEL_FILE, load_model, model_digest, read_description
from occstream.model.step import SGE
from occstream.progress import Report, silent
from occstream.ranks import Rank
from occstream.training.cluster import trainer_settings
from occstream.training.config import TrainingConfig
from occstream.training.keeper import CHECKPOINT_FILE, Keeper
from occstream.training.loop import Budget, Training
from occstream.training.transfer import transfer

RUN_VERSION = 1
RUN_FILE = "run.json"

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
    _check_folder(out, identity)
    checkpoint = out / CHECKPOINT_FILE
    resuming = checkpoint.exists()
    if resuming:
        with blame(
            f"{checkpoint}: is damaged; train on with --init and another --out",
            RuntimeError,
            EOFError,
            pickle.UnpicklingError,
        ):
            torch.load(checkpoint, map_location="cpu", weights_only=True, mmap=True)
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
        write_json(out / RUN_FILE, identity | {"occstream": version("occstream")})

    training, keeper = Training(model.train(), scenes, config, budget, seed), Keeper(out, validation, report)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")  # Advice on workers and epochs that does not apply.
        trainer = Trainer(
            **settings,
            max_epochs=-1,
            logger=TensorBoardLogger(out, name="logs", version="", default_hp_metric=False),
            callbacks=[keeper],
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            benchmark=True,
        )
        trainer.fit(training, ckpt_path=checkpoint if resuming else None, weights_only=True)
    if training.interrupted:
        raise KeyboardInterrupt(f"saved at step {training.steps_done}; the same command resumes")
    return training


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
    return msgspec.json.decode(msgspec.json.encode(identity))


def _check_folder(out: Path, identity: dict[str, Any]) -> None:
    entries = visible_entries(out)  # Listed once, since another process may be starting the run.
    if out / RUN_FILE not in entries:
        if out.is_file() or entries:
            raise InputError(f"{out}: already holds something that is not a training run; choose another --out")
        return
    if not (out / CHECKPOINT_FILE).exists():
        if (out / MODEL_FILE).exists():
            raise InputError(f"{out}: holds a model but no checkpoint to resume; give it as --init, with another --out")
        return
    with blame(out / RUN_FILE, msgspec.DecodeError):
        stored = msgspec.json.decode((out / RUN_FILE).read_bytes(), type=dict)
    if differing := [name for name, value in identity.items() if stored.get(name) != value]:
        raise InputError(
            f"{out}: holds a run that differs in {' and '.join(differing)}; "
            "repeat its command to resume it, or choose another --out"
        )
