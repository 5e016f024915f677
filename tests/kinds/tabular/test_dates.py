from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
import torch

import blocks
from blocks import BlocksError, Categorify, DataError, FillMissing, TabularDataLoaders, TimeSplitter

IN_ORDER = {"shuffle": False, "valid_pct": 0, "bs": 1000, "device": "cpu"}
DAYS = [datetime(2023, 11, 3) + timedelta(days=9 * step) for step in range(30)]
TIMES = [day + timedelta(hours=5 * step % 24, minutes=7 * step % 60) for step, day in enumerate(DAYS)]


def loaders(cells, name="when", **options):
    table = pd.DataFrame({name: cells, "y": 0.5})
    return TabularDataLoaders.from_df(table, y_names="y", **IN_ORDER | options)


def dates(dls, new=None, name="when"):
    loader = dls.train if new is None else dls.test_dl(pd.DataFrame({name: new}))
    return [sample[0][name] for sample in dls.decode_batch(loader.one_batch())]


def spelt(times, form):
    return [form(each) if callable(form) else f"{each:{form}}" for each in times]


def test_a_date_becomes_its_parts_and_the_time_elapsed():
    dls = loaders(["2024-02-29", "2023-12-31"], procs=[Categorify])
    cat, cont, _ = dls.one_batch()
    assert (dls.cat_names, dls.cardinalities) == (["when_month", "when_day", "when_weekday"], [13, 32, 8])
    # A Thursday and a Sunday.
    assert cat.tolist() == [[2, 29, 4], [12, 31, 7]]
    assert (dls.cont_names, cont.tolist()) == (["when_year", "when_elapsed"], [[2024, 60], [2023, 0]])


def test_the_hour_is_a_part_if_training_has_one():
    dls = loaders(["2024-02-29 00:00", "2024-03-01 23:59"])
    assert (dls.cat_names[-1], dls.one_batch()[0][:, -1].tolist()) == ("when_hour", [1, 24])


def test_statistics_are_of_training_and_a_later_year_is_no_stranger():
    dls = loaders(["2020-01-01", "2022-01-01", "2030-06-01"], valid_pct=None, valid_idx=[2])
    assert dls.valid.one_batch()[1][0, 0] == 9
    assert dates(dls, ["2030-06-01"]) == [datetime(2030, 6, 1)]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%Y", "%m-%d-%Y"),
        *("%d/%m/%y", "%m/%d/%y", "%d.%m.%y", "%d-%b-%y", "%d %B %Y", "%b %d, %Y", "%A, %B %d, %Y", "%d%b%Y"),
        *("%Y-%b-%d", " %Y-%m-%d ", "%d. %m. %Y", "%Y年%m月%d日", "%Y-%m-%d 00:00:00", "%d/%m/%Y 0:00"),
        lambda day: f"{day.month}/{day.day}/{day.year}",
        lambda day: f"{day:%B} {day.day}th {day.year}",
        lambda day: f"{day:%d. %B %Y}".replace("March", "März").replace("December", "Dezember"),
        lambda day: f"{day:%d-%b-%Y}".replace("Mar", "mrt").replace("May", "mei"),
        lambda day: f"{day:%A, %d de %B de %Y}".replace("Friday", "sexta-feira").replace("March", "março"),
        "%d.%m.%Y г.",
        lambda day: day.date(),
        pd.Timestamp,
        lambda day: int(f"{day:%Y%m%d}"),
        lambda day: pd.Period(day, "D"),
    ],
)
def test_each_spelling_of_days_gives_the_same_batch(form):
    dls = loaders(spelt(DAYS, form))
    assert dates(dls) == DAYS
    assert all(map(torch.equal, dls.one_batch(), loaders(DAYS).one_batch()))
    assert dates(dls, spelt(DAYS[:1], form)) == DAYS[:1]


