"""A column is tokenised chunk by chunk, into flat arrays that lie in a memory-mapped file once they are large."""

import json
import mmap
import os
import shutil
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from multiprocessing.context import get_spawning_popen
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Generic, Self, TypeAlias, TypeVar

import numpy as np
from xxhash import xxh3_64, xxh3_128

from blocks.api.cells import Cells
from blocks.core.errors import DataError, StorageError
from blocks.core.threads import Progress, sweep
from blocks.core.types import Array, FilePath, Ints, is_list
from blocks.io.blob import READS_IN_FLIGHT
from blocks.io.places import as_blob
from blocks.io.shelf import current_shelf
from blocks.sources.containers import is_frame, is_series
from blocks.sources.stored import Streamed

Read = TypeVar("Read")
Arrays: TypeAlias = Mapping[str, Array]

# Any change to what is stored for a recipe needs a new name here.
_FORMAT = "tokens 2"
_UNREADABLE = "have no text that can be read"
_ROWS_PER_CHUNK, _FILES_AT_ONCE = 2048, 256
# The tokenizer holds some hundred bytes for each token of a call.
CHARACTERS_PER_CHUNK = 1 << 19
_MOST_BYTES_IN_MEMORY = 8 << 20
_MOST_BYTES_RESIDENT = 128 << 20
# The system maps 64 kB around each place that is read.
_READS_PER_RELEASE = 256
_BYTES_PER_BLOCK, _MOST_BLOCKS_CHECKED = 1 << 20, 1024


class RowFault(DataError):
    """What is wrong with one row, for a fault that has a headline and a fix of its own."""

    def __init__(self, detail: str, kind: str, fix: str) -> None:
        super().__init__(detail)
        self.kind, self.fix = kind, fix


@dataclass
class Faults:
    """The rows that could not be read, under their headline and fix."""

    found: dict[tuple[str, str], dict[int, str]] = field(default_factory=dict)

    def add(self, row: int, error: DataError, problem: str) -> None:
        if isinstance(error, StorageError):
            raise error
        kind = (error.kind, error.fix) if isinstance(error, RowFault) else (problem, "Correct them.")
        self.found.setdefault(kind, {})[row] = str(error)

    def refuse(self, cells: Cells) -> None:
        """Those of the first kind. The build goes on to the others once it has left these out."""
        for (problem, fix), details in self.found.items():
            cells.refuse(list(details), problem, fix, details.__getitem__)


def each_value(values: Iterable[object]) -> Iterator[object]:
    """Every row's value, with one chunk in memory at a time. That of several columns is a tuple or a list."""
    if not (is_frame(values) or is_series(values)):
        yield from values
        return
    for start in range(0, len(values), _ROWS_PER_CHUNK):
        chunk: Any = values.iloc[start : start + _ROWS_PER_CHUNK]
        yield from chunk.itertuples(index=False, name=None) if chunk.ndim == 2 else chunk.tolist()


def column_names(values: object) -> list[Hashable]:
    """Those of values that come from several columns of a table."""
    if isinstance(values, Streamed):
        return list(values.names)
    return list(values.columns) if is_frame(values) else []


def read_rows(
    cells: Cells, read: Callable[[object], Read], problem: str = _UNREADABLE, *, in_turn: bool = False
) -> Iterator[Read]:
    """`read` of each cell. The rows where it raises `DataError` are refused together, at the end."""
    faults = Faults()
    yield from _readable(cells, read, problem, faults, in_turn=in_turn)
    faults.refuse(cells)


def _readable(
    cells: Cells, read: Callable[[object], Read], problem: str, faults: Faults, *, in_turn: bool = False
) -> Iterator[Read]:
    """Unless `read` has to get the rows `in_turn`, files are read side by side."""
    values = each_value(cells.values)
    if not in_turn and is_list(cells.values) and isinstance(cells.values[0], os.PathLike):
        values, read = _side_by_side(list(cells.values), read), _result
    for row, cell in enumerate(values):
        try:
            yield read(cell)
        except DataError as error:
            faults.add(row, error, problem)


def _side_by_side(files: list[FilePath], read: Callable[[object], object]) -> Iterator[object]:
    """What `read` gives or raises for each file."""
    found: dict[int, object] = {}

    def attempt(first: int, place: int) -> None:
        try:
            found[place] = read(files[first + place])
        except DataError as error:
            found[place] = error

    workers = READS_IN_FLIGHT if as_blob(files[0]).is_remote else 1
    for first in range(0, len(files), _FILES_AT_ONCE):
        count = min(_FILES_AT_ONCE, len(files) - first)
        sweep(partial(attempt, first), count, workers=workers, most=READS_IN_FLIGHT, label="Reading texts")
        yield from map(found.pop, range(count))


