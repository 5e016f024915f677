"""What the workers do to one `[H, W, C]` array. Each releases the interpreter lock, unless the array is tiny."""

from collections.abc import Callable
from functools import cache
from typing import TypeAlias

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from blocks.core.types import Array, Size
from blocks.kinds.vision.imaging import native

Fill: TypeAlias = float | tuple[float, ...]
"""One value for all channels, or one for each."""
Window: TypeAlias = tuple[slice, slice]
"""Some rows and columns of a picture. Both slices have a start and a stop."""

EXIF_TAG = 274
# The step along rows and along columns, after the axes are swapped for 5 to 8.
_STEPS = {2: (1, -1), 3: (-1, -1), 4: (-1, 1), 5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}
_INVERSES = {6: 8, 8: 6}


def known_orientation(tag: object) -> int:
    """A tag's value as 1 to 8. Viewers show a picture with any other value as it is stored."""
    return next((orientation for orientation in _STEPS if orientation == tag), 1)


def turned_size(size: Size, orientation: int) -> Size:
    """The upright size of a stored one, and the stored size of an upright one."""
    return (size[1], size[0]) if orientation > 4 else size


def upright(pixels: Array, orientation: int) -> Array:
    """A view of stored pixels the way up that they are meant to be seen."""
    if orientation == 1:
        return pixels
    down, across = _STEPS[orientation]
    return (pixels.swapaxes(0, 1) if orientation > 4 else pixels)[::down, ::across]


def as_stored(pixels: Array, orientation: int) -> Array:
    """The inverse of `upright`."""
    return upright(pixels, _INVERSES.get(orientation, orientation))


def stored_window(window: Window, size: Size, orientation: int) -> Window:
    """Where a part of an upright picture of `size` is stored."""
    if orientation == 1:
        return window
    rows, columns = (
        part if step > 0 else slice(side - part.stop, side - part.start)
        for part, side, step in zip(window, size, _STEPS[orientation], strict=True)
    )
    return (columns, rows) if orientation > 4 else (rows, columns)


# What `interpolate(antialias=True)` runs. Its own checks cost a tenth of resizing a photo.
_FILTERS: dict[str, Callable[..., torch.Tensor]] = {
    "bilinear": torch._C._nn._upsample_bilinear2d_aa,
    "bicubic": torch._C._nn._upsample_bicubic2d_aa,
}


def resize(
    pixels: Array,
    size: Size,
    mode: str = "bilinear",
    covers: tuple[float, float] | None = None,
    window: Window | None = None,
) -> Array:
    """`pixels` at another size and in their own dtype: antialiased, or exact for `mode="nearest"`.

    `covers` is the height and width that the picture really spans, where that is a fraction less than the
    array's, as after a JPEG is decoded at reduced scale. With a `window`, only that part of the result is given.
    """
    if pixels.shape[:2] == size:
        return pixels[window] if window else pixels
    scales = None if covers is None else (size[0] / covers[0], size[1] / covers[1])
    if native.LOOPS and _is_packed_rgb(pixels) and (mode == "bilinear" or (mode == "bicubic" and not scales)):
        rows, columns = window or (slice(0, size[0]), slice(0, size[1]))
        result = np.empty((rows.stop - rows.start, columns.stop - columns.start, 3), np.uint8)
        steps = _step(pixels, size, scales, 0), _step(pixels, size, scales, 1)
        native.LOOPS.resize(
            pixels, result, *steps, mode == "bicubic", False, None, size, (rows.start, columns.start)
        )
        return result
    whole = _nearest(pixels, size) if mode == "nearest" else _with_torch(pixels, size, mode, scales)
    return whole[window] if window else whole


def resize_and_mirror(pixels: Array, size: Size, mode: str, is_mirrored: bool) -> Array:
    height, width = pixels.shape[:2]
    if native.LOOPS and (height, width) != size and mode != "nearest" and _is_packed_rgb(pixels):
        result = np.empty((*size, 3), np.uint8)
        native.LOOPS.resize(pixels, result, height / size[0], width / size[1], mode == "bicubic", is_mirrored)
        return result
    pixels = resize(pixels, size, mode)
    return orient(pixels, 0, 0, 1) if is_mirrored else pixels


def _is_packed_rgb(pixels: Array) -> bool:
    return pixels.dtype.char == "B" and pixels.shape[2] == 3 and pixels.strides[1:] == (3, 1)


