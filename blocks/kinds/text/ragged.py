"""Rows of unequal length in one flat array."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Generic, Self, TypeVar

import numpy as np

from blocks.api.segments import places
from blocks.core.types import Array, Ints

# An index takes several times the bytes of a token, so only this many runs are indexed at a time.
_RUNS_PER_STEP = 1 << 13

Value = TypeVar("Value", bound=Hashable)


@dataclass(frozen=True, eq=False)
class Ragged:
    """Row `i` is the next `lengths[i]` of `values`."""

    values: Array
    lengths: Ints

    @classmethod
    def of(cls, rows: Iterable[list[int]]) -> Self:
        values, lengths = array("i"), array("q")
        for row in rows:
            values.fromlist(row)
            lengths.append(len(row))
        return cls(np.asarray(values, np.int32), np.asarray(lengths, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> Self:
        parts = parts or [cls.of([])]
        return cls(
            np.concatenate([each.values for each in parts]), np.concatenate([each.lengths for each in parts])
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: int) -> Array:
        return self.values[self.starts[row] : self.starts[row] + self.lengths[row]]

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, rows: Array) -> Array:
        """The values of some rows, end to end."""
        return np.concatenate([self.values[:0], *self.parts(rows)])

    def parts(self, rows: Array) -> Iterator[Array]:
        """What `take` gives, a few rows at a time."""
        for step in steps(len(rows)):
            yield runs(self.values, self.starts[rows[step]], self.lengths[rows[step]])

    def sums(self, amounts: Array) -> Ints:
        """The sum over each row of `amounts`, which has one number per value. No row may be empty."""
        sums = np.empty(len(self), np.int64)
        for step in steps(len(self)):
            starts = self.starts[step]
            part = amounts[starts[0] : starts[-1] + self.lengths[step][-1]]
            sums[step] = np.add.reduceat(part, starts - starts[0], dtype=np.int64)
        return sums

    def rows_with(self, marked: Array) -> Ints:
        """The rows that hold a value for which `marked`, a flag per value, is set."""
        return np.unique(np.searchsorted(self.starts, np.flatnonzero(marked), side="right") - 1)


@dataclass(frozen=True, eq=False)
class Coded(Generic[Value]):
    """Rows of words or tags, as positions in a list of the distinct ones."""

    distinct: list[Value]
    codes: Ragged

    @classmethod
    def of(cls, rows: Iterable[Iterable[Value]]) -> Self:
        positions: defaultdict[Value, int] = defaultdict(count().__next__)
        codes = Ragged.of(list(map(positions.__getitem__, row)) for row in rows)
        return cls(list(positions), Ragged(narrowed(codes.values), codes.lengths))

    def __getitem__(self, row: int) -> list[Value]:
        return [self.distinct[code] for code in self.codes[row].tolist()]

    def counts(self, rows: Ints) -> Counter[Value]:
        """How often each value comes in some rows. Two of `distinct` may be equal, if they were tidied."""
        times = np.zeros(len(self.distinct), np.int64)
        for codes in self.codes.parts(rows):
            np.add.at(times, codes, 1)
        found: Counter[Value] = Counter()
        for value, each in zip(self.distinct, times.tolist(), strict=True):
            found[value] += each
        return found


def narrowed(counts: Array) -> Array:
    """Numbers from 0 up, in the smallest type that holds them."""
    return counts.astype(np.min_scalar_type(counts.max(initial=0)))


def steps(count: int) -> Iterator[slice]:
    return (slice(first, first + _RUNS_PER_STEP) for first in range(0, count, _RUNS_PER_STEP))


def runs(values: Array, starts: Array, lengths: Array) -> Array:
    """`values[start : start + length]` for each start and length, end to end."""
    joined = np.empty(lengths.sum(), values.dtype)
    filled = 0
    for step in steps(len(starts)):
        index = np.repeat(starts[step], lengths[step]) + places(lengths[step])
        joined[filled : filled + len(index)] = values[index]
        filled += len(index)
    return joined
