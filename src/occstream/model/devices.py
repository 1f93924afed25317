"""Choosing a device and a precision. Heavy layers may use bfloat16; geometry always stays in float32."""

from contextlib import AbstractContextManager
from typing import Any

import torch

from occstream.errors import InputError


def choose_device(name: str | torch.device) -> torch.device:
    """`auto` is a CUDA GPU if there is one, else the CPU."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        # Touching the first GPU would take its memory for each process of a machine.
        if name != "cuda" or not torch.cuda.is_available():
            torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {str(error).splitlines()[0][:120]}; try cpu") from error
    return torch.device(name)


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def reduced_precision(device: torch.device, bfloat16: bool) -> AbstractContextManager[Any]:
    return torch.autocast(device.type, torch.bfloat16, enabled=bfloat16, cache_enabled=False)
