import numpy as np
import pytest
import torch
from PIL import Image

import blocks
from blocks import (
    BBoxBlock,
    BBoxLblBlock,
    CategoryBlock,
    CropPad,
    DataBlock,
    DataError,
    ImageBlock,
    IndexSplitter,
    ItemGetter,
    MaskBlock,
    Mosaic,
    PointBlock,
    RandomCrop,
    Resize,
    Rotate,
    Warp,
    Zoom,
    aug_transforms,
)
from blocks.api.renderer import Backend
from blocks.core.types import run_in_turn
from tests.annotated import IN_ORDER

TRAINING = 12


def row(number):
    """Red says which row a pixel is from, and green that it is in the row's one box."""
    height, width = 40 + 8 * (number % 3), 56 - 8 * (number % 2)
    image = np.zeros((height, width, 3), np.uint8)
    image[..., 0] = 10 * (number + 1)
    image[8:-8, 8:-8, 1] = 255
    return (
        image,
        [[8, 8, width - 8, height - 8]],
        [number % TRAINING],
        np.full((height, width), number + 1, np.uint8),
    )


ROWS = list(map(row, range(16)))


def loaders(size=None, rows=ROWS, options=(), **transforms):
    return DataBlock(
        (ImageBlock(size), BBoxBlock, BBoxLblBlock(range(TRAINING)), MaskBlock(range(17), ignore_index=99)),
        getters=[ItemGetter(n) for n in range(4)],
        n_inp=1,
        splitter=IndexSplitter(range(TRAINING, 16)),
        **transforms,
    ).dataloaders(rows, **{"bs": TRAINING, "seed": 0, **IN_ORDER, **dict(options)})


