"""Points and boxes."""

import threading
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.api.array_checks import gathered, sample
from blocks.api.findings import UNREAD, BlockData, BlockReport, Chart, Colour, key_of, keys_of, spread
from blocks.core.errors import counted
from blocks.core.threads import sweep
from blocks.core.types import Array, Size
from blocks.kinds.labels.checks import survey_of_lists
from blocks.kinds.vision.boxes import BoxColumn
from blocks.kinds.vision.checks.images import colour, opened, thumbnail
from blocks.kinds.vision.spatial import image_column

if TYPE_CHECKING:
    from PIL.Image import Image


_WHITE = (255, 255, 255)


def inspect(subject: BlockData) -> BlockReport:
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
    survey = BlockReport(subject, "Masks", keys, None, partial(thumbnail, subject), overlay)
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


def _mask(subject: BlockData, row: int) -> Array:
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


_SPECK_PIXELS = 2
_ROUNDING_PIXELS = 0.5


def inspect_points(subject: BlockData) -> BlockReport:
    sizes = _image_sizes(subject)
    outside, missing = {}, 0
    for row, points in enumerate(gathered(subject)):
        missing += int(np.isnan(points[:, 0]).sum())
        limits = 1 if subject.column.relative else sizes[row, ::-1]
        if count := int(((points < 0) | (points > limits)).any(axis=1).sum()):
            outside[row] = counted(count, "point") + " outside"
    survey = BlockReport(
        subject,
        "Points",
        keys_of(gathered(subject)),
        None,
        partial(thumbnail, subject),
        partial(_draw_points, subject),
    )
    survey.facts |= {"Points per image": str(len(sample(subject, 0))), "Missing points": str(missing)}
    fix = "They are kept. If most rows are listed, check that points are (x, y) on the upright image."
    survey.flag("note", "have points outside their image", outside, fix)
    return survey


def inspect_boxes(subject: BlockData) -> BlockReport:
    counts = subject.joined(lambda part: np.diff(part.column.bounds))
    corners = subject.joined(lambda part: part.column.checked.boxes)
    boxes = np.split(corners, counts.cumsum()[:-1])
    survey = BlockReport(
        subject,
        "Boxes",
        keys_of(b"".join(sorted(box.tobytes() for box in own)) for own in boxes),
        lambda row: counted(counts[row], "box", "boxes"),
        partial(thumbnail, subject),
        partial(_draw_boxes, subject, None),
        facts={"Boxes": str(counts.sum()), "Boxes per image": spread(counts)},
    )
    survey.show(Chart.histogram("Boxes per image", counts, "images"))
    empty = dict.fromkeys(np.flatnonzero(counts == 0).tolist(), "")
    survey.flag(
        "note", "have no box", empty, "They are loaded as background. Check that they were annotated."
    )
    extra = {row: len(own) - len({box.tobytes() for box in own}) for row, own in enumerate(boxes)}
    twice = {row: counted(count, "repeat") for row, count in extra.items() if count}
    fix = "A detector finds each object once. Keep one of each, with the right label."
    survey.flag("note", "have the same box twice", twice, fix)
    owners = np.repeat(np.arange(len(counts)), counts)
    _doubt_specks(survey, corners, owners)
    _note_overhang(survey, owners)
    return survey


def inspect_box_labels(subject: BlockData) -> BlockReport:
    counts = subject.joined(lambda part: np.diff(part.column.bounds))
    ids = subject.joined(lambda part: part.column.ids)
    survey = survey_of_lists(subject, ids, counts, "object")
    parts = [replace(part, column=part.cells.partner(BoxColumn)) for part in subject.parts]
    survey.overlay = partial(_draw_boxes, replace(subject, parts=parts), subject)
    survey.legend = {str(subject.encoder.vocabulary[each]): colour(each) for each in np.unique(ids).tolist()}
    return survey


def _doubt_specks(survey: BlockReport, corners: Array, owners: Array) -> None:
    sides = corners[:, 2:] - corners[:, :2]
    if survey.data.column.relative:
        sides = sides * _image_sizes(survey.data)[owners, ::-1]
    specks = np.flatnonzero(sides.max(axis=1) < _SPECK_PIXELS).tolist()
    details = {int(owners[box]): "{:.2g} x {:.2g} pixels".format(*sides[box]) for box in specks}
    fix = "It may be a slip of the mouse, or be given in fractions where the others are in pixels."
    survey.flag("note", f"have a box of under {_SPECK_PIXELS} pixels each way", details, fix)


def _note_overhang(survey: BlockReport, owners: Array) -> None:
    overhang = survey.data.joined(lambda part: part.column.checked.overhang)
    if survey.data.column.relative:
        overhang = overhang * np.tile(np.nan_to_num(_image_sizes(survey.data), posinf=0)[owners, ::-1], 2)
    most = overhang.max(axis=1)
    details = {
        int(owners[box]): f"by {most[box]:.2g} pixels" for box in np.flatnonzero(most > _ROUNDING_PIXELS)
    }
    fix = (
        "It is cut to the image. If most rows are listed, check that the annotations belong to these images."
    )
    survey.flag("note", "have a box that reaches past the edge", details, fix)


def _image_sizes(subject: BlockData) -> Array:
    """Infinite where an image's header has not been read."""
    headers = subject.chained(lambda part: image_column(part.cells).pictures.headers)
    return np.array([(np.inf, np.inf) if header is None else header.size for header in headers])


def _on_thumbnail(subject: BlockData, row: int, image: "Image", size: Size) -> Any:
    """A row's points, or its boxes' corners, in the pixels of `image`."""
    scale = np.divide(image.size, 1 if subject.column.relative else size[::-1])
    return sample(subject, row).reshape(-1, 2) * scale


def _draw_points(subject: BlockData, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    points = _on_thumbnail(subject, row, image, size)
    for point in points[(np.abs(points) <= max(image.size)).all(axis=1)].tolist():
        ImageDraw.Draw(image).circle(point, 1, colour(1))


def _draw_boxes(subject: BlockData, labels: BlockData | None, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    boxes = _on_thumbnail(subject, row, image, size).reshape(-1, 4).tolist()
    ids = [1] * len(boxes) if labels is None else sample(labels, row).tolist()
    for box, label in zip(boxes, ids, strict=True):
        if any(box):
            ImageDraw.Draw(image).rectangle(box, outline=colour(label), width=2)
