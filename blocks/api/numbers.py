"""A column of numbers, which several kinds have: from any container and spelling to one array in memory."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray

from blocks.api.cells import Cells
from blocks.api.encoder import Column
from blocks.core.errors import DataError, excerpt
from blocks.core.types import Array, Ints, Member, Run, is_list
from blocks.sources.cells import COMMA_NUMBER, DRESSED_NUMBER, GAP_WORDS, groups_thousands
from blocks.sources.containers import Picked, Stack, Views, is_frame, is_series, owns_memory, row_taker
from blocks.sources.stored import all_of

if TYPE_CHECKING:
    from pandas import Series

Mask = NDArray[np.bool_]
Check = Callable[[Array], Mask]
Numbers = Array | Stack

REAL_KINDS = "biuf"
MEASURE = re.compile(
    r"[-+\u2212~]?(?P<amount>[.,]?[0-9]+(?:[.,'][0-9]+|\s[0-9]{3})*)\s?(?!(?:st|nd|rd|th)$)"
    r"(?P<unit>(?:[^\W\d_]|[%°$€£¥₹\"])(?:[^\W\d_]|[ ./°%]){0,14}[23]?)"
    r"|(?P<currency>[₹₽₩₺]|USD|EUR|GBP|CHF|INR|JPY|[RA]\$|US\$|Rs\.?|kr\.?)\s?(?P<price>[0-9][0-9.,']*)"
)
"""A number with a unit, such as `2250 kg` or `USD 30`, but not `3rd`."""
_VALUES_PER_CHUNK = 1 << 20
_TRUTHS = {"true": 1.0, "false": 0.0}


def as_numpy(value: Any) -> Any:
    """A tensor as an array that shares its memory where it can; anything else as it is."""
    if isinstance(value, Stack):
        value = value[:]
    if isinstance(value, np.ma.MaskedArray):
        return np.ma.filled(value.astype(np.float64), np.nan) if np.ma.is_masked(value) else value.data
    if not isinstance(value, torch.Tensor):
        return value
    dense = value.detach().to_dense()
    return (dense.float() if dense.dtype == torch.bfloat16 else dense).numpy(force=True)


def flagged_rows(array: Numbers, is_bad: Check) -> Ints:
    """The rows in which `is_bad` flags a value. A few go at a time, so that little is allocated."""
    step = max(_VALUES_PER_CHUNK // max(math.prod(array.shape[1:]), 1), 1)
    flagged = np.zeros(len(array), bool)
    for start in range(0, len(array), step):
        flags = is_bad(array[start : start + step])
        if flags.any():
            flagged[start : start + step] = flags.any(axis=tuple(range(1, flags.ndim)))
    return np.flatnonzero(flagged)


def parse_numbers(column: "Series", gap_words: Collection[str] = ()) -> tuple[Array, Mask]:
    """A column's numbers, with NaN for gaps, and which of its cells are neither number nor gap."""
    import pandas as pd

    stray = np.zeros(len(column), bool)
    if column.dtype.kind not in REAL_KINDS:
        starts = range(0, len(column), _VALUES_PER_CHUNK)
        chunks = (
            [column.iloc[start : start + _VALUES_PER_CHUNK] for start in starts] if starts[1:] else [column]
        )
        parts = [_parse_words(chunk, gap_words) for chunk in chunks]
        numbers, stray = (np.concatenate(each) for each in zip(*parts, strict=True))
    elif not isinstance(column.dtype, np.dtype) and column.hasnans:
        numbers = column.to_numpy(np.float64, na_value=np.nan)
    else:
        numbers = column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
    if gap_words:
        marks = pd.to_numeric(np.array(list(gap_words), object), errors="coerce")
        numbers = np.where(np.isin(numbers, marks), np.nan, numbers)
    return numbers, stray


def spelling_advice(cell: object, column: "Series") -> str:
    """What to do about a cell of `column` that a person would read as a number; else nothing."""
    plain = "Write numbers with no units or thousands separators."
    if not isinstance(cell, str):
        return ""
    if not re.fullmatch(DRESSED_NUMBER, cell := cell.strip()):
        return plain if MEASURE.fullmatch(cell) else ""
    if groups_thousands(column):
        return f"The commas seem to group thousands. {plain}"
    if "," not in cell or not re.fullmatch(COMMA_NUMBER, cell):
        return plain
    meant = float(cell.replace(".", "").replace(",", "."))
    return f'If {excerpt(cell)} means {meant}, pass decimal="," where the file is read. {plain}'


