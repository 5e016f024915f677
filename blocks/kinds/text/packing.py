"""How rows are joined into samples of one width: whole conversations in packs, and documents in one stream."""

from abc import abstractmethod
from typing import Generic, TypeVar

import numpy as np
from numpy.random import Generator

from blocks.api.segments import Joined, Packing, places
from blocks.core.types import Array, Ints

Arrangement = TypeVar("Arrangement")

# Streams 1 and 2 of an epoch are its order and its `WholeBatch`.
_PACKING_STREAM = 3
# How many more rows are looked at for a pack, once those before them would fill it but not exactly.
_ROWS_TRIED = 200
_MOST_TRIALS, _ROWS_PER_EPOCH = 20, 50_000


class _ByEpoch(Packing, Generic[Arrangement]):
    """Keeps the latest arrangement, which every batch of an epoch needs."""

    _latest: tuple[tuple[int, int] | None, Arrangement] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_latest": None}

    def _arrangement(self, seed: int | None, epoch: int) -> Arrangement:
        key = None if seed is None else (seed, epoch)
        if (latest := self._latest) is None or latest[0] != key:
            stream = (
                None if seed is None else np.random.SeedSequence(seed, spawn_key=(epoch, _PACKING_STREAM))
            )
            self._latest = None
            self._latest = latest = (
                key,
                self._arrange(None if stream is None else np.random.default_rng(stream)),
            )
        return latest[1]

    @abstractmethod
    def _arrange(self, generator: Generator | None) -> Arrangement: ...


class Stream(_ByEpoch[tuple[Array, Ints]]):
    """Documents end to end, cut into samples of `width` tokens. What is left over differs from epoch to epoch."""

    def __init__(self, rows: Ints, lengths: Ints, width: int) -> None:
        """`lengths` are those of `rows`."""
        self._rows, self._lengths = rows, lengths.astype(np.min_scalar_type(int(lengths.max(initial=0))))
        total = int(lengths.sum())
        # A split too short for one full sample still has a loss to give.
        self._width = min(width, total)
        self._count = total // max(self._width, 1)

    def __len__(self) -> int:
        return self._count

    def take(self, indices: Ints, seed: int | None, epoch: int) -> Joined:
        order, ends = self._arrangement(seed, epoch)
        starts = indices % max(self._count, 1) * self._width
        firsts, lasts = (np.searchsorted(ends, each, "right") for each in (starts, starts + self._width - 1))
        counts = lasts - firsts + 1
        documents, starts = np.repeat(firsts, counts) + places(counts), np.repeat(starts, counts)
        stops = ends[documents]
        begins = stops - self._lengths[order[documents]].astype(np.int64)
        kept = np.maximum(begins, starts)
        lengths = np.minimum(stops, starts + self._width) - kept
        return Joined(self._rows[order[documents]], kept - begins, lengths, counts)

    def _arrange(self, generator: Generator | None) -> tuple[Array, Ints]:
        order = np.arange(len(self._rows), dtype=np.min_scalar_type(len(self._rows)))
        if generator is not None:
            generator.shuffle(order)
        return order, np.cumsum(self._lengths[order], dtype=np.int64)


class Packs(_ByEpoch[tuple[Ints, Ints]]):
    """Whole rows in packs of at most `width` tokens.

    Their number is the least that a few trials reach. An epoch takes the first of its own trials that reaches it
    too. In a large set that would take too long, and rows of one length change places instead.
    """

    def __init__(self, rows: Ints, lengths: Ints, width: int) -> None:
        self._rows, self._lengths, self._width = rows, lengths.astype(np.int64), width
        self._trials = min(_MOST_TRIALS, _ROWS_PER_EPOCH // max(len(rows), 1))
        generator = np.random.default_rng(0)
        trials = (_packed(self._lengths, width, generator) for _ in range(3 if self._trials > 2 else 1))
        self._fixed = min(trials, key=lambda trial: len(trial[1]))

    def __len__(self) -> int:
        return len(self._fixed[1]) - 1

    def take(self, indices: Ints, seed: int | None, epoch: int) -> Joined:
        members, bounds = self._arrangement(seed, epoch)
        indices = indices % max(len(self), 1)
        counts = bounds[indices + 1] - bounds[indices]
        own = members[np.repeat(bounds[indices], counts) + places(counts)]
        return Joined(self._rows[own], np.zeros(len(own), np.int64), self._lengths[own], counts)

    def _arrange(self, generator: Generator | None) -> tuple[Ints, Ints]:
        members, bounds = self._fixed
        if generator is None:
            return members, bounds
        for _ in range(self._trials):
            if len((trial := _packed(self._lengths, self._width, generator))[1]) == len(bounds):
                return trial
        shuffled, swapped = generator.permutation(len(members)), np.empty_like(members)
        by_length = shuffled[np.argsort(self._lengths[shuffled], kind="stable")]
        swapped[np.argsort(self._lengths[members], kind="stable")] = by_length
        return swapped, bounds


def _packed(lengths: Ints, width: int, generator: Generator) -> tuple[Ints, Ints]:
    """The rows, pack after pack, and the bounds of the packs.

    The longest row that is left opens a pack, and random others fill it, exactly if they can.
    """
    sizes, pool = lengths.tolist(), generator.permutation(len(lengths))
    longest_first = pool[np.argsort(-lengths[pool], kind="stable")].tolist()
    left, place_of = pool.tolist(), np.argsort(pool).tolist()
    members: list[int] = []
    bounds = [0]

    def take(row: int) -> None:
        members.append(row)
        last, place = left.pop(), place_of[row]
        if last != row:
            left[place], place_of[last] = last, place
        place_of[row] = -1

    for opener, draw in zip(longest_first, generator.random(len(lengths)).tolist(), strict=True):
        if place_of[opener] >= 0:
            take(opener)
            for row in _filling(left, int(draw * len(left)), sizes, width - sizes[opener]):
                take(row)
            bounds.append(len(members))
    # Otherwise a loader that does not shuffle would give the longest rows first.
    counts, order = np.diff(bounds), generator.permutation(len(bounds) - 1)
    mixed = np.repeat(np.array(bounds, np.int64)[order], counts[order]) + places(counts[order])
    return np.array(members, np.int64)[mixed], np.append(0, np.cumsum(counts[order]))


def _filling(rows: list[int], first: int, sizes: list[int], gap: int) -> list[int]:
    """Some of the rows from `first` on, whose sizes come as near to `gap` as any do."""
    # Bit n of `sums` says whether some of the rows seen so far have n tokens together.
    sums, within, seen, total, spare = 1, (2 << gap) - 1, [], 0, _ROWS_TRIED
    for place in range(first - len(rows), first):
        if sums >> gap or not spare:
            break
        size = sizes[row := rows[place]]
        total += size
        spare -= total > gap
        if size <= gap:
            seen.append((row, sums))
            sums |= (sums << size) & within
    chosen, rest = [], sums.bit_length() - 1
    for row, before in reversed(seen):
        if not before >> rest & 1:
            chosen.append(row)
            rest -= sizes[row]
    return chosen
