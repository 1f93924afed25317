"""Folders of labels that lie apart from their data: for each scene, `<frame>.npz` and `labels.json`."""

import math
from pathlib import Path

import msgspec

from occstream.data import DEFAULT_WINDOW_S
from occstream.data.classes import ClassSet
from occstream.data.scene import Scene
from occstream.data.survey import Footprint
from occstream.errors import InputError, blame, check_version
from occstream.geometry.grid import Grid

LABELS_VERSION = 1
STAMP_FILE, UNFINISHED_FILE = "labels.json", "UNFINISHED"
MAX_WINDOW_S = 60


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The user's choices. None leaves one to the data."""

    window_s: float = DEFAULT_WINDOW_S
    ground: str | None = None
    other: str | None = None
    body: Footprint | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.window_s <= MAX_WINDOW_S:
            raise InputError(f"the window is {self.window_s}; give 0 to {MAX_WINDOW_S} seconds")
        back, front, right, left = self.body or (0, 0, 0, 0)
        if not (-math.inf < back <= front < math.inf and -math.inf < right <= left < math.inf):
            raise InputError(f"the body is {self.body}; give its lowest and highest x, then its lowest and highest y")


class Stamp(msgspec.Struct, frozen=True):
    """What a scene's labels were built from, and how."""

    version: int
    grid: Grid
    classes: ClassSet
    settings: Settings
    data: str


def read_stamp(folder: Path) -> Stamp | None:
    """Labels from other programs have none."""
    path = folder / STAMP_FILE
    if not path.is_file():
        return None
    with blame(path, OSError, msgspec.DecodeError):
        document = msgspec.json.decode(path.read_bytes())
        if not isinstance(document, dict) or not {*Stamp.__struct_fields__} <= document.keys():
            return None
        check_version(document["version"], LABELS_VERSION)
        return msgspec.convert(document, Stamp)


def scene_folder(root: Path, name: str, *, alone: bool) -> Path:
    """A scene that is used alone may have its files in `root` itself."""
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder; give the --out of `occstream label`")
    folder = root if alone and not (root / name).is_dir() and any(root.glob("*.npz")) else root / name
    for marker in (root / UNFINISHED_FILE, folder.resolve().parent / UNFINISHED_FILE):
        if marker.exists():
            raise InputError(
                f"{marker}: `occstream label` has not finished here; run it again, or remove this file to use what "
                "there is"
            )
    if not folder.is_dir():
        raise InputError(f"{root}: has no labels for scene {name}; label it, or choose with --split or --scenes")
    return folder


def use_labels(scene: Scene, folder: Path) -> None:
    """Make the scene read this folder in place of its own labels."""
    stamp = read_stamp(folder)
    if stamp and (cause := layout_difference(stamp.grid, stamp.classes, scene)):
        raise InputError(f"{folder}: these labels' {cause}; label it again, with another --out")
    scene.label_folder = folder
    scene.label_rule = "Labels were built from LiDAR and boxes by `occstream label`." if stamp else ""
    scene.label_source = repr(stamp or folder.resolve())


def layout_difference(grid: Grid, classes: ClassSet, scene: Scene) -> str:
    """Why voxels of this grid and these classes cannot be compared with the scene's. Empty if they can."""

    def names(each: ClassSet) -> str:
        return ", ".join(name + " (thing)" * (index in each.things) for index, name in enumerate(each.names))

    if (classes.names, set(classes.things)) != (scene.classes.names, set(scene.classes.things)):
        return f"grid or classes differ from those of {scene.path}: [{names(classes)}] against [{names(scene.classes)}]"
    return f"grid or classes differ from those of {scene.path}: {grid} against {scene.grid}" * (grid != scene.grid)