def numbers_of(cells: Cells) -> Numbers:
    """`[N, ...]`, in the values' own dtype, with NaN for gaps. An array is not copied."""
    cells.values = all_of(cells.values)
    if isinstance(cells.values, Picked) and (whole := as_numpy(cells.values.array)).dtype.kind in REAL_KINDS:
        return replace(cells.values, array=np.asarray(whole))
    values = as_numpy(cells.values)
    if isinstance(values, np.ndarray) and values.dtype.kind in REAL_KINDS:
        return np.asarray(values)
    if isinstance(values, np.ndarray) and values.dtype.kind not in "OSUT":
        raise DataError(
            f"{cells.name} needs real numbers, but the array holds {values.dtype}. Convert it first."
        )
    if is_frame(values) and not any(_holds_arrays(column) for _, column in values.items()):
        return np.stack([_parsed(cells, column) for _, column in values.items()], axis=1)
    if is_series(values) and not _holds_arrays(values):
        return _parsed(cells, values)
    stacked = _stacked(cells, values.to_numpy().tolist() if is_frame(values) else list(values))
    if stacked.dtype.kind in REAL_KINDS:
        return stacked
    import pandas as pd

    return _parsed(cells, pd.Series(stacked[:].ravel(), dtype=object)).reshape(stacked.shape)


def refuse_values(cells: Cells, array: Numbers, is_bad: Check, problem: str, fix: str) -> None:
    """Refuse the rows of `array` in which `is_bad(values)` flags a value."""
    if len(bad := flagged_rows(array, is_bad)):
        cells.refuse(bad, problem, fix, lambda row: _first_flagged(array[row : row + 1], is_bad))


def _first_flagged(row: Array, is_bad: Check) -> str:
    value = row[is_bad(row)][0]
    return "no value" if np.isnan(value) else excerpt(value)


def _parse_words(column: "Series", gap_words: Collection[str]) -> tuple[Array, Mask]:
    import pandas as pd

    is_text = column.dtype != object and pd.api.types.is_string_dtype(column.dtype)
    codes, distinct = (column if is_text else column.astype(str).mask(column.isna(), "")).array.factorize()
    # Plain arrays, because a wide table pays for each call into pandas once per column.
    words = np.asarray(distinct, object)
    numbers = pd.to_numeric(words, errors="coerce")
    stray = np.zeros(len(words) + 1, bool)
    if len(unread := np.flatnonzero(np.isnan(numbers))):
        bare = [word.strip() for word in words[unread]]
        numbers[unread] = pd.to_numeric(np.array(bare, object), errors="coerce")
        for place, word in zip(unread.tolist(), bare, strict=True):
            if word not in gap_words and np.isnan(numbers[place]):
                numbers[place] = _TRUTHS.get(word.lower(), np.nan)
                stray[place] = word.lower() not in (*GAP_WORDS, *_TRUTHS)
    if (codes < 0).any():
        numbers = np.append(numbers, np.nan)
    return numbers[codes], stray[codes]


def _parsed(cells: Cells, column: "Series") -> Array:
    """`column` holds the values of all rows, one row after another."""
    numbers, stray = parse_numbers(column)
    if stray.any():
        _refuse_words(cells, column, stray)
    return numbers


def _refuse_words(cells: Cells, column: "Series", stray: Mask) -> NoReturn:
    first = column.iloc[int(stray.argmax())]
    if isinstance(first, PurePath):
        raise DataError(
            f"{cells.name} needs numbers, but got paths such as {excerpt(first)}. Give it a getter that "
            "reads them, such as get_x=np.load or get_y=np.loadtxt."
        )
    by_row = stray.reshape(len(cells), -1)
    cells.refuse(
        np.flatnonzero(by_row.any(axis=1)),
        "hold something that is not a number"
        + ("" if column.name is None else f" in {excerpt(column.name)}"),
        spelling_advice(first, column) or "Correct them. If the values are classes, use CategoryBlock.",
        lambda row: excerpt(column.iloc[row * by_row.shape[1] + int(by_row[row].argmax())]),
    )


