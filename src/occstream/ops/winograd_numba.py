"""The tile transforms of Winograd's F(4×4, 3×3), after Lavin and Gray (2016).

Arrays are flat and indices unsigned, or the loops over channels would not vectorise.
"""

import numpy as np
from numba import float32, prange, uint64

from occstream.jit import inlined, threaded


@inlined
def _corner(tile: int, dilation: int) -> int:
    """A dilated convolution is a plain one on each of `dilation` interleaved sets of pixels."""
    return tile // dilation * 4 * dilation + tile % dilation


@inlined
def _six(values: np.ndarray, first: int, step: int) -> tuple[float, ...]:
    a, b, c = values[uint64(first)], values[uint64(first + step)], values[uint64(first + 2 * step)]
    return a, b, c, values[uint64(first + 3 * step)], values[uint64(first + 4 * step)], values[uint64(first + 5 * step)]


@inlined
def _spread(
    source: np.ndarray, first: int, step: int, target: np.ndarray, start: int, gap: int, count: int, inner: int
) -> None:
    """Six rows of `count` values to six. With `inner`, this is the transpose of `_join` on the middle four."""
    for i in range(count):
        a, b, c, d, e, f = _six(source, first + i, step)
        if inner:
            low, even, odd, high = b, b + d, c + e, e
            wide_even, wide_odd = b + float32(4) * d, float32(2) * c + float32(8) * e
        else:
            low, high = float32(4) * (a - c) + e - c, float32(4) * (b - d) + f - d
            even, odd, wide_even, wide_odd = e - float32(4) * c, d - float32(4) * b, e - c, float32(2) * (d - b)
        at = start + i
        target[uint64(at)], target[uint64(at + 5 * gap)] = low, high
        target[uint64(at + gap)], target[uint64(at + 2 * gap)] = even + odd, even - odd
        target[uint64(at + 3 * gap)], target[uint64(at + 4 * gap)] = wide_even + wide_odd, wide_even - wide_odd


@inlined
def _join(source: np.ndarray, first: int, step: int, target: np.ndarray, start: int, gap: int, count: int) -> None:
    """Six rows of `count` values to four."""
    for i in range(count):
        a, b, c, d, e, f = _six(source, first + i, step)
        target[uint64(start + i)] = a + (b + c) + (d + e)
        target[uint64(start + gap + i)] = (b - c) + float32(2) * (d - e)
        target[uint64(start + 2 * gap + i)] = (b + c) + float32(4) * (d + e)
        target[uint64(start + 3 * gap + i)] = (b - c) + float32(8) * (d - e) + f


@threaded
def spread(maps: np.ndarray, settings: np.ndarray, tiles: np.ndarray) -> None:
    """From [images, height, width, channels] to [images, rows, columns, 36, channels]."""
    (images, height, width, channels), (_, rows, columns, _, _) = maps.shape, tiles.shape
    source, target, line = maps.reshape(-1), tiles.reshape(-1), 6 * channels
    dilation, inner = settings
    for row in prange(images * rows):
        patch, half = np.empty(6 * line, np.float32), np.empty(6 * line, np.float32)
        for column in range(columns):
            for place in range(36):
                y = _corner(row % rows, dilation) + (place // 6 - 1) * dilation
                x = _corner(column, dilation) + (place % 6 - 1) * dilation
                first = ((row // rows * height + y) * width + x) * channels
                if 0 <= y < height and 0 <= x < width:
                    for i in range(channels):
                        patch[uint64(place * channels + i)] = source[uint64(first + i)]
                else:
                    patch[place * channels : (place + 1) * channels] = 0
            _spread(patch, 0, line, half, 0, line, line, inner)
            for y in range(6):
                start = ((row * columns + column) * 6 + y) * line
                _spread(half, y * line, channels, target, start, channels, channels, inner)


@threaded
def join(tiles: np.ndarray, bias: np.ndarray, dilation: int, maps: np.ndarray) -> None:
    """From [36, tiles, channels] to [images, height, width, channels]."""
    images, height, width, channels = maps.shape
    rows, columns = -(-height // (4 * dilation)) * dilation, -(-width // (4 * dilation)) * dilation
    source, target, line, plane = tiles.reshape(-1), maps.reshape(-1), 4 * channels, tiles.size // 36
    for row in prange(images * rows):
        half, patch = np.empty(6 * line, np.float32), np.empty(4 * line, np.float32)
        for column in range(columns):
            for y in range(6):
                first = 6 * y * plane + (row * columns + column) * channels
                _join(source, first, plane, half, y * line, channels, channels)
            _join(half, 0, line, patch, 0, line, line)
            for place in range(16):
                y = _corner(row % rows, dilation) + place // 4 * dilation
                x = _corner(column, dilation) + place % 4 * dilation
                first = ((row // rows * height + y) * width + x) * channels
                if y < height and x < width:
                    for i in range(channels):
                        target[uint64(first + i)] = patch[uint64(place * channels + i)] + bias[i]
