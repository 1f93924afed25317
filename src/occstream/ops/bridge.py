"""Choosing kernels by device, and running them on PyTorch tensors."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from threading import Lock

import numba
import torch
from torch import Tensor

_HAS_TRITON = find_spec("triton") is not None
_ONE_CALLER = Lock()  # Numba's fallback thread pool ends the process if two threads use it at once.


def has_kernels(device: torch.device) -> bool:
    """An export takes the twins, which need only standard operators."""
    return not torch.compiler.is_exporting() and (device.type == "cpu" or (device.type == "cuda" and _HAS_TRITON))


def run_kernel(operator: str, direction: str, *tensors: Tensor) -> None:
    """The last tensors are the outputs, and must be contiguous."""
    run = run_triton if tensors[0].is_cuda else run_numba
    run(operator, direction, [tensor.detach().contiguous() for tensor in tensors])


def run_triton(operator: str, direction: str, tensors: list[Tensor]) -> None:
    with torch.cuda.device_of(tensors[0]):
        getattr(import_module(f"occstream.ops.{operator}_triton"), direction)(*tensors)


def run_numba(operator: str, direction: str, tensors: list[Tensor]) -> None:
    """One sample at a time, with PyTorch's number of threads."""
    kernel: Callable[..., None] = getattr(import_module(f"occstream.ops.{operator}_numba"), direction)
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    with _ONE_CALLER if numba.threading_layer() == "workqueue" else nullcontext():
        for arrays in zip(*(tensor.numpy() for tensor in tensors), strict=True):
            kernel(*arrays)
    # The two may share one OpenMP runtime, whose thread count Numba sets when it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)


@cache
def constant(values: tuple[float, ...], device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
    """Copied to the device only once, since a CUDA graph cannot record a copy from the host."""
    with torch.inference_mode(False):
        return torch.tensor(values, device=device, dtype=dtype)
