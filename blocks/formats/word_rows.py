"""Tables with one word on each row, and their gathering into a row for each sentence."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np

from blocks.core.errors import DataError, excerpt, listing, report
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints
from blocks.sources.columns import Origin, WordPlaces, find_column

if TYPE_CHECKING:
    from pandas import DataFrame, Series

FEW_WORDS = 10
"""Fewer rows of one word each may be a toy's sentences."""
_ROWS_TO_DOUBT = 20
_ROWS_SURVEYED = 5000
# A word may hold a space, as "New York" does, but most do not.
_MOST_SPACED = 0.2
_SEVERAL = r"\S\s+\S|^\[.+\]$"
_SEVERAL_TAGS = rf"{_SEVERAL}|\w,\w"


@saved_as("word rows")
@dataclass(frozen=True)
class WordRows:
    """The columns of a table of words. Without `ids`, a blank row ends a sentence."""

    ids: tuple[Hashable, ...]
    words: Hashable
    tags: Hashable

    @classmethod
    def between_blank_rows(cls, table: "DataFrame", words: Hashable, tags: Hashable) -> Self | None:
        """The layout of a table that has one word and one tag on each row, and blank rows among them."""
        if not (_are_single(table[words]) and _are_single(table[tags], _SEVERAL_TAGS, most=0)):
            return None
        layout = cls((), words, tags)
        rows, starts = layout._starts(table)
        is_parted = starts.sum() > 1
        if not is_parted and len(rows) < FEW_WORDS:
            return None
        for name in table.columns.drop([words, tags]):
            ids = table[name].iloc[rows]
            if _are_single(ids, most=1) and holds_sentence_ids(ids) and id_starts(ids).sum() > starts.sum():
                raise DataError(
                    f"The table has one word on each row, and {excerpt(name)} seems to number sentences that no blank "
                    f"rows part. Pass sentence_col={excerpt(name)}, or end each sentence with a blank row."
                )
        return layout if is_parted else None

    def sentences(self, table: "DataFrame", whole: Hashable = None) -> "DataFrame":
        """A row for each sentence, with lists of its words and tags.

        Any other column has one value if no sentence has two, as the column `whole` must; else lists too.
        """
        import pandas as pd

        origin = Origin.of(table)
        if origin is not None and origin.ragged:
            # Which sentence such a row belongs to cannot be told, so it cannot be skipped either.
            raise DataError(origin.complaint)
        rows, starts = self._starts(table)
        numbers = rows if origin is None else table.index.to_numpy()[rows]
        bounds = list(pairwise([*np.flatnonzero(starts).tolist(), len(rows)]))
        listed = [find_column(table, self.words, "text_col"), self.tags]
        columns = []
        for name, column in table.iloc[rows].items():
            cells = column.astype(object).where(~_blanks(column), None)
            if name not in listed:
                owners = starts.cumsum()
                mixed = np.flatnonzero(cells.map(str, na_action="ignore").groupby(owners).nunique() > 1)
                if not len(mixed):
                    columns.append(cells.groupby(owners).first().tolist())
                    continue
                if name == whole:
                    headline = f"The split column {excerpt(name)} changes within a sentence."
                    unit = "row" if origin is None else "line"
                    cases = [f"the sentence from {unit} {number}" for number in numbers[starts][mixed]]
                    raise DataError(report(headline, cases, "Give all words of a sentence one split."))
            values = cells.tolist()
            columns.append([values[start:stop] for start, stop in bounds])
        found = pd.DataFrame(dict(enumerate(columns)), index=numbers[starts]).set_axis(table.columns, axis=1)
        places = WordPlaces({int(numbers[start]): numbers[start:stop] for start, stop in bounds})
        found.attrs = {**table.attrs, "word_places": places, "word_rows": self}
        return found

    def new_sentences(self, table: "DataFrame") -> "DataFrame":
        """The sentences of a new table, which may have a row for each already."""
        if len(table) < 2 or not _are_single(table[find_column(table, self.words, "text_col")]):
            return table
        if not self.ids and Origin.of(table) is None and self._starts(table)[1].sum() < 2:
            raise DataError(
                "In training a blank row ended each sentence, but this table of words has none. pandas drops "
                "empty lines, so pass test_dl the file itself; or a list of sentences, each a list of words."
            )
        return self.sentences(table)

    def _starts(self, table: "DataFrame") -> tuple[Ints, Array]:
        """The positions of the rows that stand for a word, and which of those start a sentence."""
        is_blank = np.all([_blanks(column) for _, column in table.items()], axis=0)
        if self.ids:
            starts = self._starts_by_ids(table) & ~is_blank
            # pandas makes a gap of the word "NA", so a blank row within a sentence is a word that went missing.
            filled = np.flatnonzero(~is_blank)
            is_end = np.append(starts[filled], True)[np.searchsorted(filled, np.arange(len(table)))]
            rows = np.flatnonzero(~is_blank | ~is_end)
        else:
            starts = np.append(True, is_blank[:-1] | _lines_were_dropped(table))
            rows = np.flatnonzero(~is_blank)
        starts = starts[rows]
        starts[:1] = True
        return rows, starts

    def _starts_by_ids(self, table: "DataFrame") -> Array:
        names = [find_column(table, key, "sentence_col") for key in self.ids]
        starts: Array = np.any([id_starts(table[name]) for name in names], axis=0)
        runs, distinct = int(starts.sum()), len(table[names].drop_duplicates())
        if len(table) and not runs:
            raise DataError(
                f"`sentence_col` names {listing(names)}, which is blank in every row. Fill in the ids."
            )
        if len(table) >= _ROWS_TO_DOUBT and 2 * runs > len(table) and runs > 2 * distinct:
            raise DataError(
                f"The rows that share a value of {listing(names)} do not follow one another, so most sentences "
                "would have one word. Sort the words into their sentences' order, or correct `sentence_col`."
            )
        return starts


