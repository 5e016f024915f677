import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from blocks import (
    Hue,
    Normalize,
    RandomErasing,
    RandomResizedCrop,
    RandomResizedCropGPU,
    Resize,
    Rotate,
    Saturation,
    Warp,
    Zoom,
    aug_transforms,
    imagenet_stats,
)
from blocks.core.draws import Draws
from blocks.kinds.vision.transforms.matrices import project
from tests.making import BACK_ENDS, as_float, first_batch, loaders, smooth


@pytest.mark.parametrize(
    ("item_tfms", "batch_tfms"),
    [
        (Resize(48), None),
        (Resize(48), aug_transforms()),
        (Resize((40, 60), "pad"), aug_transforms(flip_vert=True, mult=2, pad_mode="border")),
        (Resize(90), aug_transforms(size=32, min_scale=0.75, pad_mode="zeros")),
        *(
            (Resize(90), aug_transforms(size=24, min_scale=0.1, pad_mode=mode))
            for mode in ("zeros", "border", None)
        ),
        (RandomResizedCrop(48), [Zoom(0.3, 2, p=1), Saturation(), Hue(), Normalize(0.5, 1), RandomErasing()]),
        (Resize(48), Rotate(45, p=1, mode="bicubic")),
    ],
)
def test_the_two_back_ends_agree(item_tfms, batch_tfms):
    for loader in loaders([smooth(100, 120 + seed, seed) for seed in range(16)], item_tfms, batch_tfms):
        workers, tensors = (first_batch(loader, back_end)[0] for back_end in BACK_ENDS)
        assert tensors.is_contiguous()
        assert (workers - tensors).abs().mean() < 0.5 / 255
        assert (workers - tensors).abs().quantile(0.995) < 3 / 255


def test_the_two_back_ends_normalise_alike():
    loader = loaders([smooth()], Resize(32), Normalize.from_stats(*imagenet_stats)).train
    assert torch.allclose(*(first_batch(loader, back_end)[0] for back_end in BACK_ENDS), atol=1e-5)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(("side", "period"), [(460, 2), (920, 2), (920, 3), (920, 5), (1380, 7)])
def test_the_fused_recipe_turns_stripes_too_fine_to_show_into_flat_grey(side, period, back_end):
    stripes = (
        np.tile(127.5 + 127.5 * np.cos(2 * np.pi * np.arange(side) / period), (side, 1))
        .round()
        .astype(np.uint8)
    )
    recipe = aug_transforms(size=224, min_scale=0.75, max_lighting=0, max_warp=0)
    x, _ = first_batch(loaders([stripes] * 6, Resize(460), recipe).train, back_end)
    # The measure is Pillow's antialiased resize at the closest draw. Unfiltered sampling would leave 0.2 or more.
    closest = round(224 * 1.1 / 0.75**0.5)
    filtered = np.array(Image.fromarray(stripes).resize((closest, closest), Image.Resampling.BILINEAR)) / 255
    assert x[:, :, 30:-30, 30:-30].std(dim=(1, 2, 3)).max() < filtered[:, 30:-30].std() + 0.005 < 0.08


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_a_draw_that_shrinks_far_more_than_its_neighbours_does_not_alias(back_end):
    board = (np.indices((400, 400)).sum(axis=0) % 2 * 255).astype(np.uint8)
    transforms = [Rotate(p=1), RandomResizedCropGPU(50, min_scale=0.05)]
    x, _ = first_batch(loaders([board] * 24, Resize(400), transforms).train, back_end)
    assert x.std(dim=(1, 2, 3)).max() < 0.04


def test_folding_a_large_resize_into_the_warp_gives_the_picture_of_doing_each_in_turn():
    pixels = smooth(600, 600)
    x, _ = loaders([pixels], Resize(460), Rotate(p=1, draw=8, size=112)).one_batch()
    bilinear = Image.Resampling.BILINEAR
    in_turn = (
        Image.fromarray(pixels).resize((460, 460), bilinear).rotate(-8, bilinear).resize((112, 112), bilinear)
    )
    assert (x[0] - as_float(in_turn))[:, 12:-12, 12:-12].abs().max() < 3.1 / 255


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 2**32), st.integers(2, 3000), st.integers(2, 3000))
def test_geometry_inverts_and_keeps_the_picture_unfolded(seed, height, width):
    sizes, draws = np.full((8, 2), (height, width), float), Draws.for_rows(seed, 0, np.arange(8))
    for transform in (
        Warp(1, p=1),
        Rotate(180, p=1),
        Zoom(0.2, 5, p=1),
        RandomResizedCrop(64),
        Resize(64, "pad"),
    ):
        matrices, resized = transform._place(draws, sizes)
        points = resized[:, None] * np.array([[0, 0], [0.3, 1], [1, 0.6], [1, 1]])
        assert np.allclose(project(np.linalg.inv(matrices), project(matrices, points)), points, atol=1e-4)
        assert (np.linalg.det(matrices) > 0).all()


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("pad_mode", ["reflection", "border"])
def test_a_bicubic_warp_that_shrinks_keeps_a_flat_image_flat(pad_mode, back_end):
    transform = Rotate(40, p=1, size=24, mode="bicubic", pad_mode=pad_mode)
    x, _ = first_batch(
        loaders([np.full((96, 96, 3), 128, np.uint8)] * 8, Resize(96), transform).train, back_end
    )
    assert (x * 255 - 128).abs().max() < 0.01
