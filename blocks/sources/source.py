"""`Source`: rows by position, with one class for each sort of thing that holds them."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import torch
from torch.utils.data import Subset

from blocks.core.errors import DataError, excerpt
from blocks.core.types import Array, Ints, as_l, is_list
from blocks.sources import stored
from blocks.sources.columns import Origin, WordPlaces, find_column
from blocks.sources.containers import (
    by_file_name,
    is_frame,
    is_mapped,
    is_series,
    pickable,
    value_at,
    values_at,
)
from blocks.sources.shards import Chunks, Names
from blocks.sources.stored import StoredTable, Streamed

if TYPE_CHECKING:
    from pandas import DataFrame, Series

Getter: TypeAlias = Callable[[Any], Any]

# Items are walked in Python, so each is charged at least this much in a fingerprint.
_LEAST_BYTES_PER_ITEM = 256
_MOST_BYTES_PER_COLUMN = 32 << 20
_BYTES_AT_ONCE = 1 << 20
_MOST_ROWS_AT_ONCE = 1024
_BYTES_OF_A_WORD = 32
_NO_TURNS = nullcontext()


@runtime_checkable
class ColumnGetter(Protocol):
    """A getter that can also read all rows at once, which is far faster than one call per row."""

    def _whole_column(self, items: object) -> object:
        """The value of every row of `items`, or `None` if this source has to be read row by row."""


@dataclass(frozen=True, eq=False)
class Source:
    """Some or all of the items of a source. A row is a number from 0 among these; a position, among all.

    A subclass overrides what differs from a sequence in memory, and has a line in `of`.
    """

    data: Any
    """What the user gave, which is what a splitter and a `ColumnGetter` are shown."""
    positions: Ints
    """The place in `data` of each row."""

    is_table: ClassVar[bool] = False
    """Whether its columns have names, and its `items` are a DataFrame."""
    loads_items: ClassVar[bool] = False
    """Whether fetching an item does work, which may be slow and may give another result each time."""

    @staticmethod
    def of(data: object) -> "Source":
        """All the rows of `data`."""
        if isinstance(data, Iterator | range) or is_series(data):
            data = list(data)
        if isinstance(data, set | frozenset | Mapping):
            raise DataError(
                f"A {type(data).__name__} is not a source, because its items have no positions. Pass a "
                "list, such as sorted(items), or for a dict of columns pandas.DataFrame(columns)."
            )
        if isinstance(data, str | bytes) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
            raise DataError(
                f"{excerpt(data)} is not a source. Pass a list, a DataFrame, a data set with __len__ and "
                "__getitem__, or a folder together with get_items=, such as get_items=get_image_files. For a "
                "table's file, pass read_table(file), or use a factory's from_table or from_csv."
            )
        if isinstance(data, StoredTable):
            return StoredSource(data, data.positions)
        positions = np.arange(len(data))
        if is_list(data):
            return ListSource(data, positions)
        if is_frame(data):
            return TableSource(data, positions)
        if isinstance(data, np.ndarray | torch.Tensor):
            return ArraySource(data, positions)
        if isinstance(data, Zipped):
            return ZippedSource(data, positions)
        return DataSetSource(data, positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (by_file_name(self.data), self.positions)

    def take(self, rows: Ints) -> Self:
        return replace(self, positions=self.positions[rows])

    @property
    def whole(self) -> Self:
        """Every row, also those that were not taken."""
        return replace(self, positions=np.arange(len(self.data)))

    def item(self, row: int) -> Any:
        return self.data[int(self.positions[row])]

    def turn(self) -> AbstractContextManager[object]:
        """Held while an item is read, where threads have to take turns."""
        return _NO_TURNS

    @property
    def items(self) -> Any:
        """The rows as the user gave them."""
        return as_l(self.data[position] for position in self.positions.tolist())

    def whole_column(self, getter: Getter | None) -> Any:
        """Every row's value if `getter` can read them at once, else `None`. No getter stands for the item."""
        return _picked(self.data if getter is None else _read_at_once(getter, self.data), self.positions)

    def column(self, name: Hashable, argument: str) -> "Series | None":
        """The cells under `name`, or `None` if there are no columns. `argument` is what the user called it."""
        return None

    def categorical_columns(self) -> "list[Series]":
        """The cells of each column that declares its classes."""
        return []

    def table(self, is_wanted: Callable[[Hashable, object], bool]) -> "DataFrame | None":
        """If items have named fields, at least those for which `is_wanted(name, first_cell)`."""
        if not isinstance(first := self.item(0), Mapping):
            return None
        import pandas as pd

        items = values_at(self.data, self.positions)
        names = [name for name, cell in first.items() if is_wanted(name, cell)]
        return pd.DataFrame(
            {
                name: [each.get(name) if isinstance(each, Mapping) else None for each in items]
                for name in names
            }
        )

    def stated_targets(self) -> Array | None:
        """Each row's class as the source itself lists it, which spares loading the items."""
        return None

    def chunks(self) -> Chunks | None:
        """The runs of positions that are cheap to read together, unless any row is cheap to read."""
        return None

    def fetch(self, rows: Ints) -> object:
        """Read the chunks of these rows. They stay in memory for as long as the result is kept."""
        return None

    def reserve(self, nbytes: int) -> None:
        """Keep at least this much of the chunks that were last used."""

    @property
    def is_at_hand(self) -> bool:
        """Whether rows from all along it can be read without a pass over its files."""
        return True

    def fingerprint(self) -> Iterator[bytes]:
        """What can be known of the items without opening a file or running the user's code."""
        return sampled_bytes(lambda some: self.take(some).items, np.arange(len(self)), _LEAST_BYTES_PER_ITEM)

    def where(self, row: int) -> str:
        """How a message names a row: by its line, its file or its position."""
        return f"row {self.positions[row]}"

    def at_word(self, row: int, word: int, detail: str) -> str:
        """`detail`, led by the place of one of a sentence's words if that differs from the sentence's own."""
        return detail

    @property
    def origin(self) -> Origin | None:
        return None

    @property
    def file(self) -> str | None:
        """The file that the rows were read from, whose cells are all text."""
        return None if self.origin is None else self.origin.file

    def ragged(self) -> dict[int, str]:
        """What is wrong with each row that the reader of its file could not make out."""
        return {}


