"""Which folder the file names in a table of new rows belong to. `0.png` often exists in `train/` and in `test/`."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from blocks.core.errors import DataError, StorageError, excerpt
from blocks.core.types import FilePath
from blocks.io import places
from blocks.io.files import sub_folders
from blocks.io.places import as_path
from blocks.sources.getters import ColReader
from blocks.sources.source import ColumnGetter, Getter, Lazy, Source
from blocks.sources.stored import StoredTable

READ_BY = "read_by"
"""In a frame's `attrs`, the `getter_ids` of the getters that are known to find its files."""

_TRAINING = re.compile(r"train(?!ed|er)", re.IGNORECASE)
_HELD_OUT = ("test", "Test", "val", "valid", "validation")
# How far above the files a split is named, as in train/images.
_LEVELS = 2


def getter_ids(getters: Sequence[Getter | None]) -> list[str]:
    """Text, because pandas stores `attrs` as JSON."""
    return [str(each.pref if isinstance(each, ColReader) else id(each)) for each in getters]


def for_new_rows(getter: Getter | None, rows: Source, *, is_input: bool) -> Getter | None:
    """`getter`, reading from the folder of the table's own file, or from the only split that has the files.

    It is refused if another split's folder has other files of the same names as the training folder.
    """
    table = rows.file
    if isinstance(rows.data, StoredTable) and rows.data.folder is not None:
        table = str(rows.data.folder / Path(rows.data.shards[0].name).name)
    if (home := _folder_of(getter, rows)) is None or _is_training_table(table, home):
        return getter
    beside = _beside_table(home, table)
    rivals = [each for each in dict.fromkeys([*beside, *_other_splits(home)]) if _is_other_folder(each, home)]
    names = _names(getter, rows, home) if rivals else []
    held = {rival: found for rival in rivals if (found := _files_in(rival, names))}
    is_elsewhere = len({rival.resolve() for rival in held}) == 1 and not _files_in(home, names)
    for rival, found in held.items():
        if (rival in beside or is_elsewhere) and isinstance(getter, ColReader):
            return replace(getter, pref=os.path.join(rival, os.path.basename(getter.pref)))  # noqa: PTH118, PTH119
        for name in found:
            if (home / name).is_file() and (home / name).read_bytes() != (rival / name).read_bytes():
                raise _ambiguous(getter, name, home, rival, is_input=is_input)
    return getter


def _files_in(folder: Path, names: list[str]) -> list[str]:
    return [name for name in names if places.is_file(folder / name)]


def _folder_of(getter: Getter | None, rows: Source) -> Path | None:
    """The folder that the getter adds to a table's cells, if any."""
    if isinstance(getter, ColReader):
        adds_folder = getter.label_delim is None and len(getter.cols) == 1
        folder = os.path.dirname(getter.pref)  # noqa: PTH120  A Path drops the last separator.
        return _absolute(folder) if adds_folder and folder else None
    if getter is None or isinstance(getter, ColumnGetter):
        return None
    # A row that cannot be read is reported by its block.
    with suppress(Exception):
        file = getter(row := rows.data.head(1).astype(object).iloc[0])
        if isinstance(file, str | os.PathLike) and (path := _absolute(file)).is_file():
            is_spelt_out = any(path.parent.name in Path(str(cell)).parts for cell in row)
            return None if is_spelt_out else path.parent
    return None


def _is_training_table(table: str | None, home: Path) -> bool:
    """Whether the table's own name or folder says that it lists training files."""
    if table is None or "test" in (file := _absolute(table)).name.lower():
        return False
    return bool(
        _TRAINING.search(file.name)
        or (_TRAINING.search(file.parent.name) and home.is_relative_to(file.parent))
    )


def _beside_table(home: Path, table: str | None) -> list[Path]:
    """Where a table in another folder than the training data keeps its files."""
    if table is None:
        return []
    folder = _absolute(table).parent
    if home.is_relative_to(folder):
        return []
    return [folder.joinpath(*home.parts[len(home.parts) - depth :]) for depth in range(_LEVELS, -1, -1)]


def _other_splits(home: Path) -> Iterator[Path]:
    for split in _HELD_OUT:
        yield from (home / split, home.parent / split, home.parent / split / home.name)
        yield from (home.parent / f"{split}_{home.name}", home.parent / f"{home.name}_{split}")
    for folder in (home, *home.parents[:_LEVELS]):
        if _TRAINING.search(folder.name):
            with suppress(DataError):
                others = [each for each in sub_folders(folder.parent) if not _TRAINING.search(each.name)]
                yield from (other / home.relative_to(folder) for other in others)


def _is_other_folder(folder: Path, home: Path) -> bool:
    # A login may be good for reading and not for listing.
    with suppress(StorageError):
        return places.is_folder(folder) and folder.resolve() != home.resolve()
    return False


def _names(getter: Getter | None, rows: Source, home: Path) -> list[str]:
    """The rows' files, as paths within `home`."""
    files = rows.whole_column(getter)
    files = Lazy(rows, getter) if files is None else files
    start, names = os.path.join(home, ""), []  # noqa: PTH118
    for row in range(len(rows)):
        with suppress(Exception):
            file = os.fspath(files[row])
            if (file := file if places.is_url_text(file) else os.path.abspath(file)).startswith(start):  # noqa: PTH100  Paths are slow to make.
                names.append(file.removeprefix(start))
    return names


def _absolute(path: FilePath) -> Path:
    return places.absolute(as_path(path))


def _ambiguous(getter: Getter | None, name: str, home: Path, rival: Path, *, is_input: bool) -> DataError:
    reader = getter if isinstance(getter, ColReader) else ColReader("name")
    suffix = f", suff={reader.suff!r}" if reader.suff else ""
    fix = (
        f"Pass the files themselves, or name their folder: test_dl(table, get_x=ColReader({reader.cols[0]!r}, "
        f"pref=Path({excerpt(rival)}){suffix}))."
        if is_input
        else "Pass tuples of the files themselves, with one for each block."
    )
    return DataError(
        f"The table names {name!r}, and there are different files of that name in the training folder "
        f"{excerpt(home)} and in {excerpt(rival)}. {fix}"
    )
