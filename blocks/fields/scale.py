"""How large the values of an array are, so that new rows on another scale can be told from the training rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from blocks.core.types import Array
from blocks.fields.cells import Cells
from blocks.fields.numbers import Numbers

_VALUES_PER_CHUNK = 1 << 16
_VALUES_SAMPLED, _ROWS_SAMPLED = 1 << 20, 256
# A row of this many values, such as an image or a signal, has a scale of its own. A few features may just be extreme.
_LEAST_VALUES_PER_SIGNAL = 64
_TIMES_FOR_SIGNALS, _TIMES = 4, 50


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


def refuse_other_scale(cells: Cells, array: Numbers, least: float, most: float) -> None:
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
