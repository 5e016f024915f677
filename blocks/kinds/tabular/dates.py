"""From a column of dates, typed or in any usual spelling, to instants.

pandas parses. It is always given a format, because its own guess goes by the first cell and may swap day and month.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timezone
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from blocks.api.numbers import Mask, parse_numbers
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints
from blocks.sources.cells import GAP_WORDS
from blocks.sources.getters import cell_text

if TYPE_CHECKING:
    from pandas import DatetimeIndex, Series

Times: TypeAlias = NDArray[np.datetime64]
"""To the microsecond, with NaT for a gap. Those that have a time zone are in UTC."""
TIME = "datetime64[us]"
HOUR = 3600 * 10**6
DAY = 24 * HOUR

ISO = "ISO8601"
"""Also stands for every other spelling that can be read in only one way, such as `15 May 2024`."""
WEEKS = "%G%V"
"""A year and its ISO week, such as 202352, which stands for the week's Monday."""
# The start, and the microseconds in a unit, of dates that are stored as numbers.
_COUNTED = {"excel": ("1899-12-30", DAY), "unix": ("1970-01-01", 10**6), "unix_ms": ("1970-01-01", 1000)}
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_YEAR_LAST = ("%d%m%Y", "%m%d%Y")
_SHORT_YEAR_LAST = ("%d%m%y", "%m%d%y")
# Months that pass for fractions, and the digits after their point.
_DOTTED = {"%m.%Y": 4, "%Y.%m": 2}
_FEW_VALUES = 3
_YEARS = range(1700, 2200)
# Programs put the turn of the century anywhere among these, and a year of birth may be any of them.
_EITHER_CENTURY = range(30, 69)
_STRAY_SHARE = 0.1
_FEW_DECIDING = 0.05
# Databases write 0001-01-01 or 9999-12-31 for no date, and spreadsheets show a 0 as 1899-12-30.
_FIRST, _LAST, _SPREADSHEET_ZERO = (np.datetime64(day, "us") for day in ("1000", "2500", "1899-12-30"))
# One place for each way of changing the clocks.
_PLACES = (
    *(f"Europe/{city}" for city in ("Berlin", "London", "Athens", "Moscow", "Istanbul")),
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Anchorage", "Halifax")),
    *(f"America/{city}" for city in ("St_Johns", "Mexico_City", "Sao_Paulo", "Santiago")),
    *(
        "Australia/Sydney",
        "Australia/Adelaide",
        "Pacific/Auckland",
        "Asia/Jerusalem",
        "Asia/Tehran",
        "Africa/Cairo",
    ),
)

