"""Arrays that were slow to make, kept by key and stamp: in memory, in a temporary folder, or in the user's."""

import mmap
import os
import struct
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from torch.utils.data import get_worker_info
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.errors import warn
from blocks.core.machine import job_size, usable_memory
from blocks.core.options import LoaderOptions
from blocks.core.types import Array, FilePath
from blocks.io.local_copy import remove_folder
from blocks.io.shelf import PAGE, VERSION_FOLDER, Writer, replacing, shelf_in

_MAGIC = b"BLOCKS01"
_HEADER = struct.Struct("<8sQ4s3I")
_CHECKED_FROM = 16
_DTYPES = {b"|u1\0": "u1", b"<f4\0": "<f4"}
# What Python, NumPy and torch keep about each array, which for small ones is much of their weight.
_BOOKKEEPING_BYTES = 720
SHARE_OF_MEMORY = 0.25


class Budget:
    """Counts the bytes that are cached in this process, and those that its workers keep in files.

    Workers count theirs in a ledger: a file to which each appends one byte per page that it stores.
    """

    def __init__(self, limit: int | None = None) -> None:
        self._limit = limit
        self._limit_by_job_size: dict[int, int] = {}
        self._in_memory = 0
        self._ledgers: tuple[Path, ...] = ()
        self.renew_lock()

    def __getstate__(self) -> dict[str, object]:
        # A spawned worker is in no process group, so it could not work out its rank's share.
        return {name: value for name, value in vars(self).items() if name != "_lock"} | {"_limit": self.limit}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self.renew_lock()

    def renew_lock(self) -> None:
        # Re-entrant, because the collector may give bytes back in a thread that is taking some.
        self._lock = threading.RLock()

    @property
    def limit(self) -> int:
        if self._limit is not None:
            return self._limit
        # The group may be made after the first batch, or in a fork of the process that loaded it.
        if (ranks := job_size()) not in self._limit_by_job_size:
            self._limit_by_job_size[ranks] = int(usable_memory() * SHARE_OF_MEMORY)
        return self._limit_by_job_size[ranks]

    @property
    def used(self) -> int:
        pages = 0
        for ledger in self._ledgers:
            with suppress(FileNotFoundError):
                pages += ledger.stat().st_size
        return self._in_memory + pages * PAGE

    def take(self, count: int, ledger: Path | None = None) -> bool:
        """Claim `count` bytes, in memory or in a ledger's folder, if that many are left."""
        with self._lock:
            if self.used + count > self.limit:
                return False
            if ledger is None:
                self._in_memory += count
            else:
                with ledger.open("ab", buffering=0) as file:
                    file.write(bytes(-(-count // PAGE)))
            return True

    def give_back(self, count: int) -> None:
        with self._lock:
            self._in_memory -= count

    def add_ledger(self, ledger: Path) -> None:
        """Count a ledger from now on, until its file is removed."""
        ledger.touch()
        with self._lock:
            self._ledgers = tuple({*filter(Path.exists, self._ledgers), ledger})


BUDGET = Budget()
"""The one allowance that all the automatic caches of a process share."""

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=BUDGET.renew_lock)


class Cache(ABC):
    """One column's cache. It is used from several threads, and pickled.

    A key says which array is meant, and a stamp which state of its input it was made from. Take the stamp
    before reading that input. Files go by the `str` of both.
    """

    @abstractmethod
    def get(self, key: Hashable, stamp: Hashable) -> Array | None:
        """The array, which must not be written to; or `None` if there is none, or it has another stamp."""

    @abstractmethod
    def put(self, key: Hashable, stamp: Hashable, array: Array) -> None:
        """Keep a contiguous uint8 or float32 array of three axes, if there is room. It is not copied."""

    def has_room(self, count: int) -> bool:
        """Whether an array of `count` bytes may still be kept."""
        return True


def run_cache(options: LoaderOptions) -> Cache:
    """A cache that lasts as long as its column, and that the loader's workers can fill."""
    if options.worker_type == "process" and options.workers > 0:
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
        self._budget = BUDGET
        self._entries: dict[Hashable, tuple[int, Array]] = {}
        """The hash of each stamp, and the array."""
        weakref.finalize(self, _release, self._budget, self._entries).atexit = False

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        return type(self), ()

    def get(self, key: Hashable, stamp: Hashable) -> Array | None:
        entry = self._entries.get(key)
        return entry[1] if entry is not None and entry[0] == hash(stamp) else None

    def has_room(self, count: int) -> bool:
        return self._budget.used + count + _BOOKKEEPING_BYTES <= self._budget.limit

    def put(self, key: Hashable, stamp: Hashable, array: Array) -> None:
        # Each worker of a torch DataLoader would fill a copy of its own, and lose it with the epoch.
        if get_worker_info() is not None:
            return
        entry = hash(stamp), array
        if (outdated := self._entries.pop(key, None)) is not None:
            self._budget.give_back(_weight(outdated[1]))
        if self._budget.take(_weight(array)) and self._entries.setdefault(key, entry) is not entry:
            self._budget.give_back(_weight(array))


class _FileCache(Cache):
    _folder: str

    def get(self, key: Hashable, stamp: Hashable) -> Array | None:
        return _read_entry(self._file(key), stamp)

    def _file(self, key: Hashable) -> str:
        digest = xxh3_128_hexdigest(str(key).encode(errors="surrogatepass"))
        return f"{self._folder}/{digest[:2]}/{digest[2:]}.pixels"


class TemporaryCache(_FileCache):
    """Files that worker processes share from epoch to epoch, within the budget, removed with the column."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="blocks-cache-")
        weakref.finalize(self, remove_folder, self._folder, os.getpid())
        self._is_owner = True
        """True in a fork too. A pickled copy may outlive the column, so it must not make the folder again."""
        self._writer = Writer(self._folder)
        self._budget = BUDGET
        self._ledger = Path(self._folder, "ledger")
        self._budget.add_ledger(self._ledger)

    def __getstate__(self) -> dict[str, object]:
        with suppress(OSError):
            self._restore_folder()
        return vars(self) | {"_is_owner": False}

    def put(self, key: Hashable, stamp: Hashable, array: Array) -> None:
        file = self._file(key)
        with self._writer.attempt():
            self._restore_folder()
            if self._writer.works and (
                Path(file).exists() or self._budget.take(_weight(array), self._ledger)
            ):
                Path(file).parent.mkdir(exist_ok=True)
                with replacing(file) as opened:
                    opened.writelines(_entry(stamp, array))

    def _restore_folder(self) -> None:
        """The system may clear its temporary files during a long run."""
        if self._is_owner and not self._ledger.exists():
            Path(self._folder).mkdir(mode=0o700, exist_ok=True)
            self._budget.add_ledger(self._ledger)


class FolderCache(_FileCache):
    """Files that last across runs, and that any number of processes may read and fill at once.

    Other columns and declarations share the folder, so a key must name everything that shapes its array.
    """

    def __init__(self, folder: FilePath) -> None:
        self._shelf = shelf_in(folder)
        self._shelf.prepare()
        self._folder = f"{self._shelf.folder}/{VERSION_FOLDER}"

    def put(self, key: Hashable, stamp: Hashable, array: Array) -> None:
        self._shelf.write(self._file(key), _entry(stamp, array))


def _read_entry(file: str, stamp: Hashable) -> Array | None:
    """An entry's array, or `None` if it is missing, damaged, or was made under another `stamp`."""
    try:
        with (
            open(file, "rb", buffering=0) as opened,  # noqa: PTH123 - a Path costs more than the call does
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            magic, checksum, dtype, *shape = _HEADER.unpack_from(mapped)
            # A copy, so that no map or descriptor lives as long as a batch does.
            checked = np.frombuffer(mapped, np.uint8, offset=_CHECKED_FROM).copy()
    except (OSError, ValueError, struct.error):
        return None
    if magic != _MAGIC or checksum != _checksum(checked.data, stamp):
        return None
    return checked[_HEADER.size - _CHECKED_FROM :].view(_DTYPES[dtype]).reshape(shape)


def _entry(stamp: Hashable, array: Array) -> list[bytes]:
    fields = _HEADER.pack(_MAGIC, 0, array.dtype.str.encode(), *array.shape)[_CHECKED_FROM:]
    checked = b"".join([fields, array.data])
    return [_MAGIC + _checksum(checked, stamp).to_bytes(8, "little"), checked]


def _checksum(checked: bytes | memoryview, stamp: Hashable) -> int:
    return xxh3_64_intdigest(checked, seed=xxh3_64_intdigest(str(stamp).encode()))


def _weight(array: Array) -> int:
    return array.nbytes + _BOOKKEEPING_BYTES


def _release(budget: Budget, entries: dict[Hashable, tuple[int, Array]]) -> None:
    budget.give_back(sum(_weight(array) for _, array in entries.values()))
