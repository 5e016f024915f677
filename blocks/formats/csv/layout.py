"""Which character separates the cells of a CSV file."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from blocks.core.errors import DataError, excerpt
from blocks.formats.csv.spelling import is_usual_name, shape_of
from blocks.sources.columns import has_names

ROWS_SAMPLED = 500
TITLE_ROWS = 20
MOST_COLUMNS = 100_000
_FEWEST_SAMPLED = TITLE_ROWS + 15
_CELLS_SAMPLED = 100_000
_CHARACTERS_SAMPLED = 1_000_000
_LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class Dialect:
    """How one file, called `name` in messages, separates and quotes its cells."""

    name: str
    delimiter: str
    quoting: Any

    def reader(self, lines: Iterable[str], *, strict: bool = False) -> Any:
        return csv.reader(
            lines, delimiter=self.delimiter, quoting=self.quoting, skipinitialspace=True, strict=strict
        )


@contextmanager
def cells_of_any_length() -> Iterator[None]:
    """The csv module stops at 131,072 characters, which a document in a cell may well pass."""
    usual = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def filled_width(row: Sequence[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def first_lines(lines: Iterable[str]) -> list[str]:
    """A sample of a file, which has fewer lines where they are long."""
    head, characters = [], 0
    for line in lines:
        head.append(line)
        characters += len(line)
        if len(head) >= (_FEWEST_SAMPLED if characters > _CHARACTERS_SAMPLED else ROWS_SAMPLED):
            break
    return head


def first_rows(lines: Iterable[str], dialect: Dialect, above: int) -> list[tuple[int, list[str]]]:
    """The line and the stripped cells of `above` rows and a sample of the next, without empty lines."""
    rows: list[tuple[int, list[str]]] = []
    reader, line, cells = dialect.reader(lines), 1, 0
    for row in reader:
        if len(row) > MOST_COLUMNS and len(rows) == above:
            raise DataError(
                f"{dialect.name}, line {line}: {len(row):,} cells, and a table may have {MOST_COLUMNS:,} "
                "columns. Check that the file has its line breaks, and `delimiter=`. Load a matrix of numbers "
                "with ArrayDataLoaders.from_arrays."
            )
        if len(row) > 1 or filled_width(row):
            rows.append((line, [cell.strip() for cell in row]))
        line, cells = reader.line_num + 1, cells + len(row)
        if len(rows) - above >= (_FEWEST_SAMPLED if cells > _CELLS_SAMPLED else ROWS_SAMPLED):
            break
    return rows


def pads_cells(lines: Iterable[str], dialect: Dialect) -> bool:
    """Whether it is common, in the first rows, for a cell to start with a space."""
    rows = csv.reader(first_lines(lines), delimiter=dialect.delimiter, quoting=dialect.quoting)
    padded = [any(cell.startswith(" ") for cell in row) for row in rows]
    return 10 * sum(padded) > len(padded)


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
