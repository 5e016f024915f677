"""A CSV file as a table of strings."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from numbers import Integral
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from blocks.core.checks import bad_value, require_choice, require_text
from blocks.core.errors import DataError, excerpt, printable, warn
from blocks.core.types import FilePath
from blocks.sources.encodings import opened_text, require_encoding
from blocks.sources.files import require_path
from blocks.sources.numerals import COMMA_NUMBER, groups_thousands
from blocks.sources.rows import Origin
from blocks.sources.tables.columns import has_names
from blocks.sources.tables.delimiter import guess_dialect
from blocks.sources.tables.header import has_header, refuse_title, unclear_header
from blocks.sources.tables.layout import (
    ROWS_SAMPLED,
    Dialect,
    cells_of_any_length,
    filled_width,
    first_rows,
    pads_cells,
    row_lines,
)
from blocks.sources.tables.locating import no_such_file
from blocks.sources.tables.odd_columns import (
    has_row_names,
    leaves_room_for_notes,
    shifted_rows,
    warn_of_cut_texts,
)
from blocks.sources.tables.odd_rows import (
    ragged_report,
    refuse_repeated_names,
    refuse_swallowed_rows,
    warn_of_total,
    with_stand_ins,
)

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_CELLS_PER_CHUNK = 2_000_000


def read_table(
    file: FilePath,
    *,
    delimiter: str | None = None,
    header: int | str | None = "infer",
    encoding: str = "utf-8-sig",
    quoting: int = csv.QUOTE_MINIMAL,
    decimal: str | None = ".",
    names: Any = None,
    wanted: Iterable[Any] = (),
    expects_names: bool = False,
    is_item: Callable[[str], bool] | None = None,
) -> "DataFrame":
    """A CSV file as stripped strings, indexed by the line on which each row starts.

    Without a header or `names` the columns are 0, 1, 2 and so on. With `decimal=","` numbers are
    respelt with a point. `wanted` holds the caller's arguments that choose columns: a first row that has
    the names among them is the header, whatever it looks like, as is any if the caller `expects_names`.
    A cell that `is_item`, as the name of an image that exists, speaks for a first row of data.
    A few ragged rows are left to whoever binds the table, to refuse or to skip: see `Origin.ragged`.
    """
    _check_options(delimiter, header, encoding, quoting, decimal)
    file = require_path("file", file)
    if not file.is_file():
        raise no_such_file(file)
    name = printable(str(file))
    wanted = tuple(wanted) if names is None else ()
    with opened_text(file, encoding) as text, cells_of_any_length():
        if delimiter is None:
            dialect = guess_dialect(name, list(islice(_from_line(text, 1), ROWS_SAMPLED)), quoting, wanted)
        else:
            dialect = Dialect(name, delimiter, quoting)
        line, first, below, row_names = _table_head(text, dialect, header, wanted)
        if header != "infer" or expects_names or row_names or has_names(first, wanted):
            is_named: bool | None = header is not None
        else:
            is_named = has_header(first, below, _rows_from(text, line, dialect), is_item)
        least = filled_width(first) + row_names
        most = least if is_named else len(first)
        width = len(first) if is_named and leaves_room_for_notes(first, below) else most
        lines, ragged = row_lines(_from_line(text, line), dialect, line, least, most, width)
        # The header is ragged only in that it has no cell above the row names.
        ragged.pop(line, None)
        frame = _read_cells(text, line, dialect, width).set_axis(lines)
        if quoting == csv.QUOTE_MINIMAL:
            refuse_swallowed_rows(
                frame, lines, dialect, is_padded=pads_cells(_from_line(text, line), dialect)
            )
    frame = frame[(frame != "").any(axis=1) | frame.index.isin(list(ragged))]
    if width > most:
        ragged = dict(
            sorted((shifted_rows(frame.iloc[1:].drop(list(ragged)), most, dialect) | ragged).items())
        )
    complaint = ragged_report(ragged, dialect, line) if ragged else ""
    # If so many rows do not fit, it is the file that is misread, and skipping them would hide that.
    if ragged and (is_named is None or 2 * len(ragged) >= len(frame) - is_named):
        raise DataError(complaint)
    if is_named is None:
        raise unclear_header(name, first)
    body = with_stand_ins(frame.iloc[int(is_named) :], ragged)
    if width > most:
        warn_of_cut_texts(body, most, name)
    frame = _named(body.iloc[:, int(row_names) :], first[: width - row_names], name) if is_named else body
    if frame.empty:
        raise DataError(f"{name} has column names but no rows. If its one line is data, pass header=None.")
    warn_of_total(frame, name)
    if names is not None:
        frame = frame.set_axis(_require_names(names, frame.shape[1], name), axis=1)
    if decimal == ",":
        frame = frame.apply(_with_decimal_points, file=name)
    options: dict[str, Any] = {
        "header": header if is_named else None,
        "encoding": encoding,
        "quoting": quoting,
        "decimal": decimal,
    }
    options |= {"delimiter": delimiter, "names": None if names is None else tuple(frame.columns)}
    frame.attrs["origin"] = Origin(name, tuple(options.items()), ragged, complaint)
    return frame


def _check_options(delimiter: Any, header: Any, encoding: Any, quoting: Any, decimal: Any) -> None:
    if delimiter is not None and (len(require_text("delimiter", delimiter)) != 1 or delimiter in '"\r\n\0'):
        raise bad_value("delimiter", delimiter, 'one character, such as ";", "\\t" or " "')
    is_row = isinstance(header, Integral) and not isinstance(header, bool) and int(header) >= 0
    if not (is_row or header is None or (isinstance(header, str) and header == "infer")):
        raise bad_value("header", header, '"infer", None, or the number of the row of names, from 0')
    require_encoding(encoding)
    require_choice("quoting", quoting, (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE))
    require_choice("decimal", decimal, (None, ".", ","))


def _require_names(names: Any, width: int, file: str) -> list[str]:
    given = [require_text("names", name) for name in (names if np.ndim(names) else [names])]
    if len(set(given)) != width or len(given) != width:
        raise bad_value("names", names, f"{width} different names, one for each column of {file}")
    return given


def _from_line(text: TextIO, line: int) -> TextIO:
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    for _ in range(line - 1):
        text.readline()
    return text


def _rows_from(text: TextIO, line: int, dialect: Dialect) -> Iterator[list[str]]:
    for row in dialect.reader(_from_line(text, line)):
        yield [cell.strip() for cell in row]


def _table_head(
    text: TextIO, dialect: Dialect, header: Any, wanted: Iterable[Any]
) -> tuple[int, list[str], list[list[str]], bool]:
    """Below what `header` passes over: the first row's line and cells, the next rows, and if those have names."""
    opening = _from_line(text, 1).readline()
    # Excel's way to state the separator, as in `sep=;`, is no part of the table.
    stated = int(re.fullmatch(r"sep=.\n", opening) is not None)
    above = 0 if header in ("infer", None) else int(header)
    rows = first_rows(_from_line(text, 1), dialect, above + ROWS_SAMPLED)[stated:]
    head = [(line, row) for line, row in rows[above:] if filled_width(row)]
    if not head:
        raise DataError(f"{dialect.name} has no rows" + (f" from header={above} on." if above else "."))
    (line, first), below = head[0], [row for _, row in head[1:]]
    if first[0].startswith("\ufeff"):
        # pandas would drop it here, and so see other cells than the lines were counted by.
        raise DataError(f"{dialect.name}, line {line}: a stray byte-order mark. Save the file anew.")
    is_quoted = all(_from_line(text, start).read(1) == '"' for start, _ in head[:2])
    row_names = header is not None and has_row_names(first, below, dialect, is_quoted=is_quoted)
    if header == "infer" and not row_names:
        refuse_title(dialect.name, rows, wanted)
    return line, first, below, row_names


