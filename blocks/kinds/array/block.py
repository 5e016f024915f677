"""Arrays of numbers: a batch is one gather."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np
import torch
from numpy.typing import DTypeLike

from blocks.api.block import Block, TransformBlock
from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, Predicted, RowError, refuse_target_among_features
from blocks.api.numbers import (
    REAL_KINDS,
    ArrayColumn,
    Mask,
    Numbers,
    flagged_rows,
    numbers_of,
    refuse_lossy_cast,
    require_shape,
)
from blocks.api.predictions import per_item
from blocks.core.checks import bad_value, require_flag
from blocks.core.errors import DataError, counted, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run
from blocks.sources.containers import Stack, in_memory
from blocks.sources.stored import Streamed

if TYPE_CHECKING:
    from pandas import DataFrame, Series

_VALUES_PER_CHUNK = 1 << 16
_VALUES_SAMPLED, _ROWS_SAMPLED = 1 << 20, 256
# A row of this many values, such as an image or a signal, has a scale of its own. A few features may just be extreme.
_LEAST_VALUES_PER_SIGNAL = 64
_TIMES_FOR_SIGNALS, _TIMES = 4, 50
_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool")
_NAN_FIX = "Fill them, as with numpy.nan_to_num, or pass allow_nan=True if the model masks them."


@declaration
class ArrayBlock(Block):
    """Numbers of one shape per row, as `[B, ...]`.

    Rows of unequal shape are refused. An array is used in place, so do not change it while its loaders live.
    `test_dl` refuses rows on another scale than training's, such as pixels up to 255 after training on 0 to 1,
    unless it is given `verify=False`.

    A memory-mapped array, or a large column of a table's files, is read batch by batch. So is a slice of a mapped
    array, a tensor made from it, or columns that a `ColReader` picks. It is checked in one pass while building, or
    with `verify=False` batch by batch. A getter may return views, such as `series[i : i + 512]`, which are copied
    only if they are under 1 KiB. New numbers, such as `row / 255`, are kept in memory; `TransformBlock` computes
    them for each batch instead.

    Args:
        dtype: A torch or NumPy dtype, or its name. By default it is float32 if any value is floating, and otherwise
            int64. A value that would overflow it or lose its fraction is refused.
        allow_nan: Whether NaN and infinity are let through, for a model that masks them.
    """

    dtype: torch.dtype | DTypeLike | None = None
    _: KW_ONLY
    allow_nan: bool = False

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_flag("allow_nan", self.allow_nan)
        if self.dtype is not None:
            settle(self, dtype=getattr(torch, _dtype_name(self.dtype)))

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec("array", None if self.dtype is None else _dtype_name(self.dtype)),)

    def for_random_values(self) -> Block | None:
        return TransformBlock() if self == ArrayBlock() else None

    def make_encoder(self, cells: Cells) -> Encoder:
        refuse_target_among_features(cells)
        array = cells.once(_numbers)
        dtype = self.declared_specs()[0].dtype or ("float32" if array.dtype.kind == "f" else "int64")
        scale = cells.once(_scale) if "float" in dtype and not cells.is_target else None
        peaks = (scale.least, scale.most) if scale and scale.most else None
        return ArrayEncoder(dtype, array.shape[1:], self.allow_nan, peaks)


@saved_as("array")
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
        array = cells.once(_numbers)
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
            _refuse_other_scale(cells, array, *self.peaks)
        is_unread = scale is None and array.dtype.kind == "f"
        if isinstance(array, _StreamedStack):
            return _StreamedColumn(array, self.dtype)
        return (_UnreadColumn if is_unread and not self.allow_nan else ArrayColumn)(array, self.dtype)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        return list(members[0]) if self.shape else list(members[0].tolist())

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        return self.decode([per_item(preds, predicted)], ())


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


class _StreamedColumn(ArrayColumn):
    needs_workers = True


@dataclass(frozen=True, eq=False)
class _StreamedStack(Stack):
    """A table's column of vectors, or several columns of numbers, that are too large to load."""

    values: Streamed
    row_shape: tuple[int, ...]
    common_dtype: np.dtype[np.generic]

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.values), *self.row_shape

    @property
    def dtype(self) -> np.dtype[np.generic]:
        return self.common_dtype

    def __getitem__(self, index: int | slice | Ints) -> Array:  # type: ignore[override]
        rows = np.arange(*index.indices(len(self))) if isinstance(index, slice) else np.asarray(index)
        return np.array(_rows_of(self.values.at(rows.ravel())), self.dtype).reshape(
            *rows.shape, *self.row_shape
        )


def _rows_of(piece: "Series | DataFrame") -> Array | list[object]:
    return piece.to_numpy() if piece.ndim > 1 else list(piece)


