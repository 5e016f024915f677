"""What the workers do to one `[H, W, C]` array. Each of these releases the interpreter lock."""

from collections.abc import Callable
from typing import Any

import numpy as np

from blocks.core.types import Array, Size
from blocks.imaging import native

_MOST_CHANNELS = 4
# OpenCV's BORDER_* and INTER_* constants, so that they can be named before it is imported.
_BORDERS = {"zeros": 0, "border": 1, "reflection": 2}
_INTERPOLATIONS = {"nearest": 0, "bilinear": 1, "bicubic": 2}


def orient(pixels: Array, turned: int, flip_rows: int, flip_columns: int) -> Array:
    """Swap the axes if `turned`, then reverse those that are flagged."""
    import cv2

    if turned:
        pixels = _by_channels(cv2.transpose, pixels)
    if flip_rows or flip_columns:
        pixels = _by_channels(cv2.flip, pixels, -1 if flip_rows and flip_columns else int(flip_columns))
    return pixels


def pad(pixels: Array, margins: list[int], pad_mode: str, fill: float) -> Array:
    """`margins` are top, bottom, left and right."""
    import cv2

    if not any(margins):
        return pixels
    return _by_channels(
        cv2.copyMakeBorder, pixels, *margins, _BORDERS[pad_mode], None, (fill,) * _MOST_CHANNELS
    )


def warp(pixels: Array, matrix: Array, size: Size, mode: str, pad_mode: str, fill: float) -> Array:
    """`matrix` takes `(column, row, 1)` of an output pixel to the same indices in `pixels`."""
    import cv2

    is_affine = abs(matrix[2, 0]) + abs(matrix[2, 1]) < 1e-12
    kernel, matrix = (
        (cv2.warpAffine, matrix[:2] / matrix[2, 2]) if is_affine else (cv2.warpPerspective, matrix)
    )
    flags = _INTERPOLATIONS[mode] | cv2.WARP_INVERSE_MAP
    arguments = matrix, size[::-1], None, flags, _BORDERS[pad_mode], (fill,) * _MOST_CHANNELS
    if mode == "bilinear" and pixels.shape[2] == 3 and pixels.dtype.char == "B":
        # OpenCV fetches four bytes at once but three one by one, which takes twice as long.
        warped = kernel(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), *arguments)
        return cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)
    return _by_channels(kernel, pixels, *arguments)


def look_up(pixels: Array, tables: Array, out: Array) -> None:
    """Write uint8 `pixels` into float32 `[C, H, W]` `out`, each channel through its table of 256 levels."""
    if native.LOOPS:
        native.LOOPS.look_up(pixels, tables, out)
        return
    import cv2

    is_few = pixels.shape[2] <= _MOST_CHANNELS
    planes = cv2.split(pixels) if is_few else np.ascontiguousarray(pixels.transpose(2, 0, 1))
    for plane, table, target in zip(planes, tables, out, strict=True):
        cv2.LUT(plane, table, target)


def _by_channels(kernel: Callable[..., Any], pixels: Array, *arguments: Any) -> Array:
    if pixels.shape[2] > _MOST_CHANNELS:
        groups = np.split(pixels, range(_MOST_CHANNELS, pixels.shape[2], _MOST_CHANNELS), axis=2)
        return np.concatenate([_by_channels(kernel, group, *arguments) for group in groups], axis=2)
    result: Array = kernel(pixels, *arguments)
    return result if result.ndim == 3 else result[:, :, None]
