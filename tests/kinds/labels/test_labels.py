from pathlib import Path

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

from blocks import DataError, DataWarning
from blocks.datablock import DataBlock
from blocks.formats.csv import read_csv
from blocks.kinds.array.block import ArrayBlock
from blocks.kinds.labels import CategoryBlock, MultiCategoryBlock, RegressionBlock
from blocks.sources.features import NamedLabels
from blocks.sources.getters import ColReader, ItemGetter
from blocks.sources.source import Zipped
from blocks.sources.splitters import IndexSplitter

IN_ORDER = {"shuffle": False, "drop_last": False, "device": "cpu"}


def loaders(block, labels, valid=(), **options):
    source = Zipped(np.arange(len(labels)), labels)
    declared = DataBlock(
        (ArrayBlock, block), get_x=ItemGetter(0), get_y=ItemGetter(1), splitter=IndexSplitter(list(valid))
    )
    return declared.dataloaders(source, **IN_ORDER, **options)


def targets(dls):
    return torch.cat([y for _, y in dls.train])


def decoded(dls):
    return [y for _, y in dls.decode_batch(dls.one_batch())]


@pytest.fixture
def from_cells(tmp_path):
    def load(block, cells, label_delim=None, **options):
        file = tmp_path / "labels.csv"
        file.write_text("id|label\n" + "".join(f"{row}|{cell}\n" for row, cell in enumerate(cells)))
        get_y = ColReader("label", label_delim=label_delim)
        declared = DataBlock(
            (ArrayBlock, block), get_x=ColReader("id"), get_y=get_y, splitter=IndexSplitter([])
        )
        return declared.dataloaders(read_csv(file), **IN_ORDER, **options)

    return load


@pytest.mark.parametrize(
    "contain",
    [
        list,
        np.array,
        torch.tensor,
        pd.Series,
        pd.DataFrame,
        lambda labels: np.array(labels, ">i2")[:, None],
        lambda labels: np.array(labels, float),
        lambda labels: list(torch.tensor(labels)),
        lambda labels: [np.array([label]) for label in labels],
        lambda labels: pd.Series(labels, dtype="Int64", index=[7, 5, 3, 1]),
        lambda labels: pd.Series(labels, dtype="category"),
    ],
)
def test_classes_come_from_any_container(contain):
    dls = loaders(CategoryBlock, contain([10, 2, 1, 2]))
    assert (list(dls.vocab), dls.c) == ([1, 2, 10], 3)
    assert targets(dls).dtype == torch.int64
    assert targets(dls).tolist() == [2, 1, 0, 1]
    assert decoded(dls) == [10, 2, 1, 2]


def test_whole_numbers_sort_by_number_however_they_are_spelt(from_cells):
    assert list(from_cells(CategoryBlock, ["10", "2", "1", "2.0"]).vocab) == [1, 2, 10]
    assert list(from_cells(CategoryBlock, ["010", "002", "1"]).vocab) == ["1", "002", "010"]
    assert list(loaders(CategoryBlock, ["10", "2", "1"]).vocab) == ["1", "2", "10"]


def test_words_for_nothing_are_classes_like_any_other(from_cells):
    assert list(from_cells(CategoryBlock, ["null", "NA", "None", "nan"]).vocab) == [
        "NA",
        "None",
        "nan",
        "null",
    ]


def test_spaces_are_stripped():
    assert targets(loaders(CategoryBlock, ["cat", "cat ", " ant"])).tolist() == [1, 1, 0]


def test_a_given_vocab_keeps_its_order(from_cells):
    assert targets(loaders(CategoryBlock(vocab=["dog", "cat"]), ["cat", "dog"])).tolist() == [1, 0]
    assert targets(from_cells(CategoryBlock(vocab=[2, 1]), ["1", "2"])).tolist() == [1, 0]


def test_a_label_outside_the_vocab_is_refused_or_becomes_na():
    with pytest.raises(DataError, match=r"(?s)row 1: 'dgo'"):
        loaders(CategoryBlock(vocab=["dog", "cat"]), ["cat", "dgo"])
    dls = loaders(CategoryBlock(vocab=["dog", "cat"], add_na=True), ["cat", "dgo", None])
    assert (list(dls.vocab), targets(dls).tolist()) == (["#na#", "dog", "cat"], [2, 0, 0])


