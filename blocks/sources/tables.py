"""The one CSV reader, and the ways to find a table's file and its columns."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np

from blocks.core.checks import bad_value, did_you_mean, require_choice, require_text
from blocks.core.errors import DataError, counted, excerpt, listing, printable
from blocks.core.types import FilePath
from blocks.sources.csv_header import has_header, refuse_title
from blocks.sources.csv_layout import (
    Dialect,
    cells_of_any_length,
    filled_width,
    first_rows,
    guess_delimiter,
    ragged_rows,
    row_lines,
)
from blocks.sources.numerals import COMMA_NUMBER
from blocks.sources.rows import Origin

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_ROWS_SAMPLED = 500
_CELLS_PER_CHUNK = 2_000_000


def read_table(
    file: FilePath,
    *,
    delimiter: str | None = None,
    header: int | str | None = "infer",
    encoding: str = "utf-8-sig",
    quoting: int = csv.QUOTE_MINIMAL,
    decimal: str = ".",
) -> "DataFrame":
    """A CSV file as stripped strings, indexed by the line on which each row starts.

    Without a header the columns are 0, 1, 2 and so on. With `decimal=","` numbers are respelt with a point.
    """
    _check_options(delimiter, header, encoding, quoting, decimal)
    file = _require_path("file", file)
    name = printable(str(file))
    with _opened(file, encoding) as text, cells_of_any_length():
        delimiter = delimiter or guess_delimiter(list(islice(_from_line(text, 1), _ROWS_SAMPLED)), quoting)
        dialect = Dialect(name, delimiter, quoting)
        head = _table_head(text, dialect, header)
        line, first = head[0]
        lines = row_lines(_from_line(text, line), dialect, line, first)
        frame = _read_cells(_from_line(text, line), dialect, len(first)).set_axis(lines)
    frame = frame[(frame != "").any(axis=1)]
    if quoting == csv.QUOTE_MINIMAL:
        _refuse_swallowed_rows(frame, dialect)
    body = [row for _, row in head[1:]]
    if has_header(name, first, body) if header == "infer" else header is not None:
        frame = _named_by_first_row(frame, dialect)
    if frame.empty:
        raise DataError(f"{name} has column names but no rows. If its one line is data, pass header=None.")
    if decimal == ",":
        frame = frame.apply(_with_decimal_points)
    frame.attrs["origin"] = Origin(name)
    return frame


def find_column(frame: "DataFrame", key: Any, argument: str) -> Any:
    """The label of the column that `key` names or counts to. `argument` is what the user called `key`."""
    labels = list(frame.columns)
    is_position = isinstance(key, Integral) and not isinstance(key, bool)
    if is_position and -len(labels) <= key < len(labels):
        key = key if key in labels else labels[key]
    elif not isinstance(key, str | tuple) and not is_position:
        raise bad_value(argument, key, "the name or the position of a column")
    found = [label for label in labels if label == key]
    if not found and isinstance(key, str):
        found = [label for label in labels if _folded(label) == _folded(key)]
    if len(found) == 1:
        return found[0]
    origin = frame.attrs.get("origin")
    table = origin.file if isinstance(origin, Origin) else "the table"
    if found:
        raise DataError(
            f"{argument}={excerpt(key)} fits {len(found)} columns of {table}: {listing(found)}. Rename one."
        )
    hint = did_you_mean(key, labels)
    if origin and labels == list(range(len(labels))) and isinstance(key, str):
        hint = "The first row was read as data: give a position, or pass header=0 if it holds the names."
    elif origin and len(labels) == 1:
        hint = hint or "If the file has more columns, pass their separator as `delimiter=`."
    raise DataError(
        f"{argument}={excerpt(key)} is not a column of {table}, which has {counted(len(labels), 'column')}: "
        f"{listing(labels, 30)}. {hint}".rstrip()
    )


def locate_csv(path: FilePath, csv_fname: FilePath) -> tuple[Path, Path]:
    """The data's folder and its CSV file. `path` is that folder, or the file itself."""
    path = _require_path("path", path)
    if path.is_file():
        return path.parent, path
    file = path / _require_path("csv_fname", csv_fname)
    if not file.is_file():
        raise _no_such_file(file if path.is_dir() else path)
    return path, file


def _check_options(delimiter: Any, header: Any, encoding: Any, quoting: Any, decimal: Any) -> None:
    if delimiter is not None and (len(require_text("delimiter", delimiter)) != 1 or delimiter in '"\r\n\0'):
        raise bad_value("delimiter", delimiter, 'one character, such as ";", "\\t" or " "')
    is_row = isinstance(header, Integral) and not isinstance(header, bool) and int(header) >= 0
    if not (is_row or header is None or (isinstance(header, str) and header == "infer")):
        raise bad_value("header", header, '"infer", None, or the number of the row of names, from 0')
    try:
        "a".encode(require_text("encoding", encoding))
    except LookupError as error:
        raise bad_value("encoding", encoding, 'an encoding such as "utf-8", "cp1252" or "utf-16"') from error
    require_choice("quoting", quoting, (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE))
    require_choice("decimal", decimal, (".", ","))


def _require_path(name: str, value: Any) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise bad_value(name, value, "a path", "For a DataFrame, use from_df.")
    return Path(value).expanduser()


def _no_such_file(file: Path) -> DataError:
    folder = file if file.is_dir() else file.parent
    tables = sorted(each.name for each in folder.glob("*.[cCtT][sS][vV]"))
    there = f"The tables in {excerpt(folder)} are {listing(tables)}." if tables else "Check the path."
    return DataError(f"There is no file {excerpt(file.absolute())}. {there}")


