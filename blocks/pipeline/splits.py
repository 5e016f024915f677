"""Runs the splitter and checks what it returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from blocks.api.block import Block
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.options import LoaderOptions
from blocks.core.types import Ints, is_list
from blocks.formats.class_folders import require_class_parents
from blocks.pipeline.default_split import default_splits
from blocks.pipeline.values import Field
from blocks.sources.getters import parent_label
from blocks.sources.source import Source
from blocks.sources.splitters import GrandparentSplitter
from blocks.sources.splitters.base import Splitter, Unlabelled
from blocks.sources.splitters.default import DefaultSplitter
from blocks.sources.stored import StoredTable

NAMES = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    """The rows of each split, in the splitter's order."""

    rows: dict[str, Ints]
    test_is_unlabelled: bool
    fields: Sequence[Field]
    """With what their getters have given so far."""

    @classmethod
    def of(
        cls,
        splitter: Splitter,
        blocks: Sequence[Block],
        fields: Sequence[Field],
        source: object,
        rows: Source,
        options: LoaderOptions,
    ) -> Self:
        """Split the `rows` that were collected from the user's `source`, and check the result."""
        if isinstance(splitter, DefaultSplitter):
            given = default_splits(splitter, blocks, fields, rows, options)
        else:
            given = splitter(_shown_to(splitter, rows.data))
        if not is_list(given) or len(given) not in (2, 3):
            raise DataError(
                "A splitter must return two or three lists of positions (training, validation and perhaps "
                f"test), but it returned {excerpt(given)}."
            )
        parts = {name: _positions(name, part, rows) for name, part in zip(NAMES, given, strict=False)}
        if not len(parts["train"]):
            raise DataError(
                f"The splitter left no training rows: of {counted(len(rows), 'item')}, {len(parts['valid'])} "
                "went to validation. Lower `valid_pct`, or check the names or the column that it goes by."
            )
        is_used = np.zeros(len(rows), bool)
        for part in parts.values():
            is_used[part] = True
        if is_used.sum() < sum(map(len, parts.values())):
            comings = np.bincount(np.concatenate(list(parts.values())))
            _refuse_repeats(np.flatnonzero(comings > 1).tolist(), parts, rows)
        # GrandparentSplitter has already said which files it leaves out, and why.
        if (unused := np.flatnonzero(~is_used).tolist()) and not isinstance(splitter, GrandparentSplitter):
            headline = f"{len(unused)} of {len(rows)} items are in no split, and will not be loaded."
            warn(report(headline, unused, "If that is not intended, check the splitter.", rows.where))
        if "test" in parts and not len(parts["test"]):
            del parts["test"]
        for block, field in zip(blocks, fields, strict=True):
            if field.getter is parent_label and getattr(block, "vocab", None) is None:
                require_class_parents(source, rows.take(parts["train"]))
        return cls(parts, "test" in parts and isinstance(given[2], Unlabelled), fields)


def _shown_to(splitter: Splitter, data: Any) -> Any:
    """The user's own function may ask anything of a DataFrame."""
    if not isinstance(data, StoredTable) or getattr(splitter, "__module__", "").startswith("blocks."):
        return data
    from blocks.sources.lazy_frame import lazy_frame

    return lazy_frame(data)


def _positions(name: str, part: Any, rows: Source) -> Ints:
    count = len(rows)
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
    return positions.astype(rows.positions.dtype)


def _refuse_repeats(repeated: list[int], parts: dict[str, Ints], rows: Source) -> None:
    def describe(row: int) -> str:
        homes = [name for name, part in parts.items() for _ in range(int((part == row).sum()))]
        return f"{rows.where(row)}: in {' and '.join(homes[:4])}"

    headline = f"The splitter gave {counted(len(repeated), 'row')} more than once."
    fix = "A row in two splits leaks into the scores. Give each row one split; to draw some more often, use `weights`."
    raise DataError(report(headline, repeated, fix, describe))
