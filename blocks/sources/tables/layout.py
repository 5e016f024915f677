"""The shape of a CSV file: how it separates its cells, and its first rows."""

import csv
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from blocks.core.errors import DataError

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
