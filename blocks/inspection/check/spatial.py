"""Masks, boxes and points."""

import threading
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.errors import counted
from blocks.core.sweep import sweep
from blocks.core.types import Array, Size
from blocks.fields.spatial import image_column
from blocks.inspection.check.arrays import gathered, sample
from blocks.inspection.check.classes import survey_of_lists
from blocks.inspection.check.findings import Chart, spread
from blocks.inspection.check.subject import UNREAD, Subject, Survey, key_of, keys_of
from blocks.inspection.check.thumbnails import colour, opened, thumbnail

if TYPE_CHECKING:
    from PIL.Image import Image


def inspect_masks(subject: Subject) -> Survey:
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
    survey = Survey(subject, keys, None, partial(thumbnail, subject), overlay)
    survey.flag("fault", "have no mask that can be read", errors, "Replace or remove them.")
    survey.flag("note", "have a mask with one value only", flat, "Check that they were annotated.")
    codes, ignored = subject.encoder.vocabulary, subject.encoder.ignore_index
    ids = sorted({value for value, _ in pixels})
    names = [
        f"{each} (ignored)" if each == ignored else f"{each} {codes[each] if codes else ''}".strip()
        for each in ids
    ]
    series = {split: [pixels[each, split] for each in ids] for split in subject.split_names}
    survey.facts["Classes present"] = str(len(set(ids) - {ignored}))
    survey.charts.append(Chart("Pixels per class id", names, series))
    return survey


def inspect_points(subject: Subject) -> Survey:
    sizes = _image_sizes(subject)
    outside, missing = {}, 0
    for row, points in enumerate(gathered(subject)):
        missing += int(np.isnan(points[:, 0]).sum())
        limits = 1 if subject.column.relative else sizes[row, ::-1]
        if count := int(((points < 0) | (points > limits)).any(axis=1).sum()):
            outside[row] = counted(count, "point")
    survey = Survey(
        subject, keys_of(gathered(subject)), None, partial(thumbnail, subject), partial(_draw_points, subject)
    )
    survey.facts |= {"Points per image": str(len(sample(subject, 0))), "Missing points": str(missing)}
    fix = "They are kept. If most rows are listed, check that points are (x, y) on the upright image."
    survey.flag("note", "have points outside their image", outside, fix)
    return survey


def inspect_boxes(subject: Subject) -> Survey:
    counts = subject.joined(lambda part: np.diff(part.column.bounds))
    boxes = np.split(subject.joined(lambda part: part.column.checked.boxes), counts.cumsum()[:-1])
    survey = Survey(
        subject,
        keys_of("".join(sorted(box.tobytes().hex() for box in own)) for own in boxes),
        lambda row: counted(counts[row], "box", "boxes"),
        partial(thumbnail, subject),
        partial(_draw_boxes, subject),
        facts={"Boxes": str(counts.sum()), "Boxes per image": spread(counts)},
        charts=[Chart.histogram("Boxes per image", counts, "images")],
    )
    empty = dict.fromkeys(np.flatnonzero(counts == 0).tolist(), "")
    survey.flag(
        "note", "have no box", empty, "They are loaded as background. Check that they were annotated."
    )
    extra = {row: len(own) - len({box.tobytes() for box in own}) for row, own in enumerate(boxes)}
    twice = {row: counted(count, "repeat") for row, count in extra.items() if count}
    survey.flag(
        "note", "have the same box twice", twice, "A detector finds each object once. Remove the repeats."
    )
    return survey


def inspect_box_labels(subject: Subject) -> Survey:
    counts = subject.joined(lambda part: np.diff(part.column.bounds))
    return survey_of_lists(subject, subject.joined(lambda part: part.column.ids), counts, "object")


def _mask(subject: Subject, row: int) -> Array:
    part, own = subject.locate(row)
    source, header = opened(part.column, own)
    mask: Array = part.column.decoder.decode(source, header, header.size)[..., 0]
    return mask


def _pixels_by_id(mask: Array) -> dict[int, int]:
    low = int(mask.min())
    counts = np.bincount(mask.ravel().astype(np.intp) - low)
    return {place + low: int(counts[place]) for place in np.flatnonzero(counts).tolist()}


def _image_sizes(subject: Subject) -> Array:
    """Infinite where an image's header has not been read."""
    headers = subject.chained(lambda part: image_column(part.cells).pictures.headers)
    return np.array([(np.inf, np.inf) if header is None else header.size for header in headers])


def _tint(image: "Image", mask: Array, ignored: int | None) -> None:
    """Class 0 is left as it is, being the background more often than not."""
    from PIL import Image

    small = np.asarray(Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST))
    ids, places = np.unique(small, return_inverse=True)
    palette = np.array(
        [(255, 255, 255) if each == ignored else colour(each) for each in ids.tolist()], np.uint8
    )
    image.paste(Image.blend(image, Image.fromarray(palette[places]), 0.45), mask=Image.fromarray(small != 0))


def _on_thumbnail(subject: Subject, row: int, image: "Image", size: Size) -> Any:
    """A row's points, or its boxes' corners, in the pixels of `image`."""
    scale = np.divide(image.size, 1 if subject.column.relative else size[::-1])
    return sample(subject, row).reshape(-1, 2) * scale


def _draw_points(subject: Subject, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    points = _on_thumbnail(subject, row, image, size)
    for point in points[(np.abs(points) <= max(image.size)).all(axis=1)].tolist():
        ImageDraw.Draw(image).circle(point, 1, colour(1))


def _draw_boxes(subject: Subject, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    for box in _on_thumbnail(subject, row, image, size).reshape(-1, 4).tolist():
        if any(box):
            ImageDraw.Draw(image).rectangle(box, outline=colour(3), width=2)
