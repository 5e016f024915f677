"""Rows in the order of time: the step between them, and the split that keeps the future out of training."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import TYPE_CHECKING, TypeAlias, Union, cast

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
    HOUR,
    TIME,
    DateFormat,
    Times,
    compact_pattern,
    dotted_pattern,
    end_in_years,
    find_format,
    require_date_format,
    week_pattern,
)
from blocks.sources.getters import cell_text
from blocks.sources.source import Source
from blocks.sources.splitters.base import TEST, TRAIN, VALID, Positions

if TYPE_CHECKING:
    from pandas import Series
    from pandas.tseries.offsets import BaseOffset

Freq: TypeAlias = Union[str, float, timedelta, "BaseOffset"]

_ROWS_SAMPLED = 1000
_MONTH = 365.25 / 12 * DAY
# Months differ by this much, days do where the clocks change, and so do the readings of a sensor.
_SLACK = 0.1
_USUAL_SHARE = 0.9
_DAYS_TO_SHOW_WEEKENDS = 14
_WEEKS_TO_SHOW_DAYS_OFF = 4
# Holidays move some of the first working days of a month, by up to a long weekend.
_SHARE_ON_ONE_DAY, _DAYS_ROLLED = 0.7, 3
_WORKING_DAYS_COUNTED = 15
_MONDAY = -3
_MONTHS = "datetime64[M]"
_MONDAY_TO_FRIDAY = "1111100"

ROWS = "rows"
"""The `freq` that takes rows as they come."""


def time_format(column: "Series", given: str | None, na_values: tuple[str, ...] = ()) -> DateFormat | None:
    """How a column of times spells its dates, or `None` if it holds plain numbers, such as a count of steps."""
    if column.dtype.kind == "m":
        raise refuse_durations(column.name, "")
    if given is None and column.dtype.kind != "M":
        numbers, stray = parse_numbers(column.iloc[:: len(column) // _ROWS_SAMPLED + 1], na_values)
        if stray.mean() < 0.5 and not column.dtype.name.startswith("period"):
            # Read as numbers, 20240131 and 20240201 would be 70 steps apart.
            words = list(map(cell_text, np.unique(numbers[~np.isnan(numbers)])))
            if pattern := compact_pattern(words) or dotted_pattern(words) or week_pattern(words):
                return DateFormat(pattern)
            if not end_in_years(words):
                return None
    return find_format(column.name, [column], given, na_values)


def moments_of(column: "Series", given: str | None, na_values: tuple[str, ...] = ()) -> Floats:
    """Numbers in the order of the times, with NaN for a cell that holds none."""
    if (format := time_format(column, given, na_values)) is None:
        return parse_numbers(column, na_values)[0].astype(np.float64)
    return as_numbers(format.parse(column, na_values).times)


def as_numbers(times: Times) -> Floats:
    return np.where(np.isnat(times), np.nan, times.view(np.int64))


def as_times(moments: Floats) -> Times:
    return np.where(np.isnan(moments), np.iinfo(np.int64).min, moments).astype(np.int64).view(TIME)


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


def split_by_time(moments: Floats, valid_pct: float, test_pct: float) -> list[Ints]:
    """The latest rows are held out, and rows of one time stay together."""
    parts, known = np.full(len(moments), TRAIN, np.int8), moments[~np.isnan(moments)]
    tested = int(test_pct * len(known))
    for part, count in ((VALID, tested + int(valid_pct * len(known))), (TEST, tested)):
        if count:
            known.partition(len(known) - count)
            parts[moments >= known[len(known) - count]] = part
    return [np.flatnonzero(parts == part) for part in (TRAIN, VALID, TEST)[: 3 if test_pct else 2]]


def require_shares(valid_pct: float, test_pct: float) -> None:
    if require_probability("valid_pct", valid_pct) + require_probability("test_pct", test_pct) >= 1:
        raise DataError(f"valid_pct={valid_pct} and test_pct={test_pct} leave no rows for training.")


@declaration
class TimeSplitter:
    """Validate on the latest `valid_pct` of a table's rows, by the dates or numbers in the column `col`.

    Rows of one time stay together, and a row with no time is refused.

    Args:
        col: The column of times, by name or position.
        valid_pct: The share of the rows that validation gets.
        test_pct: The share of the very latest rows, which become a third split.
        date_format: As for `TabularBlock`. In `TabularDataLoaders` it defaults to the format of that feature.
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
        return split_by_time(moments, self.valid_pct, self.test_pct)


