"""JPEG as libjpeg-turbo decodes it: reduced where that is nearly exact, and never with rows missing."""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import simplejpeg

from blocks.core.types import Array, Size
from blocks.kinds.vision.imaging import native
from blocks.kinds.vision.imaging.kernels import Window

# The markers that start a frame, from table B.1 of the standard.
_TRANSFORMED = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_LOSSLESS = 0xC3
_UNREAD = {
    **dict.fromkeys((0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE), "a hierarchical JPEG"),
    0xCB: "a lossless JPEG with arithmetic coding",
    0xF7: "a JPEG-LS file",
}
_FRAMES = {*_TRANSFORMED, _LOSSLESS, *_UNREAD}


class Process(NamedTuple):
    marker: int
    bits: int
    size: Size
    components: int

    @property
    def is_usual(self) -> bool:
        """Whether it is an 8-bit grey, colour or CMYK picture that can be decoded at a reduced scale."""
        return self.marker in _TRANSFORMED and self.bits == 8 and self.components in (1, 3, 4)

    @property
    def unread_kind(self) -> str | None:
        """What a sound file is, if libjpeg-turbo does not decode its kind."""
        if self.marker not in _UNREAD and not self.size[0]:
            return "a JPEG that gives its height only after its pixels"
        return _UNREAD.get(self.marker)


def process_of(segments: Iterable[tuple[int, bytes]]) -> Process:
    """From a file's `header_segments`. Raises `ValueError` if they are damaged."""
    for marker, body in segments:
        if marker in _FRAMES and len(body) >= 6:
            bits, height, width, components = struct.unpack_from(">BHHB", body)
            is_allowed = bits in (8, 12) if marker in _TRANSFORMED else 2 <= bits <= 16
            if is_allowed and components and len(body) == 6 + 3 * components:
                return Process(marker, bits, (height, width), components)
            break
    raise ValueError("no valid frame header")


# libjpeg reports only its first warning, so a harmless flaw would hide any damage that follows it.

NO_END = "Premature end of JPEG file"

_START, _END = b"\xff\xd8", b"\xff\xd9"
_SEGMENT = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_RESTART = re.compile(rb"\xff([\xd0-\xd7])")
_FIRST_KIND, _SCAN, _JFIF, _PROFILE = 0xC0, 0xDA, 0xE0, 0xE2
_SEQUENTIAL_HUFFMAN = (0xC0, 0xC1)
_ARITHMETIC = (0xC9, 0xCA)
_EVERY_COEFFICIENT = bytes([0, 63, 0])
# It starts with a one, because a decoder that runs out of data goes on with zeros.
_FILLER = bytes(range(0xA5, 0xFF))
_HOLE = bytes(64)


@dataclass(frozen=True)
class Scan:
    header: bytes
    """The segments since the scan before."""
    intervals: list[bytes]
    """Its data, split at the restart markers."""
    is_arithmetic: bool

    def without_padding(self) -> Self:
        """Zeros may stand where data was lost, and would decode as a pattern. The last two may be data."""
        return replace(self, intervals=[data[: len(data.rstrip(b"\0")) + 2] for data in self.intervals])

    def with_filler(self) -> Self:
        """More bytes and one more interval, which a decoder reads only where real ones are missing."""
        # An arithmetic coder leaves off its last zeros, so running out is no sign of damage there.
        more = b"" if self.is_arithmetic else _FILLER
        return replace(self, intervals=[*(data + more for data in self.intervals), _FILLER])

    @property
    def has_hole(self) -> bool:
        return any(_HOLE in data for data in self.intervals)


def joined(scans: list[Scan]) -> bytes:
    parts = [_START]
    for scan in scans:
        parts += [scan.header, scan.intervals[0]]
        for number, data in enumerate(scan.intervals[1:]):
            parts += [bytes([0xFF, _restart_kind(number)]), data]
    return b"".join([*parts, _END])


