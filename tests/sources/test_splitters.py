import json
import pickle
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from operator import itemgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from blocks import DataError, DataWarning
from blocks.sources.getters import ItemGetter
from blocks.sources.source import Zipped
from blocks.sources.splitters import (
    ColSplitter,
    EndSplitter,
    FileSplitter,
    FuncSplitter,
    GrandparentSplitter,
    GroupSplitter,
    IndexSplitter,
    KFoldSplitter,
    MaskSplitter,
    RandomSplitter,
    StratifiedSplitter,
    factory_splitter,
)
from blocks.sources.splitters.base import Unlabelled

quick = settings(derandomize=True, database=None, deadline=None, max_examples=40)
LABEL, GROUP = itemgetter(0), itemgetter(1)
labelled_rows = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 15)), max_size=60).map(
    lambda rows: rows + [(0, group) for group in range(8)]
)
shares = st.sampled_from([0, 0.1, 0.25, 0.45])
seeds = st.integers(0, 2**32)


def plain(splits):
    return [list(rows) for rows in splits]


def paths(*names):
    return [Path("/home/train/data", name) for name in names]


@quick
@given(labelled_rows, shares, shares, seeds)
def test_splits_are_disjoint_complete_and_leave_training_rows(rows, valid_pct, test_pct, seed):
    for splitter in (
        RandomSplitter(valid_pct, seed, test_pct),
        StratifiedSplitter(LABEL, valid_pct, seed, test_pct),
        GroupSplitter(GROUP, valid_pct, seed, test_pct),
        KFoldSplitter(3, seed % 3, seed, LABEL, None, test_pct),
        KFoldSplitter(2, seed % 2, seed, LABEL, GROUP, test_pct),
    ):
        splits = plain(splitter(rows))
        assert len(splits) == (3 if test_pct else 2)
        assert sorted(row for split in splits for row in split) == list(range(len(rows)))
        assert splits[0]
        assert splits == plain(pickle.loads(pickle.dumps(splitter))(rows))


@quick
@given(labelled_rows, shares, seeds)
def test_each_class_gets_its_share_and_keeps_a_training_row(rows, valid_pct, seed):
    train, valid = StratifiedSplitter(LABEL, valid_pct, seed)(rows)
    held = Counter(rows[row][0] for row in valid)
    for label, count in Counter(map(LABEL, rows)).items():
        assert abs(held[label] - count * valid_pct) <= 1
    assert {rows[row][0] for row in train} == set(map(LABEL, rows))


@quick
@given(labelled_rows, seeds)
def test_no_group_is_in_two_splits(rows, seed):
    for splitter in (GroupSplitter(GROUP, 0.3, seed, 0.2), KFoldSplitter(3, 1, seed, LABEL, GROUP, 0.1)):
        groups = [{rows[row][1] for row in split} for split in splitter(rows)]
        assert all(groups)
        assert sum(map(len, groups)) == len(set(map(GROUP, rows)))


@quick
@given(labelled_rows, seeds, st.sampled_from([None, LABEL]), st.sampled_from([None, GROUP]))
def test_the_folds_validate_each_row_once_and_share_one_test_split(rows, seed, label, group):
    folds = [plain(KFoldSplitter(3, fold, seed, label, group, 0.15)(rows)) for fold in range(3)]
    assert folds[0][2] == folds[1][2] == folds[2][2]
    assert sorted([*folds[0][2], *(row for fold in folds for row in fold[1])]) == list(range(len(rows)))


