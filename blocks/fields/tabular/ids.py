"""Columns that only tell the rows apart, from which a model can learn nothing general."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.fields.levels import BLANK, Levels
from blocks.fields.numbers import parse_numbers
from blocks.fields.tabular.kinds import words_of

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
_ROWS_TO_TELL = 10
_UNIQUE_SHARE = 0.9
_YEARS = range(1500, 2101)
_LONG_COUNT = 200


def is_numbered_id(name: Any, column: "Series[Any]", na_values: tuple[str, ...], *, is_first: bool) -> bool:
    """Whether whole numbers are the rows' ids or folds, by their header or, with none or in front, by counting up."""
    words = words_of(name)
    if _SAVED_INDEX.fullmatch(words) or _FOLD_NAME.fullmatch(words):
        return True
    is_named = _ID_NAME.fullmatch(words) is not None
    if not is_named and isinstance(name, str) and (not is_first or _names_a_measure(name)):
        return False
    numbers = parse_numbers(column, na_values)[0]
    if is_named:
        present = numbers[~np.isnan(numbers)]
        return len(np.unique(present)) >= max(_UNIQUE_SHARE * len(present), 2)
    count = len(numbers)
    if count < _ROWS_TO_TELL or float(numbers.max()) - float(numbers.min()) != count - 1:
        return False
    if len(np.unique(numbers)) < count:
        return False
    start = int(numbers.min())
    return start in (0, 1) or count >= _LONG_COUNT or (start >= 1000 and start not in _YEARS)


def _names_a_measure(name: str) -> bool:
    return name != "X" and _MEASURE_NAME.fullmatch(words_of(name)) is not None


def is_text_id(name: Any, levels: Levels) -> bool:
    """Whether nearly every row has a level of its own."""
    words = words_of(name)
    is_named = _ID_NAME.fullmatch(words) or _SAVED_INDEX.fullmatch(words)
    present = int((levels.codes != BLANK).sum())
    return present >= (2 if is_named else _ROWS_TO_TELL) and len(levels.names) >= _UNIQUE_SHARE * present
