"""The rows of a CSV file: their cells, the line on which each starts, and those that do not fit the header.

pandas pads a short row and lets a stray quote swallow rows without a word, keeps no line numbers, and does not
tell which cells were quoted. So the standard library's strict reader walks every part of a file that has such rows.
"""

import csv
import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import chain, islice
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import DataError, Problem, counted, excerpt, report
from blocks.formats.csv.dialect import ROWS_SAMPLED, Dialect, filled_width
from blocks.sources.cells import is_phrase, kind_of, shape_of

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_CELLS_PER_CHUNK = 50_000
# Each call to pandas has a cost of its own, so plain chunks are split several at a time.
_CHUNKS_PER_SPLIT = 8
# What `str.strip` takes off. The last of them is the ideographic space.
_WHITE_SPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))
_ROWS_PER_LABEL = 5
_WORDS_OF_A_TEXT = 3


@dataclass(frozen=True)
class Widths:
    """A sound row has `usual` cells; or else `least` or more, with none filled past the first `most`."""

    least: int
    most: int
    usual: int


@dataclass(frozen=True)
class Verbatim:
    """What it takes to give cells as they were written."""

    endings: Sequence[str]
    """That of each line of the file, or none if all are `\\n`."""
    is_padded: bool
    """Whether white space outside quotes belongs to the file's layout, and not to its cells."""

    def text_of(self, lines: Sequence[str], first_line: int) -> str:
        """The row that has these lines, without its own ending."""
        *above, last = lines
        if self.endings:
            above = [line[:-1] + self.endings[at] for at, line in enumerate(above, first_line - 1)]
        return "".join(above) + last.removesuffix("\n")


@dataclass(frozen=True)
class FileCells:
    frame: "DataFrame"
    """The rows that are not blank, indexed by their lines."""
    ragged: dict[int, str]
    """By line, what is wrong with each row that is not sound."""
    tall: list[tuple[int, int, str]]
    """The line, the column and the text of each cell that has several lines."""


