"""Loader options that ask for something which these columns have no use for."""

import os
from collections.abc import Iterator

from blocks.core.options import IN_MEMORY, LoaderKeywords
from blocks.core.spec import IMAGE
from blocks.pipeline.dataset import Dataset


def idle_options(given: LoaderKeywords, dataset: Dataset) -> Iterator[str]:
    """A warning for each. They are not refused, because any value of theirs must give the same batches."""
    if given.get("worker_type") == "process" and not dataset.needs_workers:
        yield (
            'worker_type="process" starts no process here: every column was encoded while building, so a '
            "batch is only gathered from memory. Leave `worker_type` out."
        )
    cache = given.get("cache", "auto")
    specs = dataset.pipeline.specs[: len(dataset.table.columns)]
    if (
        not isinstance(cache, bool)
        and cache not in IN_MEMORY
        and all(each[0].kind != IMAGE for each in specs)
    ):
        yield (
            f"Nothing is kept in the cache folder {os.fspath(cache)}: it holds decoded images, and no block "
            "is an ImageBlock. Leave `cache` out."
        )
