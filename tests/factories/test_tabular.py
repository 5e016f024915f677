import csv
import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

from blocks import BlocksError, DataError
from blocks.api.normalize import Normalize
from blocks.datablock import DataBlock
from blocks.factories.tabular import TabularDataLoaders
from blocks.kinds.array.block import ArrayBlock
from blocks.kinds.labels import CategoryBlock, RegressionBlock
from blocks.kinds.tabular import Categorify, FillMissing, FillStrategy, TabularBlock
from blocks.sources.getters import ColReader
from blocks.sources.splitters import IndexSplitter

IN_ORDER = {"shuffle": False, "drop_last": False, "device": "cpu"}


@pytest.fixture
def df():
    """Four training rows, then two for validation."""
    return pd.DataFrame(
        {
            "town": ["Rome", "Oslo", "Rome", "Oslo", "Lima", None],
            "age": [10.0, 20.0, 20.0, 70.0, np.nan, 1000.0],
            "y": ["no", "yes", "no", "yes", "no", "yes"],
        }
    )


def loaders(df, **options):
    return TabularDataLoaders.from_df(df, **{"y_names": "y", "valid_idx": [4, 5], **IN_ORDER, **options})


def whole(loader):
    return [torch.cat(member) for member in zip(*loader, strict=True)]


def rows(dls, loader):
    return [sample[0] for batch in loader for sample in dls.decode_batch(batch)]


def test_a_batch_is_ids_scaled_values_and_targets(df):
    dls = loaders(df)
    cat, cont, y = dls.one_batch()
    assert (cat.dtype, cont.dtype, y.dtype) == (torch.int64, torch.float32, torch.int64)
    assert (cat.tolist(), y.tolist(), list(dls.cardinalities)) == ([[2], [1], [2], [1]], [0, 1, 0, 1], [3])
    assert cont[:, 0].tolist() == pytest.approx(np.array([-20, -10, -10, 40]) / math.sqrt(550))
    assert dls.n_inp == 2


def test_a_gap_or_level_new_to_training_takes_the_training_median_and_index_0(df):
    dls = loaders(df, procs=[Categorify, FillMissing])
    for loader in (dls.valid, dls.test_dl(df.iloc[4:].drop(columns="y"))):
        cat, cont, *_ = whole(loader)
        assert (cat.tolist(), cont.tolist()) == ([[0], [0]], [[20], [1000]])


def test_gaps_in_training_get_a_column_that_marks_them(df):
    df.loc[0, "age"] = np.nan
    dls = loaders(df)
    assert whole(dls.train)[0][:, 1].tolist() == [2, 1, 1, 1]
    assert list(dls.cardinalities) == [3, 3]
    assert list(loaders(df, procs=[Categorify, FillMissing(add_col=False)]).cardinalities) == [3]


@pytest.mark.parametrize(
    ("fill", "expected"),
    [
        (FillMissing(), 15),
        (FillMissing("mode"), 10),
        (FillMissing(FillStrategy.constant), 0),
        (FillMissing(FillStrategy.constant, fill_vals={"age": -1}), -1),
    ],
)
def test_fill_strategies(df, fill, expected):
    df.loc[1, "age"] = 10
    assert whole(loaders(df, procs=[Categorify(), fill]).valid)[1][0, 0] == expected


def test_a_column_that_is_constant_in_training_is_scaled_by_1(df):
    dls = loaders(df.assign(age=[0.1, 0.1, 0.1, 0.1, 2.1, 0.1]))
    assert whole(dls.train)[1].tolist() == [[0]] * 4
    assert whole(dls.valid)[1].tolist() == [[2], [0]]


def test_an_epoch_holds_each_training_row_once():
    table = pd.DataFrame({"x": np.zeros(1000), "y": np.arange(1000.0)})
    dls = TabularDataLoaders.from_df(table, y_names="y", drop_last=False)
    assert len(dls.train_ds) == 800
    assert sorted(whole(dls.train)[2].tolist() + whole(dls.valid)[2].tolist()) == list(range(1000))


