"""A training step of one frame, with loading, against a step of tracking."""

import time
from collections.abc import Iterator

import numpy as np

from occstream.benchmarking.meters import peak_memory, times_ms
from occstream.benchmarking.table import Row, Setting
from occstream.data.scenes import load_scenes
from occstream.model.files import model_path
from occstream.process import keep_freed_memory
from occstream.tracker import Tracker
from occstream.training.config import TrainingConfig
from occstream.training.loop import Budget
from occstream.training.run import train

# The first lap opens every stream's clip. In the next ones, clips open at their usual rate.
_FIRST_LAP, _STEPS = 8, 48


def rows(setting: Setting) -> Iterator[Row]:
    keep_freed_memory()  # As `train` does.
    scenes, tracker = load_scenes(setting.drive), Tracker.load(setting.model, setting.device, cuda_graphs=True)
    tracking_ms, ends = np.median(times_ms(tracker.step, scenes[0], tracker.device)), []
    with peak_memory("  peak memory", tracker.device) as peak:
        done = train(
            scenes,
            setting.folder / "run",
            TrainingConfig(model=tracker.model.config, cuda_graphs=True),
            Budget(steps=_STEPS),
            init=model_path(setting.model),
            device=setting.device,
            report=lambda share, note: ends.append(time.perf_counter()),
        )
    step_ms = 1000 * (ends[-1] - ends[_FIRST_LAP - 1]) / (_STEPS - _FIRST_LAP)
    yield Row("A training step, on average", step_ms, "ms")
    yield Row("  against Tracker.step", float(step_ms / tracking_ms), "×", at_most=4)
    waiting_ms = 1000 * float(np.mean(list(done.waits_s)[_FIRST_LAP:_STEPS]))
    yield Row("  waiting for data", 100 * waiting_ms / step_ms, "%", at_most=10)
    yield peak
