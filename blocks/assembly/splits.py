"""Checks what a splitter returned."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.lists import is_list
from blocks.core.types import Ints
from blocks.sources.rows import Rows, Unlabelled

NAMES = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    """The rows of each split, in the splitter's order."""

    rows: dict[str, Ints]
    test_is_unlabelled: bool

    @classmethod
    def of(cls, given: Any, rows: Rows) -> Self:
        if not is_list(given) or len(given) not in (2, 3):
            raise DataError(
                "A splitter must return two or three lists of positions (training, validation and perhaps "
                f"test), but it returned {excerpt(given)}."
            )
        parts = {name: _positions(name, part, len(rows)) for name, part in zip(NAMES, given, strict=False)}
        if not len(parts["train"]):
            raise DataError(
                f"The splitter left no training rows: of {counted(len(rows), 'item')}, {len(parts['valid'])} "
                "went to validation. Lower `valid_pct`, or check the names or the column that it goes by."
            )
        comings = np.bincount(np.concatenate(list(parts.values())), minlength=len(rows))
        if len(twice := np.flatnonzero(comings > 1).tolist()):
            _refuse_repeats(twice, parts, rows)
        if unused := np.flatnonzero(comings == 0).tolist():
            headline = f"{len(unused)} of {len(rows)} items are in no split, and will not be loaded."
            warn(report(headline, unused, "If that is not intended, check the splitter.", rows.where))
        if "test" in parts and not len(parts["test"]):
            del parts["test"]
        return cls(parts, "test" in parts and isinstance(given[2], Unlabelled))


def guard_test_folder(source: Any, rows: Rows, splits: Splits, *, by_folder: bool) -> None:
    """Object when files of a `test` folder beside `train` would be trained on. `by_folder`: folders label them."""
    if not (isinstance(source, str | os.PathLike) and is_list(rows.source) and os.path.isdir(source)):  # noqa: PTH112
        return
    folders = {entry.name.casefold(): entry for entry in Path(source).iterdir() if entry.is_dir()}
    if not {"train", "test"} <= folders.keys():
        return
    test, inside = folders["test"], f"{folders['test']}{os.sep}"
    trained = (rows.item(row) for row in splits.rows["train"])
    if leaked := [item for item in trained if isinstance(item, Path) and str(item).startswith(inside)]:
        found = f"The splitter puts {counted(len(leaked), 'file')} of {test} into training"
        fix = "To keep the folders apart, pass splitter=GrandparentSplitter()."
        if by_folder and any(item.parent == test for item in leaked):
            raise DataError(f"{found}, where {test.name!r} would become a class. {fix}")
        warn(f"{found}. {fix}")


def _positions(name: str, part: Any, count: int) -> Ints:
    positions = np.asarray(
        part if hasattr(part, "shape") else list(part) if hasattr(part, "__iter__") else part
    )
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        hint = " For flags, use MaskSplitter." if positions.dtype == bool else ""
        raise DataError(
            f"The splitter's {name} split must be a list of positions, not {excerpt(part)}.{hint}"
        )
    if len(outside := positions[(positions < 0) | (positions >= count)]):
        raise DataError(
            f"The splitter's {name} split holds {listing(outside.tolist(), 5)}, but the positions of "
            f"{counted(count, 'item')} run from 0 to {count - 1}."
        )
    return positions.astype(np.int64)


def _refuse_repeats(repeated: list[int], parts: dict[str, Ints], rows: Rows) -> None:
    def describe(row: int) -> str:
        homes = [name for name, part in parts.items() for _ in range(int((part == row).sum()))]
        return f"{rows.where(row)}: in {' and '.join(homes[:4])}"

    headline = f"The splitter gave {counted(len(repeated), 'row')} more than once."
    fix = "A row in two splits leaks into the scores. Give each row one split; to draw some more often, use `weights`."
    raise DataError(report(headline, repeated, fix, describe))
