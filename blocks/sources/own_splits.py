"""A set's own splits, combined with what a factory's arguments ask for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from blocks.core.types import as_l
from blocks.sources.splitters.base import PART_NAMED, TEST, Positions, Splitter
from blocks.sources.splitters.default import DefaultSplitter, OwnSplits, factory_splitter


class SplitChoice:
    """A factory's arguments on splitting, checked before any file is read."""

    def __init__(
        self, splitter: Splitter | None, valid_pct: float | None, test_pct: float | None, seed: int | None
    ) -> None:
        self._chosen = factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed)

    def splitter(
        self,
        files: Sequence[object],
        own: Sequence[str | None],
        is_labelled: Callable[[int], bool],
        other_fix: str = "",
    ) -> Splitter:
        """`valid_pct` or a splitter pools training and validation, and splits them anew; never test.

        `other_fix` is how the factory can go without the set's own test split.
        """
        if not any(own):
            return self._chosen
        parts = np.array([PART_NAMED[split or "train"] for split in own])
        has_labels = any(map(is_labelled, np.flatnonzero(parts == TEST).tolist()))
        marked = OwnSplits(parts, has_labels, other_fix)
        if isinstance(self._chosen, DefaultSplitter):
            return replace(self._chosen, own=marked)
        if (parts == parts[0]).all():
            return self._chosen
        splits = marked.around(
            lambda pool, _: self._chosen(as_l(files[row] for row in pool.tolist())), True, files.__getitem__
        )
        return FixedSplits(splits)


@dataclass(frozen=True)
class FixedSplits:
    """A splitter whose answer is already known."""

    splits: Sequence[Positions]

    def __call__(self, items: object) -> Sequence[Positions]:
        return self.splits
