"""Decoded pictures, kept by item and size: in memory, in the user's folder, or in a temporary one."""

import mmap
import os
import shutil
import struct
import tempfile
import threading
import time
import uuid
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from torch.utils.data import get_worker_info
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.errors import DataError, warn
from blocks.core.options import IN_MEMORY
from blocks.core.types import Array, FilePath, Size
from blocks.io import cache_budget
from blocks.io.cache_budget import Budget
from blocks.kinds.vision.imaging.header import Header

VERSION_FOLDER = "v1"
_MAGIC = b"BLOCKS01"
_HEADER = struct.Struct("<8sQ4s3I")
_CHECKED_FROM = 16
_DTYPES: dict[bytes, np.dtype[Any]] = {b"|u1\0": np.dtype("u1"), b"<f4\0": np.dtype("<f4")}


def entry_file(folder: str, key: str) -> str:
    digest = xxh3_128_hexdigest(key.encode(errors="surrogatepass"))
    return f"{folder}/{digest[:2]}/{digest[2:]}.pixels"


def read_entry(file: str, stamp: str) -> Array | None:
    """An entry's pixels, or `None` if it is missing, damaged, or was made under another `stamp`."""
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


def write_entry(file: str, stamp: str, pixels: Array, *, make_folders: bool) -> None:
    """Write under a name of its own and then rename, so that no reader sees half. Raises `OSError`."""
    fields = _HEADER.pack(_MAGIC, 0, pixels.dtype.str.encode(), *pixels.shape)[_CHECKED_FROM:]
    checked = b"".join([fields, pixels.data])
    partial = Path(f"{file}.{uuid.uuid4().hex}.partial")
    partial.parent.mkdir(parents=make_folders, exist_ok=True)
    try:
        with partial.open("xb") as opened:
            opened.write(_MAGIC + _checksum(checked, stamp).to_bytes(8, "little"))
            opened.write(checked)
        # Windows refuses to replace a file that another process is reading, which has the entry already.
        with suppress(*([PermissionError] if os.name == "nt" else [])):
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(checked: bytes | memoryview, stamp: str) -> int:
    return xxh3_64_intdigest(checked, seed=xxh3_64_intdigest(stamp.encode()))


Stamp: TypeAlias = tuple[int, int, int, int]
"""A file's length, modification time, change time and inode."""

_SECOND = 10**9
# A file's times come from a clock that moves in steps: up to 16 ms, or two seconds where they are whole.
_FINE_STEP = 20 * 10**6
_COARSE_STEP = 2 * _SECOND


