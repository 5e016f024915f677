"""JPEG through libjpeg-turbo: at reduced scale where that is nearly exact, and never with rows missing."""

import re

import numpy as np
import simplejpeg

from blocks.core.types import Array, Size

_END = b"\xff\xd9"
_FILLER = bytes(range(1, 255))
_NO_END = "Premature end of JPEG file"
# The warnings of libjpeg's jerror.h after which every pixel can still be right.
_HARMLESS = re.compile("extraneous bytes|Invalid SOS parameters|JFIF revision|Adobe color transform|bad ICC")
_DAMAGE = re.compile("Corrupt JPEG|Premature end|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MOST_STRAY_BYTES = 1024


class UnusualJpeg(Exception):
    """A JPEG that the TurboJPEG interface does not take, such as one with rare chroma sampling."""


def reduction(stored: Size, size: Size) -> tuple[int, bool]:
    """By how much to divide while decoding for `size`, and whether that gives `size` with no resizing.

    libjpeg's other eighths are far from a true resize, so they are never used.
    """
    height, width = stored
    # Under 8 pixels several eighths give one size, and the library could take any of them.
    if max(stored) >= 8:
        for factor in (8, 4, 2):
            if size == ((height + factor // 2) // factor, (width + factor // 2) // factor):
                return factor, True
            if height >= size[0] * factor and width >= size[1] * factor:
                return factor, False
    return 1, size == stored


def decode_jpeg(data: bytes, scaled: Size, grey: bool) -> Array:
    """`data` at `scaled`, the stored size divided by 1, 2, 4 or 8 and rounded up. Raises `ValueError`."""
    try:
        return _decode(data, scaled, grey)
    except ValueError as error:
        warning = str(error)
    if _NO_END in warning:
        # A download that broke off may be filled up with zeros, which would decode as a pattern.
        data = data[: len(data.rstrip(b"\0")) + 2] + _END
        try:
            return _decode(data, scaled, grey)
        except ValueError as error:
            warning = str(error)
    if not _HARMLESS.search(warning):
        raise ValueError(warning) if _DAMAGE.search(warning) else UnusualJpeg(warning)
    body = data.removesuffix(_END)
    if _ends_early(body, warning):
        raise ValueError(warning)
    # Only the first warning is reported. A decoder that went on to run out of data would read the filler.
    pixels, padded = (_decode(body + tail + _END, scaled, grey, strict=False) for tail in (b"", _FILLER))
    if not np.array_equal(pixels, padded):
        raise ValueError(_NO_END)
    return pixels


def _ends_early(body: bytes, warning: str) -> bool:
    """Whether the picture was full while much real data was left, as happens after a damaged stretch."""
    found = _LEFT_OVER.search(warning)
    count = int(found[1]) if found else 0
    return count > _MOST_STRAY_BYTES and len(body[-count:].strip(b"\0\xff")) > _MOST_STRAY_BYTES


def _decode(data: bytes, scaled: Size, grey: bool, *, strict: bool = True) -> Array:
    pixels: Array = simplejpeg.decode_jpeg(
        data, "GRAY" if grey else "RGB", min_height=scaled[0], min_width=scaled[1], strict=strict
    )
    return pixels
