import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch import nn

from blocks import (
    ArrayBlock,
    ArrayDataLoaders,
    DataBlock,
    ImageBlock,
    RandomSplitter,
    RegressionBlock,
    get_image_files,
)


@pytest.mark.parametrize("block", [RegressionBlock, ArrayBlock])
@pytest.mark.parametrize(("bs", "num_workers"), [(1, 0), (2, 2), (6, 0)])
def test_label_files_that_parse_as_integers_or_floats_give_float32(tmp_path, block, bs, num_workers):
    expected = [[number, 2.5 if number == 4 else 2] for number in range(6)]
    for number, (first, second) in enumerate(expected):
        Image.new("RGB", (8, 8), (number, 0, 0)).save(tmp_path / f"{number}.png")
        (tmp_path / f"{number}.csv").write_text(f"{first},{second}\n")
    dls = DataBlock(
        (ImageBlock(size=8), block),
        get_items=get_image_files,
        get_y=lambda image: pd.read_csv(image.with_suffix(".csv"), header=None).to_numpy()[0],
        splitter=RandomSplitter(0),
    ).dataloaders(tmp_path, bs=bs, num_workers=num_workers, device="cpu")

    batches = list(dls.train)
    assert {y.dtype for _, y in batches} == {torch.float32}
    assert sorted(torch.cat([y for _, y in batches]).tolist()) == expected
    assert all((x[:, 0, 0, 0] * 255).round().tolist() == y[:, 0].tolist() for x, y in batches)


def test_float64_images_and_a_column_of_labels_go_straight_into_a_network():
    generator = np.random.default_rng(0)
    images, labels = generator.random((50, 3, 32, 32)), np.arange(50).reshape(50, 1) % 5
    images[:, 0, 0, 0] = labels[:, 0]
    dls = ArrayDataLoaders.from_arrays(images, labels, bs=8, device="cpu")

    x, y = dls.one_batch()
    assert (x.dtype, x.shape, y.dtype, y.shape) == (torch.float32, (8, 3, 32, 32), torch.int64, (8,))
    assert x[:, 0, 0, 0].tolist() == y.tolist()
    model = nn.Sequential(nn.Conv2d(3, dls.c, 32), nn.Flatten())
    nn.functional.cross_entropy(model(x), y).backward()
    assert model[0].weight.grad.abs().sum() > 0
