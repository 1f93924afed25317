"""Frames as tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, UInt8
from torch import Tensor

from occstream.model.config import ModelConfig
from occstream.model.samples import Sample, input_arrays


class Inputs(NamedTuple):
    images: UInt8[Tensor, "b views height width 3"]
    intrinsics: Float[Tensor, "b views 4"]  # fx, fy, cx, cy.
    ego_from_camera: Float[Tensor, "b views 4 4"]
    present: Bool[Tensor, "b views"]
    current_from_previous: Float[Tensor, "b 4 4"]
    elapsed_s: Float[Tensor, " b"]
    reset: Bool[Tensor, " b"]


def make_inputs(samples: Sequence[Sample], config: ModelConfig, views: int = 1) -> Inputs:
    return Inputs(**{name: torch.from_numpy(array) for name, array in input_arrays(samples, config, views).items()})
