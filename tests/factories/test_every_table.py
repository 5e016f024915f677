"""What can go wrong in a table of labels, through every factory that reads one."""

from functools import partial

import datasets
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from blocks import (
    ArrayDataLoaders,
    CategoryBlock,
    DataError,
    DataWarning,
    ImageDataBunch,
    ImageDataLoaders,
    IndexSplitter,
    MultiCategoryBlock,
    RegressionBlock,
    TabularDataLoaders,
    TagDataLoaders,
    TextDataLoaders,
)

IN_ORDER = {"device": "cpu", "shuffle": False, "num_workers": 0}
NAMES = ["1.png", "2.png", "3.png", "4.png"]
PETS = ["cat", "dog", "cat", "dog"]
CLASSIFIERS = ["images", "bunch", "text", "tabular"]

every_factory = pytest.mark.parametrize("factory", [*CLASSIFIERS, "tags"])
every_classifier = pytest.mark.parametrize("factory", CLASSIFIERS)


def table(*labels, header="name,label"):
    return "".join(f"{line}\n" for line in [header, *map("{},{}".format, NAMES, labels)])


CLEAN = table(*PETS)


def split_table(marks, labels="abab"):
    return table(*map("{},{}".format, labels, marks.split()), header="name,label,part")


@pytest.fixture
def root(tmp_path):
    for name in NAMES:
        Image.new("L", (3, 5)).save(tmp_path / name)
    return tmp_path


@pytest.fixture
def load(root, factory):
    def from_text(text, saved_as="utf-8", label="label", **options):
        (root / "labels.csv").write_bytes(text.encode(saved_as))
        if "valid_col" not in options:
            options.setdefault("splitter", IndexSplitter([]))
        call = {
            "images": partial(ImageDataLoaders.from_csv, size=2, label_col=label),
            "bunch": partial(ImageDataBunch.from_csv, size=2, label_col=label),
            "text": partial(TextDataLoaders.from_csv, label_col=label),
            "tags": partial(TagDataLoaders.from_csv, label_col=label),
            "tabular": partial(TabularDataLoaders.from_csv, y_names=label),
        }[factory]
        return call(root / "labels.csv", **IN_ORDER, **options)

    return from_text


def labels_of(dls):
    """The name of each training row's class, or of the tag of its one word."""
    ids = dls.one_batch()[-1].reshape(len(dls.train_ds), -1)[:, 0]
    return [dls.vocab[each] for each in ids.tolist()]


@every_factory
@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("\n", "\n\n") + ",\n",
        CLEAN.replace(",", ", "),
        CLEAN.replace("name,label", "Name,LABEL"),
        "Pets of the year\n" + CLEAN,
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(load, text):
    assert labels_of(load(text)) == PETS


@every_factory
def test_a_table_without_a_header_keeps_its_first_row(load):
    assert labels_of(load(CLEAN.partition("\n")[2], label=1)) == PETS


@every_factory
@pytest.mark.parametrize(
    ("labels", "saved_as", "option", "value"),
    [
        (["cat", "été"], "cp1252", "encoding", "cp1252"),
        (["cat", '"dog', "cat"], "utf-8", "quoting", 3),
    ],
)
def test_a_doubtful_table_is_refused_with_the_option_that_reads_it(load, labels, saved_as, option, value):
    with pytest.raises(DataError, match=f"{option}="):
        load(table(*labels), saved_as)
    assert labels_of(load(table(*labels), saved_as, **{option: value})) == labels


@every_classifier
def test_decimal_commas_are_named_and_then_read(load):
    text = 'name,label\n1.png,"1,5"\n2.png,"2,25"\n'
    with pytest.raises(DataError, match="decimal="):
        load(text, y_block=RegressionBlock)
    assert load(text, y_block=RegressionBlock, decimal=",").one_batch()[-1].tolist() == [1.5, 2.25]


@every_factory
def test_an_unknown_column_is_refused_with_the_nearest(load):
    with pytest.raises(DataError, match="Did you mean 'label'"):
        load(CLEAN, label="lable")


