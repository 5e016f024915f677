"""Rows in the order of time: the step between them, and the split that keeps the future out of training."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import TYPE_CHECKING, Self

import numpy as np

from blocks.api.numbers import Mask, parse_numbers
from blocks.core.checks import bad_value, require_positive, require_probability
from blocks.core.errors import DataError, counted, excerpt, report
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints
from blocks.kinds.labels.levels import Levels
from blocks.kinds.tabular.columns import refuse_durations
from blocks.kinds.tabular.dates import (
    DAY,
    TIME,
    DateFormat,
    Times,
    compact_pattern,
    find_format,
    require_date_format,
)
from blocks.sources.getters import cell_text
from blocks.sources.source import Source
from blocks.sources.splitters.base import TEST, TRAIN, VALID, Positions

if TYPE_CHECKING:
    from pandas import Series

_ROWS_SAMPLED = 1000
_MONTH = 365.25 / 12 * DAY
# Months differ by this much, days do where the clocks change, and so do the readings of a sensor.
_SLACK = 0.1
_USUAL_SHARE = 0.9
_DAYS_TO_SHOW_WEEKENDS = 14
_MONDAY = -3 * DAY


def time_format(column: "Series", given: str | None, na_values: tuple[str, ...] = ()) -> DateFormat | None:
    """How a column of times spells its dates, or `None` if it holds plain numbers, such as a count of steps."""
    if column.dtype.kind == "m":
        raise refuse_durations(column.name)
    if given is None and column.dtype.kind != "M":
        numbers, stray = parse_numbers(column.iloc[:: len(column) // _ROWS_SAMPLED + 1], na_values)
        if stray.mean() < 0.5 and not column.dtype.name.startswith("period"):
            # Read as numbers, 20240131 and 20240201 would be 70 steps apart.
            pattern = compact_pattern(map(cell_text, np.unique(numbers[~np.isnan(numbers)])))
            return None if pattern is None else DateFormat(pattern)
    return find_format(column.name, [column], given, na_values)


def moments_of(column: "Series", given: str | None, na_values: tuple[str, ...] = ()) -> Floats:
    """Numbers in the order of the times, with NaN for a cell that holds none."""
    if (format := time_format(column, given, na_values)) is None:
        return parse_numbers(column, na_values)[0].astype(np.float64)
    return as_numbers(format.parse(column, na_values).times)


def as_numbers(times: Times) -> Floats:
    return np.where(np.isnat(times), np.nan, times.view(np.int64))


def as_times(moments: Floats) -> Times:
    return moments.astype(np.int64).view(TIME)


def series_numbers(ids: Sequence[Levels], count: int) -> Array:
    """For each row, a number that those of one series share, and that rises with their ids."""
    numbers = np.zeros(count, np.int64)
    for levels in ids:
        numbers *= len(levels.names) + 1
        numbers += levels.places_in(levels.in_order(levels.names)) + 1
    # NumPy sorts keys of up to 16 bits in linear time.
    return numbers.astype(np.min_scalar_type(numbers.max()))


def in_order(series: Array, moments: Floats) -> Ints:
    """The rows, series by series and then by time."""
    rises = moments[1:] >= moments[:-1]
    if ((series[1:] > series[:-1]) | ((series[1:] == series[:-1]) & rises)).all():
        return np.arange(len(series))
    if rises.all():
        return np.argsort(series, kind="stable")
    by_time = np.argsort(moments, kind="stable")
    return by_time[np.argsort(series[by_time], kind="stable")]


def parts_by_time(moments: Floats, valid_pct: float, test_pct: float) -> Array:
    """Each row's part. The latest rows are held out, and rows of one time stay together."""
    parts, known = np.full(len(moments), TRAIN, np.int8), moments[~np.isnan(moments)]
    tested = int(test_pct * len(known))
    for part, count in ((VALID, tested + int(valid_pct * len(known))), (TEST, tested)):
        if count:
            known.partition(len(known) - count)
            parts[moments >= known[len(known) - count]] = part
    return parts


def require_shares(valid_pct: float, test_pct: float) -> None:
    if require_probability("valid_pct", valid_pct) + require_probability("test_pct", test_pct) >= 1:
        raise DataError(f"valid_pct={valid_pct} and test_pct={test_pct} leave no rows for training.")


@declaration
class TimeSplitter:
    """Validate on the latest `valid_pct` of a table's rows, by the dates or numbers in the column `col`.

    With `test_pct`, the very latest are a third split. Rows of one time stay together.
    """

    col: str | int
    valid_pct: float = 0.2
    _: KW_ONLY
    test_pct: float = 0.0
    date_format: str | None = None

    def __post_init__(self) -> None:
        require_shares(self.valid_pct, self.test_pct)
        if self.date_format is not None:
            require_date_format(self.date_format)

    def __call__(self, items: object) -> Sequence[Positions]:
        rows = Source.of(items)
        if (column := rows.column(self.col, "col")) is None:
            raise DataError("TimeSplitter needs a table, one of whose columns holds each row's time.")
        moments = moments_of(column, self.date_format)
        if bad := np.flatnonzero(np.isnan(moments)).tolist():
            raise DataError(
                report(
                    f"TimeSplitter: {len(bad)} of {len(rows)} rows have no time in {excerpt(column.name)}.",
                    bad,
                    "They may be of the past or of the future. Correct them, or leave them out of the table.",
                    lambda row: f"{rows.where(row)}: {excerpt(cell_text(column.iloc[row]))}",
                )
            )
        parts = parts_by_time(moments, self.valid_pct, self.test_pct)
        return [np.flatnonzero(parts == part) for part in (TRAIN, VALID, TEST)[: 3 if self.test_pct else 2]]