@pytest.mark.parametrize(
    ("size", "item_tfms"),
    [
        (64, Mosaic(fill=5)),
        (None, Mosaic(size=64, fill=5)),
        (None, [Resize(64, "pad", fill=5), Mosaic(fill=5)]),
        (None, [Mosaic(fill=5), Resize(64, "pad", fill=5)]),
    ],
)
def test_four_training_rows_come_with_their_boxes_and_masks(size, item_tfms):
    images, boxes, labels, masks = loaders(size, item_tfms=item_tfms).one_batch()
    levels = (images * 255).round()
    assert labels.shape == (TRAINING, 4) and (labels > 0).float().mean() > 0.9 and labels.max() <= TRAINING
    assert labels[:, 0].tolist() == list(range(1, TRAINING + 1))
    assert masks[masks != 99].max() <= TRAINING
    assert (levels[:, 0] == torch.where(masks == 99, 5, 10 * masks)).float().mean() > 0.9
    for image, own, numbers in zip(levels, ((boxes + 1) * 32).round().long(), labels, strict=True):
        covered = torch.zeros(64, 64, dtype=torch.bool)
        for (left, top, right, bottom), number in zip(
            own[numbers > 0].tolist(), numbers[numbers > 0], strict=True
        ):
            covered[top:bottom, left:right] = True
            assert image[0, (top + bottom) // 2, (left + right) // 2] == 10 * number
        assert (covered != (image[1] > 127)).float().mean() < 0.04


def test_a_mosaic_follows_the_seed_and_not_the_batch_or_the_workers():
    whole = loaders(32, item_tfms=Mosaic(0.7)).train
    parts = loaders(32, options={"bs": 5, "num_workers": 2}, item_tfms=Mosaic(0.7)).train
    [(first, _, labels, _)], [(second, *_)] = whole, whole
    assert torch.equal(first, torch.cat([images for images, *_ in parts])) and not torch.equal(first, second)
    assert 1 in (labels > 0).sum(dim=1) and 4 in (labels > 0).sum(dim=1)


def test_an_image_stays_alone_and_whole_outside_training(tmp_path):
    dls = loaders(item_tfms=Mosaic(size=64, fill=114))
    letterboxed = loaders(item_tfms=Resize(64, "pad", fill=114)).valid.one_batch()
    assert all(map(torch.equal, dls.valid.one_batch(), letterboxed))
    dls.save(tmp_path / "saved.json")
    augmented = blocks.load(tmp_path / "saved.json").test_dl(ROWS[:4], with_labels=True, augment=True)
    ((_, boxes, labels, _),) = augmented
    assert labels.tolist() == [[1], [2], [3], [4]]
    assert augmented.decode_preds((boxes, labels))[1]["boxes"][0].tolist() == pytest.approx(ROWS[1][1][0])
    with pytest.raises(DataError):
        dls.train.decode_preds(dls.one_batch()[1])


def test_a_partner_that_cannot_be_read_is_skipped(tmp_path):
    rows = [(tmp_path / f"{number}.png", *rest) for number, (_, *rest) in enumerate(ROWS)]
    for (file, *_), (image, *_) in zip(rows, ROWS, strict=True):
        Image.fromarray(image).save(file)
    dls = loaders(32, rows, {"bs": 2, "on_error": "skip", "cache": False}, item_tfms=Mosaic())
    rows[3][0].unlink()
    with pytest.warns(blocks.DataWarning):
        seen = torch.cat([labels.flatten() for _, _, labels, _ in dls.train])
    assert 4 not in seen and len(seen) > 40 and [each.index for each in dls.skipped] == [3]


@pytest.mark.parametrize("target", [CategoryBlock, PointBlock, ImageBlock(8)])
def test_targets_that_four_samples_cannot_share_are_refused(target):
    with pytest.raises(DataError, match="Mosaic joins four samples"):
        DataBlock((ImageBlock(8), target), item_tfms=Mosaic())


PADDING = {
    "Resize": lambda fill: {"item_tfms": Resize(64, "pad", fill=fill)},
    "CropPad": lambda fill: {"item_tfms": CropPad(64, fill=fill)},
    "RandomCrop": lambda fill: {"item_tfms": RandomCrop(64, fill=fill)},
    "Rotate": lambda fill: {"item_tfms": Resize(32), "batch_tfms": Rotate(p=1, draw=45, fill=fill)},
    "Zoom": lambda fill: {"item_tfms": Resize(32), "batch_tfms": Zoom(0.3, 0.5, p=1, fill=fill)},
    "Warp": lambda fill: {"item_tfms": Resize(32), "batch_tfms": Warp(p=1, draw_x=0.5, fill=fill)},
    "aug_transforms": lambda fill: {
        "item_tfms": Resize(32),
        "batch_tfms": aug_transforms(max_lighting=0, fill=fill),
    },
}


@pytest.mark.parametrize("is_deep", [False, True])
@pytest.mark.parametrize("fill", [114, (10, 20, 30)])
@pytest.mark.parametrize("name", PADDING)
def test_fill_is_the_level_of_the_padding(name, fill, is_deep):
    white = np.ones((20, 40, 3), np.float32) if is_deep else np.full((20, 40, 3), 255, np.uint8)
    dataset = DataBlock(ImageBlock, **PADDING[name](fill)).dataloaders([white] * 8, bs=4).train._dataset
    for in_workers in (True, False):
        (images,) = dataset.finish(dataset.stage(np.arange(6), 0, 0, Backend(in_workers), run_in_turn))
        assert (images.amin(dim=(0, 2, 3)) * 255).tolist() == pytest.approx(
            np.broadcast_to(fill, 3), abs=0.01
        )


@pytest.mark.parametrize(
    ("declare", "message"),
    [
        (lambda: Rotate(pad_mode="reflection", fill=114), "Drop one"),
        (lambda: Rotate(fill=0.5), "whole level"),
        (lambda: Mosaic(fill=256), "from 0 to 255"),
        (lambda: DataBlock(ImageBlock, item_tfms=Resize(8, fill=114)), 'method="pad"'),
        (lambda: DataBlock(ImageBlock(8), batch_tfms=[Rotate(fill=1), Warp(fill=2)]), "one `fill`"),
        (lambda: DataBlock(ImageBlock(8, "L"), batch_tfms=Rotate(fill=(1, 2, 3))), "have 1 channel"),
    ],
)
def test_a_fill_that_would_not_show_is_refused(declare, message):
    with pytest.raises(DataError, match=message):
        declare()


def test_a_box_ends_at_its_crop_and_not_in_the_padding_around_it():
    rows = [(np.zeros((20, 60, 3), np.uint8), [[0, 5, 60, 15]], [0], np.zeros((20, 60), np.uint8))] * 16
    _, boxes, *_ = loaders(rows=rows, item_tfms=[Resize(20), CropPad(40)]).valid.one_batch()
    assert ((boxes[0, 0] + 1) * 20).tolist() == pytest.approx([10, 15, 30, 25], abs=1e-4)
