"""Model files: one `.safetensors` file, with the whole config as JSON in its metadata."""

import hashlib
import math
from pathlib import Path

import msgspec
import safetensors
import safetensors.torch
import torch

from occstream.data.classes import ClassSet
from occstream.errors import InputError, blame, check_version, decoding
from occstream.files import write_bytes
from occstream.geometry.grid import Grid
from occstream.model.config import ModelConfig
from occstream.model.step import SGE

MODEL_VERSION = 1
MODEL_FILE = "model.safetensors"
BUNDLED_MODEL = Path(__file__).with_name("tiny.safetensors")


class Description(msgspec.Struct, forbid_unknown_fields=True):
    model: ModelConfig
    grid: Grid
    classes: ClassSet


def model_path(model: str | Path | None) -> Path:
    """The file behind a model file's path, a run folder or the bundled model's name, which is the default."""
    if model is None or (str(model) == BUNDLED_MODEL.stem and not Path(model).exists()):
        return BUNDLED_MODEL
    path = Path(model) / MODEL_FILE if Path(model).is_dir() else Path(model)
    if not path.is_file():
        raise InputError(f"{path}: no such model; give a .safetensors file, a run folder or {BUNDLED_MODEL.stem}")
    return path


def model_digest(model: str | Path | None) -> str:
    with model_path(model).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def save_model(model: SGE, path: Path) -> None:
    config = msgspec.json.encode(Description(model.config, model.grid, model.classes)).decode()
    weights = {name: values.detach().cpu().contiguous() for name, values in model.state_dict().items()}
    content = safetensors.torch.save(weights, {"format_version": str(MODEL_VERSION), "config": config})
    # The library writes the metadata in a random order, and a model is known by its file's digest.
    end = 8 + int.from_bytes(content[:8], "little")
    header = msgspec.json.encode(msgspec.json.decode(content[8:end]), order="sorted")
    header += b" " * (-len(header) % 8)
    write_bytes(path, len(header).to_bytes(8, "little") + header + content[end:])


def read_description(model: str | Path | None) -> Description:
    path = model_path(model)
    with decoding(path, ".safetensors file", "copy or download it again"), safetensors.safe_open(path, "np") as file:
        metadata, names = file.metadata() or {}, file.keys()
        stored = sum(math.prod(file.get_slice(name).get_shape()) for name in names)
    with blame(path, msgspec.DecodeError):
        if not {"format_version", "config"} <= metadata.keys():
            raise InputError("is not an occstream model: its metadata has no format_version and config")
        check_version(metadata["format_version"], MODEL_VERSION)
        description = msgspec.json.decode(metadata["config"], type=Description)
        if (needed := _fewest_weights(description)) > stored:
            raise InputError(
                f"its {stored:,} weights do not fit its config, which needs {needed:,}; restore the original file"
            )
        return description


def _fewest_weights(description: Description) -> int:
    """Counted without taking their memory, so that a small file cannot ask for a huge network."""
    # Even on the meta device a grid's tables take memory, so the network gets a single column of cells.
    stride, height = description.model.volume_stride, description.grid.shape[2]
    with torch.device("meta"):
        network = SGE(description.model, Grid((stride, stride, height)), description.classes)
    return sum(weights.numel() for weights in network.parameters())


def load_model(model: str | Path | None) -> SGE:
    path, description = model_path(model), read_description(model)
    with blame(path, OSError, safetensors.SafetensorError):
        with torch.random.fork_rng(devices=[]):  # Loading must not disturb the caller's random numbers.
            network = SGE(description.model, description.grid, description.classes)
        weights = safetensors.torch.load_file(path)
        if not all(values.isfinite().all() for values in weights.values()):
            raise InputError("holds weights that are not finite")
        try:
            network.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError(f"its weights do not fit its config: {str(error)[:300]}") from error
        return network.eval()