@contextmanager
def _opened(file: Path, encoding: str) -> Iterator[TextIO]:
    if not file.is_file():
        raise _no_such_file(file)
    try:
        with file.open(encoding=encoding) as text:
            yield text
    except UnicodeError as error:
        raise DataError(
            f"{excerpt(file)} is not {encoding.removesuffix('-sig')} text. Pass the encoding that it was "
            'saved in, such as encoding="cp1252" (Excel\'s CSV on Windows) or encoding="utf-16" (its Unicode '
            "Text). Save a workbook as CSV, and unpack an archive, first."
        ) from error
    except OSError as error:
        raise DataError(f"{excerpt(file)} cannot be read: {error.strerror}.") from error


def _from_line(text: TextIO, line: int) -> TextIO:
    text.seek(0)
    if text.read(1) != "\ufeff":
        text.seek(0)
    for _ in range(line - 1):
        text.readline()
    return text


def _table_head(text: TextIO, dialect: Dialect, header: Any) -> list[tuple[int, list[str]]]:
    """The lines and cells of the table's first rows, below whatever `header` passes over."""
    if "\0" in _from_line(text, 1).readline():
        raise UnicodeError("it holds zero bytes")
    above = 0 if header in ("infer", None) else int(header)
    rows = first_rows(_from_line(text, 1), dialect, above + _ROWS_SAMPLED)
    head = [(line, row) for line, row in rows[above:] if filled_width(row)]
    if not head:
        raise DataError(f"{dialect.name} has no rows" + (f" from header={above} on." if above else "."))
    if header == "infer":
        refuse_title(dialect.name, rows)
    return head


def _read_cells(text: TextIO, dialect: Dialect, width: int) -> "DataFrame":
    import pandas as pd

    # In chunks, so that only one chunk's cells are Python objects where pandas can keep strings in Arrow.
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
        chunksize=max(_CELLS_PER_CHUNK // width, 1),
    )
    return pd.concat(chunk.apply(lambda column: column.str.strip()) for chunk in chunks)


def _refuse_swallowed_rows(frame: "DataFrame", dialect: Dialect) -> None:
    """Two stray quotes pair up into a cell that is legal CSV, but whose lines are whole rows."""
    if len(frame) > 1 and frame.index[-1] - frame.index[0] == len(frame) - 1:
        frame_to_search = frame.iloc[-1:]
    else:
        frame_to_search = frame
    for place in frame.columns:
        column = frame_to_search[place]
        broken = column[column.str.contains("\n", regex=False)]
        broken = broken[broken.str.contains(dialect.delimiter, regex=False)]
        neighbour = frame.columns[-1 if place != frame.columns[-1] else 0]
        known = set(frame[neighbour]) - {""} if len(broken) and neighbour != place else set()
        for line, cell in broken.items():
            before = dialect.delimiter * place
            after = dialect.delimiter * (frame.shape[1] - place - 1)
            rows = [part.split(dialect.delimiter) for part in (before + cell + after).split("\n") if part]
            if all(len(row) == frame.shape[1] for row in rows) and (
                dialect.delimiter == "\t"
                or any(row[neighbour].strip() in known or _is_tags(row[neighbour]) for row in rows)
            ):
                raise DataError(
                    f"{dialect.name}, line {line}: a double quote opens a cell that swallows "
                    f"{len(rows)} lines which look like rows: {excerpt(cell)}.\nIf quotes in this file are "
                    "ordinary text, pass quoting=3 (csv.QUOTE_NONE). If this really is one cell, pass quoting=1."
                )


def _is_tags(cell: str) -> bool:
    return re.fullmatch(r"(?:\s*\b(?:O|[BIES][-_]\S+))+\s*", cell) is not None


def _named_by_first_row(frame: "DataFrame", dialect: Dialect) -> "DataFrame":
    names, body, line = list(frame.iloc[0]), frame.iloc[1:], int(frame.index[0])
    width = filled_width(names)
    if len(spilt := body[(body.iloc[:, width:] != "").any(axis=1)]):
        rows = zip(spilt.index, spilt.to_numpy().tolist(), strict=True)
        cases = [(at, filled_width(row), excerpt(dialect.delimiter.join(row))) for at, row in rows]
        raise ragged_rows(dialect, cases, width, line)
    _refuse_repeats(names, body, dialect.name)
    kept = [place for place in range(width) if names[place] or (body[place] != "").any()]
    return body[kept].set_axis([names[place] or f"Unnamed: {place}" for place in kept], axis=1)


def _refuse_repeats(names: Sequence[str], body: "DataFrame", file: str) -> None:
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(
            f"{file} has more than one column named {listing(twice)}. Rename them, or pass header=None if "
            "the first row is data."
        )
    alike = body[body[0] == names[0]]
    again = alike.index[(alike.to_numpy() == np.array(names, object)).all(axis=1)]
    if len(again) and filled_width(names) > 1:
        raise DataError(
            f"{file} repeats its column names on line {listing(again)}, as files that were joined do. "
            "Delete the repeats."
        )


def _with_decimal_points(column: "Series[str]") -> "Series[str]":
    respelt = column.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
    return respelt.where(column.str.fullmatch(COMMA_NUMBER), column)


def _folded(label: Any) -> str:
    return str(label).strip().casefold()
