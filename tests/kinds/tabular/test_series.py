import csv
import json
import pickle
from datetime import date, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
import torch

import blocks
from blocks import BlocksError, DataError, GroupSplitter, RandomSplitter, SeriesDataLoaders

IN_ORDER = {"shuffle": False, "device": "cpu"}


def shops(days=20):
    """`sold` is 100 times the shop's number, plus the day's."""
    return pd.DataFrame(
        [
            {"shop": shop, "day": f"2024-01-{day:02}", "sold": 100.0 * number + day, "price": day % 3 + 0.5}
            for number, shop in enumerate(("east", "west"), 1)
            for day in range(1, days + 1)
        ]
    )


def loaders(table, **options):
    declared = {"time_col": "day", "y_names": "sold", "lookback": 3, "horizon": 2, "id_col": "shop"}
    return SeriesDataLoaders.from_table(table, **declared | IN_ORDER | options)


def lone(times, **options):
    table = pd.DataFrame({"day": times, "sold": np.arange(len(times), dtype=float)})
    return loaders(table, **{"id_col": None, "valid_pct": 0} | options), table


def whole(loader):
    return [torch.cat(member) for member in zip(*loader, strict=True)]


def windows(dls, loader):
    return [past["sold"] + future["sold"] for batch in loader for past, future in dls.decode_batch(batch)]


def runs(*starts):
    return [list(range(start, start + 5)) for start in starts]


def test_the_split_is_by_time_and_validation_looks_back_into_training():
    dls = loaders(shops())
    assert windows(dls, dls.train) == runs(*range(101, 113), *range(201, 213))
    assert windows(dls, dls.valid) == runs(114, 115, 116, 214, 215, 216)


def test_the_past_is_normalised_by_training_alone_and_the_future_is_not():
    table = shops()
    x, y = loaders(table, cont_names="price").valid.one_batch()
    known = table[table.day <= "2024-01-16"][["sold", "price"]]
    expected = (table[["sold", "price"]].iloc[13:16] - known.mean()) / known.std(ddof=0)
    assert (x.dtype, x.shape, y.dtype, y[0].tolist()) == (
        torch.float32,
        (6, 3, 2),
        torch.float32,
        [[117], [118]],
    )
    assert np.allclose(x[0], expected, atol=1e-6)


def test_no_validation_value_reaches_training():
    table = shops()
    changed = table.assign(sold=table.sold.where(table.day <= "2024-01-16", 1e6))
    assert all(map(torch.equal, whole(loaders(table).train), whole(loaders(changed).train)))


def test_rows_may_come_in_any_order():
    one, other = (loaders(each, shuffle=True, seed=1, bs=4) for each in (shops(), shops().sample(frac=1)))
    for split in (0, 1):
        assert all(map(torch.equal, whole(one[split]), whole(other[split])))


@pytest.mark.parametrize("lose", [lambda t: t.drop(5), lambda t: t.assign(sold=t.sold.mask(t.index == 5))])
def test_no_window_crosses_a_missing_step(lose):
    dls = loaders(lose(shops(11)), valid_pct=0)
    assert windows(dls, dls.train) == runs(101, 107, *range(201, 208))


def test_a_third_split_is_the_latest():
    dls = loaders(shops(), valid_pct=0.1, test_pct=0.1)
    assert (windows(dls, dls.valid), windows(dls, dls.test)) == (runs(114, 214), runs(116, 216))


def test_splits_that_the_table_marks_or_that_take_whole_series_are_followed():
    table = shops()
    dls = loaders({"train": table[table.day < "2024-01-19"], "valid": table[table.day >= "2024-01-19"]})
    assert windows(dls, dls.valid) == runs(116, 216)
    assert len(loaders(table, splitter=GroupSplitter("shop", 0.5)).valid_ds) == 16


def test_test_dl_gives_the_latest_windows_and_forecasts_have_their_times(tmp_path):
    loaders(shops(), y_names=["sold", "price"]).save(tmp_path / "saved.json")
    dls, table = blocks.load(tmp_path / "saved.json"), shops(31).drop(61)
    loader = dls.test_dl(table.iloc[::-1])
    assert [past["sold"] for (past,) in dls.decode_batch(loader.one_batch())] == [
        [228, 229, 230],
        [129, 130, 131],
    ]
    assert loader.items.shop.tolist() == ["west", "east"]
    days = [datetime(2024, 1, 31), datetime(2024, 2, 1), datetime(2024, 2, 2)]
    assert loader.decode_preds(torch.arange(8.0).view(2, 2, 2)) == [
        {"shop": "west", "day": days[:2], "sold": [0, 2], "price": [1, 3]},
        {"shop": "east", "day": days[1:], "sold": [4, 6], "price": [5, 7]},
    ]


