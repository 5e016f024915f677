"""blocks on the same photos in several places. The decoded images are not cached, and all else is the default."""

from typing import Any

import blocks as b
from benchmarks.samples import SIZE


def _options(bs: int) -> dict[str, Any]:
    return {
        "item_tfms": [b.RandomResizedCrop(SIZE), b.FlipItem()],
        "batch_tfms": b.Normalize.from_stats(*b.imagenet_stats),
        "splitter": b.RandomSplitter(0),
        "bs": bs,
        "device": "cpu",
        "cache": False,
    }


def folder(path: str, bs: int) -> Any:
    return b.ImageDataLoaders.from_folder(path, **_options(bs)).train


def urls(files: list[str], bs: int) -> Any:
    return b.ImageDataLoaders.from_path_func(".", files, b.parent_label, **_options(bs)).train


def shards(pattern: str, bs: int) -> Any:
    table: Any = b.read_table(pattern)
    # A set this small would stay in memory, and no epoch would ask the server.
    table.cache.budget = 0
    return b.ImageDataLoaders.from_table(table, fn_col="jpg", label_col="cls", **_options(bs)).train