@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%dT%H:%M:%S", "%Y-%m-%d %H:%M", "%Y%m%dT%H%M%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p"),
        *("%d.%m.%Y, %H:%M:%S.000", "%a %b %d %H:%M:%S %Y", "%B %d, %Y at %I:%M\u202f%p", "%d%b%Y:%H:%M:%S"),
        *(
            "%Y:%m:%d %H:%M:%S",
            "%d.%m.%Y %H.%M",
            "%d/%m/%Y %Hh%M",
            "%d-%b-%y %I.%M.%S.000 %p",
            "%Y%m%d%H%M%S",
        ),
        lambda time: f"{time:%d/%m/%Y %I:%M} {'ap'[time.hour // 12]}. m.",
        # A spreadsheet leaves midnight out.
        lambda time: f"{time:%d/%m/%Y %H:%M}".removesuffix(" 00:00"),
    ],
)
def test_each_spelling_of_times_gives_them_back(form):
    assert dates(loaders(spelt(TIMES, form))) == TIMES


@pytest.mark.parametrize(
    ("form", "hours"),
    [
        ("%Y-%m-%dT%H:%M:%SZ", 0),
        ("%Y-%m-%d %H:%M:%S UTC", 0),
        ("%Y-%m-%dT%H:%M+05:30", 5.5),
        ("%a, %d %b %Y %H:%M:%S -0800", -8),
        ("%a %b %d %H:%M:%S PDT %Y", -7),
        ("%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)", 1),
    ],
)
def test_text_with_an_offset_keeps_its_instant_and_its_hour(form, hours):
    instants = [each.replace(tzinfo=UTC) for each in TIMES]
    local = [each.astimezone(timezone(timedelta(hours=hours))) for each in instants]
    dls = loaders(spelt(local, form))
    assert dates(dls) == instants
    assert dls.one_batch()[0][:, -1].tolist() == [each.hour + 1 for each in local]


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Toronto", "Australia/Melbourne", "Asia/Kolkata"])
@pytest.mark.parametrize("form", [str, "%d/%m/%Y %H:%M %z"])
def test_a_column_with_a_zone_gives_the_same_batch_once_saved_as_text(zone, form):
    days = pd.date_range("2024-01-01", periods=366, tz=zone)
    assert all(map(torch.equal, loaders(spelt(days, form)).one_batch(), loaders(days).one_batch()))


@pytest.mark.parametrize("form", [str, "%Y%m%dT%H%M%z", "%d/%m/%Y %H:%M %z", lambda time: time])
@pytest.mark.parametrize(
    ("zone", "month"), [("Europe/Paris", 1), ("Europe/London", 1), ("America/Chicago", 7)]
)
def test_new_rows_of_the_other_season_keep_their_day(zone, month, form, tmp_path):
    days = pd.date_range(f"2024-{month}-01", periods=28, tz=zone)
    loaders(spelt(days, "%Y-%m-%d %H:%M%z" if callable(form) or "T" in form else form)).save(
        tmp_path / "saved"
    )
    dls, new = blocks.load(tmp_path / "saved"), pd.DatetimeIndex(["2024-01-15", "2024-07-01"], tz=zone)
    # Both are Mondays.
    assert dls.test_dl(pd.DataFrame({"when": spelt(new, form)})).one_batch()[0].tolist() == [
        [1, 15, 1],
        [7, 1, 1],
    ]
    assert dates(dls, spelt(new, form)) == list(new)


@pytest.mark.parametrize("parse", [list, pd.to_datetime])
def test_after_one_offset_each_new_row_goes_by_its_own(parse):
    dls = loaders(parse(["2024-01-10T08:00+01:00", "2024-01-11T09:00+01:00"]))
    # Summer in Berlin, a place whose clocks stay, and two other zones, which are converted.
    new = ["2024-07-01T00:00+02:00", "2024-07-01T23:00+01:00", "2024-07-01T12:00Z", "2024-01-02T00:00+02:00"]
    assert dls.test_dl(pd.DataFrame({"when": new})).one_batch()[0][:, [1, 3]].tolist() == [
        [1, 1],
        [1, 24],
        [1, 14],
        [1, 24],
    ]
    assert [(each.day, each.hour) for each in dates(dls, new)] == [(1, 0), (1, 23), (1, 13), (1, 23)]


def test_offsets_of_several_places_are_taken_to_utc():
    dls = loaders(["2024-01-01T09:00+09:00", "2024-01-02T09:00-05:00"])
    assert dls.one_batch()[0][:, -1].tolist() == [1, 15]


