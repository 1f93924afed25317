"""Image and CompressedImage messages as files."""

import io
import re
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from occstream.bags.reading import IMAGE, Message
from occstream.data.images import read_header
from occstream.data.writing import write_image
from occstream.errors import InputError, blame
from occstream.files import write_bytes

# Channels, and the conversion to RGB. Like cv_bridge, 8UC3 is taken for BGR.
_LAYOUTS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerRGGB2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerBGGR2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGBRG2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGRBG2RGB),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}
_PLAIN = {1: "mono", 3: "bgr", 4: "bgra"}
_ALIASES = {"yuv422": "uyvy", "yuv422_yuy2": "yuyv"}
_ALIASES |= {f"{bits}uc{channels}": f"{name}{bits}" for channels, name in _PLAIN.items() for bits in (8, 16)}
_ENDS = {b"\xff\xd8\xff": (".jpg", b"\xff\xd9"), b"\x89PN": (".png", b"IEND")}


def pixels(message: Message) -> tuple[np.ndarray, str]:
    """The message's own values, and their layout."""
    if message.__msgtype__ != IMAGE:
        _checked_suffix(message.data.tobytes())
    with blame("the image", cv2.error):
        return _raw(message) if message.__msgtype__ == IMAGE else _decompressed(message)


def to_rgb(values: np.ndarray, layout: str, bits: int) -> np.ndarray:
    if values.dtype != np.uint8:
        values = cv2.convertScaleAbs(values, alpha=255 / (2**bits - 1))
    conversion = _LAYOUTS[layout][1]
    with blame("the image", cv2.error):
        return values if conversion is None else cv2.cvtColor(values, conversion)


def used_bits(samples: Iterable[np.ndarray]) -> int:
    """Sensors of 10, 12 or 14 bits often fill only the low bits of 16."""
    highest = max((int(values.max()) for values in samples), default=2**16 - 1)
    return next(bits for bits in (8, 10, 12, 14, 16) if highest < 2**bits)


def store_image(message: Message, stem: Path, *, size: tuple[int, int], bits: int, copy: bool) -> None:
    """With `copy`, a JPEG or PNG that is right as it is keeps its bytes."""
    if copy and message.__msgtype__ != IMAGE and not _stored_layout(message):
        content = message.data.tobytes()
        if suffix := _checked_suffix(content):
            try:
                header = read_header(io.BytesIO(content))
            except (SyntaxError, OSError, ValueError) as error:
                raise InputError("the image is damaged") from error
            _check_size(header.size, size)
            write_bytes(stem.with_suffix(suffix), content)
            return
    image = to_rgb(*pixels(message), bits)
    _check_size(image.shape[1::-1], size)
    write_image(stem.with_suffix(".jpg"), image)


def _check_size(found: tuple[int, ...], size: tuple[int, int]) -> None:
    if found != size:
        raise InputError(f"the image is {found[0]}×{found[1]}, unlike the first")


def _checked_suffix(content: bytes) -> str:
    """That of a JPEG or PNG, which must have its end: OpenCV would make up the rest. Other formats have none."""
    suffix, end = _ENDS.get(content[:3], ("", b""))
    if end not in content[-4096:] and not content.rstrip(b"\0").endswith(end):
        raise InputError("the image is cut short")
    return suffix


def _layout(encoding: str) -> tuple[str, int]:
    """With the bytes of each value."""
    name = _ALIASES.get(encoding.strip().lower(), encoding.strip().lower())
    return re.sub("(8|16)$", "", name), 2 if name.endswith("16") else 1


def _raw(message: Message) -> tuple[np.ndarray, str]:
    layout, depth = _layout(message.encoding)
    if layout not in _LAYOUTS:
        raise InputError(f"its encoding {message.encoding!r} is not read; record rgb8, bgr8, mono8, Bayer or YUV 4:2:2")
    channels, rows = _LAYOUTS[layout][0], message.height * 3 // 2 if layout.startswith("nv") else message.height
    row_bytes = message.width * channels * depth
    step = message.step or row_bytes
    if not (rows and 0 < row_bytes <= step and rows * step <= len(message.data)):
        raise InputError(f"{len(message.data)} bytes are not {message.width}×{message.height} of {message.encoding}")
    kind = np.dtype(f"{'>' if message.is_bigendian else '<'}u{depth}")
    values = np.ndarray((rows, message.width, channels), kind, message.data, 0, (step, channels * depth, depth))
    # OpenCV misreads rows that do not start on a whole value.
    return values if depth == 1 else values.astype(np.uint16, order="C"), layout


def _stored_layout(message: Message) -> str | None:
    """The layout inside a file that is not an ordinary picture. The format reads "rgb8; jpeg compressed bgr8"."""
    source, stored = _layout(message.format.partition(";")[0])[0], message.format.lower().partition("compressed ")[2]
    if stored.startswith("rgb"):
        return "rgb"
    return source if source.startswith("bayer") and source in _LAYOUTS and not stored.startswith("bgr") else None


def _decompressed(message: Message) -> tuple[np.ndarray, str]:
    flags = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    values = cv2.imdecode(message.data, flags) if len(message.data) else None
    if values is None or values.dtype.kind != "u":
        raise InputError(f"its data, of format {message.format!r}, is not a whole picture; record JPEG, PNG or raw")
    channels, stored = np.atleast_3d(values).shape[2], _stored_layout(message)
    return values, stored if stored and _LAYOUTS[stored][0] == channels else _PLAIN[channels]
