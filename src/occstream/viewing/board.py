"""One picture per frame: cameras above; prediction, labels and memory below; then a legend."""

import math
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from occstream.data.classes import ClassSet
from occstream.data.frame import Frame, Image
from occstream.data.images import resize_image
from occstream.data.predictions import PredictionFolder
from occstream.data.scene import Scene
from occstream.geometry.camera import Camera
from occstream.viewing.colours import (
    BACKGROUND,
    TEXT,
    THING_WITHOUT_ID,
    class_colours,
    confidence_colours,
    track_colours,
)
from occstream.viewing.layers import read_gaussians
from occstream.viewing.perspective import Perspective

WIDTH = 1920
_CAMERAS_HEIGHT, _PANEL_HEIGHT, _LEGEND_HEIGHT = 184, 600, 64
HEIGHT = _CAMERAS_HEIGHT + _PANEL_HEIGHT + _LEGEND_HEIGHT
_FONT, _FONT_SCALE = cv2.FONT_HERSHEY_SIMPLEX, 0.55
_MASK_TINT = 90, 0, 90


class Board:
    def __init__(self, scene: Scene, predictions: PredictionFolder | None, start_ns: int) -> None:
        """The caption counts time from `start_ns`."""
        self._scene, self._predictions, self._start_ns = scene, predictions, start_ns
        self._panels = ["Prediction"] * bool(predictions)
        if any(map(scene.has_labels, range(len(scene)))):
            self._panels.append("Labels")
        if predictions and read_gaussians(predictions, scene, 0):
            self._panels.append("Memory, by confidence")
        self._panel_width = WIDTH // max(len(self._panels), 1)
        self._perspective = Perspective(scene.grid, scene.classes, self._panel_width, _PANEL_HEIGHT)
        self._layout = predictions.layout(scene) if predictions else (scene.grid, scene.classes)
        same = self._layout == (scene.grid, scene.classes)
        self._predicted = self._perspective if same else Perspective(*self._layout, self._panel_width, _PANEL_HEIGHT)
        self._paper = np.full((HEIGHT, WIDTH, 3), BACKGROUND, np.uint8)
        if self._panels:
            self._draw_legend(self._paper[-_LEGEND_HEIGHT:])

    def draw(self, index: int) -> Image:
        scene, picture = self._scene, self._paper.copy()
        _draw_cameras(picture[: _CAMERAS_HEIGHT if self._panels else -_LEGEND_HEIGHT], scene.frame(index))
        for place, title in enumerate(self._panels):
            area = picture[_CAMERAS_HEIGHT:-_LEGEND_HEIGHT, place * self._panel_width : (place + 1) * self._panel_width]
            panel = self._draw_panel(title, index)
            if panel is not None:
                area[:] = panel
            area[:, :3] = 0
            _write(area, title if panel is not None else f"{title}: none for this frame", 14, 26, 0.7)
        seconds = (scene.timestamps_ns[index] - self._start_ns) * 1e-9
        _write(picture, f"{scene.name}   {seconds:.1f} s   frame {scene.frame_name(index)}", 14, HEIGHT - 12)
        return picture

    def _draw_panel(self, title: str, index: int) -> Image | None:
        scene, predictions = self._scene, self._predictions
        if title == "Labels":
            labels = scene.labels(index, with_lidar_mask=False) if scene.has_labels(index) else None
            return self._perspective.voxels(labels.semantics, labels.instances) if labels else None
        assert predictions
        if title == "Prediction":
            return self._predicted.voxels(*predictions.voxels(scene, index, *self._layout))
        gaussians = read_gaussians(predictions, scene, index)
        return self._predicted.gaussians(gaussians) if gaussians else None

    def _draw_legend(self, area: Image) -> None:
        entries = [
            ("one colour per track", track_colours(np.arange(1, 5))),
            ("thing without an id", np.array([THING_WITHOUT_ID])),
        ]
        shown = [self._layout[1], *[self._scene.classes] * ("Labels" in self._panels)]
        entries += [(title, np.array([colour])) for colour, title in stuff_titles(shown).items()]
        # A long legend is drawn whole, and then narrowed to fit.
        length = sum(16 * len(swatch) + 6 + _text_width(name, _FONT_SCALE) + 22 for name, swatch in entries)
        row, left = np.full((_LEGEND_HEIGHT // 2, max(14 + length, WIDTH), 3), BACKGROUND, np.uint8), 14
        for name, swatch in entries:
            left = _write(row, name, _paint(row, swatch.repeat(16, axis=0), left, 8) + 6, 22) + 22
        area[: len(row)] = cv2.resize(row, (WIDTH, len(row)), interpolation=cv2.INTER_AREA)
        if self._panels[-1].startswith("Memory"):
            left = _write(area, "confidence 0", WIDTH - 370, 52) + 8
            _write(area, "1", _paint(area, confidence_colours(np.linspace(0, 1, 200)), left, 38) + 8, 52)


def stuff_titles(class_sets: Sequence[ClassSet]) -> dict[tuple[int, ...], str]:
    """By colour. Where a model's classes are not the labels', one colour may stand for a class of each."""
    names: dict[tuple[int, ...], dict[str, None]] = {}
    for classes in class_sets:
        for index, colour in enumerate(class_colours(classes)[:-1].tolist()):
            if index not in classes.things:
                names.setdefault(tuple(colour), {})[classes.names[index]] = None
    return {colour: " / ".join(shared) for colour, shared in names.items()}


def _draw_cameras(area: Image, frame: Frame) -> None:
    names = left_to_right(frame.cameras)
    height, width = area.shape[:2]
    rows = max(
        range(1, len(names) + 1), key=lambda rows: min(height / rows, 9 / 16 * width / math.ceil(len(names) / rows))
    )
    columns = math.ceil(len(names) / rows)
    tall = height // rows
    wide = min(width // columns, 2 * tall)
    for place, name in enumerate(names):
        top, left = place // columns * tall, (width - columns * wide) // 2 + place % columns * wide
        cell, camera = area[top : top + tall, left : left + wide], frame.cameras[name]
        if name in frame.images:
            scale = min((wide - 2) / camera.width, (tall - 2) / camera.height)
            across, down = max(int(scale * camera.width), 1), max(int(scale * camera.height), 1)
            shown = cell[:down, (wide - across) // 2 :][:, :across]
            shown[:] = resize_image(frame.images[name], across, down)
            if camera.mask is not None:
                hidden = ~camera.resized(across, down).coverage()
                shown[hidden] = shown[hidden] // 2 + _MASK_TINT
        caption = name if name in frame.images else f"{name}: no image"
        cell[:24, : _text_width(caption, _FONT_SCALE) + 16] //= 3
        _write(cell, caption, 8, 17)


def left_to_right(cameras: Mapping[str, Camera]) -> Sequence[str]:
    """From the left rear, through the front, to the right rear. A camera facing straight back comes last."""
    bearings = {name: math.atan2(*camera.ego_from_camera[1::-1, 2]) for name, camera in cameras.items()}
    return sorted(bearings, key=lambda name: (math.radians(170) - bearings[name]) % math.tau)


def _paint(area: Image, colours: np.ndarray, left: int, top: int) -> int:
    area[top : top + 16, left : left + len(colours)] = colours
    return left + len(colours)


def _text_width(text: str, scale: float) -> int:
    return cv2.getTextSize(text, _FONT, scale, 1)[0][0]


def _write(area: Image, text: str, left: int, baseline: int, scale: float = _FONT_SCALE) -> int:
    cv2.putText(area, text, (left, baseline), _FONT, scale, TEXT, 1, cv2.LINE_AA)
    return left + _text_width(text, scale)
