"""Which of JPEG's coding processes a file uses, and so which decoder may be given it."""

import struct
from collections.abc import Iterable
from typing import NamedTuple

from blocks.core.types import Size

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
