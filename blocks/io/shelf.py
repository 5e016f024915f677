"""The user's cache folder: bytes kept by key, and the room that is left for them."""

# A Path costs more than these calls do.
# ruff: noqa: PTH123

import errno
import io
import os
import shutil
import threading
import uuid
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, cast

from xxhash import xxh3_64_digest, xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.errors import DataError, warn
from blocks.core.types import FilePath

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

VERSION_FOLDER = "v1"
PAGE = 4096
# Checkpoints and logs need the disk too.
_SHARE_LEFT_FREE, _MOST_LEFT_FREE = 0.05, 5 * 10**9
_CHECKSUM_BYTES = 8

CURRENT: ContextVar["Shelf | None"] = ContextVar("shelf", default=None)


def current_shelf() -> "Shelf | None":
    """That of the loaders which are being built, if they have a cache folder."""
    return CURRENT.get()


def shelf_in(folder: FilePath, limit: int | None = None) -> "Shelf":
    """The current shelf if it is this one, so that all who fill a folder keep to one limit."""
    shelf, current = Shelf(folder, limit), current_shelf()
    return current if current and current.folder == shelf.folder and limit in (None, current.limit) else shelf


class Shelf:
    """Any number of processes may read and fill one folder at once. What comes first is kept, until it is full."""

    def __init__(self, folder: FilePath, limit: int | None = None) -> None:
        self._given = os.fspath(folder)
        self.folder, self.limit = str(Path(folder).expanduser().absolute()), limit
        self.is_used = False
        # The users of one folder share a writer, and so one warning.
        self._writer = _WRITERS.setdefault(self.folder, Writer(self.folder))
        self._ledger = Path(self.folder, VERSION_FOLDER, "ledger")
        """With a limit, each process appends one byte to this for each page that it is about to write."""
        self._surveyed: tuple[int, int] | None = None
        """The pages that the folder held, and the length of the ledger at that time."""

    def prepare(self) -> None:
        """Make the folder, or refuse it."""
        try:
            self._ledger.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if not Path(self.folder).is_dir():
                raise DataError(
                    f"cache={self._given!r} cannot be made a folder: {error.strerror}. Name a folder "
                    'that you may write to, or pass cache="auto" to cache in memory.'
                ) from error
        if not self.is_used:
            self._writer.works, self._writer.has_warned = True, False
        self.is_used = True

    def get(self, key: str) -> bytes | None:
        """What was put under `key`, unless it is missing or damaged."""
        if not self.is_used:
            self.prepare()
        try:
            with open(self.path(key, ".bytes"), "rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        return data if checksum == _checksum(key, data) else None

    def put(self, key: str, data: bytes) -> None:
        self.write(self.path(key, ".bytes"), [_checksum(key, data), data])

    def file(self, key: str, write: Callable[[BinaryIO], object]) -> Path:
        """The file of `key`, which `write` fills if it is not there yet. Raises `OSError` if there is no room."""
        from filelock import FileLock

        self.prepare()
        file = Path(self.path(key, ".file"))
        if not file.exists():
            file.parent.mkdir(exist_ok=True)
            # Ranks that share the folder wait for the first.
            with FileLock(f"{file}.lock"):
                if not file.exists():
                    with replacing(str(file)) as opened:
                        write(cast(BinaryIO, _Counted(opened, self)))
        return file

    def path(self, key: str, suffix: str) -> str:
        digest = xxh3_128_hexdigest(key.encode(errors="surrogatepass"))
        return f"{self.folder}/{VERSION_FOLDER}/{digest[:2]}/{digest[2:]}{suffix}"

    def write(self, file: str, pieces: list[bytes]) -> None:
        """Write an entry, if there is room."""
        with self._writer.attempt():
            # To delete a folder that has filled the disk makes room.
            if self._writer.works or not self._ledger.parent.exists():
                if self.take(sum(map(len, pieces))):
                    Path(file).parent.mkdir(exist_ok=True)
                    with replacing(file) as opened:
                        opened.writelines(pieces)
                self._writer.works = True

    def has_room(self, count: int) -> bool:
        try:
            return self.take(count, claim=False)
        except OSError:
            return False

    def take(self, count: int, *, claim: bool = True) -> bool:
        """Claim `count` bytes, if the limit allows it. Raises `OSError` if the disk does not."""
        if not self._ledger.parent.exists():
            self._ledger.parent.mkdir(parents=True, exist_ok=True)
            self._surveyed = None
        disk = shutil.disk_usage(self.folder)
        spare = min(disk.total * _SHARE_LEFT_FREE, _MOST_LEFT_FREE) if self.limit is None else 0
        if disk.total and disk.free - count < spare:
            raise OSError(errno.ENOSPC, "Its disk is nearly full")
        if self.limit is None:
            return True
        pages = -(-count // PAGE)
        with self._ledger.open("ab", buffering=0) as ledger:
            if self._surveyed is None or ledger.tell() < self._surveyed[1]:
                self._surveyed = _pages_in(self._ledger.parent), ledger.tell()
            end = self.limit // PAGE - self._surveyed[0] + self._surveyed[1]
            if ledger.tell() + pages > end:
                return False
            # Another process may have claimed the same room meanwhile.
            ledger.write(bytes(pages * claim))
            return ledger.tell() <= end


class _Counted(io.RawIOBase):
    """A file that claims room before each write."""

    def __init__(self, file: BinaryIO, shelf: Shelf) -> None:
        self._file, self._shelf, self._claimed = file, shelf, 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._file.tell()

    def write(self, data: "ReadableBuffer", /) -> int:
        if (lacking := self.tell() + memoryview(data).nbytes - self._claimed) > 0:
            if not self._shelf.take(lacking):
                raise OSError(errno.ENOSPC, f"It does not fit within cache_size={self._shelf.limit:_}")
            self._claimed += -(-lacking // PAGE) * PAGE
        return self._file.write(data)


def _pages_in(folder: Path) -> int:
    pages = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                pages += max(1, -(-os.stat(f"{parent}/{name}").st_size // PAGE))  # noqa: PTH116
    return pages


def _checksum(key: str, data: bytes) -> bytes:
    return xxh3_64_digest(data, seed=xxh3_64_intdigest(key.encode(errors="surrogatepass")))


@contextmanager
def replacing(file: str) -> Iterator[BinaryIO]:
    """Write under a name of its own and then rename, so that no reader sees half. Raises `OSError`."""
    partial = Path(f"{file}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as opened:
            yield opened
        # Windows refuses to replace a file that another process is reading, which has the entry already.
        with suppress(*([PermissionError] if os.name == "nt" else [])):
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


class Writer:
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
                f"The cache in {self.folder} takes no more: {error.strerror}. Batches stay correct, but what "
                "it lacks is read and decoded each time. Make room, or pass another `cache`."
            )


_WRITERS: weakref.WeakValueDictionary[str, Writer] = weakref.WeakValueDictionary()
_GIVING_UP = threading.Lock()
