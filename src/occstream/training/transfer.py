"""Starting a model from the weights of one with other classes, another grid or other sizes."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from occstream.model.step import SGE


class Axis(NamedTuple):
    """A stretch of a tensor's axis that has `width` entries for each class, each thing or each layer of the grid."""

    meaning: str
    axis: int
    start: int = 0
    width: int = 1
    summed: bool = False  # All the layers add up in one output.


def _axes(model: SGE) -> dict[str, Axis]:
    """By module. A bias shares its weight's first axis."""
    width, channels = model.config.width, model.config.volume_channels
    return {
        "images.classify": Axis("classes and free", 0),
        "voxels.class_queries": Axis("classes and free", 0),
        "gaussians.classify.2": Axis("classes", 0),
        "fusion.centres": Axis("things", 0),
        "decoder.classify.2": Axis("things", 0),
        "decoder.seed": Axis("things", 1, width),
        "track_map.describe.0": Axis("things", 1, width),
        "volume.enter.0": Axis("layers", 1, 0, channels, summed=True),
        "fusion.remembered": Axis("layers", 1, 0, channels // 2, summed=True),
        "fusion.unfold": Axis("layers", 0, 0, channels // 2),
        "fusion.occupancy": Axis("layers", 0),
        "voxels.from_cell": Axis("layers", 1, 2 * channels + width + 1),
    }


def _keys(model: SGE) -> dict[str, list[str | None]]:
    """What each entry stands for. A model without things still has a slot for one."""
    names: list[str | None] = [name.lower() for name in model.classes.names]
    things = [names[index] for index in model.classes.things]
    return {"classes": names, "classes and free": [*names, ""], "things": things or [None]}


def transfer(source: SGE, model: SGE) -> list[str]:
    """Copy the weights that still mean the same. Returns what became of the others, in sentences.

    Weights of classes go by name. A layer of the grid takes those of the layer that was at its height.
    """
    old_keys, new_keys = _keys(source), _keys(model)
    counts = {meaning: len(keys) for meaning, keys in old_keys.items()} | {"layers": source.grid.shape[2]}
    origins = {
        m: [old_keys[m].index(key) if key in old_keys[m] else -1 for key in keys] for m, keys in new_keys.items()
    }
    origins["layers"] = source.grid.locate(model.grid.flat_centres(np.arange(model.grid.shape[2])))[0][:, 2].tolist()

    old, new, old_axes, new_axes = source.state_dict(), model.state_dict(), _axes(source), _axes(model)
    other_backbone = source.config.backbone != model.config.backbone
    dropped, rearranged = [name for name in old if name not in new], {meaning: set[str]() for meaning in origins}
    for name in (name for name in old if name in new):
        weights: Tensor | None = old[name]
        module = name.rpartition(".")[0]
        if other_backbone and name.startswith("images.backbone."):
            weights = None
        elif (axis := new_axes.get(module)) and axis.axis < old[name].ndim:
            rows = origins[axis.meaning]
            weights = _rearrange(old[name], new[name], axis, rows, counts[axis.meaning])
            weights = weights if axis == old_axes[module] else None
            if weights is not None and rows != list(range(counts[axis.meaning])):
                rearranged[axis.meaning].add(module)
        if weights is None or weights.shape != new[name].shape:
            dropped.append(name)
        else:
            new[name].copy_(weights)

    notes = []
    if modules := sorted(set().union(*(rearranged[meaning] for meaning in new_keys))):
        before, after = ([str(name) for name in keys["classes"]] for keys in (old_keys, new_keys))
        notes.append(
            f"in {_listed(modules)}: kept the weights of the classes {_listed([n for n in after if n in before])}; "
            f"dropped those of {_listed([n for n in before if n not in after])}; "
            f"started afresh for {_listed([n for n in after if n not in before])}"
        )
    if modules := sorted(rearranged["layers"]):
        notes.append(f"in {_listed(modules)}: each layer of the grid took the weights of the old layer at its height")
    if dropped:
        notes.append(f"dropped weights that do not fit this config: {_listed(_modules(dropped))}")
    if added := [name for name in new if name not in old]:
        notes.append(f"has no weights for {_listed(_modules(added))}, which start afresh")
    return notes


def _rearrange(old: Tensor, fresh: Tensor, axis: Axis, origins: list[int], old_count: int) -> Tensor | None:
    """Each entry from its origin, or as in `fresh` where that is -1. None if the rest of the shape differs."""
    old, result = old.movedim(axis.axis, -1), fresh.movedim(axis.axis, -1).clone()
    old_end, new_end = (axis.start + count * axis.width for count in (old_count, len(origins)))
    if old.shape[:-1] != result.shape[:-1] or old.shape[-1] - old_end != result.shape[-1] - new_end:
        return None
    result[..., : axis.start], result[..., new_end:] = old[..., : axis.start], old[..., old_end:]
    taken, given = (
        values[..., axis.start : end].unflatten(-1, (-1, axis.width))
        for values, end in ((old, old_end), (result, new_end))
    )
    for place, origin in enumerate(origins):
        if origin >= 0:
            given[..., place, :] = torch.div(taken[..., origin, :], origins.count(origin) if axis.summed else 1)
    return result.movedim(-1, axis.axis)


def _modules(names: list[str]) -> list[str]:
    return list(dict.fromkeys(".".join(name.split(".")[:2]) for name in names))


def _listed(names: list[str]) -> str:
    return ", ".join(names) or "none"
