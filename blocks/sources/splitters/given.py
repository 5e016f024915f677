"""Splitters that read each row's split from its folder, a column, a function or a list."""

import os
import re
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_callable, require_flag, require_probability, require_text
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, FilePath, Ints, as_l, is_list, one_or_many
from blocks.io.files import require_path
from blocks.io.text import read_text, require_encoding
from blocks.sources.containers import is_frame
from blocks.sources.getters import ColReader, item_path
from blocks.sources.source import Getter, Source
from blocks.sources.splitters.base import (
    NO_SPLIT,
    PART_NAMED,
    TEST,
    TRAIN,
    USUAL_NAMES,
    VALID,
    Splits,
    Unlabelled,
    cell_word,
    distinct,
    row_values,
    splits_of,
)

if TYPE_CHECKING:
    from pandas import Index


FolderNames = str | Sequence[str] | None
LOOSE = ""
"""Stands for the class of a file that lies directly in its split folder."""


@declaration
class GrandparentSplitter:
    """Split files laid out as `train/class/file`, `valid/class/file` and perhaps `test/`.

    Letter case does not matter, and the default names also find `training`, `val`, `validation`, `dev` and
    `testing`. `valid_name="test"` validates on the test folder. Only the topmost split folders count. Files outside
    them, and loose files beside class folders, are left out with a warning. A test folder is unlabelled if its
    files lie loose, or in one folder that is no class.
    """

    train_name: str | Sequence[str] = "train"
    valid_name: FolderNames = "valid"
    test_name: FolderNames = "test"

    def __post_init__(self) -> None:
        for argument in ("train_name", "valid_name", "test_name"):
            for name in one_or_many(getattr(self, argument)):
                require_text(argument, name)

    def __call__(self, items: object) -> Splits:
        rows = Source.of(items)
        codes, parents = distinct(row_values(rows, _parent))
        folders = [PurePath(str(parent)).parts for parent in parents]
        depth = self._depth(folders)
        tops = [parts[depth] if depth < len(parts) else "" for parts in folders]
        named = split_folders(set(tops), self.train_name, self.valid_name, self.test_name)
        placed = [
            (named.get(top, NO_SPLIT), parts[-1] if len(parts) > depth + 1 else LOOSE)
            for top, parts in zip(tops, folders, strict=True)
        ]
        classes = {part: {name for each, name in placed if each == part} for part in (*USUAL_NAMES, NO_SPLIT)}
        unlabelled = bool(classes[TEST]) and is_unlabelled(classes[TEST], classes[TRAIN])
        # Beside class folders, a loose file would be labelled with the name of its split.
        mixed = {part for part, names in classes.items() if len(names) > 1} - (
            {TEST} if unlabelled else set()
        )
        parts = np.array([NO_SPLIT if name == LOOSE and part in mixed else part for part, name in placed])[
            codes
        ]
        self._account_for(rows, np.flatnonzero(parts == NO_SPLIT).tolist(), bool(classes[VALID]))
        splits = splits_of(items, parts)
        return (*splits[:TEST], Unlabelled(splits[TEST])) if unlabelled else splits

    def _depth(self, folders: list[tuple[str, ...]]) -> int:
        """The level of the split folders: the first to hold a training folder, from where the paths part."""
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))))
        deepest = max(map(len, folders), default=0)
        start = max(min(shared, deepest - 2), 0)
        depths: list[int] = [*range(start, deepest), *range(start)[-1:]]
        for depth in depths:
            names = {parts[depth] for parts in folders if depth < len(parts)}
            if TRAIN in split_folders(names, self.train_name, self.valid_name, self.test_name).values():
                return depth
        found = sorted({"/".join(parts[-2:]) for parts in folders})
        raise DataError(
            f"GrandparentSplitter finds no folder called {self.train_name!r}: the files are in "
            f"{listing(found)}. Pass train_name= and valid_name=, or use RandomSplitter."
        )

    def _account_for(self, rows: Source, left_out: list[int], has_valid: bool) -> None:
        lacks_valid = self.valid_name is not None and not has_valid
        no_valid = f"GrandparentSplitter finds no folder called {self.valid_name!r}"
        if left_out:
            others = f"{counted(len(left_out), 'file')} outside the split and class folders"
            if lacks_valid:
                raise DataError(
                    report(f"{no_valid}, but {others}.", left_out, "Pass valid_name=.", rows.where)
                )
            fix = "Move them, or list the split folders alone, with get_image_files(path, folders=[...])."
            warn(report(f"GrandparentSplitter leaves out {others}.", left_out, fix, rows.where))
        elif lacks_valid:
            warn(f"{no_valid}, so there are no validation rows. Pass valid_name=, or use RandomSplitter.")


