"""A column that is one array in memory, which several kinds give."""

from typing import Any

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import Column
from blocks.api.numbers import Mask, Numbers, refuse_values
from blocks.core.errors import DataError
from blocks.core.types import Array, Ints, Member, Run
from blocks.sources.containers import owns_memory, row_taker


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


def _numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if name == "bfloat16" else name)
