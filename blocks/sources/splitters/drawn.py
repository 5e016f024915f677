"""Splitters that draw at random. With no seed they use 0, so that every run and rank has the same split."""

import heapq
from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from numpy.random import Generator

from blocks.core.checks import bad_value, require_callable, require_probability, require_whole
from blocks.core.errors import DataError, counted, report
from blocks.core.strict import declaration, settle
from blocks.core.types import Array, Ints
from blocks.sources.containers import counts_of
from blocks.sources.getters import ColReader, cell_text
from blocks.sources.source import Getter, Source
from blocks.sources.splitters.base import TEST, TRAIN, VALID, Splits, distinct, listed, row_values, splits_of

# The arithmetic of dealing rows out by class and by group. Classes and groups are numbered from 0.


def by_class(classes: Ints, shares: Mapping[int, float], generator: Generator) -> Ints:
    """Each row's part, where every part takes its share of every class."""
    sizes = np.bincount(classes)
    left = sizes.copy()
    counts = []
    for share in shares.values():
        counts.append(_quotas(sizes * share, int(share * len(classes)), left - 1, generator))
        left -= counts[-1]
    parts = np.empty(len(classes), np.int64)
    in_turn = np.tile([*shares, TRAIN], len(sizes))
    parts[_shuffled_by_class(classes, generator)] = in_turn.repeat(np.stack([*counts, left], axis=1).ravel())
    return parts


def by_group(groups: Ints, shares: Mapping[int, float], generator: Generator) -> Ints:
    """Each row's part, where a part takes whole groups: at least one, and as near its share as they come."""
    order = generator.permutation(groups.max() + 1)
    return groups_in_order(groups, order, {part: share * len(groups) for part, share in shares.items()})


def groups_in_order(groups: Ints, order: Ints, counts: Mapping[int, float]) -> Ints:
    """As `by_group`, for so many rows in each part, with the groups taken in `order`."""
    sizes = counts_of(groups, int(groups.max()))
    parts = np.full(len(sizes), TRAIN, np.int8)
    wanted = {part: rows for part, rows in counts.items() if rows}
    for done, (part, rows) in enumerate(wanted.items()):
        free = _those(order, parts[order] == TRAIN)
        if not len(taken := _filling(free, sizes, rows)):
            taken = free[[sizes[free].argmin()]]
        parts[taken[: len(free) - (len(wanted) - done)]] = part
    return cast(Ints, parts[groups])


def folds_of_rows(classes: Ints, k: int, generator: Generator) -> Ints:
    """Each row's fold. Dealing like cards, class after class, evens out the classes and the folds."""
    folds = np.empty(len(classes), np.int64)
    folds[_shuffled_by_class(classes, generator)] = np.arange(len(classes)) % k
    return folds


