"""The kernels, forward and backward, against their twins. The Gaussians lie all over Occ3D's grid."""

import os
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from occstream.benchmarking.meters import timed, times_ms
from occstream.benchmarking.table import Row, Setting
from occstream.data.scenes import load_scenes
from occstream.geometry.grid import Grid
from occstream.model.config import ModelConfig
from occstream.model.devices import choose_device
from occstream.model.gaussians import precision_matrices
from occstream.model.graphs import Graphed
from occstream.model.space import Space
from occstream.ops.depth import depth_op
from occstream.ops.depth_torch import render_depth_torch
from occstream.ops.splat import splat
from occstream.ops.splat_torch import splat_torch

_CONFIG, _CHANNELS = ModelConfig(), 18


def rows(setting: Setting) -> Iterator[Row]:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # Or PyTorch's profiler logs each start and stop.
    device, cameras = choose_device(setting.device), load_scenes(setting.drive)[0].frame(0).cameras.values()
    origins, rays = (
        torch.tensor(np.array(values), dtype=torch.float32, device=device)[None]
        for values in ([camera.position for camera in cameras], [camera.resized(32, 24).rays() for camera in cameras])
    )
    cells, voxels = ((Space(Grid(), stride).lattice, _CONFIG.max_scale_m) for stride in (_CONFIG.volume_stride, 1))
    cloud, rays = _cloud(8192, device), F.normalize(rays, dim=-1)
    for name, kernel, twin, leaves, rest in (
        ("Splat", splat, splat_torch, cloud, cells),
        ("Depth rendering", depth_op, render_depth_torch, cloud[:3], (origins, rays)),
    ):
        (time, memory), (twin_time, twin_memory) = (_cost(each, leaves, rest, device) for each in (kernel, twin))
        yield timed(f"{name}, 8,192 Gaussians", time)
        yield Row("  quicker than its twin by", float(np.median(twin_time) / np.median(time)), "×", at_least=15)
        yield Row("  memory", memory / 1e6, "MB")
        yield Row("  memory against its twin's", 100 * memory / twin_memory, "%", at_most=10)
    if device.type == "cuda":
        graphed = Graphed(lambda leaves: _both_ways(splat, leaves, voxels), device)
        yield (row := timed("Splat to voxels, 9,000 Gaussians", times_ms(graphed, [_cloud(9000, device)] * 99, device)))
        yield Row("  the same; the target is an H100's", row.value, "ms", at_most=0.5)


def _cloud(count: int, device: torch.device) -> tuple[Tensor, ...]:
    torch.manual_seed(0)
    grid = Grid()
    centres = torch.rand(1, count, 3) * torch.tensor(grid.end - grid.origin) + torch.tensor(grid.origin)
    scales = torch.empty(1, count, 3).uniform_(_CONFIG.min_scale_m, _CONFIG.max_scale_m)
    precisions = precision_matrices(scales, F.normalize(torch.randn(1, count, 4), dim=-1))
    cloud = centres, precisions, torch.rand(1, count), torch.randn(1, count, _CHANNELS)
    return tuple(each.float().to(device) for each in cloud)


def _both_ways(operator: Callable[..., Any], leaves: Sequence[Tensor], rest: Sequence[Any]) -> tuple[Tensor, ...]:
    leaves = [each.detach().requires_grad_() for each in leaves]
    outputs = operator(*leaves, *rest)
    return torch.autograd.grad(outputs, leaves, [each.detach() for each in outputs])


def _cost(
    operator: Callable[..., Any], leaves: Sequence[Tensor], rest: Sequence[Any], device: torch.device
) -> tuple[np.ndarray, float]:
    """Times, and the most bytes that PyTorch and Numba hold at once. Resident memory would hide reused blocks."""
    calls = [leaves] * (5 if device.type == "cpu" else 20)
    times = times_ms(lambda given: _both_ways(operator, given, rest), calls, device)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        tracemalloc.start()
        _both_ways(operator, leaves, rest)
        in_numba = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert profile.kineto_results
    changes = sorted((event.start_ns(), event.nbytes()) for event in profile.kineto_results.events())
    return times, float(np.cumsum([size for _, size in changes]).max()) + in_numba
