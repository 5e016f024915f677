"""`BBoxBlock` and `BBoxLblBlock`: any number of boxes on each image, and their classes."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, ClassVar, Self, cast

import numpy as np
import torch
from torch import Tensor

from blocks.api.array_checks import sample
from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport, Chart, keys_of, spread
from blocks.core.checks import did_you_mean, require_choice, require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import BOX_LABELS, BOXES, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run, Size
from blocks.core.vocab import NA, Vocab
from blocks.formats.annotations import ImageBoxes, bounds_of
from blocks.kinds.labels.classes import MAX_VOCAB, Labels, check_splits, fit_vocab, matched, require_vocab
from blocks.kinds.labels.levels import Levels, is_several, members, plain
from blocks.kinds.vision.box_checks import FORMATS, CheckedBoxes, check_boxes, require_one_row_per_image
from blocks.kinds.vision.columns import CoordinateColumn
from blocks.kinds.vision.detections import decode_detections
from blocks.kinds.vision.drawing import draw_boxes, label_boxes, on_thumbnail, thumbnail, thumbnail_colour
from blocks.kinds.vision.spatial import (
    Fault,
    Faults,
    batch_size_of,
    known_sizes,
    require_image_before,
    row_values,
    to_pixels,
)
from blocks.kinds.vision.transforms.coordinates import has_area
from blocks.sources.features import declared_names

if TYPE_CHECKING:
    from PIL.Image import Image

_BOX_SPECS = (Spec(BOXES, "float32", (None, 4), pad=0),)
_LABEL_SPECS = (Spec(BOX_LABELS, "int64", (None,), pad=0),)
_UNPAIRED = Fault("have a different number of labels than boxes", "Give each box one label, in a list.")


@declaration
class BBoxBlock(Block):
    """Boxes, as float32 `[B, M, 4]`: xyxy from -1 to 1, padded with zeros.

    The arguments describe the rows, each of which lists all the boxes of one upright image. A box with no
    area is dropped with a warning, unless a quarter of the boxes, and at least three, are such, which is
    refused. xywh boxes that are given as xyxy are noticed only if some box then ends before it starts.

    `decode_preds` takes torchvision's dicts, in the pixels of the batch. It also takes padded tensors from -1
    to 1, as `boxes`, `(boxes, labels)` or `(boxes, labels, scores)`, and the tuples may end in masks and
    points. For each image it gives a dict in the original pixels: `boxes`, `labels` as names, `scores`, bool
    `masks` `[M, H, W]`, and `keypoints` `[M, K, 2]`. For a model with classes of its own, give `labels` as a
    list of names. `to_coco` takes the same, and leaves out the background and the classes that the file
    lacks. It gives a prediction without a score 1, and one whose keypoints are all missing 0.

    Args:
        format: "xyxy" (two corners), "xywh" (top left corner and size) or "cxcywh" (centre and size).
        normalized: Whether they are fractions of the image's width and height, and not pixels.
        clip: Whether to cut boxes to their image however far they reach past it. Otherwise a box is cut if it
            is over the edge by at most 5% of the side or 2 pixels, and refused if it is further out.
        repeats: Whether one image file is meant to be in several rows with different boxes.
    """

    format: str = "xyxy"
    normalized: bool = False
    _: KW_ONLY
    clip: bool = False
    repeats: bool = False

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            format=require_choice("format", self.format, FORMATS),
            normalized=require_flag("normalized", self.normalized),
            clip=require_flag("clip", self.clip),
            repeats=require_flag("repeats", self.repeats),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _BOX_SPECS

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        require_image_before(blocks, position)
        return self

    def make_encoder(self, cells: Cells) -> Encoder:
        if not self.repeats:
            require_one_row_per_image(cells)
        return BoxEncoder(self.format, self.normalized, self.clip)


@declaration
class BBoxLblBlock(Block):
    """The class of each box of the `BBoxBlock` before it, as int64 `[B, M]`; 0 is `#na#` and padding.

    A `vocab` keeps its order after `#na#`, and a label outside it is refused. Without one, the labels are
    sorted, and more than `max_vocab` of them are refused.
    """

    vocab: Iterable[Hashable] | None = None
    _: KW_ONLY
    max_vocab: int = MAX_VOCAB

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            vocab=None if self.vocab is None else require_vocab(self.vocab),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )
        if isinstance(self.vocab, Vocab) and self.vocab.o2i.get(NA):
            raise DataError(f"{NA} is always class 0 of boxes. Put it first in `vocab`, or leave it out.")

    def declared_specs(self) -> tuple[Spec, ...]:
        return _LABEL_SPECS

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        if not any(isinstance(block, BBoxBlock) for block in blocks[:position]):
            raise DataError(
                "BBoxLblBlock labels boxes, so they must come before it: "
                "blocks=(ImageBlock, BBoxBlock, BBoxLblBlock)."
            )
        return self

    def make_encoder(self, cells: Cells) -> Encoder:
        names = fit_vocab(cells, cells.once(_labels), cast(Vocab | None, self.vocab), False, self.max_vocab)
        return BoxLabelEncoder(Vocab([NA, *(name for name in names if name != NA)]))


@saved_as("boxes")
@dataclass(frozen=True)
class BoxEncoder(Encoder):
    format: str
    normalized: bool
    clip: bool

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _BOX_SPECS

    def encode(self, cells: Cells) -> Column:
        return BoxColumn(check_boxes(cells, self.format, self.normalized, self.clip), self.normalized)

    def survey(self, subject: BlockData) -> BlockReport:
        return _survey_boxes(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Tensor]:
        return [boxes[has_area(boxes)] for boxes in to_pixels(members[0], batch_size_of(earlier))]

    def drawings(self, value: Tensor) -> Sequence[Drawing]:
        return [Drawing(partial(draw_boxes, value), is_overlay=True)]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[dict[str, object]]:
        vocabs = (encoder.vocab for encoder in predicted.encoders if isinstance(encoder, BoxLabelEncoder))
        return decode_detections(preds, predicted, next(vocabs, None))


@saved_as("box labels")
@dataclass(frozen=True)
class BoxLabelEncoder(Encoder):
    vocab: Vocab

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _LABEL_SPECS

    @property
    def vocabulary(self) -> Vocab:
        return self.vocab

    def encode(self, cells: Cells) -> Column:
        boxes, labels = cells.partner(BoxColumn), cells.once(_labels)
        assert labels.counts is not None
        faults = Faults()
        for row in np.flatnonzero(labels.counts != boxes.checked.counts).tolist():
            found = counted(boxes.checked.counts[row], "box", "boxes"), counted(labels.counts[row], "label")
            faults.add(row, _UNPAIRED, " and ".join(found))
        ids = matched(cells, labels.levels, self.vocab, "classes")
        self._add_unknown(labels, np.flatnonzero(ids <= 0), faults)
        faults.refuse(cells)
        check_splits(cells, labels)
        return BoxLabelColumn(ids[boxes.checked.kept], boxes.bounds)

    def survey(self, subject: BlockData) -> BlockReport:
        return _survey_labels(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return [self.vocab[ids[ids != 0]] for ids in members[0]]

    def drawings(self, value: Sequence[object]) -> Sequence[Drawing]:
        return [Drawing(partial(label_boxes, value, self.vocab), is_overlay=True)]

    def _add_unknown(self, labels: Labels, places: Ints, faults: Faults) -> None:
        if not len(places) or labels.counts is None:
            return
        known = [*labels.levels.names, None]
        names = [known[code] for code in labels.levels.codes[places].tolist()]
        fix = f"{did_you_mean(names[0], self.vocab[1:1000])} Correct them, or list them in `vocab`.".lstrip()
        fault = Fault(
            f"have a label that is blank, a list or not in the vocabulary ({listing(self.vocab[1:])})", fix
        )
        rows = np.searchsorted(bounds_of(labels.counts), places, "right") - 1
        for row, name in zip(rows.tolist(), names, strict=True):
            faults.add(row, fault, excerpt(name))


class BoxColumn(CoordinateColumn):
    def __init__(self, checked: CheckedBoxes, relative: bool) -> None:
        self.checked = checked
        self.relative = relative
        self.bounds = bounds_of(checked.kept)[bounds_of(checked.counts)]

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (padded(self.checked.boxes, self.bounds, rows),)


class BoxLabelColumn(Column):
    def __init__(self, ids: Ints, bounds: Ints) -> None:
        self.ids = ids
        self.bounds = bounds

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (padded(self.ids, self.bounds, rows),)


def padded(values: Array, bounds: Ints, rows: Ints, padding: float = 0) -> Tensor:
    starts, ends = bounds[rows, None], bounds[rows + 1, None]
    # A batch without any box keeps one place, so that reductions over that axis still work.
    places = starts + np.arange((ends - starts).max(initial=1))
    batch = np.full(places.shape + values.shape[1:], padding, values.dtype)
    batch[places < ends] = values[places[places < ends]]
    return torch.from_numpy(batch)


def _labels(cells: Cells) -> Labels:
    values = row_values(cells)
    rows = [_row_labels(value) for value in values]
    flat = list(chain.from_iterable(rows))
    levels = Levels.of(flat)
    if declared := declared_names(values) or declared_names(flat):
        names = [plain(name) for name in declared]
        levels = Levels(levels.places_in(names), names, ordered=True)
    return Labels(levels, np.array([len(labels) for labels in rows], np.int64))


def _row_labels(value: object) -> list[object]:
    if isinstance(value, ImageBoxes):
        names: list[object] = value.labels.tolist()
        return names
    labels = members(value) if is_several(value) else [] if value is None else [value]
    # A list where one label belongs is refused as a blank is.
    return [None if is_several(label) else label for label in labels]


_SPECK_PIXELS = 2

_ROUNDING_PIXELS = 0.5


def _survey_boxes(data: BlockData) -> BlockReport:
    counts = data.joined(lambda part: np.diff(part.column.bounds))
    corners = data.joined(lambda part: part.column.checked.boxes)
    boxes = np.split(corners, counts.cumsum()[:-1])
    report = BlockReport(
        data,
        "Boxes",
        keys_of(b"".join(sorted(box.tobytes() for box in own)) for own in boxes),
        lambda row: counted(counts[row], "box", "boxes"),
        partial(thumbnail, data),
        partial(_mark_boxes, data, None),
        facts={"Boxes": str(counts.sum()), "Boxes per image": spread(counts)},
    )
    report.show(Chart.histogram("Boxes per image", counts, "images"))
    empty = dict.fromkeys(np.flatnonzero(counts == 0).tolist(), "")
    report.flag(
        "note", "have no box", empty, "They are loaded as background. Check that they were annotated."
    )
    extra = {row: len(own) - len({box.tobytes() for box in own}) for row, own in enumerate(boxes)}
    twice = {row: counted(count, "repeat") for row, count in extra.items() if count}
    fix = "A detector finds each object once. Keep one of each, with the right label."
    report.flag("note", "have the same box twice", twice, fix)
    owners = np.repeat(np.arange(len(counts)), counts)
    _doubt_specks(report, corners, owners)
    _note_overhang(report, owners)
    return report


def _survey_labels(data: BlockData) -> BlockReport:
    from blocks.kinds.labels.checks import survey_of_lists

    counts = data.joined(lambda part: np.diff(part.column.bounds))
    ids = data.joined(lambda part: part.column.ids)
    report = survey_of_lists(data, ids, counts, "object")
    parts = [replace(part, column=part.cells.partner(BoxColumn)) for part in data.parts]
    report.overlay = partial(_mark_boxes, replace(data, parts=parts), data)
    report.legend = {
        str(data.encoder.vocabulary[each]): thumbnail_colour(each) for each in np.unique(ids).tolist()
    }
    return report


def _doubt_specks(report: BlockReport, corners: Array, owners: Array) -> None:
    sides = corners[:, 2:] - corners[:, :2]
    if report.data.column.relative:
        sides = sides * known_sizes(report.data)[owners, ::-1]
    specks = np.flatnonzero(sides.max(axis=1) < _SPECK_PIXELS).tolist()
    details = {int(owners[box]): "{:.2g} x {:.2g} pixels".format(*sides[box]) for box in specks}
    fix = "It may be a slip of the mouse, or be given in fractions where the others are in pixels."
    report.flag("note", f"have a box of under {_SPECK_PIXELS} pixels each way", details, fix)


def _note_overhang(report: BlockReport, owners: Array) -> None:
    overhang = report.data.joined(lambda part: part.column.checked.overhang)
    if report.data.column.relative:
        overhang = overhang * np.tile(np.nan_to_num(known_sizes(report.data), posinf=0)[owners, ::-1], 2)
    most = overhang.max(axis=1)
    details = {
        int(owners[box]): f"by {most[box]:.2g} pixels" for box in np.flatnonzero(most > _ROUNDING_PIXELS)
    }
    fix = (
        "It is cut to the image. If most rows are listed, check that the annotations belong to these images."
    )
    report.flag("note", "have a box that reaches past the edge", details, fix)


def _mark_boxes(data: BlockData, labels: BlockData | None, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    boxes = on_thumbnail(data, row, image, size).reshape(-1, 4).tolist()
    ids = [1] * len(boxes) if labels is None else sample(labels, row).tolist()
    for box, label in zip(boxes, ids, strict=True):
        if any(box):
            ImageDraw.Draw(image).rectangle(box, outline=thumbnail_colour(label), width=2)
