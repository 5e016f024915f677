"""What `test_dl` takes, and how its results pair with its items."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import blocks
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
    MaskBlock,
    MultiCategoryBlock,
    PointBlock,
    RandomCrop,
    TextDataLoaders,
    TransformBlock,
)
from tests.training import as_rank, flat, numbered, rows_in


def trained(shape, **block):
    rows = [(np.zeros(shape, np.uint8), "ab"[row % 2]) for row in range(4)]
    declared = DataBlock((ImageBlock(8, **block), CategoryBlock), splitter=lambda items: ([0, 1], [2, 3]))
    return declared.dataloaders(rows, num_workers=0)


@pytest.mark.parametrize("mode", ["RGB", "L", None])
@pytest.mark.parametrize(
    "image",
    [np.zeros((30, 40, 3), np.uint8), np.zeros((30, 40, 1)), np.zeros((30, 40)), torch.zeros(3, 30, 40)],
    ids=lambda image: str(tuple(image.shape)),
)
def test_one_image_is_not_taken_for_a_stack(tmp_path, image, mode):
    dls = trained((10, 12, 3), mode=mode)
    dls.save(tmp_path / "saved.json")
    for loaders in (dls, blocks.load(tmp_path / "saved.json")):
        with pytest.raises(DataError, match=r"test_dl\(\[item\]\)"):
            loaders.test_dl(image)


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize(
    ("stored", "count"), [((10, 12), 3), ((10, 12), 4), ((10, 12, 3), 1), ((10, 12, 3), 5)]
)
def test_a_stack_of_grey_images_is_taken(tmp_path, stored, count, mode):
    trained(stored, mode=mode).save(tmp_path / "saved.json")
    stack = torch.arange(count).view(-1, 1, 1).expand(-1, 10, 12) / 8
    (x,) = blocks.load(tmp_path / "saved.json").test_dl(stack).one_batch()
    assert x.mean((1, 2, 3)).tolist() == pytest.approx([number / 8 for number in range(count)], abs=1e-5)


def test_one_pair_of_images_is_not_taken_for_two_columns():
    photo = np.zeros((10, 12, 3), np.uint8)
    dls = DataBlock((ImageBlock(8), ImageBlock(8), ArrayBlock)).dataloaders([(photo, photo, 1)] * 5)
    with pytest.raises(DataError, match="looks like one image"):
        dls.test_dl((photo, photo))


def test_one_row_of_a_table_is_not_taken_for_a_column():
    df = pd.DataFrame({"text": ["so good", "so bad", "so so"], "label": list("aba")})
    dls = TextDataLoaders.from_df(df, valid_pct=0)
    assert len(dls.test_dl(df["text"]).dataset) == 3
    with pytest.raises(DataError, match=r"test_dl\(\[item\]\)"):
        dls.test_dl(df.iloc[0])
    assert len(dls.test_dl([df.iloc[0]]).dataset) == 1


@pytest.fixture
def fragile():
    """Loaders of the numbers 0 to 7, and the set of those that cannot be read."""
    broken = set()
    block = TransformBlock(lambda number: number // (number not in broken))
    declared = DataBlock((block, ArrayBlock), splitter=lambda items: ([0, 1], list(range(2, 8))))
    return declared.dataloaders([(number, number) for number in range(8)], bs=2, on_error="skip"), broken


def test_items_and_indices_pair_with_the_predictions_of_the_last_pass(fragile):
    dls, broken = fragile
    broken.add(5)
    with pytest.warns(DataWarning, match="dls.skipped"):
        preds = [x for x, _ in dls.valid]
    next(iter(dls.valid))
    assert (
        dls.valid.decode_preds(preds)
        == dls.valid.indices
        == [x for x, _ in dls.valid.items]
        == [2, 3, 4, 6, 7]
    )
    broken.clear()
    assert dls.valid.decode_preds([x for x, _ in dls.valid]) == dls.valid.indices == [2, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("runner", [lambda own: own, lambda own: own.to_torch(), lambda own: own.new()])
def test_a_test_loader_knows_what_any_pass_over_it_skipped(fragile, runner):
    dls, broken = fragile
    loader = dls.test_dl([10, 11, 12, 13], on_error="skip")
    broken.add(11)
    with pytest.warns(DataWarning, match="`.skipped` of the loader that test_dl returned"):
        preds = [x for (x,) in runner(loader)]
    assert loader.decode_preds(preds) == list(loader.items) == [10, 12, 13]
    assert (loader.indices, [each.index for each in loader.skipped], dls.skipped) == ([0, 2, 3], [1], [])


def test_classes_points_to_vocab():
    with pytest.raises(AttributeError, match=r"dls\.vocab"):
        _ = trained((10, 12)).train.dataset.classes


@pytest.mark.parametrize(
    ("target", "labels", "shape", "yes", "no"),
    [
        (CategoryBlock, ["cat", "dog"], (), "dog", "cat"),
        (MultiCategoryBlock, [["cat"], ["dog"]], (2,), ["cat", "dog"], []),
        (MaskBlock(["sky", "sea"]), [np.eye(2, dtype=np.uint8)] * 2, (1, 2, 2), [[1, 1]] * 2, [[0, 0]] * 2),
    ],
)
def test_a_lone_score_means_what_the_caller_says(target, labels, shape, yes, no):
    image = np.zeros((2, 2, 3), np.uint8)
    dls = DataBlock((ImageBlock(2), target)).dataloaders([(image, label) for label in labels * 5])

    def first(scores, **told):
        preds = torch.stack([torch.full(shape, score) for score in scores])
        return np.asarray(dls.test_dl([image] * len(scores)).decode_preds(preds, **told)[0]).tolist()

    assert first([0.2], logits=True) == first([0.2, -3.0], logits=True) == yes
    assert first([0.2], logits=False) == first([0.2, 0.9], logits=False) == no
    for scores, told in [([0.2], {}), ([-3.0], {}), ([0.2, -3.0], {"logits": False})]:
        with pytest.raises(DataError, match="logits=True"):
            first(scores, **told)
    with pytest.raises(DataError, match="NaN"):
        first([torch.nan], logits=True)


def test_too_few_predictions_for_a_block_of_ones_own_are_refused():
    loader = DataBlock((ArrayBlock, TransformBlock)).dataloaders([(1, 2)] * 5).test_dl([1, 2, 3])
    with pytest.raises(DataError, match="for 2 samples, but the loader has 3"):
        loader.decode_preds([torch.ones(2)])


def test_the_items_of_a_table_are_a_frame_that_iterates_by_row():
    df = pd.DataFrame({"n": range(30), "x": np.arange(30) / 2, "y": np.arange(30) % 2})
    dls = DataBlock((ArrayBlock, CategoryBlock), get_x=ColReader("x"), get_y=ColReader("y")).dataloaders(df)
    answers = dls.valid.decode_preds([y for _, y in dls.valid])
    for items in (dls.valid.items, dls.valid_ds.items):
        pairs = [(repr(row["n"]), answer) for row, answer in zip(items, answers, strict=True)]
        assert pairs == [(str(row), row % 2) for row in dls.valid.indices]
        plain = df.iloc[dls.valid.indices]
        assert (items.n.tolist(), repr(items), items.to_csv()) == (
            dls.valid.indices,
            repr(plain),
            plain.to_csv(),
        )
        assert type(pickle.loads(pickle.dumps(items))) is type(items.head()) is pd.DataFrame
        assert json.dumps(items.attrs)
        for again in (items, list(items)):
            assert dls.test_dl(again).one_batch()[0].tolist() == plain.x.tolist()
    assert df.attrs == {}


@pytest.mark.parametrize("options", [{}, {"drop_last": False}, {"weights": "balanced"}])
def test_a_shuffled_pass_is_not_decoded(options):
    dls = numbered(20, **options)
    with pytest.raises(DataError, match=r"dls.test_dl\(dls.train.items\)"):
        dls.train.decode_preds([y for _, y in dls.train])
    loader = dls.test_dl(dls.train.items, with_labels=True)
    assert loader.decode_preds([y for _, y in loader]) == [label for _, label in dls.train.items]


def test_a_training_pass_in_order_is_decoded_unless_it_is_shared():
    train = numbered(shuffle=False).train
    assert train.decode_preds([y for _, y in train]) == [0, 1] * 11
    with as_rank(1, 2), pytest.raises(DataError, match="test_dl"):
        train.decode_preds([y for _, y in train])


def test_items_follow_an_unsharded_pass_by_a_framework():
    valid = numbered().valid
    with as_rank(1, 2):
        assert flat(rows_in(valid.to_torch())) == valid.indices == list(range(22, 29))
        assert flat(rows_in(valid)) == valid.indices == [23, 25, 27]


def test_predictions_go_back_through_the_draws_of_a_pass_by_a_framework():
    rows = [(np.zeros((40, 40, 3), np.uint8), [[20.0, 18.0]])] * 5
    dls = DataBlock((ImageBlock, PointBlock), item_tfms=RandomCrop(30)).dataloaders(rows)
    loader = dls.test_dl(rows, with_labels=True, augment=True)
    stock = loader.to_torch()
    for _ in range(2):
        assert np.allclose(loader.decode_preds([points for _, points in stock]), [20, 18], atol=1e-3)


def test_new_loaders_go_on_from_the_epoch_of_the_old():
    unbroken, old, new = (numbered(seed=1).train for _ in range(3))
    expected = [rows_in(unbroken) for _ in range(3)]
    list(old), next(iter(old))
    new.set_epoch(old.epoch)
    assert (old.epoch, rows_in(new)) == (2, expected[2])


NAMES = pd.DataFrame({"name": [f"{number}.png" for number in range(6)], "kind": list("ababab")})


def shaded(folder, shade, names=NAMES.name):
    folder.mkdir(parents=True, exist_ok=True)
    for number, name in enumerate(names):
        Image.new("L", (4, 4), shade + number).save(folder / name)
    return folder


def shade_of(loader):
    return round(loader.one_batch()[0][0].mean().item() * 255)


@pytest.mark.parametrize(("old", "new", "within"), [("train", "test", ""), ("2023", "2024", "images")])
def test_a_table_in_another_folder_opens_the_images_beside_it(tmp_path, old, new, within):
    for split, shade in ((old, 10), (new, 200)):
        shaded(tmp_path / split / within, shade)
        NAMES.to_csv(tmp_path / split / "list.csv", index=False)
    dls = ImageDataLoaders.from_csv(tmp_path / old / "list.csv", folder=within, size=4)
    dls.save(tmp_path / "saved.json")
    for loaders in (dls, blocks.load(tmp_path / "saved.json")):
        loader = loaders.test_dl(tmp_path / new / "list.csv")
        assert shade_of(loader) == shade_of(loaders.test_dl(loader.items)) == 200
        assert shade_of(loaders.test_dl(tmp_path / old / "list.csv")) == 10


@pytest.mark.parametrize(
    ("old", "new"),
    [("train", "test"), ("train_images", "holdout"), ("train/img", "test/img"), ("img", "img/test")],
)
@pytest.mark.parametrize("by_function", [False, True])
def test_names_that_two_splits_have_are_refused_until_the_folder_is_named(tmp_path, old, new, by_function):
    old, new = shaded(tmp_path / old, 10), shaded(tmp_path / new, 200)
    get_x = (lambda row: old / row["name"]) if by_function else ColReader("name", pref=old)
    dls = DataBlock((ImageBlock(4), CategoryBlock), get_x=get_x, get_y=ColReader("kind")).dataloaders(NAMES)
    named = dls.test_dl(NAMES, get_x=ColReader("name", pref=new))
    for table in (NAMES[["name"]], [{"name": "0.png"}], named.items):
        with pytest.raises(DataError, match=r"get_x=ColReader\('name', pref="):
            dls.test_dl(table)
    assert shade_of(named) == 200
    for own in (dls.valid.items, dls.valid_ds.items.head(1), [dls.valid.items.iloc[0]]):
        assert shade_of(dls.test_dl(own, with_labels=True)) == 10 + dls.valid.indices[0]


def test_files_that_only_one_other_split_has_are_opened_there(tmp_path):
    shaded(tmp_path / "train_images", 10)
    shaded(tmp_path / "test_images", 200, ["new.png"])
    dls = ImageDataLoaders.from_df(NAMES, tmp_path, folder="train_images", size=4)
    assert shade_of(dls.test_dl([{"name": "new.png"}])) == 200
    shaded(tmp_path / "valid_images", 90, ["new.png"])
    with pytest.raises(DataError, match="does not exist"):
        dls.test_dl([{"name": "new.png"}])


def test_a_table_that_was_the_whole_input_is_read_by_name(tmp_path):
    x = pd.DataFrame({"size": np.arange(10.0), "age": np.ones(10)})
    dls = blocks.ArrayDataLoaders.from_arrays(x, np.arange(10) % 2)
    dls.save(tmp_path / "s")
    moved = pd.DataFrame({"age": [2.0], "id": [9], "size": [3.0]})
    for loaders in (dls, blocks.load(tmp_path / "s")):
        for new in (moved, pd.DataFrame([[3.0, 2.0]]), np.array([[3.0, 2.0]])):
            assert loaders.test_dl(new).one_batch()[0].tolist() == [[3, 2]]
        assert loaders.test_dl((moved, [1]), with_labels=True).one_batch()[0].tolist() == [[3, 2]]
        with pytest.raises(DataError, match="lacks the training columns 'age'"):
            loaders.test_dl(moved[["id", "size"]])
    assert (
        dls.test_dl(dls.valid.items).one_batch()[0].tolist() == x.iloc[dls.valid.indices].to_numpy().tolist()
    )


def test_a_table_may_name_more_files_of_the_training_folder(tmp_path):
    shaded(tmp_path / "train", 10)
    shaded(tmp_path / "train", 90, ["new.png"])
    shaded(tmp_path / "train_masks", 1)
    shaded(tmp_path / "backup", 10)
    shaded(tmp_path / "test", 200, ["other.png"])
    dls = ImageDataLoaders.from_df(NAMES, tmp_path, folder="train", size=4)
    assert [shade_of(dls.test_dl(table)) for table in (NAMES, [{"name": "new.png"}])] == [10, 90]


@pytest.mark.parametrize("getter", [ColReader, blocks.ItemGetter])
def test_a_column_taken_by_position_is_found_by_its_training_name(tmp_path, getter):
    df = pd.DataFrame({"size": np.arange(10.0), "price": np.arange(10.0)})
    DataBlock((ArrayBlock, ArrayBlock), get_x=getter(0), get_y=getter(-1)).dataloaders(df).save(
        tmp_path / "s"
    )
    loaded = blocks.load(tmp_path / "s")
    moved = pd.DataFrame({"id": [1], "price": [2.0], "size": [3.0]})
    assert [each.item() for each in loaded.test_dl(moved, with_labels=True).one_batch()] == [3, 2]
    assert loaded.test_dl(pd.DataFrame([[4.0]])).one_batch()[0].item() == 4


def test_class_scores_of_nan_are_not_taken_for_the_first_class():
    dls = ArrayDataLoaders.from_arrays(np.arange(30.0)[:, None], list("abc") * 10)
    with pytest.raises(DataError, match="NaN"):
        dls.test_dl(np.zeros((1, 1))).decode_preds(torch.full((1, 3), torch.nan))


def test_a_row_with_the_name_of_the_input_is_the_header_of_a_new_file(tmp_path):
    rows = pd.DataFrame({"en": ["good day", "bad day"] * 5, "mood": ["up", "down"] * 5})
    dls = blocks.TextDataLoaders.from_df(rows, text_col="en", label_col="mood")
    (tmp_path / "new.csv").write_text("De,En\ngut,good\nschlecht,bad\n")
    (read,), (given,) = (dls.test_dl(new).one_batch() for new in (tmp_path / "new.csv", ["good", "bad"]))
    assert torch.equal(read["input_ids"], given["input_ids"])
