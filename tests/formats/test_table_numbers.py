"""Decimal marks, dates and rows of totals in CSV files."""

import re

import pandas as pd
import pytest

from blocks import DataError, DataWarning, TextDataLoaders
from blocks.formats.csv import read_csv
from blocks.sources.cells import DATE

# The sums are 78 and 60, and the means 6.5 and 5.
SALES = "town,units,takings\n" + "".join(f"{'ABC'[n % 3]}ton,{n},{4.5 + n % 2}\n" for n in range(1, 13))


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return read_csv(tmp_path / "table.csv", **{"decimal": None, "header": 0} | options)

    return read


def doubted(frame):
    return list(frame.attrs["origin"].ragged)


@pytest.mark.parametrize(
    "rows",
    [
        "Total,78,60.0",
        "Summe,78,60",
        "Grand Total:,,60",
        "Average,6.5,5.0",
        "合计,78,60",
        "Sum,78,60\n\nMean,6.5,5\nMax,12,5.5",
    ],
)
def test_a_row_that_sums_up_the_others_is_left_out(read, rows):
    frame = read(f"{SALES}{rows}\n")
    assert (list(frame.index), doubted(frame)) == (list(range(2, 14)), [])


def test_totals_with_decimal_commas_are_left_out(read):
    assert len(read(f"{SALES}Summe,78,60.0\n".replace(",", ";").replace(".", ","))) == 12


@pytest.mark.parametrize("row", ["Total,500,900", "Average,6,4.7", ",78,60", "Yhteensä,78,60", "Total,,3"])
def test_a_row_that_only_seems_a_total_is_refused_by_line(read, row):
    frame = read(f"{SALES}{row}\n")
    assert (doubted(frame), "line 14" in str(frame.attrs["origin"].complaint)) == ([14], True)


def test_subtotals_are_refused_by_line(read):
    text = "town,units\nA,1\nA,2\nA Total,3\nB,4\nB,6\nB Total,10\nGrand Total,13\n"
    assert doubted(read(text)) == [4, 7, 8]


def test_a_doubted_total_may_be_skipped(tmp_path, read):
    read("text,label\n" + "".join(f"visit number {n},{n % 2}\n" for n in range(12)) + "Total,99\n")
    with pytest.raises(DataError, match=r"(?s)line 14.*on_error"):
        TextDataLoaders.from_csv(tmp_path / "table.csv")
    with pytest.warns(DataWarning, match="Skipped 1"):
        assert list(TextDataLoaders.from_csv(tmp_path / "table.csv", on_error="skip", valid_pct=0).vocab) == [
            0,
            1,
        ]


@pytest.mark.parametrize(
    "text",
    [
        SALES + "Total,7,4.5\n",
        SALES + "Total Recall,90,4.5\n",
        SALES + "Max,7,4.5\n",
        SALES + "Aton,78,4.5\n",
        "text,stars\nvery good,5\nvery bad,1\nnot bad,3\nAverage,3\n",
        "grade,mark\ngood,5\naverage,3\nbad,1\naverage,3\n",
        "n,y\n1,a\n2,b\n3,a\n",
    ],
)
def test_a_sample_that_is_called_like_a_total_is_kept(read, text):
    frame = read(text)
    assert (len(frame), doubted(frame)) == (text.count("\n") - 1, [])


@pytest.mark.parametrize(
    ("text", "rows", "mark"),
    [
        ("a;b\n1,5;x, y\n2;1,5 m\n", [["1.5", "x, y"], ["2", "1,5 m"]], ","),
        ("a;b\n0,5;12.500\n1.234,25;800\n", [["0.5", "12500"], ["1234.25", "800"]], ","),
        ("a;b\n0.5;12.500\n2;800\n", [["0.5", "12.500"], ["2", "800"]], "."),
        ("a;b\nx;1,2\ny;1,2,3\n", [["x", "1,2"], ["y", "1,2,3"]], None),
        ("a;b\n1.5.2024;3\n2.5.2024;4\n", [["1.5.2024", "3"], ["2.5.2024", "4"]], None),
        ("a,b\n1.250,1.125\n2.000,3\n", [["1.250", "1.125"], ["2.000", "3"]], "."),
    ],
)
def test_the_decimal_mark_follows_from_the_numbers(read, text, rows, mark):
    frame = read(text)
    assert (frame.to_numpy().tolist(), dict(frame.attrs["origin"].options)["decimal"]) == (rows, mark)


@pytest.mark.parametrize("mark", [";", "\t", ","])
def test_a_point_that_may_group_thousands_is_asked_about(read, mark):
    text = "miles,seats\n950,2\n12.500,4\n".replace(",", mark)
    with pytest.raises(
        DataError, match=r"""(?s)line 3: '12.500'.*12.5, pass decimal="\.".*12500, pass decimal=","""
    ):
        read(text)
    assert [read(text, decimal=each)["miles"].iloc[1] for each in ".,"] == ["12.500", "12500"]


def test_dates_are_known_however_a_spreadsheet_spells_them():
    dates = ["15-May-24", "3 Sept. 2024", "May 15, 2024", "May-24", "15-May", "2024-05", "15. März 2024"]
    dates += ["Wed, 15 May 2024 10:00", "Mon Apr 06 22:19:45 PDT 2009", "15MAY2024", "2024-05-15T10:00"]
    others = ["May", "12 Main 34", "10-20", "1.5", "2024", "Mayo clinic", "A-15-24"]
    expected = [True] * len(dates) + [False] * len(others)
    assert [re.fullmatch(DATE, cell) is not None for cell in dates + others] == expected
    assert pd.Series(dates + others).str.fullmatch(DATE).tolist() == expected


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        (SALES.replace("takings\n", "takings\nTotal,78,60\n"), [2]),
        (SALES + "TOTAL:,78,60\nSource: the tills,,\n", [14]),
        (SALES + "Summe,78,60\n" + SALES, [14]),
        (SALES + "Total,7,5.5\n" + SALES, []),
    ],
)
def test_a_total_that_is_not_the_last_row_is_doubted_if_it_adds_up(read, text, lines):
    assert doubted(read(text)) == lines


def test_a_date_and_time_without_separators_is_a_date():
    assert re.fullmatch(DATE, "20141013T000000") and not re.fullmatch(DATE, "20141013")
