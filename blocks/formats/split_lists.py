"""Text files that name the members of a split, where the folders give only the classes."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from blocks.core.errors import DataError, excerpt
from blocks.core.types import FilePath
from blocks.io.files import get_files
from blocks.io.places import absolute, as_blob, as_path, is_folder, is_url_text
from blocks.io.text import decoded
from blocks.sources.names import is_image_store, split_named

_LIST = re.compile(r"(train(?:ing)?|val(?:id|idation)?|test(?:ing)?)_?(?:list|images)?\.txt", re.IGNORECASE)


def split_lists(root: Path) -> dict[Path, str | None]:
    """Speech Commands has them beside its classes, MIT Indoor beside `Images`, Food-101 in `meta`."""
    whole = absolute(root)
    is_store = is_image_store(whole.name) or whole.name.casefold() == "audio"
    folders = [root, whole.parent, whole.parent / "meta"] if is_store else [root]
    files = (file for each in filter(is_folder, folders) for file in _texts_in(each))
    return {file: split_named(found[1]) for file in files if (found := _LIST.fullmatch(file.name))}


def listed_splits(root: Path, files: Sequence[Path], lists: Mapping[Path, str | None]) -> list[str] | None:
    """Each file's split, if the lists hold any of them out. A list may name files that a subset lacks."""
    held_out = {each: split for each, split in lists.items() if split and split != "train"}
    if not held_out:
        return None
    rows_called = defaultdict(list)
    for row, file in enumerate(files):
        name = "/".join(file.parts[len(root.parts) :])
        for spelling in {name, posixpath.splitext(name)[0], file.name}:
            rows_called[spelling].append(row)
    splits, top = ["train"] * len(files), absolute(root).name
    for each, split in held_out.items():
        for line in _lines(each):
            name = next((name for name in _spellings(line, top) if name in rows_called), "")
            rows = rows_called.get(name, [])
            if "/" not in name and len(rows) > 1:
                raise DataError(
                    f"{excerpt(each)} lists {excerpt(name)}, and {len(rows)} files have that name. Write each with "
                    "its class folder, or pass a `splitter`."
                )
            for row in rows:
                if splits[row] not in ("train", split):
                    raise DataError(
                        f"{excerpt(each)} lists {excerpt(name)}, which another split's list has too. Correct them, "
                        "or name the list to validate on: splitter=FileSplitter(...)."
                    )
                splits[row] = split
    return splits if set(splits) != {"train"} else None


def splits_listed_above(files: Sequence[FilePath]) -> list[str] | None:
    """The same for files that come without their root, which is then the folder that holds their folders."""
    # A URL in a list or a cell is no reason to ask its server for other files.
    if not len(files) or is_url_text(files[0]):
        return None
    first, last = (as_path(end(files, key=os.fspath)) for end in (min, max))
    root = next((each for each in first.parents if each in last.parents), None)
    if root is None or root in (first.parent, last.parent) or not (lists := split_lists(root)):
        return None
    return listed_splits(root, list(map(as_path, files)), lists)


def _texts_in(folder: Path) -> Sequence[Path]:
    """On a shared machine, a folder above the user's files may be entered but not listed."""
    try:
        return list(get_files(folder, ".txt", recurse=False))
    except DataError as error:
        if isinstance(error.__cause__, PermissionError):
            return []
        raise


def _lines(file: Path) -> list[str]:
    try:
        return decoded(as_blob(file).read()).replace("\\", "/").splitlines()
    except UnicodeError as error:
        raise DataError(
            f"{excerpt(file)} seems to list a split, but is not UTF-8 text. Save it as that, or pass a `splitter`."
        ) from error


def _spellings(line: str, top: str) -> Iterator[str]:
    """A line is a path, which may lead through the set's `top` folder. The number of its class may follow."""
    for path in (line.strip(), re.sub(r"[\s,]+\d+$", "", line.strip())):
        parts = path.split("/")
        yield from (
            "/".join(parts[start:])
            for start in range(len(parts))
            if not start or parts[start - 1] in (".", top)
        )
