"""Masks: the pixels of each class, and their tint on a thumbnail."""

import threading
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.sweep import sweep
from blocks.core.types import Array, Size
from blocks.inspection.check.findings import Chart, Colour
from blocks.inspection.check.subject import UNREAD, Subject, Survey, key_of
from blocks.inspection.check.thumbnails import colour, opened, thumbnail

if TYPE_CHECKING:
    from PIL.Image import Image

_WHITE = (255, 255, 255)


def inspect(subject: Subject) -> Survey:
    keys, pixels, lock = np.zeros(len(subject), np.uint64), Counter[tuple[int, str]](), threading.Lock()
    errors: dict[int, str] = {}
    flat: dict[int, str] = {}

    def read(row: int) -> None:
        try:
            mask = _mask(subject, row)
        except Exception as error:
            errors[row] = str(error)
            return
        keys[row], counts = key_of(mask.tobytes()), _pixels_by_id(mask)
        if len(counts) == 1:
            flat[row] = f"every pixel is {mask.flat[0]:g}"
        with lock:
            pixels.update({(value, subject.splits[row]): count for value, count in counts.items()})

    def overlay(row: int, image: "Image", size: Size) -> None:
        if keys[row] != UNREAD:
            _tint(image, _mask(subject, row), subject.encoder.ignore_index)

    sweep(read, len(subject), workers=subject.workers, label="Counting mask pixels")
    survey = Survey(subject, "Masks", keys, None, partial(thumbnail, subject), overlay)
    survey.flag("fault", "have no mask that can be read", errors, "Replace or remove them.")
    survey.flag("note", "have a mask with one value only", flat, "Check that they were annotated.")
    codes, ignored = subject.encoder.vocabulary, subject.encoder.ignore_index
    ids = sorted({value for value, _ in pixels})
    names = [
        f"{each} (ignored)" if each == ignored else f"{each} {codes[each] if codes else ''}".strip()
        for each in ids
    ]
    series = {split: [pixels[each, split] for each in ids] for split in subject.by_split}
    survey.facts["Classes present"] = str(len(set(ids) - {ignored}))
    survey.legend = {name: _colour(each, ignored) for each, name in zip(ids, names, strict=True) if each}
    survey.charts.append(Chart("Pixels per class id", names, series))
    return survey


def _mask(subject: Subject, row: int) -> Array:
    part, own = subject.locate(row)
    source, header = opened(part.column, own)
    mask: Array = part.column.decoder.decode(source, header, header.size)[..., 0]
    return mask


def _pixels_by_id(mask: Array) -> dict[int, int]:
    low = int(mask.min())
    counts = np.bincount(mask.ravel().astype(np.intp) - low)
    return {place + low: int(counts[place]) for place in np.flatnonzero(counts).tolist()}


def _colour(value: int, ignored: int | None) -> Colour:
    return _WHITE if value == ignored else colour(value)


def _tint(image: "Image", mask: Array, ignored: int | None) -> None:
    """Class 0 is left as it is, being the background more often than not."""
    from PIL import Image

    small = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    ids, places = np.unique(small, return_inverse=True)
    palette = np.array([_colour(each, ignored) for each in ids.tolist()], np.uint8)
    image.paste(Image.blend(image, Image.fromarray(palette[places]), 0.45), mask=Image.fromarray(small != 0))