@pytest.mark.parametrize("day", ["9999-12-31", "0001-01-01", "1899-12-30"])
@pytest.mark.parametrize("dtype", [object, "datetime64[s]"])
def test_a_day_that_stands_for_none_is_refused_until_it_is_marked(day, dtype):
    if pd.__version__.startswith("2.") and day != "1899-12-30":
        pytest.skip("pandas 2 parses no year outside 1677 to 2262, so such a cell is refused as no date")
    cells = np.array(["2024-01-31", day, "2024-02-01"], dtype)
    with pytest.raises(DataError, match=f"(?s)row 1.*stands for none.*{day}"):
        loaders(cells)
    assert dates(loaders(cells, na_values=day))[1] is pd.NaT
    assert loaders(cells, date_format="ISO8601").one_batch()[0][1, 1] == int(day[-2:])


def test_a_month_in_an_unknown_language_is_not_taken_for_an_id():
    with pytest.raises(DataError, match="usual spelling"):
        loaders([f"{day}. tammikuuta 2024" for day in range(1, 30)])


def test_one_slip_does_not_decide_the_order_of_a_column():
    with pytest.raises(DataError, match="day-first and month-first"):
        loaders([*pd.date_range("2020", periods=40, freq="MS").strftime("%d/%m/%Y"), "02/13/2021"])


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%d%m%y"])
def test_a_split_by_time_reads_dates_as_the_features_do(form):
    days = [datetime(2024, month, 13 - month) for month in range(1, 11)]
    dls = loaders(spelt(days, form), "date", date_format=form, valid_pct=None, splitter=TimeSplitter("date"))
    assert dates(dls, name="date") == days[:8]


def test_a_typed_column_keeps_its_zone_and_new_rows_are_brought_to_it():
    dls = loaders(pd.to_datetime(["2024-01-10 08:00", "2024-07-10 09:00"]).tz_localize("Europe/Berlin"))
    assert dls.one_batch()[0][:, -1].tolist() == [9, 10]
    assert dls.test_dl(pd.DataFrame({"when": ["2024-07-01T22:30Z"]})).one_batch()[0].tolist() == [
        [7, 2, 2, 1]
    ]
    with pytest.raises(DataError, match="no time zone in 'when', unlike the training rows"):
        dates(dls, ["2024-07-01 22:30"])
    with pytest.raises(DataError, match=r"(?s)1 of 3 rows have a time zone.*row 2"):
        loaders(["2024-07-01 22:30", "2024-07-02 22:30", "2024-07-03 22:30+02:00"])


@pytest.mark.parametrize(
    ("cells", "words", "form", "first"),
    [
        (["01/02/2024", "03/04/2024"], "day-first and month-first", "%d/%m/%Y", (2024, 2, 1)),
        (["01.02.2024", "01.03.2024"], "day-first and month-first", "%m.%d.%Y", (2024, 1, 2)),
        (["01/01/2023", "01/01/2024"], "day-first and month-first", "%d/%m/%Y", (2023, 1, 1)),
        (["24-01-15", "24-02-27"], "year-first and year-last", "%y-%m-%d", (2024, 1, 15)),
        (["May-24", "Jun-24"], "no whole dates", "%b-%y", (2024, 5, 1)),
        (["15-May-55", "16-May-85"], "either century", "%d-%b-%y", (2055, 5, 15)),
        (["15/05/55", "16/05/85"], "either century", "%d/%m/%y", (2055, 5, 15)),
        (["15/05/35", "16/05/85"], "either century", "%d/%m/%y", (2035, 5, 15)),
        (["1.12.10", "1.13.11"], "no whole dates", "%m.%d.%y", (2010, 1, 12)),
        ([45292.5, 45300], "excel", "excel", (2024, 1, 1, 12)),
    ],
)
def test_a_column_that_fits_two_readings_needs_its_format(cells, words, form, first):
    with pytest.raises(DataError, match=f"(?s){words}.*date_format|date_format.*{words}"):
        loaders(cells, "date")
    assert dates(loaders(cells, "date", date_format=form), name="date")[0] == datetime(*first)


