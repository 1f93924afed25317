"""Camera-only 4D panoptic occupancy tracking with a streaming Gaussian memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from occstream.atlas import Atlas as Atlas
    from occstream.data.frame import Frame as Frame
    from occstream.data.scenes import load_scenes as load_scenes
    from occstream.errors import InputError as InputError
    from occstream.geometry.camera import Camera as Camera
    from occstream.geometry.lens import Lens as Lens
    from occstream.metrics.evaluation import evaluate as evaluate
    from occstream.result import Result as Result
    from occstream.tracker import Tracker as Tracker

# Imported on first use, so that reading and scoring never load PyTorch.
_HOMES = {
    "Atlas": "atlas",
    "Camera": "geometry.camera",
    "Frame": "data.frame",
    "InputError": "errors",
    "Lens": "geometry.lens",
    "Result": "result",
    "Tracker": "tracker",
    "evaluate": "metrics.evaluation",
    "load_scenes": "data.scenes",
}
__all__ = ["Atlas", "Camera", "Frame", "InputError", "Lens", "Result", "Tracker", "evaluate", "load_scenes"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'occstream' has no attribute {name!r}")
    return getattr(import_module(f"occstream.{_HOMES[name]}"), name)