def require_freq(value: object) -> "Step":
    """The step that the user states."""
    import pandas as pd

    if isinstance(value, Real):
        return Step(require_positive("freq", value))
    if isinstance(value, str) and value == ROWS:
        return Step(0)
    try:
        offset = pd.tseries.frequencies.to_offset(cast(str, value))
    except (TypeError, ValueError) as error:
        wanted = f'a step such as "15min", "h", "D", "B", "W" or "MS", a number, or "{ROWS}"'
        raise bad_value("freq", value, wanted) from error
    if isinstance(offset, pd.offsets.BusinessHour | pd.offsets.SemiMonthBegin | pd.offsets.SemiMonthEnd):
        raise bad_value("freq", value, f'"{ROWS}" for working hours or half months, whose steps are uneven')
    if isinstance(offset, pd.offsets.BDay):
        calendar = getattr(offset, "calendar", None) or np.busdaycalendar()
        weekmask, holidays = _weekmask(calendar.weekmask), tuple(map(str, calendar.holidays))
        return Step(require_positive("freq", offset.n * DAY), weekmask=weekmask, holidays=holidays)
    if isinstance(offset, pd.offsets.WeekOfMonth | pd.offsets.LastWeekOfMonth):
        return Step(require_positive("freq", offset.n * _MONTH))
    start = pd.Timestamp("2001-01-01") + offset
    return Step(require_positive("freq", (start + offset - start) / pd.Timedelta(1, "us")))


