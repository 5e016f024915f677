"""The arithmetic of dealing rows out by class and by group. Classes and groups are numbered from 0."""

import heapq
from collections.abc import Mapping

import numpy as np
from numpy.random import Generator

from blocks.core.types import Array, Ints
from blocks.sources.splitters.base import TRAIN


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
    sizes = np.bincount(groups)
    parts = np.full(len(sizes), TRAIN)
    wanted = {part: rows for part, rows in counts.items() if rows}
    for done, (part, rows) in enumerate(wanted.items()):
        free = order[parts[order] == TRAIN]
        taken = _filling(free, sizes, rows) or [free[sizes[free].argmin()]]
        parts[taken[: len(free) - (len(wanted) - done)]] = part
    return parts[groups]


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


def _filling(free: Ints, sizes: Ints, rows: float) -> list[int]:
    """Groups from the front of `free`, passing over those that would end further from `rows` than before."""
    taken: list[int] = []
    while len(free := free[sizes[free] < 2 * rows]):
        fitting = free[sizes[free] <= rows]
        run = fitting[np.cumsum(sizes[fitting]) <= rows] if len(fitting) else free[[sizes[free].argmin()]]
        taken += run.tolist()
        rows -= int(sizes[run].sum())
        free = free[~np.isin(free, run)]
    return taken
