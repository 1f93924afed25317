"""A stream's memory as one `.safetensors` file, so that it can go on in another process."""

import hashlib
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import safetensors
import safetensors.torch
import torch

from occstream.atlas import ROW_LENGTH, Atlas
from occstream.errors import InputError, blame, check_version
from occstream.files import write_bytes
from occstream.model.recall import Recall
from occstream.model.samples import Moment
from occstream.model.step import SGE, State
from occstream.model.tensors import filled, map_tensors, named

STREAM_VERSION = 1
_VERSION_KEY = "stream_version"


class Place(NamedTuple):
    """Where a stream stands."""

    scene: tuple[str, str]  # Its name and source.
    moment: Moment


class Stream(NamedTuple):
    state: State
    recall: Recall
    place: Place | None

    @classmethod
    def empty(cls, model: SGE, views: int = 1) -> "Stream":
        return cls(model.empty_state(1, views), model.fine.empty(1), None)


class _Header(msgspec.Struct):
    model: str
    views: int
    scene: tuple[str, str] | None
    timestamp_ns: int


def save_stream(path: Path, stream: Stream, model: SGE, atlas: Atlas | None) -> None:
    if path.exists():
        with blame(path, OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
            if _VERSION_KEY not in (file.metadata() or {}):
                raise InputError("exists and is not a saved stream; choose another name")
    scene, (timestamp_ns, pose) = stream.place or (None, (0, np.eye(4)))
    header = _Header(_digest(model), stream.state.keyframes.views, scene, int(timestamp_ns))
    arrays = {f"atlas.{name}": values for name, values in (atlas.arrays() if atlas else {}).items()}
    tensors = _named(stream) | {name: torch.tensor(values) for name, values in (arrays | {"pose": pose}).items()}
    tensors = {name: values.cpu().clone(memory_format=torch.contiguous_format) for name, values in tensors.items()}
    metadata = {_VERSION_KEY: str(STREAM_VERSION), "header": msgspec.json.encode(header).decode()}
    write_bytes(path, safetensors.torch.save(tensors, metadata))


def load_stream(path: Path, model: SGE, atlas: Atlas | None) -> Stream:
    """The atlas changes only if the file holds one, and is sound."""
    with blame(path, OSError, safetensors.SafetensorError, msgspec.DecodeError):
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
        if _VERSION_KEY not in metadata:
            raise InputError("is not a stream that `save_state` wrote")
        check_version(metadata[_VERSION_KEY], STREAM_VERSION)
        header, tensors = (
            msgspec.json.decode(metadata.get("header", ""), type=_Header),
            safetensors.torch.load_file(path),
        )
        if header.model != _digest(model):
            raise InputError("was saved with another model; load it with that one")
        if (has_atlas := "atlas.keys" in tensors) and atlas is None:
            raise InputError("holds an atlas; give the tracker one, with atlas=occstream.Atlas()")
        if not 0 < header.views <= len(tensors.get("state.keyframes.newer.cameras.present", torch.zeros(0)).flatten()):
            raise InputError("is damaged: it has no cameras")
        empty = Stream.empty(model, header.views)
        keys = tensors.setdefault("atlas.keys", torch.zeros(0, dtype=torch.int64))
        rows = tensors.setdefault("atlas.rows", torch.zeros(0, ROW_LENGTH))
        others = {"pose": torch.eye(4).double(), "atlas.keys": keys.flatten().long()}
        for name, wanted in (_named(empty) | others | {"atlas.rows": torch.zeros(keys.numel(), ROW_LENGTH)}).items():
            found = tensors.get(name)
            if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype) or found.isnan().any():
                raise InputError(f"is damaged: {name} is missing or does not fit the model")
    if has_atlas and atlas is not None:
        atlas.replace(keys.numpy(), rows.numpy())
    loaded = filled(empty[:2], (tensors[name] for name in _named(empty)))
    state, recall = map_tensors(torch.Tensor.copy_, map_tensors(torch.Tensor.clone, empty[:2]), loaded)
    return Stream(
        state, recall, header.scene and Place(header.scene, Moment(header.timestamp_ns, tensors["pose"].numpy()))
    )


def _named(stream: Stream) -> dict[str, torch.Tensor]:
    return named(stream.state, "state.") | named(stream.recall, "recall.")


def _digest(model: SGE) -> str:
    digest = hashlib.sha256(msgspec.json.encode((model.grid, model.classes)))
    for weights in model.state_dict().values():
        digest.update(weights.cpu().contiguous().numpy().tobytes())
    return digest.hexdigest()
