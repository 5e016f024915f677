"""The one splitter that a factory's arguments ask for."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from blocks.core.checks import require_callable, require_probability
from blocks.core.errors import DataError
from blocks.core.types import Ints
from blocks.sources.source import Source
from blocks.sources.splitters.base import TEST, TRAIN, VALID, Positions, Splitter, Unlabelled
from blocks.sources.splitters.dealing import groups_in_order
from blocks.sources.splitters.drawn import RandomSplitter, random_order
from blocks.sources.splitters.given import ColSplitter, IndexSplitter

DEFAULT_VALID_PCT = 0.2


@dataclass(frozen=True, eq=False)
class OwnSplits:
    """The splits that a set has of its own."""

    parts: Ints
    test_is_labelled: bool = True
    without_test: str = ""
    """How to go without the test split, for a message."""

    def around(
        self, deal: Callable[[Ints, bool], Sequence[Positions]], pools: bool, where: Callable[[int], object]
    ) -> Sequence[Positions]:
        """The splits, once `deal(pool, draws_valid)` has shared out the rows that are free, by place in `pool`.

        With `pools` the validation rows are free too. The test rows never are.
        """
        train, valid, test = (np.flatnonzero(self.parts == part) for part in (TRAIN, VALID, TEST))
        if not len(train):
            # One folder is the whole set, whatever it is called.
            train, valid, test = (valid, train, test) if len(valid) else (test, train, train)
        keeps_valid = bool(len(valid)) and not pools
        pool = train if keeps_valid or not len(valid) else np.union1d(train, valid)
        splits: list[Positions] = [pool[np.asarray(part, np.int64)] for part in deal(pool, not keeps_valid)]
        if keeps_valid:
            splits[:2] = np.sort(splits[0]), valid
        if len(test):
            if len(splits) > 2:
                raise DataError(
                    f"The set has a test split of its own, with {where(int(test[0]))}, but `test_pct` or the "
                    f"splitter asks for another. Leave that out{self.without_test}."
                )
            splits.append(test if self.test_is_labelled else Unlabelled(test.tolist()))
        return tuple(splits)


@dataclass(frozen=True)
class DefaultSplitter:
    """With no own splits and no copies, this is `RandomSplitter`. `valid_pct` deals training and validation anew."""

    valid_pct: float | None = None
    seed: int | None = None
    test_pct: float = 0.0
    own: OwnSplits | None = None
    """What a factory has found out already. Without them, the build looks for them itself."""

    def __post_init__(self) -> None:
        # It refuses shares and seeds that cannot work.
        RandomSplitter(self._share, self.seed, self.test_pct)

    def __call__(
        self,
        items: object,
        groups_among: Callable[[Ints], Ints | None] = lambda pool: None,
        shuffles: bool = True,
    ) -> Sequence[Positions]:
        """`groups_among(pool)` gives for each of some rows the place in `pool` of the first of its copies."""
        rows = Source.of(items)

        def deal(pool: Ints, draws_valid: bool) -> Sequence[Ints]:
            counts = {VALID: int(self._share * len(pool)) * draws_valid, TEST: int(self.test_pct * len(pool))}
            order = random_order(len(pool), self.seed)
            if not any(counts.values()):
                dealt = [order if shuffles else np.arange(len(pool)), order[:0], order[:0]]
            elif (groups := groups_among(pool)) is None:
                valid, test, train = np.split(order, np.cumsum(list(counts.values())))
                dealt = [train, valid, test]
            else:
                parts = groups_in_order(groups, order[groups[order] == order], counts)[order]
                dealt = [order[parts == part] for part in (TRAIN, VALID, TEST)]
            return dealt[: 3 if self.test_pct else 2]

        if self.own is None:
            return tuple(deal(rows.positions, True))
        return self.own.around(deal, self.valid_pct is not None, rows.where)

    @property
    def _share(self) -> float:
        return DEFAULT_VALID_PCT if self.valid_pct is None else self.valid_pct


class _ValidIdx(IndexSplitter):
    _doubts_lists = True


def factory_splitter(
    splitter: Splitter | None,
    *,
    valid_pct: float | None,
    test_pct: float | None,
    seed: int | None,
    valid_col: str | int | None = None,
    valid_idx: Collection[int] | Ints | None = None,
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
