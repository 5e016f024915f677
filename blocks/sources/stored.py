"""A table that stays where it lies, and its columns, which are loaded if they are small and else read by chunks."""

import copy
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, Union

import numpy as np
from xxhash import xxh3_128_hexdigest

from blocks.core.errors import DataError, counted, listing
from blocks.core.types import Ints
from blocks.io.blob import Blob, MemoryBlob, Stamp, version_of
from blocks.io.places import as_blob
from blocks.io.shelf import current_shelf
from blocks.sources.chunked import ChunkedRows, may_hold_bytes
from blocks.sources.columns import Origin, find_column
from blocks.sources.containers import Unread, narrow_range
from blocks.sources.features import (
    JSON,
    NPY,
    Converter,
    cells_to_hash,
    converter,
    is_file_record,
    is_number,
    to_series,
)
from blocks.sources.shards import Names, Shard

if TYPE_CHECKING:
    import pyarrow as pa
    from pandas import DataFrame, Index, Series

MOST_BYTES_LOADED = 64 << 20
"""Columns that are larger than this together are streamed."""
_ROWS_SAMPLED, _FEWEST_CHUNKS_SAMPLED, _CHUNKS_SAMPLED = 1000, 3, 5

AnyTable: TypeAlias = Union["DataFrame", "StoredTable"]
Values: TypeAlias = Union["Series", "DataFrame"]


