"""Small made-up data and loaders, for the tests of transforms, rendering and loading."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from blocks import CategoryBlock, DataBlock, ImageBlock
from blocks.api.renderer import Backend
from blocks.loader.epoch import load

BACK_ENDS = ["workers", "tensors"]


def noise(height=24, width=32, seed=0, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), dtype=np.uint8)


def smooth(height=96, width=128, seed=0):
    return np.array(Image.fromarray(noise(6, 8, seed)).resize((width, height), Image.Resampling.BICUBIC))


def as_float(pixels):
    return torch.from_numpy(np.array(pixels)).permute(2, 0, 1) / 255


def twice(items):
    """A splitter for `[*items, *items]`, so that both splits hold the same."""
    half = len(items) // 2
    return list(range(half)), list(range(half, len(items)))


def loaders(images, item_tfms=None, batch_tfms=None, block=ImageBlock, **options):
    """Training and validation each hold `images`, in order and in one batch, with classes 0, 1, 2, 0, ..."""
    items = [(image, place % 3) for place, image in enumerate(images)]
    declared = DataBlock((block, CategoryBlock), splitter=twice, item_tfms=item_tfms, batch_tfms=batch_tfms)
    defaults = {"bs": len(items), "shuffle": False, "seed": 0, "device": "cpu"}
    return declared.dataloaders(items * 2, **(defaults | options))


def first_batch(loader, back_end="workers"):
    """The loader's first batch through either back end, both on the CPU."""
    epoch = replace(loader._epoch(0), backend=Backend(in_workers=back_end == "workers"))
    [(_, batch)] = load(epoch, range(1), loader._options, torch.device("cpu"), print)
    return batch


def write_photos(folder, count=12, suffix=".jpg"):
    """Photos of unequal size in two class folders."""
    for number in range(count):
        file = folder / ("cat", "dog")[number % 2] / f"{number:03}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(smooth(90 + 7 * (number % 12), 170 - 5 * (number % 12), number)).save(file)
    return folder


def same_batches(first, second):
    pairs = [pair for batches in zip(first, second, strict=True) for pair in zip(*batches, strict=True)]
    return bool(pairs) and all(torch.equal(*pair) for pair in pairs)


@contextmanager
def global_generator_untouched():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    yield
    assert torch.equal(before[0], torch.get_rng_state())
    assert (before[1] == np.random.get_state()[1]).all()
