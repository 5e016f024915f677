"""Reads all of one image, and keeps a few facts about it."""

import io
import os
import re
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from blocks.core.types import Array, Size
from blocks.fields.picture_column import PictureColumn
from blocks.imaging.convert import white_of
from blocks.imaging.header import Header, open_with_pillow
from blocks.imaging.jpeg import decode_usual_jpeg, require_scalable
from blocks.imaging.orientation import EXIF_TAG
from blocks.imaging.source import blaming, contents, is_pil
from blocks.inspection.check.subject import key_of
from blocks.inspection.check.thumbnails import opened

_COLOURS = {1: "grey", 3: "RGB"}


class Look(NamedTuple):
    size: Size
    format: str
    mode: str
    orientation: Any
    """The EXIF value as it is stored."""
    is_flat: bool
    suffix: str = ""
    complaint: str = ""
    """What libjpeg says of data that it could decode all the same."""


def look_at(column: PictureColumn, row: int) -> tuple[int, Look]:
    """The key that an image shares with its copies, and its look. Raises what loading it would."""
    source, header = opened(column, row)

    def is_flat() -> bool:
        return _is_flat(column.decoder.decode(source, header, header.size))

    if not isinstance(source, str | bytes):
        stored_mode = source.mode if is_pil(source) else ""
        look = Look(header.size, "in memory", _mode(header, stored_mode), header.orientation, is_flat())
        return key_of(np.ascontiguousarray(source.convert("RGBA") if stored_mode == "P" else source)), look
    with blaming(source):
        data = contents(source)
    small, complaint = _glance(data, header) if header.codec == "jpeg" else (None, "")
    flat = (small is None or _is_flat(small)) and is_flat()
    format, stored_mode, orientation = _stored(data, header)
    suffix = os.path.splitext(source)[1].lower() if isinstance(source, str) else ""  # noqa: PTH122  For speed.
    return key_of(data), Look(
        header.size, format, _mode(header, stored_mode), orientation, flat, suffix, complaint
    )


def _glance(jpeg: bytes, header: Header) -> tuple[Array | None, str]:
    """A flawless JPEG at an eighth of its size, which is fastest and still reads all of its data."""
    if (small := decode_usual_jpeg(jpeg, header.stored_size, 8)) is not None:
        return small, ""
    try:
        require_scalable(jpeg)
        return simplejpeg.decode_jpeg(jpeg, min_height=1, min_width=1, strict=True), ""
    except ValueError as error:
        # Only left-over pixel data is a sign of damage. Cameras leave stray bytes in the header.
        return None, str(error) if re.search("before marker 0xd[0-79]", str(error)) else ""


def _is_flat(pixels: Any) -> bool:
    return bool((pixels[-1, -1] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all())


def _stored(data: bytes, header: Header) -> tuple[str, str, Any]:
    """The format, Pillow's mode and the EXIF orientation, which a header has no use for or has tidied."""
    if header.codec.startswith("tiff"):
        return "TIFF", "", header.orientation
    if header.codec == "rare jpeg":
        return "JPEG", "", header.orientation
    # Pillow takes longer to open a small picture than the decoder takes to read it.
    if header.codec == "spng" and b"eXIf" not in data:
        return "PNG", "", header.orientation
    if header.codec == "jpeg" and b"Exif" not in data and _has_plain_colours(data):
        return "JPEG", "", header.orientation
    image = open_with_pillow(data, io.BytesIO(data))
    try:
        tag = image.getexif().get(EXIF_TAG, 1) if "exif" in image.info else header.orientation
    except Exception:
        # The pixels are sound, and are loaded as they are stored.
        tag = "unreadable"
    return str(image.format).replace("MPO", "JPEG"), image.mode, tag


def _has_plain_colours(jpeg: bytes) -> bool:
    try:
        return simplejpeg.decode_jpeg_header(jpeg)[2] not in ("CMYK", "YCCK")
    except (ValueError, KeyError):
        return False


def _mode(header: Header, stored_mode: str) -> str:
    colours = _COLOURS.get(header.channels - header.has_alpha, f"{header.channels} channels")
    bits = white_of(header.dtype, header.levels).bit_length()
    depth = f"{bits}-bit" if header.dtype in ("bool", "uint8", "uint16") else header.dtype
    kind = {"P": "palette", "CMYK": "CMYK"}.get(stored_mode, f"{depth} {colours}")
    return f"{kind} with alpha" if header.has_alpha else kind
