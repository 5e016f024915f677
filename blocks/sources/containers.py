"""Lists, arrays, tensors and pandas objects, read alike and without importing pandas."""

import math
import sys
from typing import Any

import numpy as np
import torch

from blocks.core.types import Ints, is_list
from blocks.sources.mapped import Picked


def is_frame(value: object) -> bool:
    """Whether `value` is a DataFrame, found out without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_series(value: object) -> bool:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def is_missing(cell: object) -> bool:
    """Whether a cell is `None`, NaN or pandas' NA."""
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or ("pandas" in sys.modules and cell is sys.modules["pandas"].NA)


def is_blank(value: Any) -> bool:
    """Whether a cell holds nothing: `None`, NaN, pandas' NA or an empty string, or a row of those."""
    if is_series(value) or is_list(value):
        return all(map(is_blank, value))
    return not value.strip() if isinstance(value, str) else is_missing(value)


def value_at(column: Any, row: int) -> Any:
    """The value at a position, also in pandas objects, whose `[]` goes by label."""
    return column.iloc[row] if is_frame(column) or is_series(column) else column[row]


def values_at(column: Any, rows: Ints) -> Any:
    """The values at some positions, in the same kind of container."""
    if len(column) == len(rows) and np.array_equal(rows, np.arange(len(rows))):
        return column
    if is_frame(column) or is_series(column):
        return column.iloc[rows]
    if isinstance(column, Picked):
        return column.among(rows)
    if isinstance(column, np.ndarray | torch.Tensor):
        return column[rows]
    return [column[row] for row in rows.tolist()]