@pytest.mark.parametrize("vocab", ["cat", {"cat", "dog"}, [], ["cat", "cat"], ["cat", ""], 3])
def test_a_vocab_that_is_no_ordered_list_of_names_is_refused(vocab):
    with pytest.raises(DataError, match="`vocab`"):
        CategoryBlock(vocab=vocab)


@pytest.mark.parametrize("blank", [None, "", " ", float("nan"), pd.NA])
def test_a_blank_class_is_refused_by_row(blank):
    with pytest.raises(DataError, match=r"(?s)1 of 3 rows have no label.*row 1"):
        loaders(CategoryBlock, ["a", blank, "b"])


def test_skipping_a_blank_class_keeps_the_others_paired(from_cells):
    with pytest.warns(DataWarning):
        x, y = from_cells(CategoryBlock, ["b", "", "a"], on_error="skip").one_batch()
    assert (x.tolist(), y.tolist()) == ([0, 2], [1, 0])


def test_an_ordered_categorical_is_the_vocabulary_and_its_gaps_are_no_class():
    def column(codes):
        return pd.Series(pd.Categorical.from_codes(codes, ["pos", "neg", "mixed"], ordered=True))

    dls = loaders(CategoryBlock, column([1, 0]))
    assert (list(dls.vocab), targets(dls).tolist()) == (["pos", "neg", "mixed"], [1, 0])
    with pytest.raises(DataError, match="no label"):
        loaders(CategoryBlock, column([1, -1, 0]))


def test_a_class_without_a_training_example_is_kept_and_named():
    with pytest.warns(DataWarning, match="no training example: 'c'"):
        assert list(loaders(CategoryBlock, list("abac"), valid=[2, 3]).vocab) == ["a", "b", "c"]


def test_splits_that_share_no_class_are_refused():
    with pytest.raises(DataError, match="share no class"):
        loaders(CategoryBlock, list("aabb"), valid=[2, 3])


def test_paths_do_not_become_labels():
    declared = DataBlock((ArrayBlock, CategoryBlock), get_x=lambda path: 0)
    with pytest.raises(DataError, match="get_y"):
        declared.dataloaders([Path(f"cat/{number}.png") for number in range(5)])


def test_continuous_values_do_not_become_classes(from_cells):
    with pytest.raises(DataError, match="RegressionBlock"):
        loaders(CategoryBlock, [0.5, 1.0, 2.25])
    with pytest.raises(DataError, match="RegressionBlock"):
        from_cells(CategoryBlock, ["0.5", "1", "2.25"])
    assert targets(loaders(CategoryBlock(vocab=[1, 0.5]), [0.5, 1.0])).tolist() == [1, 0]


@pytest.mark.parametrize("labels", [np.eye(2), [["a"], ["a", "b"]]])
def test_several_labels_in_a_row_point_to_the_other_block(labels):
    with pytest.raises(DataError, match="MultiCategoryBlock"):
        loaders(CategoryBlock, labels)


def test_the_size_of_a_vocabulary_has_a_limit_that_can_be_raised():
    with pytest.raises(DataError, match="max_vocab=3"):
        loaders(CategoryBlock(max_vocab=2), list("abc"))
    assert loaders(CategoryBlock(max_vocab=3), list("abc")).c == 3


def test_a_category_that_is_an_input_sees_training_rows_only():
    declared = DataBlock(
        (CategoryBlock(add_na=True), RegressionBlock),
        get_x=ItemGetter(0),
        get_y=ItemGetter(1),
        splitter=IndexSplitter([2, 3]),
    )
    dls = declared.dataloaders([("b", 0), ("c", 0), ("a", 0), ("c", 0)], **IN_ORDER)
    assert list(dls.vocabs[0]) == ["#na#", "b", "c"]
    assert next(iter(dls.valid))[0].tolist() == [0, 2]


