"""Checks what a splitter returned."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from blocks.assembly.values import Remembered
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.lists import is_list
from blocks.core.types import Ints
from blocks.sources.rows import Rows
from blocks.sources.splitters import GrandparentSplitter
from blocks.sources.splitters.base import Unlabelled

NAMES = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    """The rows of each split, in the splitter's order."""

    rows: dict[str, Ints]
    test_is_unlabelled: bool
    remembered: Remembered

    @classmethod
    def of(cls, splitter: Callable[[Any], Any], given: Any, rows: Rows, remembered: Remembered) -> Self:
        """`given` is what `splitter` made of `rows`."""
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
        # GrandparentSplitter has already said which files it leaves out, and why.
        if (unused := np.flatnonzero(comings == 0).tolist()) and not isinstance(
            splitter, GrandparentSplitter
        ):
            headline = f"{len(unused)} of {len(rows)} items are in no split, and will not be loaded."
            warn(report(headline, unused, "If that is not intended, check the splitter.", rows.where))
        if "test" in parts and not len(parts["test"]):
            del parts["test"]
        return cls(parts, "test" in parts and isinstance(given[2], Unlabelled), remembered)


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