def test_a_column_in_two_orders_is_refused():
    with pytest.raises(DataError, match="two orders, such as '13/01/2024' and '01/14/2024'"):
        loaders(["13/01/2024", "01/14/2024", "02/03/2024"])


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        ([20240131, 20240201], {}),
        (["31012024", "01022024"], {}),
        (pd.Categorical(pd.to_datetime(["2024-01-31", "2024-02-01"])), {}),
        ([1706659200, 1706745600], {"date_names": "date", "date_format": "unix"}),
        ([1706659200000, 1706745600000], {"date_format": {"date": "unix_ms"}}),
        (["2024-031", "2024-032"], {"date_names": "date", "date_format": "%Y-%j"}),
    ],
)
def test_dates_that_are_stored_as_something_else(cells, options):
    assert dates(loaders(cells, "date", **options), name="date") == [
        datetime(2024, 1, 31),
        datetime(2024, 2, 1),
    ]


@pytest.mark.parametrize("cells", [["2024-01", "2024-04"], ["Jan 2024", "April 2024"], ["2024Q1", "2024Q2"]])
def test_a_month_or_a_quarter_is_its_first_day(cells):
    assert dates(loaders(cells)) == [datetime(2024, 1, 1), datetime(2024, 4, 1)]


@pytest.mark.parametrize(
    ("cells", "days"),
    [
        (["2020-W01", "2020W53", "KW 2 2020"], ["2019-12-30", "2020-12-28", "2020-01-06"]),
        (["2024-W02-3", "2024W037"], ["2024-01-10", "2024-01-21"]),
        (["2015M01", "2015-M12", "2016m2"], ["2015-01-01", "2015-12-01", "2016-02-01"]),
        (["2020-01-06/2020-01-12", "2020-01-13/2020-01-19"], ["2020-01-06", "2020-01-13"]),
        (["2015 JAN", "2015 FEB"], ["2015-01-01", "2015-02-01"]),
        ([2015.09, 2015.1, 2016.01], ["2015-09-01", "2015-10-01", "2016-01-01"]),
        (["09.2019", "10.2019", "01.2020"], ["2019-09-01", "2019-10-01", "2020-01-01"]),
        (["2015H1", "2015-S2", "3Q2016"], ["2015-01-01", "2015-07-01", "2016-07-01"]),
    ],
)
def test_a_numbered_period_is_its_first_day(cells, days):
    assert dates(loaders(cells, "period"), name="period") == list(map(datetime.fromisoformat, days))


@pytest.mark.parametrize("cell", ["2021-W53", "2021M13"])
def test_a_period_that_the_year_lacks_is_refused(cell):
    with pytest.raises(DataError, match=f"row 30: '{cell}'"):
        loaders([*(f"2021-W{week:02}" for week in range(1, 31)), cell])


@pytest.mark.parametrize("form", ["%d%m%Y", "%m%d%Y", "%Y%m%d"])
@pytest.mark.parametrize("kind", [str, int])
def test_dates_without_marks_are_found_under_any_header(form, kind):
    cells = [kind(each) for each in spelt(DAYS, form)]
    assert dates(loaders([None, *cells], "sold"), name="sold")[1:] == DAYS
    with pytest.raises(DataError, match="row 30: '31312024'"):
        loaders([*cells, kind(31312024)], "sold")


@pytest.mark.parametrize(
    "cells", [[14012023, 25502000, 19990000, 12345678], [1.2015, 1.2019, 1.1998], [2015.1, 2015.2, 2015.3]]
)
def test_amounts_that_look_like_dates_stay_amounts(cells):
    assert loaders(cells, "sold").cont_names == ["sold"]


def test_the_format_is_saved_so_that_one_row_is_read_as_training_was(tmp_path):
    loaders(spelt(DAYS, "%d/%m/%Y")).save(tmp_path / "saved.json")
    dls = blocks.load(tmp_path / "saved.json")
    for cell in ("01/02/2024", "2024-02-01", date(2024, 2, 1), pd.Timestamp("2024-02-01")):
        assert dates(dls, [cell]) == [datetime(2024, 2, 1)]
    with pytest.raises(DataError, match=r"(?s)row 0: '02/13/2024'.*%d/%m/%Y"):
        dates(dls, ["02/13/2024"])


