"""Replaying a function as a CUDA graph: a step has thousands of small kernels, too many for Python to launch."""

import gc
from collections import Counter
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from occstream.model.tensors import map_tensors, tensors_in

Result = TypeVar("Result")

# Libraries compile, tune and allocate during the first calls, which a graph must not record.
_PLAIN_CALLS = 2


class Graphed(Generic[Result]):
    """Takes and gives nested tuples of CUDA tensors. Each set of shapes gets its own graph; every call runs once.

    The function must not wait for the device, nor let values decide shapes or branches.
    """

    def __init__(self, function: Callable[..., Result], device: torch.device) -> None:
        self._function, self._device = function, device
        self._calls: Counter[Any] = Counter()
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], Result]] = {}
        # Results are copied out at once, so the graphs can share their memory.
        self._pool, self._stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(device)

    def __call__(self, *arguments: Any) -> Result:
        tensors = tensors_in(arguments)
        shapes = tuple(tensor.shape for tensor in tensors)
        self._calls[shapes] += 1
        with torch.cuda.device(self._device):
            if self._calls[shapes] <= _PLAIN_CALLS:
                return self._function(*arguments)
            if shapes not in self._graphs:
                self._graphs[shapes] = self._record(map_tensors(Tensor.clone, arguments))
            graph, inputs, outputs = self._graphs[shapes]
            for recorded, given in zip(inputs, tensors, strict=True):
                recorded.copy_(given)
            graph.replay()
            return map_tensors(Tensor.clone, outputs)

    def _record(self, arguments: tuple[Any, ...]) -> tuple[torch.cuda.CUDAGraph, list[Tensor], Result]:
        gc.collect()  # What autograd has left of the plain calls belongs to another stream.
        graph = torch.cuda.CUDAGraph()
        # A loader's thread may pin memory meanwhile, which the default mode would take for a fault.
        with torch.cuda.graph(graph, self._pool, self._stream, capture_error_mode="thread_local"):
            outputs = self._function(*arguments)
        return graph, tensors_in(arguments), outputs
