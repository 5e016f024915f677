"""Splitters that are told where the validation rows are."""

from typing import Any, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_flag, require_probability
from blocks.core.errors import DataError, listing
from blocks.core.lists import as_l
from blocks.core.strict import declaration
from blocks.core.types import Array, Ints
from blocks.sources.containers import is_frame
from blocks.sources.rows import Rows
from blocks.sources.splitters.base import Splits, splits_of


@declaration
class IndexSplitter:
    """Validate on the rows at the positions `valid_idx`, in that order, and train on the others."""

    valid_idx: Any

    _doubts_lists: ClassVar[bool] = False
    """Whether plain numbers, and not only a pandas Index, may have been meant as a frame's labels."""

    def __post_init__(self) -> None:
        self._positions()

    def __call__(self, items: Any) -> Splits:
        rows, valid = Rows.of(items), self._positions()
        if is_frame(items) and rows.file is None:
            self._refuse_labels(items.index, valid)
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

    def _refuse_labels(self, index: Any, valid: Ints) -> None:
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

    mask: Any

    def __post_init__(self) -> None:
        self._flags()

    def __call__(self, items: Any) -> Splits:
        flags, count = self._flags(), len(Rows.of(items))
        if len(flags) != count:
            raise DataError(f"`mask` has {len(flags)} values for {count} rows. It needs one per row.")
        return splits_of(flags)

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

    def __call__(self, items: Any) -> Splits:
        count = len(Rows.of(items))
        is_valid = np.arange(count) < int(self.valid_pct * count)
        return splits_of(is_valid[::-1] if self.valid_last else is_valid)


def _flat(values: Any) -> Array | None:
    """`values` as an array of one dimension, if that is what they are."""
    try:
        array = np.asarray(values)
        array = np.array(array.tolist()) if array.dtype == object else array
    except (TypeError, ValueError):
        return None
    return array if array.ndim == 1 else None
