"""The limit on a picture's pixels, which for the library's own reads takes the place of Pillow's."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from blocks.core.types import Size
from blocks.imaging.source import Source, fault

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

_BEING_READ: ContextVar[tuple[Source, int] | None] = ContextVar("being_read", default=None)


def require_within_limit(source: Source, size: Size, max_pixels: int, channels: int = 1) -> None:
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
def pillow_limit(source: Source, max_pixels: int) -> Iterator[None]:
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
