import colorsys
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image

from blocks import (
    ArrayBlock,
    BatchMix,
    Brightness,
    CategoryBlock,
    Contrast,
    CropPad,
    DataBlock,
    DataError,
    DataWarning,
    Dihedral,
    Flip,
    GeometricTransform,
    Hue,
    ImageBlock,
    Normalize,
    RandomErasing,
    RandomResizedCropGPU,
    RegressionBlock,
    Resize,
    Rotate,
    Saturation,
    Warp,
    Zoom,
    aug_transforms,
    imagenet_stats,
)
from tests.making import BACK_ENDS, as_float, first_batch, loaders, noise, smooth, twice

both_back_ends = pytest.mark.parametrize("back_end", BACK_ENDS)


def through(pixels, transforms, back_end="workers", count=1):
    return first_batch(loaders([pixels] * count, CropPad(pixels.shape[:2]), transforms).train, back_end)[0]


@both_back_ends
def test_a_quarter_rotation_is_clockwise(back_end):
    pixels = noise(16, 16)
    x = through(pixels, Rotate(draw=90, p=1), back_end)
    assert torch.allclose(x[0], as_float(np.rot90(pixels, -1)), atol=1e-4)


@both_back_ends
def test_rotating_an_oblong_does_not_shear_it(back_end):
    pixels = smooth(60, 120)
    x = through(pixels, Rotate(draw=20, p=1, pad_mode="zeros"), back_end)
    expected = as_float(Image.fromarray(pixels).rotate(-20, Image.Resampling.BILINEAR))
    assert (x[0] - expected)[:, 20:40, 30:90].abs().max() < 2.1 / 255
    assert x[0, :, 0, 0].tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("name", "fixed"),
    [
        ("Warp", {"draw_x": 0.15, "draw_y": -0.1}),
        ("Zoom", {"draw": 1.3, "draw_x": 0.2, "draw_y": 0.9}),
        ("Rotate", {"draw": 25.0}),
        *(("Dihedral", {"draw": number}) for number in range(8)),
        ("Brightness", {"draw": 0.7}),
        ("Contrast", {"draw": 1.4}),
        ("Saturation", {"draw": 0.5}),
    ],
)
def test_a_fixed_draw_gives_fastais_picture(name, fixed):
    from fastai.vision import augment

    pixels = smooth(96, 96)
    exact = {"align_corners": False} if name in ("Warp", "Zoom", "Rotate", "Dihedral") else {}
    expected = getattr(augment, name)(p=1.0, **fixed, **exact)(
        augment.TensorImage(as_float(pixels)[None]), split_idx=0
    )
    assert (through(pixels, globals()[name](p=1, **fixed)) - torch.Tensor(expected)).abs().max() < 2.1 / 255


@both_back_ends
def test_a_list_of_draws_goes_by_place_in_the_batch(back_end):
    pixels = noise(8, 8)
    x = through(pixels, Flip(p=1, draw=[0, 1]), back_end, count=2)
    assert torch.equal(x, torch.stack([as_float(pixels), as_float(pixels).flip(2)]))


def test_draws_are_per_sample_unless_asked_and_never_in_validation():
    pixels = smooth(32, 32)
    dls = loaders([pixels] * 8, CropPad(32), aug_transforms(p_affine=1, p_lighting=1))
    assert len(dls.one_batch()[0].flatten(1).unique(dim=0)) == 8
    assert (dls.valid.one_batch()[0] == as_float(pixels)).all()
    shared = through(pixels, aug_transforms(p_affine=1, batch=True), count=8)
    assert len(shared.flatten(1).unique(dim=0)) == 1


def test_the_presets_draws_have_fastais_ranges():
    rows, columns = np.mgrid[:64, :64].astype(np.float32)
    ramp = np.stack([rows, columns, rows], axis=2)
    x = through(ramp, aug_transforms(max_warp=0, max_lighting=0), count=1500)
    across = (x[:, :2, 32, 40] - x[:, :2, 32, 24]) / 16
    degrees, zooms = torch.atan(across[:, 0] / across[:, 1]).rad2deg(), 1 / across.norm(dim=1)
    assert (across[:, 1] < 0).float().mean() == pytest.approx(0.5, abs=0.04)
    assert (degrees.min(), degrees.max()) == pytest.approx((-10, 10), abs=0.2)
    assert (zooms.min(), zooms.max()) == pytest.approx((1, 1.1), abs=0.005)
    assert (degrees.abs() > 0.01).float().mean() == pytest.approx(0.75, abs=0.04)
    # OpenCV 4 samples at whole 32nds of a pixel, which hides the smallest zooms. A twentieth are under 1.005.
    assert (zooms > 1.005).float().mean() == pytest.approx(0.75 * 0.95, abs=0.04)