def test_the_target_among_the_features_is_refused(df):
    with pytest.raises(DataError, match="'y' is also among the features"):
        loaders(df, cat_names=["town", "Y"])
    with pytest.raises(DataError, match="'y' is also among the features"):
        DataBlock((TabularBlock, CategoryBlock), get_y=ColReader("y")).dataloaders(df)


def test_valid_idx_that_holds_index_labels_is_refused(df):
    with pytest.raises(DataError, match="positions"):
        loaders(df.iloc[::-1])


def with_target(name, values, **options):
    return loaders(pd.DataFrame({"x": 0.5, name: values}), y_names=name, valid_idx=[], bs=2000, **options)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", [0, 1, 2]),
        ("y", [-1, 1] * 4),
        ("y", [1, 2, 3] * 4),
        ("y", list(range(10)) * 3),
        ("Cover_Type", list(range(1, 8)) * 3),
        ("productClass", list(range(100, 400, 10)) * 5),
    ],
)
def test_whole_numbers_that_are_plainly_codes_are_classes(name, values):
    dls = with_target(name, values)
    assert dls.vocab[dls.one_batch()[2]] == values


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("y", [100, 250, 310, 420, 999]),
        ("y", [10, 20, 20, 35, 50]),
        ("y", [row * row % 997 for row in range(600)]),
        ("y", [0.0, 1.0] * 4),
        ("visit_count", [0, 1, 2, 3] * 9),
    ],
)
def test_whole_numbers_that_are_plainly_amounts_are_regressed(name, values):
    y = with_target(name, values).one_batch()[2]
    assert (y.dtype, y.tolist()) == (torch.float32, values)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("stars", [1, 2, 3, 4, 5] * 4),
        ("y", list(range(40)) * 9),
        ("y", [*range(300), 0, 1, 2]),
        ("y", [200, 301, 404, 500] * 5),
        ("label", [0.0, 1.0, 2.0] * 4),
    ],
)
def test_whole_numbers_that_may_be_either_need_a_y_block(name, values):
    with pytest.raises(DataError, match=r"y_block=CategoryBlock.*y_block=RegressionBlock"):
        with_target(name, values)
    assert with_target(name, values, y_block=RegressionBlock).one_batch()[2].tolist() == values
    assert with_target(name, values, y_block=CategoryBlock).c == len(set(values))


def test_codes_with_a_closing_stop_are_not_regressed():
    dls = with_target("y", ["0.", "1.", "2."] * 3)
    assert (dls.vocab, dls.one_batch()[2].tolist()) == (["0.", "1.", "2."], [0, 1, 2] * 3)


def test_a_target_saved_as_0_point_0_and_1_point_0_is_still_classes(tmp_path):
    (tmp_path / "train.csv").write_text("x,y\n5,0.0\n6,1.0\n")
    assert list(TabularDataLoaders.from_csv(tmp_path, y_names="y").vocab) == [0, 1]


def test_path_is_where_a_learner_saves_and_by_default_the_files_folder(tmp_path):
    file = tmp_path / "people.csv"
    file.write_text("x,y\n5,a\n6,b\n")
    assert TabularDataLoaders.from_csv(file, y_names="y").path == tmp_path
    assert TabularDataLoaders.from_csv(file, path=tmp_path / "runs", y_names="y").path == tmp_path / "runs"


def test_several_targets_are_numbers_or_indicators(df):
    df = df.assign(y=[0, 1] * 3, z=[1] * 6, w=[0.5] * 6)
    assert list(loaders(df, y_names=["z", "y"]).vocab) == ["z", "y"]
    assert loaders(df, y_names=["w", "y"]).one_batch()[2].tolist() == [[0.5, 0], [0.5, 1]] * 2


def test_without_a_target_a_batch_holds_the_inputs_only(df):
    assert [member.shape for member in loaders(df, y_names=None).one_batch()] == [(4, 2), (4, 1)]


