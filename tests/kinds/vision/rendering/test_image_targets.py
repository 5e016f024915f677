"""An image that is a target shows its input's region, at its own size and with its own values."""

import random

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import blocks
from blocks import (
    Brightness,
    CategoryBlock,
    CropPad,
    DataBlock,
    DataError,
    DihedralItem,
    GeometricTransform,
    Hue,
    ImageBlock,
    Normalize,
    RandomCrop,
    RandomErasing,
    RandomResizedCrop,
    Resize,
    Rotate,
    Saturation,
    TextBlock,
    TrainOnly,
    aug_transforms,
    imagenet_stats,
)
from tests.making import BACK_ENDS, as_float, first_batch, smooth, twice

DEPTH = np.random.default_rng(0).integers(0, 2**16, (24, 24), np.uint16)


def pairs(blocks, row, item_tfms=None, batch_tfms=None, n_inp=None):
    declared = DataBlock(blocks, n_inp=n_inp, splitter=twice, item_tfms=item_tfms, batch_tfms=batch_tfms)
    return declared.dataloaders([row] * 32, bs=16, seed=0)


def places(height, width):
    """Each pixel holds its own place in the picture, as shares of the sides."""
    rows, columns = np.meshgrid(*((np.arange(side) + 0.5) / side for side in (height, width)), indexing="ij")
    return np.stack([rows, columns, np.ones_like(rows)], axis=2).astype(np.float32)


def assert_in_register(first, second, tolerance=0.002):
    """The middle of each quarter of both shows the same place."""

    def middles(images):
        cells = torch.nn.functional.adaptive_avg_pool2d(images[:, :2], 8)
        return cells[..., 2:6, 2:6]

    assert (middles(first) - middles(second)).abs().max() < tolerance


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("item_tfms", "batch_tfms"),
    [
        (None, [Brightness(0.5, p=1), Saturation(p=1), Hue(p=1)]),
        (None, RandomErasing(p=1, sl=0.2)),
        (None, Normalize()),
        (None, Normalize(*imagenet_stats)),
        (None, TrainOnly(lambda x: x + torch.randn_like(x) / 9)),
        (None, lambda x: x + torch.from_numpy(np.random.default_rng().random(x.shape, np.float32))),
        (lambda image: 255 - image, None),
        ([v1.ColorJitter(0.5), v1.ToTensor(), v1.Normalize(*imagenet_stats)], None),
        (v2.RandomApply([v2.GaussianBlur(5)], p=0.9), v2.RandomErasing(p=1, value=0)),
    ],
)
def test_a_depth_map_keeps_its_values(item_tfms, batch_tfms, back_end):
    dls = pairs((ImageBlock(24), ImageBlock(24, mode=None)), (smooth(24, 24), DEPTH), item_tfms, batch_tfms)
    photos, depths = first_batch(dls.train, back_end)
    assert not torch.allclose(photos, as_float(smooth(24, 24)), atol=0.01)
    for batch in (depths, first_batch(dls.valid, back_end)[1]):
        assert torch.allclose(batch, torch.from_numpy(DEPTH / 65535).float(), atol=1e-6)


def test_a_target_that_was_not_normalised_is_decoded_as_it_is():
    dls = pairs((ImageBlock(24),) * 2, (smooth(24, 24), smooth(24, 24, 1)), None, Normalize(*imagenet_stats))
    photo, target = dls.decode_batch(dls.one_batch())[0]
    assert np.array_equal(photo, smooth(24, 24))
    assert np.array_equal(target, smooth(24, 24, 1))


@pytest.mark.parametrize("form", ["file", "array", "pil"])
def test_a_target_that_is_its_input_again_gets_everything(form, tmp_path):
    Image.fromarray(smooth()).save(tmp_path / "a.png")
    make = {"file": lambda: tmp_path / "a.png", "array": smooth, "pil": lambda: Image.fromarray(smooth())}[
        form
    ]
    transforms = [*aug_transforms(), Normalize(*imagenet_stats), RandomErasing()]
    x, y = pairs((ImageBlock(24),) * 2, (make(), make()), v2.RandAugment(), transforms).one_batch()
    assert torch.equal(x, y)
    assert y.min() < 0


def test_the_grey_form_of_a_colour_input_is_a_target_of_its_own():
    dls = pairs(
        (ImageBlock(24), ImageBlock(24, mode="L")), (smooth(24, 24),) * 2, None, Normalize(*imagenet_stats)
    )
    grey = torch.from_numpy(np.array(Image.fromarray(smooth(24, 24)).convert("L"))) / 255
    assert torch.allclose(dls.one_batch()[1], grey, atol=1.01 / 255)


