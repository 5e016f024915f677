"""With no splitter, marked splits are followed and copies stay on one side."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from blocks import (
    ArrayBlock,
    ArrayDataLoaders,
    CategoryBlock,
    ColReader,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    ImageDataLoaders,
    ItemGetter,
    MaskBlock,
    RandomSplitter,
    RegressionBlock,
    SegmentationDataLoaders,
    TabularDataLoaders,
    TagDataLoaders,
    TextBlock,
    TextDataLoaders,
    TransformBlock,
    get_files,
    get_image_files,
    get_text_files,
    parent_label,
)
from tests.making import noise


def fill(root, *folders, count=6, suffix="png"):
    for place, folder in enumerate(folders):
        (root / folder).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.fromarray(noise(8, 8, 100 * place + number)).save(root / folder / f"{number}.{suffix}")
    return root


def by_folder(root, get_y=parent_label, target=CategoryBlock, **declared):
    block = DataBlock((ImageBlock(8), target), get_items=get_image_files, get_y=get_y, **declared)
    return block.dataloaders(root)


def homes(dls, root, depth=0):
    return [{Path(file).relative_to(root).parts[depth] for file in loader.items} for loader in dls]


def notes(count=40, **columns):
    texts = [f"note {number} on the weather" for number in range(count)]
    return pd.DataFrame({"text": texts, "label": ["wet", "dry"] * (count // 2), **columns})


def rows_of(dls):
    return [sorted(loader.indices) for loader in dls]


def drawn(count, held_out, seed=0):
    order = torch.randperm(count, generator=torch.Generator().manual_seed(seed)).tolist()
    return [order[held_out:], order[:held_out]]


@pytest.mark.parametrize(
    "splits",
    [("train", "valid", "test"), ("Training", "VAL", "Testing"), ("seg_train", "val2017", "test-set")],
)
def test_a_declaration_follows_split_folders(tmp_path, splits):
    fill(tmp_path, *(f"{split}/{name}" for split in splits for name in "ab"))
    dls = by_folder(tmp_path)
    assert homes(dls, tmp_path) == [{split} for split in splits]
    assert len(dls.test.one_batch()) == 2


@pytest.mark.parametrize("pattern", ["images/{split}/{name}", "{name}/{split}"])
def test_split_folders_are_found_at_any_depth(tmp_path, pattern):
    fill(tmp_path, *(pattern.format(split=split, name=name) for split in ("train", "val") for name in "ab"))
    dls = by_folder(tmp_path, lambda file: "a" in file.relative_to(tmp_path).parts)
    assert homes(dls, tmp_path, 1) == [{"train"}, {"val"}]


def test_the_real_photos_train_on_no_validation_file(data):
    assert homes(by_folder(data / "ants_bees"), data / "ants_bees") == [{"train"}, {"val"}]


def test_validation_is_drawn_from_training_beside_a_test_folder(tmp_path):
    dls = by_folder(fill(tmp_path, "train/a", "train/b", "test/a", "test/b", count=10))
    assert homes(dls, tmp_path) == [{"train"}, {"train"}, {"test"}]
    assert [len(loader.items) for loader in dls] == [16, 4, 20]


@pytest.mark.parametrize("folder", ["test", "test/unknown", "test1"])
@pytest.mark.parametrize("get_y", [parent_label, lambda file: file.parent.name])
def test_a_test_folder_without_classes_is_unlabelled(tmp_path, folder, get_y):
    dls = by_folder(fill(tmp_path, "train/a", "train/b", folder), get_y)
    assert dls.vocab == ["a", "b"] and len(dls.test.one_batch()) == 1


def test_test_images_without_masks_are_unlabelled(tmp_path):
    fill(tmp_path, "images/train", "images/test")
    (tmp_path / "masks/train").mkdir(parents=True)
    for number in range(6):
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(tmp_path / f"masks/train/{number}.png")
    dls = by_folder(
        tmp_path / "images", lambda file: tmp_path / "masks" / file.parent.name / file.name, MaskBlock
    )
    assert len(dls.train.one_batch()) == 2 and len(dls.test.one_batch()) == 1


@pytest.mark.parametrize(
    "classes",
    [("bus", "car", "train"), ("invalid", "valid"), ("control", "test"), ("freight_train", "test_tube")],
)
def test_classes_named_like_splits_are_classes(tmp_path, classes):
    dls = by_folder(fill(tmp_path, *classes))
    assert dls.vocab == list(classes)
    assert [loader.indices for loader in dls] == drawn(6 * len(classes), 6 * len(classes) // 5)


def test_a_class_called_train_is_one_whatever_reads_the_labels(tmp_path):
    dls = by_folder(fill(tmp_path, "bus", "car", "train"), lambda file: len(file.parent.name))
    assert [loader.indices for loader in dls] == drawn(18, 3)


def test_folders_both_above_and_below_the_splits_need_a_word_on_the_classes(tmp_path):
    fill(
        tmp_path,
        *(
            f"{time}/{split}/{name}"
            for time in ("day", "night")
            for split in ("train", "val")
            for name in "ab"
        ),
    )
    with pytest.raises(DataError, match=r"vocab=\['day', 'night'\]"):
        ImageDataLoaders.from_folder(tmp_path, size=8)
    assert homes(ImageDataLoaders.from_folder(tmp_path, size=8, vocab=["day", "night"]), tmp_path, 1) == [
        {"train"},
        {"val"},
    ]


def test_a_split_name_above_all_the_files_marks_nothing(tmp_path):
    assert len(by_folder(fill(tmp_path / "test" / "valid", "a", "b")).valid.items) == 2


@pytest.mark.parametrize(
    ("folders", "message"),
    [
        (["train/a", "train/b", "holdout/a", "holdout/b"], "valid_name='holdout'"),
        (["a", "b", "test"], "may be a class.*RandomSplitter"),
        (["train/a", "train/b", "val/a", "val/b", "extra/a"], "'extra'.*GrandparentSplitter.*RandomSplitter"),
    ],
)
def test_folders_that_leave_the_split_open_are_refused_until_a_splitter_is_given(tmp_path, folders, message):
    with pytest.raises(DataError, match=message):
        by_folder(fill(tmp_path, *folders))
    dls = by_folder(tmp_path, splitter=RandomSplitter())
    assert [loader.indices for loader in dls] == drawn(6 * len(folders), 6 * len(folders) // 5)


def test_a_picture_beside_the_split_folders_is_left_out(tmp_path):
    fill(tmp_path, "train/a", "train/b", "val/a", "val/b")
    Image.new("RGB", (8, 8)).save(tmp_path / "cover.png")
    with pytest.warns(DataWarning, match="no split.*\n.*cover.png"):
        assert by_folder(tmp_path).vocab == ["a", "b"]


@pytest.mark.parametrize(
    ("folders", "culprit"),
    [
        (["train/a", "train/b", "test"], "test"),
        (["train/a", "train/a/young", "train/b"], "young"),
        (["train/a", "train/b", "train"], "train"),
        (["a/images", "b/images"], "images"),
        (["set/a", "set/b", "set"], "set"),
    ],
)
def test_parent_label_makes_no_class_of_a_folder_that_is_none(tmp_path, folders, culprit):
    root = fill(tmp_path, *folders) / ("set" if culprit == "set" else "")
    with pytest.raises(DataError, match=f"make a class of .*{culprit}'"):
        by_folder(root, splitter=RandomSplitter())


def test_files_named_in_a_table_follow_their_folders(tmp_path):
    files = get_image_files(fill(tmp_path, "train", "val"))
    table = pd.DataFrame(
        {"image": [file.relative_to(tmp_path).as_posix() for file in files], "label": [0, 1] * 6}
    )
    assert rows_of(ImageDataLoaders.from_df(table, tmp_path, size=8)) == [list(range(6)), list(range(6, 12))]


@pytest.mark.parametrize(
    "columns",
    [
        {"split": ["train"] * 20 + ["valid"] * 10 + ["test"] * 10},
        {"Part": ["Training"] * 20 + ["dev "] * 10 + ["TEST"] * 10},
        {"is_valid": [0] * 20 + [1] * 10 + [0] * 10, "is_test": [False] * 30 + [True] * 10},
    ],
)
def test_a_column_that_marks_the_splits_is_followed(columns):
    table, wanted = notes(**columns), [list(range(20)), list(range(20, 30)), list(range(30, 40))]
    assert rows_of(TextDataLoaders.from_df(table)) == wanted
    block = DataBlock((TextBlock, CategoryBlock), get_x=ItemGetter("text"), get_y=ItemGetter("label"))
    assert rows_of(block.dataloaders(table.to_dict("records"))) == wanted
    anew = TextDataLoaders.from_df(table, valid_pct=0.2)
    assert [loader.indices for loader in anew] == [*drawn(30, 6), wanted[2]]


def test_rows_that_are_not_for_training_are_a_test_split():
    dls = TextDataLoaders.from_df(notes(is_train=[True] * 30 + [False] * 10))
    assert [loader.indices for loader in dls] == [*drawn(30, 6), list(range(30, 40))]


@pytest.mark.parametrize(
    "columns",
    [
        {"split": ["train"] * 30 + ["valid"] * 9 + [None]},
        {"split": ["train"] * 30 + ["test_matched"] * 10},
        {"dataset": ["extra"] * 10 + ["train"] * 20 + ["val"] * 10},
        {"valid": [False] * 30 + [True] * 10},
        {"partition": [0] * 20 + [1] * 10 + [2] * 10},
        {"split": ["train"] * 30 + ["valid"] * 10, "is_valid": [True] * 10 + [False] * 30},
    ],
)
def test_a_column_that_marks_unclear_splits_is_refused(columns):
    with pytest.raises(DataError, match="splitter=ColSplitter"):
        TextDataLoaders.from_df(notes(**columns))
    assert len(TextDataLoaders.from_df(notes(**columns), splitter=RandomSplitter()).valid.items) == 8


@pytest.mark.parametrize(
    "columns",
    [{"vehicle": ["train", "bus"] * 20}, {"is_valid": [True] * 40}, {"split": np.linspace(1, 3, 40)}],
)
def test_other_columns_mark_nothing(columns):
    assert [loader.indices for loader in TextDataLoaders.from_df(notes(**columns))] == drawn(40, 8)


def test_a_target_called_is_valid_marks_nothing():
    table = pd.DataFrame({"amount": np.linspace(0, 1, 40), "is_valid": [True, False] * 20})
    assert [loader.indices for loader in TabularDataLoaders.from_df(table, y_names="is_valid")] == drawn(
        40, 8
    )


@pytest.mark.parametrize("seed", range(5))
def test_copies_of_a_text_stay_in_one_split(seed):
    table = pd.concat(
        [notes(), notes().assign(text=lambda each: each.text + " "), notes(20)], ignore_index=True
    )
    dls = TextDataLoaders.from_df(table, test_pct=0.1, seed=seed)
    texts = [set(loader.items.text.str.strip()) for loader in dls]
    assert sum(map(len, texts)) == 40
    assert [len(loader.items) for loader in dls] == pytest.approx([70, 20, 10], abs=2)


def test_copies_of_a_tagged_sentence_stay_in_one_split():
    table = pd.DataFrame(
        {"words": [["go", f"to{number % 20}"] for number in range(60)], "tags": [["O", "O"]] * 60}
    )
    train, valid = ({words[1] for words in loader.items.words} for loader in TagDataLoaders.from_df(table))
    assert len(valid) == 4 and train.isdisjoint(valid)


def test_pairs_that_share_either_text_stay_in_one_split():
    rows = [
        (f"claim {number // 2}", f"source {(number + 1) % 4 // 2 + number // 4 * 2}", "ab"[number % 2])
        for number in range(80)
    ]
    table = pd.DataFrame(rows, columns=["claim", "source", "label"])
    dls = TextDataLoaders.from_df(table, text_col=["claim", "source"], label_col="label")
    assert len(dls.valid.items) == 16
    for column in ("claim", "source"):
        assert set(dls.train.items[column]).isdisjoint(dls.valid.items[column])


def test_pairs_that_chain_the_whole_set_are_split_by_their_first_text():
    rows = [(f"query {number // 12}", f"page {number % 12}", "ab"[number % 2]) for number in range(240)]
    table = pd.DataFrame(rows, columns=["query", "page", "label"])
    dls = TextDataLoaders.from_df(table, text_col=["query", "page"], label_col="label")
    assert Counter(Counter(dls.valid.items["query"]).values()) == {12: 4}


@pytest.mark.parametrize("copy", [lambda old, new: new.write_bytes(old.read_bytes()), os.link, os.symlink])
def test_copies_of_a_file_stay_in_one_split(tmp_path, copy):
    for file in get_image_files(fill(tmp_path, "a", "b", count=10)):
        copy(file, file.with_stem(f"{file.stem} (1)"))
    for dls in (ImageDataLoaders.from_folder(tmp_path, size=8), by_folder(tmp_path)):
        train, valid = ({file.read_bytes() for file in loader.items} for loader in dls)
        assert (len(train), len(valid)) == (16, 4) and train.isdisjoint(valid)


def test_copies_are_kept_together_beside_a_test_folder_and_under_masks(tmp_path):
    for file in get_image_files(fill(tmp_path / "images", "train", "test", count=20)):
        file.with_stem(f"{file.stem}b").write_bytes(file.read_bytes())
    for file in get_image_files(tmp_path / "images"):
        mask = tmp_path / "masks" / file.parent.name / file.name
        mask.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.eye(8, dtype=np.uint8)).save(mask)
    dls = SegmentationDataLoaders.from_folder(tmp_path / "images", tmp_path / "masks", size=8)
    train, valid, test = ({file.stem.rstrip("b") for file in loader.items} for loader in dls)
    assert (len(train), len(valid), len(test)) == (16, 4, 20) and train.isdisjoint(valid)


def test_large_files_that_differ_in_one_byte_are_no_copies(tmp_path):
    for number in range(30):
        (tmp_path / f"{number:02}.bin").write_bytes(bytes(20_000) + bytes([number]))
    block = DataBlock(
        (TransformBlock(lambda file: file.read_bytes()[-1]), RegressionBlock),
        get_items=get_files,
        get_y=lambda _: 0.5,
    )
    assert [loader.indices for loader in block.dataloaders(tmp_path)] == drawn(30, 6)


def test_files_that_a_getter_loads_are_compared_too(tmp_path):
    for number in range(40):
        np.save(tmp_path / f"{number}.npy", np.full(3, number % 20, np.float32))
    block = DataBlock((ArrayBlock, RegressionBlock), get_items=get_files, get_x=np.load, get_y=lambda _: 0.5)
    train, valid = ({int(file.stem) % 20 for file in loader.items} for loader in block.dataloaders(tmp_path))
    assert len(valid) == 4 and train.isdisjoint(valid)


def test_a_getter_runs_once_for_each_row(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.txt").write_text(f"line {number % 20}")
    reads = []

    def read(file):
        reads.append(file)
        return file.read_text()

    dls = DataBlock(
        (TextBlock, RegressionBlock), get_items=get_text_files, get_x=read, get_y=lambda _: 0.5
    ).dataloaders(tmp_path)
    assert len(reads) == 40 and len({file.read_text() for file in dls.valid.items}) == 4


def test_a_row_that_cannot_be_read_is_still_skipped_by_name():
    def text(number):
        return f"word {number % 20} {1 // (number != 7)}"

    block = DataBlock((TextBlock, RegressionBlock), get_x=text, get_y=float)
    with pytest.warns(DataWarning, match="row 7"):
        dls = block.dataloaders(list(range(40)), on_error="skip")
    assert {row % 20 for row in dls.train.indices}.isdisjoint(row % 20 for row in dls.valid.indices)


def test_without_copies_the_split_is_the_random_one():
    assert [loader.indices for loader in TextDataLoaders.from_df(notes(), seed=5)] == drawn(40, 8, 5)


def test_equal_numbers_and_toys_are_split_at_random():
    numbers = ArrayDataLoaders.from_arrays(np.arange(60.0)[:, None] % 20, np.arange(60) % 2)
    toy = TextDataLoaders.from_df(notes(60).assign(text=[f"word {number % 9}" for number in range(60)]))
    levels = DataBlock((CategoryBlock, RegressionBlock), get_x=ColReader("user"), get_y=ColReader("stars"))
    ratings = levels.dataloaders(
        pd.DataFrame({"user": [f"u{number % 12}" for number in range(60)], "stars": 0.5})
    )
    for dls in (numbers, toy, ratings):
        assert [loader.indices for loader in dls] == drawn(60, 12)


def test_with_nothing_held_out_and_no_shuffle_the_order_is_the_sources():
    assert TextDataLoaders.from_df(notes(), valid_pct=0, shuffle=False).train.indices == list(range(40))


def test_a_state_from_a_random_split_names_the_splitter_that_takes_it():
    table = notes(is_valid=[False] * 30 + [True] * 10)
    state = TextDataLoaders.from_df(table, splitter=RandomSplitter()).train.state_dict()
    with pytest.raises(DataError, match=r"splitter=RandomSplitter\("):
        TextDataLoaders.from_df(table).train.load_state_dict(state)