@pytest.mark.parametrize("cont_names", [None, ["age"]])
def test_a_stray_word_in_a_numeric_column_is_refused_until_it_is_declared_a_gap(tmp_path, cont_names):
    file = tmp_path / "people.csv"
    file.write_text("age,y\n10,a\n?,b\n30,a\nNA,b\n")
    options = {"y_names": "y", "cont_names": cont_names, "valid_idx": [], **IN_ORDER}
    with pytest.raises(DataError, match=r"(?s)1 of 4 rows.*'age'.*line 3: '\?'.*na_values=\['\?'\]"):
        TabularDataLoaders.from_csv(file, **options)
    dls = TabularDataLoaders.from_csv(file, na_values="?", procs=[FillMissing], **options)
    assert dls.one_batch()[1].tolist() == [[10], [20], [30], [20]]


def test_na_values_apply_to_numbers_levels_and_the_target(df):
    dls = loaders(df, na_values=[70, "Oslo"], procs=[Categorify, FillMissing(add_col=False)])
    assert [member[:, 0].tolist() for member in whole(dls.train)[:2]] == [[1, 0, 1, 0], [10, 20, 20, 20]]
    with pytest.raises(DataError, match="no label"):
        loaders(df.assign(y=list("ab?bab")), na_values=["?"])


def test_decimal_commas_are_read(tmp_path):
    file = tmp_path / "prices.csv"
    file.write_text("size;price\n1,5;2,5\n3,25;4,75\n")
    options = {"y_names": "price", "valid_idx": [], "procs": [], **IN_ORDER}
    _, cont, y = TabularDataLoaders.from_csv(file, **options).one_batch()
    assert (cont.tolist(), y.tolist()) == ([[1.5], [3.25]], [2.5, 4.75])


@pytest.mark.parametrize(
    "convert",
    [
        lambda df: df.convert_dtypes(),
        lambda df: df.convert_dtypes(dtype_backend="pyarrow"),
        lambda df: df.astype({"town": "category", "y": "category"}),
        lambda df: df.astype(object),
    ],
)
def test_pandas_dtypes_give_the_same_batches_and_the_frame_is_unchanged(df, convert):
    pytest.importorskip("pyarrow")
    df = df.assign(member=[True, False, None, True, True, False])
    converted = convert(df)
    before = converted.copy()
    plain, other = loaders(df), loaders(converted, na_values=["?"])
    for split in (0, 1):
        assert all(map(torch.equal, whole(plain[split]), whole(other[split])))
    pd.testing.assert_frame_equal(converted, before)


def test_batches_decode_to_the_original_values(df):
    df["age"] = [22, 0.42, np.nan, 71.2833, 0, 5]
    dls = loaders(df)
    found = rows(dls, dls.train)
    assert math.isnan(found[2].pop("age"))
    assert found == [
        {"town": "Rome", "age": 22},
        {"town": "Oslo", "age": 0.42},
        {"town": "Rome"},
        {"town": "Oslo", "age": 71.2833},
    ]


def test_new_rows_match_levels_however_they_are_typed(tmp_path):
    file = tmp_path / "train.csv"
    file.write_text("deck,paid,y\n10,TRUE,a\n2,FALSE,b\n")
    dls = TabularDataLoaders.from_csv(tmp_path, cat_names=["deck", "paid"], y_names="y", valid_pct=0)
    new = [{"paid": False, "deck": 10.0}, {"paid": True, "deck": " 2"}]
    for items in (new, pd.DataFrame(new)):
        assert whole(dls.test_dl(items))[0].tolist() == [[2, 1], [1, 2]]


def test_new_rows_that_lack_a_column_or_all_its_values_are_refused(df):
    dls = loaders(df)
    with pytest.raises(DataError, match="'age' is not a column"):
        dls.test_dl(df[["town"]])
    with pytest.raises(DataError, match="'age' is blank in all 10 rows"):
        dls.test_dl(pd.DataFrame({"town": ["Rome"] * 10, "age": None}))


def test_a_split_column_is_not_a_feature(df):
    dls = loaders(df.assign(held=[0, 0, 0, 0, 1, 1]), valid_idx=None, valid_col="held")
    assert rows(dls, dls.train)[0] == {"town": "Rome", "age": 10}


