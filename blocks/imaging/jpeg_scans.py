"""Takes a flawed JPEG apart, so that it can be put together again without its harmless flaws.

libjpeg reports only its first warning, so a harmless flaw would hide any damage that follows it.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import BinaryIO, Self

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
