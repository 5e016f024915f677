"""The columns of a table: what kind each is, and how it is read."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.cells import Cells
from blocks.api.numbers import MEASURE, Mask, parse_numbers, refuse_values, spelling_advice
from blocks.core.errors import DataError, excerpt
from blocks.core.tags import saved_as
from blocks.core.types import Floats
from blocks.core.vocab import NA
from blocks.kinds.labels.levels import BLANK, Levels, spelling
from blocks.kinds.tabular.dates import (
    DateFormat,
    Times,
    are_dates,
)
from blocks.sources.cells import DATE, DRESSED_NUMBER, GAP_WORDS
from blocks.sources.columns import find_column
from blocks.sources.containers import is_frame, is_series
from blocks.sources.getters import ColReader, cell_text
from blocks.sources.stored import AnyTable, StoredTable, Streamed, loaded

if TYPE_CHECKING:
    from pandas import DataFrame, Series


ROWS_SAMPLED, ROWS_TO_TELL = 20_000, 10
_FEW_STRAY_WORDS = 3
_FEW_UNITS = 5
_FEW_AMOUNTS = 4
_TIME = re.compile(r"[0-9]{1,2}:[0-5][0-9](?::[0-9.]+)?(?: ?[AaPp][Mm])?")
_DATE = re.compile(f"{DATE}|{_TIME.pattern}")
_NUMBER = re.compile(DRESSED_NUMBER)
_WHOLE = re.compile(r"[-+]?[0-9]+(?:\.0?)?")
_CODE = re.compile("0[0-9]+")
# A column's cells, each followed by a NUL, so that the usual column takes one match and not one for each cell.
_ALL_WHOLE = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]*+)(?:\.0)?)?\0)*+")
_ALL_PLAIN = re.compile(r"(?:(?:-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][-+]?[0-9]++)?)?\0)*+")


class Kind(Enum):
    INTEGERS = auto()
    FRACTIONS = auto()
    LEVELS = auto()
    DATES = auto()


def kind_of(column: "Series", na_values: tuple[str, ...]) -> Kind:
    """A column of numbers with units, or with a few words among them, counts as numbers, so that these get refused."""
    if _holds_dates(column):
        return Kind.DATES
    if column.dtype.kind in "iu":
        return Kind.INTEGERS
    if column.dtype.kind == "f":
        # One gap makes pandas store integers as floats.
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return kind_of_numbers(numbers) if np.isnan(numbers).any() else Kind.FRACTIONS
    if column.dtype.name == "category" and not column.cat.ordered and len(names := column.cat.categories):
        return Kind.DATES if are_dates(map(str, names)) else Kind.LEVELS
    if column.dtype.kind == "b" or column.dtype.name == "category":
        return Kind.LEVELS
    if len(column) > ROWS_SAMPLED:
        column = column[column.notna() & (column != "")]
    if len(column) > ROWS_SAMPLED:
        column = column.iloc[np.random.default_rng(0).integers(len(column), size=ROWS_SAMPLED)]
    cells = list(map(str, column.to_numpy(object, na_value="").tolist()))
    cells = [cell for cell in cells if cell not in na_values] if na_values else cells
    if any(cells) and _ALL_PLAIN.fullmatch(text := "\0".join([*cells, ""])):
        return Kind.INTEGERS if _ALL_WHOLE.fullmatch(text) else Kind.FRACTIONS
    words = Counter(map(str.strip, cells))
    return _kind_of_words(
        Counter(
            {word: n for word, n in words.items() if word not in na_values and word.lower() not in GAP_WORDS}
        )
    )


def kind_of_numbers(numbers: Floats) -> Kind:
    return Kind.FRACTIONS if (np.floor(numbers) < numbers).any() else Kind.INTEGERS


def words_of(name: Hashable) -> str:
    """A column's name in small letters, with spaces between its words: `PassengerId` is `passenger id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))).lower()


def _holds_dates(column: "Series") -> bool:
    return column.dtype.kind in "mM" or (column.dtype.kind == "O" and column.dtype.name.startswith("period"))