def test_lighting_draws_have_fastais_ranges():
    pixels = np.full((2, 2, 3), 0.5, np.float32)
    pixels[1] = 1 / (1 + np.exp(-1))
    grey = through(pixels, Brightness(), count=1500)[:, 0, 0, 0]
    factors = through(pixels, Contrast(), count=1500)[:, 0, 1, 0].logit()
    assert (grey.min(), grey.max()) == pytest.approx((0.4, 0.6), abs=0.003)
    assert (factors.min(), factors.max()) == pytest.approx((0.8, 1.25), abs=0.005)


@pytest.mark.parametrize(
    "transforms", [aug_transforms(size=20), aug_transforms(size=20, min_scale=0.5), Flip(size=20)]
)
def test_a_batch_size_applies_to_validation_as_one_resize(transforms):
    pixels = noise(80, 80)
    dls = loaders([pixels], Resize(50), transforms)
    expected = as_float(Image.fromarray(pixels).resize((20, 20), Image.Resampling.BILINEAR))
    assert dls.one_batch()[0].shape == (1, 3, 20, 20)
    assert (dls.valid.one_batch()[0][0] - expected).abs().max() < 1.01 / 255


def test_valid_scale_takes_the_centre():
    pixels = noise(40, 40)
    x, _ = loaders([pixels], CropPad(40), RandomResizedCropGPU(20, valid_scale=0.5)).valid.one_batch()
    assert torch.equal(x[0], as_float(pixels[10:30, 10:30]))


def test_a_geometric_transform_of_the_users_own_moves_pixels_as_its_matrices_say():
    class Shift(GeometricTransform):
        def matrices(self, draws, height, width):
            return np.tile([[1, 0, width / 4], [0, 1, 1], [0, 0, 1]], (len(draws), 1, 1))

    dls = loaders([noise(8, 12)], CropPad((8, 12)), Shift())
    assert torch.equal(dls.one_batch()[0][0, :, 1:, 3:], as_float(noise(8, 12)[:-1, :-3]))
    assert torch.equal(dls.valid.one_batch()[0][0], as_float(noise(8, 12)))


@both_back_ends
def test_hue_turns_the_colour_wheel(back_end):
    pixels = noise(4, 4)
    turned = [colorsys.rgb_to_hsv(*colour) for colour in pixels.reshape(-1, 3) / 255]
    expected = torch.tensor([colorsys.hsv_to_rgb((h + 0.3) % 1, s, v) for h, s, v in turned]).float()
    assert torch.allclose(through(pixels, Hue(p=1, draw=0.3), back_end)[0].flatten(1).T, expected, atol=1e-4)


def test_lighting_does_not_clip_floats_beyond_the_unit_range():
    pixels = np.array([[-3.0, 0.5], [1.0, 700.0]], np.float32)
    x = through(pixels, Brightness(p=1, draw=0.6))
    assert x[0, 0].flatten().tolist() == pytest.approx([-3, 0.6, 1, 700], abs=1e-5)


@both_back_ends
def test_sixteen_bit_and_many_channel_images_keep_their_precision_through_a_warp(back_end):
    pixels = np.random.default_rng(0).integers(0, 65536, (12, 12, 7), dtype=np.uint16)
    dls = loaders([pixels], CropPad(12), Rotate(draw=180, p=1), block=ImageBlock(mode=None))
    expected = torch.from_numpy(pixels[::-1, ::-1] / 65535).permute(2, 0, 1)
    assert (first_batch(dls.train, back_end)[0][0] - expected).abs().max() < 0.5 / 65535


@both_back_ends
def test_normalize_comes_after_lighting_wherever_it_is_listed(back_end):
    pixels = noise(8, 8)
    x = through(pixels, [Normalize.from_stats(*imagenet_stats), Contrast(p=1, draw=2)], back_end)
    mean, std = torch.tensor(imagenet_stats)[:, :, None, None]
    assert torch.allclose(x[0], ((as_float(pixels).logit(1e-7) * 2).sigmoid() - mean) / std, atol=1e-5)


