"""A column of boxes as one flat xyxy array that lies within its images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, report
from blocks.core.lists import is_list
from blocks.core.types import Array, Floats, Ints
from blocks.fields.cells import Cells
from blocks.fields.numbers import as_numpy
from blocks.fields.spatial import (
    Fault,
    Faults,
    has_area,
    image_sizes,
    refuse_fractions,
    row_values,
    size_text,
)
from blocks.sources.annotations import ImageBoxes

FORMATS = ("xyxy", "xywh", "cxcywh")

_ROUNDING_PIXELS = 0.5
# What fractions are held to where the size of their image is not known.
_USUAL_SIDE = 500
# A hand that slips, or a tool that counts pixels from 1, pushes a box this far over the edge.
_SLACK_PIXELS = 2
_SLACK_SHARE = 0.05
# With this share of boxes inside out, the rest are misread too, and skipping rows would hide it.
_MISREAD_SHARE = 0.25
_MISREAD_ROWS = 3

_CLIP = "If objects really reach past the edge, pass clip=True."
_FORMAT = 'For x, y, width, height use BBoxBlock(format="xywh"); for a centre and a size, format="cxcywh".'
_NORMALIZED = "For fractions from 0 to 1, use BBoxBlock(normalized=True)."
_AS_STORED = "Correct them: a VOC file holds two corners, and COCO and YOLO hold a width and a height."
_TO_PIXELS = "COCO and VOC files hold pixels: multiply them by each image's width and height."
_UNREAD = Fault("have annotations that cannot be read", "Correct the files.")
_NOT_BOXES = Fault("do not hold boxes", "A row is a list of boxes, each of four numbers; [] if it has none.")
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


def check_boxes(cells: Cells, format: str, normalized: bool, clip: bool) -> CheckedBoxes:
    """Refuse all bad rows together, and with a warning cut boxes to their images and drop those of no area."""
    faults = Faults()
    values = row_values(cells)
    arrays = [_as_boxes(value, row, faults) for row, value in enumerate(values)]
    counts = np.array([len(array) for array in arrays], np.int64)
    given = np.concatenate([np.zeros((0, 4)), *arrays])
    owners = np.repeat(np.arange(len(cells)), counts)
    is_from_files = any(isinstance(value, ImageBoxes) for value in values)
    sizes = _limits(cells, values, faults)

    def describe(box: int) -> str:
        value, size = values[owners[box]], sizes[owners[box]]
        origin = f" (xyxy) in {value.origin}" if isinstance(value, ImageBoxes) else ""
        image = f", on an image of {size_text(size.astype(int))}" if np.isfinite(size).all() else ""
        return f"box [{', '.join(f'{number:g}' for number in given[box])}]{origin}{image}"

    def locate(box: int) -> str:
        return f"{cells.rows.where(owners[box])}: {describe(box)}"

    def flag(is_bad: Any, fault: Fault) -> Ints:
        boxes = np.flatnonzero(is_bad)
        rows, first = np.unique(owners[boxes], return_index=True)
        for row, box in zip(rows.tolist(), boxes[first].tolist(), strict=True):
            faults.add(row, fault, describe(box))
        return boxes[first]

    # Boxes go to the renderer as float32, in which larger numbers are infinite.
    is_finite = (np.abs(given) < np.finfo(np.float32).max).all(axis=1)
    flag(~is_finite, _NOT_FINITE)
    boxes = _corners(np.where(is_finite[:, None], given, 0), format)
    if not normalized and cells.splits:
        refuse_fractions(cells, given, _TO_PIXELS if is_from_files else _NORMALIZED)

    may_be_misread = format == "xyxy" and not is_from_files
    is_inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    fix = _AS_STORED if is_from_files else _FORMAT if may_be_misread else "Correct them."
    inverted = Fault("have a box that ends before it starts", fix)
    examples = flag(is_inverted, inverted).tolist()
    if may_be_misread and len(examples) >= _MISREAD_ROWS and is_inverted.mean() >= _MISREAD_SHARE:
        headline = f"{cells.name}: {is_inverted.sum()} of {len(boxes)} boxes end before they start, as xyxy."
        raise DataError(report(headline, examples, _FORMAT, locate))

    extents = np.tile(sizes[:, ::-1], 2)[owners]
    limits = np.ones_like(extents) if normalized else extents
    slack = np.maximum(_SLACK_SHARE * np.nan_to_num(limits, posinf=0), 0 if normalized else _SLACK_PIXELS)
    overhang = np.maximum(-boxes, boxes - limits)
    if not clip:
        advice = f"They were read with format={format!r} and normalized={normalized}: check both. "
        outside = Fault("have a box outside their image", advice * (not is_from_files) + _CLIP)
        flag((overhang > slack).any(axis=1), outside)
    faults.refuse(cells)

    clipped = boxes.clip(0, limits).astype(np.float32)
    kept = has_area(clipped)
    pixels = np.nan_to_num(extents, posinf=_USUAL_SIDE) if normalized else 1
    if not clip and (
        cut := np.flatnonzero(kept & (overhang * pixels > _ROUNDING_PIXELS).any(axis=1)).tolist()
    ):
        headline = f"{cells.name}: cut {counted(len(cut), 'box', 'boxes')} to the edge of the image."
        cells.warn(
            report(headline, cut, f"Check that the annotations belong to these images. {_CLIP}", locate)
        )
    if dropped := np.flatnonzero(~kept).tolist():
        headline = f"{cells.name}: dropped {counted(len(dropped), 'box', 'boxes')} of zero area in the image."
        fix = "Their labels are dropped too. Remove them from the annotations to end this warning."
        cells.warn(report(headline, dropped, fix, locate))
    return CheckedBoxes(clipped[kept], counts, kept)


def _as_boxes(value: Any, row: int, faults: Faults) -> Floats:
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


def _is_nested(value: Any) -> bool:
    """Parquet gives a row's boxes as an array of arrays."""
    return is_list(value) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim > 0)


def _corners(boxes: Floats, format: str) -> Floats:
    if format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if format != "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def _limits(cells: Cells, values: list[Any], faults: Faults) -> Floats:
    """Each image's height and width: from its header, else as its annotations state, else infinite."""
    unknown = (np.inf, np.inf)
    stated = np.array(
        [(value.size if isinstance(value, ImageBoxes) else None) or unknown for value in values], np.float64
    ).reshape(-1, 2)
    real = image_sizes(cells)
    if real is None:
        return stated
    for row in np.flatnonzero(np.isfinite(stated[:, 0]) & (stated != real).any(axis=1)).tolist():
        is_turned = (stated[row] == real[row, ::-1]).all()
        turned = (
            " (annotations must refer to the image as its EXIF orientation turns it)" if is_turned else ""
        )
        claim = f"{values[row].origin} says {size_text(values[row].size)}"
        faults.add(row, _OTHER_SIZE, f"{claim}, but the image is {size_text(real[row])}{turned}")
    return real.astype(np.float64)
