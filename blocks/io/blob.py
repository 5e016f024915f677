"""`Blob`: bytes somewhere. Decoders, caches and the search for copies know nothing else of files.

A column keeps its plain paths or bytes, and calls `places.as_blob` for the one that it is about to read. A blob is
small, quick to make, and touches nothing until it is asked.
"""

# A Path costs more than these calls do.
# ruff: noqa: PTH112, PTH116, PTH122, PTH123

import errno
import io
import os
import stat
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, BinaryIO, TypeAlias, cast

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.errors import DataError, StorageError, printable
from blocks.core.locales import locale_hint

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Stamp: TypeAlias = tuple[int, ...]
"""What changes when a blob's bytes do. It is empty for bytes that cannot change.

A file's is its length, modification time, change time and inode. Any other starts with its length too.
"""

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
# Most pictures state their size within this much.
_FIRST_WINDOW = 32 << 10
_LARGEST_WINDOW = 8 << 20
# A network passes about this much in the time that a new request takes.
_LONGEST_SKIP = 1 << 20
READS_IN_FLIGHT = 64
"""How many threads it takes to keep a network busy with small files."""


class Blob(ABC):
    __slots__ = ()

    name: str
    """How a message names it. Bytes in memory have no name."""

    @property
    def key(self) -> str:
        """What a cache that lasts across runs knows it by."""
        return self.name

    @property
    def suffix(self) -> str:
        """The ending of its own name, in lower case."""
        return os.path.splitext(self.name)[1].lower()

    @property
    def is_remote(self) -> bool:
        return False

    @property
    def local_path(self) -> str | None:
        """The file on this machine that holds just these bytes, if there is one."""
        return None

    @abstractmethod
    def stamp(self) -> Stamp | None:
        """Its stamp, or `None` if it is not there."""

    def size(self) -> int:
        """Raises `OSError`."""
        stamp = self.stamp()
        return stamp[0] if stamp else len(self.read())

    def identity(self) -> tuple[Hashable, int | None] | None:
        """What all its names have in common, and its size unless it is a thing like a folder. `None` if absent."""
        return None if self.stamp() is None else (self.key, self.size())

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes from `start` to `stop`, or to the end if that comes first.

        Raises `OSError`, or a `StorageError` if its server or its archive is at fault.
        """

    def open(self) -> BinaryIO:
        """A stream that can seek, for a library that reads only the parts that it needs."""
        return cast(BinaryIO, RangeReader(self))

    def stream(self, *, keep: bool = False) -> BinaryIO:
        """`open`, for one pass from start to end. A cache folder gets all of it if `keep`, and never pieces."""
        return self.open()

    def part(self, start: int, size: int, name: str) -> "Blob":
        """Some of its bytes as they are now. To read them is refused once it has changed."""
        return PartBlob(self, start, size, name, self.stamp())

    def hold(self) -> object:
        """Fetch it now. For as long as the result is kept, reads of it and of its parts come from memory."""
        return None

    def explain(self, error: Exception, noun: str) -> str | None:
        """Why it could not be read, as the words that follow its name; `None` if its bytes are at fault.

        `noun` is what it should hold, such as "image".
        """
        if isinstance(error, FileNotFoundError):
            return "does not exist."
        return f"cannot be read: {error.strerror}." if isinstance(error, OSError) and error.strerror else None

    def failure(self, error: Exception, noun: str = "data") -> DataError:
        """The error that names it, for one that was raised while it was read."""
        if isinstance(error, DataError):
            return error
        why = self.explain(error, noun) or f"is cut short or damaged ({error}). Replace or remove it."
        return DataError(printable(f"{self.name} {why}"))


class FileBlob(Blob):
    """A local file, whose path is its `name`."""

    __slots__ = ("name",)

    def __init__(self, path: str) -> None:
        self.name = path

    @property
    def local_path(self) -> str:
        return self.name

    def stamp(self) -> Stamp | None:
        # A cache must not file the bytes that are held under a later stamp.
        if _HELD and (found := held(self.name)) is not None:
            return found.stamp
        try:
            status = os.stat(self.name)
        except (OSError, ValueError):
            return None
        return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino

    def identity(self) -> tuple[Hashable, int | None] | None:
        try:
            status = os.stat(self.name)
        except (OSError, ValueError):
            return None
        if not stat.S_ISREG(status.st_mode):
            return self.name, None
        inode = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        return inode if status.st_ino else self.name, status.st_size

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        if _HELD and (found := held(self.name)) is not None:
            return found.data[start:stop]
        if stop is None:
            with open(self.name, "rb", buffering=0) as file:
                if start:
                    file.seek(start)
                return file.readall()
        descriptor = os.open(self.name, _READ_ONLY)
        try:
            if start:
                os.lseek(descriptor, start, os.SEEK_SET)
            # One call may give fewer bytes than there are.
            data = b""
            while (left := stop - start - len(data)) > 0 and (part := os.read(descriptor, left)):
                data += part
            return data
        finally:
            os.close(descriptor)

    def open(self) -> BinaryIO:
        if _HELD and (found := held(self.name)) is not None:
            return io.BytesIO(found.data)
        # A stated buffer saves asking whether the file is a terminal.
        return open(self.name, "rb", buffering=8192)

    def hold(self) -> object:
        wait_until_settled((stamp := self.stamp()) or ())
        return hold(self.name, self.read(), stamp)

    def explain(self, error: Exception, noun: str) -> str | None:
        if hint := locale_hint(self.name):
            return f"cannot be opened. {hint}"
        if os.path.isdir(self.name):
            return f"is a folder, not {'an' if noun[0] in 'aeiou' else 'a'} {noun} file."
        return super().explain(error, noun)


class MemoryBlob(Blob):
    """Bytes in memory, such as a table's cell."""

    __slots__ = ("_data",)
    name = ""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @property
    def key(self) -> str:
        return xxh3_128_hexdigest(self._data)

    def stamp(self) -> Stamp:
        return ()

    def identity(self) -> tuple[Hashable, int]:
        return self._data, len(self._data)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self._data[start:stop]

    def open(self) -> BinaryIO:
        return io.BytesIO(self._data)