def folds_of_groups(groups: Ints, classes: Ints, k: int, generator: Generator) -> Ints:
    """Each row's fold. A group goes to the fold that so far has least of the group's commonest class."""
    sizes = np.bincount(groups)
    width = int(classes.max()) + 1
    pairs, counts = np.unique(groups * width + classes, return_counts=True)
    pairs = pairs[np.lexsort((-counts, pairs // width))]
    present, firsts = np.unique(pairs // width, return_index=True)
    commonest = pairs[firsts] % width
    # Large groups go first, so that small ones can even out; sizes are rounded to leave the seed a say.
    order = np.lexsort((generator.random(len(present)), -np.log2(sizes[present]).astype(int), commonest))
    folds = np.zeros(len(sizes), np.int64)
    loads = [(0, 0, fold) for fold in range(k)]
    for members in np.split(present[order], np.flatnonzero(np.diff(commonest[order])) + 1):
        loads = sorted((0, total, fold) for _, total, fold in loads)
        for group, size in zip(members.tolist(), sizes[members].tolist(), strict=True):
            of_class, total, fold = loads[0]
            heapq.heapreplace(loads, (of_class + size, total + size, fold))
            folds[group] = fold
    return folds[groups]


def _shuffled_by_class(classes: Ints, generator: Generator) -> Ints:
    order = generator.permutation(len(classes))
    # NumPy sorts keys of up to 16 bits in linear time.
    keys = classes.astype(np.min_scalar_type(classes.max(initial=0)))
    return order[np.argsort(keys[order], kind="stable")]


def _quotas(exact: Array, total: int, most: Ints, generator: Generator) -> Ints:
    """Whole numbers next to `exact` and within `most`, rounded up where the remainder is largest."""
    quotas: Ints = np.minimum(exact.astype(np.int64), most)
    order = np.lexsort((generator.random(len(exact)), quotas - exact))
    quotas[order[(quotas < most)[order]][: max(total - int(quotas.sum()), 0)]] += 1
    return quotas


def _filling(free: Ints, sizes: Ints, rows: float) -> Ints:
    """Groups from the front of `free`, passing over those that would end further from `rows` than before."""
    taken, is_free = [free[:0]], np.ones(len(sizes), bool)
    while len(free := _those(free, is_free[free] & (sizes[free] < 2 * rows))):
        # A group has at least one row.
        fitting = _those(free, sizes[free] <= rows)[: int(rows)]
        run = fitting[np.cumsum(sizes[fitting]) <= rows] if len(fitting) else free[[sizes[free].argmin()]]
        taken.append(run)
        rows -= int(sizes[run].sum())
        is_free[run] = False
    return np.concatenate(taken)


def _those(values: Ints, mask: Array) -> Ints:
    """There may be a group for each of a billion rows, so none is copied without need."""
    return values if mask.all() else values[mask]


@declaration
class RandomSplitter:
    """Put a random `valid_pct` of the rows in validation, and `test_pct` in a third split, each rounded down.

    For the same seed the indices are fastai's. No seed means 0, and no global generator is touched.
    """

    valid_pct: float = 0.2
    seed: int | None = None
    test_pct: float = 0.0

    def __post_init__(self) -> None:
        _check_draw(self, self.valid_pct)

    def __call__(self, items: object) -> Splits:
        count = len(Source.of(items))
        n_valid, n_test = int(self.valid_pct * count), int(self.test_pct * count)
        valid, test, train = np.split(random_order(count, self.seed), [n_valid, n_valid + n_test])
        return tuple(listed(items, part) for part in (train, valid, test)[: 3 if self.test_pct else 2])


@declaration
class StratifiedSplitter:
    """Split at random, giving each class the same share of every split.

    `label_func` is a getter or a column's name. Every class keeps at least one training row.
    """

    label_func: Getter | str
    valid_pct: float = 0.2
    seed: int | None = None
    test_pct: float = 0.0

    def __post_init__(self) -> None:
        _getter("label_func", self.label_func)
        _check_draw(self, self.valid_pct)

    def __call__(self, items: object) -> Splits:
        classes = _classes(Source.of(items), self.label_func)
        shares = {VALID: self.valid_pct, TEST: self.test_pct}
        parts = by_class(classes, shares, np.random.default_rng(self.seed or 0))
        if int(self.valid_pct * len(parts)) and not (parts == VALID).any():
            raise DataError(
                f"StratifiedSplitter: each of the {len(parts)} rows has a label of its own, so none can be "
                "spared for validation. Have `label_func` give a class, or a bin of a continuous value."
            )
        return splits_of(items, parts, with_test=self.test_pct > 0)


@declaration
class GroupSplitter:
    """Split at random, keeping the rows of a group, such as one patient's scans, in one split.

    `group_func` is a getter or a column's name; on a map-style data set it reads every item once. The shares count
    rows, as nearly as whole groups allow, and a split with a share gets at least one group.
    """

    group_func: Getter | str
    valid_pct: float = 0.2
    seed: int | None = None
    test_pct: float = 0.0

    def __post_init__(self) -> None:
        _getter("group_func", self.group_func)
        _check_draw(self, self.valid_pct)

    def __call__(self, items: object) -> Splits:
        shares = {VALID: self.valid_pct, TEST: self.test_pct}
        groups = _groups(Source.of(items), self.group_func, 1 + sum(share > 0 for share in shares.values()))
        parts = by_group(groups, shares, np.random.default_rng(self.seed or 0))
        return splits_of(items, parts, with_test=self.test_pct > 0)


@declaration
class KFoldSplitter:
    """Cut the rows into `k` folds, and validate on the one numbered `fold`, from 0.

    `label_func` spreads each class over the folds, and `group_func` keeps each group in one. Each is a getter or a
    column's name. With both, the groups are balanced by the commonest class of each. The test split of `test_pct`
    is set aside first, and is the same for every fold.
    """

    k: int = 5
    fold: int = 0
    seed: int | None = None
    label_func: Getter | str | None = None
    group_func: Getter | str | None = None
    test_pct: float = 0.0

    def __post_init__(self) -> None:
        if require_whole("fold", self.fold, 0) >= require_whole("k", self.k, 2):
            raise bad_value("fold", self.fold, f"from 0 to {self.k - 1}", "Folds are counted from 0.")
        for name in ("label_func", "group_func"):
            if getattr(self, name) is not None:
                _getter(name, getattr(self, name))
        _check_draw(self, 0.0)

    def __call__(self, items: object) -> Splits:
        rows, generator = Source.of(items), np.random.default_rng(self.seed or 0)
        classes = (
            np.zeros(len(rows), np.int64) if self.label_func is None else _classes(rows, self.label_func)
        )
        if self.group_func is None:
            parts = by_class(classes, {TEST: self.test_pct}, generator)
            rest = np.flatnonzero(parts == TRAIN)
            folds = folds_of_rows(classes[rest], self.k, generator)
        else:
            groups = _groups(rows, self.group_func, self.k + (self.test_pct > 0))
            parts = by_group(groups, {TEST: self.test_pct}, generator)
            rest = np.flatnonzero(parts == TRAIN)
            folds = folds_of_groups(groups[rest], classes[rest], self.k, generator)
        if (filled := int(np.count_nonzero(np.bincount(folds)))) < self.k:
            raise DataError(
                f"KFoldSplitter: there are rows for only {counted(filled, 'fold')}. Lower k={self.k}."
            )
        parts[rest[folds == self.fold]] = VALID
        return splits_of(items, parts, with_test=self.test_pct > 0)


def random_order(count: int, seed: int | None) -> Ints:
    """The permutation from which fastai takes its split."""
    generator = torch.Generator().manual_seed(seed or 0)
    dtype = torch.int32 if count < 2**31 else torch.int64
    order: Ints = torch.randperm(count, generator=generator, dtype=dtype, device="cpu").numpy()
    return order


def _check_draw(
    splitter: RandomSplitter | StratifiedSplitter | GroupSplitter | KFoldSplitter, valid_pct: float
) -> None:
    if require_probability("valid_pct", valid_pct) + require_probability("test_pct", splitter.test_pct) >= 1:
        raise DataError(
            f"valid_pct={valid_pct} and test_pct={splitter.test_pct} leave no rows for training. "
            "They are fractions: for 20%, write 0.2."
        )
    if splitter.seed is not None:
        settle(splitter, seed=require_whole("seed", splitter.seed, 0))
        if splitter.seed >= 2**64:
            raise bad_value("seed", splitter.seed, "below 2**64")


def _getter(name: str, value: Getter | str) -> Getter:
    return ColReader(value) if isinstance(value, str) else require_callable(name, value)


def _classes(rows: Source, label_func: Getter | str) -> Ints:
    return distinct(row_values(rows, _getter("label_func", label_func)))[0]


def _groups(rows: Source, group_func: Getter | str, needed: int) -> Ints:
    groups, names = distinct(row_values(rows, _getter("group_func", group_func)))
    blanks = [number for number, name in enumerate(names) if not cell_text(name)]
    if blanks:
        bad = np.flatnonzero(np.isin(groups, blanks)).tolist()
        headline = f"`group_func` gives no group for {len(bad)} of {len(rows)} rows."
        raise DataError(report(headline, bad, "Give each of them a group, if need be its own.", rows.where))
    if len(names) < needed:
        raise DataError(
            f"`group_func` gives {counted(len(names), 'group')}, but this split needs at least {needed}. "
            "It should give what related rows share, such as a patient's id."
        )
    return groups
