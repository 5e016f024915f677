"""A CSV file as a table of strings."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TextIO

import numpy as np

from blocks.core.checks import bad_value, require_choice, require_text
from blocks.core.errors import DataError, Problem, excerpt, listing, printable
from blocks.core.types import FilePath
from blocks.formats.csv.cells import Widths, read_cells
from blocks.formats.csv.decimals import with_decimal_points
from blocks.formats.csv.header import has_header, title_rows, unclear_header
from blocks.formats.csv.layout import (
    Dialect,
    cells_of_any_length,
    filled_width,
    first_lines,
    first_rows,
    guess_dialect,
    pads_cells,
)
from blocks.formats.csv.oddities import (
    cut_texts,
    has_row_names,
    leaves_room_for_notes,
    ragged_report,
    refuse_swallowed_rows,
    shifted_rows,
    summaries_report,
    with_stand_ins,
    without_repeated_names,
)
from blocks.formats.csv.totals import summary_rows
from blocks.io.files import require_path
from blocks.io.text import as_stream, not_text, read_text, require_encoding
from blocks.sources.columns import has_names
from blocks.sources.source import Origin

if TYPE_CHECKING:
    from pandas import DataFrame


_DEFAULT_FILES = ("labels.csv", "train.csv")


def locate_csv(path: FilePath, csv_fname: FilePath) -> tuple[Path, Path]:
    """The data's folder and its CSV file. `path` is that folder, or the file itself."""
    path = require_path("path", path)
    if path.is_file():
        if csv_fname not in (*_DEFAULT_FILES, path.name):
            raise DataError(
                f"{excerpt(path)} is the table itself, so {excerpt(csv_fname)}, given as the name of a table "
                "in that folder, has no use. Leave it out, and give columns by keyword."
            )
        return path.parent, path
    file = path / require_path("csv_fname", csv_fname)
    if not file.is_file():
        raise no_such_file(file if path.is_dir() else path)
    return path, file


def no_such_file(file: Path) -> DataError:
    folder = file if file.is_dir() else file.parent
    tables = sorted(each.name for each in folder.glob("*.[cCtT][sS][vV]"))
    there = f"The tables in {excerpt(folder)} are {listing(tables)}." if tables else "Check the path."
    return DataError(f"There is no file {excerpt(file.absolute())}. {there}")


class _Head(NamedTuple):
    """The start of a table, below any title."""

    line: int
    first: list[str]
    below: list[list[str]]
    has_row_names: bool
    has_title: bool


