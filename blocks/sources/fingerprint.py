"""The bytes by which a loader's state knows its data again.

Saved states hold their hash, so any change to them needs a new version of the state's format.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from numbers import Number

import numpy as np
import torch

from blocks.core.types import Ints, is_list
from blocks.sources.containers import is_frame

_MOST_BYTES_PER_COLUMN = 32 << 20
_BYTES_AT_ONCE = 1 << 20
_MOST_ROWS_AT_ONCE = 1024


def sampled_bytes(read: Callable[[Ints], object], rows: Ints, least_bytes: int) -> Iterator[bytes]:
    """The values of all `rows`, or of evenly spaced ones where all would be too many."""
    if not len(rows):
        return
    size = max(least_bytes, sum(map(len, bytes_of(read(rows[:1])))))
    chosen = rows[:: -(-len(rows) * size // _MOST_BYTES_PER_COLUMN)]
    at_once = min(_MOST_ROWS_AT_ONCE, -(-_BYTES_AT_ONCE // size))
    for start in range(0, len(chosen), at_once):
        yield from bytes_of(read(chosen[start : start + at_once]))


def bytes_of(value: object) -> Iterator[bytes]:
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
        yield from [value.tobytes()] if value.dtype.kind in "biufc" else bytes_of(value.tolist())
    elif is_frame(value):
        yield from bytes_of(value.to_numpy(object))
    elif isinstance(value, Mapping):
        yield from bytes_of(list(value.values()))
    elif is_list(value):
        for each in value:
            yield from bytes_of(each)
