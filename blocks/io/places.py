"""A file or folder anywhere is a `Path`. In an archive or on a server it is a `Place`, which has its storage.

`Path(place)`, `str(place)` and the functions of `os.path` lose that. Use `as_path`, `is_file` and the like.
"""

# These take any text, and cost less than a Path.
# ruff: noqa: PTH100, PTH109, PTH112, PTH113, PTH118

import errno
import io
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, ClassVar, Self, TypeGuard

from blocks.core.types import FilePath
from blocks.io.blob import AbsentBlob, Blob, FileBlob, MemoryBlob, Missing, missing
from blocks.io.storage import ARCHIVE, URL, BadUrl, Storage, current_storage, storage
from blocks.io.trees import ArchiveTree

__all__ = [
    "Place",
    "absolute",
    "anchored",
    "as_blob",
    "as_path",
    "exists",
    "file_in",
    "hint_for",
    "is_file",
    "is_folder",
    "is_url_text",
    "local_folder",
    "named_blob",
    "on_disk",
    "storage",
]

if TYPE_CHECKING:
    _LocalPath = Path
else:
    _LocalPath = type(Path())


class Place(_LocalPath):
    """It can be read, and not written. An archive is both a file and the folder of its members.

    Each storage has a subclass of its own, since every version of pathlib hands a path's class on to those that
    are made from it, and nothing else.
    """

    __slots__ = ()
    storage: ClassVar[Storage]

    def __str__(self) -> str:
        text = super().__str__()
        return (
            f"{found[0][:-1]}//{text[found.end() :].replace(os.sep, '/')}"
            if (found := _TOP.match(text))
            else text
        )

    def __reduce__(self) -> tuple[object, ...]:
        return _place, (self.storage, str(self))

    def __rtruediv__(self, key: FilePath) -> Self:
        return self if self.is_url else type(self)(key, self)

    @property
    def is_url(self) -> bool:
        return bool(_TOP.match(super().__str__()))

    @property
    def parent(self) -> Self:
        return self if self.is_url and len(self.parts) == 2 else super().parent

    @property
    def parents(self) -> tuple[Self, ...]:
        return tuple(super().parents)[: -2 if self.is_url else None]

    def is_absolute(self) -> bool:
        return self.is_url or super().is_absolute()

    def absolute(self) -> Self:
        return self if self.is_url else type(self)(Path(self).absolute())

    def resolve(self, strict: bool = False) -> Self:
        """In an archive, it is also spelt as the archive spells it."""
        whole = type(self)(os.path.normpath(self.absolute()))
        tree, path = (
            self.storage.locate(text, opens_last=False) if ARCHIVE.search(text := str(whole)) else (None, "")
        )
        if not isinstance(tree, ArchiveTree) or text.endswith(f"/{path}"):
            return whole
        return next(each for each in whole.parents if ARCHIVE.search(each.name) and each.is_file()) / path

    def wrappers(self) -> list[Self]:
        """If it is an archive, the folders that hold all its data, from the outside in."""
        tree, path = self.storage.locate(str(self), opens_last=True)
        return [self / each for each in tree.wrappers] if isinstance(tree, ArchiveTree) and not path else []

    def is_symlink(self) -> bool:
        return False

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        tree, path = self.storage.locate(str(self), opens_last=True)
        return os.path.isdir(path) if tree is None else tree.is_folder(path)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        tree, path = self.storage.locate(str(self), opens_last=False)
        return os.path.isfile(path) if tree is None else tree.is_file(path)

    def exists(self, *, follow_symlinks: bool = True) -> bool:
        return self.is_file() or self.is_dir()

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        """Its kind and its size."""
        if not self.exists():
            raise missing(str(self))
        kind, size = (stat.S_IFREG, as_blob(self).size()) if self.is_file() else (stat.S_IFDIR, 0)
        return os.stat_result((kind | 0o444, 0, 0, 1, 0, 0, size, 0, 0, 0))

    def children(self, *, deep: bool = False) -> Mapping[str, bool]:
        """Whether each name in it is a folder. With `deep`, all that is beneath it is listed in one go."""
        tree, path = self.storage.locate(str(self), opens_last=True)
        if tree is None:
            return {each.name: each.is_dir() for each in Path(path).iterdir()}
        if (found := tree.children(path, deep=deep)) is None:
            raise missing(str(self))
        return found

    def iterdir(self) -> Iterator[Self]:  # type: ignore[override]
        return (self / name for name in sorted(self.children()))

    def glob(self, pattern: str) -> Iterator[Self]:  # type: ignore[override]
        return self._matches(PurePath(pattern).parts) if self.is_dir() else iter(())

    def rglob(self, pattern: str) -> Iterator[Self]:  # type: ignore[override]
        return self.glob(f"**/{pattern}")

    def _matches(self, patterns: tuple[str, ...]) -> Iterator[Self]:
        first, rest = patterns[0], patterns[1:]
        children = sorted(self.children(deep=first == "**").items())
        if first == "**":
            yield from self._matches(rest or ("*",))
        for name, is_folder in children:
            if first == "**" and is_folder:
                yield from (self / name)._matches(patterns)
            elif first != "**" and fnmatchcase(name, first):
                yield from [self / name] if not rest else (self / name)._matches(rest) if is_folder else ()

    def read_bytes(self) -> bytes:
        return as_blob(self).read()

    def open(  # type: ignore[override]
        self,
        mode: str = "r",
        buffering: int = -1,
        encoding: str | None = None,
        errors: str | None = None,
        newline: str | None = None,
    ) -> IO[Any]:
        if set(mode) - set("rbt"):
            raise self._read_only()
        blob = as_blob(self)
        blob.size()
        file: Any = blob.open()
        file = io.BufferedReader(file) if isinstance(file, io.RawIOBase) else file
        return file if "b" in mode else io.TextIOWrapper(file, encoding, errors, newline)

    def mkdir(self, mode: int = 0o777, parents: bool = False, exist_ok: bool = False) -> None:
        raise self._read_only()

    def _read_only(self) -> OSError:
        return OSError(errno.EROFS, "Archives and servers are only read", str(self))