def test_normalize_without_statistics_measures_all_training_rows_and_no_other():
    items = [(noise(4, 4, seed) // (1 + seed // 50), seed % 2) for seed in range(200)]
    split = lambda items: (list(range(150)), list(range(150, 200)))  # noqa: E731
    declared = DataBlock((ImageBlock(4), CategoryBlock), splitter=split, batch_tfms=Normalize())
    x = torch.cat([x for x, _ in declared.dataloaders(items, bs=8, drop_last=False).train])
    assert x.mean(dim=(0, 2, 3)).abs().max() < 1e-4
    assert (x.std(dim=(0, 2, 3), correction=0) - 1).abs().max() < 1e-4


def test_normalize_works_on_arrays_and_is_undone_by_decoding():
    values = np.random.default_rng(0).normal(5, 3, (40, 2))
    declared = DataBlock.from_columns((ArrayBlock, RegressionBlock), splitter=twice, batch_tfms=Normalize())
    dls = declared.dataloaders((values, values[:, 0]), shuffle=False)
    x, y = dls.one_batch()
    assert np.allclose(x, (values[:20] - values[:20].mean(0)) / values[:20].std(0), atol=1e-5)
    assert np.allclose(dls.decode_batch((x, y))[3][0], values[3], atol=1e-5)


def test_decoding_gives_back_the_pixels():
    dls = loaders([noise(8, 8)], CropPad(8), Normalize.from_stats(*imagenet_stats))
    [(image, label)] = dls.decode_batch(dls.one_batch())
    assert (np.array(image) == noise(8, 8)).all()
    assert label == 0


def test_erasing_covers_a_rectangle_of_the_stated_area_in_training_only():
    dls = loaders([noise(40, 40)] * 200, CropPad(40), RandomErasing(p=0.5, sl=0.1, sh=0.2))
    erased = (dls.one_batch()[0] != dls.valid.one_batch()[0]).any(dim=1)
    areas = erased.sum(dim=(1, 2))
    assert 70 < (areas > 0).sum() < 130
    assert 0.09 < areas[areas > 0].min() / 1600 < areas.max() / 1600 < 0.21
    assert torch.equal(areas, erased.any(dim=1).sum(dim=1) * erased.any(dim=2).sum(dim=1))
    assert torch.equal(dls.one_batch()[0], dls.one_batch()[0])


@pytest.mark.parametrize("mix", [BatchMix(), BatchMix(mixup=0), BatchMix(cutmix=0), BatchMix(p=0.5)])
def test_mixed_targets_match_the_share_of_each_image(mix):
    primaries = [
        np.eye(3, dtype=np.uint8)[place % 3] * np.full((16, 16, 1), 255, np.uint8) for place in range(30)
    ]
    dls = loaders(primaries, CropPad(16), mix)
    x, y = dls.one_batch()
    assert (y.dtype, y.shape) == (torch.float32, (30, 3))
    assert torch.allclose(x.mean(dim=(2, 3)), y, atol=1e-5)
    assert (y.amax(dim=1) < 0.99).sum() >= 5
    assert dls.valid.one_batch()[1].tolist() == [0, 1, 2] * 10
    assert len(dls.decode_batch((x, y))) == 30


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Normalize(imagenet_stats), r"from_stats\(\*imagenet_stats\)"),
        (lambda: Normalize.from_stats(imagenet_stats), r"from_stats\(\*imagenet_stats\)"),
        (lambda: Normalize(0.5, 0), "above 0"),
        (
            lambda: DataBlock(ImageBlock(8, "L"), batch_tfms=Normalize(*imagenet_stats)),
            "3 channels.*1 channel",
        ),
        (lambda: DataBlock(ImageBlock(8, "L"), batch_tfms=Hue()), "red, green and blue"),
        (lambda: DataBlock(ImageBlock(8), batch_tfms=Resize(8)), "Move it to item_tfms"),
        (lambda: DataBlock(ImageBlock(8), item_tfms=aug_transforms()), "Move it to batch_tfms"),
        (lambda: DataBlock(ImageBlock(8), item_tfms=Normalize()), "Move it to batch_tfms"),
        (lambda: DataBlock(ImageBlock, item_tfms=Resize), "needs arguments"),
        (lambda: DataBlock(ImageBlock, item_tfms=224), r"Resize\(224\)"),
        (lambda: DataBlock(ArrayBlock, batch_tfms=Flip()), "no block is an ImageBlock"),
        (
            lambda: DataBlock((ImageBlock(8), RegressionBlock), batch_tfms=BatchMix()),
            "mixes images and their classes",
        ),
        (
            lambda: DataBlock(ImageBlock(8), batch_tfms=[Rotate(pad_mode="zeros"), Warp(pad_mode="border")]),
            "one `pad_mode`",
        ),
        (lambda: aug_transforms(min_scale=0.75), "needs a size"),
        (lambda: aug_transforms(mult=6), "Lower `mult`"),
        (lambda: Zoom(1.5), "above max_zoom"),
        (lambda: Dihedral(draw=8), "`draw`"),
        (lambda: Saturation(1), "below 1"),
    ],
)
def test_mistakes_are_refused_at_the_declaration(make, message):
    with pytest.raises(DataError, match=message):
        make()


@pytest.mark.parametrize(
    "transform", [Flip, Dihedral, Zoom, partial(aug_transforms, max_warp=0, max_rotate=0)]
)
def test_a_pad_mode_on_a_transform_that_never_pads_is_warned_of(transform):
    with pytest.warns(DataWarning, match="never pads"):
        transform(pad_mode="zeros")