def require_freq(value: object) -> tuple[float, bool]:
    """The length of a step that the user states, and whether it passes over weekends."""
    import pandas as pd

    if isinstance(value, Real):
        return require_positive("freq", value), False
    try:
        offset = pd.tseries.frequencies.to_offset(str(value))
    except ValueError as error:
        raise bad_value(
            "freq", value, 'a step such as "15min", "D", "B", "W" or "MS", or a number'
        ) from error
    if isinstance(offset, pd.offsets.BDay):
        return require_positive("freq", offset.n * DAY), True
    start = pd.Timestamp("2001-01-01") + offset
    return require_positive("freq", (start + offset - start) / pd.Timedelta(1, "us")), False


@saved_as("series step")
@dataclass(frozen=True)
class Step:
    """From one row of a series to the next."""

    length: float
    """In microseconds, unless the times are plain numbers."""
    format: DateFormat | None
    months: int = 0
    month_end: bool = False
    weekdays: bool = False
    """Whether Monday follows Friday."""

    @classmethod
    def fitted(
        cls, moments: Floats, is_same: Mask, format: DateFormat | None, freq: str | float | None
    ) -> Self:
        """`moments` are in order, and `is_same` says which are of the same series as the one before."""
        if freq is not None and isinstance(freq, str) == (format is None):
            kind = (
                "a number, as the times are"
                if format is None
                else 'such as "D" or "15min", as the times are dates'
            )
            raise bad_value("freq", freq, kind)
        length, weekdays = (
            (_usual_gap(np.diff(moments)[is_same]), False) if freq is None else require_freq(freq)
        )
        step = cls(length, format, weekdays=weekdays)
        if format is None or length < (1 - _SLACK) * DAY:
            return step
        if freq is None and length < (1 + _SLACK) * DAY:
            is_long = np.ptp(moments) >= _DAYS_TO_SHOW_WEEKENDS * DAY
            return replace(step, weekdays=bool(is_long and not step.at_weekends(moments).any()))
        if (months := round(length / _MONTH)) and abs(length / (months * _MONTH) - 1) < _SLACK:
            dates = format.local(as_times(moments))
            month_end = bool(dates.is_month_end.mean() > _USUAL_SHARE)
            if month_end or np.bincount(dates.day).max() > _USUAL_SHARE * len(dates):
                return cls(months * _MONTH, format, months, month_end)
        return step

    def __str__(self) -> str:
        if self.format is None:
            return f"{self.length:g}"
        if self.months:
            return counted(self.months, "month")
        units = {"working day" if self.weekdays else "day": DAY, "hour": DAY // 24, "minute": 60 * 10**6}
        unit = next((name for name, size in units.items() if self.length % size == 0), None)
        return (
            f"{self.length / 10**6:g} s" if unit is None else counted(int(self.length // units[unit]), unit)
        )

    def between(self, moments: Floats) -> Array:
        """For each but the first: 0 if it is one step after the one before, -1 if less, and 1 if more."""
        if self.weekdays:
            moments = (clock := self._on_the_clock(moments)) - (clock - _MONDAY) // (7 * DAY) * (2 * DAY)
        excess = np.diff(moments) / self.length - 1
        return (excess > _SLACK).astype(np.int8) - (excess < -_SLACK)

    def at_weekends(self, moments: Floats) -> Mask:
        return np.asarray((self._on_the_clock(moments) - _MONDAY) % (7 * DAY) >= 5 * DAY)

    def after(self, moments: Floats, count: int) -> Floats:
        """Each of `moments`, `count` steps on. Days and months go by the calendar."""
        import pandas as pd

        if self.format is None or (self.length % DAY and not self.months):
            return moments + count * self.length
        clock, days = pd.DatetimeIndex(as_times(self._on_the_clock(moments))), count * int(self.length // DAY)
        if self.months:
            clock += pd.DateOffset(months=count * self.months)
            clock = clock + pd.offsets.MonthEnd(0) if self.month_end else clock
        else:
            clock += pd.offsets.BDay(days) if self.weekdays else pd.Timedelta(days=days)
        if self.format.zone is not None:
            clock = clock.tz_localize(
                self.format.zone, np.ones(len(clock), bool), "shift_forward"
            ).tz_convert(None)
        return as_numbers(clock.to_numpy(TIME))

    def readable(self, moments: Floats) -> list[object]:
        if self.format is not None:
            return list(self.format.local(as_times(moments)))
        return list((moments if (moments % 1).any() else moments.astype(np.int64)).tolist())

    def _on_the_clock(self, moments: Floats) -> Floats:
        if self.format is None or self.format.zone is None:
            return moments
        return as_numbers(self.format.local(as_times(moments)).tz_localize(None).to_numpy(TIME))


def _usual_gap(gaps: Floats) -> float:
    """The shortest gap that is common. The longer ones are missing steps, however many they are."""
    if not len(gaps):
        raise DataError(
            "No series has two rows, so there is no step. Check that `id_col` names what a series shares."
        )
    least = np.quantile(gaps, 1 - _USUAL_SHARE, method="higher")
    return float(np.quantile(gaps[(gaps >= least) & (gaps < (1 + 2 * _SLACK) * least)], 0.5, method="lower"))