@pytest.mark.parametrize("column", [{"is_valid": [0, 0, 0, 0, 1, 1]}, {"set": ["train"] * 4 + ["val"] * 2}])
@pytest.mark.parametrize("valid_idx", [None, [0, 1]])
def test_a_column_that_marks_the_splits_is_no_feature_even_if_it_is_not_followed(df, column, valid_idx):
    assert features(loaders(df.assign(**column), valid_idx=valid_idx)) == ["town", "age"]


def features(dls):
    return list(rows(dls, dls.train)[0])


def shop(**first):
    return pd.DataFrame({**first, "size": np.arange(30) % 4 + 0.5, "y": ["no", "yes"] * 15})


@pytest.mark.parametrize(
    "column",
    [
        {"line": range(30)},
        {"customer": range(5030, 5000, -1)},
        {"OrderID": np.arange(30) ** 2},
        {"Unnamed: 0": [*range(15), *range(15)]},
        {"guest": [f"guest {row}" for row in range(30)]},
        {"hash": [f"{row * 7919**3:x}z" for row in range(30)]},
    ],
)
def test_a_row_number_or_an_id_is_a_feature_only_if_it_is_named(column):
    (name,) = column
    assert features(loaders(shop(**column))) == ["size"]
    assert features(loaders(shop(**column), cat_names=[name])) == [name, "size"]


@pytest.mark.parametrize(
    "column",
    [
        {"year": range(1990, 2020)},
        {"age": range(20, 50)},
        {"income": np.arange(30) ** 2},
        {"shop_id": [1, 2, 3] * 10},
        {"term": ["36 months", "60 months"] * 15},
        {"grade": [f"{row % 6 + 5}th" for row in range(30)]},
        {"seat": [f"{row % 7 + 1}{'AB'[row % 2]}" for row in range(30)]},
        {"month": ["May", "June"] * 15},
        {"ages": ["20-29", "30-39"] * 15},
    ],
)
def test_a_column_that_only_resembles_an_id_a_measure_or_a_date_is_a_feature(column):
    assert features(loaders(shop(**column))) == [*column, "size"]


def test_a_table_of_nothing_but_ids_says_so():
    with pytest.raises(DataError, match=r"no features but 'id'.*`cont_names`"):
        loaders(shop(id=range(30)).drop(columns="size"))


@pytest.mark.parametrize("form", ["{} kg", "{}km/h", "{}.5 °C", "USD {}", "{} m²"])
def test_numbers_with_a_unit_are_categories_only_if_named_so(form):
    table = shop(load=[form.format(40 + row % 15) for row in range(30)])
    for options in ({}, {"cat_names": []}, {"y_names": "load"}):
        with pytest.raises(DataError, match=r"(?s)not a number in 'load'.*no units"):
            loaders(table, **options)
    assert loaders(table, cat_names="load").cardinalities == [16]


@pytest.mark.parametrize("form", ["{}-May-24", "March {}, 2021", "{} Oct 1999", "Mon, {} Jan 2024 10:00"])
def test_dates_in_any_spelling_are_no_categories(form):
    table = shop(when=[form.format(1 + row % 3) for row in range(30)])
    dls = loaders(table)
    assert [row["when"].day for row in rows(dls, dls.train)[:3]] == [1, 2, 3]
    assert features(loaders(table, cat_names=[])) == ["size"]


def test_named_categories_are_the_only_ones(df):
    assert features(loaders(df, cat_names=[])) == ["age"]


