"""Files of several pictures: which ones count, and which one is read."""

import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from blocks.core.errors import counted
from blocks.imaging.source import Source, fault

if TYPE_CHECKING:
    from PIL.Image import Image
    from tifffile import TiffFile

Frame: TypeAlias = int | Literal["first"] | None
"""A block's `frame`. "first" is what a saved pipeline without that field means: the first of several."""

FRAME_FIX = (
    "To read one of them, give its block frame=, such as ImageBlock(frame=0), which a factory takes as "
    "img_cls=."
)
_APP2, _MPF, _MP_ENTRIES, _MULTI_FRAME = 0xE2, b"MPF\0", 0xB002, 2


def chosen_frame(source: Source, places: Iterable[int], frame: Frame) -> int | None:
    """Which of the pictures at `places` in a file is read; `None` where that is the first in the file."""
    number = frame if isinstance(frame, int) else 0
    found = list(islice(places, 2 if frame is None else number + 1))
    if len(found) > number + 1:
        raise fault(source, f"holds several pictures, as pages or frames. {FRAME_FIX}")
    if number >= len(found):
        raise fault(
            source, f"has no frame={number}: it holds {counted(len(found), 'picture')}, counted from 0."
        )
    return found[number] or None


def pillow_frames(image: "Image") -> Iterator[int]:
    # Counting reads through a GIF, which is not needed where its first frame was asked for.
    yield 0
    # Pillow's frames of a Photoshop file are its layers, and the picture that it opens shows them all.
    if image.format != "PSD":
        yield from range(1, getattr(image, "n_frames", 1))


def jpeg_frames(segments: Iterable[tuple[int, bytes]]) -> range:
    """The views of a stereo or panoramic MPO. What else a camera appends is a preview, a depth map or the like."""
    views = 0
    for marker, body in segments:
        if marker == _APP2 and body.startswith(_MPF):
            # Viewers show the first picture of a file whose index is damaged.
            with suppress(struct.error):
                views += sum(kind >> 16 & 0xFF == _MULTI_FRAME for kind in _mp_kinds(body[len(_MPF) :]))
    return range(max(views, 1))


def _mp_kinds(index: bytes) -> Iterator[int]:
    """The attributes of each picture in an MPO's index, which is laid out as a TIFF directory."""
    order = "<" if index.startswith(b"II") else ">"
    (start,) = struct.unpack_from(f"{order}I", index, 4)
    (count,) = struct.unpack_from(f"{order}H", index, start)
    for field in range(count):
        tag, _, length, offset = struct.unpack_from(f"{order}HHII", index, start + 2 + 12 * field)
        if tag == _MP_ENTRIES:
            yield from (
                kind for (kind,) in struct.iter_unpack(f"{order}I12x", index[offset : offset + length])
            )
            return


def tiff_frames(source: Source, tiff: "TiffFile") -> Iterator[int]:
    """The pages that are pictures of their own."""
    main = None
    for place, page in enumerate(_pages(tiff)):
        if not is_preview(page, main):
            main = main or page
            yield place
    if main is None:
        if tiff.pages.first.subifds:
            raise fault(
                source,
                "shows only a preview, and keeps its picture apart, as a camera's raw file does. Convert it, "
                "or pass reader= to its block.",
            )
        yield 0


def _pages(tiff: "TiffFile") -> Iterator[Any]:
    """Some writers leave junk where the last page should say that none follows."""
    from tifffile import TiffFileError

    page, offsets = tiff.pages.first, set()
    with suppress(IndexError, TiffFileError):
        while page.offset not in offsets:
            offsets.add(page.offset)
            yield page
            page = tiff.pages[len(offsets)].aspage()


def is_preview(page: Any, main: Any) -> bool:
    """Whether a TIFF page is a thumbnail, a pyramid's level or the transparency of the page `main`."""
    if page.is_reduced or page.is_mask:
        return True
    if main is None:
        return False
    # Slide scanners and Pillow do not mark theirs. Either side may have been rounded.
    (short, long), (main_short, main_long) = (
        sorted((each.imagelength, each.imagewidth)) for each in (page, main)
    )
    return bool(long <= (main_long + 1) // 2 < main_long and abs(short - long * main_short / main_long) <= 2)
