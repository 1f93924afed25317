"""PointCloud2 messages as points."""

from pathlib import Path

import numpy as np
from jaxtyping import Float32

from occstream.bags.reading import Message
from occstream.errors import InputError
from occstream.files import atomic

_KINDS = dict(enumerate(["i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8"], start=1))


def cloud_points(message: Message) -> Float32[np.ndarray, "n 3"]:
    """Beams without a return, which drivers give as NaN or as the origin, are dropped."""
    fields = {field.name.lower(): field for field in message.fields}
    if not all(axis in fields and fields[axis].datatype in _KINDS for axis in "xyz"):
        raise InputError(f"the cloud has no numbers x, y and z, but {', '.join(fields) or 'no fields'}")
    shape, step = (message.height, message.width), message.point_step
    row_step = max(message.row_step, message.width * step) if message.height > 1 else message.width * step
    kinds = [np.dtype("<>"[message.is_bigendian] + _KINDS[fields[axis].datatype]) for axis in "xyz"]
    ends = [fields[axis].offset + kind.itemsize for axis, kind in zip("xyz", kinds, strict=True)]
    if max(ends) > step or message.height * row_step > len(message.data):
        raise InputError(f"{len(message.data)} bytes are not {shape[0] * shape[1]} points of {step} bytes")
    axes = np.empty((3, *shape), np.float32)
    for values, axis, kind in zip(axes, "xyz", kinds, strict=True) if axes.size else ():
        values[:] = np.ndarray(shape, kind, message.data, fields[axis].offset, (row_step, step))
    flat = axes.reshape(3, -1)
    return np.ascontiguousarray(flat.compress(np.isfinite(flat).all(axis=0) & flat.any(axis=0), axis=1).T)


def store_cloud(message: Message, stem: Path) -> None:
    points = cloud_points(message)
    with atomic(stem.with_suffix(".npz")) as partial:
        np.savez(partial, points=points)  # Measured floats hardly compress.
