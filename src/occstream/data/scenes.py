"""Finding the scenes in a data folder, whatever its layout."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from occstream.data import DEFAULT_BOX_DISTANCE_M, nuscenes, waymo
from occstream.data.label_folder import scene_folder, use_labels
from occstream.data.names import entry, spelling
from occstream.data.poses import POSE_FILES
from occstream.data.recording import Recording, scene_name
from occstream.data.scene import Scene
from occstream.errors import InputError
from occstream.files import visible_entries

# A folder with poses but no rig is a broken recording, to be reported and not passed over.
_RECORDING_PARTS = ("rig.yaml", *POSE_FILES)
_LAYOUTS = (
    "give a recording, a folder of recordings, a nuScenes root (with v1.0-trainval/ or v1.0-mini/) "
    "or a TrackOcc-Waymo root (with kitti_format/)"
)


def load_scenes(
    data: str | Path | Sequence[str | Path],
    scenes: Sequence[str] = (),
    frames: slice = slice(None),
    split: str | None = None,
    *,
    labels: str | Path | None = None,
    default_split: str | None = None,
    box_distance_m: float = DEFAULT_BOX_DISTANCE_M,
) -> list[Scene]:
    """The scenes of recordings, folders of recordings or benchmarks: those named, or all, each cut to `frames`.

    `labels` is a folder from `occstream label`, which is read in place of the scenes' own labels.
    `default_split` applies to benchmarks when neither `split` nor `scenes` chooses. On nuScenes, a thing voxel that
    touches no box takes the id of the nearest one within `box_distance_m`.
    """
    if not box_distance_m >= 0:
        raise InputError(f"the box distance is {box_distance_m}; give zero or more metres")
    roots = [Path(data)] if isinstance(data, str | Path) else list(map(Path, data))
    wanted, source = [scenes] if isinstance(scenes, str) else scenes, ", ".join(map(str, roots))
    part_wanted = default_split if split is None and not wanted else split
    listed: list[Scene | Path] = []  # A recording is opened only if it is chosen.
    for root in roots:
        if nuscenes.is_root(root):
            listed += nuscenes.list_scenes(root, part_wanted, box_distance_m)
        elif waymo.is_root(root):
            listed += waymo.list_scenes(root, part_wanted)
        else:
            listed += recording_folders(root)
            if split is not None:
                raise InputError(f"{root}: recordings have no split {split!r}; choose with --scenes and --frames")
    names = [scene_name(each) if isinstance(each, Path) else each.name for each in listed]
    wanted = [spelling(name, names) for name in wanted]
    for name in (name for name in wanted if name not in names):
        within, more = f" in split {split}" * bool(split), ", …" * (len(names) > 10)
        raise InputError(f"{source}: has no scene {name!r}{within}; it has {', '.join(names[:10])}{more}")
    named = [(name, each) for name, each in zip(names, listed, strict=True) if not wanted or name in wanted]
    if labels is not None:
        for name in (name for name, count in Counter(name for name, _ in named).items() if count > 1):
            raise InputError(f"{source}: two scenes are named {name}, and would share labels in {labels}; rename one")
    found = []
    for name, each in named:
        folder = None if labels is None else scene_folder(Path(labels), name, alone=len(named) == 1)
        found.append(Recording(each, folder) if isinstance(each, Path) else each)
        if folder:
            use_labels(found[-1], folder)
    if not (chosen := [part for scene in found if len(part := scene[frames])]):
        longest = max(map(len, found), default=0)
        raise InputError(f"{source}: the range of frames is empty; the longest scene has {longest} frames")
    return chosen


def recording_folders(root: Path) -> list[Path]:
    if not root.is_dir():
        raise InputError(f"{root}: is not a folder; {_LAYOUTS}")
    if entry(root, "rig.yaml").exists():
        return [root]
    folders = [path for path in visible_entries(root) if any(entry(path, part).exists() for part in _RECORDING_PARTS)]
    if not folders:
        raise InputError(f"{root}: has no rig.yaml, nor do its folders; {_LAYOUTS}")
    return folders


def labelled(scenes: Sequence[Scene]) -> list[Scene]:
    """The scenes cut to their labelled frames. Each must have some."""
    parts = [scene[[index for index in range(len(scene)) if scene.has_labels(index)]] for scene in scenes]
    for scene, part in zip(scenes, parts, strict=True):
        if not len(part):
            source = scene.label_folder or scene.path
            raise InputError(
                f"{source}: has no labels for these frames; add files such as {scene.label_path(0).relative_to(source)}"
                ", or build them with `occstream label` and give --labels"
            )
    if len({(scene.grid, scene.classes) for scene in scenes}) > 1:
        other = next(scene for scene in scenes if (scene.grid, scene.classes) != (scenes[0].grid, scenes[0].classes))
        raise InputError(f"{other.path}: its grid or classes differ from those of {scenes[0].path}; use them apart")
    return parts
