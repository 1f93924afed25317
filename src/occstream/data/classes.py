"""Class sets. A class's id is its place in the list, and free space takes the next id."""

from collections.abc import Iterable

import msgspec
import numpy as np
from jaxtyping import Bool

from occstream.data.names import folded
from occstream.errors import InputError

MAX_CLASSES = 254
# Names that mean ground, those for plain ground first.
GROUND_NAMES = (
    *("ground", "floor", "driveable_surface", "drivable_surface", "driveable", "drivable", "road", "pavement"),
    *("sidewalk", "walkable", "path", "footpath", "parking", "other_flat", "terrain", "grass", "lawn", "gravel"),
)


class ClassSet(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    things: tuple[int, ...]  # Classes whose voxels carry instance ids.
    movable: tuple[int, ...]  # Classes whose confidence decays in the memory.

    def __post_init__(self) -> None:
        if not 0 < len(self.names) <= MAX_CLASSES or len(set(map(folded, self.names))) < len(self.names):
            raise InputError(f"classes must be 1 to {MAX_CLASSES} different names")
        # Names are written to CSV files. A spreadsheet runs a cell that starts like a formula, and may split at ";".
        for name in (name for name in self.names if not (name[:1].isalnum() and name.isprintable()) or ";" in name):
            raise InputError(f"class name {name!r} must be printable, start with a letter or a digit, and have no ;")
        for ids in (self.things, self.movable):
            if len(set(ids)) < len(ids) or not all(0 <= index < len(self.names) for index in ids):
                raise InputError("things and movable must be ids of listed classes, each given once")

    @property
    def free(self) -> int:
        return len(self.names)

    @property
    def is_thing(self) -> Bool[np.ndarray, " classes_and_free"]:
        return np.isin(np.arange(self.free + 1), self.things)

    @property
    def is_movable(self) -> Bool[np.ndarray, " classes_and_free"]:
        return np.isin(np.arange(self.free + 1), self.movable)

    def stuff_named(self, names: Iterable[str]) -> list[int]:
        """The ids of the stuff classes among these names, in the names' order and in any letter case."""
        stuff = {folded(name): index for index, name in enumerate(self.names) if index not in self.things}
        return [stuff[name] for name in map(folded, names) if name in stuff]

    def stuff_id(self, name: str) -> int:
        if not (found := self.stuff_named([name])):
            stuff = (name for index, name in enumerate(self.names) if index not in self.things)
            raise InputError(f"there is no stuff class {name!r}; choose from {', '.join(stuff)}")
        return found[0]


OCC3D_NUSCENES = ClassSet(
    names=(
        *("others", "barrier", "bicycle", "bus", "car", "construction_vehicle", "motorcycle", "pedestrian"),
        *("traffic_cone", "trailer", "truck", "driveable_surface", "other_flat", "sidewalk", "terrain"),
        *("manmade", "vegetation"),
    ),
    things=(1, 2, 3, 4, 5, 6, 7, 8, 9, 10),
    movable=(2, 3, 4, 5, 6, 7, 9, 10),
)
OCC3D_WAYMO = ClassSet(
    names=(
        *("general_object", "vehicle", "pedestrian", "sign", "cyclist", "traffic_light", "pole"),
        *("construction_cone", "bicycle", "motorcycle", "building", "vegetation", "tree_trunk", "road", "walkable"),
    ),
    things=(1, 2, 4),
    movable=(1, 2, 4, 8, 9),
)
CLASS_SETS = {"occ3d-nuscenes": OCC3D_NUSCENES, "occ3d-waymo": OCC3D_WAYMO}
