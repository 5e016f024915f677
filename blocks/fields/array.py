"""Arrays of numbers: a batch is one gather."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from blocks.core.checks import bad_value, require_flag
from blocks.core.errors import DataError, counted, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, Ints, Member, Run
from blocks.fields.base import Column, Encoder, Predicted, RowError
from blocks.fields.block import Block
from blocks.fields.cells import Cells
from blocks.fields.features import refuse_target_among_features
from blocks.fields.numbers import Mask, Numbers, flagged_rows, numbers_of, refuse_values
from blocks.fields.predictions import per_item
from blocks.fields.scale import Scale, refuse_other_scale
from blocks.sources.containers import is_frame
from blocks.sources.mapped import in_memory, owns_memory, row_taker

_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_NAN_FIX = "Fill them, as with numpy.nan_to_num, or pass allow_nan=True if the model masks them."


@declaration
class ArrayBlock(Block):
    """Numbers of one shape per row, as `[B, ...]`.

    The batch is float32 if any value of the column is floating, else int64; or `dtype`, if that is given.
    A value that the dtype cannot hold is refused, and so are NaN and infinity unless `allow_nan`. A
    memory-mapped array is read batch by batch.
    """

    dtype: Any = None
    _: KW_ONLY
    allow_nan: bool = False

    _lazy: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_flag("allow_nan", self.allow_nan)
        if self.dtype is not None:
            settle(self, dtype=getattr(torch, _dtype_name(self.dtype)))

    def _specs(self) -> tuple[Spec, ...]:
        return (Spec("array", None if self.dtype is None else _dtype_name(self.dtype)),)

    def _fit(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        array = cells.once(numbers_of)
        dtype = self._specs()[0].dtype or ("float32" if array.dtype.kind == "f" else "int64")
        scale = cells.once(_scale) if "float" in dtype and not cells.is_target else None
        peaks = (scale.least, scale.most) if scale and scale.most else None
        return ArrayEncoder(dtype, array.shape[1:], self.allow_nan, peaks)


@dataclass(frozen=True)
class ArrayEncoder(Encoder):
    dtype: str
    shape: tuple[int, ...]
    allow_nan: bool = True
    peaks: tuple[float, float] | None = None
    """The `least` and `most` of the training rows' `Scale`, where it is known."""

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec("array", self.dtype, self.shape),)

    def encode(self, cells: Cells) -> Column:
        array = cells.once(numbers_of)
        require_shape(cells, array, self.shape)
        scale = cells.once(_scale) if array.dtype.kind == "f" else None
        target = getattr(torch, self.dtype)
        if not (scale and target.is_floating_point and scale.most <= torch.finfo(target).max):
            refuse_lossy_cast(
                cells, array, self.dtype, "Rescale them, or give ArrayBlock a `dtype` that can."
            )
        if scale and not scale.is_finite and not self.allow_nan:
            cells.refuse(
                flagged_rows(array, _is_gap),
                "hold NaN or infinity",
                _NAN_FIX,
                lambda row: f"{_is_gap(array[row]).sum()} of {counted(array[row].size, 'value')}",
            )
        if self.peaks and not cells.splits and cells.options.verify:
            refuse_other_scale(cells, array, *self.peaks)
        is_unread = scale is None and array.dtype.kind == "f"
        return (_UnreadColumn if is_unread and not self.allow_nan else ArrayColumn)(array, self.dtype)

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


class _UnreadColumn(ArrayColumn):
    """An array in a file that `verify=False` left unread, so that a gap shows only with its batch."""

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        (batch,) = self.unchecked(rows, run)
        # A sum is the cheapest look at every value, though it may also overflow.
        if not batch.sum().isfinite():
            for row, sample in zip(rows.tolist(), batch, strict=True):
                if not sample.isfinite().all():
                    raise RowError(row) from DataError(f"An array holds NaN or infinity. {_NAN_FIX}")
        return (batch,)

    def unchecked(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return super().gather(rows, run)


def require_shape(cells: Cells, array: Numbers, shape: tuple[int, ...]) -> None:
    if array.shape[1:] != shape:
        whole = (
            " For all the columns of a table, pass table.to_numpy()." if is_frame(cells.rows.source) else ""
        )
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


def _scale(cells: Cells) -> Scale | None:
    """An array that may lie in a file is read only with `verify`, and whole only if it can hold NaN."""
    array = cells.once(numbers_of)
    if in_memory(array) or (cells.options.verify and array.dtype.kind == "f"):
        return Scale.of(array)
    return Scale.of_sample(array) if cells.options.verify else None


def _is_gap(values: Array) -> Mask:
    return ~np.isfinite(values)


def _dtype_name(dtype: Any) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in _DTYPES:
        raise bad_value("dtype", dtype, f"a torch or NumPy dtype, or its name: {listing(_DTYPES)}")
    return name


def _numpy_dtype(name: str) -> np.dtype[Any]:
    return np.dtype("float32" if name == "bfloat16" else name)