def test_labelled_windows_decode_with_the_times_of_their_targets():
    dls = loaders(shops())
    for loader in (dls.valid, dls.test_dl(shops().iloc[13:20], with_labels=True)):
        first = loader.decode_preds(whole(loader)[1].flatten(1))[0]
        assert first == {
            "shop": "east",
            "day": [datetime(2024, 1, 17), datetime(2024, 1, 18)],
            "sold": [117, 118],
        }
    with pytest.raises(DataError, match="by step and then by target"):
        loaders(shops(), y_names=["sold", "price"], horizon=3).valid.decode_preds(torch.zeros(4, 2, 3))


@pytest.mark.parametrize(
    "times",
    [
        *(
            pd.date_range("2023-10-01", periods=31, freq=freq)
            for freq in ("15min", "W", "B", "MS", "ME", "QE", "YS", "BMS", "BME", "BQE", "4W", "30D")
        ),
        *(
            pd.date_range("2020-01-01", periods=31, freq=freq)
            for freq in (
                "WOM-3FRI",
                "WOM-1MON",
                "WOM-4THU",
                pd.offsets.LastWeekOfMonth(weekday=4),
                "3WOM-3FRI",
                "13W",
            )
        ),
        *(
            pd.bdate_range("2023-10-01", periods=31, freq="C", weekmask=days)
            for days in ("1111001", "1111110")
        ),
        pd.DatetimeIndex([pd.Timestamp("2020-10-30") + pd.DateOffset(months=each) for each in range(31)]),
        pd.date_range(end="2024-04-01 06:00", periods=31, freq="6h").tz_localize("Europe/Berlin"),
        pd.date_range(end="2024-04-01 07:00", periods=31, freq="6h", tz="Europe/Berlin"),
        *(pd.date_range(end="2023-10-30", periods=31, freq=freq, tz="Europe/Berlin") for freq in ("h", "D")),
        pd.date_range("2020-01-01", periods=31, freq="MS") + pd.Timedelta(days=14),
        pd.date_range("2020-01-01", periods=31, freq="BMS") + pd.offsets.BDay(4),
        np.arange(1990, 2021),
        np.arange(31) / 4,
    ],
    ids=lambda times: str(getattr(times, "freqstr", "")),
)
def test_the_step_is_found_and_forecasts_go_on_by_it(times):
    dls, table = lone(times[:-2])
    assert len(dls.train_ds) == 25
    assert dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]["day"] == list(times[-2:])


@pytest.mark.parametrize(
    "form", ["%Y%m%d", "%d%m%Y", "%d%m%y", "%Y%m%d%H", "%Y%m%d%H%M%S", "%d/%m/%Y", "%b %d %Y"]
)
def test_days_follow_each_other_over_the_end_of_a_month(form):
    days = pd.date_range("2024-01-25", periods=14).strftime(form)
    assert len(lone(days.astype(int) if form == "%Y%m%d" else days)[0].train_ds) == 10


@pytest.mark.parametrize("freq", ["h", "B", "MS"])
def test_text_with_offsets_goes_by_the_clocks_that_it_was_written_by(freq):
    times = pd.date_range(end="2024-11-01", periods=200, freq=freq, tz="Europe/Berlin")
    dls, table = lone(times[:-2].astype(str))
    assert len(dls.train_ds) == 194
    assert dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]["day"] == list(times[-2:])


def test_trading_days_are_taken_as_they_come_or_by_their_calendar(tmp_path):
    step = pd.offsets.CustomBusinessDay(holidays=pd.bdate_range("2024-01-01", periods=300)[7::10])
    days = pd.date_range("2024-01-01", periods=189, freq=step)
    with pytest.warns(blocks.DataWarning, match='140 of 180 windows.*freq="rows"'):
        lone(days[:-2], lookback=6)
    for freq, times in (("rows", [pd.NaT] * 2), (step, list(days[-2:]))):
        dls, table = lone(days[:-2], freq=freq)
        assert windows(dls, dls.train) == runs(*range(183))
        dls.save(tmp_path / "saved.json")
        dls = blocks.load(tmp_path / "saved.json")
        assert dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]["day"] == times
        ahead = pd.concat([table, pd.DataFrame({"day": days[-2:]})])
        assert dls.test_dl(ahead).decode_preds(torch.zeros(1, 2))[0]["day"] == list(days[-2:])


