"""What a YOLO set says of itself: in a `data.yaml`, a Darknet `obj.data`, or just a list of classes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path, PureWindowsPath
from typing import Any

from blocks.core.errors import DataError, excerpt, listing
from blocks.sources.documents import Documents
from blocks.sources.files import get_files, what_is_in
from blocks.sources.layout import absolute, split_named

_YAML = (".yaml", ".yml")
_NO_VALUE = ("", "~", "null", "Null", "NULL", "None")
_MOST_DIGITS = 6


@dataclass(frozen=True)
class Config:
    file: Path
    roots: Sequence[Path]
    """The folders that its paths may start from."""
    names: Sequence[str]
    entries: dict[str, list[str]] = field(default_factory=dict)
    """For each split, its folders or lists of images as they are written."""
    pose_numbers: int = 0


def read_config(path: Path, documents: Documents) -> Config:
    file = _config_in(path, documents) if path.is_dir() else path
    folder = file.parent
    if file.suffix.lower() in _YAML:
        settings = documents.yaml(file)
    elif file.suffix.lower() == ".data":
        pairs = (line.partition("#")[0].partition("=") for line in documents.lines(file))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        return Config(file, [path if path.is_dir() else folder], _checked(_names_in(file, documents), file))
    if not isinstance(settings, dict):
        raise DataError(f"{file} is not a YOLO data file: it needs the keys `train`, `val` and `names`.")
    settings = {key.lower(): value for key, value in settings.items() if value not in _NO_VALUE}
    written = _texts(settings, "path", file)
    stated = [find(each, [folder, folder.parent]) for each in written]
    # Ultralytics also looks from the working directory, and in the folder that it downloads to.
    usual = [absolute(Path(start, each)) for each in written for start in (".", "datasets")]
    roots = list(
        dict.fromkeys([*filter(None, stated), folder, *filter(os.path.isdir, usual * (not any(stated)))])
    )
    entries = {
        split: _texts(settings, key, file)
        for key in settings
        if key.isalpha() and (split := split_named(key))
    }
    shape = [_whole(each, "kpt_shape", file) for each in _texts(settings, "kpt_shape", file)]
    names = _checked(_names(settings, file, roots, documents), file)
    return Config(file, roots, names, entries, shape[0] * shape[-1] if shape else 0)


def find(written: str, roots: Sequence[Path], least_parts: int = 1) -> Path | None:
    """What a path in a set's files stands for here.

    It counts as written wherever that exists. But exporters write `../train/images` for `train/images`,
    `data/` before every path, or the folders of another machine, so leading folders are then dropped until
    the rest exists. One that names a split is only dropped if the root itself is called so.
    """
    for candidate in _candidates(written, roots, least_parts):
        if os.path.exists(candidate := absolute(candidate)):  # noqa: PTH110
            return candidate
    return None


def _candidates(written: str, roots: Sequence[Path], least_parts: int) -> Iterator[Path]:
    yield from (root / written.replace("\\", "/") for root in roots)
    # Both kinds of slash separate in a Windows path, and its anchor is any drive, share or leading slash.
    path = PureWindowsPath(written)
    parts = list(dropwhile("..".__eq__, path.parts[bool(path.anchor) :]))
    last = max([index for index, part in enumerate(parts) if split_named(part)], default=len(parts))
    for start in range(max(len(parts) - least_parts, 0) + 1):
        for root in roots:
            if parts and (start <= last or parts[start - 1] == root.name):
                yield root.joinpath(*parts[start:])


def _config_in(folder: Path, documents: Documents) -> Path:
    """The one file that describes the set in `folder`."""
    files = list(get_files(folder, extensions=[*_YAML, ".data", ".names", ".labels", ".txt"]))
    top = [file for file in files if file.parent == folder]
    for found in (
        [file for file in top if file.name.lower() == "data.yaml"],
        [file for file in top if file.suffix.lower() in _YAML],
        [file for file in top if file.suffix.lower() == ".data"],
        [file for file in files if file.suffix.lower() in _YAML],
    ):
        if len(found) > 1:
            raise DataError(f"Several files may describe the set in {folder}: {listing(found)}. Pass one.")
        if found:
            return found[0]
    lists = [
        file for file in files if file.suffix in (".names", ".labels") or file.name.lower() == "classes.txt"
    ]
    if len({tuple(documents.text(file).split()) for file in lists}) > 1:
        raise DataError(f"The lists of classes in {folder} differ: {listing(lists)}. Make them the same.")
    if not lists:
        raise DataError(
            f"No data.yaml, obj.data or classes.txt names the classes. {what_is_in(folder)} Add one."
        )
    return lists[0]


def _names(settings: dict[str, Any], file: Path, roots: list[Path], documents: Documents) -> list[Any]:
    names = settings.get("names")
    key = "nc" if "nc" in settings else "classes"
    count = _whole(settings[key], key, file) if isinstance(settings.get(key), str) else None
    if names is None:
        names = [str(number) for number in range(count or 0)]
    elif isinstance(names, str):
        if (names_file := find(names, roots)) is None:
            raise DataError(
                f"In {file}, `names` is {excerpt(names)}: neither a list like [cat, dog] nor a file."
            )
        names = _names_in(names_file, documents)
    elif isinstance(names, dict):
        numbered = {_whole(number, "names", file): name for number, name in names.items()}
        if sorted(numbered) != list(range(len(names))):
            raise DataError(
                f"In {file}, `names` must be numbered from 0 without gaps, not {listing(numbered)}."
            )
        names = [numbered[number] for number in sorted(numbered)]
    if count not in (None, len(names)):
        raise DataError(f"{file} says `{key}: {count}` but has {len(names)} `names`. Make them agree.")
    return list(names)


def _names_in(file: Path, documents: Documents) -> list[str]:
    # A blank line between names is kept, and refused later: passing over it might shift the classes.
    return documents.text(file).rstrip().splitlines()


def _checked(names: list[Any], file: Path) -> list[str]:
    if not names:
        raise DataError(f"{file} names no classes. A data.yaml needs a line such as `names: [cat, dog]`.")
    for number, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise DataError(
                f"Class {number} of {file} is blank, or is not a plain name. Correct or remove it."
            )
    return [name.strip() for name in names]


def _texts(settings: dict[str, Any], key: str, file: Path) -> list[str]:
    value = settings.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise DataError(f"In {file}, `{key}` must be one plain value or a list of them.")
    return values


def _whole(text: str, key: str, file: Path) -> int:
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise DataError(
            f"In {file}, `{key}` holds {excerpt(text)} where a whole number below a million belongs."
        )
    return int(text)
