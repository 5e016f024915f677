"""Names for the types that cross layers."""

from collections.abc import Callable
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Array: TypeAlias = NDArray[Any]
Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.floating[Any]]

FilePath: TypeAlias = str | PathLike[str]
Size: TypeAlias = tuple[int, int]
"""Height, then width."""

Member: TypeAlias = Any
"""One place in a batch: a tensor, or for text a dict of tensors."""
Batch: TypeAlias = tuple[Member, ...]

Run: TypeAlias = Callable[[Callable[[int], None], int], None]
"""`run(task, n)` calls `task(0)` to `task(n - 1)`, perhaps on several threads, and waits for them all."""


def run_in_turn(task: Callable[[int], None], count: int) -> None:
    """The `Run` that uses the calling thread alone."""
    for index in range(count):
        task(index)


def map_member(function: Callable[[Tensor], Tensor], member: Member) -> Member:
    """Apply `function` to every tensor of a batch member."""
    if isinstance(member, dict):
        return {name: function(tensor) for name, tensor in member.items()}
    return function(member)
