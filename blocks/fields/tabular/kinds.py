"""What a column holds, where the user has not said."""

import re
from collections import Counter
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.types import Floats
from blocks.fields.numbers import MEASURE
from blocks.sources.numerals import DATE, DRESSED_NUMBER, GAP_WORDS

if TYPE_CHECKING:
    from pandas import Series

_ROWS_SAMPLED = 20_000
_FEW_STRAY_WORDS = 3
_FEW_UNITS = 5
_FEW_AMOUNTS = 4
_DATE = re.compile(rf"{DATE}|[0-9]{{1,2}}:[0-5][0-9](?::[0-9.]+)?(?: ?[AaPp][Mm])?")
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


def kind_of(column: "Series[Any]", na_values: tuple[str, ...]) -> Kind:
    """A column of numbers with units, or with a few words among them, counts as numbers, so that these get refused."""
    if holds_dates(column):
        return Kind.DATES
    if column.dtype.kind in "iu":
        return Kind.INTEGERS
    if column.dtype.kind == "f":
        # One gap makes pandas store integers as floats.
        numbers = column.to_numpy(np.float64, na_value=np.nan)
        return kind_of_numbers(numbers) if np.isnan(numbers).any() else Kind.FRACTIONS
    if column.dtype.kind == "b" or column.dtype.name == "category":
        return Kind.LEVELS
    if len(column) > _ROWS_SAMPLED:
        column = column[column.notna() & (column != "")]
    if len(column) > _ROWS_SAMPLED:
        column = column.iloc[np.random.default_rng(0).integers(len(column), size=_ROWS_SAMPLED)]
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


def words_of(name: Any) -> str:
    """A column's name in small letters, with spaces between its words: `PassengerId` is `passenger id`."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(name)))).lower()


def holds_dates(column: "Series[Any]") -> bool:
    return column.dtype.kind in "mM" or (column.dtype.kind == "O" and column.dtype.name.startswith("period"))


def _kind_of_words(words: Counter[str]) -> Kind:
    if not words:
        return Kind.LEVELS
    if _are_most(list(filter(_DATE.fullmatch, words)), words):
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
