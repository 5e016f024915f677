"""What torchvision's, timm's and albumentations' recipes pad with, and how they normalise."""

import os

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.tv_tensors import Mask

from blocks import (
    BBoxBlock,
    DataBlock,
    DataError,
    DenseBlock,
    ImageBlock,
    InstanceMaskBlock,
    MaskBlock,
    Normalize,
    Resize,
    imagenet_stats,
)
from tests.annotated import everything
from tests.making import as_float, loaders, noise

# It would otherwise ask PyPI for its latest version when it is imported.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
A = pytest.importorskip("albumentations")

WHITE, DEPTH = np.full((16, 16, 3), 255, np.uint8), np.full((16, 16), 1000, np.float32)
INSIDE = np.pad(np.ones((16, 16), bool), 4)
RECIPES = {
    "torchvision": v1.Compose(
        [v1.ToPILImage(), v1.Resize((8, 8)), v1.ToTensor(), v1.Normalize(*imagenet_stats)]
    ),
    "albumentations": A.Compose([A.Resize(8, 8), A.Normalize()]),
    "timm": timm.data.create_transform(8, is_training=True, re_prob=1, re_mode="pixel"),
}


def batch_of(targets, *transforms):
    block = DataBlock(
        (ImageBlock, *targets), n_inp=1, splitter=everything, item_tfms=[Resize(16), *transforms]
    )
    return [each[0].numpy() for each in block.dataloaders([(WHITE, *targets.values())], bs=1).one_batch()]


@pytest.mark.parametrize(
    "padding",
    [v2.Pad(4, fill=114), v2.RandomApply(torch.nn.ModuleList([v2.Pad(4, fill=(114, 9, 9))]), p=1)],
)
def test_a_plain_fill_pads_the_image_alone(padding):
    classes = np.ones((16, 16), np.uint8)
    targets = {
        DenseBlock(): DEPTH,
        MaskBlock(["a", "b"], ignore_index=255): classes,
        MaskBlock(["a", "b"]): classes,
    }
    image, heat, ignoring, mask = batch_of(targets, padding)
    np.testing.assert_allclose(image[0], np.where(INSIDE, 1, 114 / 255), atol=1e-6)
    assert np.array_equal(heat[0], 1000 * INSIDE)
    assert np.array_equal(ignoring, np.where(INSIDE, 1, 255)) and np.array_equal(mask, INSIDE)


@pytest.mark.parametrize(
    "padding",
    [v2.Pad(4, fill=114), v2.Pad(4, fill={Mask: 1, "others": 0}), A.PadIfNeeded(24, 24, fill_mask=255)],
)
def test_no_fill_becomes_an_object_or_a_depth(padding):
    square = [[0, 0, 16, 0, 16, 16, 0, 16]]
    targets = {DenseBlock(invalid=-1): DEPTH, BBoxBlock(): [[0, 0, 16, 16]], InstanceMaskBlock(): square}
    _, depth, boxes, masks = batch_of(targets, padding)
    assert np.array_equal(depth[0], np.where(INSIDE, 1000, -1)) and np.array_equal(masks, [INSIDE])
    np.testing.assert_allclose((boxes + 1) * 12, [[4, 4, 20, 20]], atol=1e-4)


def test_a_hole_is_not_blended_by_a_linear_resampling_of_masks():
    turning = A.Compose([A.Rotate((30, 30), p=1)], mask_interpolation=1)
    assert np.unique(batch_of({DenseBlock(invalid=0): DEPTH}, turning)[1].round()).tolist() == [0, 1000]


def test_a_reflection_is_refused_where_it_would_show_an_object_without_a_box():
    reflecting = A.Compose([A.PadIfNeeded(24, 24, border_mode=4)])
    assert (batch_of({DenseBlock(): DEPTH}, reflecting)[1] == 1000).all()
    with pytest.raises(DataError, match="border_mode"):
        batch_of({BBoxBlock(): [[0, 0, 16, 16]]}, reflecting)


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipes_normalising_is_undone_for_display_and_never_repeated(name):
    pixels = noise(8, 8)
    dls = loaders([pixels] * 2, RECIPES[name])
    batch = dls.valid.one_batch()
    torch.testing.assert_close(batch[0][0], v1.Normalize(*imagenet_stats)(as_float(pixels)))
    assert np.array_equal(dls.decode_batch(batch)[0][0], pixels)
    assert dls.train.one_batch()[0].shape == (2, 3, 8, 8)
    with pytest.raises(DataError, match="twice"):
        loaders([pixels] * 2, RECIPES[name], Normalize(0.5, 0.5))


