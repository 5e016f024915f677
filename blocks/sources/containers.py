"""Lists, arrays, tensors and pandas objects, read alike and without importing pandas.

An array may be far larger than memory, as after `numpy.load(file, mmap_mode="r")`. It is picked from, never copied.
"""

import math
import mmap
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import getitem
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeGuard, cast

import numpy as np
import torch

from blocks.core.types import Array, Ints, is_list

if TYPE_CHECKING:
    from pandas import DataFrame, Index, Series


# A view is an object of some hundred bytes, so for a smaller row a copy costs less.
_LEAST_BYTES_PER_VIEW = 1024
ROWS_AT_ONCE = 1 << 16
_Axes = tuple[int, ...]
_Index = int | slice | Ints


class Unread(ABC):
    """Values that stay where they are when some of them are picked."""

    @abstractmethod
    def among(self, rows: Ints) -> Self: ...


class Stack(Sequence[Array]):
    """Rows of numbers, of one shape, that are read only when an index or a slice asks for them."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def dtype(self) -> np.dtype[np.generic]: ...

    @abstractmethod
    def __getitem__(self, index: _Index) -> Any:
        """One row; or for a slice or an array of positions, an array of those rows."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        return self.shape[0]


@dataclass(frozen=True, eq=False)
class Picked(Stack, Unread):
    """Some `rows`, and of those some `columns`, of an array or a tensor. `None` stands for all."""

    array: Any
    rows: Ints | None = None
    columns: list[int] | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        count, width, *rest = self.array.shape
        return (
            count if self.rows is None else len(self.rows),
            width if self.columns is None else len(self.columns),
            *rest,
        )

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    def __getitem__(self, index: _Index) -> Any:
        rows = index if self.rows is None else self.rows[index]
        if self.columns is not None:
            return self.array[rows[:, None] if isinstance(rows, np.ndarray) else rows, self.columns]
        return self._take(rows) if isinstance(rows, np.ndarray) else self.array[rows]

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (by_file_name(self.array), self.rows, self.columns)

    def among(self, rows: Ints) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    @cached_property
    def _take(self) -> Callable[[Ints], Any]:
        return row_taker(self.array)


@dataclass(frozen=True, eq=False)
class Views(Stack):
    """Rows that a getter has cut out of memory-mapped arrays, one by one."""

    rows: list[Array]
    common_dtype: np.dtype[np.generic]

    @classmethod
    def of(cls, rows: list[Array]) -> Self | None:
        """`None` unless these arrays of one shape are worth leaving in their files."""
        if rows[0].nbytes < _LEAST_BYTES_PER_VIEW or not any(map(is_mapped, rows)):
            return None
        return cls(rows, np.result_type(*{row.dtype for row in rows}))

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), *self.rows[0].shape)

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.common_dtype

    def __getitem__(self, index: _Index) -> Any:
        if isinstance(index, np.ndarray):
            return np.array([self.rows[row] for row in index.tolist()], self.dtype)
        return np.array(self.rows[index], self.dtype)


def pickable(column: object) -> object:
    """`column` as `Picked` if its rows are arrays of numbers that may lie in a file; else as it is."""
    if not isinstance(column, torch.Tensor | np.ndarray):
        return column
    if isinstance(column, torch.Tensor):
        # A tensor does not tell whose memory it has, but one that torch has allocated can be resized.
        may_be_mapped = (
            column.is_cpu and column.layout == torch.strided and not column.untyped_storage().resizable()
        )
    else:
        may_be_mapped = is_mapped(column) and column.dtype.kind in "biuf"
    return Picked(column) if may_be_mapped and column.ndim > 1 else column


def row_taker(array: "Array | torch.Tensor | Stack") -> Callable[[Ints], Any]:
    """The fastest function from positions to a copy of those rows of an array, a tensor or a `Stack`."""
    # Only a mapped array needs its wrapper to be pickled.
    if (
        isinstance(array, Picked)
        and array.rows is None
        and array.columns is None
        and not is_mapped(array.array)
    ):
        array = array.array
    # `take` is the faster, but it would first copy the whole of a strided or unaligned array.
    if isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.aligned:
        return partial(array.take, axis=0)
    return partial(getitem, array)


def is_mapped(value: object) -> bool:
    """Whether `value` is a memory-mapped array, or a view of one."""
    return isinstance(value, np.ndarray) and any(isinstance(base, mmap.mmap) for base in _bases(value))


def in_memory(array: object) -> bool:
    """Whether an array or a `Stack` can be read through without reading a file."""
    return isinstance(array, np.ndarray) and not is_mapped(array)


