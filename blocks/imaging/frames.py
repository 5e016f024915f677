"""Files of several pictures: which ones count, and which one is read."""

from collections.abc import Iterable, Iterator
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


def chosen_frame(source: Source, places: Iterable[int], frame: Frame) -> int | None:
    """Which of the pictures at `places` in a file is read; `None` where that is its first and only one."""
    number = frame if isinstance(frame, int) else 0
    found = list(islice(places, number + 2))
    if frame is None and len(found) > 1:
        raise fault(source, f"holds several pictures, as pages or frames. {FRAME_FIX}")
    if number >= len(found):
        raise fault(
            source, f"has no frame={number}: it holds {counted(len(found), 'picture')}, counted from 0."
        )
    return None if found == [0] else found[number]


def pillow_frames(image: "Image") -> range:
    # Pillow's frames of a Photoshop file are its layers, and the picture that it opens shows them all.
    return range(1 if image.format == "PSD" else getattr(image, "n_frames", 1))


def tiff_frames(source: Source, tiff: "TiffFile") -> Iterator[int]:
    """The pages that are pictures of their own."""
    if not (tiff.pages.is_multipage or tiff.pages.first.subifds):
        yield 0
        return
    main = None
    for place, each in enumerate(tiff.pages):
        page = each.aspage()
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
    return long <= (main_long + 1) // 2 < main_long and abs(short - long * main_short / main_long) <= 2