@every_factory
def test_words_for_nothing_are_labels_like_any_other(load):
    assert labels_of(load(table("NA", "None", "null", "NA"))) == ["NA", "None", "null", "NA"]


@every_factory
def test_a_blank_label_is_refused_by_line_or_skipped(load):
    with pytest.raises(DataError, match="line 3"):
        load(table("b", "", "a"))
    with pytest.warns(DataWarning, match="line 3"):
        dls = load(table("b", "", "a"), on_error="skip")
    assert (labels_of(dls), dls.train.indices, len(dls.skipped)) == (["b", "a"], [0, 2], 1)


@every_classifier
@pytest.mark.parametrize("cell", ["", "inf"])
def test_a_blank_or_infinite_number_is_refused_by_line(load, cell):
    with pytest.raises(DataError, match="line 3"):
        load(table(1.5, cell, 2), y_block=RegressionBlock)


@every_classifier
def test_continuous_values_are_not_taken_as_classes(load):
    with pytest.raises(DataError, match="RegressionBlock"):
        load(table(0.13, 2.71, 3.14, 1.41), y_block=CategoryBlock)


@every_factory
def test_spaces_around_a_label_are_stripped_even_inside_its_quotes(load):
    assert labels_of(load(table("cat", '"cat "', "dog"))) == ["cat", "cat", "dog"]


@every_classifier
def test_classes_sort_by_number_or_as_given(load):
    assert load(table(10, 2, 1), y_block=CategoryBlock).one_batch()[-1].tolist() == [2, 1, 0]
    assert load(CLEAN, y_block=CategoryBlock(["dog", "cat"])).one_batch()[-1].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize("factory", ["images", "bunch", "text"])
def test_several_labels_in_a_cell(load):
    dls = load(table("cat; dog", "dog;cat;", "", "dog"), label_delim=";")
    assert (dls.vocab, dls.one_batch()[-1].tolist()) == (["cat", "dog"], [[1, 1], [1, 1], [0, 0], [0, 1]])


@every_classifier
def test_indicator_columns_keep_their_order(load):
    text = table("1,0", "1,1", header="name,dog,cat")
    dls = load(text, label=["dog", "cat"], y_block=MultiCategoryBlock(encoded=True))
    assert (dls.vocab, dls.one_batch()[-1].tolist()) == (["dog", "cat"], [[1, 0], [1, 1]])


@every_factory
@pytest.mark.parametrize(
    ("marks", "expected"),
    [
        ("train train valid test", [[0, 1], [2], [3]]),
        ("False True False False", [[0, 2, 3], [1]]),
        ("0 1 0 0", [[0, 2, 3], [1]]),
    ],
)
def test_a_split_column_is_understood(load, marks, expected):
    dls = load(split_table(marks), valid_col="part")
    assert [each.indices for each in (dls.train, dls.valid, dls.test) if each is not None] == expected


@every_factory
def test_splits_that_cannot_be_right_are_refused(load):
    with pytest.raises(DataError, match="Which fold"):
        load(split_table("0 1 2 0"), valid_col="part")
    with pytest.raises(DataError, match="training"):
        load(split_table("1 1 1 1"), valid_col="part")
    with pytest.raises(DataError, match="line 3: in train and valid"):
        load(CLEAN, splitter=lambda items: ([0, 1], [1, 2, 3]))


@every_factory
def test_a_class_with_no_training_example_is_kept_and_named(load):
    with pytest.warns(DataWarning, match="no training example: 'c'"):
        assert load(split_table("0 0 1 1", "abac"), valid_col="part").vocab == ["a", "b", "c"]


@every_factory
def test_splits_that_share_no_class_are_refused(load):
    with pytest.raises(DataError, match="share no"):
        load(split_table("0 0 1 1", "aabb"), valid_col="part")


@every_factory
def test_a_row_listed_twice_is_two_rows(load):
    dls = load(CLEAN + "1.png,cat\n", splitter=IndexSplitter([4]))
    assert (dls.train.indices, dls.valid.indices) == ([0, 1, 2, 3], [4])