def stamp_of(file: str) -> Stamp | None:
    try:
        status = os.stat(file)  # noqa: PTH116 - a Path costs more than the call does
    except (OSError, ValueError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def may_have_changed(stamp: Stamp, since_ns: int) -> bool:
    return max(stamp[1], stamp[2]) > since_ns - _COARSE_STEP


def wait_until_settled(stamp: Stamp) -> None:
    """A file that was written within this step of the clock could be written again and keep its stamp."""
    written = max(stamp[1], stamp[2])
    step = _FINE_STEP if written % _SECOND else _COARSE_STEP
    if 0 <= (age := time.time_ns() - written) < step:
        time.sleep((step - age) / _SECOND)


# What Python, NumPy and torch keep about each array, which for small pictures is much of their weight.
_BOOKKEEPING_BYTES = 720

_Key: TypeAlias = tuple[int, Size]
_Kept: TypeAlias = tuple[int, Array]
"""The hash of the stamp, and the pixels."""


class Cache(ABC):
    """One column's cache. It is used from several threads, and pickled."""

    @abstractmethod
    def entry(self, row: int, original: Any, stamp: Stamp | None, header: Header, size: Size) -> Any:
        """What `get` and `put` know a picture by. It is taken before `original`, a path or bytes, is read."""

    @abstractmethod
    def get(self, entry: Any) -> Array | None: ...

    @abstractmethod
    def put(self, entry: Any, pixels: Array) -> None:
        """Keep a contiguous array, if there is room."""


def choose_cache(choice: FilePath, decoder_key: str, *, in_processes: bool) -> Cache:
    """The cache for a loader's `cache` option, which is not a flag."""
    if choice not in IN_MEMORY:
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
        self._pixels: dict[_Key, _Kept] = {}
        weakref.finalize(self, _release, self._budget, self._pixels).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def entry(
        self, row: int, original: Any, stamp: Stamp | None, header: Header, size: Size
    ) -> tuple[_Key, int]:
        return (row, size), hash(stamp)

    def get(self, entry: tuple[_Key, int]) -> Array | None:
        kept = self._pixels.get(entry[0])
        return kept[1] if kept is not None and kept[0] == entry[1] else None

    def put(self, entry: tuple[_Key, int], pixels: Array) -> None:
        # Each worker of a torch DataLoader would fill a copy of its own, and lose it with the epoch.
        if get_worker_info() is not None:
            return
        key, kept = entry[0], (entry[1], pixels)
        if (outdated := self._pixels.pop(key, None)) is not None:
            self._budget.give_back(_weight(outdated[1]))
        if self._budget.take(_weight(pixels)) and self._pixels.setdefault(key, kept) is not kept:
            self._budget.give_back(_weight(pixels))


class TemporaryCache(Cache):
    """Files that worker processes share from epoch to epoch, within the budget, removed with the column."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="blocks-cache-")
        weakref.finalize(self, _remove, self._folder, os.getpid())
        self._is_owner = True
        """True in a fork too. A pickled copy may outlive the column, so it must not make the folder again."""
        self._writer = _Writer(self._folder)
        self._budget = cache_budget.BUDGET
        self._ledger = Path(self._folder, "ledger")
        self._budget.add_ledger(self._ledger)

    def __getstate__(self) -> dict[str, Any]:
        with suppress(OSError):
            self._restore_folder()
        return vars(self) | {"_is_owner": False}

    def entry(
        self, row: int, original: Any, stamp: Stamp | None, header: Header, size: Size
    ) -> tuple[str, str]:
        return entry_file(self._folder, f"{row} {size}"), str(stamp)

    def get(self, entry: tuple[str, str]) -> Array | None:
        return read_entry(*entry)

    def put(self, entry: tuple[str, str], pixels: Array) -> None:
        with self._writer.attempt():
            self._restore_folder()
            if self._writer.works and (
                Path(entry[0]).exists() or self._budget.take(_weight(pixels), self._ledger)
            ):
                write_entry(*entry, pixels, make_folders=False)

    def _restore_folder(self) -> None:
        """The system may clear its temporary files during a long run."""
        if self._is_owner and not self._ledger.exists():
            Path(self._folder).mkdir(mode=0o700, exist_ok=True)
            self._budget.add_ledger(self._ledger)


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
        self._writer.works, self._writer.has_warned = True, False

    def entry(
        self, row: int, original: Any, stamp: Stamp | None, header: Header, size: Size
    ) -> tuple[str, str] | None:
        if isinstance(original, bytes):
            item, version = xxh3_128_hexdigest(original), ""
        elif stamp is None:
            return None
        else:
            # Without the inode, which may differ between the machines that share a folder.
            item, version = original, f"{stamp[0]} {stamp[1]} {stamp[2]}"
        key = f"{self._decoder_key}\n{header.orientation} {size[0]} {size[1]}{header.variant}\n{item}"
        return entry_file(self._folder, key), version

    def get(self, entry: tuple[str, str] | None) -> Array | None:
        return None if entry is None else read_entry(*entry)

    def put(self, entry: tuple[str, str], pixels: Array) -> None:
        with self._writer.attempt():
            # To delete a folder that has filled the disk makes room.
            if self._writer.works or not Path(self._folder).exists():
                write_entry(*entry, pixels, make_folders=True)
                self._writer.works = True


class _Writer:
    """Whether a folder still takes entries."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.works, self.has_warned = True, False

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            # The folder is being deleted. Only this entry is lost.
            pass
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        with _GIVING_UP:
            is_first, self.works, self.has_warned = not self.has_warned, False, True
        if is_first:
            warn(
                f"The cache in {self.folder} takes no more images: {error.strerror}. Batches stay correct, "
                "but the images that it lacks are decoded each time. Make room, or pass another `cache`."
            )


_WRITERS: weakref.WeakValueDictionary[str, _Writer] = weakref.WeakValueDictionary()
_GIVING_UP = threading.Lock()


def _weight(pixels: Array) -> int:
    return pixels.nbytes + _BOOKKEEPING_BYTES


def _release(budget: Budget, kept: dict[_Key, _Kept]) -> None:
    budget.give_back(sum(_weight(pixels) for _, pixels in kept.values()))


def _remove(folder: str, owner: int) -> None:
    # A forked worker inherits this finaliser.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
