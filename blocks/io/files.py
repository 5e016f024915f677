"""Lists the files of a folder, and says what is there instead of one that is not."""

# os.path answers "no" for names that are too long or links that loop, where pathlib raises.
# ruff: noqa: PTH110, PTH111, PTH112, PTH122

import glob
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice, product, takewhile
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from blocks.core.checks import bad_value, did_you_mean, require_flag, require_text
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.locales import locale_hint
from blocks.core.strict import strict
from blocks.core.tags import saved_as
from blocks.core.threads import sweep
from blocks.core.types import FilePath, L, as_l, one_or_many
from blocks.io.archives import is_junk
from blocks.io.blob import READS_IN_FLIGHT
from blocks.io.places import Place, as_path, exists, is_file, is_folder, storage
from blocks.io.storage import ARCHIVE

# HEIC and DICOM need a further package. They are listed so that such files are refused by name, not lost in silence.
IMAGE_EXTENSIONS = (
    *(".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif", ".heic", ".heif"),
    *(".jpe", ".jfif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm", ".tga", ".dcm", ".dicom"),
)
AUDIO_EXTENSIONS = (
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".webm", ".weba", ".mka"),
    *(".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".w64", ".wma", ".amr", ".m4b", ".3ga", ".wv", ".ac3"),
)
VIDEO_EXTENSIONS = (
    *(".mp4", ".m4v", ".mov", ".webm", ".mkv", ".avi", ".flv", ".3gp"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".wmv", ".ogv", ".ts", ".mxf", ".3g2"),
)
_WILD, _BRACES = re.compile(r"[*?[]"), re.compile(r"{.*}")
_SPLIT = re.compile("train(ing)?|val(id(ation)?)?|test(ing)?", re.IGNORECASE)
_MOST_NAMES = 1_000_000
_NAME = attrgetter("name")