def split_folders(present: Collection[str], *wanted: FolderNames) -> dict[str, int]:
    """The part of each split folder among `present`, given the names for training, validation and test.

    A default name stands for the first of its usual spellings that is there and that nothing else asks for.
    """
    asked = [[name.casefold() for name in one_or_many(names)] for names in wanted]
    if twice := set(asked[TRAIN]) & set(asked[VALID]):
        raise DataError(f"The folder {listing(twice)} is named for both training and validation.")
    free = {name.casefold() for name in present}
    parts: dict[str, int] = {}
    # Names that the user chose go first, so that valid="test" takes that folder from the test split.
    for part in sorted(USUAL_NAMES, key=lambda part: asked[part] == [USUAL_NAMES[part][0]]):
        is_default = asked[part] == [USUAL_NAMES[part][0]]
        found = [name for name in (USUAL_NAMES[part] if is_default else asked[part]) if name in free]
        parts |= dict.fromkeys(found[:1] if is_default else found, part)
        free -= parts.keys()
    return {name: parts[name.casefold()] for name in present if name.casefold() in parts}


def is_unlabelled(test_classes: set[str], train_classes: set[str]) -> bool:
    """Whether test files lie loose, or in one folder that is no class, such as `unknown`."""
    return len(test_classes - {LOOSE}) <= 1 and not test_classes & train_classes


def _parent(item: object) -> str:
    return os.path.dirname(item_path(item, "GrandparentSplitter"))  # noqa: PTH120  Far faster than .parent.


@declaration
class IndexSplitter:
    """Validate on the rows at the positions `valid_idx`, in that order, and train on the others.

    A pandas `Index` whose labels stand at other positions in the frame is refused. For labels, use
    `MaskSplitter(df.index.isin(labels))`.
    """

    valid_idx: Collection[int] | Ints

    _doubts_lists: ClassVar[bool] = False
    """Whether plain numbers, and not only a pandas Index, may have been meant as a frame's labels."""

    def __post_init__(self) -> None:
        self._positions()

    def __call__(self, items: object) -> Splits:
        rows, valid = Source.of(items), self._positions()
        if is_frame(rows.data) and rows.file is None:
            self._refuse_labels(rows.data.index, valid)
        if (outside := valid[(valid < 0) | (valid >= len(rows))]).size:
            raise DataError(
                f"`valid_idx` holds {listing(outside.tolist())}, but the positions of {len(rows)} rows run "
                f"from 0 to {len(rows) - 1}."
            )
        times = np.bincount(valid, minlength=len(rows))
        if (repeated := np.flatnonzero(times > 1)).size:
            raise DataError(
                f"`valid_idx` holds {listing(repeated.tolist())} more than once. List each row once."
            )
        return as_l(np.flatnonzero(times == 0).tolist()), as_l(valid.tolist())

    def _positions(self) -> Ints:
        given = sorted(self.valid_idx) if isinstance(self.valid_idx, set | frozenset) else self.valid_idx
        positions = _flat(given)
        if positions is None or (positions.size and positions.dtype.kind not in "iu"):
            is_mask = positions is not None and positions.dtype == bool
            hint = (
                "For a mask, use MaskSplitter."
                if is_mask
                else "Rows are counted from 0, whatever their index."
            )
            raise bad_value("valid_idx", self.valid_idx, "a list of row positions", hint)
        return positions.astype(np.int64)

    def _refuse_labels(self, index: "Index", valid: Ints) -> None:
        import pandas as pd

        may_be_labels = self._doubts_lists and not isinstance(self.valid_idx, range)
        if not (may_be_labels or isinstance(self.valid_idx, pd.Index)) or not np.isin(valid, index).all():
            return
        if not np.array_equal(np.flatnonzero(index.isin(valid)), np.unique(valid)):
            raise DataError(
                "`valid_idx` takes positions, but it holds labels of the DataFrame's index, and those stand "
                "at other positions. If they are labels, pass "
                "splitter=MaskSplitter(df.index.isin(valid_idx)). If they are positions, pass "
                "df.reset_index(drop=True)."
            )


