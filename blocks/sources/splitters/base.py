"""What the splitters share: the three parts, their usual names, and reading one value per row."""

import re
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, TypeAlias, cast

import numpy as np

from blocks.core.types import Array, Ints, as_l, is_list
from blocks.sources.containers import ROWS_AT_ONCE, is_frame, is_series, narrow_codes, narrow_range
from blocks.sources.getters import cell_text
from blocks.sources.source import Getter, Lazy, Source
from blocks.sources.stored import StoredTable, Streamed

Splits: TypeAlias = tuple[Sequence[int], ...]
Positions: TypeAlias = Sequence[int] | Ints
Splitter: TypeAlias = Callable[[Any], Sequence[Positions]]

TRAIN, VALID, TEST = range(3)
USUAL_NAMES = {
    TRAIN: ("train", "training"),
    VALID: ("valid", "val", "validation", "dev"),
    TEST: ("test", "testing"),
}
PART_NAMED = {name: part for part, names in USUAL_NAMES.items() for name in names}
NO_SPLIT = -1
FLAGS = ("0", "1")
"""False and True, as `cell_word` spells them."""
_FLAG_WORDS = {"false": "0", "no": "0", "true": "1", "yes": "1"}


class Unlabelled(list[int]):
    """What a splitter gives as its third split when it knows that those items have no labels."""


def listed(items: object, positions: Ints) -> Sequence[int]:
    """As fastai's splitters give positions. For a stored table they stay an array, which takes a tenth as much."""
    return cast(Sequence[int], positions) if isinstance(items, StoredTable) else as_l(positions.tolist())


def splits_of(items: object, parts: Array, *, with_test: bool = False) -> Splits:
    """The positions of each part, from every row's part. There is a third split if any row is in it."""
    kept = (TRAIN, VALID, TEST) if with_test or (parts == TEST).any() else (TRAIN, VALID)
    return tuple(listed(items, narrow_range(len(parts))[parts == part]) for part in kept)


def cell_word(value: object) -> str:
    """One spelling for what a table may hold as True, "TRUE", 1, 1.0 or "1.0"."""
    word = re.sub(r"^(-?\d+)\.0+$", r"\1", cell_text(value).casefold())
    return _FLAG_WORDS.get(word, word)


def row_values(rows: Source, getter: Getter) -> Collection[object]:
    """`getter` of every row, read as a whole column where it can be."""
    column: Collection[object] | None = rows.whole_column(getter)
    if column is not None:
        return column
    values = Lazy(rows, getter)
    return [values[row] for row in range(len(rows))]


def distinct(values: Any) -> tuple[Ints, list[object]]:
    """Each row's number among the distinct values, and those values in the order that they first come."""
    import pandas as pd

    if isinstance(values, Streamed):
        values = values.coded()
    if is_frame(values):
        values = values.to_numpy()
    if is_series(values) and values.dtype != object and len(values) > ROWS_AT_ONCE and not values.hasnans:
        codes, found = narrow_codes(values)
        return codes, list(found)
    if not is_series(values):
        is_flat = isinstance(values, np.ndarray) and values.ndim == 1
        values = pd.Series(values if is_flat else _hashable(values), dtype=None if is_flat else object)
    if values.dtype == object:
        values = values.map(_hashable)
    codes, found = pd.factorize(values, use_na_sentinel=False)
    return codes.astype(np.int64), list(found)


def _hashable(value: object) -> Hashable:
    # Tensors hash by identity, so equal ones would count as distinct.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, set):
        return frozenset(value)
    return tuple(map(_hashable, value)) if is_list(value) else value
