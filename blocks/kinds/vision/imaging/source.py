"""The limit on a picture's pixels, which for the library's own reads takes the place of Pillow's."""

import io
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import torch

from blocks.core.errors import DataError, excerpt
from blocks.core.locales import locale_hint
from blocks.core.types import Array, Size

Picture: TypeAlias = Any
"""What `as_source` gives."""


def as_source(value: Any, channels_first: bool | None = None) -> Picture:
    """A user's picture as a `str`, `bytes`, a PIL image or an `[H, W, C]` array. No pixels are copied."""
    if value is None or (isinstance(value, str) and not value):
        raise DataError("The file name is empty.")
    if isinstance(value, str | bytes) or is_pil(value):
        return value
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bytearray | memoryview):
        return bytes(value)
    if isinstance(value, np.ndarray):
        return _channels_last(np.asarray(value), channels_first, usual_axis=2)
    if isinstance(value, torch.Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value
        return _channels_last(tensor.numpy(force=True), channels_first, usual_axis=0)
    if (held := unwrapped(value)) is not value:
        return as_source(held)
    hint = " Pick the image out of it with get_x." if isinstance(value, tuple | Mapping) else ""
    raise DataError(f"{excerpt(value)} is not a path, bytes, a PIL image, an array or a tensor.{hint}")


def unwrapped(value: Any) -> Any:
    """The bytes or path in the record that Hugging Face's Parquet files hold an image in; else `value`."""
    is_record = isinstance(value, dict) and value.keys() == {"bytes", "path"}
    return (value["bytes"] or value["path"]) if is_record else value


def is_url(value: Any) -> bool:
    return isinstance(value, str) and "://" in value


def is_pil(value: Any) -> bool:
    """Whether `value` is a PIL image, found out without importing Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def fault(source: Picture, problem: str) -> DataError:
    """The error for a picture, naming its file if it has one."""
    name = source if isinstance(source, str) else getattr(source, "filename", "")
    return DataError(f"{name or 'The image'} {problem}")


def stream(source: str | bytes) -> BinaryIO:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    # A Path costs more than the call does, and a stated buffer saves asking whether the file is a terminal.
    return open(source, "rb", buffering=8192)  # noqa: PTH123


def contents(source: str | bytes) -> bytes:
    if isinstance(source, bytes):
        return source
    with open(source, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more than the call does
        return file.readall()


@contextmanager
def blaming(source: Picture) -> Iterator[None]:
    """Turn whatever a decoder raises into a `DataError` that names the picture."""
    try:
        yield
    except (DataError, MemoryError):
        raise
    except Exception as error:
        if is_url(source):
            raise fault(source, "is a URL. Download the images first, and pass their paths.") from error
        if isinstance(source, str) and (hint := locale_hint(source)):
            raise fault(source, f"cannot be opened. {hint}") from error
        if isinstance(error, FileNotFoundError):
            raise fault(source, "does not exist.") from error
        if isinstance(source, str) and os.path.isdir(source):  # noqa: PTH112 - Path raises on a long name
            raise fault(source, "is a folder, not an image file.") from error
        if isinstance(error, OSError) and error.strerror and not isinstance(source, bytes):
            raise fault(source, f"cannot be read: {error.strerror}.") from error
        raise fault(source, f"is truncated or damaged ({error}). Replace or remove it.") from error


def _channels_last(pixels: Array, channels_first: bool | None, usual_axis: int) -> Array:
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.dtype.kind not in "buif":
        raise DataError(
            f"An array of shape {pixels.shape} and dtype {pixels.dtype} is not an image, which is numbers of "
            "shape (height, width) or (height, width, channels). Reshape it, or use ArrayBlock."
        )
    if pixels.ndim == 2:
        return pixels[..., None]
    if channels_first is not None:
        return pixels.transpose(1, 2, 0) if channels_first else pixels
    other_axis = 2 - usual_axis
    count = pixels.shape[other_axis]
    sides = pixels.shape[1], pixels.shape[usual_axis]
    # Nobody means a picture that is 3 pixels high and has 32 channels, or as many channels as it is wide.
    is_other_way = (count <= 4 and min(sides) > 4 * count) or (count in (1, 3) and sides[0] == sides[1] > 4)
    axis = other_axis if is_other_way else usual_axis
    return pixels if axis == 2 else pixels.transpose(1, 2, 0)


MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

_BEING_READ: ContextVar[tuple[Picture, int] | None] = ContextVar("being_read", default=None)


def require_within_limit(source: Picture, size: Size, max_pixels: int, channels: int = 1) -> None:
    height, width = size
    # Four channels count as one pixel, so that the limit also bounds the memory of many bands.
    count = height * width * -(-channels // 4)
    if count > max_pixels:
        bands = f" in {channels} channels" if channels > 4 else ""
        raise fault(
            source,
            f"has {width} x {height} pixels{bands}, over the limit of {max_pixels:,}. If that is right, pass "
            f"max_pixels={count} to its block.",
        )


@contextmanager
def pillow_limit(source: Picture, max_pixels: int) -> Iterator[None]:
    """Hold Pillow to `max_pixels` and not to its own limit, in this thread alone."""
    _wrap_pillows_check()
    token = _BEING_READ.set((source, max_pixels))
    try:
        yield
    finally:
        _BEING_READ.reset(token)


@cache
def _wrap_pillows_check() -> None:
    """Pillow's one setting is shared by all threads, and its readers check it from deep inside."""
    from PIL import Image

    # It is private. Without it, Pillow's limit merely holds as well.
    pillows: Any = getattr(Image, "_decompression_bomb_check", None)

    def check(size: tuple[int, int], *args: Any, **options: Any) -> None:
        if (being_read := _BEING_READ.get()) is None:
            pillows(size, *args, **options)
        else:
            source, max_pixels = being_read
            require_within_limit(source, (size[1], size[0]), max_pixels)

    vars(Image)["_decompression_bomb_check"] = check
