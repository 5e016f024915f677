"""The splits that data marks by itself: in a column, or by the folders above its files."""

import os
import re
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np

from blocks.core.errors import DataError, excerpt, listing, report
from blocks.core.types import FilePath, Ints
from blocks.sources.getters import cell_text
from blocks.sources.names import split_named
from blocks.sources.source import Source
from blocks.sources.splitters.base import (
    FLAGS,
    NO_SPLIT,
    PART_NAMED,
    TEST,
    TRAIN,
    VALID,
    cell_word,
    distinct,
)

if TYPE_CHECKING:
    from pandas import DataFrame

_AT_RANDOM = "To split at random whatever {} say, pass splitter=RandomSplitter()."
_SPLIT_COLUMN = re.compile(r"(data_?(set)?_?|train_?(val(id)?_?)?(test_?)?)?(split|partition)(_?name)?")
_FLAG_COLUMN = re.compile(
    r"(is|in|for)_?(?P<part>train|training|val|valid|validation|dev|test|testing)(_?(set|data|split|img|image))?"
)
# What False and True mean. Rows that are merely not for training may be a test set, which must stay untouched.
_FLAG_PARTS = {TRAIN: (TEST, TRAIN), VALID: (TRAIN, VALID), TEST: (TRAIN, TEST)}
_CELL_PARTS = PART_NAMED | {"eval": VALID, "evaluation": VALID, "publictest": VALID, "privatetest": TEST}
_MOST_NUMBERED_SPLITS, _MOST_NAMED_SPLITS = 3, 6
_MAY_MARK = {*PART_NAMED, "set", "subset", "dataset"}


def marking_columns(table: "DataFrame") -> list[Hashable]:
    """The columns that say which split a row is in, or seem to."""
    return [name for name, _, _ in _marking(table) if _plain(name) not in PART_NAMED]


def column_marks(rows: Source, read: Collection[Hashable]) -> Ints | None:
    """Each row's part as the source's columns mark it. The columns in `read` are inputs or targets."""
    table, found = rows.table(_may_mark), []
    for name, codes, values in _marking(table) if table is not None else ():
        if name not in read:
            found.append((name, np.array(_parts_of(name, values, codes, rows))[codes]))
    if not found:
        return None
    # `is_valid` and `is_test` each mark one split, and say no more of the other rows than that they are not in it.
    parts: Ints = np.max([each for _, each in found], axis=0)
    for name, each in found:
        if ((each != parts) & ((each != TRAIN) | (_flag_part(name) is None))).any():
            raise DataError(
                f"The columns {listing(name for name, _ in found)} split the rows in different ways. Name the one "
                f"to follow: valid_col={excerpt(name)} in a factory, or splitter=ColSplitter({excerpt(name)})."
            )
    return parts


def folder_marks(files: Sequence[FilePath], label: Callable[[int], str | None]) -> Ints | None:
    """Each file's part as the folders above it mark it. A folder that gives its files their `label` is a class."""
    if not (found := _folders_below_root(files)):
        return None
    codes, firsts, folders = found
    tops = [_topmost(names, lambda name: name.casefold() in PART_NAMED) for names in folders]
    if not all(tops):
        # `train2017` and `test1` mark splits only if all files have such a folder: `test_tube` may be a class.
        alike = [top or _topmost(names, split_named) for top, names in zip(tops, folders, strict=True)]
        training = [(row, top) for row, top in zip(firsts, alike, strict=True) if _part_named(top) == TRAIN]
        if all(alike) and training and all(label(row) != top for row, top in training):
            tops = alike
    parts = list(map(_part_named, tops))
    if NO_SPLIT in parts:
        classes = {top for row, top in zip(firsts, tops, strict=True) if top and label(row) == top}
        parts = _beside_other_folders(parts, tops, folders, classes)
    if len(set(parts)) == 1:
        return None
    if others := sorted(
        {names[0] for names, part in zip(folders, parts, strict=True) if names and part == NO_SPLIT}
    ):
        raise DataError(
            f"Beside the split folders {listing(sorted(set(tops) - {''}))}, there are files in {listing(others)}, "
            "which is no split by its name. To validate on them, pass "
            f"splitter=GrandparentSplitter(valid_name={excerpt(others[0])}); without valid_name, it leaves them out. "
            + _AT_RANDOM.format("the folders")
        )
    marks: Ints = np.array(parts)[codes]
    return marks


