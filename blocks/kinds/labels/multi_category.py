"""Any number of classes per row."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import Any, ClassVar

import numpy as np
import torch

from blocks.api.arrays import ArrayColumn
from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, column_names, refuse_target_among_features
from blocks.api.numbers import Numbers, as_numpy, numbers_of, parse_numbers, refuse_values
from blocks.api.predictions import per_item, per_sample, threshold, wrong_shape
from blocks.api.survey import Subject, Survey
from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import MULTI_CATEGORY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Ints, Member, Run
from blocks.core.vocab import NA, Vocab
from blocks.formats.annotations import bounds_of
from blocks.kinds.labels.classes import (
    MAX_VOCAB,
    Labels,
    check_splits,
    fit_vocab,
    refuse_unknown,
    require_vocab,
)
from blocks.kinds.labels.levels import UNKNOWN, Levels, is_several, members, plain, spelling
from blocks.kinds.labels.matching import matched
from blocks.kinds.labels.spellings import SEPARATORS
from blocks.sources.cells import printed_labels
from blocks.sources.containers import is_frame
from blocks.sources.huggingface import NamedLabels, declared_names


@declaration
class MultiCategoryBlock(Block):
    """Any number of classes per row, as multi-hot float32 `[B, C]`.

    A row is a list of labels; a string is one label. With `encoded`, a row is already one 0 or 1 per class,
    and `vocab` names the columns. `add_na` and `max_vocab` are as in `CategoryBlock`.
    """

    encoded: bool = False
    vocab: Any = None
    add_na: bool = False
    _: KW_ONLY
    max_vocab: int = MAX_VOCAB

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            encoded=require_flag("encoded", self.encoded),
            vocab=None if self.vocab is None else require_vocab(self.vocab),
            add_na=require_flag("add_na", self.add_na),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )
        if self.encoded and self.add_na:
            raise DataError("With encoded=True no label can be unknown, so leave out add_na=True.")

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(MULTI_CATEGORY, "float32", (None,)),)

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        if self.encoded or (not self.add_na and is_indicator_table(cells.values)):
            names = column_names(cells.values) if is_frame(cells.values) else None
            vocab = self.vocab or Vocab(map(plain, names or range(cells.once(_indicators).shape[1])))
            return MultiCategoryEncoder(vocab, encoded=True)
        labels = cells.once(_labels)
        if self.vocab is None and not labels.levels.ordered:
            _check_inferred(cells, labels)
        vocab = fit_vocab(cells, labels, self.vocab, self.add_na, self.max_vocab)
        return MultiCategoryEncoder(vocab, add_na=self.add_na)


@saved_as("multi-category")
@dataclass(frozen=True)
class MultiCategoryEncoder(Encoder):
    vocab: Vocab
    encoded: bool = False
    add_na: bool = False

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(MULTI_CATEGORY, "float32", (len(self.vocab),)),)

    @property
    def vocabulary(self) -> Vocab:
        return self.vocab

    def encode(self, cells: Cells) -> Column:
        if self.encoded:
            return ArrayColumn(self._in_vocab_order(cells, cells.once(_indicators)), "float32")
        labels = cells.once(_labels)
        ids = matched(cells, labels.levels, self.vocab, "classes")
        if self.add_na:
            ids[ids == UNKNOWN] = self.vocab.o2i[NA]
        refuse_unknown(cells, labels, ids, self.vocab)
        check_splits(cells, labels)
        return MultiHotColumn(ids, np.asarray(labels.counts), len(self.vocab))

    def survey(self, subject: Subject) -> Survey:
        from blocks.kinds.labels.checks import inspect_several

        return inspect_several(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        return [self.vocab[row.nonzero()[:, 0]] for row in members[0]]

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        scores = per_sample(preds, predicted)
        if scores.shape[1:] != (len(self.vocab),):
            raise wrong_shape(scores, f"[N, {len(self.vocab)}] logits or probabilities")
        return self.decode([per_item(scores, predicted) > threshold(scores, predicted)], ())

    def _in_vocab_order(self, cells: Cells, table: Numbers) -> Numbers:
        if table.shape[1] != len(self.vocab):
            raise DataError(
                f"{cells.name}: each row has {counted(table.shape[1], 'value')}, but the vocabulary has "
                f"{len(self.vocab)}: {listing(self.vocab)}. With encoded=True it names each column."
            )
        columns, wanted = list(map(spelling, column_names(cells.values))), list(map(spelling, self.vocab))
        is_shuffled = columns != wanted and set(columns) == set(wanted)
        return table[:, [columns.index(name) for name in wanted]] if is_shuffled else table


class MultiHotColumn(Column):
    """The ids of all rows, end to end, so that memory goes by the labels and not by rows times classes."""

    def __init__(self, ids: Ints, counts: Ints, width: int) -> None:
        self._ids = ids
        self._bounds = bounds_of(counts)
        self._width = width

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        ends = self._bounds[rows + 1]
        counts = ends - self._bounds[rows]
        owners = np.repeat(np.arange(len(rows)), counts)
        ids = self._ids[np.arange(len(owners)) + (ends - counts.cumsum())[owners]]
        batch = np.zeros((len(rows), self._width), np.float32)
        batch[owners[ids >= 0], ids[ids >= 0]] = 1
        return (torch.from_numpy(batch),)


def is_indicator_table(values: Any) -> bool:
    """Whether `values` is a table of several columns that hold only 0, 1 and gaps."""
    if not is_frame(values) or values.shape[1] < 2:
        return False
    parsed = (parse_numbers(column) for _, column in values.items())
    return all(
        not stray.any() and ((numbers == 0) | (numbers == 1) | np.isnan(numbers)).all()
        for numbers, stray in parsed
    )


def _indicators(cells: Cells) -> Numbers:
    table = numbers_of(cells)
    if table.ndim > 2:
        raise DataError(
            f"{cells.name}: an encoded row is one value per class, not of shape {table.shape[1:]}."
        )
    fix = (
        "Write 1 where a class applies and 0 where it does not. For lists of labels, leave out encoded=True."
    )
    problem = "have a value that is blank or not from 0 to 1"
    refuse_values(cells, table, lambda values: ~((values >= 0) & (values <= 1)), problem, fix)
    return table if table.ndim == 2 else table[:, None]


def _labels(cells: Cells) -> Labels:
    values = as_numpy(cells.values)
    rows = [_row_labels(value) for value in (values.to_numpy(object) if is_frame(values) else values)]
    flat = list(chain.from_iterable(rows))
    levels = Levels.of(flat, untyped=cells.rows.file is not None)
    listed = next((value.vocab for value in values if isinstance(value, NamedLabels)), None)
    if names := listed or declared_names(flat):
        levels = levels.under(names)
    return Labels(levels, np.fromiter(map(len, rows), np.int64, len(rows)))


def _row_labels(value: Any) -> list[Any]:
    if isinstance(value, str):
        with suppress(DataError):
            if (labels := printed_labels(value)) is not None:
                return labels
    return members(value) if is_several(value) else [value]


def _check_inferred(cells: Cells, labels: Labels) -> None:
    names, counts = labels.levels.names, np.asarray(labels.counts)
    if not names:
        raise DataError(f"{cells.name}: no row has any label. Check the column or the getter.")
    if (
        all(spelling(name) in ("0", "1", "True", "False") for name in names)
        and counts.min() == counts.max() > 1
    ):
        raise DataError(
            f"{cells.name}: every row is {counts[0]} zeros and ones, such as {excerpt(cells[0])}. If each "
            "stands for a class, use MultiCategoryBlock(encoded=True, vocab=[...])."
        )
    # A list, such as `label_delim` makes, has been split as the user wants it.
    for mark in f"{SEPARATORS} " if counts.max() == 1 and _holds_strings(cells) else "":
        joined = [name for name in names if isinstance(name, str) and mark in name]
        if mark == " " and joined:
            known = set(names)
            joined = [name for name in joined if known.intersection(name.split())]
        if joined:
            raise DataError(
                f"{cells.name}: each row has one label, such as {excerpt(joined[0])}. If that is several, "
                f"pass label_delim={mark!r} to ColReader or the factory. If it is one class, list all the "
                "classes in `vocab`."
            )


def _holds_strings(cells: Cells) -> bool:
    return any(isinstance(value, str) and not value.startswith("[") for value in cells.values)
