"""The command reads a CSV file as the loaders do."""

import pytest

from blocks.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::blocks.DataWarning")


@pytest.fixture
def check(tmp_path, capsys):
    def check(encoding="utf-8", **files):
        for name, lines in files.items():
            (tmp_path / f"{name}.csv").write_text("\n".join(lines) + "\n", encoding=encoding)
        return main(["check", str(tmp_path)]), capsys.readouterr().out

    return check


def reviews(first):
    return ["text,label", f"{first},a", *(f"visit {row} was fine,{'ab'[row % 2]}" for row in range(20))]


def test_a_cell_may_be_longer_than_the_csv_modules_limit(check):
    status, out = check(train=reviews("x" * 140_000))
    assert (status, "21 rows" in out) == (0, True)


def test_utf_16_needs_no_flag(check):
    status, out = check("utf-16", train=reviews("a café"))
    assert (status, "21 rows" in out) == (0, True)


def test_the_decimal_commas_of_training_hold_for_the_other_files(check):
    rows = [f"{row},5;{'ab'[row % 2]}" for row in range(20)]
    assert check(train=["area;label", *rows], test=["area;label", "1,250;a", "2;b"])[0] == 0


def test_a_target_that_may_be_classes_or_amounts_is_declared_in_the_code(check):
    status, out = check(train=["price,stars", *(f"{row}.5,{1 + row % 5}" for row in range(50))])
    assert (status, "y_block=CategoryBlock" in out) == (0, True)


def test_a_table_with_dates_still_leaves_its_ids_out(check):
    rows = [f"k{row},{row + 1}-May-24,{'xyz'[row % 3]},{row}.5,{'ab'[row % 2]}" for row in range(25)]
    status, out = check(train=["id,day,shop,price,label", *rows])
    assert (status, "Column day" in out, "Column id" in out) == (0, True, False)


def test_tagged_words_that_nothing_parts_into_sentences_are_no_features(check):
    status, out = check(train=["Word,Tag", *(f"w{row},{'B-LOC' if row % 5 else 'O'}" for row in range(60))])
    assert (status, "sentence" in out) == (1, True)


def test_a_row_of_totals_that_is_left_out_is_mentioned(check):
    status, out = check(
        train=["shop,sold,label", *(f"s{row % 3},{row},{row % 2}" for row in range(20)), "Total,190,10"]
    )
    assert (status, "totals on line 22" in " ".join(out.split())) == (0, True)
