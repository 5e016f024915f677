"""The one splitter that a factory's arguments ask for."""

from typing import Any

from blocks.core.checks import require_callable, require_probability
from blocks.core.errors import DataError
from blocks.sources.splitters.base import Splitter
from blocks.sources.splitters.by_position import IndexSplitter
from blocks.sources.splitters.by_value import ColSplitter
from blocks.sources.splitters.default import DefaultSplitter


class _ValidIdx(IndexSplitter):
    _doubts_lists = True


def factory_splitter(
    splitter: Splitter | None,
    *,
    valid_pct: float | None,
    test_pct: float | None,
    seed: int | None,
    valid_col: str | int | None = None,
    valid_idx: Any = None,
) -> Splitter:
    """Refuses arguments that contradict each other."""
    share = None if valid_pct is None else require_probability("valid_pct", valid_pct)
    test_share = 0.0 if test_pct is None else require_probability("test_pct", test_pct)
    fixed = {"splitter": splitter, "valid_col": valid_col, "valid_idx": valid_idx}
    given = [name for name, value in fixed.items() if value is not None]
    if not given:
        return DefaultSplitter(share, seed, test_share)
    given += ["valid_pct"] * (share is not None) + ["test_pct"] * (test_share > 0)
    if len(given) > 1:
        fix = "Keep one."
        if given[1] == "test_pct":
            fix = 'Give test_pct= to a random splitter itself, or mark rows as "test" in a split column.'
        raise DataError(f"`{given[0]}` and `{given[1]}` both say how to split the rows. {fix}")
    if valid_col is not None:
        return ColSplitter(valid_col)
    if valid_idx is not None:
        return _ValidIdx(valid_idx)
    if isinstance(splitter, type):
        raise DataError(
            f"`splitter` is the class {splitter.__name__}. Call it: splitter={splitter.__name__}(...)."
        )
    return require_callable("splitter", splitter)
