"""Images: each is decoded once, small, and only a few facts about it are kept."""

import io
import os
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from blocks.core.errors import DataError
from blocks.core.sweep import sweep
from blocks.core.types import Size
from blocks.imaging.header import Header, open_with_pillow
from blocks.imaging.orientation import EXIF_TAG
from blocks.imaging.source import Source, contents, is_pil
from blocks.inspection.check.findings import Chart, spread
from blocks.inspection.check.subject import Subject, Survey, key_of
from blocks.inspection.check.thumbnails import opened, thumbnail

_TINY_SIDE = 8
_THIN = 10
_SIZES_LISTED = 8
_RARE_SHARE = 0.02
_COLOURS = {1: "grey", 3: "RGB"}
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".gif": "GIF", ".webp": "WEBP", ".bmp": "BMP"}


class _Look(NamedTuple):
    size: Size
    suffix: str
    format: str
    mode: str
    orientation: Any
    """The EXIF value as it is stored."""
    is_flat: bool


def inspect(subject: Subject) -> Survey:
    keys = np.zeros(len(subject), np.uint64)
    looks: dict[int, _Look] = {}
    alike: dict[_Look, _Look] = {}
    errors: dict[int, str] = {}

    def read(row: int) -> None:
        part, own = subject.locate(row)
        try:
            keys[row], look = _look(part.column, own)
            looks[row] = alike.setdefault(look, look)
        except Exception as error:
            errors[row] = str(error) if isinstance(error, DataError) else f"{type(error).__name__}: {error}"

    sweep(read, len(subject), workers=subject.workers, label="Decoding images")
    survey = Survey(subject, "Images", keys, partial(_name, subject), partial(thumbnail, subject))
    fix = 'With on_error="skip" they are left out when their batch is loaded.'
    survey.flag("fault", "cannot be decoded", errors, fix)
    if looks:
        looks = dict(sorted(looks.items()))
        _describe(survey, list(looks.values()))
        _doubt(survey, looks)
    return survey


def _look(column: Any, row: int) -> tuple[int, _Look]:
    source, header = opened(column, row)
    height, width = header.size
    # At an eighth of its size a JPEG decodes fastest, and all of its data is still read.
    eighth = max((height + 4) // 8, 1), max((width + 4) // 8, 1)
    pixels = column.decoder.decode(source, header, eighth if header.codec == "jpeg" else header.size)
    is_flat = _is_flat(pixels) and _is_flat(column.decoder.decode(source, header, header.size))
    data: Any
    if isinstance(source, str | bytes):
        data = contents(source)
        format, stored_mode, orientation = _stored(data, header)
    else:
        data = np.ascontiguousarray(source.convert("RGBA") if _has_palette(source) else source)
        format, stored_mode, orientation = "in memory", getattr(source, "mode", ""), header.orientation
    suffix = os.path.splitext(source)[1].lower() if isinstance(source, str) else ""  # noqa: PTH122  For speed.
    return key_of(data), _Look(header.size, suffix, format, _mode(header, stored_mode), orientation, is_flat)


def _has_palette(source: Source) -> bool:
    return is_pil(source) and source.mode == "P"


def _is_flat(pixels: Any) -> bool:
    return bool((pixels[-1, -1] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all())


def _stored(data: bytes, header: Header) -> tuple[str, str, Any]:
    """The format, Pillow's mode and the EXIF orientation, which a header has no use for or has tidied."""
    if header.codec.startswith("tiff"):
        return "TIFF", "", header.orientation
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
    bits = 1 if header.dtype == "bool" else (255 // header.grey_step).bit_length()
    depth = f"{bits}-bit" if header.dtype in ("uint8", "bool") else header.dtype.replace("uint16", "16-bit")
    kind = {"P": "palette", "CMYK": "CMYK"}.get(stored_mode, f"{depth} {colours}")
    return f"{kind} with alpha" if header.has_alpha else kind


def _describe(survey: Survey, looks: list[_Look]) -> None:
    heights, widths = np.array([look.size for look in looks]).T
    sizes = Chart.of(
        "Sizes (width x height)", (f"{look.size[1]} x {look.size[0]}" for look in looks), "images"
    )
    if len(sizes.labels) > 1:
        survey.facts |= {"Width": spread(widths), "Height": spread(heights)}
    if (megapixels := heights * widths / 1e6).max() >= 1:
        survey.facts["Megapixels"] = spread(megapixels.round(1))
    is_few = len(sizes.labels) <= _SIZES_LISTED
    survey.show(
        sizes if is_few else Chart.histogram("Longer side, in pixels", np.maximum(heights, widths), "images")
    )
    survey.show(Chart.of("Modes", (look.mode for look in looks), "images"))
    survey.show(Chart.of("File types", (look.suffix or look.format for look in looks), "images"))
    if turned := sum(look.orientation in range(2, 9) for look in looks):
        survey.facts["Turned or mirrored by EXIF"] = str(turned)


def _doubt(survey: Survey, looks: dict[int, _Look]) -> None:
    formats = Counter(look.format for look in looks.values())

    def note(problem: str, fix: str, detail: Callable[[_Look], Any]) -> None:
        survey.flag(
            "note", problem, {row: text for row, look in looks.items() if (text := detail(look))}, fix
        )

    note(
        "are tiny, or very thin",
        "Resizing leaves little of such an image. Check that they belong to the set.",
        lambda look: _is_odd_size(*sorted(look.size)) and f"{look.size[1]} x {look.size[0]}",
    )
    note(
        "are one flat colour",
        "Check that they are not failed downloads or exports.",
        lambda look: look.is_flat and min(look.size) >= _TINY_SIDE and "every pixel is the same",
    )
    note(
        "have a format that is rare in this set",
        "They load. In a downloaded set, such a file is often a web site's placeholder.",
        lambda look: formats[look.format] < _RARE_SHARE * len(looks) and look.format,
    )
    note(
        "have the file extension of another format",
        "They load, because the contents decide. Other programs may refuse them.",
        lambda look: _FORMATS.get(look.suffix, look.format) != look.format and f"holds {look.format}",
    )
    note(
        "have an EXIF orientation outside 1 to 8",
        "They are loaded as they are stored, as viewers show them.",
        lambda look: look.orientation not in range(1, 9) and f"orientation {look.orientation}",
    )


def _is_odd_size(shorter: int, longer: int) -> bool:
    return shorter < _TINY_SIDE or longer > _THIN * shorter


def _name(subject: Subject, row: int) -> str:
    part, own = subject.locate(row)
    original = None if part.column.pictures.is_lazy else part.column.pictures.original(own)
    return PurePath(original).name if isinstance(original, str) else subject.where(row)
