"""`TrainOnly`, `ValidOnly`, and the transforms that arrays take too."""

import numpy as np
import pytest
import torch

import blocks
from blocks import (
    ArrayBlock,
    BatchMix,
    CategoryBlock,
    CropPad,
    DataBlock,
    DataError,
    Flip,
    ImageBlock,
    MaskBlock,
    Normalize,
    RandomCrop,
    Resize,
    TrainOnly,
)
from blocks.api.batches import WholeBatch
from blocks.api.transform import ValidOnly
from tests.making import as_float, loaders, noise, twice

IMAGES = [noise(12, 12, seed) for seed in range(4)]
PLAIN = torch.stack([as_float(image) for image in IMAGES])


def halve(x):
    return x / 2


def arrays(values, batch_tfms):
    block = DataBlock((ArrayBlock, CategoryBlock), splitter=twice, batch_tfms=batch_tfms)
    items = [(value, place) for place, value in enumerate(values)]
    return block.dataloaders(items * 2, bs=len(items), shuffle=False, seed=0, device="cpu")


def test_valid_only_runs_wherever_nothing_is_drawn():
    dls = loaders(IMAGES, Resize(12), ValidOnly(halve))
    assert torch.allclose(dls.train.one_batch()[0], PLAIN)
    assert torch.allclose(dls.valid.one_batch()[0], PLAIN / 2)
    assert torch.allclose(dls.test_dl(IMAGES).one_batch()[0], PLAIN / 2)
    assert torch.allclose(dls.test_dl(IMAGES, augment=True).one_batch()[0], PLAIN)


def test_each_split_may_have_a_size_of_its_own():
    dls = loaders(IMAGES, [TrainOnly(RandomCrop(4)), ValidOnly([Resize(12), CropPad(8)])])
    assert dls.train.one_batch()[0].shape == (4, 3, 4, 4)
    assert torch.allclose(dls.valid.one_batch()[0], PLAIN[..., 2:10, 2:10])


def test_both_work_on_arrays():
    dls = arrays(np.ones((4, 3), np.float32), [TrainOnly(torch.neg), ValidOnly(halve)])
    assert [loader.one_batch()[0].unique().tolist() for loader in dls] == [[-1], [0.5]]


def test_a_saved_pipeline_needs_the_function_of_valid_only_and_not_that_of_train_only(tmp_path):
    file = tmp_path / "dls.json"
    with pytest.warns(Warning, match="halve"):
        loaders(
            IMAGES, [TrainOnly(RandomCrop(4)), ValidOnly(CropPad(8))], [TrainOnly(abs), ValidOnly(halve)]
        ).save(file)
    with pytest.raises(DataError, match="halve in batch_tfms"):
        blocks.load(file)
    [x] = blocks.load(file, functions={"halve": halve}).test_dl(IMAGES, device="cpu").one_batch()
    assert torch.allclose(x, PLAIN[..., 2:10, 2:10] / 2)


def test_valid_only_may_not_leave_a_mask_behind():
    block = DataBlock((ImageBlock(12), MaskBlock(["a"])), batch_tfms=ValidOnly(lambda x: x.flip(-1)))
    with pytest.raises(DataError, match="moves the image but not its masks"):
        block.dataloaders([(image, np.zeros((12, 12), np.uint8)) for image in IMAGES * 3], bs=2)


@pytest.mark.parametrize(
    ("item_tfms", "batch_tfms", "message"),
    [
        (Resize(8), ValidOnly(Flip()), r"ValidOnly\(Flip\) would never run"),
        (Resize(8), ValidOnly(BatchMix()), "only training is mixed"),
        (Resize(8), ValidOnly(Normalize()), "another scale than training"),
        (Resize(8), TrainOnly(ValidOnly(halve)), "would never run"),
        (ValidOnly(Resize(8)), None, "ValidOnly does not run in training"),
        (Resize(8), [WholeBatch(halve), Flip()], r"Put WholeBatch\(halve\) last"),
    ],
)
def test_what_would_never_run_is_refused(item_tfms, batch_tfms, message):
    with pytest.raises(DataError, match=message):
        DataBlock((ImageBlock, CategoryBlock), item_tfms=item_tfms, batch_tfms=batch_tfms)


@pytest.mark.parametrize("shape", [(), (5,), (2, 5), (2, 3, 4), (2, 3, 4, 5)])
def test_mixup_blends_arrays_of_any_shape_as_it_blends_their_classes(shape):
    values = np.random.default_rng(0).random((6, *shape), np.float32)
    x, y = arrays(values, BatchMix(cutmix=0)).one_batch()
    assert ((y > 0).sum(dim=1) == 2).any()
    assert np.allclose(x, np.tensordot(y, values, 1), atol=1e-5)


def test_cutmix_of_arrays_that_are_no_pictures_names_the_way_out():
    with pytest.raises(DataError, match=r"BatchMix\(cutmix=0\)"):
        arrays(np.ones((4, 3), np.float32), BatchMix())
