"""Rows of unequal length in one flat array."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Generic, Self, TypeVar

import numpy as np

from blocks.api.segments import places
from blocks.core.types import Array, Ints

# An index takes twice the bytes of a token, so only this many runs are indexed at a time.
_RUNS_PER_STEP = 1 << 16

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
        steps = np.array_split(rows, 1 + len(rows) // _RUNS_PER_STEP)
        return np.concatenate([runs(self.values, self.starts[step], self.lengths[step]) for step in steps])

    def sums(self, amounts: Array) -> Ints:
        """The sum over each row of `amounts`, which has one number per value. No row may be empty."""
        sums: Ints = np.add.reduceat(amounts, self.starts, dtype=np.int64)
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
        return cls(list(positions), codes)

    def __getitem__(self, row: int) -> list[Value]:
        return [self.distinct[code] for code in self.codes[row].tolist()]

    def counts(self, rows: Ints) -> Counter[Value]:
        """How often each value comes in some rows. Two of `distinct` may be equal, if they were tidied."""
        times = np.bincount(self.codes.take(rows), minlength=len(self.distinct))
        found: Counter[Value] = Counter()
        for value, each in zip(self.distinct, times.tolist(), strict=True):
            found[value] += each
        return found


def runs(values: Array, starts: Array, lengths: Array) -> Array:
    """`values[start : start + length]` for each start and length, end to end."""
    joined = np.empty(lengths.sum(), values.dtype)
    filled = 0
    for first in range(0, len(starts), _RUNS_PER_STEP):
        step = slice(first, first + _RUNS_PER_STEP)
        index = np.repeat(starts[step], lengths[step]) + places(lengths[step])
        joined[filled : filled + len(index)] = values[index]
        filled += len(index)
    return joined
