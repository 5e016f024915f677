"""WebDataset, with the transforms, workers and normalising that `with_datasets` has."""

from functools import partial
from typing import Any

import webdataset
from torch.utils.data import DataLoader

from benchmarks.samples import Epoch
from benchmarks.sides import with_torch
from benchmarks.sides.with_datasets import Normalised, pixels_of

_SHUFFLE_BUFFER = 1000


def photos(files: list[str], epoch: Epoch) -> Any:
    batches = (
        webdataset.WebDataset(files, shardshuffle=len(files))
        .shuffle(_SHUFFLE_BUFFER)
        .decode("pil")
        .to_tuple("jpg", "cls")
        .map_tuple(partial(pixels_of, with_torch.transforms(epoch.task)), int)
    )
    workers = min(epoch.workers, len(files))
    return Normalised(
        DataLoader(batches, epoch.bs, drop_last=True, num_workers=workers, persistent_workers=True)
    )
