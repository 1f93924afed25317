"""Time the tracker, the commands, the simulator and the kernels on this machine.

python benchmarks/speed.py DATA [MODEL]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

import occstream
from occstream.model.gaussians import precision_matrices
from occstream.model.space import Space
from occstream.ops.depth import depth_op
from occstream.ops.depth_torch import render_depth_torch
from occstream.ops.splat import splat
from occstream.ops.splat_torch import splat_torch
from occstream.simulation.scene import SimulatedScene


def median_ms(function, items):
    """The first item only warms up."""
    times = []
    for item in items:
        start = time.perf_counter()
        function(item)
        times.append(time.perf_counter() - start)
    return 1000 * np.median(times[1:])


def time_commands(data, model, frames):
    with tempfile.TemporaryDirectory() as folder:
        for span, count in ((":2", 2), (":", frames)):
            out = Path(folder) / str(count)
            for command in (
                ["predict", data, "--out", out, *(["--model", model] if model else [])],
                ["evaluate", data, out],
                ["view", data, out, "--out", out.with_suffix(".mp4")],
            ):
                start = time.perf_counter()
                subprocess.run(
                    [sys.executable, "-m", "occstream", *command, "--frames", span], check=True, capture_output=True
                )
                print(f"occstream {command[0]}, {count} frames: {time.perf_counter() - start:.1f} s")


def time_kernels(result, config):
    """Forward and backward, on a real frame's Gaussians."""
    gaussians, lattice = result.gaussians, Space(result.grid, config.volume_stride).lattice
    centres, scales, rotations, opacity = (torch.tensor(values)[None] for values in gaussians[:4])
    features = torch.randn(*opacity.shape, 17)
    leaves = [tensor.requires_grad_() for tensor in (centres, precision_matrices(scales, rotations), opacity, features)]
    origins = torch.tensor(np.array([camera.position for camera in result.cameras])).float()[None]
    rays = torch.tensor(np.array([camera.resized(32, 24).rays() for camera in result.cameras])).float()[None]
    rays = torch.nn.functional.normalize(rays, dim=-1)
    for name, pair, arguments in (
        ("splat", (splat, splat_torch), (*leaves, lattice, config.max_scale_m)),
        ("depth rendering", (depth_op, render_depth_torch), (*leaves[:3], origins, rays)),
    ):
        kernel, twin = (
            median_ms(lambda f, given=arguments: sum(out.sum() for out in f(*given)).backward(), [function] * 6)
            for function in pair
        )
        print(f"{name}: kernel {kernel:.1f} ms, twin {twin:.0f} ms")


def main(data, model=None):
    (scene,) = occstream.load_scenes(data)
    frames = list(scene)
    for bfloat16 in (True, False):
        tracker = occstream.Tracker.load(model, "cpu", bfloat16=bfloat16)
        print(f"Tracker.step, {'bfloat16' if bfloat16 else 'float32'}: {median_ms(tracker.step, frames):.0f} ms")
    tracker.reset()
    time_kernels([tracker.step(frame) for frame in frames[:8]][-1], tracker.model.config)
    for width in (384, 512):
        city = SimulatedScene("city", [1], 0.5 * np.arange(20), image_width=width)
        print(f"a simulated frame with labels, {width} pixels wide: {median_ms(city.drawn, range(20)):.0f} ms")
    time_commands(data, model, len(scene))


if __name__ == "__main__":
    main(*sys.argv[1:])