def read_cells(
    lines: Iterable[str],
    dialect: Dialect,
    first_line: int,
    widths: Widths,
    verbatim: Verbatim | None,
    *,
    keep_spaces: bool,
) -> FileCells:
    """Unless `verbatim`, cells are stripped: outside their quotes, and without `keep_spaces` inside too."""
    rest, width = iter(lines), widths.usual
    starts, line = array("q"), first_line
    ragged: dict[int, str] = {}
    tall: list[tuple[int, int, str]] = []
    chunks: list[Series[str]] = []
    # To the reader, a run of spaces is one separator.
    can_split = _stores_arrow() and dialect.delimiter != " " and verbatim is None
    plain: list[str] = []

    def split_plain() -> None:
        if plain:
            chunks.append(_split(plain, dialect.delimiter))
            plain.clear()

    # Only one chunk's cells are Python objects, where pandas can keep strings in Arrow.
    while chunk := list(islice(rest, _CELLS_PER_CHUNK // width + 1)):
        end = line + len(chunk)
        if can_split and _are_plain(chunk, dialect.delimiter, width):
            plain.append(dialect.delimiter.join(chunk))
            if len(plain) == _CHUNKS_PER_SPLIT:
                split_plain()
            starts.extend(range(line, end))
            line = end
            continue
        split_plain()
        # A quoted cell may run on past the chunk.
        source = _Lines(chain(chunk, rest), dialect)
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
                    if verbatim is not None:
                        source.restore_written(
                            row, verbatim.text_of(taken, line), is_padded=verbatim.is_padded
                        )
                    elif row != raw or source.is_altered:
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
    split_plain()
    return FileCells(_as_frame(chunks or [_stored([])], starts, width), ragged, tall)


def _are_plain(lines: list[str], delimiter: str, width: int) -> bool:
    """Whether the lines need no reader, because each is a full row without quotes."""
    blank = _WHITE_SPACE + delimiter
    return not any(
        '"' in line or line.count(delimiter) != width - 1 or not line.lstrip(blank) for line in lines
    )


def _split(texts: list[str], delimiter: str) -> "Series[str]":
    """The cells of plain lines. `read_csv` takes several times as long for them, and far more where they are wide."""
    import pandas as pd

    lists = pd.Series(texts, dtype="large_string[pyarrow]").str.split(delimiter, regex=False)
    cells: Series[str] = lists.list.flatten().astype(str).str.strip(_WHITE_SPACE)  # type: ignore[attr-defined]
    return cells.reset_index(drop=True)


def _stores_arrow() -> bool:
    """Whether pandas keeps strings in Arrow, as it does from version 3 if pyarrow is installed."""
    import pandas as pd

    return getattr(pd.Series([""]).dtype, "storage", None) == "pyarrow"


class _Lines:
    """A file's lines for the strict reader. `taken` holds those of the row that is being read, as they were."""

    def __init__(self, lines: Iterable[str], dialect: Dialect) -> None:
        self.lines, self.dialect = lines, dialect
        self.taken: list[str] = []
        self.is_altered = False
        mark = re.escape(dialect.delimiter)
        self._padding = re.compile(f'" +(?={mark}|$)')
        self._cell = re.compile(f'( *+(?:"((?:[^"]++|"")*+)")?[^{mark}]*+){mark}?')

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
        for place, (_, quoted) in enumerate(self._cell.findall(text)[: len(row)]):
            if quoted and row[place]:
                row[place] = (quoted if keep_spaces else quoted.strip()).replace('""', '"')

    def restore_written(self, row: list[str], text: str, *, is_padded: bool) -> None:
        """Give the cells of the current row every character that they have in its `text`."""
        if self.dialect.quoting == csv.QUOTE_NONE:
            cells = [(whole, "") for whole in text.split(self.dialect.delimiter)]
        else:
            cells = self._cell.findall(text)
        for place, (whole, quoted) in enumerate(cells[: len(row)]):
            if row[place] and (quoted or not is_padded):
                row[place] = quoted.replace('""', '"') or whole


def _stored(cells: list[str]) -> "Series[str]":
    import pandas as pd

    if _stores_arrow():
        return pd.Series(cells, dtype=str)
    # Without Arrow, equal cells at least share one string.
    distinct: dict[str, str] = {}
    return pd.Series(list(map(distinct.setdefault, cells, cells)), dtype=str)


def _as_frame(chunks: list["Series[str]"], lines: Sequence[int], width: int) -> "DataFrame":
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


def refuse_swallowed_rows(cells: FileCells, dialect: Dialect, *, is_padded: bool) -> None:
    """Two stray quotes can pair up into one cell whose lines are whole rows."""
    frame = cells.frame
    width, mark = frame.shape[1], dialect.delimiter
    kinds = cache(lambda place: {kind_of(cell.strip()) for cell in frame.iloc[:, place].unique()} - {""})
    for line, place, cell in cells.tall if width > 1 else ():
        padded = mark * place + cell + mark * (width - place - 1)
        rows = [part.split(mark) for part in padded.split("\n") if part]
        if any(len(row) != width for row in rows) or _is_typed(cell, mark, frame, is_padded=is_padded):
            continue
        # Text seldom holds a tab. What follows another separator must fit the column it would fall in.
        beside = [(each.strip(), at) for row in rows for at, each in enumerate(row) if at != place]
        if mark == "\t" or any(
            shape_of(each) in ("tags", "file") or kind_of(each) in kinds(at) for each, at in beside
        ):
            raise DataError(
                f"{dialect.name}, line {line}: a double quote opens a cell that swallows {len(rows)} "
                f"lines which look like rows: {excerpt(cell)}.\nIf quotes in this file are ordinary "
                "text, pass quoting=3 (csv.QUOTE_NONE). If this really is one cell, pass quoting=1."
            )


def _is_typed(cell: str, mark: str, frame: "DataFrame", *, is_padded: bool) -> bool:
    """Whether a cell's separators are as people type them: a tab indents, and a comma has a space after it."""
    if mark == "\t":
        is_indented = not any("\t" in line.lstrip() for line in cell.split("\n"))
        # Where rows start with a blank cell, they too look indented.
        return is_indented and bool((frame[0].iloc[1:ROWS_SAMPLED] != "").mean() > 0.5)
    ungrouped = re.sub(r"(?<=[0-9]),(?=[0-9]{3}\b)", "", cell)
    return not is_padded and re.search(f"{re.escape(mark)}(?! )", ungrouped) is None


def shifted_rows(body: "DataFrame", named: int, dialect: Dialect) -> dict[int, str]:
    """By line, the rows whose cells past the `named` ones are no notes: a bare separator pushed them there."""
    has_more = (body.iloc[:, named:] != "").any(axis=1)
    plain, shifted = body[~has_more], {}
    rows = dict(zip(body.index[has_more], body[has_more].to_numpy().tolist(), strict=True))
    for place in range(1, named if rows and len(plain) else 0):
        known = {kind_of(cell) for cell in plain[place].unique()} - {""}
        is_settled = len(plain) >= _ROWS_PER_LABEL * (len(known) + 1) and not any(map(is_phrase, known))
        for line, row in rows.items():
            own, *later = map(kind_of, row[place:])
            if own and known and own not in known and (is_settled or known.intersection(later)):
                cells = row[: filled_width(row)]
                shifted[line] = (
                    f"{counted(len(cells), 'cell')} filled for {counted(named, 'name')}, and {excerpt(row[place])} "
                    f"does not fit its column: {excerpt(dialect.delimiter.join(cells))}"
                )
    return shifted


def cut_texts(body: "DataFrame", named: int, dialect: Dialect) -> dict[int, str]:
    """By line, the rows with cells beyond a last column of texts: notes, or the rest of a text cut at a separator."""
    has_more = (body.iloc[:, named:] != "").any(axis=1)
    texts, beyond = body[named - 1], body[named][has_more]
    if not has_more.any() or texts.str.contains(" ", regex=False).mean() <= 0.5:
        return {}
    is_label = 2 * texts.nunique() <= len(texts) and texts.str.count(" ").mean() < _WORDS_OF_A_TEXT
    is_column = has_more.all() or (
        has_more.mean() > 0.5 and beyond.str.contains(" ", regex=False).mean() < 0.5
    )
    rows = body[has_more].iloc[: 0 if is_label or is_column else None, named - 1 :]
    return {
        line: f"a cell beyond the named ones: {excerpt(dialect.delimiter.join(row[: filled_width(row)]))}"
        for line, row in zip(rows.index, rows.to_numpy().tolist(), strict=True)
    }


def ragged_report(ragged: Mapping[int, str], dialect: Dialect, first_line: int) -> Problem:
    return report(
        f"{dialect.name} has {counted(len(ragged), 'row')} with another number of cells than line {first_line}.",
        list(ragged),
        f"Cells were split at {dialect.delimiter!r}; pass `delimiter=` if that is wrong, or `header=` if "
        "the column names are further down, or quoting=3 if quotes are ordinary text. Otherwise put "
        "double quotes around each cell that holds the separator, keep the separator of a blank cell, "
        "give a column of notes a name, and delete totals.",
        lambda line: f"line {line}: {ragged[line]}",
    )


def with_stand_ins(body: "DataFrame", ragged: Mapping[int, str]) -> "DataFrame":
    """`body` with a sound row's cells in each ragged row, which keeps its position until it is refused.

    Its own cells are in the wrong columns, and would mislead a splitter or a guess at what a column holds.
    """
    if not ragged:
        return body
    is_ragged = body.index.isin(list(ragged))
    return body.take(np.where(is_ragged, is_ragged.argmin(), np.arange(len(body)))).set_axis(body.index)
