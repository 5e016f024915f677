"""Columns that pass for numbers or levels, but are the rows' ids or dates."""

import re
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from blocks.api.cells import Cells
from blocks.api.numbers import parse_numbers
from blocks.core.types import Array
from blocks.kinds.labels.levels import BLANK, Levels
from blocks.kinds.tabular.columns import (
    ROWS_SAMPLED,
    ROWS_TO_TELL,
    Kind,
    ReadLevels,
    filled_cells,
    pieces_of_column,
    words_of,
)
from blocks.kinds.tabular.dates import (
    compact_pattern,
    dotted_pattern,
    end_in_years,
)
from blocks.sources.cells import GAP_WORDS
from blocks.sources.getters import cell_text
from blocks.sources.stored import Streamed

if TYPE_CHECKING:
    from pandas import Series


# What pandas calls an index that it has saved or reset. It repeats in a table that was made of several.
_SAVED_INDEX = re.compile(r"unnamed 0( \d+)?|level 0|index level \d+")
_ID_NAME = re.compile(
    r"(.* )?(id|[gu]?uid|idx|key|no|nr|number)|id( .*)?|[sr]no|srno|(row ?)?num(ber)?|row( ?(names?|index))?|serial"
    r"|(row|user|customer|patient|sample|record|order|item|passenger)id|index|unnamed \d+|"
)
# What is measured may count up too. A capital `X` is none of these: R calls its saved row numbers so.
_MEASURE_NAME = re.compile(
    r"[a-hp-z]|(?:[a-z]|col|column|var|feat|feature|input) ?\d+|(?:.* )?(?:feature|input|value|amount|price|age"
    r"|size|area|weight|height|length|distance|depth|dose|income|score|temp|temperature|experience|hour)s?"
)
_FOLD_NAME = re.compile(r"(k ?|cv )?fold")
_UNIQUE_SHARE = 0.9
_YEARS = range(1500, 2101)
_LONG_COUNT = 200


def is_numbered_id(cells: Cells, name: Hashable, na_values: tuple[str, ...], *, is_first: bool) -> bool:
    """Whether whole numbers are the rows' ids or folds, by their header or, with none or in front, by counting up."""
    words = words_of(name)
    if _SAVED_INDEX.fullmatch(words) or _FOLD_NAME.fullmatch(words):
        return True
    is_named = _ID_NAME.fullmatch(words) is not None
    if not is_named and isinstance(name, str) and (not is_first or _names_a_measure(name)):
        return False
    parts = (parse_numbers(piece, na_values)[0] for piece in pieces_of_column(cells, name))
    numbers, distinct = _sorted((part[~np.isnan(part)] for part in parts), len(cells))
    if is_named:
        return distinct >= max(_UNIQUE_SHARE * len(numbers), 2)
    count = len(cells)
    if count < ROWS_TO_TELL or distinct < count or float(numbers[-1]) - float(numbers[0]) != count - 1:
        return False
    start = int(numbers[0])
    return start in (0, 1) or count >= _LONG_COUNT or (start >= 1000 and start not in _YEARS)


def _sorted(parts: Iterable[Array], most: int) -> tuple[Array, int]:
    """The values of `parts` in rising order, and how many are distinct, with no second copy of them."""
    whole, count = None, 0
    for part in parts:
        if whole is None or not np.can_cast(part.dtype, whole.dtype):
            whole = np.empty(most, part.dtype) if whole is None else whole.astype(np.float64)
        whole[count : count + len(part)] = part
        count += len(part)
    values = np.empty(0) if whole is None else whole[:count]
    values.sort()
    return values, int(np.count_nonzero(values[1:] != values[:-1])) + bool(count)


def _names_a_measure(name: str) -> bool:
    return name != "X" and _MEASURE_NAME.fullmatch(words_of(name)) is not None


def is_text_id(cells: Cells, name: Hashable, sample: "Series", na_values: tuple[str, ...]) -> bool:
    """Whether nearly every row has a level of its own."""
    import pandas as pd

    words = words_of(name)
    is_named = _ID_NAME.fullmatch(words) or _SAVED_INDEX.fullmatch(words)
    is_streamed = isinstance(cells.values, Streamed)
    levels = Levels.of(sample) if is_streamed else cells.once(ReadLevels(name, na_values))
    present, distinct = int((levels.codes != BLANK).sum()), len(levels.names)
    # A sample cannot tell ids from many levels, and the ids themselves may not fit in memory.
    if is_streamed and 2 * distinct >= present:
        filled = (filled_cells(each, na_values) for each in pieces_of_column(cells, name))
        hashes = (pd.util.hash_pandas_object(each, index=False).to_numpy() for each in filled)
        keys, distinct = _sorted(hashes, len(cells))
        present = len(keys)
    return present >= (2 if is_named else ROWS_TO_TELL) and distinct >= _UNIQUE_SHARE * present


_DATE_NAME = re.compile(r"(.* )?(date|datetime|datum|fecha)|date of .*|dob")
_MOMENT_NAME = re.compile(r".* (at|on)|day|when|time ?stamp|created|updated|joined")
# A spreadsheet's numbers for the days from 1954 to 2064, and any date in up to eight digits.
_SERIALS, _DIGITS_OF_DATE = (20_000, 60_000), (10_100, 31_130_000)
_DATE_AS_NUMBER = re.compile(r"(\d{7,8}|\d{10}|\d{12}|\d{14})(\.0)?|[01]?\d\.(19|20)\d\d?|\d{4}\.[01]\d?")
_DAYS_TO_TELL, _ROWS_TO_FIND_A_VALUE = 3, 1000


def hides_dates(name: Hashable, kind: Kind, sample: "Series", na_values: tuple[str, ...]) -> bool:
    """Whether what passes for numbers or levels is dates, by its header or by being such as 20240131 or 31012024."""
    is_named = _DATE_NAME.fullmatch(words := words_of(name)) is not None
    is_moment = _MOMENT_NAME.fullmatch(words) is not None
    if kind is Kind.LEVELS and is_named:
        return any(re.search(r"\d.*\d", cell_text(cell)) for cell in sample.dropna().iloc[:ROWS_TO_TELL])
    if not (is_named or is_moment) and _ID_NAME.fullmatch(words):
        return False
    cells = (cell_text(sample.iat[row]) for row in range(min(len(sample), _ROWS_TO_FIND_A_VALUE)))
    first = next((cell for cell in cells if cell not in na_values and cell.lower() not in GAP_WORDS), "")
    if (kind is Kind.LEVELS or not (is_named or is_moment)) and not _DATE_AS_NUMBER.fullmatch(first):
        return False
    # In a table that is sorted by time, the first rows are all of one day.
    numbers = parse_numbers(sample.iloc[:: len(sample) // ROWS_SAMPLED + 1], na_values)[0]
    if not len(numbers := np.unique(numbers[~np.isnan(numbers)])):
        return False
    least, most = _DIGITS_OF_DATE if is_named else _SERIALS
    if (is_named or is_moment) and least < numbers[0] <= numbers[-1] < most:
        return True
    digits = list(map(cell_text, numbers))
    if "." in first.removesuffix(".0"):
        return dotted_pattern(digits) is not None
    if not is_moment and (len(numbers) < _DAYS_TO_TELL or numbers[-1] - numbers[0] <= 31):
        return False
    return "%d" in (compact_pattern(digits) or "") or end_in_years(digits)
