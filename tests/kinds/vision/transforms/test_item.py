import numpy as np
import pytest
import torch
from PIL import Image

from blocks import (
    CropPad,
    DataError,
    DataWarning,
    DihedralItem,
    FlipItem,
    RandomCrop,
    RandomResizedCrop,
    Resize,
)
from tests.making import as_float, loaders, noise, smooth

LEVEL = 1.01 / 255


def pillow(pixels, height, width, resample=Image.Resampling.BILINEAR):
    return np.array(Image.fromarray(pixels).resize((width, height), resample))


def ramp(height, width):
    """Red holds each pixel's row and green its column, so that a crop tells where it was taken."""
    rows, columns = np.mgrid[:height, :width]
    return np.stack([rows, columns, rows * 0], axis=2).astype(np.uint8)


@pytest.mark.parametrize("size", [(20, 30), (90, 70)])
def test_squish_equals_pillows_antialiased_resize(size):
    pixels = noise(60, 50)
    x, _ = loaders([pixels], Resize(size, "squish")).one_batch()
    assert (x[0] - as_float(pillow(pixels, *size))).abs().max() <= LEVEL


@pytest.mark.parametrize("resample", [Image.Resampling.NEAREST, Image.Resampling.BICUBIC])
def test_resamples_chooses_the_filter(resample):
    pixels = smooth(60, 90)
    x, _ = loaders([pixels], Resize((20, 30), "squish", resamples=(resample, 0))).one_batch()
    assert (x[0] - as_float(pillow(pixels, 20, 30, resample))).abs().max() <= LEVEL


def test_crop_is_central_in_validation_and_anywhere_in_training():
    pixels = noise(40, 80)
    dls = loaders([pixels] * 200, Resize(20))
    whole = as_float(pillow(pixels, 20, 40))
    assert (dls.valid.one_batch()[0] - whole[:, :, 10:30]).abs().max() <= LEVEL
    windows = whole.unfold(2, 20, 1).permute(2, 0, 1, 3)
    errors = (dls.one_batch()[0][:, None] - windows).abs().amax(dim=(2, 3, 4))
    assert errors.amin(dim=1).max() <= LEVEL
    assert set(errors.argmin(dim=1).tolist()) == set(range(21))


@pytest.mark.parametrize(
    ("pad_mode", "numpy_mode"), [("zeros", "constant"), ("border", "edge"), (None, "symmetric")]
)
def test_pad_keeps_the_whole_image(pad_mode, numpy_mode):
    pixels = noise(10, 20)
    x, _ = loaders([pixels], Resize(20, "pad", pad_mode)).valid.one_batch()
    assert torch.equal(x[0], as_float(np.pad(pixels, ((5, 5), (0, 0), (0, 0)), numpy_mode)))


def test_crop_pad_crops_one_axis_and_pads_the_other():
    pixels = noise(10, 20)
    x, _ = loaders([pixels], CropPad(14)).one_batch()
    assert torch.equal(x[0], as_float(np.pad(pixels[:, 3:17], ((2, 2), (0, 0), (0, 0)))))


def test_padding_after_a_crop_does_not_bring_the_cropped_pixels_back():
    pixels = noise(20, 20)
    x, _ = loaders([pixels], [CropPad(10), CropPad(16)]).one_batch()
    assert torch.equal(x[0], as_float(np.pad(pixels[5:15, 5:15], ((3, 3), (3, 3), (0, 0)))))


def test_a_crop_may_lie_in_earlier_padding():
    pixels = noise(4, 4)
    x, _ = loaders([pixels] * 60, [CropPad(12, "reflection"), RandomCrop(3)]).one_batch()
    padded = as_float(np.pad(pixels, ((4, 4), (4, 4), (0, 0)), "symmetric"))
    windows = padded.unfold(1, 3, 1).unfold(2, 3, 1).flatten(1, 2).transpose(0, 1)
    assert (x[:, None] == windows).all(dim=(2, 3, 4)).any(dim=1).all()


