"""A table that is streamed gives what the same table gives from memory."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch

import blocks
from blocks import CollabDataLoaders, DataError, FillMissing, SeriesDataLoaders, TabularDataLoaders
from blocks.formats.table_files import ParquetShard
from blocks.sources import stored

ROWS = 600
OPTIONS = {"shuffle": False, "device": "cpu", "bs": 128}


@pytest.fixture(autouse=True)
def streaming(monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_LOADED", 0)
    monkeypatch.setattr("blocks.sources.chunked._ROWS_PER_PIECE", 100)


@pytest.fixture
def table():
    draw, rows = np.random.default_rng(0), np.arange(ROWS)
    return pd.DataFrame(
        {
            "id": rows,
            "token": [f"t{row:x}z" for row in rows],
            "town": np.where(rows < 500, draw.choice(["Rome", "Oslo", "", "Rome"], ROWS), "Lima"),
            "user": [f"u{each}" for each in draw.integers(400, size=ROWS)],
            "size": pd.Categorical(draw.choice(["S", "M", "L"], ROWS), ["S", "M", "L"], ordered=True),
            "age": np.where(rows % 7, draw.normal(40, 9, ROWS), np.nan),
            "visits": draw.integers(9, size=ROWS),
            # Only the later pieces show that the day is first.
            "joined": [f"{1 + row // 25}/{1 + row % 12}/2023" for row in rows],
            "seen": pd.Timestamp("2024-01-01", tz="Asia/Tokyo") + pd.to_timedelta(rows, "h"),
            "bought": draw.choice(["yes", "no"], ROWS),
        }
    )


@pytest.fixture
def stored_as(tmp_path):
    def write(table):
        table.to_parquet(file := tmp_path / "table.parquet", row_group_size=100)
        return file

    return write


def whole(loader):
    return [torch.cat(member) for member in zip(*loader, strict=True)]


def are_same(one, other):
    return all(map(torch.equal, whole(one), whole(other)))


def test_the_batches_are_those_of_the_frame(table, stored_as):
    file = stored_as(table)
    streamed, held = (
        make(source, y_names="bought", **OPTIONS)
        for make, source in ((TabularDataLoaders.from_table, file), (TabularDataLoaders.from_df, table))
    )
    assert streamed.train_ds._dataset.needs_workers
    assert streamed.classes == held.classes and "user" in held.classes and "token" not in held.classes
    assert are_same(streamed.train, held.train) and are_same(streamed.valid, held.valid)
    assert are_same(streamed.test_dl(file), held.test_dl(table))
    assert are_same(pickle.loads(pickle.dumps(streamed.valid)), held.valid)


@pytest.mark.parametrize("worker_type", ["thread", "process"])
def test_a_shuffled_epoch_has_each_row_once_with_its_own_target(table, stored_as, worker_type):
    file = stored_as(table.assign(half=table.id / 2))
    options = {"cont_names": "id", "y_names": "half", "procs": [], "valid_pct": 0, "drop_last": False}
    _, ids, halves = whole(
        TabularDataLoaders.from_table(file, **options, num_workers=2, worker_type=worker_type).train
    )
    assert sorted(ids[:, 0].tolist()) == list(range(ROWS)) != ids[:, 0].tolist()
    assert torch.equal(ids[:, 0], 2 * halves)


def test_a_hugging_face_data_set_is_read_by_rows(table):
    import datasets

    pair = (
        TabularDataLoaders.from_df(each, y_names="bought", **OPTIONS)
        for each in (datasets.Dataset.from_pandas(table.drop(columns="size")), table.drop(columns="size"))
    )
    assert are_same(*(dls.valid for dls in pair))


def test_ratings_and_series_too(table, stored_as):
    file = stored_as(table)
    for factory, arguments in (
        (CollabDataLoaders, {"user_name": "user", "item_name": "token", "rating_name": "visits"}),
        (SeriesDataLoaders, {"time_col": "seen", "y_names": "visits", "lookback": 5}),
    ):
        assert are_same(*(factory.from_table(each, **arguments, **OPTIONS).valid for each in (file, table)))


def test_fitting_is_one_pass_over_the_columns_that_are_named(table, stored_as, monkeypatch):
    reads, read = [], ParquetShard.read
    monkeypatch.setattr(
        ParquetShard,
        "read",
        lambda self, chunk, names: reads.extend((chunk, name) for name in names) or read(self, chunk, names),
    )
    TabularDataLoaders.from_table(stored_as(table), cat_names="town", cont_names="age", y_names="visits")
    # The first chunk also shows how large the columns are.
    assert sorted(name for chunk, name in reads if chunk == 3) == ["age", "town", "visits"]


def test_bad_rows_of_every_piece_are_refused_together_or_skipped(table, stored_as):
    table.loc[[3, 450], "age"] = np.inf
    file = stored_as(table)
    with pytest.raises(DataError, match=r"(?s)2 of 600 rows.* are infinite in 'age'.*row 3\b.*row 450\b"):
        TabularDataLoaders.from_table(file, y_names="bought")
    with pytest.warns(blocks.DataWarning):
        pair = [
            TabularDataLoaders.from_table(each, y_names="bought", on_error="skip", **OPTIONS)
            for each in (file, table)
        ]
    assert [each.index for each in pair[0].skipped] == [3, 450]
    assert are_same(pair[0].train, pair[1].train)


def test_gaps_that_nothing_fills_and_marks_in_the_target_are_refused_while_building(table, stored_as):
    with pytest.raises(DataError, match="86 of 600 rows.* have a gap in 'age'"):
        TabularDataLoaders.from_table(stored_as(table), cont_names="age", y_names="bought", procs=[])
    table.loc[250, "bought"] = "?"
    with pytest.raises(DataError, match="1 of 600 rows.* no label"):
        TabularDataLoaders.from_table(stored_as(table), cont_names="age", y_names="bought", na_values="?")


def test_check_reads_a_streamed_table(table, stored_as):
    block = blocks.DataBlock(
        (blocks.TabularBlock(exclude="bought"), blocks.CategoryBlock), get_y=blocks.ColReader("bought")
    )
    assert str(block.check(blocks.read_table(stored_as(table)))) == str(block.check(table))


def test_a_column_that_is_blank_where_it_is_sampled_is_told_by_its_other_rows(table, stored_as):
    table = table[["visits", "bought"]].assign(
        closed=table.seen.dt.strftime("%Y-%m-%d").where(table.index >= 300),
        paid=table.age.astype(str).where(table.index >= 300),
    )
    dls = TabularDataLoaders.from_table(stored_as(table), y_names="bought", **OPTIONS)
    assert dls.cont_names == ["visits", "paid", "closed_year", "closed_elapsed"]


@pytest.mark.parametrize("rows", [70_000, 70_001])
@pytest.mark.parametrize(
    "column",
    [
        lambda numbers: numbers,
        lambda numbers: np.where(numbers > 1, np.nan, numbers),
        lambda numbers: numbers.round(),
        lambda numbers: np.arange(len(numbers)) % 2.0,
        # Every third row is what a regular sample sees.
        lambda numbers: numbers + 100 * (np.arange(len(numbers)) % 3 == 0),
    ],
)
def test_a_long_column_is_filled_with_its_exact_median(column, rows):
    numbers = column(np.random.default_rng(0).standard_normal(rows))
    dls = TabularDataLoaders.from_df(
        pd.DataFrame({"x": numbers}), cont_names="x", procs=FillMissing, valid_pct=0
    )
    assert dls.test_dl([{"x": None}]).one_batch()[1].item() == np.float32(np.nanmedian(numbers))


def test_a_long_row_group_keeps_each_row_with_its_target(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "MOST_BYTES_LOADED", 1)
    rows = np.arange(70_000.0)
    pd.DataFrame({"kind": np.where(rows < 66_000, "early", "late"), "x": rows, "y": rows}).to_parquet(
        tmp_path / "long.parquet"
    )
    dls = TabularDataLoaders.from_table(
        tmp_path / "long.parquet",
        cat_names="kind",
        cont_names="x",
        y_names="y",
        procs=blocks.Categorify,
        valid_pct=0,
        bs=5000,
    )
    cat, cont, y = dls.one_batch()
    assert torch.equal(cont[:, 0], y) and torch.equal(cat[:, 0], 1 + (y >= 66_000))


@pytest.mark.parametrize("mark", [None, "is_valid"])
def test_a_column_that_marks_the_splits_is_no_feature(mark, table, stored_as, tmp_path):
    table = table[["age", "visits", "bought"]]
    if mark:
        source = stored_as(table.assign(**{mark: table.index // 100 == 1}))
    else:
        table[500:].to_parquet(valid := tmp_path / "later.parquet")
        source = {"train": stored_as(table[:500]), "valid": valid}
    dls = TabularDataLoaders.from_table(source, y_names="bought", **OPTIONS)
    assert (dls.cat_names, dls.cont_names, len(dls.valid_ds)) == (["age_na"], ["age", "visits"], 100)


def test_columns_are_told_by_more_than_the_first_rows(stored_as):
    rows = np.arange(ROWS)
    table = pd.DataFrame(
        {
            "postcode": [f"{(900 if row < 300 else 10) + row % 3:03}" for row in rows],
            "sold": [str(0 if row < 300 else row / 8) for row in rows],
        }
    )
    dls = TabularDataLoaders.from_table(stored_as(table), y_names="sold", valid_pct=0, **OPTIONS)
    assert (dls.cat_names, dls.cardinalities) == (["postcode"], [7])
    assert whole(dls.train)[-1].flatten().tolist() == table.sold.astype(float).tolist()
