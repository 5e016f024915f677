"""The rows of several shards by position, as Arrow tables: for one cell, for a batch, or in a pass over all."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import DataError, listing
from blocks.core.threads import Progress, sweep
from blocks.core.types import Ints
from blocks.io.blob import READS_IN_FLIGHT
from blocks.sources.features import (
    as_type,
    is_file_record,
    is_number,
)
from blocks.sources.shards import (
    CHUNK_BYTES,
    ChunkCache,
    HeldChunk,
    Names,
    Shard,
    bounds_of_counts,
    in_folder,
)

if TYPE_CHECKING:
    import pyarrow as pa

_BYTES_KEPT, _BYTES_KEPT_OF_FILES = 64 << 20, 256 << 20
_BYTES_READ_AHEAD = 64 << 20
_ROWS_PER_PIECE = 1 << 16
_LEAST_ROWS_CODED, _ROWS_PROBED = 1 << 18, 4096


class ChunkedRows:
    """The chunks of all shards are numbered in one run, and read through one cache."""

    def __init__(
        self, shards: Sequence[Shard], schema: "pa.Schema", constants: Sequence[Mapping[str, object]]
    ) -> None:
        """`constants` holds, for each shard, the one value of any column that it does not store."""
        self.shards, self.schema = shards, schema
        self._constants = constants
        self._owners = [
            (place, chunk) for place, each in enumerate(shards) for chunk in range(len(each.counts))
        ]
        self.bounds = bounds_of_counts(np.concatenate([each.counts for each in shards]))
        """The position at which each chunk starts, and the end of the last."""
        self._bounds: list[int] = self.bounds.tolist()
        self._starts = [0, *accumulate(int(each.counts.sum()) for each in shards)]
        self._stored = [set(each.schema.names) for each in shards]
        self.is_remote = any(each.blob and each.blob.is_remote for each in shards)
        has_files = self.is_remote or any(map(may_hold_bytes, schema.types))
        self.bytes_kept = _BYTES_KEPT_OF_FILES if has_files else _BYTES_KEPT
        """Columns that take no more are held whole, and read in any order."""
        self.cache = ChunkCache(self.bytes_kept if self.is_remote else _BYTES_KEPT)
        self._nbytes: dict[str, Ints] = {}

    def __len__(self) -> int:
        return self._bounds[-1]

    @cached_property
    def names(self) -> Names:
        return tuple(self.schema.names)

    def located(self, position: int, names: Names) -> tuple["pa.Table", int]:
        """A table that has these columns of a row, and the row's place in it."""
        chunk = bisect_right(self._bounds, position) - 1
        row, shard = position - self._bounds[chunk], self.shards[self._owners[chunk][0]]
        if shard.reads_rows:
            return self._read(chunk, names, np.array([row])), 0
        shard.require_unchanged()
        table = self.hold(chunk, names).table
        return (table, row) if len(table) < _LEAST_ROWS_CODED else (self._plain(table.slice(row, 1)), 0)

    def gather(self, positions: Ints, names: Names) -> "pa.Table":
        """The rows of one batch."""
        import pyarrow as pa

        order = np.argsort(positions, kind="stable")
        ordered = positions[order]
        chunks = np.searchsorted(self.bounds, ordered, "right") - 1
        rows, starts = ordered - self.bounds[chunks], np.flatnonzero(np.diff(chunks, prepend=-1)).tolist()
        parts, checked = [self.schema.empty_table().select(names)] if not starts else [], None
        for start, stop in pairwise([*starts, len(chunks)]):
            chunk = int(chunks[start])
            if (shard := self.shards[self._owners[chunk][0]]).reads_rows:
                parts.append(self._read(chunk, names, rows[start:stop]))
                continue
            if shard is not checked:
                (checked := shard).require_unchanged()
            table = self.hold(chunk, names).table
            table = table.select(names) if shard.reads_all_columns else table
            part = table.slice(rows[start], 1) if stop == start + 1 else table.take(rows[start:stop])
            parts.append(part if len(table) < _LEAST_ROWS_CODED else self._plain(part))
        return pa.concat_tables(parts).take(np.argsort(order))

    def hold(self, chunk: int, names: Names, *, keep: bool = True) -> HeldChunk:
        """A chunk with at least these columns. In a long one, texts that repeat are a dictionary's codes."""
        place = self._owners[chunk][0]
        if self.shards[place].reads_all_columns and not self._stored[place].isdisjoint(names):
            names = self.names
        return self.cache.get((chunk, names), partial(self._coded, chunk, names), keep=keep)

    def scan(self, positions: Ints, names: Names) -> Iterator["pa.Table"]:
        """These rising positions, in pieces of a handy size. A table larger than the cache leaves nothing in it."""
        import pyarrow as pa

        waiting: list[pa.Table] = []
        rows = nbytes = 0
        for table in self._scanned(positions, names):
            size = table.nbytes
            step = max(min(_ROWS_PER_PIECE, 2 * CHUNK_BYTES * len(table) // max(size, 1)), 1)
            for start in range(0, len(table), step):
                waiting.append(table.slice(start, step))
                rows, nbytes = rows + len(waiting[-1]), nbytes + size * len(waiting[-1]) // len(table)
                if rows >= _ROWS_PER_PIECE or nbytes >= CHUNK_BYTES:
                    yield pa.concat_tables(waiting)
                    waiting, rows, nbytes = [], 0, 0
        if waiting:
            yield pa.concat_tables(waiting)

    def nbytes(self, name: str) -> Ints:
        """About how much memory a column takes in each chunk."""
        if name not in self._nbytes:
            stated = self.stated_bytes(name)
            kind, counts = self.schema.field(name).type, np.diff(self.bounds)
            if is_number(kind):
                stated = counts * max(kind.bit_width // 8, 1)
            elif not may_hold_bytes(kind) and any(each.understates for each in self.shards):
                first = self._plain(self.hold(chunk := int(np.argmax(counts > 0)), (name,)).table)[name]
                stated = (stated * max(first.nbytes / max(stated[chunk], 1), 1)).astype(np.int64)
            self._nbytes[name] = stated
        return self._nbytes[name]

    def stated_bytes(self, name: str) -> Ints:
        """As `nbytes`, from the files' own word."""
        pairs = zip(self.shards, self._stored, strict=True)
        return np.concatenate([each.nbytes(name) if name in own else each.counts for each, own in pairs])

    def chunk_bytes(self, names: Names) -> Ints:
        """The memory that each chunk takes when these columns are asked for."""
        read = self.names if any(each.reads_all_columns for each in self.shards) else names
        return sum(map(self.nbytes, read), np.zeros(len(self._owners), np.int64))

    def shard_of(self, position: int) -> tuple[Shard, int]:
        place = bisect_right(self._starts, position) - 1
        return self.shards[place], position - self._starts[place]

    def where(self, position: int) -> str:
        shard, row = self.shard_of(position)
        return shard.where(row) if shard.name else f"row {position}"

    def _scanned(self, positions: Ints, names: Names) -> Iterator["pa.Table"]:
        cuts = np.searchsorted(positions, self.bounds.astype(positions.dtype))
        chunks, sizes = np.flatnonzero(np.diff(cuts)).tolist(), self.chunk_bytes(names)
        keeps = bool(sizes.sum() <= self.cache.budget) and any(each.reads_all_columns for each in self.shards)
        at_once = (
            int(np.clip(_BYTES_READ_AHEAD // max(sizes.max(), 1), 1, READS_IN_FLIGHT))
            if self.is_remote
            else 1
        )

        def read(some: list[int], tables: list["pa.Table"], at: int) -> None:
            chunk = some[at]
            table = self.hold(chunk, names, keep=keeps).table.select(names)
            rows = positions[cuts[chunk] : cuts[chunk + 1]]
            tables[at] = self._plain(
                table if len(rows) == len(table) else table.take(rows - self._bounds[chunk])
            )

        with closing(Progress(len(positions), f"Reading {listing(names, 3)}")) as progress:
            for some in (chunks[start : start + at_once] for start in range(0, len(chunks), at_once)):
                progress.show(int(cuts[some[0]]))
                tables: list[pa.Table] = [None] * len(some)
                sweep(partial(read, some, tables), len(some), workers=at_once - 1, label="Fetching")
                yield from tables

    def _coded(self, chunk: int, names: Names) -> "pa.Table":
        """pandas writes a million rows to a group, and training holds several. So each column shrinks as it comes."""
        import pyarrow as pa

        if self._bounds[chunk + 1] - self._bounds[chunk] < _LEAST_ROWS_CODED:
            return self._read(chunk, names)
        is_apart = not self.shards[self._owners[chunk][0]].reads_all_columns
        reads = (self._read(chunk, some) for some in (zip(names) if is_apart else [names]))
        return pa.Table.from_arrays([_as_codes(each) for table in reads for each in table.columns], names)

    def _plain(self, table: "pa.Table") -> "pa.Table":
        """Rows of a held chunk, in the table's own types."""
        for place, field in enumerate(table.schema):
            if field.type != (kind := self.schema.field(field.name).type):
                table = table.set_column(place, field.name, as_type(table.column(place), kind))
        return table

    def _read(self, chunk: int, names: Names, rows: Ints | None = None) -> "pa.Table":
        """From its shard, in the types that all shards have in common."""
        import pyarrow as pa

        place, own = self._owners[chunk]
        shard, stored = self.shards[place], tuple(name for name in names if name in self._stored[place])
        table = (
            None if not stored else shard.read(own, stored) if rows is None else shard.take(own, rows, stored)
        )
        count = int(shard.counts[own]) if rows is None else len(rows)

        def column(name: str) -> "pa.ChunkedArray":
            kind = self.schema.field(name).type
            if table is None or name not in self._stored[place]:
                return pa.repeat(pa.scalar(self._constants[place].get(name), kind), count)
            if folder := shard.folders.get(name):
                return pa.array([in_folder(folder, cell) for cell in table[name].to_pylist()], kind)
            try:
                return as_type(table[name], kind)
            except pa.ArrowException as error:
                raise DataError(
                    f"The column {name!r} of {shard.name} is unlike the other files': {error}"
                ) from error

        return pa.Table.from_arrays(list(map(column, names)), names)


def _as_codes(column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    import pyarrow as pa

    if column.type != pa.large_string() or 4 * len(column[:_ROWS_PROBED].unique()) > _ROWS_PROBED:
        return column
    coded = column.combine_chunks().dictionary_encode()
    return coded.cast(
        pa.dictionary(pa.from_numpy_dtype(np.min_scalar_type(-1 - len(coded.dictionary))), column.type)
    )


def may_hold_bytes(kind: "pa.DataType") -> bool:
    return str(kind) == "large_binary" or is_file_record(kind)