def test_timms_policies_are_refused_with_what_takes_their_place():
    with pytest.raises(DataError, match=r"v2\.RandAugment"):
        loaders([WHITE], timm.data.create_transform(8, is_training=True, auto_augment="rand-m9"))


def test_a_deep_image_is_not_normalised_as_if_it_were_bytes():
    deep = [np.full((8, 8), 65535, np.uint16)]
    with pytest.raises(DataError, match="max_pixel_value=1"):
        loaders(deep, RECIPES["albumentations"]).one_batch()
    x = loaders(deep, [Resize(8), A.Normalize(0.5, 0.25, max_pixel_value=1)]).one_batch()[0]
    torch.testing.assert_close(x, torch.full((1, 3, 8, 8), 2.0))


@pytest.mark.parametrize(
    ("like", "transform"), [(None, v2.RandomInvert(1)), ({"input_size": (3, 16, 16)}, None)]
)
def test_floats_up_to_255_are_not_taken_to_end_at_one(like, transform):
    with pytest.raises(DataError, match="value_range"):
        loaders([WHITE.astype(np.float32)], transform, block=ImageBlock(16, like=like))
    scaled = loaders(
        [WHITE.astype(np.float32)], transform, block=ImageBlock(16, like=like, value_range=(0, 255))
    )
    plain = loaders([WHITE], transform, block=ImageBlock(16, like=like))
    torch.testing.assert_close(scaled.one_batch()[0], plain.one_batch()[0])


@pytest.mark.parametrize(
    "rare",
    [
        v2.RandomApply([v2.ColorJitter(hue=0.1)], 0.01),
        v2.RandomApply([v2.JPEG(50)], 1e-6),
        v2.RandomPhotometricDistort(p=1e-6),
        v2.RandomChoice([v2.RandomRotation(5), v2.Grayscale()], [1, 1e-6]),
    ],
)
def test_a_rare_colour_change_that_cannot_take_the_channels_is_refused_while_building(rare):
    with pytest.raises(DataError, match='mode="RGB"'):
        loaders([WHITE], rare, block=ImageBlock(8, "RGBA"))


@pytest.mark.parametrize("size", [None, (40, 80)])
@pytest.mark.parametrize(
    ("resize", "shown"),
    [
        (v2.ScaleJitter((32, 32), (0.1, 2)), (16, 32)),
        (v2.RandomShortestSize([8, 12], 30), (12, 24)),
        (v2.RandomShortestSize([8, 16], 20), (10, 20)),
        (v2.RandomResize(4, 16), (8, 16)),
    ],
)
def test_validation_has_the_usual_scale_of_a_random_resize(resize, shown, size):
    steps = [resize, v2.RandomCrop(32, pad_if_needed=True)]
    dls = loaders([np.full((100, 200, 3), 255, np.uint8)], steps, block=ImageBlock(size))
    is_lit = dls.valid.one_batch()[0][0, 0] > 0.5
    assert (is_lit.any(dim=1).sum(), is_lit.any(dim=0).sum()) == shown


@pytest.mark.parametrize("name", RECIPES)
def test_a_fastai_learner_finds_a_recipes_statistics(name):
    (twin,) = loaders([WHITE], RECIPES[name]).after_batch.fs
    assert twin.mean.flatten().tolist() == pytest.approx(imagenet_stats[0])


@pytest.mark.skipif(torchvision.__version__ < "0.29", reason="Older ones have no Lanczos filter for tensors.")
@pytest.mark.parametrize(
    "resize",
    [v1.Resize((8, 8), Image.LANCZOS), v1.RandomResizedCrop(8, (1, 1), (1, 1), v1.InterpolationMode.LANCZOS)],
)
def test_an_older_resize_keeps_its_lanczos_filter(resize):
    pixels = np.random.default_rng(0).integers(256, size=(16, 16, 3), dtype=np.uint8)
    block = DataBlock(ImageBlock, splitter=everything, item_tfms=resize)
    (images,) = block.dataloaders([pixels], bs=1).one_batch()
    assert (images[0] - v1.ToTensor()(resize(Image.fromarray(pixels)))).abs().max() < 1.5 / 255
