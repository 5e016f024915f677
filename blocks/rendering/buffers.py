"""Memory for batches. A block is handed out again only once no tensor or array refers to it."""

import math
import weakref
from collections import deque

import numpy as np
import torch
from torch import Tensor

from blocks.core.types import Array

_MOST_SPARES = 4


class Buffers:
    """The system zeroes fresh memory on first touch, which for a float batch costs as much as filling it."""

    def __init__(self) -> None:
        self._spares: dict[int, deque[Array]] = {}

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        spares = self._spares.setdefault(size, deque(maxlen=_MOST_SPARES))
        try:
            block = spares.pop()
        except IndexError:
            # NumPy asks for huge pages, which torch does not.
            block = np.empty(size, np.uint8)
        # The tensor's storage holds this view, and every view of the tensor holds the storage.
        view = block.view(dtype).reshape(shape)
        weakref.finalize(view, _give_back, weakref.ref(spares), block).atexit = False
        return torch.from_numpy(view)


def _give_back(spares: "weakref.ref[deque[Array]]", block: Array) -> None:
    if (still_wanted := spares()) is not None:
        still_wanted.append(block)
