"""The usual PNG, decoded by libdeflate and a compiled loop in under half of libspng's time."""

import struct

import numpy as np

from blocks.core.types import Array, Size
from blocks.kinds.vision.imaging import native

_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_SIGNATURE_BYTES = 8
_COLOUR_TYPES = {1: 0, 3: 2}
_LENGTH_AND_KIND = struct.Struct(">I4s")
_CHECKSUM_BYTES = 4


def decode_usual_png(data: bytes, stored: Size, channels: int) -> Array | None:
    """The pixels of a flawless 8-bit grey or RGB file that is not interlaced.

    `None` declines any other, or says that the loops are absent. libspng then decodes it or names the damage.
    """
    import imagecodecs

    height, width = stored
    if not native.LOOPS or channels not in _COLOUR_TYPES:
        return None
    if not data.startswith(_START + struct.pack(">IIBB3x", width, height, 8, _COLOUR_TYPES[channels])):
        return None
    if (stream := _compressed_rows(data)) is None:
        return None
    try:
        # It verifies the stream's own checksum, and refuses one that holds more than this.
        rows = imagecodecs.deflate_decode(stream, out=height * (1 + width * channels))
    except imagecodecs.DeflateError:
        return None
    pixels = np.empty((height, width, channels), np.uint8)
    return pixels if native.LOOPS.unfilter_png(rows, pixels) else None


def _compressed_rows(data: bytes) -> bytes | None:
    """The joined IDAT chunks, if they are in one run, all checksums hold, and no other chunk bears on the pixels."""
    from imagecodecs import deflate_crc32

    view, at, before = memoryview(data), _SIGNATURE_BYTES, b""
    parts: list[memoryview] = []
    while at + _LENGTH_AND_KIND.size <= len(data):
        length, kind = _LENGTH_AND_KIND.unpack_from(data, at)
        end = at + _LENGTH_AND_KIND.size + length
        checked = view[end - length - len(kind) : end]
        if deflate_crc32(checked).to_bytes(_CHECKSUM_BYTES) != data[end : end + _CHECKSUM_BYTES]:  # type: ignore[arg-type]
            return None
        if kind == b"IEND":
            return b"".join(parts) or None
        if kind == b"IDAT" and (before == kind or not parts):
            parts.append(checked[len(kind) :])
        elif before and (kind == b"tRNS" or not (kind.isalpha() and kind[:1].islower())):
            return None
        at, before = end + _CHECKSUM_BYTES, kind
    return None
