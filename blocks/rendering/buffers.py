"""Memory for batches. A block is handed out again only once no tensor or array refers to it."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from blocks.core.types import Array

# More than the batches that are made ahead. Older blocks go with whoever still holds them.
_MOST_BLOCKS = 24

_Blocks = deque[tuple[Array, "weakref.ref[Array]"]]


class Buffers:
    """The system zeroes fresh memory on first touch, which for a float batch costs as much as filling it.

    Free blocks are looked for, and not reported by a finalizer, in which Python would drop a Ctrl-C.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, _Blocks] = {}

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        blocks = self._by_size.setdefault(size, deque(maxlen=_MOST_BLOCKS))
        block = _take_free(blocks)
        if block is None:
            # NumPy asks for huge pages, which torch does not.
            block = np.empty(size, np.uint8)
        # The tensor's storage holds this view, and every view of the tensor holds the storage.
        view = block.view(dtype).reshape(shape)
        blocks.append((block, weakref.ref(view)))
        return torch.from_numpy(view)


def _take_free(blocks: _Blocks) -> Array | None:
    # A block is out of the queue while it is looked at, so no two threads can take the same one.
    with suppress(IndexError):
        for _ in range(len(blocks)):
            block, view = blocks.popleft()
            if view() is None:
                return block
            blocks.append((block, view))
    return None