class ListSource(Source):
    """A list of anything, such as the files of a folder."""

    def where(self, row: int) -> str:
        return str(item) if isinstance(item := self.item(row), PurePath) else super().where(row)


class ArraySource(Source):
    """An array or a tensor, along its first axis."""

    @property
    def items(self) -> object:
        return super().items if is_mapped(self.data) else values_at(self.data, self.positions)


class ZippedSource(Source):
    """Several columns, whose items are tuples."""

    data: "Zipped"

    def whole_column(self, getter: Getter | None) -> object:
        return None if getter is None else super().whole_column(getter)


class TableSource(Source):
    """A DataFrame, whose rows go by position whatever its index."""

    data: "DataFrame"
    is_table = True

    def item(self, row: int) -> "Series":
        return self._cells.iloc[int(self.positions[row])]

    @property
    def items(self) -> object:
        return values_at(self.data, self.positions)

    def column(self, name: Hashable, argument: str) -> "Series":
        cells: Series = values_at(self.data[find_column(self.data, name, argument)], self.positions)
        return cells

    def categorical_columns(self) -> "list[Series]":
        return [column.iloc[self.positions] for _, column in self.data.select_dtypes("category").items()]

    def table(self, is_wanted: Callable[[Hashable, object], bool]) -> "DataFrame":
        table: DataFrame = values_at(self.data, self.positions)
        return table

    def where(self, row: int) -> str:
        if self.file is None and self._word_places is None:
            return super().where(row)
        label = self.data.index[self.positions[row]]
        return origin.line(label) if (origin := self.origin) and origin.files else f"{self._unit} {label}"

    def at_word(self, row: int, word: int, detail: str) -> str:
        if self._word_places is None:
            return detail
        numbers = self._word_places.by_sentence.get(self.data.index[self.positions[row]], ())
        if not 0 < word < len(numbers):
            return detail
        return f"{self._unit} {numbers[word]}, in the sentence from {self.where(row)}: {detail}"

    @property
    def origin(self) -> Origin | None:
        return Origin.of(self.data)

    def ragged(self) -> dict[int, str]:
        if (origin := self.origin) is None or not origin.ragged:
            return {}
        lines = self.data.index[self.positions]
        return {
            row: origin.ragged[lines[row]] for row in np.flatnonzero(lines.isin(list(origin.ragged))).tolist()
        }

    @property
    def _unit(self) -> str:
        return "row" if self.file is None else "line"

    @property
    def _word_places(self) -> WordPlaces | None:
        return self.data.attrs.get("word_places")

    @cached_property
    def _cells(self) -> "DataFrame":
        # In a row of mixed numbers pandas would turn the id 5 into 5.0.
        return self.data.astype(object)


