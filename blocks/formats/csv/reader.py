"""A CSV file as a table of strings."""

import csv
import re
from collections.abc import Callable, Iterable
from itertools import islice
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from blocks.core.checks import bad_value, require_choice, require_text
from blocks.core.errors import DataError, Problem, excerpt, listing, printable
from blocks.core.types import FilePath, is_list
from blocks.formats.csv.dialect import (
    Dialect,
    cells_of_any_length,
    filled_width,
    first_lines,
    from_line,
    guess_dialect,
    pads_cells,
    stripped_rows,
    with_decimal_points,
)
from blocks.formats.csv.header import FirstRow, find_header, unclear_header, without_repeated_names
from blocks.formats.csv.rows import (
    Verbatim,
    Widths,
    cut_texts,
    ragged_report,
    read_cells,
    refuse_swallowed_rows,
    shifted_rows,
    with_stand_ins,
)
from blocks.formats.csv.totals import summaries_report, summary_rows
from blocks.io.files import as_folder, get_files, require_path
from blocks.io.storage import ARCHIVE
from blocks.io.text import (
    LINE_ENDING,
    as_stream,
    not_text,
    read_verbatim,
    refuse_stand_in,
    require_encoding,
    with_newlines,
)
from blocks.sources.columns import Origin

if TYPE_CHECKING:
    from pandas import DataFrame

_DEFAULT_FILES = ("labels.csv", "train.csv")

_IN_PLACE_OF_COLONS = "\N{PROPORTION}"


def locate_csv(path: FilePath, csv_fname: FilePath) -> tuple[Path, Path]:
    """The data's folder and its CSV file. `path` is that folder, an archive of it, or the file itself."""
    path = require_path("path", path)
    if ARCHIVE.search(path.name) and path.is_dir():
        tables = get_files(path := as_folder(path), (".csv", ".tsv"), recurse=False)
        # Kaggle packs each table by itself, as in `train.csv.zip`.
        if len(tables) == 1 and csv_fname in _DEFAULT_FILES:
            return path, tables[0]
    elif path.is_file():
        if csv_fname not in (*_DEFAULT_FILES, path.name):
            raise DataError(
                f"{excerpt(path)} is the table itself, so {excerpt(csv_fname)}, given as the name of a table "
                "in that folder, has no use. Leave it out, and give columns by keyword."
            )
        return path.parent, path
    file = path / require_path("csv_fname", csv_fname)
    if not file.is_file():
        raise _no_such_file(file if path.is_dir() else path)
    return path, file


