"""Train a preset at full size for a few steps, and print its time and peak memory.

python benchmarks/presets.py DATA PRESET [DEVICE]
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from msgspec.structs import replace

import occstream
from occstream.training.loop import Budget
from occstream.training.presets import PRESETS
from occstream.training.run import train


def main(data, preset, device="cpu"):
    """The first steps compile, tune and record graphs, so only the later half counts. Loading is included."""
    scenes, config, count = occstream.load_scenes(data), PRESETS[preset], 2 if device == "cpu" else 12
    config, times = replace(config, pretrained=False), [time.perf_counter()]
    with tempfile.TemporaryDirectory() as out:
        note_time = lambda share, note: times.append(time.perf_counter())  # noqa: E731
        model = train(scenes, Path(out), config, Budget(steps=count), device=device, report=note_time).model
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024  # Linux counts in KiB.
    peak = peak if device == "cpu" else torch.cuda.max_memory_allocated()
    clips = config.clips
    print(f"{preset}: {sum(weights.numel() for weights in model.parameters()) / 1e6:.1f} M parameters")
    print(
        f"  a training step of {clips.batch_size} × ({clips.warmup_frames} + {clips.gradient_frames}) frames: ", end=""
    )
    print(f"{np.median(np.diff(times)[count // 2 :]):.2f} s, {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