@pytest.mark.parametrize("factory", ["images", "text", "tabular"])
def test_a_class_label_column_keeps_its_names_and_minus_one_is_no_class(root, factory):
    features = datasets.Features(name=datasets.Value("string"), label=datasets.ClassLabel(names=["z", "a"]))
    source = datasets.Dataset.from_dict({"name": NAMES, "label": [1, 0, 1, -1]}, features)
    call = {
        "images": partial(ImageDataLoaders.from_df, size=2),
        "text": TextDataLoaders.from_df,
        "tabular": partial(TabularDataLoaders.from_df, y_names="label"),
    }[factory]
    with pytest.raises(DataError, match="row 3"):
        call(source, root, splitter=IndexSplitter([]), **IN_ORDER)
    dls = call(source, root, splitter=lambda items: ([0, 1], [2], [3]), **IN_ORDER)
    assert (dls.vocab, dls.one_batch()[-1].tolist()) == (["z", "a"], [1, 0])
    assert len(dls.test.one_batch()) == dls.n_inp


def test_the_labels_of_arrays_get_the_same_checks():
    def load(labels, valid=(), **options):
        split = IndexSplitter(list(valid))
        return ArrayDataLoaders.from_arrays(np.zeros((4, 2)), labels, splitter=split, **IN_ORDER, **options)

    assert labels_of(load(["NA", "None", "null ", "null"])) == ["NA", "None", "null", "null"]
    assert load([10, 2, 1, 2]).one_batch()[1].tolist() == [2, 1, 0, 1]
    with pytest.warns(DataWarning, match="no training example: 'c'"):
        load(list("abac"), [2, 3])
    for labels, options, message in [
        (["a", "", "b", "a"], {}, "row 1"),
        ([1.5, np.nan, 2, 3], {}, "row 1"),
        ([1.5, np.inf, 2, 3], {}, "row 1"),
        ([0.1, 2.7, 3.1, 1.4], {"y_block": CategoryBlock}, "RegressionBlock"),
        (list("aabb"), {"valid": [2, 3]}, "share no class"),
        (list("abab"), {"valid": range(4)}, "training"),
    ]:
        with pytest.raises(DataError, match=message):
            load(labels, **options)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_the_split_is_no_feature_where_only_training_has_labels(tmp_path, ending):
    rows = pd.DataFrame({"size": np.arange(20) % 7 + 0.5, "pet": PETS * 5})
    for name, part in {"train": rows, "test": rows[["size"]][:3]}.items():
        getattr(part, f"to_{ending}")(tmp_path / f"{name}.{ending}", index=False)
    dls = TabularDataLoaders.from_table(tmp_path, y_names="pet", procs=[], **IN_ORDER)
    levels, numbers = dls.test.one_batch()
    assert levels.shape == (3, 0)
    assert numbers.flatten().tolist() == [0.5, 1.5, 2.5]


@pytest.mark.parametrize("ending", ["csv", "parquet"])
@pytest.mark.parametrize("has_labels", [True, False])
@pytest.mark.parametrize(
    ("name", "message"), [("Size", "has 'Size'. Spell them alike"), ("id", "lacks the features 'size'")]
)
def test_a_feature_that_the_test_split_lacks_is_not_filled_in(tmp_path, ending, has_labels, name, message):
    rows = pd.DataFrame({"size": np.arange(20) % 7 + 0.5, "age": np.arange(20) % 3 + 0.5, "pet": PETS * 5})
    test = rows.rename(columns={"size": name}).iloc[:4, : 2 + has_labels]
    for split, part in {"train": rows, "test": test}.items():
        getattr(part, f"to_{ending}")(tmp_path / f"{split}.{ending}", index=False)
    with pytest.raises(DataError, match=message):
        TabularDataLoaders.from_table(tmp_path, y_names="pet")
    if name == "id":
        dls = TabularDataLoaders.from_table(tmp_path, y_names="pet", cont_names=["age"], cat_names=[])
        assert dls.test.one_batch()[1].shape == (4, 1)
