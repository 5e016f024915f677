"""`BBoxBlock` and `BBoxLblBlock`: any number of boxes on an image, and a class for each."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from blocks.core.checks import did_you_mean, require_choice, require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import BOX_LABELS, BOXES, Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, Ints, Member, Run
from blocks.core.vocab import NA, Vocab
from blocks.fields.base import Column, Encoder, Predicted
from blocks.fields.block import Block
from blocks.fields.box_checks import FORMATS, CheckedBoxes, check_boxes, require_one_row_per_image
from blocks.fields.box_predictions import decode_detections
from blocks.fields.cells import Cells
from blocks.fields.classes import MAX_VOCAB, Labels, check_splits, fit_vocab, require_vocab
from blocks.fields.levels import Levels, is_several, members, plain
from blocks.fields.matching import matched
from blocks.fields.pixels import CoordinateColumn
from blocks.fields.spatial import (
    Fault,
    Faults,
    batch_size_of,
    has_area,
    require_image_before,
    row_values,
    to_pixels,
)
from blocks.sources.annotations import ImageBoxes, bounds_of
from blocks.sources.huggingface import declared_names

_BOX_SPECS = (Spec(BOXES, "float32", (None, 4), pad=0),)
_LABEL_SPECS = (Spec(BOX_LABELS, "int64", (None,), pad=0),)
_UNPAIRED = Fault("have a different number of labels than boxes", "Give each box one label, in a list.")


@declaration
class BBoxBlock(Block):
    """Boxes, as float32 `[B, M, 4]`: xyxy from -1 to 1, padded with zeros.

    The arguments describe the rows, each of which is a list of boxes on the upright image.

    Args:
        format: "xyxy" (two corners), "xywh" (top left corner and size) or "cxcywh" (centre and size).
        normalized: Whether they are fractions of the image's width and height, and not pixels.
        clip: Whether boxes are meant to reach past the edge of their image. They are then cut to it however
            far they reach.
        repeats: Whether one image file is meant to be in several rows with different boxes.
    """

    format: str = "xyxy"
    normalized: bool = False
    _: KW_ONLY
    clip: bool = False
    repeats: bool = False

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            format=require_choice("format", self.format, FORMATS),
            normalized=require_flag("normalized", self.normalized),
            clip=require_flag("clip", self.clip),
            repeats=require_flag("repeats", self.repeats),
        )

    def _specs(self) -> tuple[Spec, ...]:
        return _BOX_SPECS

    def _among(self, blocks: Sequence[Block], position: int) -> Self:
        require_image_before(blocks, position)
        return self

    def _fit(self, cells: Cells) -> Encoder:
        if not self.repeats:
            require_one_row_per_image(cells)
        return BoxEncoder(self.format, self.normalized, self.clip)


@declaration
class BBoxLblBlock(Block):
    """The class of each box of the `BBoxBlock` before it, as int64 `[B, M]`; 0 is `#na#` and padding.

    A `vocab` keeps its order after `#na#`, and a label outside it is refused. Without one, the labels are
    sorted, and more than `max_vocab` of them are refused.
    """

    vocab: Any = None
    _: KW_ONLY
    max_vocab: int = MAX_VOCAB

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            vocab=None if self.vocab is None else require_vocab(self.vocab),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )
        if self.vocab is not None and self.vocab.o2i.get(NA):
            raise DataError(f"{NA} is always class 0 of boxes. Put it first in `vocab`, or leave it out.")

    def _specs(self) -> tuple[Spec, ...]:
        return _LABEL_SPECS

    def _among(self, blocks: Sequence[Block], position: int) -> Self:
        if not any(isinstance(block, BBoxBlock) for block in blocks[:position]):
            raise DataError(
                "BBoxLblBlock labels boxes, so they must come before it: "
                "blocks=(ImageBlock, BBoxBlock, BBoxLblBlock)."
            )
        return self

    def _fit(self, cells: Cells) -> Encoder:
        names = fit_vocab(cells, cells.once(_labels), self.vocab, False, self.max_vocab)
        return BoxLabelEncoder(Vocab([NA, *(name for name in names if name != NA)]))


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

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        return [boxes[has_area(boxes)] for boxes in to_pixels(members[0], batch_size_of(earlier))]

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        vocabs = (encoder.vocab for encoder in predicted.encoders if isinstance(encoder, BoxLabelEncoder))
        return decode_detections(preds, predicted, next(vocabs, None))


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

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        return [self.vocab[ids[ids != 0]] for ids in members[0]]

    def _add_unknown(self, labels: Labels, places: Ints, faults: Faults) -> None:
        if not len(places):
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
        return (_padded(self.checked.boxes, self.bounds, rows),)


class BoxLabelColumn(Column):
    def __init__(self, ids: Ints, bounds: Ints) -> None:
        self.ids = ids
        self.bounds = bounds

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (_padded(self.ids, self.bounds, rows),)


def _padded(values: Array, bounds: Ints, rows: Ints) -> Tensor:
    starts, ends = bounds[rows, None], bounds[rows + 1, None]
    # A batch without any box keeps one place, so that reductions over that axis still work.
    places = starts + np.arange((ends - starts).max(initial=1))
    padded = np.zeros(places.shape + values.shape[1:], values.dtype)
    padded[places < ends] = values[places[places < ends]]
    return torch.from_numpy(padded)


def _labels(cells: Cells) -> Labels:
    values = row_values(cells)
    rows = [_row_labels(value) for value in values]
    flat = list(chain.from_iterable(rows))
    levels = Levels.of(flat)
    if declared := declared_names(values) or declared_names(flat):
        names = [plain(name) for name in declared]
        levels = Levels(levels.places_in(names), names, ordered=True)
    return Labels(levels, np.array([len(labels) for labels in rows], np.int64))


def _row_labels(value: Any) -> list[Any]:
    if isinstance(value, ImageBoxes):
        names: list[Any] = value.labels.tolist()
        return names
    labels = members(value) if is_several(value) else [] if value is None else [value]
    # A list where one label belongs is refused as a blank is.
    return [None if is_several(label) else label for label in labels]
