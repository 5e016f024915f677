"""The three blocks for labels: one class, several classes, or numbers to predict."""

import math
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from itertools import chain
from typing import ClassVar, cast

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, column_names, refuse_target_among_features
from blocks.api.findings import BlockData, BlockReport
from blocks.api.numbers import (
    ArrayColumn,
    Numbers,
    as_numpy,
    numbers_of,
    parse_numbers,
    refuse_lossy_cast,
    refuse_values,
    require_shape,
)
from blocks.api.predictions import per_item, per_sample, require_numbers, threshold, wrong_shape
from blocks.api.segments import shared_segments
from blocks.core.checks import require_flag, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import CATEGORY, MULTI_CATEGORY, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Floats, Ints, Member, Run
from blocks.core.vocab import NA, Label, Vocab
from blocks.formats.annotations import bounds_of
from blocks.kinds.labels.classes import (
    ADD_NA_FIX,
    MAX_VOCAB,
    Labels,
    check_splits,
    fit_vocab,
    matched,
    refuse_unknown,
    require_vocab,
)
from blocks.kinds.labels.levels import BLANK, UNKNOWN, Levels, is_several, members, plain, spelling
from blocks.kinds.labels.spellings import SEPARATORS
from blocks.sources.cells import printed_labels
from blocks.sources.containers import is_frame, is_series
from blocks.sources.features import NamedLabels, declared_names
from blocks.sources.stored import Streamed, all_of, pieces_of

REGRESSION = "regression"
_CATEGORY_SPECS = (Spec(CATEGORY, "int64", ()),)
_LONGEST_IN_BYTES = 256
_SEVERAL_FIX = (
    "For several labels per row use MultiCategoryBlock; for one-hot rows, take argmax(1) first; for numbers "
    "to predict, use RegressionBlock."
)


