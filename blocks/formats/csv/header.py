"""Where a CSV file's header is: below any title, and told from a first row of data.

`find_header` decides. Where only the cells can tell, each column votes. A label that never comes again proves
nothing, for it may just be rare.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import Enum, auto
from itertools import islice, pairwise
from operator import eq
from statistics import mode
from typing import TYPE_CHECKING, NamedTuple, TextIO

from blocks.core.errors import DataError, excerpt, listing
from blocks.formats.csv.dialect import (
    ROWS_SAMPLED,
    TITLE_ROWS,
    Dialect,
    filled_width,
    first_rows,
    from_line,
    stripped_rows,
)
from blocks.sources.cells import (
    NUMBER,
    ends_like_a_name,
    is_code,
    is_gap,
    is_only_a_name,
    is_phrase,
    is_short,
    is_snake_case,
    is_usual_name,
    pattern_of,
    shape_of,
)
from blocks.sources.columns import folded, has_names, wanted_names

if TYPE_CHECKING:
    from pandas import DataFrame

Row = Sequence[str]
_ROWS_TO_JUDGE = 10
_FEW_LABELS = 20
_FEW_WORDS = 100
_COLUMNS_JUDGED = 60
_COLUMNS_COMPARED = 5


class FirstRow(NamedTuple):
    """The row with which a table starts, below any title."""

    line: int
    cells: list[str]
    below: list[list[str]]
    """A sample of the next rows."""
    has_row_names: bool
    is_header: bool | None = None
    """`None` where that cannot be told."""


def find_header(
    text: TextIO,
    dialect: Dialect,
    header: int | str | None,
    wanted: Sequence[object],
    *,
    is_expected: bool,
    may_have_names: bool,
    is_item: Callable[[str], bool] | None,
) -> FirstRow:
    """The table's first row, and whether it names the columns. The arguments are those of `read_csv`.

    The user's `header` decides. Without it, a row is the header if it stands below a title or above R's row names,
    or if it has the names that are `wanted` or one `is_expected`. Any other row is judged by `has_header`.
    """
    first = _first_row(text, dialect, header, wanted)
    if may_have_names and first.below and has_header(first.cells, first.below):
        second = _first_row(text, dialect, None, wanted, skipped=1)
        first = first._replace(line=second.line, cells=second.cells, below=second.below)
    if (
        header != "infer"
        or is_expected
        or first.has_row_names
        or first.is_header
        or has_names(first.cells, wanted)
    ):
        return first._replace(is_header=header is not None)
    rest = stripped_rows(text, first.line, dialect)
    return first._replace(is_header=has_header(first.cells, first.below, rest, is_item))


def unclear_header(name: str, first: Row) -> DataError:
    return DataError(
        f"The first row of {name} could be column names or data: {listing(first, 5)}.\n"
        "Pass header=0 if it names the columns, or header=None if it is data."
    )


def _first_row(
    text: TextIO, dialect: Dialect, header: int | str | None, wanted: Iterable[object], skipped: int = 0
) -> FirstRow:
    opening = from_line(text, 1).readline()
    # Excel's way to state the separator, as in `sep=;`, is no part of the table.
    stated = int(re.fullmatch(r"sep=.\n", opening) is not None)
    above = skipped if header is None or header == "infer" else int(header)
    rows = first_rows(from_line(text, 1), dialect, stated + above)[stated:]

    def row_from(start: int) -> FirstRow:
        head = [(line, row) for line, row in rows[start:] if filled_width(row)]
        if not head:
            raise DataError(f"{dialect.name} has no rows" + (f" from header={above} on." if above else "."))
        (line, first), below = head[0], [row for _, row in head[1:]]
        is_quoted = all(from_line(text, each).read(1) == '"' for each, _ in head[:2])
        row_names = header is not None and _has_row_names(first, below, dialect, is_quoted=is_quoted)
        return FirstRow(line, first, below, row_names)

    head = row_from(above)
    if header == "infer" and not head.has_row_names and (titles := _title_rows(dialect.name, rows, wanted)):
        return row_from(titles)._replace(is_header=True)
    return head


def _title_rows(name: str, rows: Sequence[tuple[int, Row]], wanted: Iterable[object]) -> int:
    """How many of `rows` stand above the column names. Rows that may as well be part of the table are refused."""
    places = [place for place, (_, row) in enumerate(rows) if filled_width(row)]
    filled = [rows[place][1] for place in places]
    start = _start_of_table(filled, wanted)
    if not start:
        return 0
    line, row = rows[places[start]]
    is_wider = all(sum(map(bool, title)) < sum(map(bool, row)) for title in filled[:start])
    is_named = bool(has_header(row, filled[start + 1 :]))
    if has_names(row, wanted):
        is_plain = is_wider or is_named or len(wanted_names(wanted)) > 1
    else:
        is_plain = is_wider and is_named and not all(map(is_only_a_name, filter(None, filled[0])))
    if is_plain:
        return places[start]
    raise DataError(
        f"{name} seems to start with a title: {excerpt(filled[0][0])}. The table starts on line {line}, "
        f"with {listing(row, 5)}.\nIf those are the column names, pass header={places[start]}. If the "
        "first line holds the names, pass header=0; if the file has none, header=None."
    )


def _start_of_table(rows: Sequence[Row], wanted: Iterable[object]) -> int:
    if has_names(rows[0], wanted):
        return 0
    named = [at for at, row in enumerate(rows[: 2 * TITLE_ROWS]) if has_names(row, wanted)]
    if named and named[0] < TITLE_ROWS and all(rows[at] == rows[named[0]] for at in named):
        return named[0]
    top, width = rows[0], mode(map(filled_width, reversed(rows)))
    full = [at for at, row in enumerate(rows[:TITLE_ROWS]) if filled_width(row) >= width and row != top]
    if filled_width(top) >= width:
        # A title as wide as the table can be told only by the usual names beneath it.
        is_named = any(map(is_usual_name, top))
        return next((at for at in full if not is_named and all(map(is_usual_name, rows[at]))), 0)
    if full and filled_width(top) == 1:
        # A spreadsheet pads its title, which then looks like a row whose label is blank.
        is_padded = len(top) >= mode(map(len, reversed(rows)))
        if not is_padded or all(has_header(rows[at], rows[at + 1 :]) is not False for at in (0, full[0])):
            return full[0]
    return next((at for at in full if rows[at + 1 :] and has_header(rows[at], rows[at + 1 :])), 0)


def _has_row_names(first: Row, body: Sequence[Row], dialect: Dialect, *, is_quoted: bool) -> bool:
    """Whether each row starts with a name of its own, for which R's `write.table` leaves the header short.

    A comma too many in every row, or a last column without a name, gives the same count of cells.
    """
    is_one_short = len(first) > 1 and all(len(row) == filled_width(row) == len(first) + 1 for row in body)
    if not is_one_short or not 0 < len({row[0] for row in body}) == len(body):
        return False
    is_numbered = all(row[0].isdecimal() for row in body)
    if is_quoted:
        return is_numbered or not ends_like_a_name(first[0])
    return is_numbered and dialect.delimiter == "\t" and not first[0].casefold().endswith("id")


class _Vote(Enum):
    NAME = auto()
    DATA = auto()
    MAYBE_NAME = auto()
    MAYBE_DATA = auto()
    """A maybe decides nothing, but stands against the other verdict."""


def has_header(
    first: Row, body: Sequence[Row], rest: Iterable[Row] = (), is_item: Callable[[str], bool] | None = None
) -> bool | None:
    """Whether `first` names the columns of `body`; `None` where the evidence conflicts or is absent.

    `rest` is searched for the first row's labels if the case is close. `is_item` knows a cell to be data.
    """
    if len(first) > _COLUMNS_JUDGED:
        # Ids and labels stand at the ends of a wide table, and the columns between are all alike.
        return has_header(_ends(first), [_ends(row) for row in body], map(_ends, rest), is_item)
    if all(map(is_usual_name, filter(None, first))):
        return True
    body = [row for row in body if row != first] or body
    columns = [[row[at] for row in body if at < len(row) and row[at]] for at in range(len(first))]
    votes = _votes(first, columns, is_item)
    names, data = votes[_Vote.NAME], votes[_Vote.DATA]
    if data and not names:
        return None if votes[_Vote.MAYBE_NAME] else False
    lead = names - data - votes[_Vote.MAYBE_DATA]
    if lead > 1 or (not data and (not body or _reads_as_names(first, columns))):
        return True
    if echoes := list(
        islice((row for row in rest if row != first and any(map(eq, row, first))), _FEW_LABELS)
    ):
        return has_header(first, [*body, *echoes], (), is_item)
    return True if lead > 0 else None


def _ends(row: Row) -> Row:
    half = _COLUMNS_JUDGED // 2
    return [*row[:half], *row[half:][-half:]]


def _votes(
    first: Row, columns: Sequence[Row], is_item: Callable[[str], bool] | None
) -> Counter[_Vote | None]:
    counts_columns = _counts_columns(first)
    votes: Counter[_Vote | None] = Counter()
    counting = 0
    for cell, below in zip(first, columns, strict=True):
        if counts_columns and cell.isdecimal():
            counting += not all(map(str.isdecimal, below))
        elif cell:
            is_known = is_item is not None and is_item(cell)
            votes[_Vote.DATA if is_known else _by_likeness(cell, below) or _by_spelling(cell, below)] += 1
    # Data may start with 0, 1, 2 as well.
    votes[_Vote.MAYBE_NAME if votes[_Vote.DATA] else _Vote.NAME] += counting
    # pandas and R leave the column of row numbers without a name.
    votes[_Vote.NAME] += not first[0] and columns[0][:2] in (["0", "1"], ["1", "2"])
    votes[_Vote.MAYBE_NAME] += _is_a_scale(first, columns)
    return votes


def _by_likeness(cell: str, below: Row) -> _Vote | None:
    """Whether a cell is of a kind with those below it, or they are all of a kind and it is not."""
    values = [each for each in below if not is_gap(each)]
    holds_labels = len(set(below)) <= max(_FEW_LABELS, len(below) // 2)
    if holds_labels and cell in below:
        return _Vote.DATA
    if not values or is_gap(cell):
        return None
    shapes = [shape_of(each) for each in values]
    if shape := mode(shapes):
        if shape == shape_of(cell):
            is_alone_whole = cell.isdecimal() and not any(map(str.isdecimal, values))
            return None if is_alone_whole else _Vote.DATA
        return _Vote.NAME if shapes.count(shape) >= 0.8 * len(shapes) else None
    if any(map(str.isdigit, cell)) and pattern_of(cell) in map(pattern_of, values):
        return _Vote.DATA
    if len(set(values)) == len(values) > 1 and all(map(is_code, values)) and not is_code(cell):
        return _Vote.NAME
    # Several labels or tags in a cell: the mix may be new, but its parts come again.
    parts, known = _parts(cell), _parts(" ".join(below))
    return _Vote.DATA if len(parts) > 1 and parts <= known and len(known) <= _FEW_WORDS else None


def _by_spelling(cell: str, below: Row) -> _Vote | None:
    """Above labels, a word such as `review` or `top_up` could be one more. Above sentences it is a name."""
    is_above_phrases = 2 * sum(map(is_phrase, below)) > len(below)
    is_above_texts = is_above_phrases and len(set(below)) > len(below) // 2
    is_one_name = not is_phrase(cell) and _is_spelt_as_name(cell, below)
    if is_only_a_name(cell) or (is_above_texts and is_one_name):
        return _Vote.NAME
    if ends_like_a_name(cell) and len(cell) > 1:
        return _Vote.MAYBE_NAME
    if is_phrase(cell):
        is_heading = cell.istitle() and not any(map(str.istitle, below))
        return _Vote.MAYBE_DATA if is_above_phrases and not is_heading else None
    is_lone_word = len(below) >= _ROWS_TO_JUDGE and all(map(is_phrase, below))
    return _Vote.MAYBE_NAME if is_lone_word else None


def _is_spelt_as_name(cell: str, below: Row) -> bool:
    return ends_like_a_name(cell) or (is_snake_case(cell) and not any(map(is_snake_case, below)))


def _reads_as_names(first: Row, columns: Sequence[Row]) -> bool:
    """What a row of words shows only as a whole."""
    filled = [(cell, below) for cell, below in zip(first, columns, strict=True) if cell]
    cells = [cell for cell, _ in filled]
    if any(map(shape_of, cells)) or not all(map(is_short, cells)):
        return False
    unspelt = [below for cell, below in filled if not _is_spelt_as_name(cell, below)]
    is_series = len(set(map(pattern_of, cells))) == 1 < len(set(cells))
    # One label may be rare, but hardly one in each of many columns.
    are_labels = all(len(below) >= max(_ROWS_TO_JUDGE, 2 * len(set(below))) for below in unspelt)
    return not unspelt or is_series or any(map(is_only_a_name, cells)) or (len(cells) > 3 and are_labels)


def _counts_columns(row: Row) -> bool:
    """Whether the numbers in a row run 0, 1, 2, as pandas names columns, or are years in a row."""
    numbers = [cell for cell in row if shape_of(cell) == "number"]
    if len(numbers) < 2 or not re.fullmatch(r"0|(?:19|20)[0-9]{2}", numbers[0]):
        return False
    return numbers == [str(int(numbers[0]) + step) for step in range(len(numbers))]


def _is_a_scale(first: Row, columns: Sequence[Row]) -> bool:
    """Whether the row's numbers rise, as wavelengths do, and all lie beyond those below them."""
    numbered = [(float(cell), below) for cell, below in zip(first, columns, strict=True) if _is_number(cell)]
    if len(numbered) < 3 or any(left >= right for (left, _), (right, _) in pairwise(numbered)):
        return False
    values = [float(each) for _, below in numbered for each in below if _is_number(each)]
    return bool(values) and numbered[0][0] > max(values)


