"""One class per row."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from blocks.api.arrays import ArrayColumn
from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, refuse_target_among_features
from blocks.api.numbers import as_numpy
from blocks.api.predictions import per_item, per_sample, require_numbers, threshold, wrong_shape
from blocks.api.survey import Subject, Survey
from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt
from blocks.core.spec import CATEGORY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Member
from blocks.core.vocab import NA, Vocab
from blocks.kinds.labels.classes import (
    ADD_NA_FIX,
    MAX_VOCAB,
    Labels,
    check_splits,
    fit_vocab,
    refuse_unknown,
    require_vocab,
)
from blocks.kinds.labels.levels import BLANK, Levels, is_several, members
from blocks.kinds.labels.matching import matched
from blocks.sources.containers import is_frame, is_series
from blocks.sources.huggingface import declared_names

_SPECS = (Spec(CATEGORY, "int64", ()),)
_SEVERAL_FIX = (
    "For several labels per row use MultiCategoryBlock; for one-hot rows, take argmax(1) first; for numbers "
    "to predict, use RegressionBlock."
)


@declaration
class CategoryBlock(Block):
    """One class per row, as int64 `[B]`.

    A `vocab` keeps its order, and a label outside it is refused. Without one, the labels are sorted, and
    more than `max_vocab` of them are refused. With `add_na`, class 0 is `#na#` and takes every blank or
    unknown label.
    """

    vocab: Any = None
    add_na: bool = False
    _: KW_ONLY
    max_vocab: int = MAX_VOCAB

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            vocab=None if self.vocab is None else require_vocab(self.vocab),
            add_na=require_flag("add_na", self.add_na),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _SPECS

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        vocab = fit_vocab(cells, cells.once(_labels), self.vocab, self.add_na, self.max_vocab)
        return CategoryEncoder(vocab, self.add_na)


@saved_as("category")
@dataclass(frozen=True)
class CategoryEncoder(Encoder):
    vocab: Vocab
    add_na: bool

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _SPECS

    @property
    def vocabulary(self) -> Vocab:
        return self.vocab

    def encode(self, cells: Cells) -> Column:
        labels = cells.once(_labels)
        ids = matched(cells, labels.levels, self.vocab, "classes")
        if self.add_na:
            ids[ids < 0] = self.vocab.o2i[NA]
        if len(blank := np.flatnonzero(ids == BLANK)):
            cells.refuse(
                blank, "have no label", f"Give each a label, or {ADD_NA_FIX}", lambda row: excerpt(cells[row])
            )
        refuse_unknown(cells, labels, ids, self.vocab)
        check_splits(cells, labels)
        return ArrayColumn(ids, "int64", classes=ids)

    def survey(self, subject: Subject) -> Survey:
        from blocks.kinds.labels.checks import inspect_one

        return inspect_one(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        # After BatchMix a target is a weight for each class.
        ids = members[0] if members[0].ndim == 1 else members[0].argmax(dim=1)
        return list(self.vocab[ids])

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        scores, count = per_sample(preds, predicted), len(self.vocab)
        if scores.shape[1:] == (count,):
            require_numbers(scores)
            return self.decode([per_item(scores.float(), predicted)], ())
        if scores.shape[1:] not in ((), (1,)) or (scores.is_floating_point() and count != 2):
            raise wrong_shape(scores, f"[N, {count}] scores or [N] integer ids")
        if scores.is_floating_point():
            return self.decode(
                [(per_item(scores.flatten(), predicted) > threshold(scores, predicted)).long()], ()
            )
        ids = scores.flatten().long()
        if len(outside := ids[(ids < 0) | (ids >= count)]):
            raise DataError(f"A predicted id is {int(outside[0])}, but the ids run from 0 to {count - 1}.")
        if all(column.parents is None for column in predicted.columns):
            return self.decode([ids], ())
        return self.decode([per_item(torch.nn.functional.one_hot(ids, count), predicted)], ())


def _labels(cells: Cells) -> Labels:
    levels = Levels.of(_one_per_row(cells), untyped=cells.rows.file is not None)
    if isinstance(cells.values, list) and (names := declared_names(cells.values)):
        return Labels(levels.under(names))
    if is_frame(table := cells.rows.source) and not is_series(cells.values):
        # A function that picks a cell hands over the label alone, without the order that its column declares.
        for _, column in table.select_dtypes("category").items():
            declared = Levels.of(column.iloc[cells.rows.positions])
            if declared.ordered and np.array_equal(levels.places_in(declared.names), declared.codes):
                return Labels(declared)
    return Labels(levels)


def _one_per_row(cells: Cells) -> Any:
    values = as_numpy(cells.values)
    if getattr(values, "ndim", 1) > 1:
        if (width := int(np.prod(values.shape[1:]))) != 1:
            raise DataError(f"{cells.name} takes one label per row, but each has {width}. {_SEVERAL_FIX}")
        values = values.iloc[:, 0] if is_frame(values) else np.asarray(values).ravel()
    is_flat = isinstance(values, np.ndarray) and values.dtype != object
    if is_flat or (is_series(values) and values.dtype != object and "list" not in str(values.dtype)):
        return values
    if set(map(type, values)) <= {str, int, float}:
        return values
    rows = [members(value) if is_several(value) else [value] for value in values]
    if several := [row for row, labels in enumerate(rows) if len(labels) > 1]:
        fix = _SEVERAL_FIX if cells.getter else "Pick the label with get_y=, such as ItemGetter(1)."
        cells.refuse(
            several,
            "have more than one label",
            fix,
            lambda row: f"{counted(len(rows[row]), 'label')}: {excerpt(cells[row])}",
        )
    if odd := [row for row, labels in enumerate(rows) if labels and _is_no_label(labels[0])]:
        fix = "A label is a string or a whole number: pick it out with get_y=."
        cells.refuse(odd, "hold something that is not a label", fix, lambda row: excerpt(cells[row]))
    return [labels[0] if labels else None for labels in rows]


def _is_no_label(value: Any) -> bool:
    """Containers, and objects that print as their address, have no name that would hold from run to run."""
    return (
        isinstance(value, dict)
        or is_several(value)
        or (not isinstance(value, str) and " at 0x" in str(value))
    )