def _result(outcome: Any) -> Any:
    if isinstance(outcome, DataError):
        raise outcome
    return outcome


class Tokens:
    """Named flat arrays. Sample `i` is `ids[starts[i] : starts[i] + lengths[i]]`."""

    def __init__(self, arrays: Arrays, mapped: mmap.mmap | None = None, file: Path | None = None) -> None:
        self.arrays, self._mapped, self._file = arrays, mapped, file
        self.ids = arrays["ids"]
        # The two numbers of a sample lie side by side, so that they come from the disk together.
        self.starts: Ints = arrays["spans"][0::2]
        self.lengths: Ints = arrays["spans"][1::2]
        self._is_large = mapped is not None and len(mapped) > _MOST_BYTES_RESIDENT
        self._reads = 0

    @classmethod
    def of(cls, ids: Array, lengths: Ints) -> Self:
        return cls({"ids": ids, "spans": _spans(lengths, 0)})

    def __reduce__(self) -> tuple[object, ...]:
        # Any other pickle may outlive the cache.
        if self._file is not None and get_spawning_popen() is not None and self._file.is_file():
            return _opened, (self._file,)
        return type(self), (self.arrays,)

    def release(self, reads: int = _READS_PER_RELEASE) -> None:
        """Hand the pages that were read back to the system's cache. Memory limits count them as ours till then."""
        if self._is_large and self._mapped is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._reads += reads
            if self._reads >= _READS_PER_RELEASE:
                self._reads = 0
                self._mapped.madvise(mmap.MADV_DONTNEED)

    def where(self, name: str, test: Callable[[Array], Array]) -> Ints:
        """The places in an array, or in `lengths`, whose values pass `test`."""
        values, step = self.lengths if name == "lengths" else self.arrays[name], 1 << 20
        found = [np.empty(0, np.int64)]
        for start in range(0, len(values), step):
            found.append(start + np.flatnonzero(test(values[start : start + step])))
            self.release()
        return np.concatenate(found)


@dataclass(frozen=True)
class Tokeniser(Generic[Read]):
    """The way from a column to its `Tokens`."""

    recipe: object
    """Its `repr` names all that shapes the result, apart from the values."""
    read: Callable[[object], Read]
    """Checks one cell, and raises `DataError` for a bad one."""
    size: Callable[[Read], int]
    """In characters."""
    encode: Callable[[list[Read]], Arrays]
    """The `ids` and `lengths` of a chunk's samples, and any other flat arrays. It runs on another thread."""
    problem: str = _UNREADABLE

    def tokens(self, cells: Cells) -> Tokens:
        """From the cache folder, if an earlier build or another rank has left them there."""
        with ExitStack() as cleanup:
            shelf = current_shelf() if cells.splits else None
            spooled = cache(lambda: self._fill(_Spool(cleanup, shelf.folder if shelf else None), cells))
            kept = shelf and _from_cache(
                partial(shelf.file, self._key(cells), lambda file: spooled().write(file))
            )
            tokens = kept or spooled().tokens()
        if len(found := tokens.arrays["faults"]):
            listed = json.loads(found.tobytes())
            Faults({(problem, fix): dict(details) for problem, fix, details in listed}).refuse(cells)
        return tokens

    def _key(self, cells: Cells) -> str:
        digest = xxh3_128(ascii(self.recipe).encode())
        if isinstance(cells.values, Streamed) and cells.values.key is not None:
            digest.update(ascii(cells.values.key).encode())
        else:
            spell = json.JSONEncoder(default=_stand_in, skipkeys=True).encode
            for value in each_value(cells.values):
                digest.update(spell(value).encode() + b"\n")
        return f"{_FORMAT} {digest.hexdigest()}"

    def _fill(self, spool: "_Spool", cells: Cells) -> "_Spool":
        faults, progress = Faults(), Progress(len(cells), f"Tokenising {cells.name}")
        pending: list[Future[Arrays]] = []
        chunk: list[Read] = []
        size_of, size = self.size, 0
        # The tokenizer releases the interpreter, so the next chunk is read while it works.
        with ThreadPoolExecutor(2, "blocks-tokenise") as pool, closing(progress):
            for row, value in enumerate(_readable(cells, self.read, self.problem, faults)):
                if size >= CHARACTERS_PER_CHUNK or len(chunk) == _ROWS_PER_CHUNK:
                    # After a fault the build starts again without its rows, so only the other faults matter.
                    pending += [] if faults.found else [pool.submit(self.encode, chunk)]
                    chunk, size = [], 0
                    if len(pending) > 1:
                        spool.add(pending.pop(0).result())
                    progress.show(row)
                chunk.append(value)
                size += size_of(value)
            last = self.encode([] if faults.found else chunk)
            for arrays in [*(each.result() for each in pending), last]:
                spool.add(arrays)
        listed = [[*kind, list(details.items())] for kind, details in faults.found.items()]
        spool.add({"faults": np.frombuffer(json.dumps(listed).encode() if listed else b"", np.uint8)})
        return spool


