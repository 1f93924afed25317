"""The ground grid, LiDAR and boxes over each camera's image."""

import math
from contextlib import suppress
from itertools import product

import cv2
import numpy as np
from jaxtyping import Float

from occstream.checking.sensors import Reading, Sensors
from occstream.data.boxes import Boxes
from occstream.data.frame import Image
from occstream.data.images import resize_image
from occstream.errors import InputError
from occstream.geometry.camera import Camera
from occstream.geometry.poses import Pose, invert, transform, yaw_pose
from occstream.viewing.colours import BACKGROUND, TEXT, track_colours

Lines = Float[np.ndarray, "lines samples 3"]

GRID_COLOUR, X_COLOUR, Y_COLOUR = (255, 255, 255), (255, 40, 40), (40, 255, 40)
_TILE_WIDTH, _TILE_HEIGHT, _CAPTION_HEIGHT = 640, 480, 26
_GRID_LINES = 10  # To each side.
_SUBPIXEL_BITS = 4
_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = [(a, b) for a in range(8) for b in range(a) if (a ^ b).bit_count() == 1] + [(4, 7), (5, 6)]  # Front: a cross.


def draw_overlay(sensors: Sensors, index: int) -> Image:
    scene, shots = sensors.scene, sensors.good_images(index)
    pose, points, boxes = None, np.zeros((0, 3)), Boxes.none()
    with suppress(InputError):  # These have been reported.
        pose = sensors.pose(index)
    with suppress(InputError):
        if sweep := sensors.sweep(index):
            points = transform(_now_from_then(pose, sweep) @ scene.ego_from_lidar, sweep.data)
    with suppress(InputError):
        boxes = sensors.boxes(index)
    highest = max(abs(camera.position[2]) for camera in sensors.cameras.values())
    spacing = 0.5 if highest < 1 else 2.0
    reach = spacing * _GRID_LINES
    marks = np.linspace(-reach, reach, 2 * _GRID_LINES + 1)
    grid = [[(mark, -reach, 0), (mark, reach, 0)] for mark in marks] + [
        [(-reach, mark, 0), (reach, mark, 0)] for mark in marks
    ]
    under = [(_sampled(grid, 400), GRID_COLOUR, 1)]
    over = [
        (_sampled([[(0, 0, 0), end]], 400), colour, 2)
        for end, colour in (((reach, 0, 0), X_COLOUR), ((0, reach, 0), Y_COLOUR))
    ]
    for centre, size, yaw, colour in zip(boxes.centres, boxes.sizes, boxes.yaws, track_colours(boxes.ids), strict=True):
        over.append(
            (_sampled(transform(yaw_pose(yaw, centre), _CORNERS * size)[_EDGES], 16), tuple(colour.tolist()), 1)
        )
    tiles = []
    for name, camera in sensors.cameras.items():
        scale = min(_TILE_WIDTH / camera.width, _TILE_HEIGHT / camera.height)
        camera = camera.resized(max(round(scale * camera.width), 1), max(round(scale * camera.height), 1))
        image = np.zeros((camera.height, camera.width, 3), np.uint8)
        if name in shots:
            image[:] = resize_image(shots[name].data, camera.width, camera.height)
            camera = camera.moved(_now_from_then(pose, shots[name]))
        if camera.mask is not None:
            image[~camera.mask] //= 3
        plain = image.copy()
        _draw_lines(image, camera, *under[0])
        _draw_points(image, camera, points, reach)
        image = cv2.addWeighted(image, 0.65, plain, 0.35, 0).astype(np.uint8)
        for lines in over:
            _draw_lines(image, camera, *lines)
        tiles.append((name if name in shots else f"{name}: no image", image))
    legend = (
        f"{scene.name}, frame {scene.frame_name(index)}",
        f"Ground: {spacing:g} m squares, +x red, +y green. LiDAR: red near, blue from {2 * reach:g} m",
    )
    return _sheet(tiles, legend)


def _now_from_then(world_from_ego: Pose | None, reading: Reading) -> Pose:
    then = reading.world_from_ego
    return np.eye(4) if world_from_ego is None or then is None else invert(world_from_ego) @ then


def _sampled(ends: object, count: int) -> Lines:
    """A lens bends straight lines, so they are drawn in short pieces."""
    pairs = np.asarray(ends, np.float64)
    return np.linspace(pairs[:, 0], pairs[:, 1], count, axis=1)


def _draw_lines(image: Image, camera: Camera, lines: Lines, colour: tuple[int, ...], thickness: int) -> None:
    pixels, depth = camera.project(lines.reshape(-1, 3))
    shown, ahead = (flags.reshape(lines.shape[:2]) for flags in (camera.contains(pixels, depth), depth > 0))
    pixels = pixels.reshape(*lines.shape[:2], 2)
    drawn = (shown[:, :-1] | shown[:, 1:]) & ahead[:, :-1] & ahead[:, 1:]
    pieces = np.stack([pixels[:, :-1][drawn], pixels[:, 1:][drawn]], axis=1)
    pieces = pieces[np.abs(pieces).max(axis=(1, 2)) < 4 * _TILE_WIDTH]
    fixed = np.round(pieces * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, list(fixed), False, colour, thickness, cv2.LINE_AA, _SUBPIXEL_BITS)


def _draw_points(image: Image, camera: Camera, points: Float[np.ndarray, "n 3"], reach: float) -> None:
    pixels, depth = camera.project(points)
    shown = np.flatnonzero(camera.contains(pixels, depth))
    if len(shown := shown[np.argsort(-depth[shown])]):
        levels = (235 - 215 * np.sqrt(depth[shown] / (2 * reach)).clip(max=1)).astype(np.uint8)
        colours = cv2.applyColorMap(levels[None], cv2.COLORMAP_TURBO)[0, :, ::-1]
        for corner in product((0, 1), repeat=2):
            column, row = (
                (np.floor(pixels[shown]).astype(int) + corner).clip(0, (camera.width - 1, camera.height - 1)).T
            )
            image[row, column] = colours


def _sheet(tiles: list[tuple[str, Image]], legend: tuple[str, ...]) -> Image:
    columns, tall = math.ceil(math.sqrt(len(tiles))), _CAPTION_HEIGHT + max(len(image) for _, image in tiles)
    height = math.ceil(len(tiles) / columns) * tall
    sheet = np.full((height + len(legend) * _CAPTION_HEIGHT, columns * (_TILE_WIDTH + 4), 3), BACKGROUND, np.uint8)
    texts = [(line, 0, height + row * _CAPTION_HEIGHT) for row, line in enumerate(legend)]
    for place, (caption, image) in enumerate(tiles):
        top, left = place // columns * tall, place % columns * (_TILE_WIDTH + 4)
        sheet[top + _CAPTION_HEIGHT :, left:][: len(image), : image.shape[1]] = image
        texts.append((caption, left, top))
    for text, left, top in texts:
        cv2.putText(sheet, text, (left + 6, top + 18), cv2.FONT_HERSHEY_SIMPLEX, 0.5, TEXT, 1, cv2.LINE_AA)
    return sheet
