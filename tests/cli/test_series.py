import pandas as pd
import pytest

from tests.reports import cases, command, facts, run_code


@pytest.fixture
def sales(tmp_path):
    days = pd.date_range("2024-01-01", periods=40)
    pd.DataFrame({"day": days, "sold": days.day * 1.5}).to_csv(file := tmp_path / "sales.csv", index=False)
    return file


def test_a_table_with_dates_says_so_and_offers_a_split_by_time(sales, capsys):
    status, report = command(capsys, sales, "--label-col", "sold")
    assert (status, facts(report)["Column day"]) == (0, "dates from 2024-01-01 to 2024-02-09")
    assert "'day'" in cases(report, "note", "not split by time")
    assert all(
        each in report["findings"][0]["fix"] for each in ("TimeSplitter('day')", "--time-col", "--lookback")
    )
    status, report = command(capsys, sales, "--label-col", "sold", "--time-col", "day")
    assert (report["findings"], run_code(report)["dls"].valid.indices) == ([], list(range(32, 40)))


def test_dates_in_doubt_name_the_option_that_settles_them(tmp_path, capsys):
    rows = (f"{1 + row % 12}/{1 + row % 5}/2024,{'ab'[row % 2]}\n" for row in range(30))
    (file := tmp_path / "visits.csv").write_text("".join(["day,label\n", *rows]))
    status, report = command(capsys, file)
    assert (status, "--date-format" in report["findings"][0]["fix"]) == (1, True)
    status, report = command(capsys, file, "--date-format", "%m/%d/%Y")
    assert (status, facts(report)["Column day"]) == (0, "dates from 2024-01-01 to 2024-12-04")


def test_a_lookback_makes_a_table_a_series(sales, capsys):
    status, report = command(capsys, sales, "--lookback", 7, "--horizon", 2)
    assert (status, facts(report)["Windows"]) == (0, "train 24, valid 7")
    assert run_code(report)["dls"].valid.one_batch()[0].shape == (7, 7, 1)


def test_ratings_are_known_by_their_headers(data, capsys):
    status, report = command(capsys, data / "movielens")
    table = pd.read_csv(data / "movielens" / "ratings.csv")
    assert (status, report["title"].endswith("ratings")) == (0, True)
    assert facts(report)["Column userId"].startswith(f"{table.userId.nunique()} ids")
    assert run_code(report)["dls"].one_batch()[0].shape == (64, 2)


def test_series_and_ratings_may_be_in_text_files_of_other_names(sales, tmp_path, capsys):
    status, report = command(capsys, sales.rename(tmp_path / "sales.txt"), "--lookback", 7, "--horizon", 2)
    assert (status, len(run_code(report)["dls"].valid_ds)) == (0, 7)
    rows = (f"{1 + row % 5}::{1 + row % 7}::{1 + row % 3}::{978300760 + row}\n" for row in range(70))
    (file := tmp_path / "ratings.dat").write_text("".join(rows))
    status, report = command(capsys, file, "--format", "ratings")
    assert (status, run_code(report)["dls"].cardinalities) == (0, [6, 8])


def test_skipping_is_not_offered_where_every_row_is_refused(sales, capsys):
    pd.concat([pd.read_csv(sales).assign(sold=shop) for shop in (1.5, 2.5)]).to_csv(sales, index=False)
    status, report = command(capsys, sales, "--lookback", 4)
    assert (status, "on_error" in str([report["code"], report["findings"]])) == (1, False)
