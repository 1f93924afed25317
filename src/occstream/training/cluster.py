"""Training in the processes that torchrun or srun started, one to a device."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment, TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy

from occstream.errors import InputError, blame
from occstream.ranks import Rank

Value = TypeVar("Value")


def trainer_settings(rank: Rank, device: torch.device) -> dict[str, Any]:
    if rank.count == 1:
        devices = 1 if device.index is None else [device.index]
        return {"accelerator": device.type, "devices": devices, "plugins": [LightningEnvironment()]}
    if "RANK" in os.environ:
        environment: Any = TorchElasticEnvironment()
        local = int(os.environ.get("LOCAL_WORLD_SIZE", rank.count))
    else:
        with blame("SLURM", RuntimeError):
            environment = SLURMEnvironment(auto_requeue=False)
        local = rank.count // int(os.environ.get("SLURM_NNODES", 1))
    if device.type == "cuda" and (device.index is not None or torch.cuda.device_count() < local):
        raise InputError(
            f"each of this machine's {local} processes needs a GPU of its own and must see them all, but this one has "
            f"{device if device.index is not None else torch.cuda.device_count()}; leave out --device, or start fewer"
        )
    strategy = DDPStrategy(cluster_environment=environment, broadcast_buffers=False)
    return {"accelerator": device.type, "devices": local, "num_nodes": rank.count // local, "strategy": strategy}


@contextmanager
def lost_peers(rank: Rank) -> Iterator[None]:
    """When a process dies, the others fail at their next exchange. That is no fault of theirs."""
    try:
        yield
    except RuntimeError as error:
        # Gloo's errors have no class of their own.
        if rank.count == 1 or not (isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower()):
            raise
        raise InputError(
            f"{str(rank).lower()} has lost touch with another ({str(error).splitlines()[0][:200]}); "
            "the same command resumes from the last checkpoint"
        ) from error


def gathered(own: Value) -> list[Value]:
    """Every process's value, in order of rank."""
    if not torch.distributed.is_initialized():
        return [own]
    values = [own] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, own)
    return values
