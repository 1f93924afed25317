"""Finding the scenes in a data folder."""

from collections.abc import Sequence
from pathlib import Path

from occstream.data.recording import Recording
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.files import visible_entries


def load_scenes(
    data: str | Path, scenes: Sequence[str] = (), frames: slice = slice(None), split: str | None = None
) -> list[Scene]:
    """The scenes of a recording or a folder of recordings: those named, or all, each cut to `frames`."""
    root = Path(data)
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder; give a recording or a folder of recordings")
    if split is not None:
        raise InputError(f"{root}: recordings have no split {split!r}; choose with --scenes and --frames")
    found: list[Scene]
    if (root / "rig.yaml").exists():
        found = [Recording(root)]
        names = [found[0].name]
    else:
        folders = [path for path in visible_entries(root) if any((path / part).exists() for part in _RECORDING_PARTS)]
        if not folders:
            raise InputError(f"{root}: has no rig.yaml, nor do its folders; give a recording or a folder of recordings")
        found = [Recording(path) for path in folders if not scenes or path.name in scenes]
        names = [path.name for path in folders]
    for name in (name for name in scenes if name not in names):
        raise InputError(f"{root}: has no scene {name!r}; it has {', '.join(names[:10])}{', …' * (len(names) > 10)}")
    chosen = [part for scene in found if len(part := scene[frames])]
    if not chosen:
        raise InputError(f"{root}: the range of frames is empty; the longest scene has {max(map(len, found))} frames")
    return chosen


def labelled(scenes: Sequence[Scene]) -> list[Scene]:
    """The scenes cut to their labelled frames. Each must have some."""
    parts = [scene[[index for index in range(len(scene)) if scene.has_labels(index)]] for scene in scenes]
    for scene, part in zip(scenes, parts, strict=True):
        if not len(part):
            raise InputError(
                f"{scene.path}: has no labels for these frames; add files such as labels/{scene.frame_name(0)}.npz"
            )
    if len({(scene.grid, scene.classes) for scene in scenes}) > 1:
        other = next(scene for scene in scenes if (scene.grid, scene.classes) != (scenes[0].grid, scenes[0].classes))
        raise InputError(f"{other.path}: its grid or classes differ from those of {scenes[0].path}; use them apart")
    return parts


# A folder with poses but no rig is a broken recording, to be reported and not passed over.
_RECORDING_PARTS = ("rig.yaml", "poses.csv")
