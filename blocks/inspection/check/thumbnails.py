"""Small pictures for a page, decoded only when the page is made."""

import base64
import colorsys
import io
from collections.abc import Sequence
from functools import partial

import numpy as np

from blocks.core.spec import IMAGE
from blocks.fields.picture_column import PictureColumn
from blocks.fields.spatial import image_column
from blocks.imaging.header import Header
from blocks.imaging.source import Source, fault
from blocks.inspection.check.findings import Colour, Thumbnail
from blocks.inspection.check.subject import Overlay, Subject

_SIDE = 240
_GOLDEN_TURN = 0.381966


def thumbnail(subject: Subject, row: int, overlays: Sequence[Overlay]) -> Thumbnail:
    """A row's image, or for a target the image that it belongs to."""
    return partial(_data_url, subject, row, overlays)


def opened(column: PictureColumn, row: int) -> tuple[Source, Header]:
    """One picture that the column can decode, and its header."""
    header = column.pictures.headers[row]
    source, header = column.pictures.open(row) if header is None else (column.pictures.source(row), header)
    if objection := column.decoder.objection(header):
        raise fault(source, objection)
    return source, header


def colour(number: int) -> Colour:
    """Neighbouring numbers get hues that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.85, 1))


def _data_url(subject: Subject, row: int, overlays: Sequence[Overlay]) -> str:
    from PIL import Image

    part, own = subject.locate(row)
    column = part.column if part.encoder.specs[0].kind == IMAGE else image_column(part.cells)
    try:
        source, header = opened(column, own)
        scale = min(_SIDE / max(header.size), 1)
        height, width = (max(round(side * scale), 1) for side in header.size)
        pixels = column.decoder.decode(source, header, (height, width))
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