@pytest.mark.parametrize(
    "preds",
    [
        torch.tensor([[0.0, 3.0], [2.0, -1.0]]),
        [torch.tensor([[0.0, 3.0]]), torch.tensor([[2.0, -1.0]])],
        torch.tensor([1, 0]),
        np.array([1, 0]),
        [1, 0],
    ],
)
def test_class_predictions_decode_from_logits_or_ids(preds):
    assert loaders(CategoryBlock, list("abab"), valid=[2, 3]).valid.decode_preds(preds) == ["b", "a"]


def test_one_score_for_two_classes_is_cut_as_the_caller_says():
    valid = loaders(CategoryBlock, list("abab"), valid=[2, 3]).valid
    assert valid.decode_preds(torch.tensor([[0.2], [-2.0]]), logits=True) == ["b", "a"]
    assert valid.decode_preds(torch.tensor([0.9, 0.2]), logits=False) == ["b", "a"]


@pytest.mark.parametrize("preds", [torch.zeros(3, 2), torch.zeros(2, 5), torch.tensor([0, -1]), "ab"])
def test_predictions_that_do_not_fit_are_refused(preds):
    with pytest.raises(DataError):
        loaders(CategoryBlock, list("abab"), valid=[2, 3]).valid.decode_preds(preds)


def test_delimited_labels_are_stripped_and_a_blank_cell_is_a_row_of_zeros(from_cells):
    dls = from_cells(MultiCategoryBlock, ["cat; dog", "dog;cat;", "", "dog;dog"], label_delim=";")
    assert list(dls.vocab) == ["cat", "dog"]
    assert targets(dls).dtype == torch.float32
    assert targets(dls).tolist() == [[1, 1], [1, 1], [0, 0], [0, 1]]
    assert decoded(dls) == [["cat", "dog"], ["cat", "dog"], [], ["dog"]]


def test_a_list_of_class_labels_keeps_the_order_of_their_names():
    names = ("pos", "neg", "mixed")
    dls = loaders(MultiCategoryBlock, [NamedLabels(["neg"], names), NamedLabels(["pos", None], names)])
    assert (tuple(dls.vocab), targets(dls).tolist()) == (names, [[0, 1, 0], [1, 0, 0]])


def test_a_class_label_inside_a_struct_keeps_the_order_of_its_names():
    kind = datasets.ClassLabel(names=["pos", "neg", "mixed"])
    rows = datasets.Dataset.from_dict(
        {"x": [0.5, 1.5], "votes": [[{"kind": 1}], [{"kind": 0}, {"kind": 1}]]},
        datasets.Features({"x": datasets.Value("float32"), "votes": [{"kind": kind}]}),
    )
    for block, get_y, expected in [
        (CategoryBlock, lambda row: row["votes"][0]["kind"], [1, 0]),
        (MultiCategoryBlock, lambda row: [vote["kind"] for vote in row["votes"]], [[0, 1, 0], [1, 1, 0]]),
    ]:
        declared = DataBlock(
            (ArrayBlock, block), get_x=ColReader("x"), get_y=get_y, splitter=IndexSplitter([])
        )
        dls = declared.dataloaders(rows, **IN_ORDER)
        assert (dls.vocab, targets(dls).tolist()) == (["pos", "neg", "mixed"], expected)


def test_a_string_is_one_label_and_never_letters():
    dls = loaders(MultiCategoryBlock, ["cat", ["dog", "cat"], None, "['dog']", {"cat"}])
    assert targets(dls).tolist() == [[1, 0], [1, 1], [0, 0], [0, 1], [1, 0]]


@pytest.mark.parametrize("cell", ["cat;dog", "cat dog"])
def test_labels_left_unsplit_are_refused_unless_the_vocab_lists_them(cell):
    with pytest.raises(DataError, match=r"label_delim=.*`vocab`"):
        loaders(MultiCategoryBlock, [cell, "cat"])
    assert targets(loaders(MultiCategoryBlock(vocab=["cat", cell]), [cell, "cat"])).tolist() == [
        [0, 1],
        [1, 0],
    ]


def test_a_given_delimiter_is_the_only_one(from_cells):
    dls = from_cells(MultiCategoryBlock, ["cats, big", "dogs"], label_delim=";")
    assert list(dls.vocab) == ["cats, big", "dogs"]


