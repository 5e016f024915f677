"""Images: those that cannot be decoded, the sizes and modes of the rest, and the odd ones."""

import io
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
import simplejpeg

from blocks.api.findings import BlockData, BlockReport, Chart, key_of, spread
from blocks.core.errors import DataError
from blocks.core.threads import sweep
from blocks.core.types import Array, Size
from blocks.io.blob import Blob
from blocks.kinds.vision.drawing import thumbnail
from blocks.kinds.vision.imaging.decode import white_of
from blocks.kinds.vision.imaging.header import Header, open_with_pillow
from blocks.kinds.vision.imaging.jpeg import decode_usual_jpeg, require_scalable
from blocks.kinds.vision.imaging.kernels import EXIF_TAG
from blocks.kinds.vision.imaging.source import blaming
from blocks.kinds.vision.pictures import PictureColumn

_COLOURS = {1: "grey", 3: "RGB"}


class ImageInfo(NamedTuple):
    size: Size
    format: str
    mode: str
    orientation: object
    """The EXIF value as it is stored."""
    is_flat: bool
    suffix: str = ""
    complaint: str = ""
    """What libjpeg says of data that it could decode all the same."""


def _examine(column: PictureColumn, row: int) -> tuple[int, ImageInfo]:
    """The key that an image shares with its copies, and what it is. Raises what loading it would."""
    picture, header = column.load(row)

    def is_flat() -> bool:
        return _is_flat(column.decoder.decode(picture, header, header.size))

    if not isinstance(picture, Blob):
        stored_mode = "" if isinstance(picture, np.ndarray) else picture.mode
        info = ImageInfo(header.size, "in memory", _mode(header, stored_mode), header.orientation, is_flat())
        pixels = picture if isinstance(picture, np.ndarray) or stored_mode != "P" else picture.convert("RGBA")
        return key_of(np.ascontiguousarray(pixels)), info
    with blaming(picture):
        data = picture.read()
    small, complaint = _glance(data, header) if header.codec == "jpeg" else (None, "")
    flat = (small is None or _is_flat(small)) and is_flat()
    format, stored_mode, orientation = _stored(picture, data, header)
    return key_of(data), ImageInfo(
        header.size, format, _mode(header, stored_mode), orientation, flat, picture.suffix, complaint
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


def _is_flat(pixels: Array) -> bool:
    return bool((pixels[-1, -1] == pixels[0, 0]).all() and (pixels == pixels[0, 0]).all())


def _stored(file: Blob, data: bytes, header: Header) -> tuple[str, str, object]:
    """The format, Pillow's mode and the EXIF orientation, which a header has no use for or has tidied."""
    if header.codec.startswith("tiff"):
        return "TIFF", "", header.orientation
    if header.codec == "dicom":
        return "DICOM", "", header.orientation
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


def survey_images(data: BlockData) -> BlockReport:
    keys = np.zeros(len(data), np.uint64)
    infos: dict[int, ImageInfo] = {}
    alike: dict[ImageInfo, ImageInfo] = {}
    errors: dict[int, str] = {}

    def read(row: int) -> None:
        part, own = data.locate(row)
        try:
            keys[row], info = _examine(part.column, own)
            infos[row] = alike.setdefault(info, info)
        except Exception as error:
            errors[row] = str(error) if isinstance(error, DataError) else f"{type(error).__name__}: {error}"

    sweep(read, len(data), workers=data.workers, label="Decoding images")
    report = BlockReport(data, "Images", keys, partial(_name, data), partial(thumbnail, data))
    fix = 'With on_error="skip" they are left out when their batch is loaded.'
    report.flag("fault", "cannot be decoded", errors, fix)
    if infos:
        infos = dict(sorted(infos.items()))
        _describe(report, list(infos.values()))
        _doubt(report, infos)
    return report


def _describe(report: BlockReport, infos: list[ImageInfo]) -> None:
    heights, widths = np.array([info.size for info in infos]).T
    sizes = Chart.of(
        "Sizes (width x height)", (f"{info.size[1]} x {info.size[0]}" for info in infos), "images"
    )
    if len(sizes.labels) > 1:
        report.facts |= {"Width": spread(widths), "Height": spread(heights)}
    if (megapixels := heights * widths / 1e6).max() >= 1:
        report.facts["Megapixels"] = spread(megapixels.round(1))
    is_few = len(sizes.labels) <= _SIZES_LISTED
    report.show(
        sizes if is_few else Chart.histogram("Longer side, in pixels", np.maximum(heights, widths), "images")
    )
    report.show(Chart.of("Modes", (info.mode for info in infos), "images"))
    report.show(Chart.of("File types", (info.suffix or info.format for info in infos), "images"))
    if turned := sum(info.orientation in range(2, 9) for info in infos):
        report.facts["Turned or mirrored by EXIF"] = str(turned)


def _doubt(report: BlockReport, infos: dict[int, ImageInfo]) -> None:
    formats = Counter(info.format for info in infos.values())

    def note(problem: str, fix: str, detail: Callable[[ImageInfo], str | bool]) -> None:
        report.flag(
            "note", problem, {row: str(text) for row, info in infos.items() if (text := detail(info))}, fix
        )

    note(
        "are tiny, or very thin",
        "Resizing leaves little of such an image. Check that they belong to the set.",
        lambda info: _is_odd_size(*sorted(info.size)) and f"{info.size[1]} x {info.size[0]}",
    )
    note(
        "are one flat colour",
        "Check that they are not failed downloads or exports.",
        lambda info: info.is_flat and min(info.size) >= _TINY_SIDE and "every pixel is the same",
    )
    note(
        "have pixel data left over when the picture is full",
        "They load. Some cameras write such files, but so does damage: look at them.",
        lambda info: info.complaint,
    )
    note(
        "have a format that is rare in this set",
        "They load. In a downloaded set, such a file is often a web site's placeholder.",
        lambda info: formats[info.format] < _RARE_SHARE * len(infos) and info.format,
    )
    note(
        "have the file extension of another format",
        "They load, because the contents decide. Other programs may refuse them.",
        lambda info: _FORMATS.get(info.suffix, info.format) != info.format and f"holds {info.format}",
    )
    note(
        "have an EXIF orientation outside 1 to 8",
        "They are loaded as they are stored, as viewers show them.",
        lambda info: info.orientation not in range(1, 9) and f"orientation {info.orientation}",
    )


def _is_odd_size(shorter: int, longer: int) -> bool:
    return shorter < _TINY_SIDE or longer > _THIN * shorter


def _name(data: BlockData, row: int) -> str:
    part, own = data.locate(row)
    return PurePath(part.column.pictures.name(own)).name or data.where(row)
