"""blocks, on the same photos as a folder or as shards."""

from pathlib import Path
from typing import Any

import blocks as b
from benchmarks.samples import SIZE, Epoch


def photos(source: Any, epoch: Epoch) -> Any:
    is_folder = isinstance(source, Path) and source.is_dir()
    return (b.ImageDataLoaders.from_folder if is_folder else b.ImageDataLoaders.from_table)(
        source,
        valid_pct=0,
        item_tfms=[b.RandomResizedCrop(SIZE), b.FlipItem()],
        batch_tfms=b.Normalize.from_stats(*b.imagenet_stats),
        bs=epoch.bs,
        device=epoch.device,
        cache=False,
    ).train