def _marking(table: "DataFrame") -> Iterator[tuple[Hashable, Ints, list[object]]]:
    if table.empty:
        return
    # The first row rules out nearly every column, so that a wide or a long table is not read for this.
    for place, (name, cell) in enumerate(zip(table.columns, table.iloc[:1].to_numpy(object)[0], strict=True)):
        if not _may_mark(name, cell):
            continue
        codes, values = distinct(table.iloc[:, place])
        words = {cell_word(value) for value in values} - {""}
        parts = {_CELL_PARTS.get(word) for word in words}
        if _flag_part(name) is not None or _plain(name) in PART_NAMED:
            marks = bool(words) and words <= {*FLAGS, *_CELL_PARTS}
        elif _SPLIT_COLUMN.fullmatch(_plain(name)):
            are_numbers = len(words) <= _MOST_NUMBERED_SPLITS and words <= set("0123")
            marks = are_numbers or any(map(split_named, words))
        else:
            marks = TRAIN in parts and bool(parts & {VALID, TEST}) and len(words) <= _MOST_NAMED_SPLITS
        if marks and len(values) > 1:
            yield name, codes, values


def _may_mark(name: Hashable, first_cell: object) -> bool:
    is_named_so = _flag_part(name) is not None or _SPLIT_COLUMN.fullmatch(_plain(name))
    return (
        bool(is_named_so)
        or _plain(name) in _MAY_MARK
        or (isinstance(first_cell, str) and cell_word(first_cell) in _CELL_PARTS)
    )


def _parts_of(name: Hashable, values: list[object], codes: Ints, rows: Source) -> list[int]:
    meaning = dict(_CELL_PARTS)
    if (part := _flag_part(name)) is not None:
        meaning |= dict(zip(FLAGS, _FLAG_PARTS[part], strict=True))
    parts = [meaning.get(cell_word(value), NO_SPLIT) for value in values]
    if NO_SPLIT not in parts:
        return parts
    bad = np.flatnonzero(np.array(parts)[codes] == NO_SPLIT).tolist()
    example = next((each for each, part in zip(values, parts, strict=True) if part == VALID), values[-1])
    raise DataError(
        report(
            f"The column {excerpt(name)} seems to mark the splits, but does not say train, valid or test in "
            f"{len(bad)} of {len(rows)} rows.",
            bad,
            f"Correct them, or name the value that means validation: splitter=ColSplitter({excerpt(name)}, "
            f"on={excerpt(example)}); valid_col={excerpt(name)} in a factory does so for 1 or True. "
            + _AT_RANDOM.format("the columns"),
            lambda row: f"{rows.where(row)}: {excerpt(cell_text(values[codes[row]]))}",
        )
    )


def _flag_part(name: Hashable) -> int | None:
    found = _FLAG_COLUMN.fullmatch(_plain(name))
    return PART_NAMED[found["part"]] if found else None


def _plain(name: Hashable) -> str:
    return str(name).strip().casefold().replace(" ", "_").replace("-", "_")


def _folders_below_root(files: Sequence[FilePath]) -> tuple[Ints, list[int], list[tuple[str, ...]]] | None:
    """Each file's number among the folders, a file of each, and their names below the folder that holds them all."""
    numbers: dict[str, int] = {}
    parents = (os.fspath(file).replace("\\", "/").rpartition("/")[0] for file in files)
    codes = np.array([numbers.setdefault(parent, len(numbers)) for parent in parents])
    if len(numbers) < 2:
        return None
    folders = [PurePath(parent).parts for parent in numbers]
    shared = len(os.path.commonprefix(folders))  # noqa: RUF071  These are tuples of names.
    return codes, np.unique(codes, return_index=True)[1].tolist(), [names[shared:] for names in folders]


def _part_named(folder: str) -> int:
    return PART_NAMED.get(split_named(folder) or folder.casefold(), NO_SPLIT)


def _topmost(names: tuple[str, ...], is_split: Callable[[str], object]) -> str:
    return next(filter(is_split, names), "")


def _beside_other_folders(
    parts: list[int], tops: list[str], folders: list[tuple[str, ...]], classes: set[str]
) -> list[int]:
    """The parts of the folders, where some are named after a split and others are not."""
    others = {names for names, top in zip(folders, tops, strict=True) if names and not top}
    # Among many folders that hold their files directly, `train` is a class however the labels are read.
    is_one_of_many = len(others) > 1 and set(parts) == {TRAIN, NO_SPLIT} and max(map(len, folders)) == 1
    is_class = is_one_of_many or TRAIN in map(_part_named, classes)
    if TRAIN in parts and not (others and is_class):
        return parts
    if len(others) > 1 and (doubtful := [name for name in classes if _part_named(name) == TEST]):
        raise DataError(
            f"The folder {listing(doubtful)} may be a class, or a test set with no labels. If it is a class, pass "
            "splitter=RandomSplitter(). If not, leave it out, as in "
            "get_items=lambda path: get_image_files(path, folders=[...])."
        )
    # With no training folder, the other folders are the training set, and a split lies right beside them.
    return [
        part if top not in classes and top != "dev" and names[:1] == (top,) else TRAIN
        for part, top, names in zip(parts, tops, folders, strict=True)
    ]
