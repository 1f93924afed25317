"""Reading images and masks, and shrinking images."""

from pathlib import Path

import cv2
import numpy as np

from occstream.data.frame import Image
from occstream.errors import InputError, blame
from occstream.geometry.camera import Mask

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_MAX_GREY_SHARE = 0.1


def read_image(path: Path) -> Image:
    # Calibration describes the sensor's own rows and columns, so an EXIF rotation must not be applied.
    return _decode(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)


def read_mask(path: Path, width: int, height: int) -> Mask:
    """Black hides. White is the file's brightest level, so that masks of 0 and 1 work too."""
    if not path.is_file():
        raise InputError(f"{path}: no such file; give the mask's path from the folder of rig.yaml")
    image = np.atleast_3d(_decode(path, cv2.IMREAD_UNCHANGED))
    levels, remedy = image[..., :3].max(axis=2), "paint it black where it hides the image and white elsewhere"
    white = float(levels.max())
    if levels.shape != (height, width):
        raise InputError(f"{path}: is {image.shape[1]}×{len(image)}; make it {width}×{height}, as the images are")
    if image.shape[2] == 4 and np.ptp(image[..., 3]):
        raise InputError(f"{path}: is partly transparent; {remedy}")
    if not white:
        raise InputError(f"{path}: is all black; {remedy}")
    if np.mean((levels > 0.2 * white) & (levels < 0.8 * white)) > _MAX_GREY_SHARE:
        raise InputError(f"{path}: has many shades of grey; {remedy}")
    return levels > white / 2


def _decode(path: Path, flags: int) -> np.ndarray:
    with blame(path, OSError, cv2.error):
        encoded = np.fromfile(path, dtype=np.uint8)
        image = cv2.imdecode(encoded, flags) if len(encoded) else None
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
