"""What a picture is before it is decoded, how it is named in an error, and how large it may be."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Self, TypeAlias, TypeGuard

import numpy as np
import torch

from blocks.core.errors import BlocksError, DataError, excerpt
from blocks.core.types import Array, Size
from blocks.io.blob import Blob
from blocks.io.places import as_blob, file_in

if TYPE_CHECKING:
    from PIL.Image import Image

Picture: TypeAlias = "Blob | Image | Array"
"""An encoded file, a PIL image, or an `[H, W, C]` array."""


def as_picture(value: object, channels_first: bool | None = None) -> Picture:
    """The picture that a user's value stands for. No pixels are copied."""
    if value is None or (isinstance(value, str) and not value):
        raise DataError("The file name is empty.")
    if isinstance(value, (str, bytes, os.PathLike)):
        return as_blob(value)
    if isinstance(value, np.ndarray):
        return _channels_last(np.asarray(value), channels_first, usual_axis=2)
    if isinstance(value, Blob) or is_pil(value):
        return value
    if isinstance(value, bytearray | memoryview):
        return as_blob(bytes(value))
    if isinstance(value, torch.Tensor):
        tensor = value.float() if value.dtype == torch.bfloat16 else value
        return _channels_last(tensor.numpy(force=True), channels_first, usual_axis=0)
    if (held := file_in(value)) is not value:
        return as_picture(held)
    hint = " Pick the image out of it with get_x." if isinstance(value, tuple | Mapping) else ""
    raise DataError(f"{excerpt(value)} is not a path, bytes, a PIL image, an array or a tensor.{hint}")


def is_pil(value: object) -> "TypeGuard[Image]":
    """Whether `value` is a PIL image, found out without importing Pillow."""
    return isinstance(value, getattr(sys.modules.get("PIL.Image"), "Image", ()))


def fault(picture: "Picture | None", problem: str) -> DataError:
    """The error for a picture, naming its file if it has one."""
    name = picture.name if isinstance(picture, Blob) else getattr(picture, "filename", "")
    return DataError(f"{name or 'The image'} {problem}")


@contextmanager
def blaming(picture: Picture) -> Iterator[None]:
    """Turn whatever a decoder raises into a `DataError` that names the picture."""
    try:
        yield
    except (BlocksError, MemoryError):
        raise
    except Exception as error:
        if isinstance(picture, Blob):
            why = picture.explain(error, "image")
        else:
            # A PIL image reads its file only when it is loaded.
            why = (
                f"cannot be read: {error.strerror}."
                if isinstance(error, OSError) and error.strerror
                else None
            )
        raise fault(picture, why or f"is truncated or damaged ({error}). Replace or remove it.") from error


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


def require_within_limit(picture: Picture, size: Size, max_pixels: int, channels: int = 1) -> None:
    height, width = size
    # Four channels count as one pixel, so that the limit also bounds the memory of many bands.
    count = height * width * -(-channels // 4)
    if count > max_pixels:
        bands = f" in {channels} channels" if channels > 4 else ""
        raise _too_large(picture, f"{width} x {height} pixels{bands}", count, max_pixels)


def _too_large(picture: Picture, pixels: str, count: int, max_pixels: int) -> DataError:
    return fault(
        picture,
        f"has {pixels}, over the limit of {max_pixels:,}. If that is right, pass max_pixels={count} to its block.",
    )


@contextmanager
def pillow_limit(picture: Picture, max_pixels: int) -> Iterator[None]:
    """Hold Pillow to `max_pixels` and not to its own limit, in this thread alone."""
    from PIL import Image

    token = _BEING_READ.set((picture, max_pixels))
    with _LOCK:
        if not isinstance(limit := Image.MAX_IMAGE_PIXELS, _ThreadLimit):
            limit = Image.MAX_IMAGE_PIXELS = _ThreadLimit(limit)
        limit.readers += 1
    try:
        yield
    finally:
        _BEING_READ.reset(token)
        with _LOCK:
            limit.readers -= 1
            # The user may have set another meanwhile.
            if not limit.readers and Image.MAX_IMAGE_PIXELS is limit:
                Image.MAX_IMAGE_PIXELS = limit.setting


class _ThreadLimit(int):
    """Pillow's `MAX_IMAGE_PIXELS` while pictures are read: to every other thread, the number that it was.

    All threads share that setting, and Pillow compares a size with it, and with twice it, from deep inside its
    readers. If it ever compares otherwise, its limit merely holds as well.
    """

    setting: int | None
    readers = 0

    def __new__(cls, setting: int | None) -> Self:
        limit = super().__new__(cls, sys.maxsize if setting is None else min(setting, sys.maxsize))
        limit.setting = setting
        return limit

    def __rmul__(self, factor: int) -> int:
        return self if _BEING_READ.get() else factor * int(self)

    def __lt__(self, count: int) -> bool:
        if (being_read := _BEING_READ.get()) is None:
            return int(self) < count
        picture, max_pixels = being_read
        # What is safe to open is refused from its header, which also gives the width and height.
        if count > max(max_pixels, MAX_PIXELS):
            raise _too_large(picture, f"{count:,} pixels", count, max_pixels)
        return False


_BEING_READ: ContextVar["tuple[Picture, int] | None"] = ContextVar("being_read", default=None)
_LOCK = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)