class StoredTable(ChunkedRows):
    """What `read_table` gives for Parquet, Arrow, JSON and tar files. `table[name]` loads one column."""

    def __init__(
        self,
        shards: Sequence[Shard],
        schema: "pa.Schema",
        features: Mapping[str, object],
        constants: Sequence[Mapping[str, object]],
        folder: Path | None = None,
    ) -> None:
        super().__init__(shards, schema, constants)
        self.features, self.folder = features, folder
        self.attrs: dict[Hashable, Any] = {}
        self.reopen: Callable[[], AnyTable] | None = None
        """For files on a server that were opened with no cache folder, and are then loaded with one."""
        self._holds_bytes: dict[str, bool] = {}
        self._converters: dict[str, Converter | None] = {}
        self._loaded: dict[str, Series] = {}

    def __repr__(self) -> str:
        files = [each.name for each in self.shards if each.name]
        place = f" in {files[0] if len(files) == 1 else counted(len(files), 'file')}" if files else ""
        return f"StoredTable({counted(len(self), 'row')} of {listing(self.names)}{place})"

    def __getitem__(self, key: object) -> Any:
        """One column as a Series, a list of columns as a DataFrame, or a slice of rows as a DataFrame."""
        if isinstance(key, slice):
            return self.frame(np.arange(*key.indices(len(self))), self.names)
        if isinstance(key, list):
            return self.load(tuple(find_column(self, each, "key") for each in key))
        name = find_column(self, key, "key")
        return self.load((name,))[name]

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator["Series"]:
        """The rows."""
        return map(self.row, range(len(self)))

    def __getstate__(self) -> dict[str, object]:
        rebuilt = ("positions", "_light_cells")
        kept = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return kept | {"_converters": {}, "_loaded": {}, "reopen": None}

    @cached_property
    def columns(self) -> "Index":
        import pandas as pd

        return pd.Index(self.names)

    @property
    def dtypes(self) -> "Series":
        return self.converted(self.schema.empty_table()).dtypes

    @cached_property
    def positions(self) -> Ints:
        """Narrow, and shared by all who ask, since a table may have a billion rows."""
        return narrow_range(len(self))

    @cached_property
    def key(self) -> str | None:
        """What changes when the files or the columns do. A table in memory has none."""
        blobs = [each.blob for each in self.shards if each.blob]
        if len(blobs) < len(self.shards):
            return None
        files = [(blob.key, version_of(blob.stamp() or ())) for blob in blobs]
        return xxh3_128_hexdigest(ascii((files, self.names, self.features, self._constants)).encode())

    def head(self, count: int = 5) -> "DataFrame":
        """The first rows."""
        return self.frame(self.positions[:count], self.names)

    def copy(self, deep: bool = False) -> Self:
        """The same rows, with `attrs` of their own."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), attrs=copy.copy(self.attrs))
        return other

    def values(self, names: str | Iterable[str]) -> "Values | Streamed":
        """One column as a Series or a list of them as a DataFrame, unless that would be too large."""
        is_one = isinstance(names, str)
        chosen = (names,) if isinstance(names, str) else tuple(names)
        # One column of numbers takes about as much as its block keeps of it anyway.
        is_numbers = len(chosen) == 1 and is_number(self.schema.field(chosen[0]).type)
        if not is_numbers and not self.fits(chosen):
            return Streamed(self, chosen, self.positions, is_one)
        return self._column(chosen[0]) if is_one else self.load(chosen)

    def fits(self, names: Names) -> bool:
        if self.key is not None and any(map(self.holds_bytes, names)):
            return False
        return sum(int(self.nbytes(name).sum()) for name in names) <= MOST_BYTES_LOADED

    def light(self) -> "DataFrame":
        """All rows of as many columns as are small enough to be loaded together."""
        return self.load(self._light_names)

    def load(self, names: Names) -> "DataFrame":
        """All rows of these columns, however large."""
        import pandas as pd

        found = {name: self._loaded[name] for name in names if name in self._loaded}
        if unread := tuple(name for name in dict.fromkeys(names) if name not in found):
            is_small = self.fits(unread)
            tables = [self._small_columns(unread)] if is_small else self.scan(self.positions, unread)
            frame = pd.concat(map(self.converted, tables), ignore_index=True)
            found |= {name: frame[name] for name in unread}
            if is_small:
                self._loaded |= found
        frame = pd.DataFrame({name: found[name] for name in names}, pd.RangeIndex(len(self)), copy=False)
        return frame if frame.shape[1] == len(names) else frame[list(names)]

    def frame(self, positions: Ints, names: Names) -> "DataFrame":
        """Some rows, in any order and any number, indexed by their positions."""
        import pandas as pd

        if self.fits(names):
            return self.load(names).iloc[positions]
        distinct, places = np.unique(positions, return_inverse=True)
        tables = self.scan(distinct, names) if len(distinct) else [self.schema.empty_table().select(names)]
        return pd.concat(map(self.converted, tables)).iloc[places].set_axis(positions)

    def as_hashed(self, positions: Ints) -> "DataFrame":
        """The cells that a loader's state knows a table in memory by. A record in a cell is as it is stored."""
        import pandas as pd

        table = self.gather(positions, self.names)
        cells = {name: cells_to_hash(name, table[name], self.features.get(name)) for name in self.names}
        return pd.DataFrame(cells, copy=False)

    def sample(self, names: Names) -> "DataFrame":
        """Every row if these columns are small. Otherwise some rows of a few chunks, from all along the table."""
        if self.fits(names):
            return self.load(names)
        sizes, filled = self.chunk_bytes(names), np.flatnonzero(np.diff(self.bounds))
        # The start of a sorted table may be unlike the rest. Files are all alike, and cost the most to read.
        least = 1 if any(map(self.holds_bytes, names)) else _FEWEST_CHUNKS_SAMPLED
        count = int(np.clip(MOST_BYTES_LOADED // max(sizes.max(), 1), least, _CHUNKS_SAMPLED))
        chunks = np.unique(filled[np.linspace(0, len(filled) - 1, count).astype(int)])
        spread = np.linspace(self.bounds[chunks], self.bounds[chunks + 1] - 1, _ROWS_SAMPLED // len(chunks))
        return self.converted(self.gather(np.unique(spread.astype(np.int64)), names))

    def row(self, position: int) -> "Series":
        """As `frame.iloc[position]` gives it, but the id 5 stays whole beside a float."""
        import pandas as pd

        heavy, light = self.heavy_names, self._light_cells
        cells = (
            light[name][position] if name in light else self.cell(position, name, heavy)
            for name in self.names
        )
        return pd.Series(np.fromiter(cells, object), self.columns, object, position)

    def cell(self, position: int, name: str, among: Names) -> object:
        """`among` are the columns that are read with it."""
        table, row = self.located(position, among)
        convert = self._converter(name)
        return table[name][row].as_py() if convert is None else convert(table[name].slice(row, 1)).iloc[0]

    def converted(self, table: "pa.Table") -> "DataFrame":
        import pandas as pd

        columns = zip(table.column_names, table.columns, strict=True)
        return pd.DataFrame({name: self.series(name, column) for name, column in columns}, copy=False)

    def series(self, name: str, column: "pa.ChunkedArray") -> "Series":
        series = (self._converter(name) or to_series)(column)
        series.name = name
        return series

    def is_flat(self, name: str) -> bool:
        """Whether each cell of a column is one word or number."""
        return not self.schema.field(name).type.num_fields and self.features.get(name) not in (JSON, NPY)

    def holds_bytes(self, name: str) -> bool:
        """Whether a column's cells are whole files, such as photos."""
        if name not in self._holds_bytes:
            kind = self.schema.field(name).type
            holds = may_hold_bytes(kind) and (is_file_record(kind) or name not in self.features)
            # A path is short, and a record may hold one in place of the bytes.
            if holds and is_file_record(kind) and self.stated_bytes(name).sum() < 1024 * len(self):
                holds = any(isinstance(self.cell(at, name, (name,)), bytes) for at in (0, len(self) - 1))
            self._holds_bytes[name] = holds
        return self._holds_bytes[name]

    def blob(self, position: int, name: str) -> Blob:
        shard, row = self.shard_of(position)
        if shard.blob is None:
            return MemoryBlob(_CellBlob(self, position, name, shard, row).read())
        return shard.member(row, name) or _CellBlob(self, position, name, shard, row)

    @cached_property
    def heavy_names(self) -> Names:
        return tuple(name for name in self.names if name not in self._light_names)

    @cached_property
    def _light_names(self) -> Names:
        sizes = {name: int(self.nbytes(name).sum()) for name in self.names if self.fits((name,))}
        by_size = sorted(sizes, key=sizes.__getitem__)
        totals = dict(zip(by_size, accumulate(sizes[name] for name in by_size), strict=True))
        return tuple(name for name in sizes if totals[name] <= MOST_BYTES_LOADED)

    @cached_property
    def _light_cells(self) -> dict[Hashable, Any]:
        return {name: column.to_numpy(object) for name, column in self.light().items()}

    def _converter(self, name: str) -> Converter | None:
        if name not in self._converters:
            self._converters[name] = converter(name, self.schema.field(name).type, self.features.get(name))
        return self._converters[name]

    def _column(self, name: str) -> "Series":
        import pandas as pd

        if name not in self._loaded and not self.fits((name,)):
            # Class numbers are stored in eight bytes, and mostly need one.
            pieces = (self.series(name, table[name]) for table in self.scan(self.positions, (name,)))
            narrow = (
                pd.to_numeric(each, downcast="integer") if each.dtype.kind == "i" else each for each in pieces
            )
            self._loaded[name] = pd.concat(narrow, ignore_index=True)
        return self.load((name,))[name]

    def _small_columns(self, names: Names) -> "pa.Table":
        """Where it takes a pass over all of the files to find them, the cache folder keeps them."""
        import pyarrow as pa

        is_costly = any(each.reads_all_columns or each.reads_rows for each in self.shards)
        shelf, key = current_shelf() if is_costly and self.key else None, f"columns {names!a} of {self.key}"
        if shelf and (kept := shelf.get(key)):
            return pa.ipc.open_stream(kept).read_all()
        table = pa.concat_tables(self._scanned(self.positions, names))
        if shelf:
            with pa.ipc.new_stream(written := pa.BufferOutputStream(), table.schema) as writer:
                writer.write_table(table)
            shelf.put(key, written.getvalue().to_pybytes())
        return table


class _CellBlob(Blob):
    """A cell of bytes. It reads its chunk only when it is asked for them."""

    __slots__ = ("_column", "_file", "_position", "_row", "_table", "name")

    def __init__(self, table: StoredTable, position: int, column: str, shard: Shard, row: int) -> None:
        self._table, self._position, self._column, self._row = table, position, column, row
        self._file, self.name = shard.blob or MemoryBlob(b""), shard.where(row)

    def __repr__(self) -> str:
        return f"<{self._column} in {self.name}>"

    @property
    def key(self) -> str:
        return f"{self._file.key}\n{self._row} {self._column}"

    @property
    def suffix(self) -> str:
        return ""

    def stamp(self) -> Stamp | None:
        return self._file.stamp()

    def size(self) -> int:
        return len(self._bytes())

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return bytes(self._bytes()[start:stop])

    def _bytes(self) -> memoryview:
        table, row = self._table.located(self._position, (self._column,))
        cell = record = table[self._column][row]
        if record.is_valid and not hasattr(record, "as_buffer"):
            cell = record["bytes"]
            if not cell.is_valid and (path := record["path"].as_py()):
                return memoryview(
                    as_blob(path if "://" in path else (self._table.folder or Path()) / path).read()
                )
        if not cell.is_valid:
            raise DataError(f"{self.name} has nothing in {self._column!r}.")
        return memoryview(cell.as_buffer())


@dataclass(frozen=True, eq=False)
class Streamed(Unread, Sequence[Any]):
    """Some rows of columns that are too large to load. Each value is a cell, or for several columns a list."""

    table: StoredTable
    names: Names
    positions: Ints
    is_one: bool
    """Whether it stands for a Series, and not for a DataFrame."""
    in_use: dict[Names, Names] = field(default_factory=dict)
    """The columns that the blocks of one build stream, by those that their getters asked for."""
    asked: Names = ()

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, row: Any) -> Any:
        if isinstance(row, slice):
            return _cells(self.at(np.arange(*row.indices(len(self)))))
        position = int(self.positions[row])
        cells = [self.table.cell(position, name, self.names) for name in self.names]
        return cells[0] if self.is_one else cells

    def __iter__(self) -> Iterator[Any]:
        if not self._rises:
            return iter(_cells(self.table.frame(self.positions, self.names), self.is_one))
        return (cell for _, piece in self.pieces() for cell in _cells(piece))

    @property
    def holds_bytes(self) -> bool:
        return self.is_one and self.table.holds_bytes(self.names[0])

    @cached_property
    def key(self) -> str | None:
        """What changes when the files, the columns or the rows do."""
        rows = xxh3_128_hexdigest(np.ascontiguousarray(self.positions).data)
        return self.table.key and f"{self.table.key} {self.names!a} {rows}"

    def among(self, rows: Ints) -> Self:
        return replace(self, positions=self.positions[rows])

    def select(self, names: Iterable[str]) -> Self:
        """Frames of just these columns. What is selected last is what a loader reads ahead."""
        self.in_use[self.asked or self.names] = chosen = tuple(names)
        return replace(self, names=chosen, is_one=False, asked=self.asked or self.names)

    def blob(self, row: int) -> Blob:
        """One cell of a column that `holds_bytes`."""
        return self.table.blob(int(self.positions[row]), self.names[0])

    @property
    def blobs(self) -> "Blobs":
        return Blobs(self)

    def at(self, rows: Ints) -> Any:
        """The values of one batch, as a Series or a DataFrame."""
        return self._converted(self.table.gather(self.positions[rows], self.names))

    def pieces(self) -> Iterator[tuple[Ints, Any]]:
        """One pass in the table's order: some rows at a time, with their values."""
        order = None if self._rises else np.argsort(self.positions, kind="stable")
        start = 0
        for table in self.table.scan(self.positions if order is None else self.positions[order], self.names):
            rows = np.arange(start, start := start + len(table))
            yield rows if order is None else order[rows], self._converted(table)

    def loaded(self) -> Any:
        """All its values in memory, as a Series or a DataFrame."""
        self.in_use.pop(self.asked or self.names, None)
        frame = self.table.frame(self.positions, self.names)
        return frame[self.names[0]] if self.is_one else frame

    def coded(self) -> Any:
        """`loaded`, but one column of labels becomes categories, which take a byte or two a row."""
        import pandas as pd

        if not (self.is_one and self.table.is_flat(self.names[0])):
            return self.loaded()
        self.in_use.pop(self.asked or self.names, None)
        numbers: dict[Hashable, int] = {}
        codes = np.empty(len(self), np.int32)
        for rows, piece in self.pieces():
            own, distinct = pd.factorize(piece)
            codes[rows] = np.array([*(numbers.setdefault(each, len(numbers)) for each in distinct), -1])[own]
        found = pd.Index(list(numbers), dtype=object)
        if isinstance(piece.dtype, pd.CategoricalDtype) and numbers.keys() <= set(piece.dtype.categories):
            known = np.array([*piece.dtype.categories.get_indexer(found), -1], np.int32)
            return pd.Series(pd.Categorical.from_codes(known[codes], dtype=piece.dtype), name=self.names[0])
        return pd.Series(pd.Categorical.from_codes(codes, found), name=self.names[0])

    @cached_property
    def _rises(self) -> bool:
        return bool((self.positions[1:] > self.positions[:-1]).all())

    def _converted(self, table: "pa.Table") -> Values:
        return (
            self.table.series(self.names[0], table.column(0)) if self.is_one else self.table.converted(table)
        )


@dataclass(frozen=True, eq=False)
class Blobs(Sequence[Blob]):
    """The cells of a column that `holds_bytes`, none of which is read until it is asked for its bytes."""

    cells: Streamed

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, row: Any) -> Any:
        return self.cells.blob(row)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Blobs):
            return False
        ours, theirs = self.cells, other.cells
        return (ours.table, ours.names) == (theirs.table, theirs.names) and np.array_equal(
            ours.positions, theirs.positions
        )


