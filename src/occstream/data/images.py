"""Reading images and masks, and shrinking images."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from occstream.data.frame import Image
from occstream.errors import InputError, decoding, warn_once
from occstream.geometry.camera import MAX_IMAGE_SIDE, Mask

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")
_MAX_FILE_BYTES = 1 << 29
_MAX_GREY_SHARE = 0.1
_PNG_START, _PNG_DEPTH_BYTE, _JPEG_END = b"\x89PNG", 24, b"\xff\xd9"
_FILLER_GREY, _DARK = 128, 16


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


def read_header(stream: io.BytesIO) -> PngImageFile | JpegImageFile:
    """OpenCV tells an image's size only by decoding it, and a small file can hold gigabytes of pixels."""
    return PngImageFile(stream) if stream.getvalue().startswith(_PNG_START) else JpegImageFile(stream)


def _decode(path: Path, flags: int) -> np.ndarray:
    with decoding(path, "JPEG or PNG image", "replace or remove it"):
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise InputError(f"is larger than the limit of {_MAX_FILE_BYTES >> 20} MiB")
        encoded = path.read_bytes()
        stream, is_png = io.BytesIO(encoded), encoded.startswith(_PNG_START)
        header = read_header(stream)
        if max(header.size) > MAX_IMAGE_SIDE:
            raise InputError(f"is {header.width}×{header.height}, over the limit of {MAX_IMAGE_SIDE} a side; shrink it")
        image = cv2.imdecode(np.frombuffer(encoded, np.uint8), flags)
        if image is None or not (is_png or encoded.rfind(_JPEG_END) >= stream.tell()):
            raise EOFError("it is cut short or damaged")
        # Where a JPEG's data ends too early, OpenCV fills in grey, or a progressive one's earlier passes.
        if not is_png and (header.info.get("progressive") or np.all(image[-1, -1] == _FILLER_GREY)):
            _decode_strictly(encoded)
    if is_png and encoded[_PNG_DEPTH_BYTE] == 16 and image.dtype == np.uint8 and image.max() < _DARK:
        # No error, since one image cannot tell a 12-bit sensor from a dark tunnel.
        warn_once(f"{path.parent}: has 16-bit images that are nearly black; if they use 8 to 12 bits, scale them to 16")
    return image


def _decode_strictly(jpeg: bytes) -> None:
    """FFmpeg can be told to fail on damage. It is slower, so only suspects are given to it."""
    import av

    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options = {"err_detect": "explode"}
    try:
        decoder.decode(av.Packet(jpeg))
    except av.InvalidDataError as error:
        raise EOFError("part of its data is missing") from error


def resize_image(image: Image, width: int, height: int) -> Image:
    """Stretch without aliasing, as `Camera.resized` assumes."""
    # Area averaging is quick only at whole factors, so halve from a bilinear resize to twice the size.
    while image.shape[1] > 4 * width or image.shape[0] > 4 * height:
        across, down = (
            side // 2 if side > 4 * wanted else side
            for side, wanted in zip(image.shape[1::-1], (width, height), strict=True)
        )
        image = cv2.resize(image, (across, down), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == (height, width):
        return image
    doubled = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(doubled, (width, height), interpolation=cv2.INTER_AREA)
