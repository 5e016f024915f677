"""Splitting files by the folder that they are in."""

import os
from collections.abc import Collection, Sequence
from itertools import takewhile
from pathlib import PurePath

import numpy as np

from blocks.core.checks import require_text
from blocks.core.errors import DataError, counted, listing, report, warn
from blocks.core.strict import declaration
from blocks.core.types import one_or_many
from blocks.sources.getters import item_path
from blocks.sources.source import Source
from blocks.sources.splitters.base import (
    NO_SPLIT,
    TEST,
    TRAIN,
    USUAL_NAMES,
    VALID,
    Splits,
    Unlabelled,
    distinct,
    row_values,
    splits_of,
)

FolderNames = str | Sequence[str] | None
LOOSE = ""
"""Stands for the class of a file that lies directly in its split folder."""


@declaration
class GrandparentSplitter:
    """Split files laid out as `train/class/file`, `valid/class/file` and perhaps `test/`.

    Letter case does not matter, and the default names also find `training`, `val`, `validation`, `dev` and
    `testing`. Only the topmost split folders count. A test folder needs no class folders.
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
        splits = splits_of(parts)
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