def header_segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """The kind and body of each segment before the first scan. Like libjpeg, it passes over stray bytes."""
    while True:
        marker = file.read(2)
        while not _SEGMENT.match(marker):
            if not (following := file.read(1)):
                raise ValueError(NO_END)
            marker = marker[1:] + following
        if marker[1] < _FIRST_KIND:
            raise ValueError(f"unknown marker 0x{marker[1]:02x}")
        length = max(int.from_bytes(file.read(2)) - 2, 0)
        if len(body := file.read(length)) < length:
            raise ValueError(NO_END)
        if marker[1] == _SCAN:
            return
        yield marker[1], body


def scans_of(data: bytes) -> list[Scan]:
    """Leaves out stray bytes and any trailer. Raises `ValueError` where a scan or an interval is missing."""
    scans: list[Scan] = []
    header, at, is_arithmetic = b"", 0, False
    # Known only for a sequential file. For any other, nothing but its end marker says that no scan is missing.
    components_left = None
    while (found := _SEGMENT.search(data, at)) and found[0] != _END:
        at = found.end() + max(int.from_bytes(data[found.end() : found.end() + 2]), 2)
        segment = data[found.start() : at]
        if at > len(data):
            raise ValueError(NO_END)
        header += _mended(segment, is_sequential=components_left is not None)
        is_arithmetic |= found[0][1] in _ARITHMETIC
        if found[0][1] in _SEQUENTIAL_HUFFMAN:
            components_left = int.from_bytes(segment[9:10])
        elif found[0][1] == _SCAN:
            following = _SEGMENT.search(data, at)
            scan = Scan(
                header, _intervals(data[at : following.start() if following else None]), is_arithmetic
            )
            scans.append(scan if following else scan.without_padding())
            header = b""
            if components_left is not None:
                components_left -= int.from_bytes(segment[4:5])
                if components_left <= 0:
                    return scans
    if not (found and scans) or components_left:
        raise ValueError(NO_END)
    return scans


def _mended(segment: bytes, is_sequential: bool) -> bytes:
    """Without the odd fields that libjpeg warns of and then ignores."""
    if segment[1] == _PROFILE:
        return b""
    if segment[1] == _JFIF and segment[4:9] == b"JFIF\0" and len(segment) > 9:
        return segment[:9] + b"\1" + segment[10:]
    if segment[1] == _SCAN and is_sequential:
        return segment[: -len(_EVERY_COEFFICIENT)] + _EVERY_COEFFICIENT
    return segment


def _intervals(data: bytes) -> list[bytes]:
    parts = _RESTART.split(data)
    if any(kind[0] != _restart_kind(number) for number, kind in enumerate(parts[1::2])):
        raise ValueError("a restart marker is missing")
    # Any number of these may come before a marker.
    return [part.rstrip(b"\xff") for part in parts[::2]]


def _restart_kind(number: int) -> int:
    return 0xD0 + number % 8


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


def decode_jpeg(data: bytes, stored: Size, factor: int, grey: bool, needed: Window | None = None) -> Array:
    """`data` at `scaled_size(stored, factor)`, as RGB or grey. Raises `ValueError` or `OSError`.

    Pixels outside `needed` may hold anything. Damage is found there all the same.
    """
    pixels = None if grey else decode_usual_jpeg(data, stored, factor, needed)
    return _by_library(data, stored, factor, grey) if pixels is None else pixels


def decode_usual_jpeg(data: bytes, stored: Size, factor: int, needed: Window | None = None) -> Array | None:
    """libjpeg-turbo's RGB pixels in less time, or `None` if the compiled decoder is absent or declines."""
    if not native.LOOPS or len(data) < _LEAST_NATIVE_BYTES:
        return None
    pixels = np.empty((*scaled_size(stored, factor), 3), np.uint8)
    bounds = (needed[0].start, needed[0].stop, needed[1].start, needed[1].stop) if needed else ()
    return pixels if native.LOOPS.decode_jpeg(data, factor, pixels, *bounds) else None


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
