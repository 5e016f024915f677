"""An ordered set of class names, and the way from a name to its number."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from blocks.core.types import is_list

NA = "#na#"

Label: TypeAlias = str | int | float
"""The name of a class, a tag or a level, once it has been read from its cell."""


class Vocab(Sequence[Any]):
    """Names in a fixed order. `vocab[i]` is a name, and `vocab.o2i[name]` its number."""

    def __init__(self, names: Iterable[Hashable]) -> None:
        self._names = tuple(names)
        self.o2i: dict[Hashable, int] = {name: number for number, name in enumerate(self._names)}

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        """One name; or a list of names for a slice, a list, an array or a tensor of numbers."""
        if hasattr(index, "tolist"):
            index = index.tolist()
        if is_list(index):
            return [self[each] for each in index]
        return list(self._names[index]) if isinstance(index, slice) else self._names[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return name in self.o2i

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Vocab):
            return self._names == other._names
        return is_list(other) and self._names == tuple(other)

    def __hash__(self) -> int:
        return hash(self._names)

    def __repr__(self) -> str:
        return repr(list(self._names))