@pytest.mark.parametrize("block", [MultiCategoryBlock, MultiCategoryBlock(encoded=True)])
@pytest.mark.parametrize("dtype", [int, bool, str])
def test_columns_of_zeros_and_ones_are_the_classes_as_given(block, dtype):
    dls = loaders(block, pd.DataFrame({"dog": [1, 0, 0], "cat": [1, 1, 0]}).astype(dtype))
    assert (list(dls.vocab), targets(dls).tolist()) == (["dog", "cat"], [[1, 1], [0, 1], [0, 0]])


def test_encoded_columns_follow_a_vocab_that_names_them_in_another_order():
    table = pd.DataFrame({"dog": [1, 0], "cat": [0, 0]})
    assert targets(loaders(MultiCategoryBlock(True, ["cat", "dog"]), table)).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("block", "labels", "message"),
    [
        (MultiCategoryBlock, np.eye(3), "encoded=True"),
        (MultiCategoryBlock(encoded=True), [[0, 1], [-1, 1]], "row 1: -1"),
        (MultiCategoryBlock(encoded=True, vocab=["a"]), np.eye(2), "2 values"),
        (MultiCategoryBlock(vocab=["a"]), [["a"], [], ["a", "b"]], "row 2: 'b'"),
    ],
)
def test_several_labels_that_cannot_be_right_are_refused(block, labels, message):
    with pytest.raises(DataError, match=message):
        loaders(block, labels)


def test_multi_label_predictions_decode_from_logits_or_probabilities():
    valid = loaders(MultiCategoryBlock, [["a", "b"], ["a"]], valid=[1]).valid
    assert valid.decode_preds(torch.tensor([[-1.0, 0.3]]), logits=True) == [["b"]]
    assert valid.decode_preds(torch.tensor([[0.8, 0.3]]), logits=False) == [["a"]]


@pytest.mark.parametrize(
    ("block", "values", "expected"),
    [
        (RegressionBlock, [1, 2], [1, 2]),
        (RegressionBlock, ["1", " 2.5e0"], [1, 2.5]),
        (RegressionBlock(n_out=1), [1, 2], [[1], [2]]),
        (RegressionBlock, [torch.tensor([1, 2]), np.array([3.5, 4])], [[1, 2], [3.5, 4]]),
        (RegressionBlock, pd.DataFrame({"a": ["1", "2"], "b": [3, 4]}), [[1, 3], [2, 4]]),
        (RegressionBlock, pd.Series([[1, 2], [3, 4]]), [[1, 2], [3, 4]]),
        (RegressionBlock(n_out=2), np.array([[[1, 2]], [[3, 4]]]), [[1, 2], [3, 4]]),
    ],
)
def test_regression_targets_are_float32(block, values, expected):
    y = targets(loaders(block, values))
    assert (y.dtype, y.tolist()) == (torch.float32, expected)


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "blank"),
        ("NA", "blank"),
        ("inf", "infinite"),
        ("1e39", "float32"),
        ("1,5", "decimal="),
        ("tall", "tall"),
    ],
)
def test_a_regression_cell_that_is_no_finite_number_is_refused_by_line(from_cells, cell, message):
    with pytest.raises(DataError, match=message) as refusal:
        from_cells(RegressionBlock, ["1.5", cell, "2"])
    assert "line 3" in str(refusal.value)


def test_n_out_must_match_the_rows():
    with pytest.raises(DataError, match="n_out=3"):
        loaders(RegressionBlock(n_out=3), np.zeros((2, 2)))


def test_numbers_decode_as_they_were_typed():
    dls = loaders(RegressionBlock, [0.1, 22.0, 3.0], valid=[2])
    assert (decoded(dls), dls.c) == ([0.1, 22.0], 1)
    assert dls.valid.decode_preds(torch.tensor([[2.5]])) == [2.5]


def test_an_accent_is_one_class_however_it_is_stored():
    dls = loaders(CategoryBlock, ["caf\u00e9", "cafe\u0301", "bar"])
    assert (list(dls.vocab), targets(dls).tolist()) == (["bar", "caf\u00e9"], [1, 1, 0])


def test_a_class_has_one_name_and_number_on_every_system():
    assert list(loaders(CategoryBlock, ["cafe\u0301", "caff"]).vocab) == ["caff", "caf\u00e9"]