def test_a_second_input_and_the_only_image_are_normalised():
    row = (smooth(24, 24), smooth(24, 24, 1))
    expected = as_float(row[1]) * 2 - 1
    two = pairs((ImageBlock(24), ImageBlock(24), CategoryBlock), (*row, "a"), None, Normalize(0.5, 0.5))
    captioned = pairs((TextBlock, ImageBlock(24)), ("a hill", row[1]), None, Normalize(0.5, 0.5))
    for dls in (two, captioned):
        assert torch.allclose(dls.one_batch()[1], expected, atol=1e-6)


@pytest.mark.parametrize(
    "transform",
    [
        v1.RandomHorizontalFlip(),
        v2.RandomRotation(2, interpolation=2),
        v2.RandomResizedCrop(16),
        lambda image: image.flip(-1) if torch.rand(()) < 0.5 else image,
        lambda image: image.roll(1, -1),
    ],
)
def test_a_third_party_movement_takes_the_target_along(transform):
    x, y = pairs((ImageBlock,) * 2, (places(24, 24), places(24, 24) / 2), [Resize(24), transform]).one_batch()
    assert torch.allclose(x / 2, y, atol=1e-6)
    assert x.shape[-1] == 16 or not torch.allclose(x, torch.from_numpy(places(24, 24)).permute(2, 0, 1))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.RandAugment(), "separate transforms"),
        (v2.RandomChoice([v2.RandomHorizontalFlip(), v2.ColorJitter(0.3)]), "separate transforms"),
        (lambda image: image.flip(-1) // 2, "separate transforms"),
        (lambda image: image.flip(-1) if random.random() < 0.5 else image, "torch.rand"),
        (lambda image: image.flip(-1) if random.random() < 0.01 else image, "torch.rand"),
    ],
)
def test_a_movement_that_a_target_cannot_share_is_refused(transform, message):
    with pytest.raises(DataError, match=message):
        pairs((ImageBlock(24),) * 2, (smooth(), smooth(seed=1)), transform)


class Slide(GeometricTransform):
    def matrices(self, draws, height, width):
        matrices = np.tile(np.eye(3), (len(draws), 1, 1))
        matrices[:, 0, 2] = draws.uniform(-3, 3)
        return matrices


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("sizes", "item_tfms", "batch_tfms", "expected"),
    [
        ((None, None), RandomCrop(16), None, (16, 16)),
        ((None, None), CropPad(24), None, (24, 24)),
        ((None, None), RandomResizedCrop(32, 0.3), None, (32, 32)),
        ((None, None), [DihedralItem(), Resize(32)], None, (32, 32)),
        ((None, 64), RandomCrop(16), None, (16, 64)),
        ((None, 64), [v2.RandomHorizontalFlip(), RandomCrop(16), lambda image: image + 0], None, (16, 64)),
        ((16, 64), None, None, (16, 64)),
        ((16, 64), RandomResizedCrop(64, 0.3), None, (16, 64)),
        ((16, 64), Resize(32), None, (16, 64)),
        ((16, None), Resize(64), None, (16, 64)),
        ((32, 64), None, Slide(), (32, 64)),
        ((32, 64), None, aug_transforms(size=48, min_scale=0.5, max_lighting=0), (32, 64)),
        ((32, 64), None, [lambda x: x + 0, Rotate(p=1)], (32, 64)),
    ],
)
def test_images_at_two_scales_show_one_region_at_their_own_sizes(
    sizes, item_tfms, batch_tfms, expected, back_end
):
    for loader in pairs(
        tuple(map(ImageBlock, sizes)), (places(40, 58), places(160, 232)), item_tfms, batch_tfms
    ):
        small, large = first_batch(loader, back_end)
        assert (small.shape[-2:], large.shape[-2:]) == tuple((side, side) for side in expected)
        assert_in_register(small, large, 0.004)


def test_a_patch_of_a_large_target_has_all_of_its_pixels():
    large = np.random.default_rng(0).integers(0, 256, (96, 120, 3), np.uint8)
    small, patches = pairs((ImageBlock, ImageBlock(24)), (large[::3, ::3], large), RandomCrop(8)).one_batch()
    assert torch.equal(small, patches[..., ::3, ::3])


def test_a_second_input_at_another_scale_shows_the_same_region():
    row = (places(40, 58), places(160, 232), "a")
    assert_in_register(*pairs((ImageBlock, ImageBlock, CategoryBlock), row, RandomCrop(16)).one_batch()[:2])


