"""Options that several commands share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from occstream.errors import InputError

if TYPE_CHECKING:
    from occstream.data.scene import Scene

Options = TypeVar("Options")

Data = Annotated[
    Path, tyro.conf.Positional, tyro.conf.arg(metavar="DATA", help="A recording, or a folder of recordings.")
]
Device = Annotated[str, tyro.conf.arg(metavar="DEVICE", help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")]


@dataclass(kw_only=True)
class SceneOptions:
    scenes: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME [NAME ...]")] = ()
    """Only these scenes."""
    split: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """A benchmark's split. Recordings have none."""
    frames: Annotated[str, tyro.conf.arg(metavar="A:B")] = ":"
    """A Python slice of each scene's frames."""

    def load(self, *folders: Path) -> list["Scene"]:
        from occstream.data.scenes import load_scenes

        parts = re.fullmatch(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?", self.frames)
        if not parts:
            raise InputError(f"--frames is {self.frames!r}; expected a range such as 0:48, 48: or ::5")
        frames = slice(*(int(part) if part else None for part in parts.groups()))
        return load_scenes(folders, self.scenes, frames, self.split)


def parse(options: type[Options], command: str, arguments: Sequence[str], **settings: Any) -> Options:
    return tyro.cli(options, prog=f"occstream {command}", args=arguments, **settings)
