import pytest
import torch
from torchvision import transforms as v1
from torchvision.transforms import v2

from blocks import (
    ArrayDataLoaders,
    CropPad,
    DataBlock,
    DataError,
    DataWarning,
    Flip,
    ImageBlock,
    Normalize,
    Resize,
    Rotate,
    TrainOnly,
    imagenet_stats,
)
from tests.making import as_float, global_generator_untouched, loaders, noise, smooth, twice


def test_an_item_function_gets_one_chw_tensor_on_every_split():
    seen = []

    def invert(image):
        seen.append((image.dtype, tuple(image.shape)))
        return 255 - image

    for loader in loaders([noise(6, 10)], [invert, CropPad(6)]):
        assert torch.equal(loader.one_batch()[0][0], as_float(255 - noise(6, 10)[:, 2:8]))
    assert seen == [(torch.uint8, (3, 6, 10))] * 2


def test_an_item_function_may_change_its_input_in_place_without_harming_the_source():
    pixels = noise(6, 6)
    dls = loaders([pixels], [CropPad(6), lambda image: image.div_(2, rounding_mode="floor")])
    assert torch.equal(dls.one_batch()[0], dls.one_batch()[0])
    assert (pixels == noise(6, 6)).all()


def test_an_item_function_may_change_channels_and_return_floats():
    x, _ = loaders([noise(6, 6)], [CropPad(6), lambda image: image[:1] * 2.0]).one_batch()
    assert torch.equal(x[0, 0], torch.from_numpy(noise(6, 6)[..., 0]) * 2.0)


def test_batch_functions_run_in_their_place_among_the_transforms():
    transforms = [lambda x: x + 1, Flip(p=1), Normalize(1, 2), lambda x: x * 10]
    dls = loaders([noise(6, 6)], CropPad(6), transforms)
    assert torch.allclose(dls.one_batch()[0][0], as_float(noise(6, 6)).flip(2) * 5, atol=1e-4)
    assert torch.allclose(dls.valid.one_batch()[0][0], as_float(noise(6, 6)) * 5, atol=1e-4)


def test_geometry_after_a_function_gives_the_picture_that_it_gives_before():
    first = loaders([smooth(64, 64)], CropPad(64), [Rotate(p=1, draw=15, size=24), lambda x: x]).one_batch()[
        0
    ]
    second = loaders([smooth(64, 64)], CropPad(64), [lambda x: x, Rotate(p=1, draw=15, size=24)]).one_batch()[
        0
    ]
    # OpenCV 4 samples at whole 32nds of a pixel.
    assert (first - second).abs().max() < 2.5 / 255


@pytest.mark.parametrize("stage", ["item", "batch"])
def test_train_only_spares_validation(stage):
    lists = {"item": [CropPad(6)], "batch": []}
    lists[stage].append(TrainOnly(torch.zeros_like))
    dls = loaders([noise(6, 6)], lists["item"], lists["batch"])
    assert not dls.one_batch()[0].any()
    assert torch.equal(dls.valid.one_batch()[0][0], as_float(noise(6, 6)))


@pytest.mark.parametrize("module", [v1, v2])
@pytest.mark.parametrize("stage", ["item", "batch"])
def test_torchvisions_random_transforms_are_per_sample_repeatable_and_for_training(module, stage):
    lists = {"item": [CropPad(16)], "batch": []}
    lists[stage].append(module.ColorJitter(0.5, 0.5))
    with global_generator_untouched():
        threaded, inline = (loaders([smooth(16, 16)] * 8, *lists.values(), num_workers=n) for n in (3, 0))
        x = threaded.one_batch()[0]
    assert len(x.flatten(1).unique(dim=0)) == 8
    assert torch.equal(x, inline.one_batch()[0])
    assert (threaded.valid.one_batch()[0] == as_float(smooth(16, 16))).all()


@pytest.mark.parametrize(
    "steps",
    [
        [v1.Resize(12), v1.CenterCrop(10), v1.ToTensor(), v1.Normalize(*imagenet_stats)],
        [
            v2.ToImage(),
            v2.Resize((10, 14)),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(*imagenet_stats),
        ],
    ],
)
def test_a_usual_torchvision_pipeline_gives_torchvisions_result(steps):
    from PIL import Image

    expected = v1.Compose(steps)(Image.fromarray(smooth(30, 40)))
    assert (loaders([smooth(30, 40)], v1.Compose(steps)).one_batch()[0][0] - expected).abs().max() < 0.02


