"""`InstanceMaskBlock` and `InstancePointBlock`: a mask, and a set of keypoints, for each box.

Here they are declared, checked and drawn. `transforms/instances.py` moves them with their boxes, and
`detections.py` takes them to a model and back.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import chain, compress, pairwise
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder
from blocks.api.findings import BlockData, BlockReport, Chart, keys_of
from blocks.api.numbers import as_numpy
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt
from blocks.core.spec import BOXES, INSTANCE_MASKS, INSTANCE_POINTS, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run, Size, is_list, run_in_turn
from blocks.formats.annotations import ImageBoxes
from blocks.formats.segmentations import RunLengths, Segmentation, bounds_of_mask, read_segmentation
from blocks.kinds.vision.boxes import BoxColumn, padded
from blocks.kinds.vision.columns import CoordinateColumn, OutlineColumn
from blocks.kinds.vision.drawing import (
    draw_instance_masks,
    draw_instance_points,
    mark_points,
    thumbnail,
    thumbnail_colour,
)
from blocks.kinds.vision.points import LARGEST_FRACTION, Pairs, mirrored_order, require_pairs, require_within
from blocks.kinds.vision.spatial import (
    Fault,
    Faults,
    batch_size_of,
    image_sizes,
    refuse_fractions,
    row_values,
    size_text,
    to_pixels,
)
from blocks.kinds.vision.transforms.coordinates import has_area
from blocks.kinds.vision.transforms.outlines import Outlines

if TYPE_CHECKING:
    from PIL.Image import Image

_MASK_SPECS = (Spec(INSTANCE_MASKS, "bool", (None, None, None), pad=0),)
_SAME_UNITS = "They count in the units of their boxes, and stand in the same order."
_NO_MASK = Fault(
    "have a box without a mask", "Give each box a polygon or run lengths, or load the boxes without masks."
)
_NOT_MASKS = Fault(
    "do not hold a mask for each box",
    "A mask is a polygon [x1, y1, x2, y2, ...], a list of those, COCO's run lengths, or [H, W] of bool.",
)
_OTHER_SIZE = Fault("have a mask of another size than their image", "Use the images that were annotated.")
_ASTRAY = Fault("have a mask that lies away from its box", _SAME_UNITS)
_NOT_POINTS = Fault(
    "do not hold keypoints for each box",
    "Each box has [K, 2] as (x, y), [K, 3] with a visibility of 0, 1 or 2, or COCO's flat list of those three.",
)
_PIXELS = Fault("have keypoints in pixels, but boxes in fractions", _SAME_UNITS)


@declaration
class _PartOfBoxes(Block):
    loads_lazily: ClassVar[bool] = False

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        name, kinds = (
            type(self).__name__,
            [block.declared_specs()[0].kind for block in blocks[: position + 1]],
        )
        if BOXES not in kinds:
            raise DataError(
                f"{name} belongs to boxes, so they must come before it: "
                f"blocks=(ImageBlock, BBoxBlock, BBoxLblBlock, {name})."
            )
        if kinds[-1] in kinds[-2::-1][: kinds[-2::-1].index(BOXES)]:
            raise DataError(
                f"One BBoxBlock has two of {name} after it. Give each its own boxes, or keep one."
            )
        return self


@declaration
class InstanceMaskBlock(_PartOfBoxes):
    """A mask for each box of the `BBoxBlock` before it, as bool `[B, M, H, W]`. Each box then follows its mask.

    A row is a list with an entry for each box. An entry is a polygon, as `[x1, y1, x2, y2, ...]` or `[V, 2]`;
    COCO's dict of `size` and `counts`; a list of either; or `[H, W]` of bool. Polygons are in pixels, or in
    fractions where the boxes are.

    Polygons move with the image and are filled once, at the final size. Another library's transform that is
    not among the fast ones gets them as pixels, which is slower. A batch takes a byte for each pixel of each
    place, which is 98 MB for 8 images of 640 pixels with up to 30 objects.
    """

    def declared_specs(self) -> tuple[Spec, ...]:
        return _MASK_SPECS

    def make_encoder(self, cells: Cells) -> Encoder:
        return InstanceMaskEncoder()


@declaration
class InstancePointBlock(_PartOfBoxes):
    """Keypoints for each box of the `BBoxBlock` before it, as float32 `[B, M, K, 2]`, otherwise as `PointBlock`.

    A row has an entry for each box: `[K, 2]`, `[K, 3]` with COCO's visibility, or COCO's flat list. They are in
    pixels, or in fractions where the boxes are. Padding is NaN.

    Args:
        flip_pairs: Pairs of point numbers that change places in a mirrored image; `[]` if there are none.
        names: The name of each point. Names such as "left_eye" and "right_eye" give the `flip_pairs`.
    """

    flip_pairs: Iterable[Iterable[int]] | None = None
    _: KW_ONLY
    names: Sequence[str] | None = None

    def __post_init__(self) -> None:
        if self.names is not None and not (
            is_list(self.names) and all(isinstance(n, str) for n in self.names)
        ):
            raise bad_value("names", self.names, "a list with the name of each point")
        settle(
            self,
            flip_pairs=None if self.flip_pairs is None else require_pairs(self.flip_pairs),
            names=None if self.names is None else tuple(self.names),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _point_specs(None)

    def make_encoder(self, cells: Cells) -> Encoder:
        counts = Counter(each.shape[1] for each in cells.once(_given_points) if len(each) and each.shape[1])
        if not (count := len(self.names or ()) or next((count for count, _ in counts.most_common()), 0)):
            raise DataError(f"{cells.name}: no box has keypoints. {_NOT_POINTS.fix}")
        pairs = cast(Pairs | None, self.flip_pairs)
        pairs = pairs_by_side(self.names or ()) if pairs is None else pairs
        require_within(cells, pairs, count)
        return InstancePointEncoder(count, pairs)


_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+")
_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}
_SIDE_FIRST = re.compile(r"left|right|l|r")


def pairs_by_side(names: Sequence[str]) -> Pairs | None:
    """The points whose names differ only in left and right. `None` if that leaves any doubt."""
    keys = [tuple(word.lower() for word in _WORDS.findall(name)) for name in names]
    places = {key: place for place, key in enumerate(keys)}
    pairs = set()
    for place, key in enumerate(keys):
        twin = tuple(_OTHER_SIDE.get(word, word) for word in key)
        if twin == key and key and (side := _SIDE_FIRST.match(key[0])):
            # As in "leftear" or MPII's "lank". A word such as "lip" has no twin, and so no side.
            joined = (_OTHER_SIDE[side[0]] + key[0][side.end() :], *key[1:])
            twin = joined if joined in places or len(side[0]) > 1 else key
        if twin not in places:
            return None
        if place < places[twin]:
            pairs.add((place, places[twin]))
    return tuple(sorted(pairs)) if pairs and len(places) == len(keys) else None


@saved_as("instance masks")
@dataclass(frozen=True)
class InstanceMaskEncoder(Encoder):
    @property
    def specs(self) -> tuple[Spec, ...]:
        return _MASK_SPECS

    def encode(self, cells: Cells) -> Column:
        boxes, sizes, faults = cells.partner(BoxColumn), image_sizes(cells), Faults()
        masks: list[Segmentation] = []
        rows = zip(row_values(cells), _kept_by_row(boxes), pairwise(boxes.bounds.tolist()), strict=True)
        for row, (value, kept, (first, end)) in enumerate(rows):
            origin = f" in {value.origin}" if isinstance(value, ImageBoxes) else ""
            try:
                given = _row_masks(value, len(kept))
            except DataError as error:
                faults.add(row, _NOT_MASKS, f"it has {error}")
                continue
            own, corners = list(compress(given, kept)), boxes.checked.boxes[first:end]
            size = None if sizes is None else (int(sizes[row, 0]), int(sizes[row, 1]))
            for mask, box in zip(own, corners.tolist(), strict=True):
                if fault := _mask_fault(mask, box, size, boxes.relative):
                    faults.add(row, fault[0], f"box [{', '.join(f'{n:g}' for n in box)}]{origin}{fault[1]}")
            masks += (each for each in own if each is not None)
        faults.refuse(cells)
        return InstanceMaskColumn(masks, boxes.bounds)

    def survey(self, subject: BlockData) -> BlockReport:
        masks = list(subject.chained(lambda part: part.column.by_row()))
        keys = keys_of(b"".join(sorted(map(_bytes_of, own))) for own in masks)
        overlay = partial(_mark_masks, subject)
        report = BlockReport(subject, "Instance masks", keys, None, partial(thumbnail, subject), overlay)
        stored = sum(isinstance(each, RunLengths) for each in chain(*masks))
        report.facts |= {"Polygons": str(sum(map(len, masks)) - stored), "Run-length masks": str(stored)}
        return report

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Tensor]:
        return _without_padding(members[0], earlier)

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        return [Drawing(partial(draw_instance_masks, value), is_overlay=True)]


@saved_as("instance points")
@dataclass(frozen=True)
class InstancePointEncoder(Encoder):
    count: int
    flip_pairs: Pairs | None

    @property
    def lacks_pairs(self) -> bool:
        return self.flip_pairs is None and self.count > 1

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _point_specs(self.count)

    def encode(self, cells: Cells) -> Column:
        boxes, faults, rows = cells.partner(BoxColumn), Faults(), [np.zeros((0, self.count, 2), np.float32)]
        for row, (own, count) in enumerate(zip(cells.once(_given_points), boxes.checked.counts, strict=True)):
            if len(own) != count or (own.size and own.shape[1] != self.count):
                found = f"{counted(len(own), 'set')} of {counted(own.shape[1], 'point')}"
                faults.add(row, _NOT_POINTS, f"{found}, not {count} of {self.count}")
            elif boxes.relative and (abs(own) > LARGEST_FRACTION).any():
                faults.add(row, _PIXELS, f"a coordinate is {np.nanmax(abs(own)):g}")
            else:
                rows.append(own if own.size else np.full((count, self.count, 2), np.nan, np.float32))
        faults.refuse(cells)
        points = np.concatenate(rows)[boxes.checked.kept]
        if cells.splits and not boxes.relative:
            refuse_fractions(cells, points, _SAME_UNITS)
        return InstancePointColumn(points, boxes, mirrored_order(self.flip_pairs, self.count))

    def survey(self, subject: BlockData) -> BlockReport:
        rows = list(subject.chained(lambda part: np.split(part.column.points, part.column.bounds[1:-1])))
        keys = keys_of(b"".join(sorted(each.tobytes() for each in own)) for own in rows)
        overlay = partial(mark_points, subject)
        report = BlockReport(subject, "Keypoints", keys, None, partial(thumbnail, subject), overlay)
        pairs = "not known" if self.flip_pairs is None else str(list(self.flip_pairs) or "none")
        report.facts |= {"Points per box": str(self.count), "Pairs that a mirror swaps": pairs}
        if len(known := np.isfinite(np.concatenate(rows)[..., 0]).sum(axis=1)):
            report.show(Chart.histogram("Annotated points per box", known, "boxes"))
        return report

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Tensor]:
        return _without_padding(to_pixels(members[0], batch_size_of(earlier)), earlier)

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        return [Drawing(partial(draw_instance_points, value), is_overlay=True)]


class InstanceMaskColumn(OutlineColumn):
    def __init__(self, masks: list[Segmentation], bounds: Ints) -> None:
        self._masks, self._bounds = masks, bounds

    def by_row(self) -> list[list[Segmentation]]:
        return [self._masks[first:end] for first, end in pairwise(self._bounds.tolist())]

    def outlines(self, rows: Ints, units: Array) -> Outlines:
        spans = list(zip(self._bounds[rows].tolist(), self._bounds[rows + 1].tolist(), strict=True))
        most = max(1, *(end - first for first, end in spans))
        masks = (enumerate(self._masks[first:end], n * most) for n, (first, end) in enumerate(spans))
        return Outlines.of(chain(*masks), (len(rows), most), units)

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        """What a loader's state knows these masks by. Their pixels reach a batch through the renderer."""
        return (torch.from_numpy(self.outlines(rows, np.ones((len(rows), 2))).edges),)


