"""What `test_dl` takes, and how its results pair with its items."""

import numpy as np
import pandas as pd
import pytest
import torch

import blocks
from blocks import (
    ArrayBlock,
    CategoryBlock,
    DataBlock,
    DataError,
    DataWarning,
    ImageBlock,
    TextDataLoaders,
    TransformBlock,
)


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