class PartBlob(Blob):
    """A range of another blob's bytes, such as a tar file's member."""

    __slots__ = ("_size", "_start", "_whole", "_whole_stamp", "name")

    def __init__(self, whole: Blob, start: int, size: int, name: str, whole_stamp: Stamp | None) -> None:
        """`whole_stamp` is that under which the range was worked out."""
        self._whole, self._start, self._size, self.name = whole, start, size, name
        self._whole_stamp = whole_stamp or ()

    @property
    def key(self) -> str:
        return f"{self._whole.key}#{self._start}+{self._size}"

    @property
    def is_remote(self) -> bool:
        return self._whole.is_remote

    def stamp(self) -> Stamp:
        return fixed_stamp(self._size, version_of(self._whole_stamp))

    def size(self) -> int:
        return self._size

    def part(self, start: int, size: int, name: str) -> Blob:
        return PartBlob(self._whole, self._start + start, size, name, self._whole_stamp)

    def hold(self) -> object:
        return hold(self._holder, self.read())

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        start, stop = (
            self._start + start,
            self._start + (self._size if stop is None else min(stop, self._size)),
        )
        if start >= stop:
            return b""
        if _HELD and (found := held(self._holder)) is not None:
            return found.data[start - self._start : stop - self._start]
        try:
            data = self._whole.read(start, stop)
        except OSError as error:
            raise StorageError(self._whole.failure(error).problem) from error
        # A new owner or link changes the rest of a file's stamp, and none of its bytes.
        if (self._whole.stamp() or ())[:2] != self._whole_stamp[:2]:
            raise changed(self._whole)
        if len(data) < stop - start:
            raise StorageError(f"{self._whole.name} is cut short: it ends inside {self.name}. Copy it again.")
        return data

    @property
    def _holder(self) -> Hashable:
        return self._whole.key, self._whole_stamp, self._start, self._size