def test_a_random_torchvision_crop_is_central_in_validation():
    x, _ = loaders([noise(10, 14)], v2.RandomCrop(6)).valid.one_batch()
    assert torch.equal(x[0], as_float(noise(10, 14)[2:8, 4:10]))


def test_a_fixed_blur_is_not_taken_for_a_random_transform():
    dls = loaders([noise(8, 8)], [CropPad(8), v2.GaussianBlur(3, sigma=1.0)])
    assert torch.equal(dls.one_batch()[0], dls.valid.one_batch()[0])


@pytest.mark.parametrize(
    ("item_tfms", "batch_tfms", "message"),
    [
        ([Resize(8), lambda image: None], None, "must return a .C, H, W. tensor"),
        ([Resize(8), lambda image: image.long()], None, "white level"),
        ([Resize(8), lambda image: image[:, : 1 + image[0, 0, 0] % 7]], None, "Put a Resize after it"),
        (Resize(8), lambda x: x[:1], "Keep the first axis"),
        (Resize(8), v2.MixUp(num_classes=3), "BatchMix"),
        (Resize(8), v2.RandomChoice([v2.CutMix(num_classes=3), v2.MixUp(num_classes=3)]), "BatchMix"),
        ([Resize(8), v2.Lambda(lambda image: image.convert("L"))], None, "already tensors"),
    ],
)
def test_a_function_that_cannot_give_a_batch_is_refused(item_tfms, batch_tfms, message):
    with pytest.raises(DataError, match=message):
        loaders([noise(8, 8, seed) for seed in range(6)], item_tfms, batch_tfms).one_batch()


def test_a_sequential_of_torchvision_transforms_is_read_like_a_compose():
    dls = loaders([noise(6, 6)], CropPad(6), torch.nn.Sequential(v2.RandomHorizontalFlip(1)))
    assert torch.equal(dls.one_batch()[0].flip(3), dls.valid.one_batch()[0])


def test_a_torchvision_transform_that_needs_floats_gets_them():
    x, _ = loaders([noise(6, 6)], [CropPad(6), v2.Normalize([0.5], [0.5])]).one_batch()
    assert torch.allclose(x[0], as_float(noise(6, 6)) * 2 - 1)


def test_a_functions_torch_draws_are_shared_by_the_images_of_a_pair():
    declared = DataBlock(
        (ImageBlock(6),) * 2, item_tfms=lambda image: image.roll(int(torch.randint(6, ())), 2)
    )
    first, second = declared.dataloaders([(noise(6, 6),) * 2] * 30).one_batch()
    assert torch.equal(first, second)
    assert len(first.flatten(1).unique(dim=0)) > 1


def test_statistics_for_other_channels_are_refused_after_a_function_too():
    with pytest.raises(DataError, match="3 channels"):
        loaders([noise(6, 6)], CropPad(6), [lambda x: x[:, :1], Normalize(*imagenet_stats)]).one_batch()


def test_a_random_crop_of_an_array_is_central_in_validation():
    x = torch.rand(10, 3, 8, 8)
    dls = ArrayDataLoaders.from_arrays(x, torch.arange(10) % 2, batch_tfms=v2.RandomCrop(4), splitter=twice)
    assert torch.allclose(dls.valid.one_batch()[0], x[5:, :, 2:6, 2:6], atol=1e-6)


def test_whole_numbers_are_not_normalised_as_if_they_were_floats():
    x = torch.zeros(10, 3, 8, 8, dtype=torch.uint8)
    with pytest.raises(DataError, match="ImageBlock"):
        ArrayDataLoaders.from_arrays(
            x, torch.arange(10) % 2, batch_tfms=Normalize(*imagenet_stats), splitter=twice
        )


def test_the_mode_of_a_plain_flip_leaves_the_resize_antialiased():
    with pytest.warns(DataWarning, match="`mode` does nothing"):
        flip = Flip(p=0, mode="nearest")
    dls = loaders([noise(40, 40)], Resize(8), flip)
    assert torch.equal(dls.one_batch()[0], dls.valid.one_batch()[0])