def test_a_table_past_the_limit_of_features_is_refused():
    with pytest.raises(DataError, match="100001 features, past the limit of 100000"):
        TabularDataLoaders.from_df(pd.DataFrame(np.zeros((2, 100_001))), valid_pct=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_name": "y"}, "y_names"),
        ({"cont_names": ["agee"]}, "Did you mean 'age'"),
        ({"cat_names": ["age"], "cont_names": ["age"]}, "more than once"),
        ({"cat_names": [], "cont_names": []}, "no features"),
        ({"procs": [FillMissing]}, "add Categorify"),
        ({"procs": [Categorify, Normalize]}, "add FillMissing"),
        ({"procs": [Categorify, Normalize(0.5, 0.5)]}, "training rows"),
        ({"procs": [print]}, "`procs`"),
        ({"procs": [Categorify, FillMissing("constant", fill_vals={"town": 0})]}, "only continuous"),
        ({"levels": ["Rome"]}, "a dict from column to list"),
        ({"levels": {"age": [10]}, "cont_names": ["age"]}, "must then be in `cat_names`"),
        ({"max_vocab": 1}, "max_vocab=2"),
    ],
)
def test_mistaken_declarations_are_refused(df, options, message):
    with pytest.raises(BlocksError, match=message):
        loaders(df, **options)


@pytest.mark.parametrize(
    ("age", "message"),
    [([np.nan] * 4 + [1, 2], "no value in any training row"), ([np.inf] + [1] * 5, "infinite")],
)
def test_a_column_that_cannot_be_scaled_is_refused(df, age, message):
    with pytest.raises(DataError, match=message):
        loaders(df.assign(age=age))


def test_a_table_is_one_input_among_others(df):
    declared = DataBlock(
        (ArrayBlock, TabularBlock(["town"], []), CategoryBlock),
        get_x=ColReader("position"),
        get_y=ColReader("y"),
        splitter=IndexSplitter([4, 5]),
    )
    position, cat, cont, y = declared.dataloaders(df.assign(position=range(6)), **IN_ORDER).one_batch()
    assert (position.tolist(), cat[:, 0].tolist(), y.tolist()) == ([0, 1, 2, 3], [2, 1, 2, 1], [0, 1, 0, 1])
    assert cont.shape == (4, 0)


def accuracy_over_majority(dls):
    def features(cat, cont):
        hot = [nn.functional.one_hot(ids, size) for ids, size in zip(cat.T, dls.cardinalities, strict=True)]
        return torch.cat([*hot, cont], dim=1)

    cat, cont, y = whole(dls.valid)
    weights = torch.zeros(features(cat, cont).shape[1], dls.c, requires_grad=True)
    for _ in range(3):
        for *inputs, target in dls.train:
            nn.functional.cross_entropy(features(*inputs) @ weights, target).backward()
            weights.data -= 0.2 * weights.grad
            weights.grad = None
    return float(((features(cat, cont) @ weights).argmax(1) == y).sum() - y.bincount().max()) / len(y)


def test_titanic_loads_whole_and_can_be_learnt(data):
    file = data / "titanic" / "titanic.csv"
    dls = TabularDataLoaders.from_csv(
        file,
        cat_names=["Pclass", "Sex", "Embarked"],
        cont_names=["PassengerId", "Age", "Fare"],
        y_names="Survived",
        y_block=CategoryBlock,
        drop_last=False,
        device="cpu",
    )
    found = {
        (row["PassengerId"], row["Sex"], row["Fare"], survived)
        for split in (dls.train, dls.valid)
        for batch in split
        for row, survived in dls.decode_batch(batch)
    }
    with file.open() as text:
        assert found == {
            (int(row["PassengerId"]), row["Sex"], float(row["Fare"]), int(row["Survived"]))
            for row in csv.DictReader(text)
        }
    assert accuracy_over_majority(dls) > 0.05


def test_adult_loads_whole_without_a_header_and_can_be_learnt(data):
    file = data / "adult" / "train.csv"
    dls = TabularDataLoaders.from_csv(file, y_names=-1, na_values="?", drop_last=False, bs=128, device="cpu")
    ages = sorted(row[0] for split in (dls.train, dls.valid) for row in rows(dls, split))
    assert ages == sorted(int(line.split(",")[0]) for line in file.read_text().splitlines())
    assert (list(dls.vocab), len(dls.cardinalities)) == (["<=50K", ">50K"], 8)
    assert accuracy_over_majority(dls) > 0.04
    assert len(whole(dls.test_dl(pd.read_csv(data / "adult" / "test.csv", header=None)))[0]) == 2000


