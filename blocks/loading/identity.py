"""A short description of what a loader loads, which is the same in any process and any folder.

Saved states hold it, so any change to what is hashed here needs a new version of their format.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Number
from typing import Any, Self

import numpy as np
import torch
from xxhash import xxh3_64

from blocks.core.lists import is_list
from blocks.core.plan import Plan
from blocks.core.types import Ints, run_in_turn
from blocks.dataset import Dataset
from blocks.fields.base import Column
from blocks.sources.containers import is_frame

_MOST_BYTES_PER_COLUMN = 32 << 20
_BYTES_AT_ONCE = 1 << 20
_MOST_ROWS_AT_ONCE = 1024
# Items are walked in Python, so each is charged at least this much.
_LEAST_BYTES_PER_ITEM = 256


@dataclass(frozen=True)
class Identity:
    rows: int
    data: str
    bs: int
    order: str

    @classmethod
    def of(cls, dataset: Dataset, plan: Plan) -> Self:
        # One epoch stands for shuffle, weights and bucket, and for the generator behind them.
        order = xxh3_64(plan.epoch(0, 0).tickets.tobytes(), seed=plan.drop_last)
        data = xxh3_64()
        for part in _contents(dataset):
            data.update(part)
        return cls(len(dataset), data.hexdigest(), plan.bs, order.hexdigest())


def _contents(dataset: Dataset) -> Iterator[bytes]:
    """What can be known of a split without opening a file or running the user's code."""
    table, samples = dataset.table, dataset.samples
    rows = table.rows_of(samples)
    yield table.rows.positions[rows].tobytes()
    for encoder, column in zip(dataset.pipeline.encoders, table.columns, strict=False):
        yield from _bytes_of(list(encoder.vocabulary or ()))
        if not column.needs_workers:
            yield from _spread(partial(_gathered, column), rows if column.parents is None else samples, 1)
    if dataset.needs_workers and not table.rows.is_data_set:
        yield from _spread(lambda some: table.rows.take(some).items, rows, _LEAST_BYTES_PER_ITEM)


def _gathered(column: Column, rows: Ints) -> Any:
    return column.unchecked(rows, run_in_turn)


def _spread(read: Callable[[Ints], Any], rows: Ints, least_bytes: int) -> Iterator[bytes]:
    """The values of all `rows`, or of evenly spaced ones where all would be too many."""
    if not len(rows):
        return
    size = max(least_bytes, sum(map(len, _bytes_of(read(rows[:1])))))
    chosen = rows[:: -(-len(rows) * size // _MOST_BYTES_PER_COLUMN)]
    at_once = min(_MOST_ROWS_AT_ONCE, -(-_BYTES_AT_ONCE // size))
    for start in range(0, len(chosen), at_once):
        yield from _bytes_of(read(chosen[start : start + at_once]))


def _bytes_of(value: Any) -> Iterator[bytes]:
    if isinstance(value, os.PathLike | str):
        # Only a file's own name counts, so that its folder may move.
        text = value if isinstance(value, str) else os.fsdecode(value)
        yield text.replace("\\", "/").rpartition("/")[2].encode(errors="backslashreplace") + b"\0"
    elif isinstance(value, bytes):
        yield value
    elif isinstance(value, Number):
        yield f"{value}\0".encode()
    elif isinstance(value, torch.Tensor):
        yield (value.float() if value.is_floating_point() else value).numpy(force=True).tobytes()
    elif isinstance(value, np.ndarray):
        yield from [value.tobytes()] if value.dtype.kind in "biufc" else _bytes_of(value.tolist())
    elif is_frame(value):
        yield from _bytes_of(value.to_numpy(object))
    elif isinstance(value, Mapping):
        yield from _bytes_of(list(value.values()))
    elif is_list(value):
        for each in value:
            yield from _bytes_of(each)
