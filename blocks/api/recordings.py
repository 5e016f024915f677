"""A column of recordings, such as sounds or videos: their headers, read while building, and their cache."""

import math
import os
import time
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import PurePath
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from blocks.api.cells import Cells
from blocks.api.encoder import Column, RowError
from blocks.api.findings import BlockData, BlockReport, Chart, spread
from blocks.api.persistence import Persistence
from blocks.core.errors import BadRows, DataError, StorageError
from blocks.core.options import IN_MEMORY
from blocks.core.threads import sweep
from blocks.core.types import Array, Ints, Member, Run
from blocks.io.blob import Blob, Stamp, may_have_changed, version_of, wait_until_settled
from blocks.io.cache import Cache, FolderCache, run_cache
from blocks.io.files import missing_file_hint
from blocks.io.places import anchored, as_blob, file_in
from blocks.sources.containers import is_series
from blocks.sources.source import Lazy
from blocks.sources.stored import Blobs, as_files

Header = TypeVar("Header")
Other = TypeVar("Other")
Result = TypeVar("Result")
Surveyed = TypeVar("Surveyed", bound=Column)

WINDOWS = 1 << 30
"""The stream of draws that places windows and clips. They share it, so that a sound goes with its video."""
_LARGEST_READ_AHEAD = 32 << 20


@dataclass(frozen=True)
class Recording(Generic[Other, Header]):
    """One row, ready to be decoded."""

    source: Blob | Other
    header: Header
    stamp: Stamp | None
    """That of its file, from before the header was trusted."""


class ClipTimes(NamedTuple):
    """A window's place in its recording, in seconds."""

    file: str | None
    """The key of the file, if it is one."""
    start: float
    """On that file's clock."""
    elapsed: float
    """The same, since the recording's start."""
    whole: float
    """The length of the recording."""


class RecordingColumn(Column, Generic[Other, Header]):
    """`Other` is what a row holds where it is no file, such as an array. A renderer reads the column."""

    needs_workers = True
    noun: ClassVar[str]
    header_type: ClassVar[type]

    def __init__(self, cells: Cells, reading: str = "") -> None:
        """`reading` names the settings that `read_header` goes by."""
        self._values = as_files(cells.values)
        self._is_lazy = isinstance(self._values, Lazy)
        # The bytes in a table's cells stay where they lie.
        self._is_settled = not isinstance(self._values, Lazy | Blobs)
        if self._is_settled:
            self._values = self._settled(self._values.tolist() if is_series(self._values) else self._values)
            self.is_remote = any(isinstance(each, Blob) and each.is_remote for each in self._values)
        choice = cells.options.cache
        self._cache: Cache | None = None
        if not isinstance(choice, bool):
            self._cache = run_cache(cells.options) if choice in IN_MEMORY else FolderCache(choice)
        self._in_cache: set[str] = set()
        """The remote files that need not be fetched ahead."""
        self._built_ns = time.time_ns()
        self._later: dict[str, tuple[Stamp | None, Header]] = {}
        """By file, the headers that were read with a batch."""
        self.headers = (
            self._read_headers(cells, reading) if cells.options.verify or cells.options.bucket else None
        )

    @abstractmethod
    def other_source(self, value: object) -> Blob | Other:
        """What a value stands for that is neither a path nor bytes. Raises `DataError`."""

    @abstractmethod
    def read_header(self, source: Blob | Other) -> Header: ...

    @abstractmethod
    def objection(self, header: Header) -> str | None:
        """Why the block cannot take a recording that has this header, as the words after its name."""

    def before_anchoring(self, value: object) -> object:
        """For a kind in which a path may name something other than a file."""
        return value

    def clip_times(self, row: int, place: float, seconds: float) -> ClipTimes | None:
        """Where the row's window at `place` lies, if it is about this long. Other kinds' windows start with it."""
        return None

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        raise TypeError(f"A {self.noun} reaches a batch through its renderer.")

    def source(self, row: int) -> Blob | Other:
        """It runs the user's getter, if that gives no paths."""
        value = self._values[row]
        if not self._is_settled:
            [value] = self._settled([value])
        if isinstance(value, str | bytes | Blob) and value != "":
            return as_blob(value)
        if value is None or isinstance(value, str | float):
            raise DataError("The file name is empty.")
        return self.other_source(value)

    def open(self, row: int) -> Recording[Other, Header]:
        """Raises `DataError`."""
        source = self.source(row)
        stamp = source.stamp() if isinstance(source, Blob) else None
        if self.headers is not None and not (self._is_lazy or may_have_changed(stamp or (), self._built_ns)):
            return Recording(source, self.headers[row], stamp)
        known = self._later.get(source.key) if isinstance(source, Blob) else None
        if known is None or known[0] != stamp:
            wait_until_settled(stamp or ())
            known = stamp, self._header(source)
            if why := self.objection(known[1]):
                raise DataError(f"{getattr(source, 'name', '') or 'It'} {why}")
            if isinstance(source, Blob):
                self._later[source.key] = known
        return Recording(source, known[1], stamp)

    def open_all(self, rows: Ints, run: Run) -> list[Recording[Other, Header]]:
        return each_row(lambda index: self.open(int(rows[index])), rows, run)

    def remote_blob(self, row: int) -> Blob | None:
        """The file to fetch ahead of a row's batch. Of a long one, only the part that is decoded is fetched."""
        value = self._values[row]
        is_needed = isinstance(value, Blob) and value.is_remote and value.key not in self._in_cache
        return value if is_needed and value.size() <= _LARGEST_READ_AHEAD else None

    def kept(self, file: Blob, stamp: Stamp | None, part: str) -> Array | None:
        """What `keep` was given, if the cache had room."""
        if self._cache is None or stamp is None:
            return None
        return self._cache.get(f"{self.noun} {part}\n{file.key}", self._version(stamp))

    def keep(self, file: Blob, stamp: Stamp | None, part: str, array: Array) -> None:
        """`part` names everything that shapes the array, since a cache folder serves other blocks too."""
        if self._cache is not None and stamp is not None:
            self._cache.put(
                f"{self.noun} {part}\n{file.key}", self._version(stamp), np.ascontiguousarray(array)
            )
            if file.is_remote and self.kept(file, stamp, part) is not None:
                self._in_cache.add(file.key)

    def cached(self, recording: Recording[Other, Header], part: str, make: Callable[[], Array]) -> Array:
        """The uint8 or float32 array of three axes that `make` gives, which must not be written to."""
        if not isinstance(file := recording.source, Blob):
            return make()
        if (array := self.kept(file, recording.stamp, part)) is None:
            self.keep(file, recording.stamp, part, array := make())
        return array

    @contextmanager
    def blaming(self, source: Blob | Other) -> Iterator[None]:
        """Turn whatever a decoder raises into a `DataError` that names the file."""
        try:
            yield
        except (DataError, ImportError, MemoryError):
            raise
        except Exception as error:
            if not isinstance(source, Blob):
                raise
            raise source.failure(error, self.noun) from error

    def _version(self, stamp: Stamp) -> Hashable:
        return version_of(stamp) if isinstance(self._cache, FolderCache) else stamp

    def _settled(self, values: Iterable[object]) -> list[object]:
        return anchored(self.before_anchoring(_unwrapped(value)) for value in values)

    def _header(self, source: Blob | Other) -> Header:
        with self.blaming(source):
            return self.read_header(source)

    def _file(self, row: int) -> Blob | None:
        value = self._values[row]
        return as_blob(value) if isinstance(value, str | bytes | Blob) and value != "" else None

    def _read_headers(self, cells: Cells, reading: str) -> list[Header]:
        persistence = (
            None if self._is_lazy else Persistence(f"{self.noun} {reading}", self._file, self.header_type)
        )
        try:
            headers = cells.visit(
                lambda row: self._header(self.source(row)),
                f"cannot be read as {self.noun}s",
                "",
                progress="Reading headers",
                key=type(self),
                persistence=persistence,
            )
        except BadRows as error:
            unread = (self._values[row] for row in error.rows if self._is_settled)
            missing = [path for path in unread if isinstance(path, str) and not os.path.lexists(path)]
            if hint := missing and missing_file_hint(missing):
                error.problem = error.problem.followed_by(hint)
            raise
        if objections := {row: why for row, header in enumerate(headers) if (why := self.objection(header))}:
            cells.refuse(list(objections), "do not fit the block", "", lambda row: f"It {objections[row]}")
        return headers