def _holds_arrays(column: "Series") -> bool:
    if column.dtype.kind != "O" or column.dtype.name in ("str", "string", "category"):
        return False
    return any(is_list(value) or hasattr(value, "__array__") for value in column)


def _stacked(cells: Cells, values: list[object]) -> Numbers:
    if set(map(type, values)) <= {int, float, bool}:
        return np.asarray(values)
    arrays = [as_array(value) for value in values]
    shapes = [None if array is None else array.shape for array in arrays]
    usual = Counter(shape for shape in shapes if shape is not None).most_common(1)
    odd = np.flatnonzero([not usual or shape != usual[0][0] for shape in shapes])
    if len(odd):
        _refuse_ragged(cells, odd, shapes, shapes.index(usual[0][0]) if usual else None)
    alike = [array for array in arrays if array is not None]
    return Views.of(alike) or np.array(alike)


def as_array(value: object) -> Array | None:
    """`None` for nested lists of unequal length."""
    try:
        array = np.asarray([as_numpy(each) for each in value] if is_list(value) else as_numpy(value))
    except ValueError:
        return None
    # As objects, a word among numbers cannot turn them all into strings.
    return array if array.dtype.kind in REAL_KINDS else array.astype(object)


def _refuse_ragged(
    cells: Cells, odd: Ints, shapes: list[tuple[int, ...] | None], usual: int | None
) -> NoReturn:
    model = "" if usual is None else f" from {cells.rows.where(usual)}, which has shape {shapes[usual]}"
    cells.refuse(
        odd,
        f"differ in shape{model}",
        "A batch needs one shape, and nothing is cut to fit: pad or resample the values in the getter.",
        lambda row: "lists of unequal length" if shapes[row] is None else f"shape {shapes[row]}",
    )


class ArrayColumn(Column):
    """The rows of one array, as tensors of `dtype`, and of `shape` if that is not their own."""

    def __init__(
        self, array: Numbers, dtype: str, *, shape: tuple[int, ...] | None = None, classes: Ints | None = None
    ) -> None:
        self._dtype = getattr(torch, dtype)
        self._stored = _numpy_dtype(dtype)
        # Narrowing once makes every gather cheaper. Widening, or copying a file's worth, costs memory.
        if isinstance(array, np.ndarray) and self._stored.itemsize < array.itemsize and owns_memory(array):
            array = array.astype(self._stored, order="C")
        self._take = row_taker(array)
        self._shape = None if shape == array.shape[1:] else shape
        self.classes = classes

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        picked = np.ascontiguousarray(self._take(rows), self._stored)
        batch = torch.from_numpy(picked if self._shape is None else picked.reshape(len(rows), *self._shape))
        return (batch if batch.dtype == self._dtype else batch.to(self._dtype),)


def require_shape(cells: Cells, array: Numbers, shape: tuple[int, ...]) -> None:
    if array.shape[1:] != shape:
        whole = " For all the columns of a table, pass table.to_numpy()." if cells.rows.is_table else ""
        raise DataError(
            f"{cells.name}: the training rows have shape {shape}, but these have {array.shape[1:]}. "
            f"Pass rows like those; for a single one, a list of one.{whole}"
        )


def refuse_lossy_cast(cells: Cells, array: Numbers, dtype: str, fix: str) -> None:
    """Refuse the values that would overflow `dtype`, or lose their fraction to it."""
    target = getattr(torch, dtype)
    if dtype != "bfloat16" and np.can_cast(array.dtype, dtype):
        return

    def is_lost(values: Array) -> Mask:
        if target.is_floating_point:
            largest = np.float64(torch.finfo(target).max)
            return np.asarray(((values > largest) | (values < -largest)) & np.isfinite(values))
        with np.errstate(invalid="ignore"):
            return np.asarray(values.astype(dtype) != values)

    refuse_values(cells, array, is_lost, f"have a value that {dtype} cannot hold", fix)


def _numpy_dtype(name: str) -> np.dtype[np.generic]:
    return np.dtype("float32" if name == "bfloat16" else name)