def read_csv(
    file: FilePath,
    *,
    delimiter: str | None = None,
    header: int | str | None = "infer",
    encoding: str = "utf-8-sig",
    quoting: int = csv.QUOTE_MINIMAL,
    decimal: str | None = ".",
    keep_spaces: bool = True,
    verbatim: bool = False,
    names: Iterable[str] | None = None,
    wanted: Iterable[object] = (),
    expects_names: bool = False,
    may_have_names: bool = False,
    is_item: Callable[[str], bool] | None = None,
    content: str | None = None,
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
    `verbatim` is for texts in which each character counts: cells keep their line endings, and also the white
    space around them, unless the header shows that the file pads its cells.
    `content` stands in for the file's own text, where that had to be unpacked or converted.
    """
    _check_options(delimiter, header, encoding, quoting, decimal)
    file = require_path("file", file)
    if content is None and not file.is_file():
        raise _no_such_file(file)
    name = printable(str(file))
    wanted = tuple(wanted) if names is None else ()
    content = read_verbatim(file, encoding) if content is None else content
    endings = LINE_ENDING.findall(content) if verbatim and "\r" in content else []
    content = with_newlines(content)
    # A table with no header may have web pages in its first column.
    if header is not None or not content.startswith("<"):
        refuse_stand_in(name, content)
    # MovieLens parts its cells by two colons, and the csv module knows only single marks.
    if has_colons := delimiter == "::" or (delimiter is None and re.match(r"\d+::\d+::\d", content)):
        content = content.replace("::", _IN_PLACE_OF_COLONS)
    with _opened(file, encoding, content) as text, cells_of_any_length():
        del content
        if has_colons:
            dialect = Dialect(name, _IN_PLACE_OF_COLONS, csv.QUOTE_NONE)
        elif delimiter is None:
            dialect = guess_dialect(name, first_lines(text), quoting, wanted)
        else:
            dialect = Dialect(name, delimiter, quoting)
        # Where `names` replaces the header, no look-up would miss one that is not there.
        is_expected = expects_names and names is None
        first = find_header(
            text,
            dialect,
            header,
            wanted,
            is_expected=is_expected,
            may_have_names=may_have_names,
            is_item=is_item,
        )
        if first.is_header is None and expects_names:
            first = first._replace(is_header=True)
        written = Verbatim(endings, _is_padded(text, dialect, first)) if verbatim else None
        frame, ragged = _read_body(text, dialect, first, written, keep_spaces=keep_spaces)
    if names is not None:
        frame = frame.set_axis(_require_names(names, frame.shape[1], name), axis=1)
    frame, decimal = with_decimal_points(frame, decimal, dialect.delimiter, name)
    complaint: Problem | str = ragged_report(ragged, dialect, first.line) if ragged else ""
    totals, likely_totals = summary_rows(frame.drop(list(ragged)) if ragged else frame)
    if totals:
        frame = frame.drop(totals)
    if likely_totals:
        ragged = dict(sorted((ragged | likely_totals).items()))
        frame = with_stand_ins(frame, ragged)
        summaries = summaries_report(likely_totals, name)
        complaint = Problem.of(complaint).followed_by(summaries) if complaint else summaries
    options = {
        "header": header if first.is_header else None,
        "encoding": encoding,
        "quoting": quoting,
        "decimal": decimal,
        "keep_spaces": keep_spaces,
        "may_have_names": header == "infer" and not first.is_header,
        "delimiter": delimiter,
        "names": None if names is None else tuple(frame.columns),
    } | ({"verbatim": True} if verbatim else {})
    frame.attrs["totals"] = tuple(totals)
    frame.attrs["origin"] = Origin(name, tuple(options.items()), ragged, complaint)
    return frame


def _is_padded(text: TextIO, dialect: Dialect, first: FirstRow) -> bool:
    """Only names can tell: every answer in a column may rightly start with a space."""
    cells = from_line(text, first.line).readline().rstrip().split(dialect.delimiter)
    return dialect.delimiter == " " or (bool(first.is_header) and any(cell != cell.strip() for cell in cells))


def _read_body(
    text: TextIO, dialect: Dialect, first: FirstRow, verbatim: Verbatim | None, *, keep_spaces: bool
) -> tuple["DataFrame", dict[int, str]]:
    """The rows of data under the names of their columns; and by line, what is wrong with each ragged one."""
    name, line = dialect.name, first.line
    rest = islice(stripped_rows(text, line, dialect), 1, None)
    if first.is_header and not first.below and not any(map(filled_width, rest)):
        raise _no_rows(name)
    widths = _widths(first)
    found = read_cells(from_line(text, line), dialect, line, widths, verbatim, keep_spaces=keep_spaces)
    if dialect.quoting == csv.QUOTE_MINIMAL and found.tall:
        refuse_swallowed_rows(found, dialect, is_padded=pads_cells(from_line(text, line), dialect))
    frame, ragged = found.frame, found.ragged
    if first.is_header:
        frame = without_repeated_names(frame.iloc[1:], first.cells[: widths.usual], name)
        # The header is ragged only in that it has no cell above the row names.
        ragged = {at: fault for at, fault in ragged.items() if at in frame.index}
    if widths.usual > widths.most:
        sound = frame.drop(list(ragged))
        misfits = cut_texts(sound, widths.most, dialect) | shifted_rows(sound, widths.most, dialect)
        ragged = dict(sorted((misfits | ragged).items()))
    # If so many rows do not fit, it is the file that is misread, and skipping them would hide that.
    if ragged and (first.is_header is None or 2 * len(ragged) >= len(frame)):
        raise DataError(ragged_report(ragged, dialect, line))
    if first.is_header is None:
        raise unclear_header(name, first.cells)
    frame = with_stand_ins(frame, ragged)
    if first.is_header:
        names = first.cells[: widths.usual - first.has_row_names]
        frame = _named(frame.iloc[:, 1:] if first.has_row_names else frame, names)
    if frame.empty:
        raise _no_rows(name)
    return frame, ragged


def _widths(first: FirstRow) -> Widths:
    least, width = filled_width(first.cells) + first.has_row_names, len(first.cells)
    if not first.is_header:
        return Widths(least, width, width)
    # A spreadsheet's header may end in blank cells that most rows have too. Those columns may hold notes.
    is_usual = 2 * sum(len(row) == width for row in first.below) > len(first.below)
    return Widths(least, least, width if filled_width(first.cells) < width and is_usual else least)


def _named(body: "DataFrame", names: list[str]) -> "DataFrame":
    kept = [place for place, name in enumerate(names) if name or (body.iloc[:, place] != "").any()]
    body = body if len(kept) == body.shape[1] else body.take(kept, axis=1)
    return body.set_axis([names[at] or f"Unnamed: {at}" for at in kept], axis=1)


def _opened(file: Path, encoding: str, text: str) -> TextIO:
    if "\0" in text:
        raise not_text(str(file), encoding, "it holds zero bytes")
    # Files that were joined have the mark of each at the start of a line.
    return as_stream(re.sub("(?m)^\ufeff+", "", text) if "\ufeff" in text else text)


def _check_options(
    delimiter: str | None, header: object, encoding: str, quoting: int, decimal: str | None
) -> None:
    if delimiter not in (None, "::") and (
        len(require_text("delimiter", delimiter)) != 1 or delimiter in '"\r\n\0'
    ):
        raise bad_value("delimiter", delimiter, 'one character, such as ";", "\\t" or " "')
    is_row = isinstance(header, Integral) and not isinstance(header, bool) and int(header) >= 0
    if not (is_row or header is None or (isinstance(header, str) and header == "infer")):
        raise bad_value("header", header, '"infer", None, or the number of the row of names, from 0')
    require_encoding(encoding)
    require_choice("quoting", quoting, (csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONE))
    require_choice("decimal", decimal, (None, ".", ","))


def _require_names(names: Iterable[str], width: int, file: str) -> list[str]:
    given = [
        require_text("names", name)
        for name in (names if is_list(names) or getattr(names, "ndim", None) else [names])
    ]
    if len(set(given)) != width or len(given) != width:
        raise bad_value("names", names, f"{width} different names, one for each column of {file}")
    return given


def _no_such_file(file: Path) -> DataError:
    folder = file if file.is_dir() else file.parent
    tables = sorted(each.name for each in folder.glob("*.[cCtT][sS][vV]"))
    there = f"The tables in {excerpt(folder)} are {listing(tables)}." if tables else "Check the path."
    return DataError(f"There is no file {excerpt(file.absolute())}. {there}")


def _no_rows(file: str) -> DataError:
    return DataError(f"{file} has column names but no rows. If its one line is data, pass header=None.")