class InstancePointColumn(CoordinateColumn):
    def __init__(self, points: Array, boxes: BoxColumn, mirrored_order: Ints | None) -> None:
        self.points, self.bounds = points, boxes.bounds
        self.relative, self.mirrored_order = boxes.relative, mirrored_order

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (padded(self.points, self.bounds, rows, np.nan),)


def _point_specs(count: int | None) -> tuple[Spec, ...]:
    return (Spec(INSTANCE_POINTS, "float32", (None, count, 2)),)


def _kept_by_row(boxes: BoxColumn) -> list[Array]:
    return np.split(boxes.checked.kept, boxes.checked.counts.cumsum())[:-1]


def _entries(value: object) -> list[object]:
    """A row's entry for each box. Raises `DataError` with the words that follow "it has"."""
    value = as_numpy(value)
    if value is None:
        return []
    if not (is_list(value) or (isinstance(value, np.ndarray) and value.ndim)):
        raise DataError(f"{excerpt(value)}, which is not a list")
    return [as_numpy(each) for each in value]


def _row_masks(value: object, count: int) -> Sequence[Segmentation | None]:
    if isinstance(value, ImageBoxes):
        return [None] * count if value.masks is None else value.masks.tolist()
    if len(entries := _entries(value)) != count:
        raise DataError(f"{counted(len(entries), 'mask')} for {counted(count, 'box', 'boxes')}")
    return list(map(read_segmentation, entries))


