"""JPEG as libjpeg-turbo decodes it: reduced where that is nearly exact, and never with rows missing."""

import io
import re
from contextlib import suppress

import numpy as np
import simplejpeg

from blocks.core.types import Array, Size
from blocks.imaging import native
from blocks.imaging.jpeg_process import process_of
from blocks.imaging.jpeg_scans import NO_END, Scan, header_segments, joined, scans_of

# From libjpeg's jerror.h. After its other warnings every pixel can still be right.
_DAMAGE = re.compile(r"Corrupt JPEG data: (?!\d+ extraneous)|Premature end|Inconsistent progression")
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes")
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


def decode_rare_jpeg(data: bytes) -> Array:
    """The stored values of a lossless or 12-bit JPEG at its full size, with CMYK as RGB."""
    import imagecodecs

    scans = scans_of(data)
    # This decoder reports no warnings. One that ran out of data anywhere would read the filler.
    filled = [scan.with_filler() for scan in scans]
    pixels, padded = (np.atleast_3d(imagecodecs.jpeg8_decode(joined(each))) for each in (scans, filled))
    if not np.array_equal(pixels, padded):
        raise ValueError(NO_END)
    if pixels.shape[2] != 4:
        return pixels
    # The inks are stored inverted, as in every CMYK JPEG.
    white = 2 ** process_of(header_segments(io.BytesIO(data))).bits - 1
    colours: Array = (pixels[..., :3].astype(np.uint32) * pixels[..., 3:] + white // 2) // white
    return colours.astype(pixels.dtype)


def require_scalable(data: bytes) -> None:
    """Call this before asking `simplejpeg.decode_jpeg` for a reduced picture.

    It sizes its buffer for the scale, but libjpeg-turbo ignores the scale of a lossless JPEG, and writes the
    whole picture past the buffer's end. The header is no guard, since the file may have been replaced.
    """
    if not process_of(header_segments(io.BytesIO(data))).is_usual:
        raise ValueError("it has become another kind of JPEG since the loaders were built")


def _by_library(data: bytes, stored: Size, factor: int, grey: bool) -> Array:
    require_scalable(data)
    scaled = scaled_size(stored, factor)
    with suppress(ValueError):
        return _turbo(data, scaled, grey)
    scans = scans_of(data)
    try:
        return _turbo(joined(scans), scaled, grey)
    except ValueError as error:
        warning = str(error)
    if _LEFT_OVER.search(warning):
        scans = [scan.without_padding() for scan in scans]
        try:
            return _turbo(joined(scans), scaled, grey)
        except ValueError as error:
            warning = str(error)
    if _DAMAGE.search(warning) or _ends_early(scans, warning):
        raise ValueError(warning)
    # Later warnings are still hidden. A decoder that ran out of data anywhere would read the filler.
    filled = [scan.with_filler() for scan in scans]
    pixels, padded = (_lenient(joined(each), stored, factor, grey) for each in (scans, filled))
    if not np.array_equal(pixels, padded):
        raise ValueError(NO_END)
    return pixels


def _ends_early(scans: list[Scan], warning: str) -> bool:
    """Whether data is left over because a damaged stretch filled the picture too soon."""
    found = _LEFT_OVER.search(warning)
    return found is not None and (int(found[1]) > _MOST_STRAY_BYTES or any(scan.has_hole for scan in scans))


def _turbo(data: bytes, scaled: Size, grey: bool, *, strict: bool = True) -> Array:
    pixels: Array = simplejpeg.decode_jpeg(
        data, "GRAY" if grey else "RGB", min_height=scaled[0], min_width=scaled[1], strict=strict
    )
    return pixels


def _lenient(data: bytes, stored: Size, factor: int, grey: bool) -> Array:
    try:
        return _turbo(data, scaled_size(stored, factor), grey, strict=False)
    except ValueError:
        from PIL.JpegImagePlugin import JpegImageFile

        # The TurboJPEG interface stops at any flaw in the header, and at rare chroma sampling.
        image, mode = JpegImageFile(io.BytesIO(data)), "L" if grey else "RGB"
        image.draft(mode, (stored[1] // factor, stored[0] // factor))
        return np.atleast_3d(np.asarray(image.convert(mode)))
