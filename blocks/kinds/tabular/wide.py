"""The numbers of a wide table of text, parsed many columns at a time."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.api.numbers import Mask, parse_numbers
from blocks.core.types import Floats

if TYPE_CHECKING:
    from pandas import Series

_CELLS_PER_CHUNK = 1 << 18
# Not `007`, which is a code, nor a whole number that a float cannot hold.
_DECIMAL = r"-?(?:0|[1-9][0-9]{0,14})(?:\.[0-9]+)?"
_PLAIN = _DECIMAL + r"(?:[eE][-+]?[0-9]{1,2})?"
_EXACT_LENGTH = 15


def plain_numbers(columns: Mapping[Any, "Series[Any]"], na_values: tuple[str, ...]) -> dict[Any, Floats]:
    """By name, the numbers of those columns of strings that hold plain numbers, and nothing else but blanks."""
    import pandas as pd

    names = list(columns)
    found: dict[Any, Floats] = {}
    step = _CELLS_PER_CHUNK // len(columns[names[0]]) + 1 if names else 1
    for start in range(0, len(names), step):
        some = names[start : start + step]
        cells = pd.concat([columns[name] for name in some], ignore_index=True)
        numbers, is_plain = _parsed(cells.fillna(""))
        by_column = parse_numbers(pd.Series(numbers), na_values)[0].reshape(len(some), -1)
        fits = is_plain.reshape(len(some), -1).all(axis=1) & ~np.isnan(by_column).all(axis=1)
        found |= {some[at]: by_column[at] for at in np.flatnonzero(fits).tolist()}
    return found


def _parsed(cells: "Series[Any]") -> tuple[Floats, Mask]:
    """The numbers, with NaN for any other cell, and which cells are plain numbers or blank."""
    import pandas as pd

    def cells_at(chosen: Mask) -> "Series[Any]":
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
