"""Sharing scenes among the processes that torchrun or SLURM's srun started, through a common file system."""

import os
import shutil
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from occstream.errors import InputError
from occstream.files import write_bytes

Item = TypeVar("Item", bound=Sized)

# torchrun's come first, since srun often starts torchrun. SLURM_NTASKS will not do: a batch script has it too, and
# a command there runs alone.
# Each launcher's variables of rank lead to those that name its launch. One torchrun may span several SLURM steps.
_LAUNCHERS = {
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"): ("TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"): ("SLURM_JOB_ID", "SLURM_STEP_ID"),
}


@dataclass(frozen=True)
class Rank:
    index: int = 0
    count: int = 1
    local: int = 0  # The index among this machine's processes.
    launch: str = ""  # The same in processes that were started together.

    @classmethod
    def of_this_process(cls) -> "Rank":
        for names, launch_names in _LAUNCHERS.items():
            if names[0] in os.environ and names[1] in os.environ:
                values = [os.environ.get(name, "0") for name in names]
                if not all(map(str.isdecimal, values)) or int(values[0]) >= int(values[1]):
                    settings = ", ".join(map("=".join, zip(names, values, strict=True)))
                    raise InputError(f"the environment has {settings}, which names no process; unset them")
                index, count, local = map(int, values)
                return cls(index, count, local, "/".join(os.environ.get(name, "") for name in launch_names))
        return cls()

    def __str__(self) -> str:
        return f"Process {self.index + 1} of {self.count}"

    def share(self, scenes: Sequence[Item]) -> list[Item]:
        """This process's scenes. Longest first, each goes to the process that has the fewest frames so far."""
        loads, mine = [0] * self.count, []
        for place in sorted(range(len(scenes)), key=lambda place: -len(scenes[place])):
            taker = loads.index(min(loads))
            loads[taker] += len(scenes[place])
            if taker == self.index:
                mine.append(place)
        return [scenes[place] for place in sorted(mine)]


ALONE = Rank()


class Exchange:
    """A folder where each process leaves its part. None waits, so none hangs when another has died."""

    def __init__(self, folder: Path, rank: Rank) -> None:
        self._folder, self._rank = folder, rank
        try:  # Fail before the work, not after it.
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder.parent}: {error.strerror}; the processes need a folder to write to") from error
        (folder / str(rank.index)).unlink(missing_ok=True)

    def gather(self, work: Callable[[], bytes]) -> list[bytes] | None:
        """All processes' work, for the last to finish. One that fails leaves an empty part, so the last clears up."""
        try:
            parts = self._hand_in(work())
        except BaseException:
            with suppress(OSError):
                self._hand_in(b"")
            raise
        if parts and not all(parts):
            raise InputError(f"process {parts.index(b'') + 1} of {len(parts)} failed; see its message")
        return parts

    def _hand_in(self, part: bytes) -> list[bytes] | None:
        write_bytes(self._folder / str(self._rank.index), part)
        names = [str(index) for index in range(self._rank.count)]
        if not all((self._folder / name).exists() for name in names):
            return None
        try:  # Two may finish at once, but only one can move the folder.
            taken = self._folder.rename(f"{self._folder}.{self._rank.index}")
        except FileNotFoundError:
            return None
        try:
            return [(taken / name).read_bytes() for name in names]
        finally:
            shutil.rmtree(taken)
