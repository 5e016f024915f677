"""New values against the levels of training, when the two were read in different ways."""

import pandas as pd
import pytest

from blocks import DataError, TabularDataLoaders, TextDataLoaders

OPTIONS = {"y_names": "y", "cat_names": ["c"], "cont_names": [], "valid_pct": 0}


def saved(tmp_path, levels, name="table.csv"):
    (tmp_path / name).write_text("c,y\n" + "".join(f"{level},u\n" for level in levels))
    return tmp_path / name


def ids(loader):
    return loader.one_batch()[0].flatten().tolist()


@pytest.mark.parametrize("levels", [["01", "02", "03"], ["1.50", "2.00", "2.50"], ["+1", "2", "3e0"]])
def test_a_number_finds_the_one_level_that_spells_it_and_the_reverse(tmp_path, levels):
    file = saved(tmp_path, levels)
    assert ids(TabularDataLoaders.from_csv(file, **OPTIONS).test_dl(pd.read_csv(file))) == [1, 2, 3]
    assert ids(TabularDataLoaders.from_df(pd.read_csv(file), **OPTIONS).test_dl(file)) == [1, 2, 3]


def test_a_number_that_two_levels_spell_is_refused_but_a_files_cell_is_not(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["01", "1", "2"]), **OPTIONS)
    assert ids(dls.test_dl(saved(tmp_path, ["1", "2", "7"], "new.csv"))) == [2, 3, 0]
    with pytest.raises(DataError, match=r"the number 1 could be any of '01', '1'.*dtype=str"):
        dls.test_dl(pd.DataFrame({"c": [1]}))


def test_classes_are_matched_alike(tmp_path):
    (file := tmp_path / "texts.csv").write_text("text,label\nso good,01\nso bad,02\n")
    df = pd.read_csv(file)
    from_file, from_frame = (
        TextDataLoaders.from_csv(file, valid_pct=0),
        TextDataLoaders.from_df(df, valid_pct=0),
    )
    assert from_file.test_dl(df, with_labels=True).one_batch()[1].tolist() == [0, 1]
    assert from_frame.test_dl(file, with_labels=True).one_batch()[1].tolist() == [0, 1]


def test_another_spelling_of_a_level_is_brought_to_trainings(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["007", "f", "male", "not said"]), **OPTIONS)
    new = ["Male", "not  said", "Not_Said", "7", "F", "male.", "other"]
    assert ids(dls.test_dl(pd.DataFrame({"c": new}))) == [3, 4, 4, 1, 2, 3, 0]


def test_a_spelling_that_fits_two_levels_is_refused(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["mW", "MW"]), levels={"c": ["mW", "MW"]}, **OPTIONS)
    assert ids(dls.test_dl(pd.DataFrame({"c": ["MW", "mW."]}))) == [2, 1]
    with pytest.raises(DataError, match="'mw' could be any of 'mW', 'MW'"):
        dls.test_dl(pd.DataFrame({"c": ["mw"]}))


def test_a_new_level_is_0_alone_and_in_company(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["bus", "tram"] * 10), **OPTIONS)
    assert ids(dls.test_dl(pd.DataFrame({"c": ["ferry"]}))) == [0]
    assert ids(dls.test_dl(pd.DataFrame({"c": ["ferry", "tram", None]}))) == [0, 2, 0]


@pytest.mark.parametrize(
    ("new", "message"),
    [
        (["B", "T"], "no value of 'c' was seen"),
        (["ferry"] * 30, "no value of 'c' was seen"),
        ([1], "a number in 'c'"),
        (["bus", 0], "a number in 'c'"),
        ([None] * 30, "'c' is blank in all 30 rows"),
    ],
)
def test_a_column_that_is_coded_another_way_is_refused(tmp_path, new, message):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["bus", "tram"] * 10), **OPTIONS)
    with pytest.raises(DataError, match=message):
        dls.test_dl(pd.DataFrame({"c": new}))
    assert ids(dls.test_dl(pd.DataFrame({"c": ["#na#"] * 30}))) == [0] * 30


def test_listed_levels_may_be_new_in_every_row(tmp_path):
    file = saved(tmp_path, ["bus", "tram"] * 10)
    dls = TabularDataLoaders.from_csv(file, levels={"c": ["tram", "bus", "ferry"]}, **OPTIONS)
    assert ids(dls.test_dl(pd.DataFrame({"c": ["ferry"] * 3}))) == [3] * 3


def test_a_column_of_names_may_be_new_in_every_row(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, [f"guest{row}" for row in range(20)]), **OPTIONS)
    assert ids(dls.test_dl(pd.DataFrame({"c": [f"host{row}" for row in range(20)]}))) == [0] * 20


def test_a_level_that_pandas_made_a_gap_is_refused_until_it_is_kept(tmp_path):
    file = saved(tmp_path, ["EU", "NA"])
    dls = TabularDataLoaders.from_csv(file, **OPTIONS)
    with pytest.raises(DataError, match=r"(?s)'NA'.*keep_default_na=False"):
        dls.test_dl(pd.read_csv(file))
    assert ids(dls.test_dl(pd.read_csv(file, keep_default_na=False))) == [1, 2]


def test_nan_is_a_gap_where_training_had_it_beside_the_word():
    table = pd.DataFrame({"c": ["None", "some", None], "y": "u"})
    assert ids(TabularDataLoaders.from_df(table, **OPTIONS).test_dl(table)) == [1, 2, 0]