def test_two_unrelated_inputs_are_each_cropped_in_their_own_pixels():
    row = (smooth(40, 60), smooth(90, 50), "a")
    second = pairs((ImageBlock, ImageBlock, CategoryBlock), row, CropPad(16)).one_batch()[1]
    assert torch.equal(second[0], as_float(smooth(90, 50)[37:53, 17:33]))


@pytest.mark.parametrize("sizes", [(None, None), (32, 64)])
def test_a_torchvision_crop_of_images_at_two_scales_is_refused(sizes):
    with pytest.raises(DataError, match="different sizes"):
        pairs(
            tuple(map(ImageBlock, sizes)), (places(40, 40), places(80, 80)), v2.RandomCrop(16, fill=9)
        ).one_batch()


@pytest.mark.parametrize(
    "transforms",
    [
        {"item_tfms": Resize(16)},
        {"item_tfms": v2.Resize((64, 64))},
        {"item_tfms": RandomResizedCrop(64)},
        {"batch_tfms": aug_transforms(size=64)},
    ],
)
def test_a_transform_that_would_undo_the_size_of_a_block_is_refused(transforms):
    with pytest.raises(DataError, match="Give one size"):
        DataBlock((ImageBlock(32), CategoryBlock), **transforms)


@pytest.mark.parametrize(
    "transforms",
    [
        (RandomCrop(24), None),
        (None, aug_transforms(size=24)),
        ([v2.Pad(4), v2.RandomCrop(24)], None),
        (v2.RandomResizedCrop(24), None),
    ],
)
def test_a_crop_or_a_smaller_batch_size_builds_on_the_size_of_a_block(transforms):
    assert pairs((ImageBlock(32), CategoryBlock), (smooth(), "a"), *transforms).one_batch()[0].shape[-1] == 24


def test_saved_loaders_treat_their_target_as_before_saving(tmp_path):
    row = (smooth(40, 40), DEPTH)
    dls = pairs((ImageBlock(12), ImageBlock(24, mode=None)), row, RandomResizedCrop(24), Normalize())
    dls.save(tmp_path / "loaders.json")
    loaded = blocks.load(tmp_path / "loaders.json").test_dl([row] * 16, with_labels=True)
    assert all(map(torch.equal, loaded.one_batch(), dls.valid.one_batch()))


def test_the_summary_follows_a_pair_whose_target_takes_no_colour(capsys):
    declared = DataBlock((ImageBlock(12), ImageBlock(24, mode=None)), batch_tfms=[Saturation(), Normalize()])
    declared.summary([(smooth(), DEPTH)] * 10)
    assert "[4, 1, 24, 24]" in capsys.readouterr().out


def two_inputs(sizes, crop, second=ImageBlock, **options):
    rows = [(places(*first), places(*other), "a") for first, other in sizes]
    declared = DataBlock((ImageBlock, second, CategoryBlock), splitter=twice, item_tfms=crop)
    return declared.dataloaders(rows * 2, bs=2, **options)


@pytest.mark.parametrize("verify", [True, False])
@pytest.mark.parametrize("crop", [v2.RandomCrop(16, fill=9), v1.RandomResizedCrop(16, antialias=False)])
def test_a_torchvision_crop_of_two_inputs_at_two_scales_is_refused_while_building(crop, verify):
    sizes = [((30, 40), (30, 40)), ((30, 40), (60, 80))]
    with pytest.raises(DataError, match="independent=True"):
        two_inputs(sizes, crop, verify=verify)
    assert list(two_inputs(sizes, crop, ImageBlock(independent=True), verify=verify).train)


@pytest.mark.parametrize("crop", [v2.RandomCrop(16), v1.CenterCrop(16), v2.RandomResizedCrop(16)])
def test_torchvisions_usual_crops_keep_two_scales_in_register(crop):
    assert_in_register(*two_inputs([((30, 40), (60, 80))], crop).one_batch()[:2])


def test_unrelated_inputs_that_share_a_shape_by_chance_take_a_torchvision_crop():
    assert list(two_inputs([((30, 40), (60, 80)), ((30, 40), (50, 20))], v2.RandomCrop(16)).train)


def test_inputs_that_were_brought_to_one_size_take_a_torchvision_crop():
    crop = [v2.Resize((24, 32)), v2.RandomCrop(16)]
    assert_in_register(*two_inputs([((30, 40), (60, 80))], crop).one_batch()[:2])
