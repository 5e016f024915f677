"""One object's mask as annotations store it: polygons, or COCO's run lengths."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from blocks.core.errors import DataError, excerpt
from blocks.core.types import Array, Ints, Size, is_list

_GAP = np.full((1, 2), np.nan)
_LARGEST_COORDINATE = 1e9
_LEAST_VERTICES = 3
# COCO writes a length as groups of 5 bits, the lowest first, each as a character from "0" on.
_BITS, _FIRST_CHARACTER, _GOES_ON, _SIGN = 5, ord("0"), 32, 16
_MOST_GROUPS = 8


class RunLengths(NamedTuple):
    size: Size
    counts: Ints
    """How many pixels are off, then on, and so forth, down each column from the top left."""

    @classmethod
    def of(cls, mask: Array) -> Self:
        flat = mask.T.ravel().astype(bool, copy=False)
        changes = np.flatnonzero(np.diff(flat, prepend=False))
        return cls((mask.shape[0], mask.shape[1]), np.diff(changes, prepend=0, append=flat.size))

    def pixels(self) -> Array:
        """bool `[H, W]`."""
        is_on: Array = np.arange(len(self.counts)) % 2 == 1
        return is_on.repeat(self.counts).reshape(self.size[::-1]).T

    def joined(self, other: "RunLengths") -> "RunLengths":
        """What is on in either. No pixel is made: the size is not yet known to be that of an image."""
        ends = [mask.counts.cumsum() for mask in (self, other)]
        starts = np.unique(np.concatenate([[0], *ends]))
        first, second = (np.searchsorted(each, starts[:-1], "right") % 2 for each in ends)
        changes = starts[np.flatnonzero(np.diff(first | second, prepend=0))]
        return RunLengths(self.size, np.diff(changes, prepend=0, append=starts[-1]))

    def columns(self) -> tuple[Ints, Ints, Ints]:
        """The column, the first row and the end of each piece of a run that is on."""
        height, ends = self.size[0], self.counts.cumsum()
        starts, stops = ends[: len(ends) // 2 * 2].reshape(-1, 2).T
        starts, stops = starts[stops > starts], stops[stops > starts]
        runs, columns = spanned(starts // height, (stops - 1) // height + 1)
        tops = columns * height
        return columns, (starts[runs] - tops).clip(min=0), (stops[runs] - tops).clip(max=height)

    def as_coco(self) -> dict[str, object]:
        """With the lengths as text, which is the only form that pycocotools takes in results."""
        values = self.counts.copy()
        values[3:] -= self.counts[1:-2]
        shifted = values[:, None] >> _BITS * np.arange(_MOST_GROUPS)
        goes_on = (shifted < -_SIGN) | (shifted >= _SIGN)
        characters = (shifted & _GOES_ON - 1) + _GOES_ON * goes_on + _FIRST_CHARACTER
        is_written = np.insert(goes_on[:, :-1], 0, True, axis=1)
        return {"size": list(self.size), "counts": characters[is_written].astype(np.uint8).tobytes().decode()}


Segmentation: TypeAlias = Array | RunLengths
"""Polygons are one float32 `[V, 2]` of (x, y): each ends in its first vertex again, and then in a row of NaN."""


def spanned(starts: Ints, stops: Ints) -> tuple[Ints, Ints]:
    """Every whole number of some ranges: which range it is in, and the number."""
    counts = stops - starts
    ranges = np.arange(len(counts)).repeat(counts)
    return ranges, np.arange(len(ranges)) + (starts - counts.cumsum() + counts).repeat(counts)


def read_segmentation(value: object) -> Segmentation | None:
    """From a polygon, a list of them, COCO's dict of run lengths or `[H, W]` pixels. `None` if it holds nothing.

    Raises `DataError` with the words that follow "has".
    """
    if isinstance(value, Mapping):
        return _run_lengths(value.get("size"), value.get("counts"))
    if value is None:
        return None
    if isinstance(value, np.ndarray) and value.ndim == 2 and value.shape[1] != 2 and _are_pixels(value):
        return RunLengths.of(value)
    if not (is_list(value) or (isinstance(value, np.ndarray) and value.ndim)):
        raise _unreadable(value)
    if any(isinstance(each, Mapping) for each in value):
        return _united(value)
    is_flat = len(value) and not hasattr(value[0], "__len__")
    are_vertices = all(hasattr(each, "__len__") and len(each) == 2 and np.isscalar(each[0]) for each in value)
    return _polygons([value] if is_flat or are_vertices else list(value))


def _united(parts: Sequence[object] | Array) -> RunLengths:
    """pycocotools' `encode` and `frPyObjects` give a list, with run lengths for each part of the object."""
    masks = [
        _run_lengths(each.get("size"), each.get("counts")) for each in parts if isinstance(each, Mapping)
    ]
    if len(masks) < len(parts) or len({mask.size for mask in masks}) > 1:
        raise _unreadable(parts)
    return reduce(RunLengths.joined, masks)