@dataclass(frozen=True, eq=False)
class DataSetSource(Source):
    """A map-style data set. Its items come from the user's code, which may not be thread-safe."""

    _lock: AbstractContextManager[object] = field(default_factory=threading.RLock, repr=False)
    loads_items = True

    def turn(self) -> AbstractContextManager[object]:
        return _NO_TURNS if self._is_thread_safe else self._lock

    @property
    def items(self) -> "Lazy":
        return Lazy(self, None)

    def whole_column(self, getter: Getter | None) -> object:
        data_set, positions = self._unwrapped
        return None if getter is None else _picked(_read_at_once(getter, data_set), positions)

    def table(self, is_wanted: Callable[[Hashable, object], bool]) -> None:
        return None

    def stated_targets(self) -> Array | None:
        data_set, positions = self._unwrapped
        # `.targets` is only a short cut. Without it every item is read, and a real fault shows there.
        with suppress(Exception):
            stated = np.asarray(data_set.targets)
            if len(stated) == len(data_set) and stated.ndim == 1 and stated.dtype.kind in "biuU":
                return stated[positions]
        return None

    def fingerprint(self) -> Iterator[bytes]:
        return iter(())

    @cached_property
    def _unwrapped(self) -> tuple[Any, Ints]:
        """The data set inside any of torch's `Subset`s, and the place in it of each row."""
        data_set, positions = self.data, self.positions
        while isinstance(data_set, Subset):
            positions = np.asarray(data_set.indices)[positions]
            data_set = data_set.dataset
        return data_set, positions

    @cached_property
    def _is_thread_safe(self) -> bool:
        # torchvision's own data sets share no open file, so their images can be decoded side by side.
        return type(self._unwrapped[0]).__module__.startswith("torchvision.datasets.")


