"""Images: those that cannot be decoded, the sizes and modes of the rest, and the odd ones."""

import base64
import colorsys
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from blocks.api.findings import BlockData, BlockReport, Chart, Colour, Overlay, Thumbnail, key_of, spread
from blocks.core.errors import DataError
from blocks.core.spec import IMAGE
from blocks.core.threads import sweep
from blocks.core.types import Array, Size
from blocks.io.blob import Blob
from blocks.kinds.vision.imaging.codecs import white_of
from blocks.kinds.vision.imaging.header import Header, open_with_pillow
from blocks.kinds.vision.imaging.jpeg import decode_usual_jpeg, require_scalable
from blocks.kinds.vision.imaging.kernels import EXIF_TAG
from blocks.kinds.vision.imaging.source import Picture, blaming, fault
from blocks.kinds.vision.pictures import PictureColumn
from blocks.kinds.vision.spatial import image_column

_SIDE = 240
_GOLDEN_TURN = 0.381966


def thumbnail(subject: BlockData, row: int, overlays: Sequence[Overlay]) -> Thumbnail:
    """A row's image, or for a target the image that it belongs to."""
    return partial(_data_url, subject, row, overlays)


def opened(column: PictureColumn, row: int) -> tuple[Picture, Header]:
    """One picture that the column can decode, and its header."""
    picture, header = column.pictures.open(row)
    if objection := column.decoder.objection(header):
        raise fault(picture, objection)
    return picture, header


def colour(number: int) -> Colour:
    """Neighbouring numbers get hues that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.85, 1))


def _data_url(subject: BlockData, row: int, overlays: Sequence[Overlay]) -> str:
    from PIL import Image

    part, own = subject.locate(row)
    column = part.column if part.encoder.specs[0].kind == IMAGE else image_column(part.cells)
    try:
        picture, header = opened(column, own)
        scale = min(_SIDE / max(header.size), 1)
        height, width = (max(round(side * scale), 1) for side in header.size)
        pixels = column.decoder.decode(picture, header, (height, width))
    except Exception:
        # The report lists the row among its faults.
        return ""
    if pixels.dtype != np.uint8:
        low, high = min(pixels.min(), 0), max(pixels.max(), 1)
        pixels = np.rint((pixels - low) / (high - low) * 255).astype(np.uint8)
    image = Image.fromarray(np.ascontiguousarray(pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0] * 3]))
    for overlay in overlays:
        overlay(row, image, header.size)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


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
    picture, header = opened(column, row)

    def is_flat() -> bool:
        return _is_flat(column.decoder.decode(picture, header, header.size))

    if not isinstance(picture, Blob):
        stored_mode = "" if isinstance(picture, np.ndarray) else picture.mode
        look = Look(header.size, "in memory", _mode(header, stored_mode), header.orientation, is_flat())
        pixels = picture if isinstance(picture, np.ndarray) or stored_mode != "P" else picture.convert("RGBA")
        return key_of(np.ascontiguousarray(pixels)), look
    with blaming(picture):
        data = picture.read()
    small, complaint = _glance(data, header) if header.codec == "jpeg" else (None, "")
    flat = (small is None or _is_flat(small)) and is_flat()
    format, stored_mode, orientation = _stored(picture, data, header)
    suffix = os.path.splitext(picture.name)[1].lower()  # noqa: PTH122  For speed.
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


def _stored(file: Blob, data: bytes, header: Header) -> tuple[str, str, Any]:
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
    image = open_with_pillow(file, io.BytesIO(data))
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


_TINY_SIDE = 8
_THIN = 10
_SIZES_LISTED = 8
_RARE_SHARE = 0.02
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".gif": "GIF", ".webp": "WEBP", ".bmp": "BMP"}


def inspect(subject: BlockData) -> BlockReport:
    keys = np.zeros(len(subject), np.uint64)
    looks: dict[int, Look] = {}
    alike: dict[Look, Look] = {}
    errors: dict[int, str] = {}

    def read(row: int) -> None:
        part, own = subject.locate(row)
        try:
            keys[row], look = look_at(part.column, own)
            looks[row] = alike.setdefault(look, look)
        except Exception as error:
            errors[row] = str(error) if isinstance(error, DataError) else f"{type(error).__name__}: {error}"

    sweep(read, len(subject), workers=subject.workers, label="Decoding images")
    survey = BlockReport(subject, "Images", keys, partial(_name, subject), partial(thumbnail, subject))
    fix = 'With on_error="skip" they are left out when their batch is loaded.'
    survey.flag("fault", "cannot be decoded", errors, fix)
    if looks:
        looks = dict(sorted(looks.items()))
        _describe(survey, list(looks.values()))
        _doubt(survey, looks)
    return survey


def _describe(survey: BlockReport, looks: list[Look]) -> None:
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


def _doubt(survey: BlockReport, looks: dict[int, Look]) -> None:
    formats = Counter(look.format for look in looks.values())

    def note(problem: str, fix: str, detail: Callable[[Look], Any]) -> None:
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
        "have pixel data left over when the picture is full",
        "They load. Some cameras write such files, but so does damage: look at them.",
        lambda look: look.complaint,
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


def _name(subject: BlockData, row: int) -> str:
    part, own = subject.locate(row)
    return PurePath(part.column.pictures.name(own)).name or subject.where(row)
