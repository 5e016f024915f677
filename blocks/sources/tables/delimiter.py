"""Which character separates the cells of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from blocks.core.errors import DataError, excerpt
from blocks.sources.tables.columns import has_names
from blocks.sources.tables.layout import ROWS_SAMPLED, TITLE_ROWS, Dialect, filled_width
from blocks.sources.tables.spelling import is_usual_name, shape_of

_DELIMITERS = ("\t", ",", ";", "|")
_COLUMNS_JUDGED = 60
_SEPARATING_COMMA = re.compile(r"(?<![0-9]),(?! )|,(?![ 0-9])")
"""A comma that people do not type: no space follows it, and it is not inside a number."""


def guess_dialect(name: str, head: Sequence[str], quoting: int, wanted: Iterable[Any] = ()) -> Dialect:
    """Of the separators that give the `wanted` or the usual names, the one that cuts a file's `head` most evenly."""
    sample = "".join(head)
    dialects = [Dialect(name, mark, quoting) for mark in _DELIMITERS if mark == "," or mark in sample]
    rows = {each: _rows(each, head) for each in dialects}
    fitting = [each for each in dialects if any(has_names(row, wanted) for row in rows[each][:TITLE_ROWS])]
    scores = {each: _agreement(rows[each]) for each in fitting or dialects}
    if not (best := max(scores.values())):
        return next((each for each in scores if each.delimiter == ","), next(iter(scores)))
    named = [each for each, score in scores.items() if score and _usual_names(each, head) > 1]
    if len(named) == 1:
        return named[0]
    # Commas in every row may all belong to texts and numbers, while a title or a short row upsets the other mark.
    are_commas_typed = _SEPARATING_COMMA.search(sample) is None
    is_close = are_commas_typed and scores.get(Dialect(name, ",", quoting)) == best
    tied = [each for each, score in scores.items() if score == best or (is_close and score > 0.5)]
    # Text seldom holds a tab.
    if len(tied) == 1 or tied[0].delimiter == "\t":
        return tied[0]
    for evidence in (_keeps_quotes_whole, _keeps_numbers_whole, _usual_names, _known_shapes):
        found = [evidence(dialect, head) for dialect in tied]
        tied = [dialect for dialect, each in zip(tied, found, strict=True) if each == max(found)]
    if len(tied) > 1:
        first = next(line.strip() for line in head if line.strip())
        raise DataError(
            f"The cells of {name} could be separated by {' or by '.join(repr(d.delimiter) for d in tied)}: "
            f"its first line is {excerpt(first)}.\nPass {' or '.join(f'delimiter={d.delimiter!r}' for d in tied)}."
        )
    return tied[0]


def _rows(dialect: Dialect, head: Sequence[str]) -> list[list[str]]:
    rows = [row for row in dialect.reader(head) if filled_width(row)]
    # The sample may end inside a cell of many lines.
    return rows[:-1] if len(head) >= ROWS_SAMPLED and len(rows) > 1 else rows


def _agreement(rows: Sequence[Sequence[str]]) -> float:
    widths = [len(row) for row in rows]
    agreeing = max(Counter(width for width in widths if width > 1).values(), default=0)
    share = agreeing / max(len(widths), 1)
    # A separator that cuts only a few rows, and not the first, is part of their text.
    return share if share > 0.5 or (agreeing and widths[0] > 1) else 0.0


def _keeps_quotes_whole(dialect: Dialect, head: Sequence[str]) -> int:
    try:
        list(dialect.reader(head, strict=True))
    except csv.Error:
        return False
    return True


def _keeps_numbers_whole(dialect: Dialect, head: Sequence[str]) -> int:
    """Commas that all stand between digits are decimal marks."""
    return dialect.delimiter != "," or re.search(r"(?<![0-9]),|,(?![0-9])", "".join(head)) is not None


def _usual_names(dialect: Dialect, head: Sequence[str]) -> int:
    first: list[str] = next(filter(filled_width, dialect.reader(head)), [])
    return sum(is_usual_name(cell.strip()) for cell in first[:_COLUMNS_JUDGED])


def _known_shapes(dialect: Dialect, head: Sequence[str]) -> int:
    """The number of columns that hold only numbers, file names, tags or lists, below a possible header."""
    rows = _rows(dialect, head)
    # Commas cut numbers off `May 3, 2020` and `1,5` too.
    cuts_texts = dialect.delimiter == "," and _SEPARATING_COMMA.search("".join(head)) is None
    unknown = {None, "number"} if cuts_texts else {None}
    columns = islice(zip(*rows[1:] or rows, strict=False), _COLUMNS_JUDGED)
    return sum(unknown.isdisjoint(shape_of(cell.strip()) for cell in column) for column in columns)