def read_table(
    file: FilePath,
    *,
    delimiter: str | None = None,
    header: int | str | None = "infer",
    encoding: str = "utf-8-sig",
    quoting: int = csv.QUOTE_MINIMAL,
    decimal: str | None = ".",
    keep_spaces: bool = True,
    names: Any = None,
    wanted: Iterable[Any] = (),
    expects_names: bool = False,
    may_have_names: bool = False,
    is_item: Callable[[str], bool] | None = None,
) -> "DataFrame":
    """A CSV file as strings, indexed by the line on which each row starts.

    Cells are stripped, but with `keep_spaces` not inside their quotes. Without a header or `names` the columns
    are 0, 1, 2 and so on. Numbers with a decimal comma are respelt with a point; `decimal=None` leaves the mark
    to the file. `wanted` holds the caller's arguments that choose columns: a first row that has the names
    among them is the header, whatever it looks like, as is any if the caller `expects_names`. With
    `may_have_names`, a file that is read without a header loses one that it plainly has.
    A cell that `is_item`, as the name of an image that exists, speaks for a first row of data.
    A few ragged rows are left to whoever binds the table, to refuse or to skip: see `Origin.ragged`.
    `attrs["totals"]` holds the lines that were left out because they sum up the others.
    """
    _check_options(delimiter, header, encoding, quoting, decimal)
    file = require_path("file", file)
    if not file.is_file():
        raise no_such_file(file)
    name = printable(str(file))
    wanted = tuple(wanted) if names is None else ()
    with _opened(file, encoding) as text, cells_of_any_length():
        if delimiter is None:
            dialect = guess_dialect(name, first_lines(text), quoting, wanted)
        else:
            dialect = Dialect(name, delimiter, quoting)
        line, first, below, row_names, has_title = _table_head(text, dialect, header, wanted)
        # Where `names` replaces the header, no look-up would miss one that is not there.
        is_expected = expects_names and names is None
        if may_have_names and below and has_header(first, below):
            line, first, below, *_ = _table_head(text, dialect, None, wanted, skipped=1)
        if header != "infer" or is_expected or row_names or has_title or has_names(first, wanted):
            is_named: bool | None = header is not None
        else:
            is_named = has_header(first, below, _rows_from(text, line, dialect), is_item)
            is_named = True if is_named is None and expects_names else is_named
        if (
            is_named
            and not below
            and not any(map(filled_width, islice(_rows_from(text, line, dialect), 1, None)))
        ):
            raise _no_rows(name)
        least = filled_width(first) + row_names
        most = least if is_named else len(first)
        width = len(first) if is_named and leaves_room_for_notes(first, below) else most
        found = read_cells(
            _from_line(text, line), dialect, line, Widths(least, most, width), keep_spaces=keep_spaces
        )
        if quoting == csv.QUOTE_MINIMAL and found.tall:
            refuse_swallowed_rows(found, dialect, is_padded=pads_cells(_from_line(text, line), dialect))
    frame, ragged = found.frame, found.ragged
    if is_named:
        # The header is ragged only in that it has no cell above the row names.
        ragged.pop(line, None)
        frame = without_repeated_names(frame.iloc[1:], first[:width], name)
        ragged = {at: fault for at, fault in ragged.items() if at in frame.index}
    if width > most:
        sound = frame.drop(list(ragged))
        ragged = dict(
            sorted((cut_texts(sound, most, dialect) | shifted_rows(sound, most, dialect) | ragged).items())
        )
    complaint: Problem | str = ragged_report(ragged, dialect, line) if ragged else ""
    # If so many rows do not fit, it is the file that is misread, and skipping them would hide that.
    if ragged and (is_named is None or 2 * len(ragged) >= len(frame)):
        raise DataError(complaint)
    if is_named is None:
        raise unclear_header(name, first)
    frame = with_stand_ins(frame, ragged)
    if is_named:
        frame = _named(frame.iloc[:, 1:] if row_names else frame, first[: width - row_names])
    if frame.empty:
        raise _no_rows(name)
    if names is not None:
        frame = frame.set_axis(_require_names(names, frame.shape[1], name), axis=1)
    frame, decimal = with_decimal_points(frame, decimal, dialect.delimiter, name)
    totals, likely_totals = summary_rows(frame.drop(list(ragged)) if ragged else frame)
    if totals:
        frame = frame.drop(totals)
    if likely_totals:
        ragged = dict(sorted((ragged | likely_totals).items()))
        frame = with_stand_ins(frame, ragged)
        summaries = summaries_report(likely_totals, name)
        complaint = Problem.of(complaint).followed_by(summaries) if complaint else summaries
    options: dict[str, Any] = {
        "header": header if is_named else None,
        "encoding": encoding,
        "quoting": quoting,
        "decimal": decimal,
        "keep_spaces": keep_spaces,
        "may_have_names": header == "infer" and not is_named,
    }
    options |= {"delimiter": delimiter, "names": None if names is None else tuple(frame.columns)}
    frame.attrs["totals"] = tuple(totals)
    frame.attrs["origin"] = Origin(name, tuple(options.items()), ragged, complaint)
    return frame


def _opened(file: Path, encoding: str) -> TextIO:
    text = read_text(file, encoding)
    if "\0" in text:
        raise not_text(str(file), encoding, "it holds zero bytes")
    # Files that were joined have the mark of each at the start of a line.
    return as_stream(re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text)


def _no_rows(file: str) -> DataError:
    return DataError(f"{file} has column names but no rows. If its one line is data, pass header=None.")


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
    for _ in range(line - 1):
        text.readline()
    return text


def _rows_from(text: TextIO, line: int, dialect: Dialect) -> Iterator[list[str]]:
    for row in dialect.reader(_from_line(text, line)):
        yield [cell.strip() for cell in row]


def _table_head(
    text: TextIO, dialect: Dialect, header: Any, wanted: Iterable[Any], skipped: int = 0
) -> _Head:
    opening = _from_line(text, 1).readline()
    # Excel's way to state the separator, as in `sep=;`, is no part of the table.
    stated = int(re.fullmatch(r"sep=.\n", opening) is not None)
    above = skipped if header in ("infer", None) else int(header)
    rows = first_rows(_from_line(text, 1), dialect, stated + above)[stated:]

    def head_from(start: int, *, has_title: bool = False) -> _Head:
        head = [(line, row) for line, row in rows[start:] if filled_width(row)]
        if not head:
            raise DataError(f"{dialect.name} has no rows" + (f" from header={above} on." if above else "."))
        (line, first), below = head[0], [row for _, row in head[1:]]
        is_quoted = all(_from_line(text, each).read(1) == '"' for each, _ in head[:2])
        row_names = header is not None and has_row_names(first, below, dialect, is_quoted=is_quoted)
        return _Head(line, first, below, row_names, has_title)

    head = head_from(above)
    if header == "infer" and not head.has_row_names and (titles := title_rows(dialect.name, rows, wanted)):
        return head_from(titles, has_title=True)
    return head


def _named(body: "DataFrame", names: list[str]) -> "DataFrame":
    kept = [place for place, name in enumerate(names) if name or (body.iloc[:, place] != "").any()]
    body = body if len(kept) == body.shape[1] else body.take(kept, axis=1)
    return body.set_axis([names[at] or f"Unnamed: {at}" for at in kept], axis=1)
