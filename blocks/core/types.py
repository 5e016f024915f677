"""The types that every layer shares, and fastcore's `L`.

Only `fastcore.foundation` is imported: other parts of fastcore patch `pathlib.Path`.
"""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias, TypeGuard, TypeVar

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
    """Apply `function` to every tensor of a batch member. A dict may hold a model's flag too."""
    if isinstance(member, dict):
        return {name: function(each) if isinstance(each, Tensor) else each for name, each in member.items()}
    return function(member)


Item = TypeVar("Item")

if TYPE_CHECKING:
    L = list
else:
    from fastcore.foundation import L


def as_l(items: Iterable[Item]) -> "L[Item]":
    """`items` as fastcore's list, which also takes a list of positions or a mask as its index."""
    return L(list(items))


def is_list(value: object) -> TypeGuard[Sequence[Any]]:
    """Whether `value` is a list, a tuple or an `L`, as opposed to one thing such as a string."""
    return isinstance(value, list | tuple | L)


def one_or_many(value: object) -> Sequence[Any]:
    """An argument that may be nothing, one thing or a list of things, as a tuple."""
    if value is None:
        return ()
    return tuple(value) if is_list(value) else (value,)


__all__ = ["L", "as_l", "is_list", "one_or_many"]