def test_rows_as_they_come_are_still_split_by_their_times():
    dls = loaders(shops().drop([*range(10), 25]), freq="rows")
    assert [each[-2:] for each in windows(dls, dls.valid)] == [
        [118, 119],
        [119, 120],
        [218, 219],
        [219, 220],
    ]


def test_third_fridays_go_on_after_one_that_a_holiday_moved():
    days = [*pd.date_range("2020-01-01", "2022-03-31", freq="WOM-3FRI"), pd.Timestamp("2022-04-14")]
    dls, table = lone(days)
    forecast = dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]
    assert forecast["day"] == [datetime(2022, 5, 20), datetime(2022, 6, 17)]


@pytest.mark.parametrize("freq", ["h", "B", "MS"])
def test_a_series_that_was_trained_in_winter_goes_on_in_summer(freq):
    dls, _ = lone(
        pd.date_range("2023-11-01", periods=5 if freq == "MS" else 40, freq=freq, tz="CET").astype(str)
    )
    times = pd.date_range(end="2024-07-01", periods=8, freq=freq, tz="CET")
    table = pd.DataFrame({"day": times[:-2].astype(str), "sold": 1.0})
    forecast = dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]
    assert list(map(str, forecast["day"])) == list(map(str, times[-2:]))


def test_the_latest_window_is_never_an_older_one():
    table = shops()
    with pytest.raises(DataError, match="does not end in 3 steps"):
        loaders(table, cont_names="price").test_dl(table.assign(price=table.price.mask(table.index == 19)))


def test_an_hour_that_comes_twice_is_put_down_to_the_clocks():
    with pytest.raises(DataError, match="clocks went back"):
        lone(pd.date_range("2024-10-27", periods=9, freq="h", tz="Europe/Berlin").tz_localize(None))


@pytest.mark.parametrize("index", ["day", ["shop", "day"]])
def test_times_and_ids_may_be_the_index(index):
    table = shops().set_index(index)
    dls = loaders(table)
    assert windows(dls, dls.valid) == runs(114, 115, 116, 214, 215, 216)
    assert dls.test_dl(table).decode_preds(torch.zeros(2, 2))[1]["day"][0] == datetime(2024, 1, 21)
    with pytest.raises(DataError, match="time_col='day'"):
        dls.test_dl(shops().drop(columns="day"))


@pytest.mark.parametrize(
    ("form", "kind"), [("%m.%Y", str), ("%m.%Y", float), ("%Y.%m", float), ("%YM%m", str)]
)
def test_months_that_look_like_numbers_are_in_their_order(form, kind):
    dls, table = lone(list(map(kind, pd.date_range("2018-11", periods=24, freq="MS").strftime(form))))
    assert windows(dls, dls.train) == runs(*range(20))
    assert dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]["day"][0] == datetime(2020, 11, 1)


def test_steps_that_could_be_months_of_2000_stay_numbers():
    dls, table = lone(np.arange(1, 9) + 0.2)
    assert dls.test_dl(table).decode_preds(torch.zeros(1, 2))[0]["day"] == pytest.approx([9.2, 10.2])


def test_freq_states_the_step():
    days = pd.date_range("2024-01-01", periods=20, freq="B")
    assert len(lone(days, freq="D")[0].train_ds) == 4


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: pd.concat([t, t.iloc[[4]]]), {}, r"(?s)2 of 41 rows share their time.*row 4:.*row 40:"),
        (lambda t: t, {"id_col": None}, "`id_col`"),
        (lambda t: t.replace({"2024-01-05": "2024-01-04 12:00"}), {}, "less than a step of 1 day"),
        (lambda t: t.replace({"2024-01-05": "soon"}), {}, "not a date"),
        (lambda t: t.replace({"2024-01-05": None}), {}, "nothing in 'day'"),
        (lambda t: t.replace({105: np.inf}), {}, "infinite"),
        (lambda t: t, {"lookback": 15}, "train split.*no window.*longest run here has 20"),
        (lambda t: t, {"horizon": 5}, "valid split.*no window"),
        (lambda t: t, {"splitter": RandomSplitter()}, "later in the same series"),
        (lambda t: t, {"cont_names": "sold"}, "twice"),
        (lambda t: t, {"time_col": ["day", "price"]}, "one column"),
        (lambda t: t, {"freq": "B"}, "of a day off"),
        (lambda t: t, {"lookback": 0}, "lookback"),
        (lambda t: t, {"freq": 2}, "as the times are dates"),
        (lambda t: t, {"freq": "often"}, "`freq`"),
        *((lambda t: t, {"freq": freq}, '"rows" for working hours') for freq in ("bh", "SMS", "SME")),
        (lambda t: t, {"valid_pct": 0.5, "test_pct": 0.5}, "no rows for training"),
        (lambda t: t, {"look_back": 3}, "lookback"),
    ],
)
def test_mistakes_are_refused(change, options, message):
    with pytest.raises(BlocksError, match=message):
        loaders(change(shops()), **options)


