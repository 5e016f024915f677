"""The list of items that `on_error="skip"` has left out, which the loaders of one build share."""

from collections.abc import Sequence

from blocks.core.errors import Skipped, counted, report, warn


class SkipLog:
    def __init__(self) -> None:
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
            warn(report(headline, list(new.values()), "dls.skipped lists them all.", _describe))


def _describe(skipped: Skipped) -> str:
    return skipped.reason if skipped.item in skipped.reason else f"{skipped.item}: {skipped.reason}"