_OFFSET = r"(?:Z|[+-][0-9]{2}(?::?[0-9]{2})?)"
_ISO = (
    rf"[0-9]{{4}}-[0-9]{{2}}(?:-[0-9]{{2}}(?:[T ][0-9]{{2}}(?::[0-9]{{2}}(?::[0-9]{{2}}(?:\.[0-9]+)?)?)?{_OFFSET}?)?)?"
    rf"|[0-9]{{8}}T[0-9]{{4}}(?:[0-9]{{2}}(?:\.[0-9]+)?)?{_OFFSET}?"
)
_ISO_ZONED = rf"[T ][0-9:.]+{_OFFSET}$"
# Names such as CST, IST and BST stand for several zones, and so are not here.
_ZONES = {
    "z": 0,
    "utc": 0,
    "gmt": 0,
    "est": -5,
    "edt": -4,
    "cdt": -5,
    "mst": -7,
    "mdt": -6,
    "pst": -8,
    "pdt": -7,
}
_ZONES |= {"cet": 1, "cest": 2, "eet": 2, "eest": 3, "jst": 9}
_CLOCK = re.compile(
    r"(?:(?<=\d{4}):|,? at |[ T_,]+)(?P<hour>\d\d?)(?::(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"|(?= ?[ap]\.?m))(?: ?(?P<half>[ap])(?:\. ?)?m\.?)?(?: ?(?P<zone>" + "|".join(_ZONES) + r")\b)?"
    r"(?: ?(?P<sign>[+-])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?(?: \([a-z ]+\))?(?= |$)",
    re.IGNORECASE,
)
# Cameras write 2024:01:31, and `09.30` or `09h30` is a time only after a whole date.
_EXIF_DAY = re.compile(r"^(\d{4}):(\d\d):")
_OTHER_CLOCK = re.compile(r"^(\d+[-/.]\w+[-/.]\d+,? \d\d?)[.h](\d\d)(?:\.(\d\d))?")
# English, German, French, Spanish, Italian, Dutch and Portuguese; the months also in Swedish and Russian.
_WEEKDAY = re.compile(
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|[a-z]+(?:tag|dag|di|dì)|mittwoch|dimanche|lunes|martes|miércoles|jueves"
    r"|viernes|sábado|domingo|sabato|domenica|\w+-feira)\.?,? ",
    re.IGNORECASE,
)
_MONTH_NAMES = (
    "jan january januar jän jänner janv janvier ene enero gen gennaio januari janeiro янв января",
    "feb february februar févr fév février febrero febbraio februari fev fevereiro фев февр февраля",
    "mar march mär märz mrz mars marzo mrt maart março мар марта",
    "apr april avr avril abr abril aprile апр апреля",
    "may mai mayo mag maggio mei maio maj май мая",
    "jun june juni juin junio giu giugno junho июн июня",
    "jul july juli juil juillet julio lug luglio julho июл июля",
    "aug august août ago agosto augustus augusti авг августа",
    "sep sept september septembre septiembre set settembre setembro сен сент сентября",
    "oct october okt oktober octobre octubre ott ottobre out outubro окт октября",
    "nov november novembre noviembre novembro ноя нояб ноября",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro дек декабря",
)
_MONTHS = {name: month for month, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_FILLERS = {"st", "nd", "rd", "th", "er", "of", "de", "年", "月", "日", "년", "월", "일"}
_NAMED = re.compile(r"[0-3]?\d\.?[- ][^\W\d_]{3,}\.?[- ]\d{4}")
_FROM_TO = re.compile(r"(\d{4}-\d\d-\d\d)/(\d{4}-\d\d-\d\d)")
_TRIPLE = re.compile(r"\d\d?([-/. ])\d\d?\1(\d\d|\d{4})")


class Parsed(NamedTuple):
    times: Times
    is_bad: Mask
    """The cells that are neither a date nor a gap."""
    is_zoned: Mask


@saved_as("date format")
@dataclass(frozen=True)
class DateFormat:
    """How one column spells its dates."""

    pattern: str = ISO
    zone: str | None = None
    """In which days and hours are counted, if the dates have one."""
    is_given: bool = False
    places: tuple[str, ...] = ()
    """If `zone` is one offset: the zones that had it on all those days, and may have another in the next season."""

    def parse(self, column: "Series", na_values: tuple[str, ...] = ()) -> Parsed:
        if (typed := _typed(column)) is not None:
            times = (typed if typed.tz is None else typed.tz_convert(None)).to_numpy(TIME)
            if na_values:
                marks = DateFormat()._parse(np.array(na_values, object))[0]
                times = np.where(np.isin(times, marks), np.datetime64("NaT", "us"), times)
            return Parsed(times, self._stand_ins(times), np.full(len(times), typed.tz is not None))
        codes, words = _distinct(column, na_values)
        times, is_zoned = self._parse(words)
        is_gap = words == ""
        # Year, month and day in that order need no format, so new rows may always come so.
        if np.isnat(times).all() and self.pattern != ISO and not self.pattern.startswith("%Y-%d"):
            times, is_zoned = DateFormat()._parse(words)
        is_bad = (np.isnat(times) & ~is_gap) | self._stand_ins(times)
        return Parsed(times[codes], is_bad[codes], is_zoned[codes])

    def local(self, times: Times) -> "DatetimeIndex":
        import pandas as pd

        index = pd.DatetimeIndex(times)
        return index if self.zone is None else index.tz_localize("UTC").tz_convert(self.zone)

    def clock(self, times: Times) -> Times:
        """What the zone's clocks show at those instants."""
        return times if self.zone is None else self.local(times).tz_localize(None).to_numpy(TIME)

    def in_each_zone(self) -> list["DateFormat"]:
        return [self, *(replace(self, zone=place, places=()) for place in self.places)]

    def zones_of(self, column: "Series", times: Times) -> Ints:
        """For each cell, which of `in_each_zone` it is read in: a place if it states that place's other offset."""
        zones, usual = np.zeros(len(times), np.int64), self.clock(times)
        for number, place in enumerate(self.in_each_zone()[1:], 1):
            there = place.clock(times)
            if len(rows := np.flatnonzero((there != usual) & ~np.isnat(times))):
                zones[rows[_stated_offsets(column.iloc[rows]) == (there - times)[rows]]] = number
        return zones

    def advice(self, cell: object) -> str:
        """What to do about a cell that is no date in this format."""
        mark, day = excerpt(cell_text(cell)), _split(cell_text(cell)).day
        if re.search(r"(?<![\d:])[3-6]\d$", day) and not re.search(r"\d{4}", day):
            return "Two digits may be of either century: write four, or pass a `date_format` with %y for 1969 to 2068."
        if self._stand_ins(self._parse(np.array([cell_text(cell)], object))[0]).any():
            return (
                f"That day is a slip, or stands for none. If it marks a gap, pass na_values=[{mark}]. If it is meant, "
                f'pass date_format="{self.pattern}".'
            )
        spelling = "" if self.pattern == ISO else f"The column's format is {self.pattern!r}. "
        return f"{spelling}Correct them, or pass `date_format`. If that marks a gap, pass na_values=[{mark}]."

    def _stand_ins(self, times: Times) -> Mask:
        """One such day would squeeze all the others together once normalised."""
        return np.asarray(
            ((times < _FIRST) | (times >= _LAST) | (times == _SPREADSHEET_ZERO)) & (not self.is_given)
        )

    def _parse(self, words: Array) -> tuple[Times, Mask]:
        if self.pattern in _DOTTED and not self.is_given:
            words = _with_last_zeros(words, self.pattern)
        times, is_zoned = _by_pattern(words, self.pattern)
        if len(rest := np.flatnonzero(np.isnat(times) & (words != ""))):
            days, clocks, offsets = zip(*_split_all(words[rest]), strict=True)
            codes, distinct = _factorized(np.array(days, object))
            spelt = np.array(list(map(_as_iso, distinct)), object) if self.pattern == ISO else distinct
            times[rest] = _by_pattern(spelt, self.pattern)[0][codes] + np.array(clocks, "timedelta64[us]")
            is_zoned[rest] = [each is not None for each in offsets]
        if "%y" in self.pattern and not self.is_given:
            times[np.isin(_years(times) - 2000, _EITHER_CENTURY)] = np.datetime64("NaT", "us")
        return times, is_zoned


def require_date_format(value: object, argument: str = "date_format") -> str:
    import pandas as pd

    if isinstance(value, str):
        if value in (ISO, WEEKS) or value in _COUNTED:
            return value
        with suppress(ValueError, re.error):
            pd.to_datetime(["0"], format=value, errors="coerce")
            if re.search("%[YyG]", value):
                return value
    raise bad_value(
        argument, value, 'a format with a year, such as "%d/%m/%Y", or "excel", "unix" or "unix_ms"'
    )


def find_format(
    name: Hashable,
    pieces: Iterable["Series"],
    given: str | None,
    na_values: tuple[str, ...],
    otherwise: str = "",
) -> DateFormat:
    """The one format of a column, which comes in `pieces`. It is refused if the cells leave that in doubt.

    `otherwise` says what to do with a column that holds no dates after all.
    """
    days: Counter[str] = Counter()
    with_offsets: set[tuple[str, int]] = set()
    plain = zoned = count = 0
    for column in pieces:
        if (typed := _typed(column)) is not None:
            if not isinstance(typed.tz, timezone) or not (offset := typed.tz.utcoffset(None)):
                return DateFormat(given or ISO, _zone_of(typed), given is not None)
            # pandas has parsed text with one offset, which says no more of its zone than the text did.
            own = np.unique(typed.dropna().tz_localize(None).to_numpy("datetime64[D]"))
            with_offsets |= {(str(day), int(offset.total_seconds()) // 60) for day in own}
            zoned += len(own)
            continue
        codes, words = _distinct(column, na_values)
        counts = np.bincount(codes, minlength=len(words)) * (words != "")
        is_iso = _matches(words, _ISO)
        plain, count = plain + int(counts[is_iso].sum()), count + int(counts.sum())
        is_zoned = is_iso & _matches(words, f".*{_ISO_ZONED}")
        zoned += int(counts[is_zoned].sum())
        rest = ~is_iso & (counts > 0)
        cells = list(_split_all(words[rest]))
        for cell, times in zip(cells, counts[rest].tolist(), strict=True):
            days[cell.day] += times
            zoned += times * (cell.offset is not None)
        cells += _split_all(_at_noon(words[is_zoned]).unique())
        with_offsets |= {(cell.day, cell.offset) for cell in cells if cell.offset is not None}
    found = DateFormat(given or _pattern_of(name, days, plain, otherwise), is_given=given is not None)
    has_zone = 2 * zoned > count or re.search("%[zZ]", given or "")
    return _with_zone(found, with_offsets) if has_zone else found


def _with_zone(format: DateFormat, pairs: set[tuple[str, int]]) -> DateFormat:
    """In a zone that has these offsets on these days, so that a cell keeps the day and the hour that it states."""
    import pandas as pd

    offsets = np.array([offset for _, offset in pairs], "timedelta64[m]")
    distinct = np.unique(offsets)
    starts = format.parse(pd.Series([day for day, _ in pairs], dtype=object)).times - offsets
    starts, offsets = starts[~np.isnat(starts)], offsets[~np.isnat(starts)]

    def fits(zone: str, moments: Times) -> Mask:
        return np.asarray(DateFormat(zone=zone).clock(moments) - moments == offsets)

    ends = starts + np.timedelta64(DAY - 1, "us")
    places = (zone for zone in _PLACES if len(starts) and (fits(zone, starts) | fits(zone, ends)).all())
    if len(distinct) == 1:
        return replace(format, zone=str(timezone(distinct[0].item())), places=tuple(places))
    return replace(format, zone=next(places, "UTC"))


def _at_noon(words: Array) -> "Series":
    """ISO moments with one time of day in one spelling, so that `_split_all` reads their offsets, and quickly."""
    import pandas as pd

    return pd.Series(words, dtype="str").str.replace("[T ][0-9:.]+", " 12:00", regex=True)


def _stated_offsets(column: "Series") -> Array:
    if (typed := _typed(column)) is not None:
        return np.asarray(typed.tz_localize(None) - typed.tz_convert(None))
    codes, words = _distinct(column, ())
    words = np.where(_matches(words, _ISO), _at_noon(words).to_numpy(object), words)
    offsets: Array = np.array([cell.offset for cell in _split_all(words)], "timedelta64[m]")[codes]
    return offsets


def are_dates(words: Iterable[str], most: int = 20) -> bool:
    """Whether each of the first few words is a day with a full year, in any language, perhaps with a time."""
    days = (_split(word).day for word in islice(words, most))
    return all(
        re.search(r"(?<!\d)(?:19|20)\d\d(?!\d)", day)
        and (
            _TRIPLE.fullmatch(day)
            or _NAMED.fullmatch(day)
            or (not re.fullmatch(r"\d+[\W_]+\d+", day) and _as_iso(day))
        )
        for day in days
    )


def end_in_years(numbers: Sequence[str]) -> bool:
    """Whether whole numbers are such as 31012024 or 1312024, which do not rise with the days that they spell."""
    if (fronts := len({word[:-4] for word in numbers})) < 2:
        return False
    # The weeks 200101 to 201252 would pass for the 20th of a month.
    short = _SHORT_YEAR_LAST if fronts >= _FEW_VALUES else ()
    return any(_nearly_all_fit(numbers, each) for each in (*_YEAR_LAST, *short))


def dotted_pattern(numbers: Sequence[str]) -> str | None:
    """The format of fractions that are months, such as 1.2024 or 2024.01, if they are such."""
    longest = max((len(word.partition(".")[2]) for word in numbers), default=0)
    for pattern in (each for each, digits in _DOTTED.items() if digits / 2 < longest):
        words = _with_last_zeros(np.array(numbers, object), pattern)
        times = _by_pattern(words, pattern)[0]
        years, months = _years(times), np.unique(times.astype("datetime64[M]").view(np.int64) % 12)
        if np.isin(years, _YEARS).all() and len(months) >= _FEW_VALUES:
            return pattern
    return None


def _with_last_zeros(words: Array, pattern: str) -> Array:
    """Stored as a number, the October of 2024.10 is 2024.1."""
    parts = (word.partition(".") for word in words)
    return np.array(
        [whole + point + rest.ljust(_DOTTED[pattern] * len(point), "0") for whole, point, rest in parts],
        object,
    )


def compact_pattern(numbers: Sequence[str]) -> str | None:
    """The format of sorted whole numbers such as 20240131 or 202401, if they are such."""
    pattern = _COMPACT.get(len(numbers[len(numbers) // 2])) if numbers else None
    return pattern if pattern and _nearly_all_fit(numbers, pattern) else None


def week_pattern(numbers: Sequence[str]) -> str | None:
    """The format of whole numbers such as 202352, if all are such. A count of steps soon passes a year's last week."""
    years = _years(_by_pattern(np.array(numbers, object), WEEKS)[0])
    return WEEKS if numbers and np.isin(years, _YEARS).all() else None


def _nearly_all_fit(words: Sequence[str], pattern: str) -> bool:
    """The others are then refused by row, where they would otherwise turn a column of dates into amounts."""
    fits = np.isin(_years(_by_pattern(np.array(words, object), pattern)[0]), _YEARS)
    return bool(fits.mean() >= 1 - _STRAY_SHARE)


def _pattern_of(name: Hashable, days: Mapping[str, int], plain: int, otherwise: str) -> str:
    """`days` counts the cells, less their times, beside the `plain` ones that are ISO."""
    words, counts = np.array(list(days), object), np.array(list(days.values()), np.int64)
    if dotted := dotted_pattern(list(days)):
        return dotted
    plain += int(counts[[bool(_as_iso(word, doubts_century=False)) for word in words]].sum())
    readings = {each: _by_pattern(words, each)[0] for each in dict.fromkeys(_candidates(words))}
    fits = {each: np.isin(_years(times), _YEARS) for each, times in readings.items()}
    fitting = {each: int(counts[fits[each]].sum()) for each in fits}
    if max(fitting.values(), default=0) <= plain:
        if not plain and days:
            raise _no_format(name, words[counts.argmax()], otherwise)
        return ISO
    likely = [each for each in fits if fitting[each] >= (1 - _STRAY_SHARE) * max(fitting.values())]
    if len(likely) > 1 and (early := next((each for each in likely if each.startswith("%y")), None)):
        # Nearly any day passes for a year of two digits, but would strew the dates of a few years over 31 years.
        late = next(each for each in likely if each != early)
        both = fits[early] & fits[late]
        if not both.any() or np.ptp(readings[late][both]) >= np.ptp(readings[early][both]):
            raise _two_formats(name, words, readings, late, early, both)
        del fitting[early]
    best = max(fitting, key=fitting.__getitem__)
    # Nobody writes dates so, but the versions of a program look like this.
    if best == "%m.%d.%y":
        raise _no_format(name, words[counts.argmax()], otherwise)
    for other in (each for each in fitting if each != best):
        both = fits[best] & fits[other]
        own, against = (int(counts[fits[each] & ~both].sum()) for each in (best, other))
        # A few dates in another order, or any with other marks, are strays, and are refused by row.
        # So may be one or two that only this order reads, among many that fit both.
        is_open = (fits[best] & ~both).sum() <= _FEW_DECIDING * both.sum() or against > _STRAY_SHARE * own
        if (both.any() or sorted(best) == sorted(other)) and is_open:
            shown = fits[other] & ~both if against else both & (readings[best] != readings[other])
            raise _two_formats(name, words, readings, best, other, shown)
    return best


def _candidates(words: Iterable[str]) -> Iterable[str]:
    for word in words:
        if found := _TRIPLE.fullmatch(word):
            mark, year = found[1], "%Y" if len(found[2]) == 4 else "%y"
            yield mark.join(("%d", "%m", year))
            yield mark.join(("%m", "%d", year))
            if year == "%y":
                yield mark.join(("%y", "%m", "%d"))
        elif word.isdecimal():
            yield from filter(None, [_COMPACT.get(len(word))])
            yield from {4: ("%Y",), 6: ("%y%m%d", *_SHORT_YEAR_LAST), 7: _YEAR_LAST, 8: _YEAR_LAST}.get(
                len(word), ()
            )


def _two_formats(
    name: Hashable, words: Array, readings: Mapping[str, Times], one: str, other: str, shown: Mask
) -> DataError:
    at = int(shown.argmax())
    meanings = [f"{day.item():%d %B %Y}" for each in (one, other) if not np.isnat(day := readings[each][at])]
    if len(meanings) == 1:
        lone = words[(~np.isnat(readings[one]) & np.isnat(readings[other])).argmax()]
        doubt = f"has dates in two orders, such as {excerpt(lone)} and {excerpt(words[at])}"
    else:
        orders = (
            "day-first and month-first" if "%y" not in (one[:2], other[:2]) else "year-first and year-last"
        )
        doubt = f"fits both {orders} dates: {excerpt(words[at])} may be {meanings[0]} or {meanings[1]}"
    return DataError(
        f'The column {excerpt(name)} {doubt}. Pass date_format="{one}" or date_format="{other}".'
    )


def _no_format(name: Hashable, word: str, otherwise: str) -> DataError:
    opening = f"The column {excerpt(name)} is to hold dates, but has"
    if re.fullmatch(r"-?\d+(\.\d+)?", word):
        return DataError(
            f'{opening} numbers such as {word}. Say what they count: date_format="excel" for a spreadsheet\'s days, '
            f'"unix" for seconds since 1970 or "unix_ms" for milliseconds.{otherwise}'
        )
    return DataError(
        f"{opening} cells such as {excerpt(word)}, which are no whole dates in a usual spelling. Pass their format, "
        f'such as date_format="%b-%y" for May-24; %y reads 1969 to 2068.{otherwise}'
    )


class _Cell(NamedTuple):
    day: str
    clock: int = 0
    """The microseconds from the start of that day, less the zone's offset."""
    offset: int | None = None
    """In minutes east of Greenwich."""


def _split_all(words: Iterable[str]) -> Iterator[_Cell]:
    """As `_split`. Among a million moments there are few times of day, so each is read only once."""
    time_of = cache(lambda text: _split(f"0 {text}"))
    for word in words:
        day, _, rest = word.partition(" ")
        if rest and day[-1:].isdecimal() and (time := time_of(rest)).day == "0":
            yield _Cell(day, time.clock, time.offset)
        else:
            yield _split(word)


def _split(word: str) -> _Cell:
    """A cell's date and its time, which people spell apart from each other."""
    word = _WEEKDAY.sub("", " ".join(word.split()))
    word = _EXIF_DAY.sub(r"\1-\2-", word)
    word = _OTHER_CLOCK.sub(lambda found: ":".join(filter(None, found.groups())), word)
    found = _CLOCK.search(word)
    day = word if found is None else word[: found.start()] + word[found.end() :]
    day = re.sub(r"(?<=\d\.) (?=\d)", "", day).removesuffix(".").removesuffix(" г")  # noqa: RUF001
    if found is None:
        return _Cell(day)
    hour, half = int(found["hour"]), (found["half"] or "").lower()
    seconds = 60 * int(found["minute"] or 0) + float((found["second"] or "0").replace(",", "."))
    if not (1 <= hour <= 12 if half else hour < 24 or (hour == 24 and not seconds)):
        return _Cell(word)
    offset = 60 * int(found["hours"] or 0) + int(found["minutes"] or 0)
    if not found["sign"]:
        offset = 60 * _ZONES.get((found["zone"] or "").lower(), 0)
    seconds += 3600 * (hour % 12 + 12 * (half == "p") if half else hour)
    offset *= -1 if found["sign"] == "-" else 1
    return _Cell(
        day, round((seconds - 60 * offset) * 10**6), offset if found["zone"] or found["sign"] else None
    )


def _as_iso(day: str, *, doubts_century: bool = True) -> str:
    """A date whose order is plain from its year in front or its month's name; for any other, nothing."""
    # pandas writes a week as its first and its last day.
    if ends := _FROM_TO.fullmatch(day):
        with suppress(ValueError):
            return ends[1] if (date.fromisoformat(ends[2]) - date.fromisoformat(ends[1])).days == 6 else ""
    spaced = re.sub(r"^(\d{4}w\d\d)(\d)$", r"\1 \2", day.lower())
    tokens = [token for token in _TOKEN.findall(spaced) if token not in _FILLERS]
    order = _ORDERS.get("".join(map(_token_kind, tokens)))
    # `2010.5` is a number.
    if order is None or re.fullmatch(r"\d+[.,]\d+", day):
        return ""
    parts = {
        part: _MONTHS.get(each) or int(each) for part, each in zip(order, tokens, strict=True) if part != "-"
    }
    if "y" in parts:
        if len(tokens[order.index("y")]) < 2 or (doubts_century and parts["y"] in _EITHER_CENTURY):
            return ""
        parts["Y"] = parts["y"] + (2000 if parts["y"] < _EITHER_CENTURY.start else 1900)
    if "w" in parts:
        try:
            return str(date.fromisocalendar(parts["Y"], parts["w"], parts.get("u", 1)))
        except ValueError:
            return ""
    month = 3 * parts["q"] - 2 if "q" in parts else 6 * parts["h"] - 5 if "h" in parts else parts["m"]
    return f"{parts['Y']:04}-{month:02}-{parts.get('d', 1):02}" if 1 <= month <= 12 else ""


def _token_kind(token: str) -> str:
    if token.isdecimal():
        return {1: "n", 2: "n", 4: "Y"}.get(len(token), "?")
    return "m" if token in _MONTHS else _PERIODS.get(token, "?")


# What stands before the number of a half year, a quarter, a month or an ISO week, as in 2015M01 or 2020-W02.
_PERIODS = {"h": "H", "s": "H", "q": "Q", "t": "Q", "m": "M", "w": "W", "wk": "W", "week": "W", "kw": "W"}
# From the kinds of a date's tokens (a short number, a year, a month's name, a period) to their meanings.
_ORDERS = {"Ynn": "Ymd", "Ymn": "Ymd", "nmY": "dmY", "mnY": "mdY", "nmn": "dmy", "mnn": "mdy"}
_ORDERS |= {"Yn": "Ym", "nY": "mY", "mY": "mY", "Ym": "Ym", "nQY": "q-Y", "YWnn": "Y-wu"}
_ORDERS |= {f"Y{kind}n": f"Y-{kind.lower()}" for kind in "HQMW"}
_ORDERS |= {f"{kind}nY": f"-{kind.lower()}Y" for kind in "HQMW"}


def _by_pattern(words: Array, pattern: str) -> tuple[Times, Mask]:
    """The whole words that fit, with NaT for the others, and which have a zone."""
    import pandas as pd

    times, is_zoned = np.full(len(words), "NaT", TIME), np.full(len(words), "%z" in pattern.lower())
    if pattern in _COUNTED:
        start, unit = _COUNTED[pattern]
        counts = parse_numbers(pd.Series(words, dtype=object))[0].astype(np.float64) * unit
        # A spreadsheet's fractions of a day are exact to less than a second.
        counts = counts.round(-6) if unit == DAY else counts.round()
        fits = np.abs(counts) < 300 * 365 * DAY
        times[fits] = np.datetime64(start, "us") + counts[fits].astype(np.int64).view("timedelta64[us]")
        return times, is_zoned
    if pattern == WEEKS:
        # pandas wants a weekday with the week.
        mondays = [_as_iso(f"{word[:4]}-W{word[4:]}") if len(word) == 6 else "" for word in words]
        return _by_pattern(np.array(mondays, object), ISO)
    # pandas reads "now" and "today" in any format, and `1112024` in one whose numbers have no mark between.
    width = re.fullmatch("(?:%[YymdHMS])+", pattern) and len(pattern) + 2 * pattern.count("Y")
    if width and pattern.startswith(("%d", "%m")):
        # Stored as a number, 01022024 loses its first digit.
        words = np.array([word.zfill(width) if len(word) == width - 1 else word for word in words], object)
    other = ".*[0-9].*" if re.search("%[HIXcz]|:", pattern) else "[^:]*[0-9][^:]*"
    fits = _matches(words, _ISO if pattern == ISO else f"[0-9]{{{width}}}" if width else other)
    times[fits] = (
        pd.to_datetime(words[fits], format=pattern, utc=True, errors="coerce").tz_convert(None).to_numpy(TIME)
    )
    return times, _matches(words, f".*{_ISO_ZONED}") if pattern == ISO else is_zoned


def _matches(words: Array, pattern: str) -> Mask:
    import pandas as pd

    return pd.Series(words, dtype="str").str.fullmatch(f"(?:{pattern})").to_numpy(bool, copy=True)


def _years(times: Times) -> Ints:
    return times.astype("datetime64[Y]").view(np.int64) + 1970


def _typed(column: "Series") -> "DatetimeIndex | None":
    import pandas as pd

    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(column).to_timestamp()
    return pd.DatetimeIndex(column) if column.dtype.kind == "M" else None


def _zone_of(typed: "DatetimeIndex") -> str | None:
    """Its name, if the zone can be found by that again."""
    if typed.tz is None:
        return None
    with suppress(KeyError, ValueError):
        typed[:0].tz_convert(str(typed.tz))
        return str(typed.tz)
    return "UTC"


def _distinct(column: "Series", na_values: tuple[str, ...]) -> tuple[Ints, Array]:
    """Each cell's place among the distinct ones, and those as text, which is empty for a gap."""
    codes, found = column.factorize(use_na_sentinel=False)
    gaps = {*GAP_WORDS, "nat"}
    words = (
        "" if word in na_values or word.lower() in gaps else word for word in map(cell_text, found.tolist())
    )
    return codes, np.fromiter(words, object, len(found))


def _factorized(words: Array) -> tuple[Ints, Array]:
    import pandas as pd

    return pd.factorize(words)