def _mask_fault(
    mask: Segmentation | None, box: list[float], size: Size | None, relative: bool
) -> tuple[Fault, str] | None:
    if isinstance(mask, RunLengths) and size and size != mask.size:
        return _OTHER_SIZE, f": the mask is {size_text(mask.size)}, and the image {size_text(size)}"
    if mask is None or (bounds := bounds_of_mask(mask)) is None:
        return _NO_MASK, ""
    if relative and isinstance(mask, RunLengths):
        bounds = np.divide(bounds, mask.size[::-1] * 2).tolist()
    left, top, right, bottom = bounds
    if left > box[2] or top > box[3] or right < box[0] or bottom < box[1]:
        return _ASTRAY, f": the mask spans [{left:g}, {top:g}, {right:g}, {bottom:g}]"
    return None


def _given_points(cells: Cells) -> list[Array]:
    """For each row `[M, K, 2]`, with NaN where a point is missing. K is 0 if no box of the row has any."""
    rows, faults = [], Faults()
    for row, value in enumerate(row_values(cells)):
        try:
            rows.append(_row_points(value))
        except DataError as error:
            faults.add(row, _NOT_POINTS, f"it has {error}")
    faults.refuse(cells)
    return rows


def _row_points(value: object) -> Array:
    if isinstance(value, ImageBoxes):
        return np.zeros((len(value.boxes), 0, 2), np.float32) if value.points is None else value.points
    sets = list(map(_set_of_points, _entries(value)))
    if len(counts := {len(each) for each in sets} - {0}) > 1:
        raise DataError(f"a box with {min(counts)} points and one with {max(counts)}")
    points = np.full((len(sets), max(counts, default=0), 2), np.nan, np.float32)
    for own, given in zip(points, sets, strict=True):
        own[: len(given)] = given
    return points


