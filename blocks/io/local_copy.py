"""Local copies of what cannot be read at random: a compressed file, or one on a server that sends no ranges."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar

from blocks.core.errors import StorageError
from blocks.core.threads import Progress
from blocks.io.blob import Blob, FileBlob, Stamp, changed, fixed_stamp, version_of
from blocks.io.shelf import Shelf, write_whole

Result = TypeVar("Result")


class CopyBlob(Blob):
    """`pieces(source)` as a file in the cache folder, or else in a temporary one that goes with the process.

    The file is made when it is first needed, and again if it is deleted.
    """

    __slots__ = ("_key", "_pieces", "_shelf", "_size", "_source", "_version", "name")

    def __init__(self, source: Blob, pieces: Callable[[], Iterable[bytes]], shelf: Shelf | None, kind: str) -> None:
        """`kind` tells the copies of one source apart."""
        self._source, self._pieces, self.name = source, pieces, source.name
        self._shelf = shelf or _temporary_shelf()
        self._version = version_of(source.stamp() or ())
        self._key = f"{kind} {source.key}"
        self._size: int | None = None

    @property
    def key(self) -> str:
        return self._key

    @property
    def local_path(self) -> str:
        self._on_file(lambda file: file.read(0, 1))
        return self._file

    @property
    def is_made(self) -> bool:
        return Path(self._file).exists()

    def stamp(self) -> Stamp:
        if self._size is None:
            self._size = self._on_file(FileBlob.size)
        return fixed_stamp(self._size, self._version)

    def read(self, start: int = 0, stop: int | None = None) -> bytes:
        return self._on_file(lambda file: file.read(start, stop))

    def open(self) -> BinaryIO:
        return self._on_file(FileBlob.open)

    @property
    def _file(self) -> str:
        return self._shelf.file(f"{self._key}\n{self._version}", ".copy")

    def _on_file(self, use: Callable[[FileBlob], Result]) -> Result:
        try:
            return use(FileBlob(self._file))
        except FileNotFoundError:
            self._make()
        return use(FileBlob(self._file))

    def _make(self) -> None:
        from filelock import FileLock

        if version_of(self._source.stamp() or ()) != self._version:
            raise changed(self._source)
        if isinstance(self._shelf, _TemporaryShelf) and not Path(self._shelf.folder).exists():
            # It has been cleared away, or was another process's.
            self._shelf = _temporary_shelf()
            Path(self._shelf.folder).mkdir(mode=0o700, exist_ok=True)
        self._shelf.prepare()
        try:
            Path(self._file).parent.mkdir(exist_ok=True)
            # Ranks that share the folder wait for the first.
            with FileLock(f"{self._file}.lock"):
                if not self.is_made:
                    write_whole(self._file, self._claimed_pieces())
        except OSError as error:
            if isinstance(error, FileNotFoundError) and self._source.stamp() is None:
                raise
            raise self._no_room(error.strerror or str(error)) from error

    def _claimed_pieces(self) -> Iterator[bytes]:
        progress, done = Progress(None, f"Copying {Path(self.name).name}", "MB"), 0
        try:
            for piece in self._pieces():
                if not self._shelf.take(len(piece)):
                    raise self._no_room(f"It does not fit within cache_size={self._shelf.limit:_}")
                progress.show((done := done + len(piece)) // 10**6)
                yield piece
        finally:
            progress.close()

    def _no_room(self, why: str) -> StorageError:
        return StorageError(
            f"{self.name} cannot be read in place, nor copied to {self._shelf.folder}: {why}. Pass a folder with "
            "more room as `cache`, or a larger `cache_size`."
        )


class _TemporaryShelf(Shelf):
    """A private folder."""


@cache
def _temporary_shelf() -> Shelf:
    folder = tempfile.mkdtemp(prefix="blocks-copies-")
    atexit.register(remove_folder, folder, os.getpid())
    return _TemporaryShelf(folder)


def remove_folder(folder: str, owner: int) -> None:
    # A forked worker inherits the finaliser that calls this.
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