def id_starts(ids: "Series") -> Array:
    """Where a sentence starts. An id may be on its first row only, and may come again in another document."""
    filled = np.flatnonzero(~_blanks(ids))
    codes = ids.iloc[filled].factorize()[0]
    is_new = np.diff(codes, prepend=-1) != 0
    if 2 * len(filled) <= len(ids):
        is_new |= np.diff(filled, prepend=-1) > 1
    starts = np.zeros(len(ids), bool)
    starts[filled[is_new]] = True
    return starts


def holds_sentence_ids(column: "Series") -> bool:
    """An id lasts for some rows and seldom comes again, which a tag or a part of speech does."""
    starts = id_starts(column)
    return bool(starts[0] and 1 < starts.sum() <= len(column) / 2 and 2 * column.nunique() > starts.sum())


def _blanks(column: "Series") -> Array:
    if column.dtype == object:
        empty = [isinstance(cell, str) and not cell.strip() for cell in column.tolist()]
    else:
        empty = column.isin([""]).tolist()
    blanks: Array = column.isna().to_numpy() | np.array(empty, bool)
    return blanks


def _are_single(column: "Series", several: str = _SEVERAL, most: float = _MOST_SPACED) -> bool:
    head = column.iloc[:_ROWS_SURVEYED].dropna()
    if head.empty or not all(map(np.isscalar, head)):
        return False
    return bool(head.astype(str).str.contains(several).mean() <= most)


def _lines_were_dropped(table: "DataFrame") -> Array:
    """For each row but the last, whether its file has a blank row after it, which the reader left out."""
    if Origin.of(table) is None:
        return np.zeros(len(table) - 1, bool)
    spare: Array = np.diff(table.index.to_numpy()) - 1
    before = np.flatnonzero(spare > 0)
    for _, column in table.iloc[before].items():
        spare[before] -= column.astype(str).str.count("\n").to_numpy(np.int64)
    return spare > 0
