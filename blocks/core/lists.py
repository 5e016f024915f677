"""fastcore's `L`, behind one typed module.

Only `fastcore.foundation` is imported: other parts of fastcore patch `pathlib.Path`.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

Item = TypeVar("Item")

if TYPE_CHECKING:
    L = list
else:
    from fastcore.foundation import L


def as_l(items: Iterable[Item]) -> "L[Item]":
    """`items` as fastcore's list, which also takes a list of positions or a mask as its index."""
    return L(list(items))


def is_list(value: Any) -> bool:
    """Whether `value` is a list, a tuple or an `L`, as opposed to one thing such as a string."""
    return isinstance(value, list | tuple | L)


def one_or_many(value: Any) -> Sequence[Any]:
    """An argument that may be nothing, one thing or a list of things, as a tuple."""
    if value is None:
        return ()
    return tuple(value) if is_list(value) else (value,)


__all__ = ["L", "as_l", "is_list", "one_or_many"]
