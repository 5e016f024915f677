"""The cells of a CSV file, and the line on which each row starts.

pandas pads a short row and lets a stray quote swallow rows without a word, keeps no line numbers, and does not
tell which cells were quoted. So the standard library's strict reader walks the file.
"""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.errors import DataError, counted, excerpt
from blocks.formats.csv.layout import Dialect, filled_width

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_CELLS_PER_CHUNK = 50_000
# What `str.strip` takes off. The last of them is the ideographic space.
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


@dataclass(frozen=True)
class Widths:
    """A sound row has `usual` cells; or else `least` or more, with none filled past the first `most`."""

    least: int
    most: int
    usual: int


@dataclass(frozen=True)
class FileCells:
    frame: "DataFrame"
    """The rows that are not blank, indexed by their lines."""
    ragged: dict[int, str]
    """By line, what is wrong with each row that is not sound."""
    tall: list[tuple[int, int, str]]
    """The line, the column and the text of each cell that has several lines."""


def read_cells(
    lines: Iterable[str], dialect: Dialect, first_line: int, widths: Widths, *, keep_spaces: bool
) -> FileCells:
    """Cells lose the white space around them, and unless `keep_spaces` that inside their quotes too."""
    rest, width = iter(lines), widths.usual
    starts, line = array("q"), first_line
    ragged: dict[int, str] = {}
    tall: list[tuple[int, int, str]] = []
    chunks: list[Series[str]] = []
    # Only one chunk's cells are Python objects, where pandas can keep strings in Arrow.
    while chunk := list(islice(rest, _CELLS_PER_CHUNK // width + 1)):
        end = line + len(chunk)
        if (cut := _cut_at_once(chunk, dialect.delimiter, width)) is not None:
            chunks.append(cut)
            starts.extend(range(line, end))
            line = end
            continue
        # A quoted cell may run on past the chunk.
        source = _Source(chain(chunk, rest), dialect)
        taken = source.taken
        flat: list[str] = []
        try:
            for raw in dialect.reader(source, strict=True):
                row = list(map(str.strip, raw))
                if any(row):
                    if len(row) != width:
                        if filled_width(row) > widths.most or len(row) < widths.least:
                            shown = excerpt(dialect.delimiter.join(raw))
                            ragged[line] = f"{counted(len(row), 'cell')}, not {width}: {shown}"
                        row = row[:width] + [""] * (width - len(row))
                    if len(taken) > 1:
                        tall += [(line, place, cell) for place, cell in enumerate(row) if "\n" in cell]
                    if row != raw or source.is_altered:
                        source.restore_quoted(row, keep_spaces=keep_spaces)
                    flat += row
                    starts.append(line)
                line += len(taken)
                taken.clear()
                if line >= end:
                    break
        except csv.Error as error:
            raise _stray_quote(dialect, line, len(taken)) from error
        chunks.append(_stored(flat))
    return FileCells(_as_frame(chunks or [_stored([])], starts, width), ragged, tall)


def _cut_at_once(lines: list[str], delimiter: str, width: int) -> "Series[str] | None":
    """The cells of lines that need no reader, because each is a full row without quotes; else `None`."""
    import pandas as pd

    dtype: Any = pd.Series([""]).dtype
    # To the reader, a run of spaces is one separator.
    if getattr(dtype, "storage", None) != "pyarrow" or delimiter == " ":
        return None
    blank = _WHITE_SPACE + delimiter
    if any('"' in line or line.count(delimiter) != width - 1 or not line.lstrip(blank) for line in lines):
        return None
    import pyarrow as pa  # type: ignore[import-untyped]
    import pyarrow.compute as pc  # type: ignore[import-untyped]

    cells = pc.split_pattern(pa.array(lines, pa.large_string()), delimiter).flatten()
    cut: Series[str] = pd.Series(dtype.__from_arrow__(pc.utf8_trim(cells, _WHITE_SPACE)))
    return cut


class _Source:
    """A file's lines for the strict reader. `taken` holds those of the row that is being read, as they were."""

    def __init__(self, lines: Iterable[str], dialect: Dialect) -> None:
        self.lines, self.dialect = lines, dialect
        self.taken: list[str] = []
        self.is_altered = False
        mark = re.escape(dialect.delimiter)
        self._padding = re.compile(f'" +(?={mark}|$)')
        self._cell = re.compile(f' *+(?:"((?:[^"]++|"")*+)")?[^{mark}]*+{mark}?')

    def __iter__(self) -> Iterator[str]:
        has_quotes, take = self.dialect.quoting != csv.QUOTE_NONE, self.taken.append
        for line in self.lines:
            take(line)
            # Spaces after a closing quote are harmless, but the strict reader would stop at them.
            if has_quotes and '" ' in line and self._padding.search(line):
                self.is_altered = True
                yield self._padding.sub('"', line)
            else:
                yield line

    def restore_quoted(self, row: list[str], *, keep_spaces: bool) -> None:
        """Give the quoted cells of the current row what stands between their quotes."""
        self.is_altered = False
        text = "".join(self.taken)
        if self.dialect.quoting == csv.QUOTE_NONE or '"' not in text:
            return
        for place, quoted in enumerate(self._cell.findall(text)[: len(row)]):
            if quoted and row[place]:
                row[place] = (quoted if keep_spaces else quoted.strip()).replace('""', '"')


def _stored(cells: list[str]) -> "Series[str]":
    import pandas as pd

    if getattr(pd.Series([""]).dtype, "storage", None) == "pyarrow":
        return pd.Series(cells, dtype=str)
    # Without Arrow, equal cells at least share one string.
    distinct: dict[str, str] = {}
    return pd.Series(list(map(distinct.setdefault, cells, cells)), dtype=str)


def _as_frame(chunks: list["Series[str]"], lines: Any, width: int) -> "DataFrame":
    """The cells, which come row after row, as columns. One move for all costs a wide table the least."""
    import pandas as pd

    count, flat = len(lines), pd.concat(chunks, ignore_index=True).array
    chunks.clear()
    turned = flat.take(np.arange(count * width).reshape(count, width).T.ravel())
    if not isinstance(turned.dtype, pd.StringDtype):
        return pd.DataFrame(np.asarray(turned).reshape(width, count).T, np.asarray(lines, np.int64))
    columns = {place: turned[place * count : (place + 1) * count] for place in range(width)}
    return pd.DataFrame(columns, np.asarray(lines, np.int64), copy=False)


def _stray_quote(dialect: Dialect, line: int, span: int) -> DataError:
    swallowed = f", so {span} lines would be read as one row" if span > 1 else ""
    return DataError(
        f"{dialect.name}, line {line}: a cell starts with a double quote but does not end with one"
        f"{swallowed}.\nIf quotes in this file are ordinary text, pass quoting=3 (csv.QUOTE_NONE). Otherwise "
        'put quotes around the whole cell and double those inside it: """Yes"" she said".'
    )
