"""Options that several commands share."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import tyro

from occstream.data import DEFAULT_BOX_DISTANCE_M
from occstream.errors import InputError

if TYPE_CHECKING:
    from occstream.data.scene import Scene

Options = TypeVar("Options")

Data = Annotated[
    Path,
    tyro.conf.Positional,
    tyro.conf.arg(metavar="DATA", help="A recording, a folder of recordings, or a nuScenes or TrackOcc-Waymo root."),
]
Device = Annotated[str, tyro.conf.arg(metavar="DEVICE", help="cpu, cuda or cuda:N. auto takes a GPU if there is one.")]


@dataclass(kw_only=True)
class SceneOptions:
    scenes: Annotated[tuple[str, ...], tyro.conf.arg(metavar="NAME [NAME ...]")] = ()
    """Only these scenes."""
    split: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """A benchmark's split: train or val, and on nuScenes also test, mini_train or mini_val. Recordings have none."""
    frames: Annotated[str, tyro.conf.arg(metavar="A:B")] = ":"
    """A Python slice of each scene's frames."""
    labels: Annotated[Path | None, tyro.conf.arg(metavar="DIR")] = None
    """Read labels from this folder, the --out of `occstream label`, in place of the data's own."""
    box_distance: Annotated[float, tyro.conf.arg(metavar="METRES")] = DEFAULT_BOX_DISTANCE_M
    """In nuScenes' labels, a thing voxel that touches no box takes the id of the nearest one within this distance."""

    def load(self, *folders: Path, default_split: str | None = None) -> list["Scene"]:
        from occstream.data.scenes import load_scenes

        parts = re.fullmatch(r"(-?\d+)?:(-?\d+)?(?::([1-9]\d*)?)?", self.frames)
        if not parts:
            raise InputError(f"--frames is {self.frames!r}; expected a range such as 0:48, 48: or ::5")
        frames = slice(*(int(part) if part else None for part in parts.groups()))
        return load_scenes(
            folders,
            self.scenes,
            frames,
            self.split,
            labels=self.labels,
            default_split=default_split,
            box_distance_m=self.box_distance,
        )


def parse(options: type[Options], command: str, arguments: Sequence[str], **settings: Any) -> Options:
    return tyro.cli(options, prog=f"occstream {command}", args=arguments, **settings)