@saved_as("series day of month")
@dataclass(frozen=True)
class DayOfMonth:
    """The third Friday, for one, is the 15th rolled forward to a Friday."""

    number: int
    """In a shorter month it is the last."""
    roll: str = ""
    """How it moves on to a day of the `weekmask`, in NumPy's words."""
    weekmask: str = _MONDAY_TO_FRIDAY
    further: int = 0
    """How many of those days it then goes on or back, as to the fifth working day."""

    @classmethod
    def shared_by(cls, days: Times, *, by_weekday: bool) -> "DayOfMonth | None":
        days = days[:: len(days) // _ROWS_SAMPLED + 1]
        months = days.astype(_MONTHS)
        commonest = int(np.bincount((days - months).view(np.int64)).argmax()) + 1
        rolls = ("", "modifiedfollowing", "modifiedpreceding")
        rules = [cls(number, roll) for roll in rolls for number in (31, commonest)]
        for further in range(1, _WORKING_DAYS_COUNTED):
            rules += [cls(1, "forward", further=further), cls(31, "backward", further=-further)]
        if by_weekday:
            weekday = _weekmask(np.arange(7) == np.bincount((days.view(np.int64) - _MONDAY) % 7).argmax())
            rules += [
                cls(31, "backward", weekday),
                *(cls(each, "forward", weekday) for each in (1, 8, 15, 22)),
            ]
        shares = [float((rule.in_months(months) == days).mean()) for rule in rules]
        return rules[int(np.argmax(shares))] if max(shares) > _SHARE_ON_ONE_DAY else None

    def in_months(self, months: Times) -> Times:
        days = _in_months(months, self.number)
        return np.busday_offset(days, self.further, self.roll, self.weekmask) if self.roll else days  # type: ignore[call-overload]


@saved_as("series step")
@dataclass(frozen=True)
class Step:
    """From one row of a series to the next."""

    length: float
    """In microseconds, unless the times are plain numbers. With 0, each row follows the one before it."""
    format: DateFormat | None = None
    by_clock: bool = False
    """Whether a step is as long on the zone's clocks, and so an hour shorter or longer where they change."""
    weekmask: str = ""
    """The working days from Monday on, such as `1111100`, if steps pass over the others and the `holidays`."""
    holidays: tuple[str, ...] = ()
    months: int = 0
    day: DayOfMonth | None = None
    """If most rows share one."""

    @classmethod
    def fitted(cls, moments: Floats, is_same: Mask, format: DateFormat | None, freq: object) -> "Step":
        """`moments` are in order, and `is_same` says which are of the same series as the one before."""
        step = cls(_usual_gap(np.diff(moments)[is_same])) if freq is None else require_freq(freq)
        if freq is not None and step.length and isinstance(freq, Real) != (format is None):
            kind = (
                "a number, as the times are"
                if format is None
                else 'such as "D" or "15min", as the times are dates'
            )
            raise bad_value("freq", freq, kind)
        step = replace(step, format=format)
        if format is None or step.length <= HOUR:
            return step
        clock, is_long = replace(step, by_clock=True)._on_the_clock(moments), step.length > (1 - _SLACK) * DAY
        exact, on_clock = (int((np.diff(each) == step.length)[is_same].sum()) for each in (moments, clock))
        step = replace(step, by_clock=on_clock >= exact if is_long else on_clock > exact)
        if freq is None and abs(step.length / DAY - 1) < _SLACK and (weekmask := _working_days(clock)):
            return replace(step, length=DAY, weekmask=weekmask, by_clock=True)
        if (months := round(step.length / _MONTH)) and abs(step.length / (months * _MONTH) - 1) < _SLACK:
            days = _days(clock)
            day = DayOfMonth.shared_by(days, by_weekday=max(exact, on_clock) < is_same.sum())
            by_month = int((np.diff(days.astype(_MONTHS)).view(np.int64) == months)[is_same].sum())
            # Every four weeks is nearly monthly too, but its gaps are all the same.
            if day or by_month > max(exact, on_clock, _USUAL_SHARE * is_same.sum()):
                return cls(months * _MONTH, format, True, months=months, day=day)
        return step

    def __str__(self) -> str:
        if not self.length:
            return "1 row"
        if self.format is None:
            return f"{self.length:g}"
        if self.months:
            return counted(self.months, "month")
        units = {"working day" if self.weekmask else "day": DAY, "hour": HOUR, "minute": 60 * 10**6}
        unit = next((name for name, size in units.items() if self.length % size == 0), None)
        return (
            f"{self.length / 10**6:g} s" if unit is None else counted(int(self.length // units[unit]), unit)
        )

    def between(self, moments: Floats) -> Array:
        """For each but the first: 0 if it is one step after the one before, -1 if less, and 1 if more."""
        if not self.length:
            return np.zeros(len(moments) - 1, np.int8)
        clock = self._on_the_clock(moments)
        if self.months:
            clock = _days(clock).astype(_MONTHS).view(np.int64) * _MONTH
        elif self.weekmask:
            days = _days(clock)
            clock = np.busday_count(days.min(), days, self.weekmask, self.holidays) * DAY + clock % DAY
        excess = np.diff(clock) / self.length - 1
        return (excess > _SLACK).astype(np.int8) - (excess < -_SLACK)

    def on_days_off(self, moments: Floats) -> Mask:
        return ~np.is_busday(_days(self._on_the_clock(moments)), self.weekmask, self.holidays)

    def after(self, moments: Floats, count: int) -> Floats:
        """Each of `moments`, `count` steps on. Days and months go by the calendar."""
        import pandas as pd

        clock = self._on_the_clock(moments)
        if self.months:
            days = _days(clock)
            months = days.astype(_MONTHS)
            later = months + count * np.timedelta64(self.months, "M")
            found = _in_months(later, (days - months).view(np.int64) + 1)
            if self.day:
                # One series may be of the 15th where the others are of the 1st.
                is_usual = np.abs(days - self.day.in_months(months)).view(np.int64) <= _DAYS_ROLLED
                found = np.where(is_usual, self.day.in_months(later), found)
            clock = found.view(np.int64) * DAY + clock % DAY
        elif self.weekmask:
            ahead = count * int(self.length // DAY)
            days = np.busday_offset(_days(clock), ahead, "backward", self.weekmask, self.holidays)
            clock = days.view(np.int64) * DAY + clock % DAY
        else:
            clock = clock + count * self.length
        if not self.by_clock or self.format is None or self.format.zone is None:
            return clock
        local = pd.DatetimeIndex(as_times(clock)).tz_localize(
            self.format.zone, np.ones(len(clock), bool), "shift_forward"
        )
        return as_numbers(local.tz_convert(None).to_numpy(TIME))

    def readable(self, moments: Floats) -> list[object]:
        if self.format is not None:
            return list(self.format.local(as_times(moments)))
        return list((moments if (moments % 1).any() else moments.astype(np.int64)).tolist())

    def _on_the_clock(self, moments: Floats) -> Floats:
        if not self.by_clock or self.format is None or self.format.zone is None:
            return moments
        return as_numbers(self.format.clock(as_times(moments)))


def _days(clock: Floats) -> Times:
    return (clock.astype(np.int64) // DAY).view("datetime64[D]")


def _weekmask(is_open: Iterable[object]) -> str:
    return "".join("1" if each else "0" for each in is_open)


def _working_days(clock: Floats) -> str:
    """The weekdays that daily rows come on, if there are enough rows to show that the others are days off."""
    days = _days(clock).view(np.int64)
    first = int(days.min())
    counts = np.bincount((np.flatnonzero(np.bincount(days - first)) + first - _MONDAY) % 7, minlength=7)
    if not counts.all() and counts[counts > 0].min() >= _WEEKS_TO_SHOW_DAYS_OFF:
        return _weekmask(counts)
    return _MONDAY_TO_FRIDAY if not counts[5:].any() and np.ptp(days) >= _DAYS_TO_SHOW_WEEKENDS else ""


def _in_months(months: Times, day: int | Ints) -> Times:
    one_day = np.timedelta64(1, "D")
    lasts = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - one_day
    return np.asarray(np.minimum(months.astype("datetime64[D]") + (day - 1) * one_day, lasts))


def _usual_gap(gaps: Floats) -> float:
    """The shortest gap that is common. The longer ones are missing steps, however many they are."""
    if not len(gaps):
        raise DataError(
            "No series has two rows, so there is no step. Check that `id_col` names what a series shares."
        )
    least = np.quantile(gaps, 1 - _USUAL_SHARE, method="higher")
    return float(np.quantile(gaps[(gaps >= least) & (gaps < (1 + 2 * _SLACK) * least)], 0.5, method="lower"))