def test_folds_balance_classes_across_groups():
    frame = pd.DataFrame({"patient": np.arange(200) // 5, "ill": np.arange(200) < 40})
    for fold in range(4):
        _, valid = KFoldSplitter(4, fold, label_func="ill", group_func="patient")(frame)
        assert frame.ill[list(valid)].value_counts().to_dict() == {False: 40, True: 10}


def test_one_huge_group_does_not_swamp_validation():
    groups = [0] * 60 + list(range(1, 41))
    assert {len(GroupSplitter(int, 0.2, seed)(groups)[1]) for seed in range(10)} == {20}


@pytest.mark.skipif(find_spec("fastai") is None, reason="fastai is not installed")
def test_random_splitter_gives_fastais_indices():
    cases = [(10, 0.2, 42), (997, 0.29, 0), (100, 0.57, 7)]
    # In a process of its own, because importing fastai patches pathlib and torch.
    script = f"""from fastai.data.transforms import RandomSplitter
print([[list(map(int, rows)) for rows in RandomSplitter(pct, seed)(range(n))] for n, pct, seed in {cases}])"""
    theirs = json.loads(subprocess.check_output([sys.executable, "-c", script]))
    assert [plain(RandomSplitter(pct, seed)(range(n))) for n, pct, seed in cases] == theirs


def test_no_seed_means_zero_and_global_generators_are_left_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    for make in (RandomSplitter, KFoldSplitter, lambda seed: GroupSplitter(int, seed=seed)):
        assert make(seed=None)(range(50)) == make(seed=0)(range(50)) != make(seed=1)(range(50))
    assert torch.equal(torch.get_rng_state(), before[0])
    assert np.array_equal(np.random.get_state()[1], before[1])


def test_a_test_split_leaves_validation_as_it_was():
    train, valid, test = RandomSplitter(0.2, 1, test_pct=0.1)(range(50))
    assert (len(train), len(test)) == (35, 5)
    assert valid == RandomSplitter(0.2, 1)(range(50))[1]


def test_every_kind_of_source_gives_the_same_split():
    labels = np.arange(20) % 2
    expected = StratifiedSplitter(ItemGetter(1))([(0, label) for label in labels])
    for source in (
        pd.DataFrame({"x": 0, "y": labels}, index=range(40, 20, -1)),
        np.stack([labels * 0, labels], axis=1),
        Zipped(labels, labels[:, None]),
        torch.utils.data.TensorDataset(torch.zeros(20), torch.tensor(labels)),
    ):
        assert StratifiedSplitter(ItemGetter(1))(source) == expected


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: RandomSplitter(20), "write 0.2"),
        (lambda: RandomSplitter(0.5, test_pct=0.5), "no rows for training"),
        (lambda: RandomSplitter(seed=-1), "`seed`"),
        (lambda: StratifiedSplitter(0.2), "`label_func`"),
        (lambda: StratifiedSplitter(float)(range(10)), "a label of its own"),
        (lambda: GroupSplitter(bool)([1, 2, 3]), "1 group"),
        (lambda: GroupSplitter(GROUP)([(0, "a"), (0, "b"), (0, None)]), "no group for 1 of 3 rows.\n  row 2"),
        (lambda: KFoldSplitter(5, 5), "from 0 to 4"),
        (lambda: KFoldSplitter(5)(range(3)), "only 3 folds"),
        (lambda: EndSplitter(1), "below 1"),
        (lambda: IndexSplitter([True, False]), "MaskSplitter"),
        (lambda: IndexSplitter(3), "row positions"),
        (lambda: IndexSplitter([3])(range(3)), "from 0 to 2"),
        (lambda: IndexSplitter([1, 1])(range(3)), "more than once"),
        (lambda: MaskSplitter([0, 2]), "IndexSplitter"),
        (lambda: MaskSplitter([True])(range(3)), "1 values for 3 rows"),
        (lambda: FuncSplitter(str)(["cat"]), "gave 'cat'"),
    ],
)
def test_mistakes_are_refused_with_their_fix(attempt, message):
    with pytest.raises(DataError, match=message):
        attempt()


