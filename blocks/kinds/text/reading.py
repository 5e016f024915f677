"""The cells of a text or tag column, checked: whole texts, or rows of words or tags."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from blocks.api.cells import Cells
from blocks.core.errors import DataError, excerpt
from blocks.core.tags import saved_as
from blocks.core.types import is_list
from blocks.io.text import read_text
from blocks.kinds.text.ragged import Coded, Value
from blocks.sources.cells import words_in
from blocks.sources.containers import is_frame, is_missing

_MISSING = "the text is missing"


@saved_as("text reader")
@dataclass(frozen=True)
class Reader:
    """How a text column is read. Equal readers share their work through `Cells.once`."""

    as_words: bool
    pair: bool
    encoding: str

    def __call__(self, cells: Cells) -> Coded[str] | list[list[str]]:
        if self.as_words:
            return _read_words(cells, encoding=self.encoding)
        return _read_texts(cells, pair=self.pair, encoding=self.encoding)


def _read_texts(cells: Cells, *, pair: bool, encoding: str) -> list[list[str]]:
    """Every row's text; for pairs, every first text and then every second."""

    def texts_in(cell: object) -> list[str]:
        parts = _parts(cell)
        if pair and (parts is None or len(parts) != 2):
            raise DataError(f"pair=True needs two texts a row, not {excerpt(cell)}")
        if not pair and parts is not None:
            advice = "pass TextBlock(pair=True)" if len(parts) == 2 else "join its words with spaces"
            raise DataError(f"a list, not one text ({advice}): {excerpt(parts)}")
        return [_text(part, encoding) for part in parts or [cell]]

    texts = [text for row in read_rows(cells, texts_in, "have no text that can be read") for text in row]
    return [texts[0::2], texts[1::2]] if pair else [texts]


def _read_words(cells: Cells, *, encoding: str) -> Coded[str]:
    """Every row's words."""

    def some_words(cell: object) -> Sequence[object]:
        if words := words_in(_text(cell, encoding) if isinstance(cell, os.PathLike) else cell):
            return words
        raise DataError(_MISSING)

    if is_frame(cells.values):
        raise DataError(f"{cells.name} got several columns, but tags go with the words of one.")
    words = Coded.of(read_rows(cells, some_words, "have no text that can be read"))
    refuse_marked(
        cells,
        words,
        [not _is_text(word) for word in words.distinct],
        "hold a word that is missing or is not text",
        'Fill it in. pandas reads the words "NA" and "null" as gaps unless it is given keep_default_na=False.',
    )
    return Coded([str(word) for word in words.distinct], words.codes)


def read_rows(
    cells: Cells, read: Callable[[object], Sequence[Value]], problem: str
) -> Iterator[Sequence[Value]]:
    """`read` of each cell. The rows where it raises `DataError` are refused together, at the end."""
    values = cells.values.itertuples(index=False, name=None) if is_frame(cells.values) else cells.values
    faults: dict[int, str] = {}
    for row, cell in enumerate(values):
        try:
            yield read(cell)
        except DataError as error:
            faults[row] = str(error)
    if faults:
        cells.refuse(list(faults), problem, "Correct them.", faults.__getitem__)


def refuse_marked(
    cells: Cells,
    words: Coded[Value],
    marked: list[bool],
    problem: str,
    fix: str,
    detail: Callable[[list[Value], int], str] = lambda own, first: excerpt(own),
) -> None:
    """Refuse the rows with a word or tag that `marked`, a flag for each distinct one, flags.

    `detail` gets a row's values, and the place of the first such.
    """

    def describe(row: int) -> str:
        first = next(place for place, code in enumerate(words.codes[row].tolist()) if marked[code])
        return cells.rows.at_word(row, first, detail(words[row], first))

    if any(marked):
        cells.refuse(words.codes.rows_with(np.array(marked)[words.codes.values]), problem, fix, describe)


def _parts(cell: Any) -> list[object] | None:
    if isinstance(cell, str):
        return None
    return list(cell) if is_list(cell) or getattr(cell, "ndim", 0) == 1 else None


def _text(cell: object, encoding: str) -> str:
    if isinstance(cell, os.PathLike):
        cell = read_text(Path(cell), encoding)
    if is_missing(cell) or (isinstance(cell, str) and (not cell or cell.isspace())):
        raise DataError(_MISSING)
    if not _is_text(cell):
        what = "broken Unicode" if isinstance(cell, str) else f"a {type(cell).__name__}, not text"
        raise DataError(f"{what}: {excerpt(cell)}")
    return str(cell)


def _is_text(value: object) -> bool:
    """Whether a tokenizer can take a value. A spreadsheet makes a number of the text "42"."""
    if not isinstance(value, str):
        return isinstance(value, Real) and value == value
    try:
        return value.isascii() or bool(value.encode())
    except UnicodeError:
        return False
