"""Local copies of what cannot be read at random: a compressed file, or one on a server that sends no ranges."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import BinaryIO, TypeVar

from blocks.core.errors import StorageError
from blocks.core.threads import Progress
from blocks.io.blob import Blob, FileBlob, Stamp, changed, fixed_stamp, version_of
from blocks.io.shelf import Shelf

Result = TypeVar("Result")


class CopyBlob(Blob):
    """`pieces(source)` as a file in the cache folder, or else in a temporary one that goes with the process.

    The file is made when it is first needed, and again if it is deleted.
    """

    __slots__ = ("_key", "_pieces", "_shelf", "_size", "_source", "_version", "name")

    def __init__(
        self, source: Blob, pieces: Callable[[], Iterable[bytes]], shelf: Shelf | None, kind: str
    ) -> None:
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
    def _entry(self) -> str:
        return f"{self._key}\n{self._version}"

    @property
    def _file(self) -> str:
        return self._shelf.path(self._entry, ".file")

    def _on_file(self, use: Callable[[FileBlob], Result]) -> Result:
        try:
            return use(FileBlob(self._file))
        except FileNotFoundError:
            self._make()
        return use(FileBlob(self._file))

    def _make(self) -> None:
        if version_of(self._source.stamp() or ()) != self._version:
            raise changed(self._source)
        if isinstance(self._shelf, _TemporaryShelf) and not Path(self._shelf.folder).exists():
            # It has been cleared away, or was another process's.
            self._shelf = _temporary_shelf()
            Path(self._shelf.folder).mkdir(mode=0o700, exist_ok=True)
        try:
            self._shelf.file(self._entry, self._write)
        except OSError as error:
            if error.filename == self.name:
                raise
            raise StorageError(
                f"{self.name} cannot be read in place, nor copied to {self._shelf.folder}: {error.strerror}. Pass "
                "a folder with more room as `cache`, or a larger `cache_size`."
            ) from error

    def _write(self, file: BinaryIO) -> None:
        progress = Progress(None, f"Copying {Path(self.name).name}", "MB")
        try:
            for piece in self._pieces():
                file.write(piece)
                progress.show(file.tell() // 10**6)
        finally:
            progress.close()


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
