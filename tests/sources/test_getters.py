import os
import pickle
from collections import namedtuple
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from blocks import DataError
from blocks.sources.getters import AttrGetter, ColReader, ItemGetter, RegexLabeller, parent_label, using_attr
from blocks.sources.source import Source, Zipped

FRAME = pd.DataFrame(
    {
        "id": [5.0, np.nan, 7.0],
        "Tags": ["cat; dog", None, "dog;cat;"],
        "kind": pd.Categorical(["b", "a", "b"], ["b", "a"]),
        "file": ["a\\b.png", "/data/c.png", "D:\\d.png"],
    },
    index=[30, 10, 20],
)


def both_ways(getter, source):
    """The getter's values, once it has given the same by column and by row."""
    rows = Source.of(source)
    by_row = [getter(rows.item(row)) for row in range(len(rows))]
    assert list(rows.whole_column(getter)) == by_row
    return by_row


def test_parent_label_reads_paths_and_text_of_any_system():
    assert [parent_label(o) for o in (Path("a/cat/1.jpg"), "a/cat/1.jpg", "a\\cat\\1.jpg")] == ["cat"] * 3
    with pytest.raises(DataError, match="file paths"):
        parent_label(3)


def test_regex_labeller_gives_the_first_group():
    assert RegexLabeller(r"/([^/]+)_\d+\.jpg$")(Path("pets/great_dane_12.jpg")) == "great_dane"
    with pytest.raises(DataError, match="finds no label in 'pets/dane_1.jpg'"):
        RegexLabeller("(dane)", match=True)(Path("pets/dane_1.jpg"))


@pytest.mark.parametrize(
    "declare",
    [
        lambda: RegexLabeller(r"\d+"),
        lambda: RegexLabeller("("),
        lambda: ColReader([]),
        lambda: ColReader(None),
        lambda: ColReader("a", suff=1),
        lambda: ColReader("a", label_delim=""),
        lambda: ItemGetter(1.5),
        lambda: AttrGetter(0),
        lambda: using_attr("name", str.upper),
    ],
)
def test_bad_arguments_are_refused_at_once(declare):
    with pytest.raises(DataError, match="must be"):
        declare()


def test_a_plain_column_keeps_its_dtype():
    assert ColReader("kind")._whole_column(FRAME).dtype == FRAME["kind"].dtype
    pd.testing.assert_frame_equal(ColReader(["KIND", 0])._whole_column(FRAME), FRAME[["kind", "id"]])
    assert both_ways(ColReader(2), FRAME) == both_ways(ColReader("Kind"), FRAME) == ["b", "a", "b"]


def test_ids_stay_whole_and_blanks_stay_blank():
    expected = [f"images{os.sep}5.png", None, f"images{os.sep}7.png"]
    assert both_ways(ColReader("id", pref=Path("images"), suff=".png"), FRAME) == expected


def test_a_folder_prefix_takes_windows_and_absolute_paths():
    assert both_ways(ColReader("file", pref="root/"), FRAME) == ["root/a/b.png", "/data/c.png", "D:/d.png"]
    assert both_ways(ColReader("file", pref="say: "), FRAME)[0] == "say: a\\b.png"


def test_labels_are_split_and_stripped():
    assert both_ways(ColReader("tags", label_delim=";"), FRAME) == [["cat", "dog"], [], ["dog", "cat"]]
    assert ColReader(0, label_delim=" ")(["a  b "]) == ["a", "b"]


def test_an_unknown_column_is_refused_with_the_choices():
    with pytest.raises(DataError, match="'id', 'Tags'.*Did you mean 'kind'"):
        ColReader("knid")._whole_column(FRAME)
    with pytest.raises(DataError, match="Did you mean 'kind'"):
        ColReader("knid")(FRAME.iloc[0])
    with pytest.raises(DataError, match="Did you mean 'label'"):
        ColReader("lable")({"label": 1})


def test_rows_may_be_tuples_dicts_and_named_tuples():
    row = namedtuple("Row", "x y")(1, 2)
    assert [ColReader("y")(row), ColReader(1)(row), ColReader("y")({"y": 2}), ItemGetter(-1)(row)] == [2] * 4
    with pytest.raises(DataError, match=r"cannot take \[2\]"):
        ItemGetter(2)(row)


def test_arrays_and_zipped_columns_are_read_whole():
    array = np.arange(6).reshape(3, 2)
    assert both_ways(ItemGetter(1), array) == [1, 3, 5]
    assert both_ways(ColReader([1, 0]), Zipped("abc", [1, 2, 3])) == [[1, "a"], [2, "b"], [3, "c"]]
    assert ItemGetter(0)._whole_column(Zipped(array, "abc")) is array


def test_attribute_getters():
    assert AttrGetter("stem")(Path("a/b.jpg")) == "b"
    assert AttrGetter("age", default=0)(Path("b.jpg")) == 0
    assert (
        using_attr(str.upper, "name")(Path("a/b.jpg")) == using_attr(str.upper, "name")("a/b.jpg") == "B.JPG"
    )
    with pytest.raises(DataError, match="Did you mean 'name'"):
        using_attr(str.upper, "nmae")(Path("b.jpg"))


def test_getters_survive_pickling():
    getters = [RegexLabeller("(a)"), ColReader("a", Path("b")), ItemGetter(0), using_attr(parent_label, "x")]
    assert pickle.loads(pickle.dumps(getters)) == getters


@pytest.mark.parametrize(("key", "value"), [(0, "b"), (7, "a"), (1, "b"), (2, "c"), (-1, "c")])
def test_a_number_is_a_label_if_a_column_has_it_and_else_a_position(key, value):
    assert both_ways(ColReader(key), pd.DataFrame([list("abc")], columns=[7, 0, 5])) == [value]


@pytest.mark.parametrize("delimiter", [",", " ", ";"])
@pytest.mark.parametrize(
    "cell", ["['a cat', 'dog']", '["a cat","dog"]', "['a cat' 'dog']", "('a cat', 'dog')", "{'a cat', 'dog'}"]
)
def test_a_printed_list_of_labels_is_not_split_again(cell, delimiter):
    assert ColReader(0, label_delim=delimiter)([cell]) == ["a cat", "dog"]


@pytest.mark.parametrize(
    ("cell", "labels"),
    [
        ("[]", []),
        ("[1, 2]", ["1", "2"]),
        ("[cat, dog]", ["cat", "dog"]),
        ("[a],[b]", ["[a]", "[b]"]),
        ("(1),b", ["(1)", "b"]),
    ],
)
def test_only_brackets_around_all_labels_are_dropped(cell, labels):
    assert ColReader(0, label_delim=",")([cell]) == labels
