"""A set's own splits, combined with what a factory's arguments ask for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from blocks.core.errors import DataError
from blocks.core.lists import as_l
from blocks.sources.splitters import RandomSplitter, Splits, Splitter, factory_splitter
from blocks.sources.splitters.base import Unlabelled


@dataclass(frozen=True)
class FixedSplits:
    """A splitter whose answer is already known."""

    splits: Splits

    def __call__(self, items: Any) -> Splits:
        return self.splits


class SplitChoice:
    """A factory's arguments on splitting, checked before any file is read."""

    def __init__(
        self, splitter: Splitter | None, valid_pct: float | None, test_pct: float | None, seed: int | None
    ) -> None:
        self._chosen = factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed)
        self._pools = splitter is not None or valid_pct is not None
        self._test_only = RandomSplitter(0, seed, test_pct or 0)

    def splitter(
        self,
        files: Sequence[Any],
        own: Sequence[str | None],
        is_labelled: Callable[[int], bool],
        other_fix: str = "",
    ) -> Splitter:
        """`valid_pct` or a splitter pools training and validation, and splits them anew; never test.

        `other_fix` is how the factory can go without the set's own test split.
        """
        rows: dict[str, list[int]] = {"train": [], "valid": [], "test": []}
        for row, split in enumerate(own):
            rows[split or "train"].append(row)
        if not rows["train"]:
            # One folder of images is the whole set, whatever it is called.
            rows = {
                "train": rows["valid"] or rows["test"],
                "valid": [],
                "test": rows["valid"] and rows["test"],
            }
        if not rows["valid"] and not rows["test"]:
            return self._chosen
        keeps_valid = bool(rows["valid"]) and not self._pools
        pool = rows["train"] if keeps_valid else sorted(rows["train"] + rows["valid"])
        parts = (self._test_only if keeps_valid else self._chosen)(as_l(files[row] for row in pool))
        splits = [[pool[place] for place in part] for part in parts]
        if keeps_valid:
            splits[:2] = sorted(splits[0]), rows["valid"]
        if rows["test"]:
            if len(splits) > 2:
                raise DataError(
                    f"The set has a test split of its own, with {files[rows['test'][0]]}, but `test_pct` or "
                    f"the splitter asks for another. Leave that out{other_fix}."
                )
            has_labels = any(is_labelled(row) for row in rows["test"])
            splits.append(rows["test"] if has_labels else Unlabelled(rows["test"]))
        return FixedSplits(tuple(splits))
