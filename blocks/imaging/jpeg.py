"""JPEG as libjpeg-turbo decodes it: reduced where that is nearly exact, and never with rows missing."""

import io
import re
from typing import TYPE_CHECKING

import numpy as np
import simplejpeg

from blocks.core.types import Array, Size
from blocks.imaging import native

if TYPE_CHECKING:
    from PIL.JpegImagePlugin import JpegImageFile

_END = b"\xff\xd9"
_FILLER = bytes(range(1, 255))
# From libjpeg's jerror.h. After its other warnings every pixel can still be right.
_NO_END = "Premature end of JPEG file"
_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d+ extraneous|bad ICC)|Premature end|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0xd9")
_MOST_STRAY_BYTES = 1024
# For a smaller file, the compiled decoder takes longer to build its tables than they save.
_LEAST_NATIVE_BYTES = 6000


def reduction(stored: Size, size: Size) -> tuple[int, bool]:
    """By how much to divide while decoding for `size`, and whether that gives `size` with no resizing.

    libjpeg's other eighths are far from a true resize, so they are never used.
    """
    height, width = stored
    # Under 8 pixels several eighths give one size, and the library could take any of them.
    if height >= 8 and width >= 8:
        for factor in (8, 4, 2):
            if size == ((height + factor // 2) // factor, (width + factor // 2) // factor):
                return factor, True
            if height >= size[0] * factor and width >= size[1] * factor:
                return factor, False
    return 1, size == stored


def scaled_size(stored: Size, factor: int) -> Size:
    return -(-stored[0] // factor), -(-stored[1] // factor)


def decode_jpeg(data: bytes, stored: Size, factor: int, grey: bool) -> Array:
    """`data` at `scaled_size(stored, factor)`, as RGB or grey. Raises `ValueError` or `OSError`."""
    pixels = None if grey else decode_usual_jpeg(data, stored, factor)
    return _by_library(data, stored, factor, grey) if pixels is None else pixels


def decode_usual_jpeg(data: bytes, stored: Size, factor: int) -> Array | None:
    """libjpeg-turbo's RGB pixels in less time, or `None` if the compiled decoder is absent or declines."""
    if not native.LOOPS or len(data) < _LEAST_NATIVE_BYTES:
        return None
    pixels = np.empty((*scaled_size(stored, factor), 3), np.uint8)
    return pixels if native.LOOPS.decode_jpeg(data, factor, pixels) else None


def _by_library(data: bytes, stored: Size, factor: int, grey: bool) -> Array:
    scaled = scaled_size(stored, factor)
    try:
        return _turbo(data, scaled, grey)
    except ValueError as error:
        warning = str(error)
    if _NO_END in warning or not _has_end(data):
        data = _with_end(data)
        try:
            return _turbo(data, scaled, grey)
        except ValueError as error:
            warning = str(error)
    body = data.removesuffix(_END)
    if _DAMAGE.search(warning) or _ends_early(body, warning):
        raise ValueError(warning)
    # Only the first warning is reported. A decoder that went on to run out of data would read the filler.
    pixels, padded = (_lenient(body + tail + _END, stored, factor, grey) for tail in (b"", _FILLER))
    if not np.array_equal(pixels, padded):
        raise ValueError(_NO_END)
    return pixels


def _has_end(data: bytes) -> bool:
    # A thumbnail in the header has an end marker of its own, which comes before the last scan starts.
    return data.rfind(_END) > data.rfind(b"\xff\xda")


def _with_end(data: bytes) -> bytes:
    if _opened(data).info.get("progressive"):
        # Nothing else tells whether more scans were to come.
        raise ValueError(_NO_END)
    # A download that broke off may be filled up with zeros, which would decode as a pattern.
    return data[: len(data.rstrip(b"\0")) + 2] + _END


def _ends_early(body: bytes, warning: str) -> bool:
    """Whether the picture was full while much real data was left, as happens after a damaged stretch."""
    found = _LEFT_OVER.search(warning)
    return found is not None and len(body[-int(found[1]) :].strip(b"\0\xff")) > _MOST_STRAY_BYTES


def _turbo(data: bytes, scaled: Size, grey: bool, *, strict: bool = True) -> Array:
    pixels: Array = simplejpeg.decode_jpeg(
        data, "GRAY" if grey else "RGB", min_height=scaled[0], min_width=scaled[1], strict=strict
    )
    return pixels


def _lenient(data: bytes, stored: Size, factor: int, grey: bool) -> Array:
    try:
        return _turbo(data, scaled_size(stored, factor), grey, strict=False)
    except ValueError:
        # The TurboJPEG interface stops at any flaw in the header, and at rare chroma sampling.
        image, mode = _opened(data), "L" if grey else "RGB"
        image.draft(mode, (stored[1] // factor, stored[0] // factor))
        return np.atleast_3d(np.asarray(image.convert(mode)))


def _opened(data: bytes) -> "JpegImageFile":
    from PIL.JpegImagePlugin import JpegImageFile

    return JpegImageFile(io.BytesIO(data))