@dataclass(frozen=True, eq=False)
class StoredSource(Source):
    """A table that stays where it lies."""

    data: StoredTable
    _in_use: dict[Names, Names] = field(default_factory=dict)
    """The columns that blocks stream. All that are taken from one source share it."""
    is_table = True

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.data, self.positions, self._in_use)

    @property
    def whole(self) -> Self:
        return replace(self, positions=self.data.positions)

    def item(self, row: int) -> "Series":
        if heavy := self.data.heavy_names:
            self._in_use[heavy] = heavy
        return self.data.row(int(self.positions[row]))

    @property
    def items(self) -> "DataFrame":
        """Photos and sounds that are too many to hold stay in their files."""
        table = self.data
        files = [name for name in table.names if table.key and table.holds_bytes(name)]
        unread = [name for name in files if table.nbytes(name).sum() > stored.MOST_BYTES_LOADED]
        items = table.frame(self.positions, tuple(name for name in table.names if name not in unread))
        for name in unread:
            blobs = np.fromiter((table.blob(at, name) for at in self.positions.tolist()), object)
            items.insert(table.names.index(name), name, blobs)
        items.attrs = {key: each for key, each in table.attrs.items() if key != "origin"}
        return items

    def whole_column(self, getter: Getter | None) -> object:
        values = None if getter is None else super().whole_column(getter)
        if not isinstance(values, Streamed):
            return values
        self._in_use.setdefault(values.names, values.names)
        return replace(values, in_use=self._in_use)

    def column(self, name: Hashable, argument: str) -> "Series":
        cells: Series = values_at(self.data[find_column(self.data, name, argument)], self.positions)
        return cells

    def categorical_columns(self) -> "list[Series]":
        dtypes = self.data.dtypes
        return [self.column(name, "") for name in dtypes.index[dtypes == "category"]]

    def table(self, is_wanted: Callable[[Hashable, object], bool]) -> "DataFrame":
        import pandas as pd

        table, columns = self.data, {}
        for name, kind in zip(table.names, table.schema.types, strict=True):
            # No column of long cells is opened, and none of numbers to see its first cell.
            if (
                not table.is_flat(name)
                or table.stated_bytes(name).sum() > _BYTES_OF_A_WORD * len(table) + 1024
            ):
                continue
            is_words = "string" in str(kind) or name in table.features
            if is_wanted(name, table.cell(0, name, (name,)) if is_words else None):
                values = values_at(table.values(name), self.positions)
                columns[name] = (
                    values.coded() if isinstance(values, Streamed) else values.reset_index(drop=True)
                )
        return pd.DataFrame(columns, copy=False)

    def chunks(self) -> Chunks | None:
        table = self.data
        if not self._in_use or all(shard.reads_rows for shard in table.shards):
            return None
        sizes = [table.chunk_bytes(names) for names in {*self._in_use.values()}]
        nbytes = np.max(sizes, axis=0) if table.shards[0].reads_all_columns else np.sum(sizes, axis=0)
        # From a server, a rank is to fetch only its own chunks, even if it could hold them all.
        if table.is_remote or nbytes.sum() > table.bytes_kept:
            return Chunks(table.bounds, nbytes, table.is_remote)
        self.reserve(table.bytes_kept)
        return None

    def fetch(self, rows: Ints) -> object:
        chunks = np.unique(np.searchsorted(self.data.bounds, self.positions[rows], "right") - 1).tolist()
        return [
            self.data.hold(chunk, names, keep=False) for chunk in chunks for names in {*self._in_use.values()}
        ]

    def reserve(self, nbytes: int) -> None:
        self.data.cache.budget = max(self.data.cache.budget, nbytes)

    @property
    def is_at_hand(self) -> bool:
        return self.data.key is None

    def fingerprint(self) -> Iterator[bytes]:
        if self.is_at_hand:
            return sampled_bytes(self.data.as_hashed, self.positions, _LEAST_BYTES_PER_ITEM)
        return bytes_of(
            [(shard.name, shard.blob and shard.blob.size(), shard.counts) for shard in self.data.shards]
        )

    def where(self, row: int) -> str:
        return self.data.where(int(self.positions[row]))

    @property
    def origin(self) -> Origin | None:
        return Origin.of(self.data)

    @property
    def file(self) -> None:
        return None

    def ragged(self) -> dict[int, str]:
        faults = {} if self.origin is None else self.origin.ragged
        rows = np.flatnonzero(np.isin(self.positions, list(faults))).tolist() if faults else []
        return {row: faults[int(self.positions[row])] for row in rows}


def _read_at_once(getter: Getter, data: object) -> object:
    return getter._whole_column(data) if isinstance(getter, ColumnGetter) else None


def _picked(column: object, positions: Ints) -> object:
    return None if column is None else values_at(pickable(column), positions)


class Zipped:
    """Columns of equal length, seen as rows of tuples without being copied."""

    def __init__(self, *columns: Any) -> None:
        lengths = [len(column) for column in columns]
        if len(set(lengths)) > 1:
            raise DataError(
                f"The columns have different lengths: {', '.join(map(str, lengths))}. "
                "Each needs one value per row, in the same order."
            )
        self.columns = columns

    def __len__(self) -> int:
        return len(self.columns[0])

    def __getitem__(self, row: int) -> tuple[object, ...]:
        return tuple(value_at(column, row) for column in self.columns)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple(map(by_file_name, self.columns))


class Lazy(Sequence[Any]):
    """A getter's values, each worked out when it is asked for and never kept."""

    def __init__(self, rows: Source, getter: Getter | None) -> None:
        self.rows = rows
        self.getter = getter

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: Any) -> Any:
        # A data set's item may still be reading from the set's file, so the getter runs in its turn too.
        with self.rows.turn():
            item = self.rows.item(row)
            return item if self.getter is None else self.getter(item)


# A loader's state knows its data again by these bytes. Saved states hold their hash, so any change to them needs
# a new version of the state's format.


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
