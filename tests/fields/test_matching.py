"""New values against the levels of training, when the two were read in different ways."""

import pandas as pd
import pytest

from blocks import DataError, DataWarning, TabularDataLoaders, TextDataLoaders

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


def test_values_that_nearly_are_levels_get_one_warning(tmp_path):
    dls = TabularDataLoaders.from_csv(saved(tmp_path, ["male", "not said", "007"]), **OPTIONS)
    with pytest.warns(DataWarning) as caught:
        new = dls.test_dl(pd.DataFrame({"c": ["Male", "not  said", "7", "other"] * 5}))
    (message,) = (str(each.message) for each in caught)
    assert message.splitlines()[1:-1] == [
        "  'Male' is not 'male'",
        "  'not  said' is not 'not said'",
        "  '7' is not '007'",
    ]
    assert set(ids(new)) == {0}


def test_a_level_that_pandas_made_a_gap_is_warned_of(tmp_path):
    file = saved(tmp_path, ["EU", "NA"])
    with pytest.warns(DataWarning, match="'NA'.*keep_default_na=False"):
        TabularDataLoaders.from_csv(file, **OPTIONS).test_dl(pd.read_csv(file))
