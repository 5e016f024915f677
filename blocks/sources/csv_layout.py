"""The shape of a CSV file: its separator, and the line on which each row starts.

pandas reads the cells, but it pads a short row and lets a stray quote swallow rows without a word, and it
keeps no line numbers. So the standard library's strict reader walks the file first.
"""

import csv
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, report
from blocks.core.types import Ints

DELIMITERS = ("\t", ",", ";", "|")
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


def guess_delimiter(head: Sequence[str], quoting: int) -> str:
    """The separator that cuts the most of a file's first lines into the same number of cells."""

    def agreement(delimiter: str) -> float:
        widths = [len(row) for row in Dialect("", delimiter, quoting).reader(head) if filled_width(row)]
        agreeing = max(Counter(width for width in widths if width > 1).values(), default=0)
        share = agreeing / max(len(widths), 1)
        # A separator that cuts only a few rows, and not the first, is part of their text.
        return share if share > 0.5 or (agreeing and widths[0] > 1) else 0.0

    scores = {delimiter: agreement(delimiter) for delimiter in DELIMITERS}
    if scores[";"] == scores[","] and not re.search(r"(?<![0-9]),|,(?![0-9])", "".join(head)):
        del scores[","]  # Every comma stands between digits, as a decimal mark.
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def filled_width(row: Sequence[str]) -> int:
    """The number of cells up to the last one that holds anything."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return width


def row_lines(lines: Iterable[str], dialect: Dialect, first_line: int, first_row: Sequence[str]) -> Ints:
    """The line on which each row starts, blank rows included. Ragged rows and stray quotes are refused."""
    reader = dialect.reader(_without_padded_quotes(lines, dialect), strict=True)
    width, least = len(first_row), filled_width(first_row)
    ends = array("q", [0])
    ragged: list[tuple[int, int, str]] = []
    try:
        for row in reader:
            if len(row) != width and (filled := filled_width(row)) and (filled > width or len(row) < least):
                ragged.append((first_line + ends[-1], len(row), excerpt(dialect.delimiter.join(row))))
            ends.append(reader.line_num)
    except csv.Error as error:
        raise _stray_quote(dialect, first_line + ends[-1], reader.line_num - ends[-1]) from error
    if ragged:
        raise ragged_rows(dialect, ragged, least, first_line)
    return np.asarray(ends[:-1], np.int64) + first_line


def ragged_rows(dialect: Dialect, cases: Sequence[tuple[int, int, str]], width: int, line: int) -> DataError:
    """The error for rows, each a line, a number of cells and a text, that do not fit the first row."""
    return DataError(
        report(
            f"{dialect.name} has {counted(width, 'column')} on line {line}, but another number in "
            f"{counted(len(cases), 'row')}.",
            cases,
            f"Cells were split at {dialect.delimiter!r}; pass `delimiter=` if that is wrong, or `header=` if "
            "the column names are further down, or quoting=3 if quotes are ordinary text. Otherwise put "
            "double quotes around each cell that holds the separator, keep the separator of a blank cell, "
            "and delete notes and totals.",
            lambda case: f"line {case[0]}: {counted(case[1], 'cell')}: {case[2]}",
        )
    )


def first_rows(lines: Iterable[str], dialect: Dialect, count: int) -> list[tuple[int, list[str]]]:
    """The line and the stripped cells of the first `count` rows that are not empty lines."""

    def numbered() -> Iterator[tuple[int, list[str]]]:
        reader, line = dialect.reader(lines), 1
        for row in reader:
            if len(row) > 1 or filled_width(row):
                yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1

    return list(islice(numbered(), count))


def _without_padded_quotes(lines: Iterable[str], dialect: Dialect) -> Iterator[str]:
    """Spaces after a closing quote are harmless, but the strict reader would stop at them."""
    padding = re.compile(f'" +(?={re.escape(dialect.delimiter)}|$)')
    for line in lines:
        if "\0" in line:
            raise UnicodeError("it holds zero bytes")
        yield padding.sub('"', line) if '" ' in line else line


def _stray_quote(dialect: Dialect, line: int, span: int) -> DataError:
    swallowed = f", so {span} lines would be read as one row" if span > 1 else ""
    return DataError(
        f"{dialect.name}, line {line}: a cell starts with a double quote but does not end with one"
        f"{swallowed}.\nIf quotes in this file are ordinary text, pass quoting=3 (csv.QUOTE_NONE). Otherwise "
        'put quotes around the whole cell and double those inside it: """Yes"" she said".'
    )