def _set_of_points(given: object) -> Floats:
    try:
        # Parquet gives a list of lists as an array of arrays.
        given = list(given) if isinstance(given, np.ndarray) and given.dtype == object else given
        numbers = np.array([] if given is None else given, np.float64)
        numbers = numbers.reshape(-1, 3) if numbers.ndim == 1 else numbers
    except (TypeError, ValueError, OverflowError):
        raise DataError(excerpt(given)) from None
    if numbers.ndim != 2 or numbers.shape[1] not in (2, 3) or np.isinf(numbers).any():
        raise DataError(excerpt(given))
    is_missing = np.isnan(numbers[:, :2]).any(axis=1)
    if not np.isin(numbers[~is_missing, 2:], (0, 1, 2)).all():
        raise DataError(f"a visibility that is not 0, 1 or 2 in {excerpt(given)}")
    return np.where((is_missing | (numbers[:, 2:] == 0).any(axis=1))[:, None], np.nan, numbers[:, :2])


def _without_padding(values: Tensor, earlier: Sequence[Sequence[Member]]) -> list[Tensor]:
    tensors = (each for members in reversed(earlier) for each in members if isinstance(each, Tensor))
    boxes = next(
        each for each in tensors if each.shape == (*values.shape[:2], 4) and each.is_floating_point()
    )
    return [own[real] for own, real in zip(values, has_area(boxes), strict=True)]


def _bytes_of(mask: Segmentation) -> bytes:
    return (mask.counts if isinstance(mask, RunLengths) else mask).tobytes()


def _mark_masks(data: BlockData, row: int, image: "Image", size: Size) -> None:
    from PIL import Image

    part, own = data.locate(row)
    units = np.array([(1, 1) if part.cells.partner(BoxColumn).relative else size[::-1]])
    masks = part.column.outlines(np.array([own]), units).scanned(image.size[::-1]).filled(run_in_turn)[0]
    for number, mask in enumerate(masks, 1):
        image.paste(thumbnail_colour(number), mask=Image.fromarray(mask * np.uint8(115)))
