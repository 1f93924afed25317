"""The reader of TrackOcc-Waymo."""

from functools import partial
from pathlib import Path

from occstream.data.benchmark import BenchmarkScene, split_by_scene
from occstream.data.boxes import Boxes
from occstream.data.classes import OCC3D_WAYMO
from occstream.data.images import IMAGE_SUFFIXES
from occstream.data.index import Index, cached_index
from occstream.data.labels import Labels, read_labels
from occstream.data.scene import Scene
from occstream.data.waymo_infos import index_infos
from occstream.errors import InputError

_LABEL_FOLDERS = {"train": "training", "val": "validation"}


class WaymoScene(BenchmarkScene):
    classes = OCC3D_WAYMO
    label_rule = "On Waymo, mask_camera is cut to the voxels in infov."
    _VALUES_PER_POINT = 6

    def __init__(self, root: Path, rows: Index, split: str) -> None:
        super().__init__(root, _infos_path(root, split), rows)
        self._split = split

    def _published_path(self, index: int) -> Path:
        sequence, frame = divmod(int(self.frame_name(index)) % 1_000_000, 1000)
        return self.path / "pano_voxel04" / _LABEL_FOLDERS[self._split] / f"{sequence:03}" / f"{frame:03}_04.npz"

    def _published_labels(self, index: int, *, with_lidar_mask: bool) -> Labels:
        path, masks = self.label_path(index), ("mask_camera", "infov")
        labels = read_labels(path, self.grid, self.classes, with_lidar_mask=with_lidar_mask, camera_masks=masks)
        # Both evaluators discard the ids of signs. What ids on other stuff mean is for the protocol to say.
        labels.instances[labels.semantics == self.classes.names.index("sign")] = 0
        return labels

    def boxes(self, index: int) -> Boxes:
        """Empty, since the listed boxes are not linked to the voxels' ids. Training fits one to each id's voxels."""
        return Boxes.none()

    def _image_path(self, file: str) -> Path:
        # The converter lists .jpg even where it wrote .png.
        listed = self.path / file
        return next((path for path in (listed, *map(listed.with_suffix, IMAGE_SUFFIXES)) if path.exists()), listed)


def is_root(root: Path) -> bool:
    return (root / "kitti_format").is_dir()


def list_scenes(root: Path, split: str | None) -> list[Scene]:
    if split is not None and split not in _LABEL_FOLDERS:
        raise InputError(f"{root}: TrackOcc-Waymo has no split {split!r}; choose from {', '.join(_LABEL_FOLDERS)}")
    paths = {name: _infos_path(root, name) for name in _LABEL_FOLDERS if split in (None, name)}
    if not any(path.exists() for path in paths.values()):
        raise InputError(f"{_infos_path(root, split or 'val')}: is missing; it comes with TrackOcc's download")
    return [
        WaymoScene(root, rows, name)
        for name, path in paths.items()
        if path.exists()
        for rows in split_by_scene(cached_index([path], partial(index_infos, path)))
    ]


def _infos_path(root: Path, split: str) -> Path:
    return root / "kitti_format" / f"waymo_infos_{split}_jpg.pkl"
