"""What a column holds, where the user has not said."""

from enum import Enum, auto
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.sources.numerals import DATE, DRESSED_NUMBER, GAP_WORDS

if TYPE_CHECKING:
    from pandas import Series

_ROWS_SAMPLED = 20_000
_FEW_STRAY_WORDS = 3


class Kind(Enum):
    INTEGERS = auto()
    FRACTIONS = auto()
    LEVELS = auto()
    DATES = auto()


def kind_of(column: "Series[Any]", na_values: tuple[str, ...]) -> Kind:
    """A column of numbers with a few words among them counts as numbers, so that the words get refused."""
    if holds_dates(column):
        return Kind.DATES
    if column.dtype.kind == "b" or column.dtype.name == "category":
        return Kind.LEVELS
    if column.dtype.kind in "iu":
        return Kind.INTEGERS
    if column.dtype.kind == "f":
        # One gap makes pandas store integers as floats.
        were_integers = column.hasnans and bool((column.dropna() % 1 == 0).all())
        return Kind.INTEGERS if were_integers else Kind.FRACTIONS
    filled = column[column.notna() & (column != "")]
    if len(filled) > _ROWS_SAMPLED:
        filled = filled.iloc[np.random.default_rng(0).integers(len(filled), size=_ROWS_SAMPLED)]
    words = filled.astype(str).str.strip()
    return _kind_of_words(words[~words.isin(na_values) & ~words.str.lower().isin(GAP_WORDS)])


def holds_dates(column: "Series[Any]") -> bool:
    return column.dtype.kind in "mM" or column.dtype.name.startswith("period")


def _kind_of_words(words: "Series[str]") -> Kind:
    if words.empty:
        return Kind.LEVELS
    if words.str.fullmatch(DATE).mean() > 0.9:
        return Kind.DATES
    is_number = words.str.fullmatch(DRESSED_NUMBER)
    numbers, strays = words[is_number], words[~is_number].nunique()
    has_few_strays = strays <= _FEW_STRAY_WORDS and (
        is_number.mean() > 0.5 or numbers.nunique() >= 2 * strays
    )
    is_code = numbers.str.fullmatch("0[0-9]+").any()
    if is_code or not (has_few_strays or is_number.mean() >= 0.9):
        return Kind.LEVELS
    return Kind.INTEGERS if numbers.str.fullmatch(r"[-+]?[0-9]+(?:\.0)?").all() else Kind.FRACTIONS