def as_files(values: Any) -> Any:
    """A block's values, where each is a file or names one. Large cells of bytes are blobs, and names are loaded."""
    if not isinstance(values, Streamed):
        return values
    return values.blobs if values.holds_bytes else values.loaded()


def all_of(values: Any) -> Any:
    """A block's values, for one that cannot stream them."""
    return values.loaded() if isinstance(values, Streamed) else values


def _cells(values: Any, is_one: bool = False) -> list[object]:
    values = values.iloc[:, 0] if is_one else values
    cells: list[object] = values.tolist() if values.ndim == 1 else values.to_numpy(object).tolist()
    return cells


def pieces_of(values: Any) -> Iterator[tuple[Ints, Any]]:
    """A block's values as `Streamed.pieces` gives them. Those that are in memory are one piece."""
    return values.pieces() if isinstance(values, Streamed) else iter([(np.arange(len(values)), values)])


def sample_of(table: AnyTable, names: Iterable[Any] | None = None) -> "DataFrame":
    """Rows that show what a table's cells are like, in all its columns or in `names`. A DataFrame has all."""
    if isinstance(table, StoredTable):
        return table.sample(table.names if names is None else tuple(names))
    return table if names is None else table[list(names)]


def loaded(table: AnyTable, names: Iterable[Any] | None = None) -> "DataFrame":
    """All rows in memory, for what cannot be done by chunks."""
    if isinstance(table, StoredTable):
        return table.load(table.names if names is None else tuple(names))
    return table if names is None else table[list(names)]


def folder_of(table: AnyTable) -> Path | None:
    """Where the table's files lie, if `read_table` found them in one folder."""
    if isinstance(table, StoredTable):
        return table.folder
    return None if (origin := Origin.of(table)) is None else origin.folder