def _kind_of_words(words: Counter[str]) -> Kind:
    if not words:
        return Kind.LEVELS
    if _are_most(list(filter(_DATE.fullmatch, words)), words) or are_dates(words):
        return Kind.DATES
    numbers = list(filter(_NUMBER.fullmatch, words))
    if any(map(_CODE.fullmatch, numbers)):
        return Kind.LEVELS
    if _are_most(numbers, words):
        return Kind.INTEGERS if all(map(_WHOLE.fullmatch, numbers)) else Kind.FRACTIONS
    measures = [found for found in map(MEASURE.fullmatch, words) if found]
    are_measures = _vary_in_amount(measures, words) and _are_most(
        [*numbers, *(found.string for found in measures)], words
    )
    return Kind.FRACTIONS if are_measures else Kind.LEVELS


def _are_most(some: list[str], words: Counter[str]) -> bool:
    """Whether the other words are only strays among `some`."""
    share, strays = sum(words[word] for word in some) / words.total(), len(words) - len(some)
    outweigh = share > 0.5 or len(some) >= 2 * strays
    return share >= 0.9 or (strays <= _FEW_STRAY_WORDS and outweigh)


def _vary_in_amount(measures: list[re.Match[str]], words: Counter[str]) -> bool:
    """`36 months` and `60 months` are two kinds of loan, and `12A` to `14F` are seats."""
    units = {found["unit"] or found["currency"] for found in measures}
    amounts = {found["amount"] or found["price"] for found in measures}
    are_letters = len(units) > 1 and units <= set("ABCDEF")
    are_many = len(amounts) > _FEW_AMOUNTS or len(amounts) == words.total() > 2
    are_exact = len(amounts) > 1 and any(
        " " in found.string and len(found["amount"] or "") > 2 for found in measures
    )
    return (are_many or are_exact) and len(units) <= _FEW_UNITS and not are_letters


_WIDE = 500
_SHORT = 5_000
_CELLS_PER_CHUNK = 1 << 18
# Not `007`, which is a code, nor a whole number that a float cannot hold.
_DECIMAL = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?"
_PLAIN = _DECIMAL + r"(?:[eE][-+]?[0-9]{1,2})?"
_EXACT_LENGTH = 15
_ROWS_PER_BLOCK = 1 << 16


@saved_as("table row")
@dataclass(frozen=True)
class WholeRow:
    """The getter of a block that picks its own columns."""

    def __call__(self, item: object) -> object:
        return item

    def _whole_column(self, items: object) -> object:
        return (
            items.values(items.names)
            if isinstance(items, StoredTable)
            else items
            if is_frame(items)
            else None
        )


def table_of(cells: Cells) -> AnyTable:
    import pandas as pd

    if isinstance(cells.values, Streamed):
        return cells.values.table
    if isinstance(cells.values, pd.DataFrame):
        return cells.values
    if not all(isinstance(row, Mapping) or is_series(row) for row in cells.values):
        raise DataError(
            f"{cells.name} needs a DataFrame or a list of dicts, but got items such as {excerpt(cells[0])}. "
            "For one row, write [row]."
        )
    return pd.DataFrame([dict(row) for row in cells.values])


def column_of(cells: Cells, name: Hashable, argument: str) -> "Series":
    """Of a table in memory. It is taken only once, because that is much of what a wide table costs."""
    taken = cells.once(_taken_columns)
    if name not in taken:
        taken[name] = cells.once(_bare_table)[find_column(cells.once(table_of), name, argument)]
    return taken[name]


def _bare_table(cells: Cells) -> "DataFrame":
    """Without its `attrs`, of which pandas makes a deep copy for each column that is taken."""
    import pandas as pd

    return pd.DataFrame(loaded(cells.once(table_of)))


def _taken_columns(cells: Cells) -> dict[Hashable, "Series"]:
    return {}


def pieces_of_column(cells: Cells, name: Hashable) -> Iterator["Series"]:
    """All of one column. Of a streamed table, that is a pass of its own."""
    if not isinstance(cells.values, Streamed):
        return iter([column_of(cells, name, "TabularBlock")])
    return (piece for _, piece in replace(cells.values, names=(str(name),), is_one=True).pieces())


