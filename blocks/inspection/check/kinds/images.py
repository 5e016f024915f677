"""Images: those that cannot be decoded, the sizes and modes of the rest, and the odd ones."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import PurePath
from typing import Any

import numpy as np

from blocks.core.errors import DataError
from blocks.core.sweep import sweep
from blocks.inspection.check.findings import Chart, spread
from blocks.inspection.check.kinds.image_looks import Look, look_at
from blocks.inspection.check.subject import Subject, Survey
from blocks.inspection.check.thumbnails import thumbnail

_TINY_SIDE = 8
_THIN = 10
_SIZES_LISTED = 8
_RARE_SHARE = 0.02
_FORMATS = {".jpg": "JPEG", ".jpeg": "JPEG", ".png": "PNG", ".gif": "GIF", ".webp": "WEBP", ".bmp": "BMP"}


def inspect(subject: Subject) -> Survey:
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
    survey = Survey(subject, "Images", keys, partial(_name, subject), partial(thumbnail, subject))
    fix = 'With on_error="skip" they are left out when their batch is loaded.'
    survey.flag("fault", "cannot be decoded", errors, fix)
    if looks:
        looks = dict(sorted(looks.items()))
        _describe(survey, list(looks.values()))
        _doubt(survey, looks)
    return survey


def _describe(survey: Survey, looks: list[Look]) -> None:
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


def _doubt(survey: Survey, looks: dict[int, Look]) -> None:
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


def _name(subject: Subject, row: int) -> str:
    part, own = subject.locate(row)
    original = None if part.column.pictures.is_lazy else part.column.pictures.original(own)
    return PurePath(original).name if isinstance(original, str) else subject.where(row)
