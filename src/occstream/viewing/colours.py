"""Stuff is muted, so that the bright colours of tracks stand out. All colours are RGB."""

import cv2
import numpy as np
from jaxtyping import Float, Int, UInt8

from occstream.data.classes import ClassSet

BACKGROUND = (22, 24, 29)
TEXT = (232, 232, 232)
THING_WITHOUT_ID = (235, 235, 235)
# No two errors differ only as red does from green.
VERDICT_COLOURS = {
    "right, stuff": (92, 96, 106),
    "right, object": (215, 218, 225),
    "missed": (86, 180, 233),
    "not there": (213, 94, 0),
    "wrong class": (240, 228, 66),
    "wrong id": (204, 121, 167),
}

_STUFF = {
    **dict.fromkeys(("driveable_surface", "road", "ground", "floor"), (84, 88, 98)),
    "other_flat": (112, 96, 104),
    "sidewalk": (138, 132, 150),
    "walkable": (138, 132, 150),
    "terrain": (122, 128, 84),
    **dict.fromkeys(("manmade", "building", "wall", "obstacle"), (190, 176, 152)),
    "vegetation": (76, 124, 78),
    "tree_trunk": (112, 84, 60),
}


def _hues(numbers: Int[np.ndarray, " n"], saturation: int, value: int) -> UInt8[np.ndarray, "n 3"]:
    """Steps of the golden angle keep neighbouring numbers far apart."""
    hue = numbers * 0.618034 % 1 * 255
    hsv = np.stack([hue, saturation - numbers % 3 * saturation // 5, np.full(len(hue), value)], axis=-1)
    return cv2.cvtColor(hsv.astype(np.uint8)[None], cv2.COLOR_HSV2RGB_FULL)[0]


def class_colours(classes: ClassSet, *, tell_things_apart: bool = False) -> UInt8[np.ndarray, "classes_and_free 3"]:
    colours = _hues(np.arange(classes.free + 1), 80, 160)
    for index, name in enumerate(classes.names):
        colours[index] = THING_WITHOUT_ID if index in classes.things else _STUFF.get(name, colours[index])
    if tell_things_apart:
        colours[list(classes.things)] = track_colours(np.arange(len(classes.things)))
    colours[classes.free] = BACKGROUND
    return colours


def track_colours(ids: Int[np.ndarray, " n"]) -> UInt8[np.ndarray, "n 3"]:
    return _hues(ids, 240, 255) if len(ids) else np.zeros((0, 3), np.uint8)


def confidence_colours(confidence: Float[np.ndarray, " n"]) -> UInt8[np.ndarray, "n 3"]:
    levels = (255 * np.nan_to_num(confidence).clip(0, 1)).astype(np.uint8)
    return cv2.applyColorMap(levels[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