def _is_number(cell: str) -> bool:
    return re.fullmatch(NUMBER, cell) is not None


def _parts(text: str) -> set[str]:
    return set(re.findall(r"[^\s;,|]+", text))


def without_repeated_names(body: "DataFrame", names: Sequence[str], file: str) -> "DataFrame":
    """`body` without the rows that repeat the header, as files that were joined do."""
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise DataError(
            f"{file} has more than one column named {listing(twice)}. Rename them, or pass header=None if "
            "the first row is data."
        )
    places = [place for place, name in enumerate(names) if name][:_COLUMNS_COMPARED]
    if len(places) < 2 or body.empty:
        return body
    meant = [folded(name) for name in names]
    # The column with the fewest distinct cells is the quickest to search.
    column = body.iloc[:, min(places, key=lambda place: body.iloc[:ROWS_SAMPLED, place].nunique())]
    distinct = column.drop_duplicates()
    suspects = distinct[
        distinct.str.lower()
        .str.replace(r"[\s_]", "", regex=True)
        .isin([re.sub(r"[\s_]", "", name.lower()) for name in names if name])
    ]
    if suspects.empty or all(shape_of(name) == "number" for name in names if name):
        return body
    rows = body[column.isin(suspects)]
    again, reordered, in_order = [], [], sorted(meant)
    for line, row in zip(rows.index, rows.iloc[:, : len(names)].to_numpy().tolist(), strict=True):
        cells = [folded(cell) for cell in row]
        if cells == meant:
            again.append(line)
        elif sorted(cells) == in_order:
            reordered.append(line)
    others = body.drop([*again, *reordered]) if again or reordered else body
    # Short names, such as `a` and `b`, may be values too.
    if others is body or all((others.iloc[:, at].str.lower() == names[at].lower()).any() for at in places):
        return body
    if reordered:
        raise DataError(
            f"{file} repeats its column names in another order on line {listing(reordered)}, so the rows below "
            "have their cells in other columns. Give the files that were joined one order."
        )
    return others