@declaration
class MaskSplitter:
    """Validate on the rows where `mask`, one True or False per row, is True."""

    mask: Collection[bool] | Array

    def __post_init__(self) -> None:
        self._flags()

    def __call__(self, items: object) -> Splits:
        flags, count = self._flags(), len(Source.of(items))
        if len(flags) != count:
            raise DataError(f"`mask` has {len(flags)} values for {count} rows. It needs one per row.")
        return splits_of(items, flags)

    def _flags(self) -> Array:
        flags = _flat(self.mask)
        if flags is None or flags.dtype.kind not in "biuf" or not ((flags == 0) | (flags == 1)).all():
            raise bad_value(
                "mask", self.mask, "True or False for each row", "For positions, use IndexSplitter."
            )
        return flags


@declaration
class EndSplitter:
    """Validate on the last `valid_pct` of the rows, or with `valid_last=False` on the first."""

    valid_pct: float = 0.2
    valid_last: bool = True

    def __post_init__(self) -> None:
        if require_probability("valid_pct", self.valid_pct) == 1:
            raise bad_value("valid_pct", self.valid_pct, "below 1", "It would leave no rows for training.")
        require_flag("valid_last", self.valid_last)

    def __call__(self, items: object) -> Splits:
        count = len(Source.of(items))
        is_valid = np.arange(count) < int(self.valid_pct * count)
        return splits_of(items, is_valid[::-1] if self.valid_last else is_valid)


def _flat(values: object) -> Array | None:
    """`values` as an array of one dimension, if that is what they are."""
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 1 else None


_PARTS = {"0": TRAIN, "1": VALID} | PART_NAMED


@declaration
class ColSplitter:
    """Split by a column that holds train/valid/test, True/False, yes/no or 1/0, where True means validation.

    It also knows `training`, `val`, `validation`, `dev` and `testing`, in any letter case. With `on`, a value or a
    list of them, it validates on the rows that hold it: `ColSplitter("fold", on=2)`. Without `on`, it refuses fold
    numbers, blank cells, other words, and flags in a column named like `is_train`.
    """

    col: str | int = "is_valid"
    on: object = None

    def __post_init__(self) -> None:
        if isinstance(self.col, bool) or not isinstance(self.col, str | int):
            raise bad_value("col", self.col, "a column's name or position")

    def __call__(self, items: object) -> Splits:
        rows = Source.of(items)
        codes, values = distinct(row_values(rows, ColReader(self.col)))
        words = [cell_word(value) for value in values]
        if self.on is not None:
            return splits_of(items, np.array(self._chosen(words, values), np.int8)[codes])
        if "" in words:
            bad = np.flatnonzero(np.array([not word for word in words])[codes]).tolist()
            headline = f"The split column {self.col!r} is blank in {len(bad)} of {len(rows)} rows."
            fix = f"Fill them in, or name the value that means validation: splitter={self._with_on(True)}."
            raise DataError(report(headline, bad, fix, rows.where))
        return splits_of(items, np.array(self._understood(words, values), np.int8)[codes])

    def _chosen(self, words: list[str], values: list[object]) -> list[int]:
        on = self.on.tolist() if hasattr(self.on, "tolist") else self.on
        wanted = list(on) if isinstance(on, set | range) else one_or_many(on)
        if absent := [value for value in wanted if cell_word(value) not in words]:
            raise DataError(
                f"`on` names {listing(absent)}, but the column {self.col!r} holds {listing(values)}."
            )
        chosen = {cell_word(value) for value in wanted}
        return [VALID if word in chosen else TEST if _PARTS.get(word) == TEST else TRAIN for word in words]

    def _understood(self, words: list[str], values: list[object]) -> list[int]:
        holds = f"The split column {self.col!r} holds {listing(values)}"
        if unknown := [value for word, value in zip(words, values, strict=True) if word not in _PARTS]:
            if all(word.lstrip("-").isdecimal() for word in words):
                raise DataError(
                    f"{holds}, which look like fold numbers. Which fold is for validation? "
                    f"Pass splitter={self._with_on(min(map(int, words)))}."
                )
            raise DataError(
                f"{holds}. It should hold train/valid/test, True/False or 1/0, not {listing(unknown)}. "
                f"Correct it, or name the value that means validation: splitter={self._with_on(unknown[0])}."
            )
        if "1" in words and re.fullmatch(r"(?!.*(val|test|not)).*train.*", str(self.col).lower()):
            raise DataError(
                f"{holds}. True would mean validation, but the column's name suggests training. "
                f"To validate on the other rows, pass splitter={self._with_on(False)}."
            )
        parts = [_PARTS[word] for word in words]
        if VALID not in parts:
            fix = f" To validate on the test rows, pass splitter={self._with_on('test')}." * (TEST in parts)
            warn(f"{holds}, so there are no validation rows.{fix}")
        return parts

    def _with_on(self, value: object) -> str:
        return f"ColSplitter({self.col!r}, on={excerpt(value)})"


