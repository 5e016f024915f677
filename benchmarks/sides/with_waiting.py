"""The photos job, where each file's bytes come only after a wait."""

import time
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any

import blocks as b
from benchmarks.samples import SIZE, Epoch
from benchmarks.sides.with_torch import Images, Pictures, shuffled


def _read(wait: float, file: Path) -> bytes:
    time.sleep(wait)
    return Path(file).read_bytes()


def with_blocks(epoch: Epoch, wait: float) -> Any:
    block = b.DataBlock(
        blocks=(b.ImageBlock(reader=partial(_read, wait)), b.CategoryBlock),
        getters=[attrgetter("image"), attrgetter("label")],
        splitter=b.RandomSplitter(0),
        item_tfms=[b.RandomResizedCrop(SIZE), b.FlipItem()],
        batch_tfms=b.Normalize.from_stats(*b.imagenet_stats),
    )
    return block.dataloaders(epoch.samples, bs=epoch.bs, device=epoch.device).train


class _SlowPictures(Pictures):
    def __init__(self, epoch: Epoch, wait: float) -> None:
        super().__init__(epoch)
        self._wait = wait

    def __getitem__(self, index: int) -> Any:
        time.sleep(self._wait)
        return super().__getitem__(index)


class WithTorch(Images):
    def __init__(self, epoch: Epoch, wait: float) -> None:
        self._device = epoch.device
        self._loader = shuffled(_SlowPictures(epoch, wait), epoch.bs, epoch.workers)