def test_titanic_needs_only_its_target(data):
    dls = TabularDataLoaders.from_csv(data / "titanic" / "titanic.csv", y_names="Survived", **IN_ORDER)
    assert list(dls.vocab) == [0, 1]
    assert features(dls) == ["Sex", "Ticket", "Cabin", "Embarked", "Pclass", "Age", "SibSp", "Parch", "Fare"]


def test_the_stop_after_adults_test_labels_makes_no_other_class(data):
    dls = TabularDataLoaders.from_csv(data / "adult" / "train.csv", y_names=-1, device="cpu")
    file = data / "adult" / "test.csv"
    expected = [int(line.endswith(">50K.")) for line in file.read_text().splitlines()]
    assert whole(dls.test_dl(file, with_labels=True))[2].tolist() == expected


def test_a_named_target_settles_that_the_first_row_is_the_header(tmp_path):
    (tmp_path / "train.csv").write_text("a,b,y\na,u,y\nb,v,n\n")
    dls = TabularDataLoaders.from_csv(tmp_path, y_names="y", valid_idx=[], **IN_ORDER)
    assert dls.decode_batch(dls.one_batch()) == [({"a": "a", "b": "u"}, "y"), ({"a": "b", "b": "v"}, "n")]


def test_row_numbers_saved_by_pandas_are_no_feature(df, tmp_path):
    df.to_csv(tmp_path / "train.csv")
    assert features(TabularDataLoaders.from_csv(tmp_path, y_names="y", valid_pct=0)) == ["town", "age"]


def test_a_few_numbers_among_many_marks_do_not_become_levels():
    table = pd.DataFrame({"x": ["1.5", "?", "?", "?", "7"], "y": list("ababa")})
    with pytest.raises(DataError, match=r"na_values=\['\?'\]"):
        loaders(table, valid_idx=[])


@pytest.mark.parametrize(
    ("name", "is_kept"),
    [("x", True), ("x1", True), ("YearsExperience", True), ("X", False), ("instant", False)],
)
def test_a_first_column_that_counts_up_is_a_feature_if_its_header_names_a_measure(name, is_kept):
    table = pd.DataFrame({name: range(20), "load": np.linspace(0, 1, 20), "kfold": [0, 1] * 10, "y": 0.5})
    dls = TabularDataLoaders.from_df(table, y_names="y")
    assert list(dls.decode_batch(dls.one_batch())[0][0]) == [name] * is_kept + ["load"]


@pytest.mark.parametrize("digits", [3, 17])
def test_a_wide_file_gives_the_numbers_and_kinds_of_its_cells(tmp_path, digits):
    numbers = np.random.default_rng(0).normal(size=(12, 600)).round(digits)
    numbers[3, 7], numbers[4, 8] = np.nan, -999
    table = (
        pd.DataFrame(numbers).add_prefix("g").assign(id=range(12), site=["01", "02"] * 6, y=["a", "b"] * 6)
    )
    table.to_csv(tmp_path / "genes.csv", index=False)
    options = {
        "procs": [Categorify, FillMissing("constant")],
        "na_values": [-999],
        "valid_pct": 0,
        **IN_ORDER,
    }
    cat, cont, _ = TabularDataLoaders.from_csv(tmp_path / "genes.csv", y_names="y", **options).one_batch()
    numbers[3, 7] = numbers[4, 8] = 0
    assert torch.equal(cont, torch.tensor(numbers, dtype=torch.float32))
    assert cat[2:5].tolist() == [[1, 1, 1], [2, 2, 1], [1, 1, 2]]


def test_show_batch_heads_the_target_with_its_name_and_leaves_midnight_out():
    table = pd.DataFrame({"day": ["2024-01-31", "2024-02-01"], "price": [1.5, 2.5]})
    shown = TabularDataLoaders.from_df(table, y_names="price", valid_pct=0, shuffle=False).show_batch(
        show=False
    )
    assert shown.columns == {"day": ["2024-01-31", "2024-02-01"], "price": ["1.5", "2.5"]}