_TOP = re.compile(r"(?:s3|gs|az|hf|https?):[/\\]")


def _place(owner: Storage, text: str) -> Place:
    if owner.place_class is None:
        owner.place_class = type("Place", (Place,), {"__slots__": (), "storage": owner})
    place: Place = owner.place_class(text)
    return place


def _may_be_elsewhere(text: str) -> bool:
    return bool(ARCHIVE.search(text) or (":" in text and URL.match(text)))


def as_path(value: FilePath, *, is_argument: bool = False) -> Path:
    """`Path(value)`, or a `Place` for a URL, an archive or what is in one.

    `is_argument` says that the user named it, and no cell, so that its server may be sent `storage_options`.
    """
    text = os.fspath(value)
    if URL.match(text):
        if isinstance(value, Place):
            return value
        return _place(owner := current_storage(), owner.plain(text, is_argument=is_argument))
    if any(os.path.isfile(text[: found.end()]) for found in ARCHIVE.finditer(text)):
        return value if isinstance(value, Place) else _place(current_storage(), text)
    return Path(text)


def absolute(path: Path) -> Path:
    """`path` without `..`. Links are not followed, because the names along the way say what a file is."""
    path = as_path(path) if _may_be_elsewhere(str(path)) else path
    return as_path(path.resolve()) if isinstance(path, Place) else Path(os.path.abspath(path))


def is_file(value: FilePath) -> bool:
    return _ask(value, Place.is_file, os.path.isfile)


def is_folder(value: FilePath) -> bool:
    return _ask(value, Place.is_dir, os.path.isdir)


def exists(value: FilePath) -> bool:
    return _ask(value, Place.exists, os.path.exists)


def _ask(value: FilePath, of_place: Callable[[Place], bool], of_local: Callable[[str], bool]) -> bool:
    text = os.fspath(value)
    try:
        path = as_path(value) if _may_be_elsewhere(text) else None
        return of_place(path) if isinstance(path, Place) else of_local(text)
    except BadUrl:
        return False


def local_folder(value: FilePath) -> Path:
    """Where to write what belongs to a data set: in its folder, beside its archive, or else here."""
    path = as_path(value)
    if not isinstance(path, Place):
        return path
    return Path() if path.is_url else Path(next(filter(os.path.isdir, path.parents)))


def as_blob(value: "str | bytes | os.PathLike[str] | Blob") -> Blob:
    """The blob that a path, a URL or some bytes stand for."""
    if type(value) is _LocalPath:
        value = str(value)
    if isinstance(value, str):
        return current_storage().blob(value) if _may_be_elsewhere(value) else FileBlob(value)
    if isinstance(value, Blob):
        return value
    if isinstance(value, Place):
        return value.storage.blob(str(value))
    return MemoryBlob(value) if isinstance(value, bytes) else as_blob(os.fsdecode(value))


def file_in(value: object) -> object:
    """The bytes or the path in the record that Hugging Face's tables hold a file in; else `value`."""
    if isinstance(value, dict) and value.keys() == {"bytes", "path"}:
        return value["bytes"] or value["path"]
    return value


def is_url_text(value: object) -> TypeGuard[str]:
    return isinstance(value, str) and ":" in value and bool(URL.match(value))


def named_blob(value: str | os.PathLike[str]) -> Blob:
    """`as_blob`, for a value that the user's own code reads. There a URL may be mere text, so no server is asked."""
    return AbsentBlob(value) if is_url_text(value) else as_blob(value)


@contextmanager
def on_disk(value: object) -> Iterator[object]:
    """`value`, for a library that opens only local files. In place of any other file, a temporary copy."""
    blob = named_blob(value) if isinstance(value, str | os.PathLike) else None
    if blob is None or isinstance(blob, FileBlob) or is_url_text(value):
        yield value
        return
    with TemporaryDirectory(prefix="blocks-", ignore_cleanup_errors=True) as folder:
        (copy := Path(folder, f"copy{PurePath(blob.name).suffix}")).write_bytes(blob.read())
        yield str(copy)


def hint_for(error: Exception) -> str:
    """What to add where the user's code has taken a `Place` for a local file."""
    file = error.filename if isinstance(error, OSError) and not isinstance(error, Missing) else None
    if not isinstance(file, str | os.PathLike) or not _may_be_elsewhere(os.fspath(file)):
        return ""
    return ' Only the path itself can open a file in an archive or on a server: use its .open("rb") or .read_bytes().'


def anchored(values: Iterable[object]) -> list[object]:
    """A column's cells, in a form that names the same files wherever and whenever they are read.

    A local path becomes absolute text, and any other a `Blob`. What is no path stays as it is.
    """
    here, owner = os.getcwd(), current_storage()

    def anchor(value: object) -> object:
        if type(value) is _LocalPath and not _may_be_elsewhere(text := str(value)):
            return text if value.is_absolute() else os.path.join(here, text)
        if not isinstance(value, str | os.PathLike) or not (text := os.fsdecode(value)):
            return value
        if _may_be_elsewhere(text):
            blob = (owner.hosting(value.storage) if isinstance(value, Place) else owner).blob(text)
            if not isinstance(blob, FileBlob):
                return blob
        return text if isinstance(value, Path) and value.is_absolute() else os.path.join(here, text)

    return list(map(anchor, values))
