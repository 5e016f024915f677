import numpy as np
import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from blocks import (
    CategoryBlock,
    CropPad,
    DataBlock,
    DataError,
    DihedralItem,
    FlipItem,
    ImageBlock,
    RandomCrop,
    RandomResizedCrop,
    Resize,
    TrainOnly,
    aug_transforms,
)
from tests.making import loaders, noise, smooth, twice


def never(source):
    raise AssertionError("A declaration must not touch its source.")


@pytest.mark.parametrize(
    "transforms",
    [
        {},
        {"item_tfms": FlipItem()},
        {"item_tfms": v2.Resize(32)},
        {"item_tfms": lambda image: image},
        {"item_tfms": [Resize((8, 12)), DihedralItem()]},
        {"item_tfms": [Resize(32), v2.RandomZoomOut(p=1)]},
        {"item_tfms": TrainOnly(Resize(8))},
        {"batch_tfms": aug_transforms(size=32)},
    ],
)
def test_images_of_no_fixed_size_are_refused_with_both_fixes(transforms):
    with pytest.raises(DataError, match=r"(?s)ImageBlock\(size=224\).*item_tfms=Resize\(224\)"):
        DataBlock((ImageBlock, CategoryBlock), get_items=never, **transforms)


@pytest.mark.parametrize(
    "transforms",
    [
        Resize((12, 16)),
        RandomResizedCrop((12, 16)),
        RandomCrop((12, 16)),
        [DihedralItem(), CropPad((12, 16)), FlipItem()],
        v2.Resize((12, 16)),
        v2.RandomResizedCrop((12, 16)),
        v1.RandomCrop((12, 16)),
        [v2.Resize(20), v2.CenterCrop((12, 16))],
        [Resize((8, 12)), v2.Pad(2)],
    ],
)
def test_whatever_fixes_the_size_is_accepted(transforms):
    for loader in loaders([noise(30, 40), noise(50, 20)], transforms):
        assert loader.one_batch()[0].shape == (2, 3, 12, 16)


def test_the_size_of_the_block_is_a_resize():
    images = [noise(30, 40), noise(50, 20)]
    by_block, by_transform = loaders(images, block=ImageBlock(12)), loaders(images, Resize(12))
    assert torch.equal(by_block.valid.one_batch()[0], by_transform.valid.one_batch()[0])


def pairs(first, second, **transforms):
    items = [(smooth(60, 80, seed),) * 2 for seed in range(6)]
    return DataBlock((first, second), splitter=twice, **transforms).dataloaders(items * 2, seed=1).one_batch()


def test_the_images_of_a_sample_share_one_draw_unless_independent():
    transforms = {"item_tfms": RandomResizedCrop(24), "batch_tfms": aug_transforms()}
    assert torch.equal(*pairs(ImageBlock, ImageBlock, **transforms))
    first, second = pairs(ImageBlock, ImageBlock(independent=True), **transforms)
    assert (first != second).any(dim=(1, 2, 3)).all()


def test_a_small_input_and_a_large_target_show_the_same_view():
    small, large = pairs(ImageBlock(30), ImageBlock(60), batch_tfms=aug_transforms())
    assert (small - torch.nn.functional.avg_pool2d(large, 2)).abs().mean() < 0.03


@pytest.mark.parametrize("crop", [RandomResizedCrop(16), v2.RandomResizedCrop(16)])
def test_views_are_drawn_apart_from_one_decode(crop):
    reads = []
    block = ImageBlock(views=2, reader=lambda seed: reads.append(seed) or smooth(40, 50, seed))
    dls = loaders(list(range(6)), crop, block=block, cache=False)
    reads.clear()
    first, second, labels = dls.one_batch()
    assert sorted(reads) == list(range(6))
    assert (first != second).any(dim=(1, 2, 3)).all()
    assert (dls.n_inp, labels.tolist()) == (2, [0, 1, 2, 0, 1, 2])
    assert torch.equal(*dls.valid.one_batch()[:2])


def test_batches_are_contiguous_so_that_view_works():
    x, _ = loaders([np.zeros((9, 9), np.uint8)] * 2, Resize(8), aug_transforms()).one_batch()
    assert x.view(2, -1).shape == (2, 192)


def test_a_crop_in_pixels_of_a_pair_of_different_sizes_is_refused():
    with pytest.raises(DataError, match="different parts"):
        DataBlock((ImageBlock(32), ImageBlock(64)), item_tfms=RandomCrop(16))
