"""Finding the scenes in a data folder."""

from collections.abc import Sequence
from pathlib import Path

from occstream.data.recording import Recording, scene_name
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.files import visible_entries

# A folder with poses but no rig is a broken recording, to be reported and not passed over.
_RECORDING_PARTS = ("rig.yaml", "poses.csv")


def load_scenes(
    data: str | Path | Sequence[str | Path],
    scenes: Sequence[str] = (),
    frames: slice = slice(None),
    split: str | None = None,
) -> list[Scene]:
    """The scenes of recordings or folders of recordings: those named, or all, each cut to `frames`."""
    roots = [Path(data)] if isinstance(data, str | Path) else list(map(Path, data))
    wanted = [scenes] if isinstance(scenes, str) else scenes
    folders, source = [folder for root in roots for folder in _recordings(root)], ", ".join(map(str, roots))
    if split is not None:
        raise InputError(f"{source}: recordings have no split {split!r}; choose with --scenes and --frames")
    names = list(map(scene_name, folders))
    for name in (name for name in wanted if name not in names):
        raise InputError(f"{source}: has no scene {name!r}; it has {', '.join(names[:10])}{', …' * (len(names) > 10)}")
    found: list[Scene] = [Recording(folder) for folder in folders if not wanted or scene_name(folder) in wanted]
    if not (chosen := [part for scene in found if len(part := scene[frames])]):
        longest = max(map(len, found), default=0)
        raise InputError(f"{source}: the range of frames is empty; the longest scene has {longest} frames")
    return chosen


def _recordings(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder; give a recording or a folder of recordings")
    if (root / "rig.yaml").exists():
        return [root]
    folders = [path for path in visible_entries(root) if any((path / part).exists() for part in _RECORDING_PARTS)]
    if not folders:
        raise InputError(f"{root}: has no rig.yaml, nor do its folders; give a recording or a folder of recordings")
    return folders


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