@declaration
class CategoryBlock(Block):
    """One class per row, as int64 `[B]`.

    Without a `vocab`, the classes are the labels of every labelled split, sorted, by number if all are numbers. A
    class that only the test split has comes last, so that it moves no other id. An ordered pandas Categorical or a
    Hugging Face `ClassLabel` keeps its own order. As an input, the block takes its classes from the training rows.

    `3`, `3.0` and `"3"` are one class. A CSV column of whole numbers gives `int` labels, while `003` stays text. A
    class with no training row is kept, with a warning. Blank labels, fractions such as `0.5`, and splits that share
    no class are refused.

    Labels that look like slips of one another are treated as follows, unless a `vocab` lists them:

    - Labels that differ only in a closing stop, spaces, invisible characters or full-width letters are one class.
    - `Cat`, `cat!` or a quoted `"cat"` is read as `cat` if it is at most a fifth as common in training. Otherwise it
      is refused, and so is `A` beside `a`, or any such name of fewer than three different letters.
    - `cat; dog` beside `cat` and `dog` is refused, and so is a printed list.
    - `rock/pop` beside `rock` and `pop` is a class of its own, but is refused if it is ten times as rare as each.

    Args:
        vocab: The classes, in the order of their ids. A spelling that it lacks goes to the one class that it
            matches, as in a `test_dl`. Any other label is refused.
        add_na: Whether class 0 is `#na#`, which takes every blank or unknown label.
        max_vocab: The most classes that may be inferred.
    """

    vocab: Collection[Label] | None = None
    add_na: bool = False
    _: KW_ONLY
    max_vocab: int = MAX_VOCAB

    loads_lazily: ClassVar[bool] = False
    has_classes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle(
            self,
            vocab=None if self.vocab is None else require_vocab(self.vocab),
            add_na=require_flag("add_na", self.add_na),
            max_vocab=require_whole("max_vocab", self.max_vocab),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return _CATEGORY_SPECS

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        vocab = fit_vocab(cells, cells.once(_single_labels), self.vocab, self.add_na, self.max_vocab)
        return CategoryEncoder(vocab, self.add_na)


@saved_as("category")
@dataclass(frozen=True)
class CategoryEncoder(Encoder):
    vocab: Vocab
    add_na: bool

    @property
    def specs(self) -> tuple[Spec, ...]:
        return _CATEGORY_SPECS

    @property
    def vocabulary(self) -> Vocab:
        return self.vocab

    def encode(self, cells: Cells) -> Column:
        labels = cells.once(_single_labels)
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

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.labels.checks import inspect_one

        return inspect_one(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        # After BatchMix a target is a weight for each class.
        ids = members[0] if members[0].ndim == 1 else members[0].argmax(dim=1)
        return list(self.vocab[ids])

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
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
        if shared_segments(predicted.columns) is None:
            return self.decode([ids], ())
        return self.decode([per_item(torch.nn.functional.one_hot(ids, count), predicted)], ())


def _refuse_files(cells: Cells) -> None:
    is_column = is_series(cells.values) or isinstance(cells.values, Streamed)
    if is_column and isinstance(first := cells[0], bytes) and len(first) > _LONGEST_IN_BYTES:
        raise DataError(
            f"{cells.name} was given whole files, such as {excerpt(first, 20)}. Name the column of the labels, as "
            "label_col= in a factory or in the ColReader."
        )


def _single_labels(cells: Cells) -> Labels:
    _refuse_files(cells)
    if isinstance(cells.values, Streamed):
        cells.values = cells.values.coded()
    levels = Levels.of(_one_per_row(cells), untyped=cells.rows.file is not None).narrowed()
    if isinstance(cells.values, list) and (names := declared_names(cells.values)):
        return Labels(levels.under(names))
    if not is_series(cells.values):
        # A function that picks a cell hands over the label alone, without the order that its column declares.
        for column in cells.rows.categorical_columns():
            declared = Levels.of(column)
            if declared.ordered and np.array_equal(levels.places_in(declared.names), declared.codes):
                return Labels(declared)
    return Labels(levels)


def _one_per_row(cells: Cells) -> object:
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


def _is_no_label(value: object) -> bool:
    """Containers, and objects that print as their address, have no name that would hold from run to run."""
    return (
        isinstance(value, dict)
        or is_several(value)
        or (not isinstance(value, str) and " at 0x" in str(value))
    )


@declaration
class MultiCategoryBlock(Block):
    """Any number of classes per row, as multi-hot float32 `[B, C]`.

    A row is a list of labels. A string is one label, unless it is a printed list such as `['cat', 'dog']`, or the
    `label_delim` of a `ColReader` splits it. Several columns of 0 and 1 are taken as the classes themselves.

    Args:
        encoded: Whether a row is already one number for each class: 0, 1, or a soft label between the two.
        vocab: As for `CategoryBlock`. With `encoded`, it names the columns.
        add_na: As for `CategoryBlock`.
        max_vocab: As for `CategoryBlock`.
    """

    encoded: bool = False
    vocab: Collection[Label] | None = None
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
        cells.values = all_of(cells.values) if self.encoded or _has_several_columns(cells) else cells.values
        refuse_target_among_features(cells)
        if self.encoded or (not self.add_na and is_indicator_table(cells.values)):
            names = column_names(cells.values) if is_frame(cells.values) else None
            vocab = Vocab(self.vocab or map(plain, names or range(cells.once(_indicators).shape[1])))
            return MultiCategoryEncoder(vocab, encoded=True)
        labels = cells.once(_label_lists)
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
        labels = cells.once(_label_lists)
        ids = matched(cells, labels.levels, self.vocab, "classes")
        if self.add_na:
            ids[ids == UNKNOWN] = self.vocab.o2i[NA]
        refuse_unknown(cells, labels, ids, self.vocab)
        check_splits(cells, labels)
        return MultiHotColumn(ids, np.asarray(labels.counts), len(self.vocab))

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.labels.checks import inspect_several

        return inspect_several(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return [self.vocab[row.nonzero()[:, 0]] for row in members[0]]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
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
        return np.asarray(table)[:, [columns.index(name) for name in wanted]] if is_shuffled else table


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


def is_indicator_table(values: object) -> bool:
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
    return table if table.ndim == 2 else np.asarray(table)[:, None]


def _has_several_columns(cells: Cells) -> bool:
    return isinstance(cells.values, Streamed) and not cells.values.is_one


def _label_lists(cells: Cells) -> Labels:
    _refuse_files(cells)
    # Each piece leaves its distinct labels, and a number for each of its labels.
    names: list[Label | None] = []
    codes, counts, declared = [], np.empty(len(cells), np.int32), None
    for places, piece in pieces_of(cells.values):
        values = as_numpy(piece)
        rows = [_row_labels(value) for value in (values.to_numpy(object) if is_frame(values) else values)]
        flat = list(chain.from_iterable(rows))
        own = Levels.of(flat)
        codes.append(np.where(own.codes == BLANK, len(own.names), own.codes).astype(np.int32) + len(names))
        names += [*own.names, None]
        counts[places] = list(map(len, rows))
        listed = next((value.vocab for value in values if isinstance(value, NamedLabels)), None)
        declared = declared or listed or declared_names(flat)
    merged = Levels.of(names, untyped=cells.rows.file is not None)
    levels = Levels(merged.codes.astype(np.int32)[np.concatenate(codes)], merged.names)  # type: ignore[arg-type]
    return Labels(levels.under(declared) if declared else levels, cast(Ints, counts))


def _row_labels(value: object) -> Sequence[object]:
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


@declaration
class RegressionBlock(Block):
    """Numbers to predict, always as float32: `[B]` for scalars, `[B, ...]` for arrays.

    A row's shape is kept, so targets of shape `(N, 1)` give `[B, 1]`. A blank, a word, NaN and infinity are refused
    by row.

    Args:
        n_out: How many numbers every row must hold. The batch is then `[B, n_out]`.
    """

    n_out: int | None = None

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.n_out is not None:
            settle(self, n_out=require_whole("n_out", self.n_out))

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", None if self.n_out is None else (self.n_out,)),)

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        shape = cells.once(numbers_of).shape[1:]
        if self.n_out not in (None, math.prod(shape)):
            raise DataError(
                f"{cells.name}: n_out={self.n_out}, but each row holds "
                f"{counted(math.prod(shape), 'number')}. Correct `n_out`, or leave it out."
            )
        return RegressionEncoder(shape if self.n_out is None else (self.n_out,))


def as_written(numbers: Member) -> Floats:
    """Through its shortest spelling, float32's 0.1 comes back as 0.1 and not 0.10000000149."""
    values: Floats = numbers.float().numpy().astype(str).astype(np.float64)
    return values


@saved_as("regression")
@dataclass(frozen=True)
class RegressionEncoder(Encoder):
    shape: tuple[int, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", self.shape),)

    @property
    def outputs(self) -> int:
        return math.prod(self.shape)

    def encode(self, cells: Cells) -> Column:
        array = cells.once(numbers_of)
        if len(self.shape) > 1 or math.prod(array.shape[1:]) != self.outputs:
            require_shape(cells, array, self.shape)
        problem = "have a value that is blank, NaN or infinite"
        refuse_values(cells, array, lambda values: ~np.isfinite(values), problem, "Give each a number.")
        refuse_lossy_cast(cells, array, "float32", "Rescale them, or take their logarithm.")
        return ArrayColumn(array, "float32", shape=self.shape)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return list(as_written(members[0]).tolist())

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        values = per_item(preds, predicted)
        if math.prod(values.shape[1:]) != self.outputs:
            raise wrong_shape(values, f"{counted(self.outputs, 'number')} per sample")
        return self.decode([values.reshape(len(values), *self.shape)], ())