@declaration
class FuncSplitter:
    """Validate on the items for which `func` is true. It may also return "train", "valid" or "test"."""

    func: Getter

    def __post_init__(self) -> None:
        require_callable("func", self.func)

    def __call__(self, items: object) -> Splits:
        return splits_of(
            items, np.array([_part(answer) for answer in row_values(Source.of(items), self.func)])
        )


@declaration
class FileSplitter:
    """Validate on the files that the text file `fname` lists, one a line.

    A line is a file's name or the end of its path, with or without the extension. A line that matches no file is
    refused.
    """

    fname: FilePath
    encoding: str = "utf-8-sig"

    def __post_init__(self) -> None:
        settle(self, fname=require_path("fname", self.fname))
        require_encoding(self.encoding)

    def __call__(self, items: object) -> Splits:
        listed = self._listed()
        depths = {len(parts) for parts in listed}
        seen: set[tuple[str, ...]] = set()

        def is_listed(item: object) -> bool:
            path = item_path(item, "FileSplitter")
            forms = (path.parts, (*path.parts[:-1], path.stem))
            matches = listed.keys() & {parts[-depth:] for parts in forms for depth in depths}
            seen.update(matches)
            return bool(matches)

        flags = np.array(row_values(Source.of(items), is_listed))
        if unseen := [line for parts, line in listed.items() if parts not in seen]:
            headline = f"{len(unseen)} of the {len(listed)} names in {self.fname} match no item."
            fix = (
                "Each line should be a file's name or the end of its path. Correct or remove these, since the "
                "files that they mean would be trained on. For a list that names more than is loaded, use "
                "splitter=FuncSplitter(lambda file: file.name in names)."
            )
            raise DataError(report(headline, unseen, fix, excerpt))
        return splits_of(items, flags)

    def _listed(self) -> dict[tuple[str, ...], str]:
        text = read_text(Path(self.fname), self.encoding)
        lines = [name for line in text.split("\n") if (name := line.strip().strip('"'))]
        if not lines:
            raise DataError(f"{self.fname} is empty. It should list the validation files, one a line.")
        return {item_path(line, "FileSplitter").parts: line for line in lines}


def _part(answer: object) -> int:
    if isinstance(answer, str) and cell_word(answer) in _PARTS:
        return _PARTS[cell_word(answer)]
    # Any text or list would count as true, and so put its row in validation.
    if isinstance(answer, str) or is_list(answer) or getattr(answer, "ndim", 0) > 0:
        raise DataError(
            f"FuncSplitter's function gave {excerpt(answer)}. It must give True for validation, else False."
        )
    return VALID if answer else TRAIN
