"""`Blob`: bytes somewhere. Decoders, caches and the search for copies know nothing else of files.

A column keeps its plain paths or bytes, and calls `as_blob` for the one that it is about to read. A blob is
small, quick to make, and touches nothing until it is asked.
"""

# A Path costs more than these calls do.
# ruff: noqa: PTH112, PTH116, PTH123

import io
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import BinaryIO, TypeAlias

from xxhash import xxh3_128_hexdigest

from blocks.core.locales import locale_hint

Stamp: TypeAlias = tuple[int, ...]
"""What changes when a blob's bytes do. It is empty for bytes that cannot change.

A file's is its length, modification time, change time and inode.
"""

_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)


class Blob(ABC):
    __slots__ = ()

    name: str
    """How a message names it. Bytes in memory have no name."""

    @property
    @abstractmethod
    def key(self) -> str:
        """What a cache that lasts across runs knows it by."""

    @abstractmethod
    def stamp(self) -> Stamp | None:
        """Its stamp at this moment, or `None` if it is not there."""

    @abstractmethod
    def identity(self) -> tuple[Hashable, int | None] | None:
        """What all its names have in common, and its size unless it is a thing like a folder. `None` if absent."""

    @abstractmethod
    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        """The bytes from `start` to `stop`, or to the end if that comes first. Raises `OSError`."""

    def open(self) -> BinaryIO:
        """A stream that can seek, for a library that reads only the parts that it needs."""
        return io.BytesIO(self.read())

    def explain(self, error: Exception, noun: str) -> str | None:
        """Why it could not be read, as the words that follow its name; `None` if its bytes are at fault.

        `noun` is what it should hold, such as "image".
        """
        return None


class FileBlob(Blob):
    """A local file, whose path is its `name`."""

    __slots__ = ("name",)

    def __init__(self, path: str) -> None:
        self.name = path

    @property
    def key(self) -> str:
        return self.name

    def stamp(self) -> Stamp | None:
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
        # A stated buffer saves asking whether the file is a terminal.
        return open(self.name, "rb", buffering=8192)

    def explain(self, error: Exception, noun: str) -> str | None:
        if "://" in self.name:
            return f"is a URL. Download the {noun}s first, and pass their paths."
        if hint := locale_hint(self.name):
            return f"cannot be opened. {hint}"
        if isinstance(error, FileNotFoundError):
            return "does not exist."
        if os.path.isdir(self.name):
            return f"is a folder, not {'an' if noun[0] in 'aeiou' else 'a'} {noun} file."
        if isinstance(error, OSError) and error.strerror:
            return f"cannot be read: {error.strerror}."
        return None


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


def as_blob(value: str | bytes | os.PathLike[str]) -> Blob:
    """The blob that a path or some bytes stand for."""
    if isinstance(value, str):
        return FileBlob(value)
    return MemoryBlob(value) if isinstance(value, bytes) else FileBlob(os.fsdecode(value))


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