def _read_cells(text: TextIO, line: int, dialect: Dialect, width: int) -> "DataFrame":
    from pandas.errors import ParserError

    try:
        # In chunks, so that only one chunk's cells are Python objects where pandas can keep strings in Arrow.
        return _read_chunks(_from_line(text, line), dialect, width, max(_CELLS_PER_CHUNK // width, 1))
    except ParserError:
        # pandas 3.0 and older refuse a chunk whose rows are all blank or short. The first row is neither.
        return _read_chunks(_from_line(text, line), dialect, width, None)


def _read_chunks(text: TextIO, dialect: Dialect, width: int, rows: int | None) -> "DataFrame":
    import pandas as pd

    chunks = pd.read_csv(
        text,
        sep=dialect.delimiter,
        quoting=dialect.quoting,
        header=None,
        names=range(width),
        usecols=range(width),
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        low_memory=False,
        iterator=True,
        chunksize=rows,
    )
    stripped: list[DataFrame] = [chunk.apply(lambda column: column.str.strip()) for chunk in chunks]
    return pd.concat(stripped)


def _named(body: "DataFrame", names: list[str], file: str) -> "DataFrame":
    refuse_repeated_names(names, body, file)
    kept = [place for place, name in enumerate(names) if name or (body.iloc[:, place] != "").any()]
    return body.take(kept, axis=1).set_axis([names[at] or f"Unnamed: {at}" for at in kept], axis=1)


def _with_decimal_points(column: "Series[str]", file: str) -> "Series[str]":
    if column.str.contains(",", regex=False).any() and groups_thousands(column):
        grouped = next(cell for cell in column if "," in cell)
        warn(
            f'{file}: decimal="," makes a fraction of {excerpt(grouped)} in the column {excerpt(column.name)}, '
            "whose commas seem to group thousands. If they do, save the numbers without them."
        )
    respelt = column.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    return respelt.where(column.str.fullmatch(COMMA_NUMBER), column)