def over_limit(seconds: float, limit: float, other_fix: str = "") -> str | None:
    """The objection to a recording that lasts longer than `max_duration`."""
    if seconds <= limit:
        return None
    return f"lasts {seconds:.6g} s, over the limit of {limit:g} s. Pass max_duration={math.ceil(seconds)}{other_fix}."


def each_row(task: Callable[[int], Result], rows: Ints, run: Run) -> list[Result]:
    """`task` of each place in a batch of `rows`, on the workers. What it raises becomes that row's `RowError`."""
    results: dict[int, Result] = {}

    def attempt(index: int) -> None:
        try:
            results[index] = task(index)
        except Exception as error:
            raise RowError(int(rows[index])) from error

    run(attempt, len(rows))
    return [results[index] for index in range(len(rows))]


@dataclass(frozen=True)
class Examined(Generic[Result]):
    key: int
    """What it shares with its copies."""
    seconds: float | None
    found: Result


def survey_recordings(
    data: BlockData,
    title: str,
    examine: Callable[[Surveyed, int], Examined[Result]],
    thumbnail: Callable[[Surveyed, int], str],
) -> tuple[BlockReport, dict[int, Result]]:
    """For `check`: decode every row, and report the lengths and the failures. Also what was found in each row."""
    keys, noun = np.zeros(len(data), np.uint64), data.column.noun
    examined: dict[int, Examined[Result]] = {}
    errors: dict[int, str] = {}

    def read(row: int) -> None:
        part, own = data.locate(row)
        try:
            examined[row] = examine(part.column, own)
            keys[row] = examined[row].key
        except StorageError:
            raise
        except Exception as error:
            errors[row] = str(error) if isinstance(error, DataError) else f"{type(error).__name__}: {error}"

    def picture(row: int) -> str:
        part, own = data.locate(row)
        # The report lists such a row among its faults.
        with suppress(Exception):
            return thumbnail(part.column, own)
        return ""

    sweep(read, len(data), workers=data.workers, label=f"Decoding {noun}s")
    report = BlockReport(
        data,
        title,
        keys,
        lambda row: PurePath(data.where(row)).name,
        lambda row, _: partial(picture, row),
        noun=noun,
    )
    report.flag(
        "fault",
        "cannot be decoded",
        errors,
        'With on_error="skip" they are left out when their batch is loaded.',
    )
    if len(seconds := np.array([each.seconds for each in examined.values() if each.seconds is not None])):
        report.facts |= {
            "Seconds": spread(seconds.round(2)),
            "In all": str(timedelta(seconds=round(seconds.sum()))),
        }
        if np.ptp(seconds) >= 2:
            report.show(Chart.histogram("Length, in whole seconds", seconds.astype(np.int64), f"{noun}s"))
    return report, {row: examined[row].found for row in sorted(examined)}


def _unwrapped(value: object) -> object:
    # Hugging Face's decoders keep the record that they were made from.
    value = file_in(getattr(value, "_hf_encoded", value))
    return bytes(value) if isinstance(value, bytearray | memoryview) else value