def bounds_of_mask(mask: Segmentation) -> list[float] | None:
    """The xyxy box around it, unless it is empty."""
    if not isinstance(mask, RunLengths):
        return [*np.fmin.reduce(mask).tolist(), *np.fmax.reduce(mask).tolist()]
    columns, tops, bottoms = mask.columns()
    if not len(columns):
        return None
    return [float(side) for side in (columns[0], tops.min(), columns[-1] + 1, bottoms.max())]


def _are_pixels(array: Array) -> bool:
    """Not rows that are each a polygon."""
    return array.dtype.kind in "biuf" and bool(np.isin(array, (0, 1)).all() or np.isin(array, (0, 255)).all())


def _polygons(given: Sequence[object]) -> Array | None:
    pieces = []
    for polygon in given:
        try:
            numbers = np.asarray(polygon, np.float64)
        except (TypeError, ValueError, OverflowError):
            raise _unreadable(polygon) from None
        if not numbers.size:
            continue
        if numbers.ndim not in (1, 2) or numbers.size % 2 or numbers.shape[1:] not in ((), (2,)):
            raise _unreadable(polygon)
        if not abs(numbers).max() < _LARGEST_COORDINATE:
            raise DataError("a polygon with a missing or infinite number")
        # Fewer enclose nothing. Converters write a box's four numbers here, which would pass for an empty mask.
        if len(vertices := numbers.reshape(-1, 2)) >= _LEAST_VERTICES:
            pieces += [vertices, vertices[:1], _GAP]
    return np.concatenate(pieces, dtype=np.float32) if pieces else None


def _unreadable(value: object) -> DataError:
    return DataError(f"the mask {excerpt(value)}, which is neither polygons of x, y pairs nor run lengths")


def _run_lengths(size: object, counts: object) -> RunLengths:
    try:
        height, width = np.asarray(size, np.int64).tolist()
        is_text = isinstance(counts, str | bytes)
        lengths = _from_text(counts) if isinstance(counts, str | bytes) else np.asarray(counts, np.int64)
    except (TypeError, ValueError, OverflowError):
        raise DataError('run lengths without a "size" of [height, width] and "counts"') from None
    area = height * width
    is_sound = lengths.ndim == 1 and min(height, width) > 0 and ((lengths >= 0) & (lengths <= area)).all()
    if not is_sound or lengths.sum() != area:
        packed = ", or are packed otherwise than pycocotools packs them" * is_text
        raise DataError(f"run lengths that do not add up to their size of {width} x {height}{packed}")
    return RunLengths((height, width), lengths)


def _from_text(text: str | bytes) -> Ints:
    codes = np.frombuffer(text.encode() if isinstance(text, str) else text, np.uint8).astype(np.int64)
    codes -= _FIRST_CHARACTER
    stops = np.flatnonzero(codes & _GOES_ON == 0) + 1
    if not len(stops) or stops[-1] < len(codes):
        return np.zeros(0, np.int64)
    groups = np.diff(stops, prepend=0)
    places = spanned(np.zeros_like(groups), groups)[1]
    values: Ints = np.add.reduceat((codes & _GOES_ON - 1) << _BITS * places, stops - groups)
    values -= (codes[stops - 1] & _SIGN > 0).astype(np.int64) << _BITS * groups
    # From the fourth on, each is written as its difference from the one before the last.
    values[1::2], values[2::2] = values[1::2].cumsum(), values[2::2].cumsum()
    return values
