"""Time the kernels and each preset's step on a CUDA GPU. `pytest -m cuda` checks them.

python benchmarks/gpu.py
"""

import time
from dataclasses import replace

import numpy as np
import torch

import occstream
from occstream.data.classes import OCC3D_NUSCENES
from occstream.data.images import resize_image
from occstream.geometry.grid import Grid
from occstream.model.gaussians import precision_matrices
from occstream.model.graphs import Graphed
from occstream.model.space import Space
from occstream.model.step import SGE
from occstream.ops.depth import render_depth
from occstream.ops.splat import splat
from occstream.simulation.scene import SimulatedScene
from occstream.training.presets import PRESETS

CUDA = torch.device("cuda")


def timed(function, items, warmup=8):
    times = []
    for item in items:
        torch.cuda.synchronize()
        start = time.perf_counter()
        function(item)
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    return f"{np.median(times[warmup:]):.2f} ms (p99 {np.percentile(times[warmup:], 99):.2f})"


def peak():
    gigabytes = torch.cuda.max_memory_allocated() / 1e9
    torch.cuda.reset_peak_memory_stats()
    return f"{gigabytes:.1f} GB"


def kernels():
    """9,000 Gaussians all over Occ3D's grid, with the `fast` preset's range of scales."""
    torch.manual_seed(0)
    grid, count = Grid(), 9000
    centres = torch.rand(1, count, 3) * torch.tensor(grid.end - grid.origin) + torch.tensor(grid.origin)
    turns = torch.nn.functional.normalize(torch.randn(1, count, 4), dim=-1)
    cloud = centres, precision_matrices(0.15 + 0.85 * torch.rand(1, count, 3), turns), torch.rand(1, count)
    leaves = tuple(each.float().to(CUDA) for each in (*cloud, torch.randn(1, count, 18)))
    cameras = SimulatedScene("city", [1], np.zeros(1), image_width=64).rig.cameras.values()
    origins = torch.tensor(np.array([camera.position for camera in cameras])).float()[None].to(CUDA)
    rays = torch.tensor(np.array([camera.resized(88, 44).rays() for camera in cameras])).float()[None].to(CUDA)
    rays, lattice = torch.nn.functional.normalize(rays, dim=-1), Space(grid, 1).lattice
    for name, operator, given in (
        ("splat, 18 channels", lambda *g: splat(*g, lattice, 1.0), leaves),
        ("depth rendering, 23,232 rays", lambda *g: render_depth(*g, origins, rays), leaves[:3]),
    ):
        upstream = [torch.randn_like(output) for output in operator(*given)]

        def both_ways(*given, operator=operator, upstream=upstream):
            given = [each.detach().requires_grad_() for each in given]
            return torch.autograd.grad(operator(*given), given, upstream)

        for way, function in (("plain", both_ways), ("as a graph", Graphed(both_ways, CUDA))):
            print(f"{name}, forward and backward, {way}: {timed(lambda g, f=function: f(*g), [given] * 100)}")


def steps():
    """Arrays on the host in, arrays on the host out. The weights are random; no shape depends on them."""
    for name, preset in PRESETS.items():
        config = preset.model
        size = config.image_width, config.image_height
        drawn = list(SimulatedScene("city", [1], 0.5 * np.arange(6), image_width=config.image_width))
        drawn = [resized(frame, *size) for frame in drawn]
        frames = [replace(drawn[i % 6], timestamp_ns=i * 10**8) for i in range(60)]
        tracker = occstream.Tracker(SGE(config, Grid(), OCC3D_NUSCENES), CUDA)
        step = timed(tracker.step, frames)
        images = torch.randn(6, *size[::-1], 3, device=CUDA).permute(0, 3, 1, 2)
        with torch.inference_mode(), torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            backbone = Graphed(lambda given, model=tracker.model: model.images.backbone(given)[-1], CUDA)
            print(f"{name}: Tracker.step {step}, its backbone {timed(backbone, [images] * 60)}, {peak()}")


def resized(frame, width, height):
    views = frame.views().items()
    images = {name: resize_image(image, width, height) for name, (image, _) in views}
    cameras = {name: camera.resized(width, height) for name, (_, camera) in views}
    return occstream.Frame(timestamp_ns=0, world_from_ego=frame.world_from_ego, images=images, cameras=cameras)


if __name__ == "__main__":
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    kernels()
    steps()
