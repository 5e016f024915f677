"""Where files that a table lists, and that are not there, may really be."""

# os.path answers "no" for names that are too long, where pathlib raises.
# ruff: noqa: PTH113, PTH122

import os
from collections.abc import Iterable, Iterator
from itertools import islice, product
from pathlib import Path

from blocks.core.errors import DataError, excerpt
from blocks.core.types import FilePath
from blocks.sources.files import IMAGE_EXTENSIONS, nearest_folder, sub_folders

_FOLDERS_SEARCHED = 50


def missing_file_hint(paths: Iterable[FilePath]) -> str:
    """A sentence that names the `folder=` or `suff=` which would find these absent files, or ""."""
    absent = list(paths)
    sample = dict.fromkeys(absent[:1] + absent[len(absent) // 2 :][:1] + absent[-1:])
    found = [each for path in sample if (each := _look_for(Path(path)))]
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
    base = nearest_folder(path)
    tail = path.relative_to(base) if path.is_relative_to(base) else Path(path.name)
    try:
        near = list(islice(_folders_near(base), _FOLDERS_SEARCHED))
    except DataError:
        return None
    places = product(dict.fromkeys([tail.parent, Path()]), near)
    for (above, folder), (name, change) in product(places, _spellings(path.name).items()):
        if not os.path.isfile(found := folder / above / name):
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