@pytest.mark.parametrize(
    "cell", ["31/02/2024", "today", "02/25/2024", "2024-03-04", "01/02/2024 13:00 PM", "1/2/24"]
)
def test_a_cell_that_is_no_date_of_its_column_is_refused_by_row(cell):
    cells = [*spelt(DAYS, "%d/%m/%Y"), cell]
    with pytest.raises(DataError, match=f"(?s)1 of 31 rows.*not a date in 'when'.*row 30: '{cell}'"):
        loaders(cells)
    with pytest.warns(blocks.DataWarning):
        assert dates(loaders(cells, on_error="skip")) == DAYS


def test_one_impossible_day_does_not_turn_the_year_to_the_front():
    with pytest.raises(DataError, match="row 30: '31/02/24'"):
        loaders([*spelt(DAYS, "%d/%m/%y"), "31/02/24"])


@pytest.mark.parametrize("gap", [None, "", "NA", pd.NaT, "?"])
def test_a_gap_is_a_gap(gap):
    dls = loaders(
        ["2024-01-01", gap, "2024-01-05"], na_values="?", procs=[Categorify, FillMissing("constant")]
    )
    cat, cont, _ = dls.one_batch()
    assert (cat[1].tolist(), cont[1].tolist()) == ([0, 0, 0], [2024, 2])
    assert dates(dls)[1] is pd.NaT


def test_the_last_second_of_a_day_stays_in_it_over_a_century():
    times = [datetime(year, 12, 31, 23, 59, 59) for year in range(1930, 2030, 7)]
    found = dates(loaders(times))
    assert [each.date() for each in found] == [each.date() for each in times]
    assert max(abs(one - other) for one, other in zip(found, times, strict=True)) < timedelta(minutes=3)


def test_dates_are_found_only_where_no_list_says_otherwise():
    table = pd.DataFrame({"when": DAYS, "when_month": np.arange(30) % 2 + 0.5, "y": 0.5})

    def names(**options):
        return TabularDataLoaders.from_df(table, y_names="y", **options).cat_names

    assert (
        names()
        == names(cont_names="when_month", date_names="when")
        == ["when_month_", "when_day", "when_weekday"]
    )
    assert names(date_names=[]) == names(cat_names=[]) == []


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (DAYS, {"cat_names": "when"}, "Name it in `date_names`"),
        (DAYS, {"date_names": "when", "cont_names": "when"}, "more than once"),
        (DAYS, {"date_format": "dd/mm/yyyy"}, "%d/%m/%Y"),
        (DAYS, {"date_format": "%d-%b"}, "with a year"),
        ([1.5, 2.5], {"date_format": "unix"}, "no feature is a date"),
        ([DAYS[0], None], {"procs": [Categorify]}, "add FillMissing"),
        (["9:30", "10:45"], {}, "times of day"),
        (pd.to_timedelta([1, 2], "D"), {}, "durations"),
    ],
)
def test_mistakes_with_dates_are_refused(cells, options, message):
    with pytest.raises(BlocksError, match=message):
        loaders(cells, **options)


def test_a_split_by_time_holds_out_the_latest_rows_and_keeps_a_time_together():
    table = pd.DataFrame({"when": spelt([DAYS[step] for step in (5, 0, 9, 7, 1, 7, 2, 3, 4, 8)], "%d/%m/%Y")})
    parts = TimeSplitter("when", 0.2, test_pct=0.1)(table)
    assert [part.tolist() for part in parts] == [[0, 1, 4, 6, 7, 8], [3, 5, 9], [2]]
    table.loc[4, "when"] = ""
    with pytest.raises(DataError, match=r"(?s)no time in 'when'.*row 4"):
        TimeSplitter("when")(table)


def test_dates_without_marks_are_found_where_each_has_many_rows():
    cells = np.repeat([int(each) for each in spelt(DAYS, "%Y%m%d")], 1000)
    assert dates(loaders(cells, "sold"), cells[::1000], "sold") == DAYS


def test_ten_digits_are_dates_only_if_they_spell_hours():
    hours = [time.replace(minute=0) for time in TIMES]
    assert dates(loaders([int(each) for each in spelt(hours, "%Y%m%d%H")], "sold"), name="sold") == hours
    assert loaders(1_701_010_800 + 3600 * np.arange(30) ** 2, "sold").cont_names == ["sold"]
