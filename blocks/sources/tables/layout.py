"""The shape of a CSV file: its rows, and the line on which each starts.

pandas reads the cells, but it pads a short row and lets a stray quote swallow rows without a word, and it
keeps no line numbers. So the standard library's strict reader walks the file first.
"""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from blocks.core.errors import DataError, counted, excerpt
from blocks.core.types import Ints

ROWS_SAMPLED = 500
TITLE_ROWS = 20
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


def row_lines(
    lines: Iterable[str], dialect: Dialect, first_line: int, least: int, most: int, width: int
) -> tuple[Ints, dict[int, str]]:
    """The line on which each row starts, blank rows included; and by line, each row that is ragged.

    A sound row has `width` cells; or else `least` or more, with none filled past the first `most`. Stray
    quotes are refused.
    """
    reader = dialect.reader(_without_padded_quotes(lines, dialect), strict=True)
    ends = array("q", [0])
    ragged: dict[int, str] = {}
    try:
        for row in reader:
            if len(row) != width and (filled := filled_width(row)) and (filled > most or len(row) < least):
                ragged[first_line + ends[-1]] = (
                    f"{counted(len(row), 'cell')}, not {width}: {excerpt(dialect.delimiter.join(row))}"
                )
            ends.append(reader.line_num)
    except csv.Error as error:
        raise _stray_quote(dialect, first_line + ends[-1], reader.line_num - ends[-1]) from error
    return np.asarray(ends[:-1], np.int64) + first_line, ragged


def first_rows(lines: Iterable[str], dialect: Dialect, count: int) -> list[tuple[int, list[str]]]:
    """The line and the stripped cells of the first `count` rows that are not empty lines."""

    def numbered() -> Iterator[tuple[int, list[str]]]:
        reader, line = dialect.reader(lines), 1
        for row in reader:
            if len(row) > 1 or filled_width(row):
                yield line, [cell.strip() for cell in row]
            line = reader.line_num + 1

    return list(islice(numbered(), count))


def pads_cells(lines: Iterable[str], dialect: Dialect) -> bool:
    """Whether it is common, in the first rows, for a cell to start with a space."""
    rows = csv.reader(lines, delimiter=dialect.delimiter, quoting=dialect.quoting)
    padded = [any(cell.startswith(" ") for cell in row) for row in islice(rows, ROWS_SAMPLED)]
    return 10 * sum(padded) > len(padded)


def _without_padded_quotes(lines: Iterable[str], dialect: Dialect) -> Iterator[str]:
    """Spaces after a closing quote are harmless, but the strict reader would stop at them."""
    padding = re.compile(f'" +(?={re.escape(dialect.delimiter)}|$)')
    for line in lines:
        if "\0" in line:
            raise DataError(f"{dialect.name} holds zero bytes, so it is damaged or no text. Save it anew.")
        yield padding.sub('"', line) if '" ' in line else line


def _stray_quote(dialect: Dialect, line: int, span: int) -> DataError:
    swallowed = f", so {span} lines would be read as one row" if span > 1 else ""
    return DataError(
        f"{dialect.name}, line {line}: a cell starts with a double quote but does not end with one"
        f"{swallowed}.\nIf quotes in this file are ordinary text, pass quoting=3 (csv.QUOTE_NONE). Otherwise "
        'put quotes around the whole cell and double those inside it: """Yes"" she said".'
    )