class _Spool:
    """Arrays that grow, each in a temporary file once it is large."""

    def __init__(self, cleanup: ExitStack, folder: str | None) -> None:
        self._cleanup, self._folder = cleanup, folder
        self._parts: dict[str, tuple[str, IO[bytes]]] = {}
        self._count = 0

    def add(self, arrays: Arrays) -> None:
        for name, values in arrays.items():
            if name == "lengths":
                name, values, self._count = "spans", _spans(values, self._count), self._count + values.sum()
            if name not in self._parts:
                self._parts[name] = values.dtype.str, self._temporary()
            dtype, file = self._parts[name]
            file.write(values.astype(dtype, copy=False).tobytes())

    def write(self, file: IO[bytes]) -> None:
        """The arrays, each at a multiple of 8 bytes; then a line of JSON that says where they are."""
        contents, done = {}, 0
        for name, (dtype, part) in self._parts.items():
            size = part.seek(0, os.SEEK_END)
            contents[name] = dtype, size // np.dtype(dtype).itemsize, done, _checksum(part, 0, size)
            part.seek(0)
            shutil.copyfileobj(part, file)
            file.write(bytes(-size % 8))
            done += size + -size % 8
        file.write(b"\n" + json.dumps(contents).encode())

    def tokens(self) -> Tokens:
        self.write(file := self._temporary())
        if file.tell() > _MOST_BYTES_IN_MEMORY:
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return Tokens(_arrays(mapped), mapped)
        file.seek(0)
        return Tokens(_arrays(file.read()))

    def _temporary(self) -> IO[bytes]:
        folder = self._folder if self._folder and os.access(self._folder, os.W_OK) else None
        return self._cleanup.enter_context(SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=folder))


def _spans(lengths: Array, first: int) -> Ints:
    return np.stack([first + np.cumsum(lengths) - lengths, lengths], axis=1).astype(np.int64).ravel()


def _from_cache(made: Callable[[], Path]) -> Tokens | None:
    """`None` if there is no room. A damaged file is made again."""
    for _ in range(2):
        try:
            path = made()
        except OSError:
            break
        with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
            return _opened(path)
        with suppress(OSError):
            path.unlink()
    return None


def _opened(path: Path) -> Tokens:
    with path.open("rb") as file:
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        for dtype, count, start, checksum in _contents(mapped).values():
            if _checksum(file, start, count * np.dtype(dtype).itemsize) != checksum:
                raise ValueError(f"{path} is damaged.")
        return Tokens(_arrays(mapped), mapped, path)


def _checksum(file: IO[bytes], start: int, size: int) -> int:
    """Of all of a stretch of a file, or of blocks from all over a huge one."""
    digest = xxh3_64()
    step = _BYTES_PER_BLOCK * (1 + size // (_BYTES_PER_BLOCK * _MOST_BLOCKS_CHECKED))
    for done in range(0, size, step):
        file.seek(start + done)
        digest.update(file.read(min(_BYTES_PER_BLOCK, size - done)))
    return digest.intdigest()


def _contents(content: bytes | mmap.mmap) -> dict[str, tuple[str, int, int, int]]:
    """The dtype, length, first byte and checksum of each array."""
    return dict(json.loads(content[content.rfind(b"\n") :]))


def _arrays(content: bytes | mmap.mmap) -> Arrays:
    places = _contents(content).items()
    return {name: np.frombuffer(content, dtype, count, start) for name, (dtype, count, start, _) in places}


def _stand_in(value: object) -> object:
    """What a cache's key holds in place of a value that JSON cannot spell."""
    if isinstance(value, os.PathLike):
        with suppress(OSError):
            return ascii((as_blob(value).key, as_blob(value).stamp()))
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else ascii(value)