def test_a_series_without_a_latest_window_is_refused_or_skipped():
    dls, table = loaders(shops()), shops().drop(18)
    with pytest.raises(DataError, match="does not end in 3 steps of 1 day"):
        dls.test_dl(table)
    with pytest.warns(blocks.DataWarning):
        assert dls.test_dl(table, on_error="skip").items.shop.tolist() == ["west"]


def test_a_row_that_is_skipped_is_a_missing_step():
    with pytest.warns(blocks.DataWarning):
        dls = loaders(
            shops(11).astype({"sold": object}).replace({106: "closed"}), valid_pct=0, on_error="skip"
        )
    assert windows(dls, dls.train)[:2] == runs(101, 107)


def test_memory_does_not_grow_with_the_lookback():
    short, long = (len(pickle.dumps(lone(np.arange(2000), lookback=each)[0].train)) for each in (2, 500))
    assert long <= short


def test_an_epoch_resumes():
    first, second = (loaders(shops(), shuffle=True, seed=0, bs=4).train for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    assert all(map(torch.equal, whole(batches), whole(second)))


def test_show_batch_plots_the_past_and_the_future():
    [axes] = loaders(shops()).show_batch(max_n=1, show=False).axes
    past, _, future = (line.get_xydata().tolist() for line in axes.lines)
    assert (past, future) == ([[-2, 101], [-1, 102], [0, 103]], [[1, 104], [2, 105]])


def test_the_temperatures_give_the_windows_of_a_plain_loop_and_can_be_forecast(data):
    file, lookback = data / "temperatures" / "daily_min.csv", 14
    with file.open() as text:
        known = {date.fromisoformat(row["Date"]): float(row["Temp"]) for row in csv.DictReader(text)}
    cut = sorted(known)[-730]
    taught = np.array([value for day, value in known.items() if day < cut])
    expected = [], []
    for day in known:
        days = [day - timedelta(days=back) for back in range(lookback, -1, -1)]
        if all(each in known for each in days):
            expected[day >= cut].append([known[each] for each in days])
    dls = SeriesDataLoaders.from_table(file, "Date", "Temp", lookback, **IN_ORDER)
    (x, y), (later_x, later_y) = splits = [[each[..., 0] for each in whole(loader)] for loader in dls]
    assert len(x) + len(later_x) == 3650 - 3 * lookback
    for (past, future), own in zip(splits, map(np.array, expected), strict=True):
        assert np.allclose(past, (own[:, :-1] - taught.mean()) / taught.std(), atol=1e-5)
        assert np.allclose(future, own[:, -1:])

    def with_bias(inputs):
        return torch.nn.functional.pad(inputs, (0, 1), value=1)

    forecast = with_bias(later_x) @ torch.linalg.lstsq(with_bias(x), y).solution
    today = later_x[:, -1:] * taught.std() + taught.mean()
    assert (forecast - later_y).square().mean() < 0.9 * (today - later_y).square().mean()


def test_check_tells_the_step_and_where_steps_are_missing():
    from blocks.factories.base import declaration_of

    block, table = declaration_of(SeriesDataLoaders.from_df, shops().drop(5), "day", "sold", 3, id_col="shop")
    report = json.loads(block.check(table).to_json())
    assert report["sections"][0]["facts"]["Column day"] == "2024-01-01 to 2024-01-20, in steps of 1 day"
    assert [each["cases"] for each in report["findings"]] == [
        ["series 'east': between 2024-01-05 and 2024-01-07"]
    ]


@pytest.mark.parametrize(("last", "following"), [("2023-12-25", "2024-01-01"), ("2020-12-21", "2020-12-28")])
def test_week_numbers_follow_the_calendar(last, following):
    weeks = pd.date_range(end=last, periods=120, freq="7D").strftime("%G%V").astype(int)
    table = pd.DataFrame({"week": weeks, "sold": np.arange(120.0)})
    dls = SeriesDataLoaders.from_table(table, time_col="week", y_names="sold", lookback=4, valid_pct=0)
    assert len(dls.train_ds) == 116
    [forecast] = dls.test_dl(table).decode_preds([torch.zeros(1, 1, 1)])
    assert forecast["week"][0] == pd.Timestamp(following)