def _numbers(cells: Cells) -> Numbers:
    """Streamed values stay so if all are numbers of one shape. Others are loaded, to be parsed or refused."""
    if not isinstance(cells.values, Streamed):
        return numbers_of(cells)
    shapes, dtypes = set(), set()
    for _, piece in cells.values.pieces():
        try:
            array = np.asarray(_rows_of(piece))
        except ValueError:
            return numbers_of(cells)
        shapes.add(array.shape[1:])
        dtypes.add(array.dtype)
        if len(shapes) > 1 or array.dtype.kind not in REAL_KINDS:
            return numbers_of(cells)
    return _StreamedStack(cells.values, shapes.pop(), np.result_type(*dtypes))


@dataclass(frozen=True)
class Scale:
    """A row's peak is its largest finite value, whatever the sign."""

    least: float
    """The lowest peak of a row that is not blank; 0 if the rows are too short to have a scale."""
    most: float
    is_finite: bool

    @classmethod
    def of_sample(cls, array: Numbers) -> Self:
        """From evenly spaced rows, for an array that is not read through."""
        step = max(math.prod(array.shape) // _VALUES_SAMPLED, len(array) // _ROWS_SAMPLED, 1)
        return cls.of(array[np.arange(0, len(array), step)])

    @classmethod
    def of(cls, array: Numbers) -> Self:
        """In one pass, a few rows at a time."""
        width = math.prod(array.shape[1:])
        is_signal = width >= _LEAST_VALUES_PER_SIGNAL
        least, most, is_finite = math.inf, 0.0, True
        for chunk in _chunks(array):
            # NumPy is slow to reduce many short rows one by one.
            peaks = _peaks(chunk if is_signal else chunk.reshape(1, -1))
            if not np.isfinite(peaks).all():
                is_finite, peaks = False, _peaks(np.where(np.isfinite(chunk), chunk, 0))
            least = min(least, float(peaks[peaks > 0].min(initial=math.inf)))
            most = max(most, float(peaks.max()))
        return cls(least if is_signal and most else 0.0, most, is_finite)


def _refuse_other_scale(cells: Cells, array: Numbers, least: float, most: float) -> None:
    """Refuse the rows that lie as a whole far above the highest training peak, or far below the lowest."""
    times = _TIMES_FOR_SIGNALS if math.prod(array.shape[1:]) >= _LEAST_VALUES_PER_SIGNAL else _TIMES
    peaks, means = [np.empty(0)], [np.empty(0)]
    for chunk in _chunks(array):
        sizes = np.nan_to_num(np.abs(chunk, dtype=np.float64), copy=False, posinf=0)
        peaks.append(sizes.max(axis=1))
        means.append(sizes.mean(axis=1))
    peak, mean = np.concatenate(peaks), np.concatenate(means)
    # Rows of zeros, of ones and of unit noise are what people try a model with, whatever it was trained on.
    is_above = mean > times * max(most, 1)
    is_below = (peak * _TIMES < least) & (peak > 0) & ~((peak == 1) & (mean == 1))
    if len(odd := np.flatnonzero(is_above | is_below)):
        cells.refuse(
            odd,
            f"are outside the range of the training rows, whose values reach {most:.3g}",
            "Scale them as the training data was scaled, such as by 255 for pixels. If they are meant as "
            "they are, pass verify=False.",
            lambda row: f"values up to {peak[row]:.3g}",
        )


def _chunks(array: Numbers) -> Iterator[Array]:
    """The rows as `[n, values]`."""
    if width := math.prod(array.shape[1:]):
        step = max(_VALUES_PER_CHUNK // width, 1)
        for start in range(0, len(array), step):
            yield array[start : start + step].reshape(-1, width)


def _peaks(rows: Array) -> Array:
    if rows.dtype not in (np.float16, np.float32, np.float64):
        rows = rows.astype(np.float64)
    # Without their sign, floats sort as their bits do, with NaN last, and NumPy compares integers far faster.
    bits = rows.view(f"i{rows.itemsize}")
    peaks: Array = (bits & np.iinfo(bits.dtype).max).max(axis=1).view(rows.dtype)
    return peaks


def _scale(cells: Cells) -> Scale | None:
    """An array that may lie in a file is read only with `verify`, and whole only if it can hold NaN."""
    array = cells.once(_numbers)
    is_read = in_memory(array) or isinstance(array, _StreamedStack)
    if is_read or (cells.options.verify and array.dtype.kind == "f"):
        return Scale.of(array)
    return Scale.of_sample(array) if cells.options.verify else None


def _is_gap(values: Array) -> Mask:
    return ~np.isfinite(values)


def _dtype_name(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    if name not in _DTYPES:
        raise bad_value("dtype", dtype, f"a torch or NumPy dtype, or its name: {listing(_DTYPES)}")
    return name
