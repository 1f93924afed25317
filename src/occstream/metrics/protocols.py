"""The points on which LaGS's and TrackOcc's evaluators differ."""

from abc import ABC, abstractmethod

import numpy as np
from jaxtyping import Bool, Int64

from occstream.data.classes import OCC3D_WAYMO, ClassSet
from occstream.errors import InputError

Column = Int64[np.ndarray, " rows"]


class Protocol(ABC):
    rules: str  # Printed with the scores.
    scored: Bool[np.ndarray, " classes_and_free"]  # The true classes whose voxels enter mIoU and AQ.
    absent_iou: float  # Of a scored class that is not in the labels. NaN leaves it out of the mean.
    smallest_tube: int  # In voxels.

    def __init__(self, classes: ClassSet) -> None:
        self.classes, self.is_thing = classes, classes.is_thing

    @abstractmethod
    def tubes(self, true_class: Column, true_id: Column) -> tuple[Column, Bool[np.ndarray, " rows"]]:
        """Each row's true tube, or 0 for none, and whether the row enters AQ."""


class Lags(Protocol):
    rules = (
        "Only voxels in mask_camera count, free ones too, so occupancy predicted there is a false positive. "
        "Classes absent from the labels are left out of mIoU."
    )
    absent_iou, smallest_tube = np.nan, 1

    def __init__(self, classes: ClassSet) -> None:
        super().__init__(classes)
        self.scored = np.ones(classes.free + 1, bool)

    def tubes(self, true_class: Column, true_id: Column) -> tuple[Column, Bool[np.ndarray, " rows"]]:
        thing = self.is_thing[true_class]
        # A thing voxel without an id belongs to an unknown object, so it says nothing about association.
        return true_id * thing, ~thing | (true_id != 0)


class TrackOcc(Protocol):
    """Less that evaluator's two faults: here id 1 is ordinary, and a predicted tube's size counts all its voxels."""

    rules = (
        "Only occupied voxels in mask_camera count in STQ, AQ and mIoU, so occupancy predicted in free space costs "
        "nothing there. Classes absent from the labels count as 0 in mIoU. Objects of under 3 voxels are left out."
    )
    absent_iou, smallest_tube = 0.0, 3

    def __init__(self, classes: ClassSet) -> None:
        super().__init__(classes)
        self.scored = np.arange(classes.free + 1) != classes.free
        self._has_ids = self.scored.copy()
        if classes == OCC3D_WAYMO:
            self.scored[classes.names.index("motorcycle")] = self._has_ids[classes.names.index("sign")] = False
            self.rules += " Motorcycles are not scored."

    def tubes(self, true_class: Column, true_id: Column) -> tuple[Column, Bool[np.ndarray, " rows"]]:
        return (true_id << 8 | true_class) * ((true_id != 0) & self._has_ids[true_class]), self.scored[true_class]


def choose_protocol(name: str, classes: ClassSet) -> Protocol:
    protocols: dict[str, type[Lags | TrackOcc]] = {"lags": Lags, "trackocc": TrackOcc}
    if name not in protocols:
        raise InputError(f"there is no protocol {name!r}; choose from {', '.join(protocols)}")
    return protocols[name](classes)