class AbsentBlob(Blob):
    """A name that an archive does not have, or a URL that leads nowhere for the reason `why`."""

    __slots__ = ("_why", "name")

    def __init__(self, name: str, why: str = "") -> None:
        self.name, self._why = name, why

    def stamp(self) -> None:
        return None

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        raise OSError(errno.EINVAL, self._why.rstrip(".")) if self._why else missing(self.name)


class Missing(FileNotFoundError):
    """An archive or a server has no such file."""


def missing(name: str) -> Missing:
    return Missing(errno.ENOENT, os.strerror(errno.ENOENT), name)


def changed(blob: Blob) -> StorageError:
    return StorageError(f"{blob.name} has changed since the loaders were built. Build them again.")


class RangeReader(io.RawIOBase):
    """A seekable file over ranged reads. It reads ever further ahead for as long as its user goes forward."""

    def __init__(self, blob: Blob) -> None:
        self._blob = blob
        self._position = self._start = 0
        self._window = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        base = self._blob.size() if whence == os.SEEK_END else self._position * (whence == os.SEEK_CUR)
        if base + offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = base + offset
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        start, end = self._position, self._start + len(self._window)
        stop = self._blob.size() if size is None or size < 0 else start + size
        data = self._window[start - self._start : stop - self._start] if start >= self._start else b""
        if (start := start + len(data)) < stop:
            # One who asks for much knows what it needs, and the bytes after that may be another rank's.
            goes_on = 0 <= start - end <= _LONGEST_SKIP and stop - start <= _FIRST_WINDOW
            ahead = min(2 * len(self._window), _LARGEST_WINDOW) * goes_on
            self._start, self._window = (
                start,
                self._blob.read(start, max(stop, start + max(ahead, _FIRST_WINDOW))),
            )
            data += self._window[: stop - start]
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)


@dataclass(eq=False)
class _Held:
    data: bytes
    stamp: Stamp | None


_HELD: dict[Hashable, weakref.ref[_Held]] = {}


def hold(key: Hashable, data: bytes, stamp: Stamp | None = None) -> object:
    """Have `held(key)` give `data`, for as long as the result is kept."""
    if (found := held(key)) is None:
        # No Python code runs in this callback, where a Ctrl-C would be swallowed.
        _HELD[key] = weakref.ref(found := _Held(data, stamp), partial(_HELD.pop, key))
    return found


def held(key: Hashable) -> _Held | None:
    reference = _HELD.get(key)
    return None if reference is None else reference()


def fixed_stamp(size: int, version: str) -> Stamp:
    """The stamp of bytes whose change is refused. Being negative, the version is never taken for a recent time."""
    return size, -1 - xxh3_64_intdigest(version.encode()), 0


def version_of(stamp: Stamp) -> str:
    """The part of a stamp that the machines which share a folder agree on: the inode may differ."""
    return f"{stamp[0]} {stamp[1]} {stamp[2]}" if stamp else ""


_SECOND = 10**9
# A file's times come from a clock that moves in steps: up to 16 ms, or two seconds where they are whole.
_FINE_STEP = 20 * 10**6
_COARSE_STEP = 2 * _SECOND


def may_have_changed(stamp: Stamp, since_ns: int) -> bool:
    return bool(stamp) and max(stamp[1], stamp[2]) > since_ns - _COARSE_STEP


def wait_until_settled(stamp: Stamp) -> None:
    """A file that was written within this step of the clock could be written again and keep its stamp."""
    if not stamp:
        return
    written = max(stamp[1], stamp[2])
    step = _FINE_STEP if written % _SECOND else _COARSE_STEP
    if 0 <= (age := time.time_ns() - written) < step:
        time.sleep((step - age) / _SECOND)