def owns_memory(array: Array) -> bool:
    """Whether NumPy itself has allocated the memory of an array, which therefore fits in memory."""
    *_, owner = _bases(array)
    return isinstance(owner, np.ndarray)


def by_file_name(value: object) -> object:
    """What to pickle in place of `value`, so that a worker process maps its file and is not sent a copy."""
    if not isinstance(value, np.ndarray) or not is_mapped(value) or isinstance(value, np.ma.MaskedArray):
        return value
    whole = next((base for base in _bases(value) if isinstance(getattr(base, "base", None), mmap.mmap)), None)
    # In mode "c", changes are not in the file.
    if not isinstance(whole, np.memmap) or whole.mode == "c" or not Path(whole.filename or "").is_file():
        return value
    start = value.ctypes.data - whole.ctypes.data
    return _InFile(
        (str(whole.filename), whole.offset, whole.nbytes, value.shape, value.dtype, start, value.strides)
    )


@dataclass(frozen=True)
class _InFile:
    place: tuple[object, ...]

    def __reduce__(self) -> tuple[object, ...]:
        return _mapped_again, self.place


def _mapped_again(
    file: str, offset: int, size: int, shape: _Axes, dtype: np.dtype[np.generic], start: int, strides: _Axes
) -> Array:
    return np.ndarray(shape, dtype, np.memmap(file, np.uint8, "r", offset, size), start, strides)


def _bases(value: object) -> Iterator[object]:
    """`value`, what it is a view of, and so on up to the owner of the memory."""
    while value is not None:
        yield value
        value = value.obj if isinstance(value, memoryview) else getattr(value, "base", None)


def is_frame(value: object) -> TypeGuard["DataFrame"]:
    """Whether `value` is a DataFrame, found out without importing pandas."""
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].DataFrame)


def is_series(value: object) -> TypeGuard["Series"]:
    return "pandas" in sys.modules and isinstance(value, sys.modules["pandas"].Series)


def is_missing(cell: object) -> bool:
    """Whether a cell is `None`, NaN or pandas' NA."""
    if isinstance(cell, float | np.floating):
        return math.isnan(cell)
    return cell is None or ("pandas" in sys.modules and cell is sys.modules["pandas"].NA)


def is_blank(value: object) -> bool:
    """Whether a cell holds nothing: `None`, NaN, pandas' NA or an empty string, or a row of those."""
    if is_series(value) or is_list(value):
        return all(map(is_blank, value))
    return not value.strip() if isinstance(value, str) else is_missing(value)


def value_at(column: Any, row: int) -> Any:
    """The value at a position, also in pandas objects, whose `[]` goes by label."""
    return column.iloc[row] if is_frame(column) or is_series(column) else column[row]


def values_at(column: Any, rows: Ints) -> Any:
    """The values at some positions, in the same kind of container."""
    if len(column) == len(rows) and (rows[1:] > rows[:-1]).all():
        return column
    if is_frame(column) or is_series(column):
        return column.iloc[rows]
    if isinstance(column, Unread):
        return column.among(rows)
    if isinstance(column, np.ndarray | torch.Tensor):
        return column[rows]
    return [column[row] for row in rows.tolist()]


def narrow_range(count: int) -> Ints:
    """Positions in four bytes each where they fit, since a table may have a billion rows."""
    return cast(Ints, np.arange(count, dtype=np.int32 if count < 2**31 else np.int64))


def counts_of(numbers: Ints, most: int) -> Ints:
    """`np.bincount`, in the type of `numbers` and without a copy of them in eight bytes each."""
    counts = np.zeros(most + 1, numbers.dtype)
    for start in range(0, len(numbers), ROWS_AT_ONCE):
        np.add.at(counts, numbers[start : start + ROWS_AT_ONCE], numbers.dtype.type(1))
    return counts


def narrow_codes(values: "Series") -> tuple[Ints, "Index"]:
    """`pandas.factorize`, in four bytes a row where that takes eight."""
    import pandas as pd

    starts = range(0, len(values), ROWS_AT_ONCE)
    codes, found = np.empty(len(values), np.int32), []
    for start in starts:
        codes[start : start + ROWS_AT_ONCE], own = pd.factorize(values.iloc[start : start + ROWS_AT_ONCE])
        found.append(own)
    places, distinct = pd.factorize(found[0].append(found[1:]))
    for start, numbers in zip(starts, np.split(places, np.cumsum(list(map(len, found)))), strict=False):
        codes[start : start + ROWS_AT_ONCE] = np.append(numbers, -1)[codes[start : start + ROWS_AT_ONCE]]
    return cast(Ints, codes), distinct