def telling(cells: Cells, sample: "Series", na_values: tuple[str, ...]) -> "Series":
    """A streamed column's `sample`, or its first values if the sample has too few to tell what it holds."""
    import pandas as pd

    if len(sample) == len(cells) or len(filled_cells(sample, na_values)) >= ROWS_TO_TELL:
        return sample
    found = []
    for piece in pieces_of_column(cells, sample.name):
        found.append(filled_cells(piece, na_values))
        if sum(map(len, found)) >= ROWS_SAMPLED:
            break
    # The gaps stay, because whole numbers that are floats only for their sake are told by them.
    return pd.concat([sample, *found], ignore_index=True)


def filled_cells(column: "Series", na_values: tuple[str, ...]) -> "Series":
    column = column[column.notna()]
    return column if column.dtype.kind == "M" else column[~column.isin(["", *na_values])]


def in_blocks(count: int, least: int = 0) -> Iterator[slice]:
    """So many rows, a few at a time, so that what is worked out from them stays in the processor's cache."""
    step = max(_ROWS_PER_BLOCK, least)
    return (slice(start, start + step) for start in range(0, count, step))


def _undated_column(cells: Cells, name: Hashable, argument: str) -> "Series":
    column = column_of(cells, name, argument)
    if column.dtype.kind == "m":
        raise refuse_durations(name)
    if _holds_dates(column):
        raise DataError(
            f"The column {excerpt(name)} holds dates, which are neither levels nor plain numbers. Name it in "
            f"`date_names`, and not in `{argument}`."
        )
    return column


def refuse_durations(
    name: Hashable, otherwise: str = ", or name the categorical features without it in `cat_names`"
) -> DataError:
    return DataError(
        f"The column {excerpt(name)} holds durations or times of day, which are neither dates nor plain numbers. "
        f"Turn them into numbers, such as seconds{otherwise}."
    )


@dataclass(frozen=True)
class ReadWide:
    """The columns of text that hold plain numbers, where the table is so wide that one by one would be slow."""

    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> dict[Hashable, Floats]:
        if not is_frame(table := cells.once(table_of)):
            return {}
        rows, width = table.shape
        if width < _WIDE or not 0 < rows <= _SHORT or not table.columns.is_unique:
            return {}
        names = [name for name, dtype in table.dtypes.items() if dtype.name in ("str", "string")]
        return _plain_numbers({name: column_of(cells, name, "cont_names") for name in names}, self.na_values)


def _plain_numbers(
    columns: Mapping[Hashable, "Series"], na_values: tuple[str, ...]
) -> dict[Hashable, Floats]:
    """By name, the numbers of those columns of strings that hold plain numbers, and nothing else but blanks."""
    import pandas as pd

    names = list(columns)
    found: dict[Hashable, Floats] = {}
    step = _CELLS_PER_CHUNK // len(columns[names[0]]) + 1 if names else 1
    for start in range(0, len(names), step):
        some = names[start : start + step]
        cells = pd.concat([columns[name] for name in some], ignore_index=True)
        numbers, is_plain = _parsed(cells.fillna(""))
        by_column = parse_numbers(pd.Series(numbers), na_values)[0].reshape(len(some), -1)
        fits = is_plain.reshape(len(some), -1).all(axis=1) & ~np.isnan(by_column).all(axis=1)
        found |= {some[at]: by_column[at] for at in np.flatnonzero(fits).tolist()}
    return found


def _parsed(cells: "Series") -> tuple[Floats, Mask]:
    """The numbers, with NaN for any other cell, and which cells are plain numbers or blank."""
    import pandas as pd

    def cells_at(chosen: Mask) -> "Series":
        return cells if chosen.all() else cells[chosen]

    numbers, lengths = np.full(len(cells), np.nan), cells.str.len().to_numpy(np.int64)
    left = lengths > 0
    # Arrow is the quicker. Only of short decimals does it surely give the last digit that a narrow table gets.
    if getattr(cells.dtype, "storage", None) == "pyarrow":
        short = left & (lengths <= _EXACT_LENGTH)
        short[short] = cells_at(short).str.fullmatch(_DECIMAL).to_numpy(bool)
        numbers[short] = cells_at(short).astype("float64[pyarrow]").to_numpy(np.float64)
        left &= ~short
    plain = left.copy()
    plain[left] = cells_at(left).str.fullmatch(_PLAIN).to_numpy(bool)
    numbers[plain] = pd.to_numeric(cells_at(plain).to_numpy(object))
    return numbers, plain | ~left


