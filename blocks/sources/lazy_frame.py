"""A stored table as a DataFrame, for a user's function. Its large columns are read only where they are used."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray, ExtensionDtype, take

from blocks.core.types import Array, Ints
from blocks.sources.stored import StoredTable


def lazy_frame(table: StoredTable) -> pd.DataFrame:
    light = table.light()
    if not table.heavy_names:
        return light
    columns = {
        name: light[name] if name in light else _UnreadCells(table, name, table.positions)
        for name in table.names
    }
    return _LazyFrame(columns, copy=False)


class _LazyFrame(pd.DataFrame):
    """A column that is asked for is loaded, so that it has its own dtype and that dtype's methods."""

    @property
    def _constructor(self) -> type[Self]:
        return type(self)

    def _ixs(self, i: int, axis: int = 0) -> Any:
        """pandas takes each column through this, by name or by position."""
        found = super()._ixs(i, axis)  # type: ignore[misc]
        if isinstance(found.array, _UnreadCells):
            return found.array.loaded().set_axis(found.index)
        return found


class _UnreadDtype(ExtensionDtype):
    name, type = "unread", object

    @classmethod
    def construct_array_type(cls) -> Any:
        return _UnreadCells


class _UnreadCells(ExtensionArray):
    """pandas picks, sorts and groups rows by moving their positions, of which -1 is a gap."""

    dtype = _UnreadDtype()

    def __init__(self, table: StoredTable, name: str, positions: Ints) -> None:
        self._table, self._name, self._positions = table, name, positions

    def loaded(self) -> "pd.Series[Any]":
        cells = self._table.frame(np.maximum(self._positions, 0), (self._name,))[self._name]
        return cells.mask(self._positions < 0) if (self._positions < 0).any() else cells

    def __len__(self) -> int:
        return len(self._positions)

    def __getitem__(self, key: Any) -> Any:
        if np.ndim(chosen := self._positions[key]):
            return type(self)(self._table, self._name, chosen)
        return None if chosen < 0 else self._table.cell(int(chosen), self._name, (self._name,))

    def __iter__(self) -> Iterator[object]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.loaded().to_numpy(dtype or object, copy=True)

    def __eq__(self, other: object) -> Any:
        return np.asarray(self) == other

    @property
    def nbytes(self) -> int:
        return self._positions.nbytes

    def isna(self) -> Array:
        return self.loaded().isna().to_numpy()

    def copy(self) -> Any:
        return self[:]

    def take(self, indexer: Any, *, allow_fill: bool = False, fill_value: object = None) -> Any:
        chosen: Any = take(self._positions, indexer, allow_fill=allow_fill, fill_value=-1)
        return type(self)(self._table, self._name, chosen)

    @classmethod
    def _concat_same_type(cls, to_concat: Sequence[Self]) -> Any:
        first = to_concat[0]
        if any((each._table, each._name) != (first._table, first._name) for each in to_concat):
            return cls._from_sequence(np.concatenate(list(map(np.asarray, to_concat))))
        return cls(first._table, first._name, np.concatenate([each._positions for each in to_concat]))

    @classmethod
    def _from_sequence(cls, scalars: Any, *, dtype: object = None, copy: bool = False) -> Any:
        return scalars if isinstance(scalars, cls) else np.fromiter(scalars, object)

    @classmethod
    def _from_factorized(cls, values: Array, original: Self) -> Any:
        return values