def test_splitters_by_position():
    assert plain(IndexSplitter(np.array([3, 1]))(range(5))) == [[0, 2, 4], [3, 1]]
    assert plain(IndexSplitter([])(range(2))) == [[0, 1], []]
    assert plain(MaskSplitter(pd.Series([True, False, True], [9, 8, 7]))(range(3))) == [[1], [0, 2]]
    assert plain(EndSplitter(0.4)(range(5))) == [[0, 1, 2], [3, 4]]
    assert plain(EndSplitter(0.4, valid_last=False)(range(5))) == [[2, 3, 4], [0, 1]]
    assert plain(EndSplitter(0.2)(range(3))) == [[0, 1, 2], []]


def test_func_splitter_takes_flags_and_split_names():
    assert plain(FuncSplitter(lambda item: item > 1)(np.arange(4))) == [[0, 1], [2, 3]]
    assert plain(FuncSplitter(str)(["test", "train", "valid"])) == [[1], [2], [0]]


@pytest.mark.parametrize(
    "column",
    [
        [False, True, False],
        ["False", "TRUE ", "false"],
        [0, 1, 0],
        [0.0, 1.0, 0.0],
        ["0.0", "1", "no"],
        ["train", "val", "Training"],
        pd.Categorical(["train", "valid", "train"]),
    ],
)
def test_split_columns_are_understood(column):
    assert plain(ColSplitter()(pd.DataFrame({"is_valid": column}, index=[5, 3, 4]))) == [[0, 2], [1]]


def test_test_rows_never_train_unless_they_validate():
    frame = pd.DataFrame({"split": ["test", "train", "valid"]})
    assert plain(ColSplitter("split")(frame)) == plain(ColSplitter(0, on="valid")(frame)) == [[1], [2], [0]]
    assert plain(ColSplitter("split", on=["test", "valid"])(frame)) == [[1], [0, 2]]
    with pytest.warns(DataWarning, match="on='test'"):
        assert plain(ColSplitter("split")(frame[:2])) == [[1], [], [0]]


@pytest.mark.parametrize("folds", [[0, 1, 2], ["0", "1", "2"]])
def test_fold_numbers_need_a_fold(folds):
    frame = pd.DataFrame({"fold": folds})
    with pytest.raises(DataError, match=r"Which fold.*ColSplitter\('fold', on=0\)"):
        ColSplitter("fold")(frame)
    assert plain(ColSplitter("fold", on=0)(frame)) == [[1, 2], [0]]
    with pytest.raises(DataError, match="`on` names 3"):
        ColSplitter("fold", on=3)(frame)


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("is_valid", [True, None, False], "blank in 1 of 3 rows.\n  row 1"),
        ("split", ["train", "holdout"], "on='holdout'"),
        ("is_train", [True, False], "on=False"),
    ],
)
def test_doubtful_split_columns_are_refused(name, column, message):
    with pytest.raises(DataError, match=message):
        ColSplitter(name)(pd.DataFrame({name: column}))


@pytest.mark.parametrize("text", ["b.jpg\n", "\ufeffb.jpg \r\n\r\n", "dog/b", ".\\dog\\b.jpg", '"b.jpg"'])
def test_file_splitter_reads_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "valid.txt").write_bytes(text.encode())
    assert plain(FileSplitter(tmp_path / "valid.txt")(paths("cat/ab.jpg", "dog/b.jpg"))) == [[0], [1]]


def test_file_splitter_reports_names_that_match_nothing(tmp_path):
    file = tmp_path / "valid.txt"
    file.write_text("b.jpg\nz.jpg")
    with pytest.raises(DataError, match="1 of the 2 names.*\n  'z.jpg'"):
        FileSplitter(file)(paths("a.jpg", "b.jpg"))
    with pytest.raises(DataError, match="2 of the 2 names"):
        FileSplitter(file)(paths("a.jpg"))
    file.write_text("b.jpg", "utf-16")
    assert plain(FileSplitter(file)(paths("a.jpg", "b.jpg"))) == [[0], [1]]


