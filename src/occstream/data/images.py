"""Reading and shrinking images."""

from pathlib import Path

import cv2
import numpy as np

from occstream.data.frame import Image
from occstream.errors import InputError, blame

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")


def read_image(path: Path) -> Image:
    with blame(path, OSError, cv2.error):
        encoded = np.fromfile(path, dtype=np.uint8)
        # Calibration describes the sensor's own rows and columns, so an EXIF rotation must not be applied.
        image = cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION) if len(encoded) else None
        if image is None:
            raise InputError("is not a whole JPEG or PNG image; replace or remove it")
        return image


def resize_image(image: Image, width: int, height: int) -> Image:
    """Stretch without aliasing, as `Camera.resized` assumes."""
    # Area averaging is quick only at whole factors, so halve from a bilinear resize to twice the size.
    while image.shape[1] > 4 * width and image.shape[0] > 4 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == (height, width):
        return image
    doubled = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA)
