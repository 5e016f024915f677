"""The list of items that `on_error="skip"` has left out, which the loaders of one build share."""

from collections.abc import Sequence

import numpy as np

from blocks.core.errors import Skipped, counted, report, warn
from blocks.core.types import Array, Ints


class SkipLog:
    def __init__(self, shown_as: str = "dls.skipped") -> None:
        self._shown_as = shown_as
        self._by_item: dict[tuple[int, str], Skipped] = {}

    @property
    def entries(self) -> list[Skipped]:
        return list(self._by_item.values())

    def add(self, skipped: Sequence[Skipped]) -> None:
        """Record these, and warn of those that are new."""
        new = {key: each for each in skipped if (key := (each.index, each.item)) not in self._by_item}
        if new:
            self._by_item |= new
            headline = f"Skipped {counted(len(new), 'bad item')}."
            warn(report(headline, list(new.values()), f"{self._shown_as} lists them all.", _describe))


class SkippedRows:
    """The rows that the passes over one split leave out, by their positions in the source."""

    def __init__(self, log: SkipLog) -> None:
        self.log = log
        self._positions: set[int] = set()
        self._in_this_pass: set[int] = set()

    def add(self, skipped: Sequence[Skipped]) -> None:
        self._positions.update(each.index for each in skipped)
        self._in_this_pass.update(each.index for each in skipped)
        self.log.add(skipped)

    def begin_pass(self) -> None:
        self._in_this_pass = set()

    def end_whole_pass(self) -> None:
        """A row that failed before, and has now been read, counts again."""
        self._positions = set(self._in_this_pass)

    def kept(self, positions: Ints) -> Array:
        """Which of these rows are not left out."""
        return np.isin(positions, list(self._positions), invert=True)


def _describe(skipped: Skipped) -> str:
    return skipped.reason if skipped.item in skipped.reason else f"{skipped.item}: {skipped.reason}"
