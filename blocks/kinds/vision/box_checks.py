"""A column of boxes as one flat xyxy array that lies within its images."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePath
from typing import TypeGuard

import numpy as np

from blocks.api.cells import Cells
from blocks.api.numbers import as_numpy
from blocks.core.errors import DataError, Problem, counted, excerpt, report
from blocks.core.types import Array, Floats, Ints, is_list
from blocks.formats.annotations import ImageBoxes
from blocks.kinds.vision.spatial import (
    Fault,
    Faults,
    image_column,
    image_sizes,
    refuse_fractions,
    row_values,
    size_text,
)
from blocks.kinds.vision.transforms.coordinates import has_area

FORMATS = ("xyxy", "xywh", "cxcywh")

# A hand that slips, or a tool that counts pixels from 1, pushes a box this far over the edge.
_SLACK_PIXELS = 2
_SLACK_SHARE = 0.05
# With this share of boxes inside out or flat, the rest are misread too, and skipping rows would hide it.
_MISREAD_SHARE = 0.25
_MISREAD_ROWS = 3

_CLIP = "If objects really reach past the edge, pass clip=True."
_FORMAT = 'For x, y, width, height use BBoxBlock(format="xywh"); for a centre and a size, format="cxcywh".'
_NORMALIZED = "For fractions from 0 to 1, use BBoxBlock(normalized=True)."
_AS_STORED = "Correct them: a VOC file holds two corners, and COCO and YOLO hold a width and a height."
_TO_PIXELS = "COCO and VOC files hold pixels: multiply them by each image's width and height."
_LISTED_ONCE = "List each image once in the annotations, with all of its boxes."
_GROUP_ROWS = (
    "Each row would teach that the objects of the others are background. Give an image one row with all its "
    'boxes, as table.groupby("file", as_index=False).agg(list) does for a box on each row. If every row is a '
    "whole annotation of its own, pass BBoxBlock(repeats=True)."
)
_UNREAD = Fault("have annotations that cannot be read", "Correct the files.")
_NOT_BOXES = Fault("do not hold boxes", "A row is a list of boxes, each of four numbers; [] if it has none.")
_FLAT = Fault(
    "have a box of zero area",
    "So many are no slips of the mouse. Give each its width and height; for points, use PointBlock.",
)
_NOT_FINITE = Fault("have a box with a missing or infinite number", "Remove such boxes.")
_OTHER_SIZE = Fault(
    "were annotated at another size than their image has",
    "Use the images that were annotated, or correct the annotations.",
)


@dataclass(frozen=True, eq=False)
class CheckedBoxes:
    boxes: Array
    """float32 `[total, 4]`."""
    counts: Ints
    """How many boxes each row was given."""
    kept: Array
    """Which of the given boxes are in `boxes`."""
    overhang: Array
    """For each of `boxes`, how far it reached past the left, top, right and bottom, unless `clip` allowed it."""


class _Given:
    """The boxes of all rows as they were written, end to end, and the faults that are found in them."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.faults = Faults()
        self._values = row_values(cells)
        arrays = [_as_boxes(value, row, self.faults) for row, value in enumerate(self._values)]
        self.counts = np.array([len(array) for array in arrays], np.int64)
        self.numbers = np.concatenate([np.zeros((0, 4)), *arrays])
        self.is_from_files = any(isinstance(value, ImageBoxes) for value in self._values)
        self._owners = np.repeat(np.arange(len(cells)), self.counts)
        self._sizes = _limits(cells, self._values, self.faults)

    def extents(self) -> Floats:
        """For each number, the side of the image that it runs along."""
        return np.tile(self._sizes[:, ::-1], 2)[self._owners]

    def flag(self, is_bad: Array, fault: Fault) -> list[int]:
        """Give `fault` to the rows with a bad box, and return the first such box of each."""
        boxes = np.flatnonzero(is_bad)
        rows, first = np.unique(self._owners[boxes], return_index=True)
        examples: list[int] = boxes[first].tolist()
        for row, box in zip(rows.tolist(), examples, strict=True):
            self.faults.add(row, fault, self._describe(box))
        return examples

    def report(self, headline: str, boxes: list[int], fix: str) -> Problem:
        def locate(box: int) -> str:
            return f"{self.cells.rows.where(self._owners[box])}: {self._describe(box)}"

        return report(f"{self.cells.name}: {headline}.", boxes, fix, locate)

    def _describe(self, box: int) -> str:
        value, size = self._values[self._owners[box]], self._sizes[self._owners[box]]
        origin = f" (xyxy) in {value.origin}" if isinstance(value, ImageBoxes) else ""
        image = f", on an image of {size_text(size.astype(int))}" if np.isfinite(size).all() else ""
        return f"box [{', '.join(f'{number:g}' for number in self.numbers[box])}]{origin}{image}"


