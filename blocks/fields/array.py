"""Arrays of numbers: a batch is one gather."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, Ints, Member, Run
from blocks.fields.base import Column, Encoder, Predicted
from blocks.fields.block import Block
from blocks.fields.cells import Cells
from blocks.fields.features import refuse_target_among_features
from blocks.fields.numbers import Mask, Numbers, flagged_rows, numbers_of, refuse_values
from blocks.fields.predictions import per_item
from blocks.sources.mapped import owns_memory, row_taker

_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")


@declaration
class ArrayBlock(Block):
    """Numbers of one shape per row, as `[B, ...]`.

    The batch is float32 if any value of the column is floating, else int64; or `dtype`, if that is given.
    A value that the dtype cannot hold is refused. A memory-mapped array is read batch by batch.
    """

    dtype: Any = None

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.dtype is not None:
            settle(self, dtype=getattr(torch, _dtype_name(self.dtype)))

    def _specs(self) -> tuple[Spec, ...]:
        return (Spec("array", None if self.dtype is None else _dtype_name(self.dtype)),)

    def _fit(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        array = cells.once(numbers_of)
        natural = "float32" if array.dtype.kind == "f" else "int64"
        return ArrayEncoder(self._specs()[0].dtype or natural, array.shape[1:])


@dataclass(frozen=True)
class ArrayEncoder(Encoder):
    dtype: str
    shape: tuple[int, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec("array", self.dtype, self.shape),)

    def encode(self, cells: Cells) -> Column:
        array = cells.once(numbers_of)
        require_shape(cells, array, self.shape)
        refuse_lossy_cast(cells, array, self.dtype, "Rescale them, or give ArrayBlock a `dtype` that can.")
        if array.dtype.kind == "f" and cells.options.verify:
            _warn_of_gaps(cells, array)
        return ArrayColumn(array, self.dtype)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[Any]:
        return list(members[0]) if self.shape else list(members[0].tolist())

    def decode_preds(self, preds: Any, predicted: Predicted) -> list[Any]:
        return self.decode([per_item(preds, predicted)], ())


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
        raise DataError(
            f"{cells.name}: the training rows have shape {shape}, but these have {array.shape[1:]}. "
            "Pass rows like those; for a single one, a list of one."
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


def _warn_of_gaps(cells: Cells, array: Numbers) -> None:
    if len(rows := flagged_rows(array, lambda values: ~np.isfinite(values))):
        cells.warn(
            f"{cells.name}: NaN or infinity in {counted(len(rows), 'row')}, first in "
            f"{cells.rows.where(int(rows[0]))}. A loss computed from them is NaN: fill them, as with "
            "numpy.nan_to_num, unless the model masks them."
        )


def _dtype_name(dtype: Any) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in _DTYPES:
        raise bad_value("dtype", dtype, f"a torch or NumPy dtype, or its name: {listing(_DTYPES)}")
    return name


def _numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if name == "bfloat16" else name)