@saved_as("get_files")
@strict
def get_files(
    path: FilePath,
    extensions: str | Collection[str] | None = None,
    recurse: bool = True,
    folders: FilePath | Collection[FilePath] | None = None,
    followlinks: bool = True,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> "L[Path]":
    """The files in `path`, as a fastcore `L`, in the same order on every system: by code point, folder by folder.

    Names that start with `.` or `~$` are passed over, as are `__MACOSX`, `__pycache__`, `@eaDir`, `$RECYCLE.BIN`,
    `System Volume Information`, `Thumbs.db` and `desktop.ini`. A file that links reach in two ways is listed
    twice, and a broken link is reported when it is opened.

    Args:
        path: A folder, an archive, a folder in one, or a URL. One that is not there is refused.
        extensions: The endings to keep, in any letter case. Without them, every file is listed.
        recurse: Whether to list sub-folders too.
        folders: The only sub-folders of `path` to list, where "." means the files directly in it. A name that
            is not there is refused.
        followlinks: Whether to follow links to folders. One that leads back to a folder above it never is.
        storage_options: The endpoint and keys for a URL.
    """
    if storage_options is not None:
        with storage(storage_options):
            return get_files(path, extensions, recurse, folders, followlinks)
    root = require_folder("path", path)
    endings = tuple(
        f".{require_text('extensions', each).lstrip('*.').lower()}" for each in _several(extensions)
    )
    require_flag("followlinks", followlinks)
    starts = [(root, require_flag("recurse", recurse))]
    if names := _several(folders):
        starts = [(folder, recurse and folder != root) for folder in _named_folders(root, names)]
    files: list[Path] = []
    for folder, deep in starts:
        files += _walk(folder, endings, deep, followlinks, (folder.resolve(),))
    return as_l(files)


@saved_as("get_image_files")
@strict
def get_image_files(
    path: FilePath,
    recurse: bool = True,
    folders: FilePath | Collection[FilePath] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> "L[Path]":
    """The image files in `path`, sorted; see `get_files`.

    These are JPEG, PNG, WebP, TIFF, BMP, GIF, AVIF, HEIC, JPEG 2000, PNM, TGA and DICOM files. HEIC needs a
    plug-in for Pillow, and DICOM needs the `medical` extra.
    """
    return get_files(path, IMAGE_EXTENSIONS, recurse, folders, storage_options=storage_options)


@saved_as("get_audio_files")
@strict
def get_audio_files(
    path: FilePath,
    recurse: bool = True,
    folders: FilePath | Collection[FilePath] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> "L[Path]":
    """The audio files in `path`, sorted; see `get_files`."""
    return get_files(path, AUDIO_EXTENSIONS, recurse, folders, storage_options=storage_options)


@saved_as("get_video_files")
@strict
def get_video_files(
    path: FilePath,
    recurse: bool = True,
    folders: FilePath | Collection[FilePath] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> "L[Path]":
    """The video files in `path`, sorted; see `get_files`."""
    return get_files(path, VIDEO_EXTENSIONS, recurse, folders, storage_options=storage_options)


@saved_as("get_text_files")
@strict
def get_text_files(
    path: FilePath,
    recurse: bool = True,
    folders: FilePath | Collection[FilePath] | None = None,
    *,
    storage_options: Mapping[str, object] | None = None,
) -> "L[Path]":
    """The `.txt` files in `path`, sorted; see `get_files`."""
    return get_files(path, ".txt", recurse, folders, storage_options=storage_options)


def require_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise bad_value(name, value, "a path")
    if isinstance(value, str) and value.startswith("file://"):
        from urllib.request import url2pathname

        value = url2pathname(value.removeprefix("file://"))
    return as_path(value if isinstance(value, Place) else os.path.expanduser(value), is_argument=True)


def require_folder(name: str, value: object) -> Path:
    """A folder that exists; otherwise the error says what is there instead."""
    folder = require_path(name, value)
    if is_folder(folder):
        return as_folder(folder)
    if _is_on_web(folder):
        raise DataError(
            f"A web server does not list its folders, so `{name}` cannot be {excerpt(folder)}. Give the URL of a "
            "zip or tar file, or a table of the files' URLs."
        )
    if is_file(folder):
        raise DataError(
            f"`{name}` must be a folder, but {excerpt(folder)} is a file. An archive counts as one if its name ends "
            "in .zip, .tar, .tar.gz, .tgz, .tar.bz2, .tar.xz or .tar.zst."
        )
    raise DataError(f"The folder {excerpt(folder)} does not exist. {what_is_instead(folder)}".rstrip())


def as_folder(path: Path) -> Path:
    """`path`; or for an archive of one folder, such as `pets.zip` of `pets`, that folder. A split is not entered."""
    wrappers = path.wrappers() if isinstance(path, Place) and ARCHIVE.search(path.name) else []
    return [path, *takewhile(lambda each: not _SPLIT.fullmatch(each.name), wrappers)][-1]


def expand(pattern: FilePath) -> list[Path]:
    """What a path or a URL names, sorted. It may hold `*`, `**`, `?`, `[0-9]`, `{a,b}` and `{000..099}`."""
    from braceexpand import braceexpand

    path = require_path("source", pattern)
    texts = list(
        islice(
            braceexpand(str(path), escape=False) if _BRACES.search(str(path)) else [str(path)],
            _MOST_NAMES + 1,
        )
    )
    if len(texts) > _MOST_NAMES:
        raise DataError(f"{excerpt(path)} names more files than the limit of {_MOST_NAMES:,}. Use a `*`.")
    patterns = list(map(type(path), texts))
    matches: list[list[Path]] = [[] for _ in patterns]

    def look(place: int) -> None:
        matches[place] = _matches(patterns[place])

    sweep(look, len(patterns), workers=1, most=READS_IN_FLIGHT, label="Finding files", unit="file")
    if all(matches):
        return sorted(set(chain(*matches)), key=lambda each: each.parts)
    # A name may hold brackets of its own.
    if exists(path):
        return [path]
    path = patterns[matches.index([])]
    start = next(each for each in (path, *path.parents) if not _WILD.search(str(each)))
    if start != path and _is_on_web(start):
        raise DataError(
            f"A web server does not list its folders. For {excerpt(path)}, write a range such as {{000..099}}."
        )
    if start == path or not is_folder(start):
        raise DataError(f"{excerpt(path)} does not exist. {what_is_instead(start)}".rstrip())
    raise DataError(f"No file matches {excerpt(path)}. {what_is_in(start)}")


def _is_on_web(path: Path) -> bool:
    """Whether it is a web server's own, and not in an archive there."""
    return str(path).startswith(("http://", "https://")) and not ARCHIVE.search(str(path))


def _matches(pattern: Path) -> list[Path]:
    if not _WILD.search(str(pattern)) or (not isinstance(pattern, Place) and os.path.exists(pattern)):
        return [as_path(pattern)] if exists(pattern) else []
    start = next(each for each in pattern.parents if not _WILD.search(str(each)))
    depth = len(start.parts)
    if isinstance(start := as_path(start), Place):
        found: Iterable[Path] = start.glob("/".join(pattern.parts[depth:]))
    else:
        found = map(as_path, glob.glob(str(pattern), recursive=True))  # noqa: PTH207  It follows links.
    return [each for each in found if not any(map(is_junk, each.parts[depth:])) and is_file(each)]


def what_is_instead(path: Path) -> str:
    """What the nearest folder above a missing path holds, and the name in it that may be meant."""
    if hint := locale_hint(path):
        return hint
    above = nearest_folder(path := as_path(path))
    if not is_folder(above):
        return ""
    absent = path.absolute().relative_to(above.absolute()).parts[0]
    try:
        return f"{what_is_in(above)} {did_you_mean(absent, [each.name for each in _entries(above)])}".rstrip()
    except DataError as unlisted:
        return str(unlisted)


def what_is_in(folder: Path) -> str:
    """A sentence on what a folder holds, for when it is not what was expected."""
    entries = _entries(folder)
    names = [f"{entry.name}/" for entry in entries if _is_folder(entry)]
    files = [entry.name for entry in entries if not _is_folder(entry)]
    parts = [f"{counted(len(names), 'folder')} ({listing(names)})"] if names else []
    if files:
        parts.append(f"{counted(len(files), 'file')} ({listing(files, 5)})")
    return f"{excerpt(folder.absolute())} {'holds ' + ' and '.join(parts) if parts else 'is empty'}."


def sub_folders(folder: Path, *, deep: bool = False) -> list[Path]:
    """The folders directly in `folder`, sorted, without junk and without links that lead back up.

    `deep` says that they will all be walked, which a bucket does best in one listing.
    """
    trail = (folder.resolve(),)
    found = [folder / entry.name for entry in _entries(folder, deep) if _is_folder(entry)]
    return [each for each in found if not _leads_back(each.resolve(), trail)]


def nearest_folder(path: Path) -> Path:
    """The deepest folder above `path` that exists."""
    return next(map(as_path, filter(is_folder, path.parents)), path if isinstance(path, Place) else Path())


def _several(value: object) -> Collection[object]:
    return value if isinstance(value, set | frozenset) else one_or_many(value)


def _named_folders(root: Path, names: Collection[object]) -> list[Path]:
    by_folded = {folder.name.casefold(): folder for folder in sub_folders(root)}
    found, absent = set(), []
    for name in names:
        folder = root / require_path("folders", name)
        if folder.is_dir() or (folder := by_folded.get(str(name).casefold(), folder)).is_dir():
            found.add(folder)
        else:
            absent.append(name)
    if absent:
        raise DataError(
            f"`folders` names {listing(absent)}, but {what_is_in(root)} Correct or drop that name."
        )
    return sorted(found, key=lambda folder: folder.parts)


def _walk(
    folder: Path, endings: tuple[str, ...], deep: bool, followlinks: bool, trail: tuple[Path, ...]
) -> Iterator[Path]:
    """`trail` holds the real place of each folder on the way here."""
    child = _child_maker(folder)
    for entry in _entries(folder, deep):
        # A broken link stays listed, so that whoever opens it reports it.
        if _is_file_or_broken_link(entry):
            if not endings or entry.name.lower().endswith(endings):
                yield child(entry.name)
        elif deep and _is_folder(entry) and (followlinks or not entry.is_symlink()):
            real = (folder / entry.name).resolve()
            if not _leads_back(real, trail):
                yield from _walk(folder / entry.name, endings, deep, followlinks, (*trail, real))


def _child_maker(folder: Path) -> Callable[[str], Path]:
    """`folder / name` for names from a listing, without the parsing that takes most of the time before 3.12."""
    if sys.version_info >= (3, 12) or isinstance(folder, Place):
        return folder.joinpath
    return getattr(folder, "_make_child_relpath", folder.joinpath)


def _leads_back(real: Path, trail: tuple[Path, ...]) -> bool:
    return any(visited.is_relative_to(real) for visited in trail)


class _Child(NamedTuple):
    """What `os.scandir` would give, in an archive or a bucket."""

    name: str
    is_folder: bool

    def is_dir(self) -> bool:
        return self.is_folder

    def is_file(self) -> bool:
        return not self.is_folder

    def is_symlink(self) -> bool:
        return False


def _is_folder(entry: os.DirEntry[str] | _Child) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() and not isinstance(entry, _Child) else entry.is_dir()


def _is_file_or_broken_link(entry: os.DirEntry[str] | _Child) -> bool:
    return not _is_folder(entry) if entry.is_symlink() else entry.is_file()


def _entries(folder: Path, deep: bool = False) -> list[os.DirEntry[str] | _Child]:
    """`deep` says that the folders beneath it are listed next."""
    entries: list[os.DirEntry[str] | _Child]
    try:
        if isinstance(folder, Place):
            entries = [_Child(*each) for each in folder.children(deep=deep).items() if not is_junk(each[0])]
        else:
            with os.scandir(folder) as scan:
                entries = [entry for entry in scan if not is_junk(entry.name)]
    except OSError as error:
        raise DataError(f"The folder {excerpt(folder)} cannot be listed: {error.strerror}.") from error
    entries.sort(key=_NAME)
    if not all(map(str.isascii, map(_NAME, entries))):
        # macOS stores accents apart from their letters, which would sort them differently.
        entries.sort(key=lambda entry: unicodedata.normalize("NFC", entry.name))
    return entries


_FOLDERS_SEARCHED = 50


def missing_file_hint(paths: Iterable[FilePath]) -> str:
    """A sentence that names the `folder=` or `suff=` which would find these absent files, or ""."""
    absent = list(paths)
    sample = dict.fromkeys(absent[:1] + absent[len(absent) // 2 :][:1] + absent[-1:])
    found = [each for path in sample if (each := _look_for(as_path(path)))]
    if not found:
        return ""
    file, advice = found[0]
    if len({advice for _, advice in found}) > 1:
        advice = (
            "no one folder= or suff= finds them all, so write each name with its sub-folder and extension"
        )
    return f"{excerpt(file)} does exist: {advice}."


def _look_for(path: Path) -> tuple[Path, str] | None:
    """The file that was probably meant, and the change that would name it."""
    if isinstance(path, Place) and path.is_url:
        # Each guess would be a request.
        return None
    base = nearest_folder(path)
    tail = path.relative_to(base) if path.is_relative_to(base) else Path(path.name)
    try:
        near = list(islice(_folders_near(base), _FOLDERS_SEARCHED))
    except DataError:
        return None
    places = product(dict.fromkeys([tail.parent, Path()]), near)
    for (above, folder), (name, change) in product(places, _spellings(path.name).items()):
        if not is_file(found := folder / above / name):
            continue
        move = ""
        if folder != base:
            move = f'pass folder="{folder.relative_to(base).as_posix()}" (or add it to your folder= or pref=)'
        elif above != tail.parent:
            move = f"leave {excerpt(tail.parent)} out of the names or of folder="
        advice = " and ".join(filter(None, [move, change]))
        return (found, advice) if advice else None
    return None


def _spellings(name: str) -> dict[str, str]:
    """Names that a listed file may really have, and the change that would give each."""
    stem, ending = os.path.splitext(name)
    endings = [*IMAGE_EXTENSIONS, *(each.upper() for each in IMAGE_EXTENSIONS[:3]), ".npy", ".txt"]
    endings += [*AUDIO_EXTENSIONS[:7], *VIDEO_EXTENSIONS[:6], ".WAV", ".MP4", ".MOV"]
    spellings = {name: ""} | {name + each: f'pass suff="{each}"' for each in endings}
    if ending:
        spellings |= {
            stem + each: f'write "{each}" for "{ending}" in the names or in suff='
            for each in endings
            if each != ending
        }
        spellings[stem] = "leave out suff="
    if stem.isdecimal():
        zeros = "read the column with dtype=str, which keeps its leading zeros"
        spellings |= {stem.zfill(width) + ending: zeros for width in range(len(stem) + 1, 13)}
    return spellings


def _folders_near(base: Path) -> Iterator[Path]:
    yield base
    yield from (children := sub_folders(base))
    for child in children:
        yield from sub_folders(child)
