"""How a CSV file is written: the character that separates its cells, and the decimal mark of its numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Literal, TextIO, cast

from blocks.core.errors import DataError, excerpt
from blocks.sources.cells import COMMA_NUMBER, NUMBER, is_gap, is_usual_name, shape_of
from blocks.sources.columns import has_names

if TYPE_CHECKING:
    from _csv import Reader

    from pandas import DataFrame

ROWS_SAMPLED = 500
TITLE_ROWS = 20
MOST_COLUMNS = 100_000
_FEWEST_SAMPLED = TITLE_ROWS + 15
_CELLS_SAMPLED = 100_000
_CHARACTERS_SAMPLED = 1_000_000
_LONGEST_CELL = 2**31 - 1
_DELIMITERS = ("\t", ",", ";", "|")
_COLUMNS_JUDGED = 60
_SEPARATING_COMMA = re.compile(r"(?<![0-9]),(?! )|,(?![ 0-9])")
"""A comma that people do not type: no space follows it, and it is not inside a number."""

_CELLS_PER_CHUNK = 2_000_000
_NUMBERS_SAMPLED = 20_000
_FEWEST_NUMBERS_SAMPLED = 10
_FEW_WORDS = 3
_COMMA_NUMBER, _NUMBER = re.compile(COMMA_NUMBER), re.compile(NUMBER)
_ANY_NUMBER = re.compile(f"{NUMBER}|{COMMA_NUMBER}")
_EITHER = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
"""A number such as 1.250, which may be one and a quarter or over a thousand."""
_PADDED = re.compile(r"[+-]?[1-9][0-9]{0,2}\.[0-9]{2}0")
_SMALL = re.compile(r"[+-]?[1-9][0-9]{0,2}")


@dataclass(frozen=True)
class Dialect:
    """How one file, called `name` in messages, separates and quotes its cells."""

    name: str
    delimiter: str
    quoting: int

    def reader(self, lines: Iterable[str], *, strict: bool = False, skips_spaces: bool = True) -> "Reader":
        # The stubs list the values of `quoting`, which the reader has checked.
        quoting = cast("Literal[0, 1, 3]", self.quoting)
        return csv.reader(
            lines, delimiter=self.delimiter, quoting=quoting, skipinitialspace=skips_spaces, strict=strict
        )


@contextmanager
def cells_of_any_length() -> Iterator[None]:
    """The csv module stops at 131,072 characters, which a document in a cell may well pass."""
    usual = csv.field_size_limit(_LONGEST_CELL)
    try:
        yield
    finally:
        csv.field_size_limit(usual)


def from_line(text: TextIO, line: int) -> TextIO:
    text.seek(0)
    for _ in range(line - 1):
        text.readline()
    return text


def stripped_rows(text: TextIO, line: int, dialect: Dialect) -> Iterator[list[str]]:
    for row in dialect.reader(from_line(text, line)):
        yield [cell.strip() for cell in row]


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
    rows = dialect.reader(first_lines(lines), skips_spaces=False)
    padded = [any(cell.startswith(" ") for cell in row) for row in rows]
    return 10 * sum(padded) > len(padded)


def guess_dialect(name: str, head: Sequence[str], quoting: int, wanted: Iterable[object]) -> Dialect:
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


def with_decimal_points(
    frame: "DataFrame", decimal: str | None, delimiter: str, file: str
) -> tuple["DataFrame", str | None]:
    """`frame` with its numbers respelt, and the decimal mark: as given, as found, or `None` if none shows."""
    if decimal == ".":
        return frame, decimal
    step = len(frame) // max(_NUMBERS_SAMPLED // frame.shape[1], _FEWEST_NUMBERS_SAMPLED) | 1
    if decimal is None and delimiter != ";":
        # Here a comma may as well part a list of ids. The block that wants numbers asks for `decimal`.
        _refuse_grouping_points(frame, step, file)
        return frame, "."
    numbers = dict(_numbers_by_column(frame, step))
    places: Iterable[int] = range(frame.shape[1])
    if decimal is None:
        if step > 1 and not any(
            _has_plain_point(cell) or _has_plain_comma(cell) for cells in numbers.values() for cell in cells
        ):
            numbers = dict(_numbers_by_column(frame, 1))
        decimal, places = _mark_between_semicolons(frame, numbers, file), numbers
    if decimal != ",":
        return frame, decimal
    pointed = {
        at for at, cells in numbers.items() if "," not in "".join(cells) and any(map(_has_plain_point, cells))
    }
    return _respelt(frame, [place for place in places if place not in pointed]), decimal


def _respelt(frame: "DataFrame", places: list[int]) -> "DataFrame":
    import pandas as pd

    columns, count = [column for _, column in frame.items()], len(frame)
    # Many columns go at a time, because each call costs more than a short column does.
    step = max(_CELLS_PER_CHUNK // count, 1)
    for some in (places[start : start + step] for start in range(0, len(places), step)):
        cells = pd.concat([columns[place] for place in some], ignore_index=True)
        bare = cells.str.strip()
        pointed = bare.str.replace(".", "", regex=False).str.replace(",", ".", regex=False)
        cells = pointed.where(bare.str.fullmatch(COMMA_NUMBER), cells)
        for at, place in enumerate(some):
            columns[place] = pd.Series(cells.array[at * count : (at + 1) * count], frame.index, copy=False)
    return pd.DataFrame(dict(enumerate(columns)), copy=False).set_axis(frame.columns, axis=1)


def _numbers_by_column(frame: "DataFrame", step: int) -> Iterator[tuple[int, list[str]]]:
    """Each column of numbers: its position, and those in every `step`th row that have a point or a comma."""
    for place, (_, column) in enumerate(frame.items()):
        marked: list[str] = []
        numbers = words = 0
        for cell in map(str.strip, column.array[::step].unique().tolist()):
            if cell.isdecimal() or _ANY_NUMBER.fullmatch(cell):
                numbers += 1
                if "." in cell or "," in cell:
                    marked.append(cell)
            elif not is_gap(cell):
                words += 1
                # Beside `1,2,3`, the cell `1,2` is a list too.
                if words > _FEW_WORDS + numbers // 10 or cell.replace(",", "").isdecimal():
                    break
        else:
            if numbers >= words:
                yield place, marked


def _mark_between_semicolons(frame: "DataFrame", numbers: dict[int, list[str]], file: str) -> str | None:
    has_comma = any(_has_plain_comma(cell) for cells in numbers.values() for cell in cells)
    pointed = {place for place, cells in numbers.items() if any(map(_has_plain_point, cells))}
    for place, cells in numbers.items():
        if place in pointed:
            continue
        # One plain number settles the file, unless another column has the other mark.
        is_open = has_comma == bool(pointed) and not any(map(_has_plain_comma, cells))
        if is_open and (either := next(filter(_EITHER.fullmatch, cells), None)):
            raise _unclear_number(frame, place, either, file)
    return "," if has_comma else "." if pointed else None


def _refuse_grouping_points(frame: "DataFrame", step: int, file: str) -> None:
    """Whatever writes twenty and a half as 20.500 does not write 800 without a point."""
    sampled = {}
    for place, cells in _numbers_by_column(frame, step):
        if any(map(_has_plain_point, cells)):
            return
        sampled[place] = cells
    for place, cells in sampled.items():
        if padded := next((cell for cell in cells if _PADDED.fullmatch(cell)), None):
            every: Iterable[str] = frame.iloc[:, place].unique().tolist()
            if any(map(_SMALL.fullmatch, every)) and not any(map(_has_plain_point, every)):
                raise _unclear_number(frame, place, padded, file)


def _has_plain_comma(cell: str) -> bool:
    return "," in cell and not _EITHER.fullmatch(cell)


def _has_plain_point(cell: str) -> bool:
    return "." in cell and not _COMMA_NUMBER.fullmatch(cell) and _NUMBER.fullmatch(cell) is not None


def _unclear_number(frame: "DataFrame", place: int, cell: str, file: str) -> DataError:
    line = (frame.iloc[:, place].str.strip() == cell).idxmax()
    mark = "," if "," in cell else "."
    grouped = 'pass decimal=","' if mark == "." else "save the numbers without thousands separators"
    return DataError(
        f"{file}, line {line}: {excerpt(cell)} in the column {excerpt(frame.columns[place])} could be a fraction "
        f'or have its thousands grouped.\nIf it means {float(cell.replace(",", "."))}, pass decimal="{mark}". '
        f"If it means {cell.replace(mark, '')}, {grouped}."
    )
