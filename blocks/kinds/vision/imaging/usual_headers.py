"""The headers of ordinary JPEG and PNG files, in a tenth of the time that the general readers take.

These functions find no faults. At the first thing that they do not expect they give `None`, and the general reader
starts afresh. So whatever they accept, that reader has to accept too, with the same result.
"""

import struct
from collections.abc import Callable
from typing import TypeAlias
from zlib import crc32

from blocks.kinds.vision.imaging.kernels import EXIF_TAG

ReadAt: TypeAlias = Callable[[int, int], bytes]
"""`read(size, offset)`, as `os.pread` has it."""
FIRST_BYTES = 4096
"""How much of a file to show these functions. Most headers are shorter."""

_APP1, _APP2, _SCAN = 0xE1, 0xE2, 0xDA
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
# Huffman and quantisation tables, the restart interval, comments, and what applications add.
_IGNORED = frozenset({0xC4, 0xDB, 0xDD, 0xFE, 0xE0, *range(0xE3, 0xF0)})
_LONGEST_SCAN_HEADER = 16
_SEGMENT_START = struct.Struct(">BBH").unpack_from
_FRAME = struct.Struct(">BHHB").unpack_from


def usual_jpeg(read: ReadAt, start: bytes) -> tuple[int, int, int, list[tuple[int, bytes]]] | None:
    """The height, width and components of an 8-bit JPEG, and its segments that may hold EXIF, XMP or an MPO's index."""
    window, offset, at = start, 0, 2
    last = len(window) - _LONGEST_SCAN_HEADER
    height = width = components = 0
    metadata: list[tuple[int, bytes]] = []
    while True:
        if at > last:
            offset, at = offset + at, 0
            if (last := len(window := read(FIRST_BYTES, offset)) - _LONGEST_SCAN_HEADER) < 0:
                return None
        mark, kind, length = _SEGMENT_START(window, at)
        if mark != 0xFF or length < 2:
            return None
        if kind in _IGNORED:
            pass
        elif kind == _SCAN:
            is_whole = height and length + 2 <= _LONGEST_SCAN_HEADER
            return (height, width, components, metadata) if is_whole else None
        elif kind in _HUFFMAN_FRAMES and not height:
            bits, height, width, components = _FRAME(window, at + 4)
            if not (bits == 8 and height and components in (1, 3, 4) and length == 8 + 3 * components):
                return None
        elif kind == _APP1 or (kind == _APP2 and window.startswith(b"MPF\0", at + 4)):
            body = window[at + 4 : at + 2 + length]
            if len(body) < length - 2 and len(body := read(length - 2, offset + at + 4)) < length - 2:
                return None
            metadata.append((kind, body))
        elif kind != _APP2:
            return None
        at += 2 + length


_BYTE_ORDERS = {b"II*\0": "<", b"MM\0*": ">"}
# The bytes of one value of each type, from section 2 of the TIFF standard.
_TYPE_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 8, 6: 1, 7: 1, 8: 2, 9: 4, 10: 8, 11: 4, 12: 8}
_SHORT, _ENTRY_BYTES = 3, 12


def usual_orientation(exif: bytes, xmp: bytes) -> int | None:
    """The orientation as a flawless EXIF block stores it, or 1 if neither that nor the XMP states one."""
    found = []
    if exif:
        if len(exif) < 8 or (order := _BYTE_ORDERS.get(exif[:4])) is None:
            return None
        at = struct.unpack_from(f"{order}I", exif, 4)[0] + 2
        if at > len(exif):
            return None
        end = at + _ENTRY_BYTES * struct.unpack_from(f"{order}H", exif, at - 2)[0]
        if end > len(exif):
            return None
        for tag, kind, count, value in struct.iter_unpack(f"{order}HHII", exif[at:end]):
            size = _TYPE_BYTES.get(kind, 0) * count
            if (size > 4 and value + size > len(exif)) or (tag == EXIF_TAG and (kind, count) != (_SHORT, 1)):
                return None
            if tag == EXIF_TAG:
                found.append(value & 0xFFFF if order == "<" else value >> 16)
    if not found:
        return None if b"tiff:Orientation" in xmp else 1
    return found[0] if len(found) == 1 else None


_PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
_IHDR = struct.Struct(">IIBBHBI").unpack_from
_CHUNK_START = struct.Struct(">I4s").unpack_from
_AFTER_IHDR = 33
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
# The chunks that change nothing in how the pixels are read, with the lengths that they may have.
_HARMLESS = {
    b"PLTE": range(3, 769, 3),
    b"gAMA": (4,),
    b"sRGB": (1,),
    b"cHRM": (32,),
    b"pHYs": (9,),
    b"tIME": (7,),
    b"bKGD": (1, 2, 6),
    b"sBIT": (1, 2, 3, 4),
    b"tEXt": range(FIRST_BYTES),
}
# Text under another key may hold an orientation.
_HARMLESS_KEYS = (b"Software\0", b"Comment\0", b"Title\0", b"Author\0", b"date:")


def usual_png(start: bytes) -> tuple[int, int, int] | None:
    """The height, width and colour type of a still, 8-bit PNG with no transparent colour and no orientation."""
    if len(start) < _AFTER_IHDR or not start.startswith(_PNG_START):
        return None
    width, height, depth, colour_type, methods, interlace, checksum = _IHDR(start, len(_PNG_START))
    if depth != 8 or methods or interlace > 1 or checksum != crc32(start[12:29]):
        return None
    is_known = colour_type in (_GREY, _RGB, _GREY_ALPHA, _RGBA)
    at = _AFTER_IHDR
    while at + 8 <= len(start):
        length, kind = _CHUNK_START(start, at)
        if kind == b"IDAT":
            return (height, width, colour_type) if is_known and height and width else None
        chunk, at = start[at + 4 : at + 8 + length], at + 12 + length
        if length not in _HARMLESS.get(kind, ()) or crc32(chunk).to_bytes(4) != start[at - 4 : at]:
            return None
        if kind == b"tEXt" and not chunk.startswith(_HARMLESS_KEYS, 4):
            return None
        is_known |= kind == b"PLTE" and colour_type == _PALETTE
    return None