@dataclass(frozen=True)
class ReadNumbers:
    """A continuous column, with NaN for its gaps. Words and infinities are refused."""

    name: Hashable
    na_values: tuple[str, ...]
    other_fix: str = "If the column is categorical, name it in `cat_names`."

    def __call__(self, cells: Cells) -> Floats:
        if (plain := cells.once(ReadWide(self.na_values)).get(self.name)) is not None:
            return plain
        column = _undated_column(cells, self.name, "cont_names")
        parsed, stray = parse_numbers(column, self.na_values)
        if len(bad := np.flatnonzero(stray)):
            word = column.iloc[bad[0]]
            fix = spelling_advice(word, column) or f"If that marks a gap, pass na_values=[{excerpt(word)}]."
            cells.refuse(
                bad,
                f"hold something that is not a number in {excerpt(self.name)}",
                f"{fix} {self.other_fix}",
                lambda row: excerpt(column.iloc[row]),
            )
        numbers = parsed.astype(np.float64, copy=False)
        problem = f"are infinite in {excerpt(self.name)}"
        refuse_values(cells, numbers, np.isinf, problem, 'To count them as gaps, pass na_values=["inf"].')
        return numbers


@dataclass(frozen=True)
class ReadLevels:
    """A categorical column, blank in its gaps."""

    name: Hashable
    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> Levels:
        column = _undated_column(cells, self.name, "cat_names")
        levels = Levels.of(column, untyped=cells.rows.file is not None).narrowed()
        if not self.na_values and NA not in levels.names:
            return levels
        gaps = {NA, *map(spelling, self.na_values)}
        kept = [name for name in levels.names if spelling(name) not in gaps]
        if len(kept) == len(levels.names):
            return levels
        return Levels(np.maximum(levels.places_in(kept), BLANK), kept, levels.ordered)


@dataclass(frozen=True)
class ReadDates:
    """A column of dates, with NaT for its gaps. A cell that is no date in the column's format is refused."""

    name: Hashable
    format: DateFormat
    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> Times:
        column = column_of(cells, self.name, "date_names")
        times, is_bad, is_zoned = self.format.parse(column, self.na_values)
        cell = cell_quoter(column)
        if len(bad := np.flatnonzero(is_bad)):
            problem = f"hold something that is not a date in {excerpt(self.name)}"
            cells.refuse(bad, problem, self.format.advice(column.iloc[bad[0]]), cell)
        has_zone = self.format.zone is not None
        if len(bad := np.flatnonzero((is_zoned != has_zone) & ~np.isnat(times))):
            others = "the other rows" if cells.splits else "the training rows"
            cells.refuse(
                bad,
                f"have {'no' if has_zone else 'a'} time zone in {excerpt(self.name)}, unlike {others}",
                "Their hours cannot be compared. Give every date a zone, or none.",
                cell,
            )
        return times


def cell_quoter(column: "Series") -> Callable[[int], str]:
    return lambda row: excerpt(str(column.iloc[row]))


def with_gaps(table: "DataFrame", names: Sequence[Hashable], na_values: tuple[str, ...]) -> "DataFrame":
    """`table`, or a copy of it in which the columns `names` have a gap for each of `na_values`."""
    for name in names if na_values else ():
        marked = Levels.of(table[name]).places_in(na_values) >= 0
        if marked.any():
            table = table.copy(deep=False)
            table[name] = table[name].mask(marked)
    return table


@saved_as("table target")
@dataclass(frozen=True)
class MarkedGaps(ColReader):
    """The target of a table that stays in its files, where `with_gaps` cannot change it beforehand."""

    na_values: tuple[str, ...] = ()

    def _whole_column(self, items: object) -> object:
        if not isinstance(items, StoredTable) and not is_frame(items):
            return super()._whole_column(items)
        names = [find_column(items, key, "y_names") for key in self.cols]
        table = with_gaps(loaded(items, names), names, self.na_values)
        return table if len(names) > 1 else table[names[0]]


def holds_times_alone(sample: "Series") -> bool:
    return sample.dtype.kind == "m" or any(
        _TIME.fullmatch(cell_text(cell)) for cell in sample.dropna().iloc[:1]
    )