def _step(pixels: Array, size: Size, scales: tuple[float, float] | None, axis: int) -> float:
    """Input pixels per output pixel, by torch's arithmetic. It leaves alone an axis that keeps its length."""
    old, new = int(pixels.shape[axis]), size[axis]
    return old / new if scales is None or old == new else 1 / scales[axis]


def _nearest(pixels: Array, size: Size) -> Array:
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(pixels.shape[:2], size, strict=True)
    )
    nearest: Array = pixels.take(rows, axis=0).take(columns, axis=1)
    return nearest


def _with_torch(pixels: Array, size: Size, mode: str, scales: tuple[float, float] | None) -> Array:
    is_supported = pixels.dtype.char in "Bf"
    # torch shares the memory, and warns of memory that it could not write to.
    is_sharable = is_supported and pixels.flags.carray
    shared = pixels if is_sharable else pixels.astype(pixels.dtype if is_supported else np.float32, order="C")
    # A channels-last batch of one is the layout that the vectorised uint8 kernel takes. It does not
    # recognise one made by `[None]`, whose stride is 0.
    batch = torch.from_numpy(shared.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    result: Array = _FILTERS[mode](batch, size, False, *scales or ()).numpy()[0].transpose(1, 2, 0)
    if is_supported or pixels.dtype.kind == "f":
        return result
    limits = np.iinfo(pixels.dtype)
    result = np.rint(result).clip(limits.min, limits.max)
    return result.astype(pixels.dtype)


_MOST_CHANNELS = 4
# OpenCV warps what is left of a row after its vectors in another arithmetic.
_WIDEST_VECTOR = 32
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


def pad(pixels: Array, margins: list[int], pad_mode: str, fill: Fill) -> Array:
    """`margins` are top, bottom, left and right."""
    import cv2

    if not any(margins):
        return pixels
    return _by_channels(cv2.copyMakeBorder, pixels, *margins, _BORDERS[pad_mode], None, _per_channel(fill))


def warp(pixels: Array, matrix: Array, size: Size, mode: str, pad_mode: str, fill: Fill) -> Array:
    """`matrix` takes `(column, row, 1)` of an output pixel to the same indices in `pixels`."""
    import cv2

    kernel, matrix = (
        (cv2.warpAffine, matrix[:2] / matrix[2, 2]) if _is_affine(matrix) else (cv2.warpPerspective, matrix)
    )
    flags = _INTERPOLATIONS[mode] | cv2.WARP_INVERSE_MAP
    arguments = matrix, size[::-1], None, flags, _BORDERS[pad_mode], _per_channel(fill)
    if mode == "bilinear" and pixels.shape[2] == 3 and pixels.dtype.char == "B":
        # OpenCV fetches four bytes at once but three one by one, which takes twice as long.
        warped = kernel(cv2.cvtColor(pixels, cv2.COLOR_RGB2RGBA), *arguments)
        return cv2.cvtColor(warped, cv2.COLOR_RGBA2RGB)
    return _by_channels(kernel, pixels, *arguments)


def _is_affine(matrix: Array) -> bool:
    return bool(abs(matrix[2, 0]) + abs(matrix[2, 1]) < 1e-12)


def warp_and_look_up(
    pixels: Array,
    margins: list[int],
    matrix: Array,
    mode: str,
    pad_mode: str,
    fill: Fill,
    tables: Array,
    out: Array,
) -> None:
    """`pad`, `warp` and `look_up`. The compiled loop takes each row all the way."""
    _, height, width = out.shape
    is_usual = mode == "bilinear" and width % _WIDEST_VECTOR == 0 and _is_packed_rgb(pixels)
    if not (
        native.LOOPS
        and is_usual
        and _warps_like_opencv(pad_mode)
        and _compiled_warp(pixels, margins, matrix, pad_mode, fill, tables, out)
    ):
        padded = pad(pixels, margins, pad_mode, fill)
        look_up(warp(padded, matrix, (height, width), mode, pad_mode, fill), tables, out)


def _compiled_warp(
    pixels: Array, margins: list[int], matrix: Array, pad_mode: str, fill: Fill, tables: Array, out: Array
) -> bool:
    """Whether it has filled `out`. It declines a warp that reaches beyond the margins."""
    assert native.LOOPS
    rows = [*(matrix[:2] / matrix[2, 2]).tolist(), [0, 0, 1]] if _is_affine(matrix) else matrix.tolist()
    return bool(native.LOOPS.warp(pixels, rows, margins, _BORDERS[pad_mode], _as_rgb(fill), tables, out))


@cache
def _warps_like_opencv(pad_mode: str) -> bool:
    """OpenCV's rounding depends on its version, and for some modes on Intel's IPP. The compiled warp must follow it.

    On this much noise, even a product that is rounded at another step shows in dozens of pixels.
    """
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    tables, out = np.tile(np.arange(256, dtype=np.float32), (3, 1)), np.empty((3, 224, 224), np.float32)
    for last_row in ([0, 0, 1], [1.3e-4, -2.1e-4, 1.0123]):
        matrix = np.array([[1.0512, 0.113, 7.3], [-0.0871, 1.0731, 29.1], last_row])
        if not _compiled_warp(noise, [0] * 4, matrix, pad_mode, 0, tables, out):
            return False
        if not np.array_equal(
            out.transpose(1, 2, 0), warp(noise, matrix, (224, 224), "bilinear", pad_mode, 0)
        ):
            return False
    return True


def slide_rows(pixels: Array, starts: Array, weights: Array, fill: Fill) -> Array:
    """Each row of uint8 `pixels` filtered by its four float32 `weights`, which begin at its whole pixel in `starts`."""
    height, width, channels = pixels.shape
    if native.LOOPS and _is_packed_rgb(pixels):
        result = np.empty(pixels.shape, np.uint8)
        native.LOOPS.slide_rows(pixels, starts.astype(np.intc), weights, _as_rgb(fill), result)
        return result
    margin = int(abs(starts).max()) + 3
    padded = pad(pixels, [0, 0, margin, margin], "zeros", fill).reshape(height, -1)
    slid = sliding_window_view(padded, (width + 3) * channels, axis=1)[
        range(height), (starts + margin) * channels
    ]
    taps = sliding_window_view(slid.astype(np.float32), width * channels, axis=1)[:, ::channels]
    # Step by step, since NumPy's own sums of products round differently on different processors.
    sums = weights[:, :1] * taps[:, 0]
    for tap in (1, 2, 3):
        sums += weights[:, tap, None] * taps[:, tap]
    return as_bytes(sums).reshape(pixels.shape)


def as_bytes(levels: Array) -> Array:
    """float32 `levels`, rounded and held within 0 to 255."""
    import cv2

    rows = levels.reshape(len(levels), -1)
    return cv2.addWeighted(rows, 1, rows, 0, 0, dtype=cv2.CV_8U).reshape(levels.shape)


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


def resize_and_look_up(pixels: Array, mode: str, is_mirrored: bool, tables: Array, out: Array) -> None:
    """`look_up` of `pixels` at the size of `out`. The compiled loop takes each row all the way."""
    (old_height, old_width, _), (_, height, width) = pixels.shape, out.shape
    if not native.LOOPS:
        look_up(resize_and_mirror(pixels, (height, width), mode, is_mirrored), tables, out)
    elif (old_height, old_width) != (height, width) and mode != "nearest" and _is_packed_rgb(pixels):
        steps = old_height / height, old_width / width
        native.LOOPS.resize(pixels, out, *steps, mode == "bicubic", is_mirrored, tables)
    else:
        pixels = resize(pixels, (height, width), mode)
        native.LOOPS.look_up(pixels[:, ::-1] if is_mirrored else pixels, tables, out)


def _as_rgb(fill: Fill) -> tuple[int, ...]:
    return tuple(min(max(round(level), 0), 255) for level in _per_channel(fill)[:3])


def _per_channel(fill: Fill) -> tuple[float, ...]:
    levels = fill if isinstance(fill, tuple) else (fill,)
    return levels * _MOST_CHANNELS if len(levels) == 1 else levels


def _by_channels(kernel: Callable[..., Array], pixels: Array, *arguments: object) -> Array:
    if pixels.shape[2] > _MOST_CHANNELS:
        groups = np.split(pixels, range(_MOST_CHANNELS, pixels.shape[2], _MOST_CHANNELS), axis=2)
        return np.concatenate([_by_channels(kernel, group, *arguments) for group in groups], axis=2)
    result: Array = kernel(pixels, *arguments)
    return result if result.ndim == 3 else result[:, :, None]
