"""`Shard`, one file of a table or one table in memory, and the bounded cache of the chunks that shards give."""

import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from blocks.core.errors import Problem
from blocks.core.types import Ints
from blocks.io.blob import Blob

if TYPE_CHECKING:
    import pyarrow as pa

Names: TypeAlias = tuple[str, ...]

CHUNK_BYTES = 8 << 20
"""The size of a chunk, where the format leaves that open."""
_FEWEST_KEPT = 2
_LEAST_BYTES_RELEASED = 1 << 20


class Shard(ABC):
    """Rows in chunks, each of which is read as an Arrow table. It is used from several threads, and pickled."""

    name: str = ""
    """How a message names it. A table in memory has no name."""
    schema: "pa.Schema"
    features: Mapping[str, object] = {}
    """What the cells of a column stand for, as Hugging Face's metadata spells that."""
    counts: Ints
    """The number of rows in each chunk."""
    blob: Blob | None = None
    """The file as it was when it was opened."""
    reads_rows = False
    """Whether any row is cheap to read by itself."""
    reads_all_columns = False
    """Whether one column of a chunk costs as much to read as all of them."""
    understates = False
    """Whether `nbytes` counts a cell that comes again only once."""
    folders: Mapping[str, str] = {}
    """For columns that name files beside it, the way to its folder from that of the whole table."""
    faults: Mapping[int, str] = {}
    """What is wrong with each row that could not be read. Its cells are blank."""
    complaint: Problem | str = ""
    """The message that refuses those rows."""

    @abstractmethod
    def read(self, chunk: int, names: Names) -> "pa.Table":
        """These columns of one chunk. A fault is a `DataError` that names the file."""

    @abstractmethod
    def nbytes(self, name: str) -> Ints:
        """About how large a column is in each chunk, without reading it."""

    def take(self, chunk: int, rows: Ints, names: Names) -> "pa.Table":
        """Some rows of a chunk, for a shard that `reads_rows`."""
        return self.read(chunk, names).take(rows)

    def member(self, row: int, name: str) -> Blob | None:
        """A cell of bytes, if it can be read apart from its chunk."""
        return None

    def where(self, row: int) -> str:
        return f"row {row} of {self.name}" if self.name else f"row {row}"

    def require_unchanged(self) -> None:  # noqa: B027  Only a file can change.
        """For when a chunk is at hand, and so no read would show that."""


class MemoryShard(Shard):
    """An Arrow table, which may be mapped from a file. Nothing is copied."""

    reads_rows = True

    def __init__(self, table: "pa.Table", features: Mapping[str, object], name: str = "") -> None:
        self.name, self.schema, self.features = name, table.schema, features
        self._batches = table.to_batches(rows_per_chunk(table.get_total_buffer_size(), len(table)))
        self.counts = np.array([len(batch) for batch in self._batches], np.int64)

    def read(self, chunk: int, names: Names) -> "pa.Table":
        import pyarrow as pa

        return pa.Table.from_batches([self._batches[chunk].select(names)])

    def take(self, chunk: int, rows: Ints, names: Names) -> "pa.Table":
        import pyarrow as pa

        # Arrow cannot `take` from every type, but it can slice them all.
        batch = self._batches[chunk].select(names)
        return pa.Table.from_batches([batch.slice(row, 1) for row in rows.tolist()])

    def nbytes(self, name: str) -> Ints:
        return np.array([batch[name].nbytes for batch in self._batches], np.int64)


def in_folder(folder: str, name: str | None) -> str | None:
    return name and (name if "://" in name else os.path.join(folder, name))  # noqa: PTH118


def rows_per_chunk(nbytes: int, count: int) -> int:
    return max(CHUNK_BYTES * count // max(nbytes, 1), 1)


def bounds_of_counts(counts: Sequence[int] | Ints) -> Ints:
    bounds: Ints = np.concatenate([[0], np.cumsum(counts)]).astype(np.int64)
    return bounds


@dataclass(frozen=True, eq=False)
class Chunks:
    """The runs of positions that are cheap to read together."""

    bounds: Ints
    """The position at which each starts, and the end of the last."""
    nbytes: Ints
    """The memory that each takes while it is read from."""
    is_remote: bool = False

    def of(self, positions: Ints) -> Ints:
        """The chunk of each position."""
        return np.searchsorted(self.bounds[1:].astype(positions.dtype), positions, "right")


def _release_unused() -> None:
    """Reading a chunk takes several times its size, which Arrow's allocator would keep for each thread."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


class HeldChunk:
    """A chunk is in memory for as long as anyone keeps this."""

    def __init__(self) -> None:
        self.table: pa.Table = None
        self.nbytes = 0
        self.reading = threading.Lock()


class ChunkCache:
    """Keeps the chunks that were last used, up to `budget` bytes. No two threads read the same chunk."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._recent: OrderedDict[Hashable, HeldChunk] = OrderedDict()
        self._nbytes = 0
        self._start()

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.budget,)

    def _start(self) -> None:
        """Also in a forked process, where no thread is left to release the locks or to finish a read."""
        self._held = weakref.WeakValueDictionary(self._recent)
        self._lock, self._own, self._process = threading.Lock(), threading.local(), os.getpid()

    def get(self, key: Hashable, read: Callable[[], "pa.Table"], *, keep: bool = True) -> HeldChunk:
        if self._process != os.getpid():
            self._start()
        with self._lock:
            held = self._held.get(key)
            if held is None:
                held = self._held[key] = HeldChunk()
        if held.table is None:
            with held.reading:
                if held.table is None:
                    table = read()
                    held.nbytes, held.table = table.get_total_buffer_size(), table
                    if held.nbytes > _LEAST_BYTES_RELEASED:
                        _release_unused()
        if keep:
            # Threads that each go through a chunk of their own must not push one another's out.
            self._own.last = held
            self._remember(key, held)
        return held

    def _remember(self, key: Hashable, held: HeldChunk) -> None:
        with self._lock:
            if key in self._recent:
                self._recent.move_to_end(key)
                return
            self._recent[key] = held
            self._nbytes += held.nbytes
            while self._nbytes > self.budget and len(self._recent) > _FEWEST_KEPT:
                self._nbytes -= self._recent.popitem(last=False)[1].nbytes
