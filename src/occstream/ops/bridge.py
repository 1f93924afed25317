"""Running Numba kernels on PyTorch tensors."""

from collections.abc import Callable

import numba
import torch
from torch import Tensor


def run_per_sample(kernel: Callable[..., None], *tensors: Tensor) -> None:
    """Call a kernel on each sample of a batch, with PyTorch's number of threads. Outputs must be contiguous."""
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    for arrays in zip(*(tensor.detach().contiguous().numpy() for tensor in tensors), strict=True):
        kernel(*arrays)
    # The two may share one OpenMP runtime, whose thread count Numba sets when it starts.
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
