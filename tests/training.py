"""Small loaders whose batches tell which rows they hold, and a way to act as any rank of a job."""

from contextlib import contextmanager

import numpy as np
import torch
import torch.distributed as distributed
from PIL import Image
from torch.testing._internal.distributed import fake_pg  # noqa: F401  It registers the "fake" back end.

from blocks import (
    ArrayDataLoaders,
    BatchMix,
    CategoryBlock,
    DataBlock,
    EndSplitter,
    ImageBlock,
    Normalize,
    RandomResizedCrop,
    RegressionBlock,
    TextBlock,
    aug_transforms,
    imagenet_stats,
)


def numbered(train=22, valid=7, *, labels=None, **options):
    """Row `i` has the input `[i]`. The last `valid` rows are for validation."""
    count = train + valid
    inputs = np.arange(count, dtype=np.float32)[:, None]
    labels = np.arange(count) % 2 if labels is None else labels
    splitter = lambda items: (list(range(train)), list(range(train, count)))  # noqa: E731
    return ArrayDataLoaders.from_arrays(
        inputs, labels, splitter=splitter, **{"bs": 4, "device": "cpu", **options}
    )


def rows_in(batches):
    """The rows of each batch of `numbered`."""
    return [batch[0][:, 0].int().tolist() for batch in batches]


def write_photos(folder, count=20):
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{number}.jpg" for number in range(count)]
    for number, file in enumerate(files):
        pixels = np.random.default_rng(number).integers(0, 256, (40 + number, 48, 3), np.uint8)
        Image.fromarray(pixels).save(file)
    return files


def truncate(*files):
    """Damage that shows only when the pixels are decoded."""
    for file in files:
        file.write_bytes(file.read_bytes()[:-400])


def number_of(file):
    return int(file.stem)


def parity_of(file):
    return number_of(file) % 2


def photos(files, *, reader=None, **options):
    """Augmented and mixed images of two classes. The last fifth is for validation."""
    return DataBlock(
        (ImageBlock(reader=reader), CategoryBlock),
        get_y=parity_of,
        splitter=EndSplitter(0.2),
        item_tfms=RandomResizedCrop(16),
        batch_tfms=[*aug_transforms(), Normalize.from_stats(*imagenet_stats), BatchMix()],
    ).dataloaders(files, **{"bs": 4, "device": "cpu", **options})


def numbered_photos(files, valid_pct=0.5, **options):
    """Images whose target is their number."""
    return DataBlock(
        (ImageBlock(size=8), RegressionBlock), get_y=number_of, splitter=EndSplitter(valid_pct)
    ).dataloaders(files, **{"bs": 2, "device": "cpu", **options})


def numbered_texts(count=45, **options):
    """Texts of many lengths, whose target is their number."""
    rows = [("word " * (1 + number * 7 % 13), float(number)) for number in range(count)]
    return DataBlock((TextBlock, RegressionBlock), splitter=EndSplitter(0.2)).dataloaders(
        rows, **{"bs": 4, "device": "cpu", **options}
    )


def targets_in(batches):
    return [batch[1].int().tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def assert_same(found, expected):
    """Bit for bit."""
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


@contextmanager
def as_rank(rank, world, store=None):
    """A process group with nobody else in it. Ranks that share a `store` can take turns in one process."""
    distributed.init_process_group(
        "fake", rank=rank, world_size=world, store=store or distributed.HashStore()
    )
    try:
        yield
    finally:
        distributed.destroy_process_group()
