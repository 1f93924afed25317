"""How a step's time grows with the memory and with the grid."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from occstream.benchmarking.meters import times_ms, to_and_fro
from occstream.benchmarking.table import Row, Setting
from occstream.data.scenes import load_scenes
from occstream.geometry.grid import Grid
from occstream.model.config import ModelConfig
from occstream.model.files import load_model
from occstream.model.step import SGE
from occstream.tracker import Tracker


def rows(setting: Setting) -> Iterator[Row]:
    model, frames = load_model(setting.model), list(to_and_fro(list(load_scenes(setting.drive)[0][:8]), 10))

    def step_ms(config: ModelConfig, grid: Grid) -> float:
        resized = SGE(config, grid, model.classes)
        resized.load_state_dict(model.state_dict())
        tracker = Tracker(resized, setting.device, cuda_graphs=True)
        return float(np.median(times_ms(tracker.step, frames, tracker.device)))

    config, grid = model.config, model.grid
    x, y = (config.volume_stride * round(10**0.5 * side / config.volume_stride) for side in grid.shape[:2])
    wider = Grid((x, y, grid.shape[2]), grid.voxel_size, (*(10**0.5 * at for at in grid.origin[:2]), grid.origin[2]))  # type: ignore[arg-type]
    usual, more = step_ms(config, grid), replace(config, gaussians=10 * config.gaussians)
    yield Row("A step with 10× the Gaussians", step_ms(more, grid) / usual, "×", at_most=12)
    yield Row("A step with 10× the voxels", step_ms(config, wider) / usual, "×", at_most=12)