@pytest.mark.parametrize("valid", ["valid", "val", "Validation"])
def test_grandparent_splitter_knows_the_usual_names(valid):
    assert plain(GrandparentSplitter()(paths(f"{valid}/cat/1.jpg", "Train/cat/2.jpg"))) == [[1], [0]]


def test_only_the_top_split_folders_count():
    files = paths(
        "train/cat/valid/x/1.jpg", "valid/train/2.jpg", "valid/bus/train/x/3.jpg", "old/train/a/4.jpg"
    )
    with pytest.warns(DataWarning, match="leaves out 1 file.*\n.*4.jpg"):
        assert plain(GrandparentSplitter()(files)) == [[0], [1, 2]]


@pytest.mark.parametrize(
    ("file", "unlabelled"), [("test/3.jpg", True), ("test/unknown/3.jpg", True), ("test/cat/3.jpg", False)]
)
def test_a_test_folder_is_a_third_split(file, unlabelled):
    splits = GrandparentSplitter()(paths("train/cat/1.jpg", "valid/cat/2.jpg", file))
    assert plain(splits) == [[0], [1], [2]]
    assert isinstance(splits[2], Unlabelled) == unlabelled


def test_a_loose_file_is_not_labelled_with_its_splits_name():
    files = paths("train/cat/1.jpg", "train/2.jpg", "valid/cat/3.jpg", "test/cat/4.jpg", "test/5.jpg")
    with pytest.warns(DataWarning, match="leaves out 2 files"):
        assert plain(GrandparentSplitter()(files)) == [[0], [2], [3]]


def test_absent_split_folders_are_reported():
    files = paths("train/cat/1.jpg", "test/cat/2.jpg")
    assert plain(GrandparentSplitter(valid_name="test")(files)) == [[0], [1]]
    with pytest.warns(DataWarning, match="no validation rows"):
        GrandparentSplitter()(files)
    with pytest.raises(DataError, match="valid_name="):
        GrandparentSplitter()(paths("train/cat/1.jpg", "holdout/cat/2.jpg"))
    with pytest.raises(DataError, match="'data/cat', 'data/dog'.*RandomSplitter"):
        GrandparentSplitter()([Path("data/cat/1.jpg"), Path("data/dog/2.jpg")])


def choose(splitter=None, valid_pct=None, test_pct=0, **others):
    return factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=3, **others)


def test_a_factory_gets_the_splitter_that_its_arguments_name():
    assert plain(choose()(range(50))) == plain(RandomSplitter(0.2, 3)(range(50)))
    assert plain(choose(valid_pct=0, test_pct=0.1)(range(50))) == plain(RandomSplitter(0, 3, 0.1)(range(50)))
    assert choose(EndSplitter()) == EndSplitter()
    assert choose(valid_col=0) == ColSplitter(0)


@pytest.mark.parametrize(
    "arguments",
    [
        {"splitter": EndSplitter(), "valid_pct": 0.2},
        {"splitter": EndSplitter(), "test_pct": 0.1},
        {"valid_col": "a", "valid_idx": [0]},
        {"valid_idx": [0], "valid_pct": 0},
    ],
)
def test_a_factory_refuses_two_ways_to_split(arguments):
    with pytest.raises(DataError, match="`{}` and `{}`".format(*arguments)):
        choose(**arguments)


def test_index_labels_that_differ_from_positions_are_refused():
    frame = pd.DataFrame({"x": range(4)}, index=[3, 0, 2, 1])
    for splitter in (
        choose(valid_idx=[0, 1]),
        choose(valid_idx=frame.index[:1]),
        IndexSplitter(frame.index[:1]),
    ):
        with pytest.raises(DataError, match="labels of the DataFrame's index"):
            splitter(frame)
    assert plain(choose(valid_idx=range(2))(frame)) == [[2, 3], [0, 1]]
    assert plain(choose(valid_idx=[0, 1])(frame.set_axis(range(10, 14)))) == [[2, 3], [0, 1]]