def check_boxes(cells: Cells, format: str, normalized: bool, clip: bool) -> CheckedBoxes:
    """Refuse all bad rows together. Cut boxes to their images and, with a warning, drop those of no area."""
    given = _Given(cells)
    # Boxes go to the renderer as float32, in which larger numbers are infinite.
    is_finite = (np.abs(given.numbers) < np.finfo(np.float32).max).all(axis=1)
    given.flag(~is_finite, _NOT_FINITE)
    boxes = _corners(np.where(is_finite[:, None], given.numbers, 0), format)
    if not normalized and cells.splits:
        refuse_fractions(cells, given.numbers, _TO_PIXELS if given.is_from_files else _NORMALIZED)
    _flag_inverted(given, boxes, format)
    is_flat = is_finite & (boxes[:, 2:] == boxes[:, :2]).any(axis=1)
    # A table that is padded with boxes of zeros loses nothing with them.
    is_flat &= boxes.any(axis=1)
    if cells.splits and is_flat.sum() >= max(_MISREAD_ROWS, _MISREAD_SHARE * len(boxes)):
        given.flag(is_flat, _FLAT)

    extents = given.extents()
    limits = np.ones_like(extents) if normalized else extents
    overhang = np.maximum(-boxes, boxes - limits)
    if not clip:
        slack = np.maximum(_SLACK_SHARE * np.nan_to_num(limits, posinf=0), 0 if normalized else _SLACK_PIXELS)
        advice = f"They were read with format={format!r} and normalized={normalized}: check both. "
        outside = Fault("have a box outside their image", advice * (not given.is_from_files) + _CLIP)
        given.flag((overhang > slack).any(axis=1), outside)
    given.faults.refuse(cells)

    clipped = boxes.clip(0, limits).astype(np.float32)
    kept = has_area(clipped)
    if dropped := np.flatnonzero(~kept).tolist():
        headline = f"dropped {counted(len(dropped), 'box', 'boxes')} of zero area in the image"
        fix = "Their labels are dropped too. Remove them from the annotations to end this warning."
        cells.warn(given.report(headline, dropped, fix))
    return CheckedBoxes(
        clipped[kept], given.counts, kept, (overhang[kept].clip(0) * (not clip)).astype(np.float32)
    )


def require_one_row_per_image(cells: Cells) -> None:
    """Where an image's boxes are spread over rows, each row teaches that the others' objects are background."""
    # With a second input, such as a phrase, the same image may rightly have other targets.
    if not cells.is_target or len(cells.earlier) > 1:
        return
    pictures = image_column(cells).pictures
    rows = defaultdict(list)
    for row in range(len(cells)):
        if isinstance(file := pictures.given(row), str | bytes | PurePath):
            rows[file].append(row)
    if not (repeats := [own for own in rows.values() if len(own) > 1]):
        return
    values, faults = row_values(cells), Faults()

    def boxes_of(row: int) -> frozenset[tuple[float, ...]]:
        return frozenset(map(tuple, np.nan_to_num(_as_boxes(values[row], row, faults)).tolist()))

    def describe(own: list[int]) -> str:
        return f"{excerpt(pictures.given(own[0]), 200)}: {counted(len(own), 'row')}"

    if spread := [own for own in repeats if any(boxes_of(row) != boxes_of(own[0]) for row in own[1:])]:
        headline = f"{cells.name}: the boxes of {counted(len(spread), 'image')} are spread over several rows."
        fix = _LISTED_ONCE if isinstance(values[0], ImageBoxes) else _GROUP_ROWS
        raise DataError(report(headline, spread, fix, describe))


def _flag_inverted(given: _Given, boxes: Floats, format: str) -> None:
    may_be_misread = format == "xyxy" and not given.is_from_files
    is_inverted = np.asarray((boxes[:, 2:] < boxes[:, :2]).any(axis=1))
    fix = _AS_STORED if given.is_from_files else _FORMAT if may_be_misread else "Correct them."
    examples = given.flag(is_inverted, Fault("have a box that ends before it starts", fix))
    if may_be_misread and len(examples) >= _MISREAD_ROWS and is_inverted.mean() >= _MISREAD_SHARE:
        headline = f"{is_inverted.sum()} of {len(boxes)} boxes end before they start, as xyxy"
        raise DataError(given.report(headline, examples, _FORMAT))


def _as_boxes(value: object, row: int, faults: Faults) -> Floats:
    if isinstance(value, ImageBoxes):
        if value.fault:
            faults.add(row, _UNREAD, value.fault)
        return value.boxes
    try:
        boxes = np.asarray(
            [as_numpy(each) for each in value] if _is_nested(value) else as_numpy(value), np.float64
        )
        if not boxes.size or (boxes.ndim in (1, 2) and boxes.shape[-1] == 4):
            return boxes.reshape(-1, 4)
        detail = f"shape {boxes.shape}: {excerpt(value)}"
    except (TypeError, ValueError, OverflowError):
        detail = excerpt(value) + " is text: read it with json.loads in the getter" * isinstance(value, str)
    faults.add(row, _NOT_BOXES, detail)
    return np.zeros((0, 4))


def _is_nested(value: object) -> TypeGuard[Iterable[object]]:
    """Parquet gives a row's boxes as an array of arrays."""
    return is_list(value) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0)


def _corners(boxes: Floats, format: str) -> Floats:
    if format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if format != "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _limits(cells: Cells, values: list[object], faults: Faults) -> Floats:
    """Each image's height and width: from its header, else as its annotations state, else infinite."""
    unknown = (np.inf, np.inf)
    files = {row: value for row, value in enumerate(values) if isinstance(value, ImageBoxes)}
    stated = np.array(
        [(files[row].size if row in files else None) or unknown for row in range(len(values))], np.float64
    ).reshape(-1, 2)
    real = image_sizes(cells)
    if real is None:
        return stated
    for row in np.flatnonzero(np.isfinite(stated[:, 0]) & (stated != real).any(axis=1)).tolist():
        is_turned = (stated[row] == real[row, ::-1]).all()
        turned = " (if the boxes were drawn without its EXIF orientation, pass exif=False)" * bool(is_turned)
        claim = f"{files[row].origin} says {size_text(stated[row].astype(int))}"
        faults.add(row, _OTHER_SIZE, f"{claim}, but the image is {size_text(real[row])}{turned}")
    return real.astype(np.float64)
