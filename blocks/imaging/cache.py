"""Decoded pictures, kept by item and size: in memory, in the user's folder, or in a temporary one."""

import os
import shutil
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from torch.utils.data import get_worker_info
from xxhash import xxh3_128_hexdigest

from blocks.core.errors import DataError, warn
from blocks.core.types import Array, FilePath, Size
from blocks.imaging import cache_budget
from blocks.imaging.cache_budget import Budget
from blocks.imaging.cache_files import VERSION_FOLDER, entry_file, read_entry, write_entry
from blocks.imaging.header import Header

# What Python, NumPy and torch keep about each array, which for small pictures is much of their weight.
_BOOKKEEPING_BYTES = 640


class Cache(ABC):
    """One column's cache. It is used from several threads, and pickled."""

    @abstractmethod
    def entry(self, row: int, original: Any, header: Header, size: Size) -> Any:
        """What `get` and `put` know a picture by. It is taken before `original`, a path or bytes, is read."""

    @abstractmethod
    def get(self, entry: Any) -> Array | None: ...

    @abstractmethod
    def put(self, entry: Any, pixels: Array) -> None:
        """Keep a contiguous array, if there is room."""


def choose_cache(choice: FilePath, decoder_key: str, *, in_processes: bool) -> Cache:
    """The cache for a loader's `cache` option, which is "auto" or a folder."""
    if choice != "auto":
        return FolderCache(choice, decoder_key)
    if in_processes:
        try:
            return TemporaryCache()
        except OSError as error:
            warn(
                f"Worker processes cannot cache images without a temporary folder: {error.strerror}. Set "
                "TMPDIR, or pass a folder or False as `cache`."
            )
    return MemoryCache()


class MemoryCache(Cache):
    """Keeps what comes first, until the budget is spent: in shuffled epochs, evicting would gain nothing."""

    def __init__(self) -> None:
        self._budget = cache_budget.BUDGET
        self._pixels: dict[tuple[int, Size], Array] = {}
        weakref.finalize(self, _release, self._budget, self._pixels).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def entry(self, row: int, original: Any, header: Header, size: Size) -> tuple[int, Size]:
        return row, size

    def get(self, entry: tuple[int, Size]) -> Array | None:
        return self._pixels.get(entry)

    def put(self, entry: tuple[int, Size], pixels: Array) -> None:
        # Each worker of a torch DataLoader would fill a copy of its own, and lose it with the epoch.
        has_room = get_worker_info() is None and self._budget.take(_weight(pixels))
        if has_room and self._pixels.setdefault(entry, pixels) is not pixels:
            self._budget.give_back(_weight(pixels))


class TemporaryCache(Cache):
    """Files that worker processes share from epoch to epoch, within the budget, removed with the column."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="blocks-cache-")
        weakref.finalize(self, _remove, self._folder, os.getpid())
        self._writer = _Writer(self._folder)
        self._budget = cache_budget.BUDGET
        self._ledger = Path(self._folder, "ledger")
        self._budget.add_ledger(self._ledger)

    def entry(self, row: int, original: Any, header: Header, size: Size) -> str:
        return entry_file(self._folder, f"{row} {size}")

    def get(self, entry: str) -> Array | None:
        return read_entry(entry, "")

    def put(self, entry: str, pixels: Array) -> None:
        try:
            if self._writer.works and self._budget.take(_weight(pixels), self._ledger):
                write_entry(entry, "", pixels)
        except FileNotFoundError:
            # This is a pickled copy, which has outlived the column that owned the folder.
            self._writer.works = False
        except OSError as error:
            self._writer.give_up(error)


class FolderCache(Cache):
    """Files that last across runs, and that any number of processes may read and fill at once."""

    def __init__(self, folder: FilePath, decoder_key: str) -> None:
        given = Path(folder).expanduser().absolute()
        try:
            (given / VERSION_FOLDER).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if not given.is_dir():
                raise DataError(
                    f"cache={os.fspath(folder)!r} cannot be made a folder: {error.strerror}. Name a folder "
                    'that you may write to, or pass cache="auto" to cache in memory.'
                ) from error
        self._folder = str(given / VERSION_FOLDER)
        self._decoder_key = decoder_key
        # Images and masks in one folder share a writer, and so one warning.
        self._writer = _WRITERS.setdefault(self._folder, _Writer(str(given)))
        self._writer.works = True

    def entry(self, row: int, original: Any, header: Header, size: Size) -> tuple[str, str] | None:
        if isinstance(original, bytes):
            item, stamp = xxh3_128_hexdigest(original), ""
        else:
            try:
                status = os.stat(original)  # noqa: PTH116 - a Path costs more than the call does
            except OSError:
                return None
            item, stamp = original, f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        key = f"{self._decoder_key}\n{header.orientation} {size[0]} {size[1]}\n{item}"
        return entry_file(self._folder, key), stamp

    def get(self, entry: tuple[str, str] | None) -> Array | None:
        return None if entry is None else read_entry(*entry)

    def put(self, entry: tuple[str, str], pixels: Array) -> None:
        try:
            if self._writer.works:
                write_entry(*entry, pixels)
        except OSError as error:
            self._writer.give_up(error)


class _Writer:
    """Whether a folder still takes entries."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.works = True

    def give_up(self, error: OSError) -> None:
        with _GIVING_UP:
            is_first, self.works = self.works, False
        if is_first:
            warn(
                f"The cache in {self.folder} takes no more images: {error.strerror}. Batches stay correct, "
                "but the images that it lacks are decoded each time. Make room, or pass another `cache`."
            )


_WRITERS: weakref.WeakValueDictionary[str, _Writer] = weakref.WeakValueDictionary()
_GIVING_UP = threading.Lock()


def _weight(pixels: Array) -> int:
    return pixels.nbytes + _BOOKKEEPING_BYTES


def _release(budget: Budget, pixels: dict[Any, Array]) -> None:
    budget.give_back(sum(map(_weight, pixels.values())))


def _remove(folder: str, owner: int) -> None:
    # A forked worker inherits this finaliser.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