def test_random_crop_reaches_every_offset_and_is_central_in_validation():
    dls = loaders([ramp(10, 12)] * 300, RandomCrop(8))
    corners = (dls.one_batch()[0][:, :2, 0, 0] * 255).round().int().tolist()
    assert set(map(tuple, corners)) == {(top, left) for top in range(3) for left in range(5)}
    assert torch.equal(dls.valid.one_batch()[0][0], as_float(ramp(10, 12)[1:9, 2:10]))


def test_random_resized_crop_draws_from_the_stated_ranges():
    x, _ = loaders([ramp(250, 250)] * 500, RandomResizedCrop(100, min_scale=0.2, max_scale=0.7)).one_batch()
    sides = (x[:, :2].amax(dim=(2, 3)) - x[:, :2].amin(dim=(2, 3))) * 255 * 100 / 99
    areas, ratios = sides.prod(dim=1) / 250**2, sides[:, 1] / sides[:, 0]
    assert (areas.min(), areas.max()) == pytest.approx((0.2, 0.7), abs=0.02)
    assert (ratios.min(), ratios.max()) == pytest.approx((3 / 4, 4 / 3), abs=0.03)


def test_random_resized_crop_validates_on_the_centre_of_a_slightly_larger_squish():
    pixels = noise(100, 150)
    x, _ = loaders([pixels], RandomResizedCrop(48)).valid.one_batch()
    assert (x[0] - as_float(pillow(pixels, 56, 56)[4:52, 4:52])).abs().max() <= LEVEL


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2)])
@pytest.mark.parametrize(
    "transform", [Resize(16), Resize(16, "pad"), RandomResizedCrop(16), RandomCrop(16, "border")]
)
def test_extreme_shapes_give_the_size_asked_for(shape, transform):
    for loader in loaders([np.full((*shape, 3), 51, np.uint8)] * 8, transform):
        assert torch.allclose(loader.one_batch()[0], torch.full((8, 3, 16, 16), 0.2))


def test_flip_item_mirrors_about_half_in_training_and_none_in_validation():
    pixels = noise(8, 8)
    dls = loaders([pixels] * 200, [CropPad(8), FlipItem()])
    x, upright = dls.one_batch()[0], as_float(pixels)
    mirrored = (x == upright.flip(2)).all(dim=(1, 2, 3))
    assert 70 < mirrored.sum() < 130
    assert (x[~mirrored] == upright).all()
    assert (dls.valid.one_batch()[0] == upright).all()


def test_dihedral_item_gives_all_eight_symmetries_of_an_oblong():
    pixels = noise(6, 10)
    x, _ = loaders([pixels] * 100, [DihedralItem(), CropPad(10)]).one_batch()
    square = np.pad(pixels, ((2, 2), (0, 0), (0, 0)))
    expected = {
        as_float(np.rot90(each, k)).numpy().tobytes() for each in (square, square[::-1]) for k in range(4)
    }
    assert {sample.numpy().tobytes() for sample in x} == expected


def test_two_transforms_of_one_class_both_run():
    pixels = noise(8, 8)
    x, _ = loaders([pixels], [CropPad(8), FlipItem(1), FlipItem(1)]).one_batch()
    assert torch.equal(x[0], as_float(pixels))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Resize(8, method="sqish"), "'squish', 'crop', 'pad'.*Did you mean 'squish'"),
        (lambda: Resize(0), "positive whole number"),
        (lambda: Resize((3, 224, 224)), r"\(height, width\)"),
        (lambda: Resize(8, "pad", "reflect"), "Did you mean 'reflection'"),
        (lambda: FlipItem(50), "write 0.5"),
        (lambda: RandomResizedCrop(8, min_scale=0.9, max_scale=0.5), "Swap"),
        (lambda: RandomResizedCrop(8, ratio=1), "least, most"),
    ],
)
def test_bad_values_are_refused(make, message):
    with pytest.raises(DataError, match=message):
        make()


def test_a_pad_mode_that_would_do_nothing_is_warned_of():
    with pytest.warns(DataWarning, match="never pads"):
        Resize(8, "squish", pad_mode="zeros")


def test_a_pad_mode_for_a_resize_that_crops_is_refused():
    with pytest.raises(DataError, match='method="pad"'):
        loaders([noise()], Resize(8, pad_mode="zeros"))
