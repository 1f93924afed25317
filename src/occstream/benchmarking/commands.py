"""The commands as users run them. A frame's time is the difference between a run of the drive and one of a frame."""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import timm
import torch

from occstream.benchmarking.meters import timed, times_ms
from occstream.benchmarking.table import Row, Setting
from occstream.data.scenes import load_scenes
from occstream.errors import InputError
from occstream.model.devices import choose_device, has_fast_bfloat16
from occstream.model.files import model_path
from occstream.process import keep_freed_memory

_RUNS = 3


def rows(setting: Setting) -> Iterator[Row]:
    drive, frames, device = setting.drive, len(load_scenes(setting.drive)[0]), choose_device(setting.device)
    out, predictions = setting.folder / "out", setting.folder / "predictions"
    predict: list[str | Path] = ["predict", drive, "--model", model_path(setting.model), "--cuda-graphs"]
    predict += "--device", setting.device, "--out"
    _seconds(["-m", "occstream", *predict, predictions], out)
    commands: dict[str, list[str | Path]] = {
        "predict": [*predict, out, "--frames=:{}"],
        "evaluate": ["evaluate", drive, predictions, "--frames=:{}"],
        "view, to MP4": ["view", drive, predictions, "--out", out / "view.mp4", "--frames=:{}"],
        "simulate": ["simulate", "--out", out, "--count=1", "--length={}"],
    }
    for name, (*command, length) in commands.items():
        runs = [["-m", "occstream", *command, str(length).format(count)] for count in (1, frames)]
        one, whole = np.median([[_seconds(run, out) for run in runs] for _ in range(_RUNS)], axis=0).tolist()
        further = Row(f"occstream {name}, each further frame", 1000 * (whole - one) / (frames - 1), "ms")
        yield from (Row(f"occstream {name}, one frame", one, "s"), further)
        if name == "predict":
            importing = np.median([_seconds(["-c", "import torch, timm"], out) for _ in range(_RUNS)])
            yield Row("  one frame, less importing PyTorch and timm", one - float(importing), "s", at_most=2)
            if device.type == "cpu":
                yield (resnet := _bare_resnet())
                limit = 1 if has_fast_bfloat16(device) else 2
                yield Row("  a further frame against that ResNet", further.value / resnet.value, "×", at_most=limit)


def _seconds(arguments: list[str | Path], out: Path) -> float:
    shutil.rmtree(out, ignore_errors=True)
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    if done.returncode:
        raise InputError(done.stderr.strip())
    return time.perf_counter() - start


@torch.inference_mode()
def _bare_resnet() -> Row:
    keep_freed_memory()  # As `predict` does.
    network, images = timm.create_model("resnet18").eval(), torch.randn(6, 3, 144, 256)
    return timed("  a bare float32 ResNet-18 on six 144×256 images", times_ms(network, [images] * 20, images.device))
