"""`Order`: which samples an epoch has, and which rank takes which."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.random import Generator

from blocks.core.types import Floats, Ints
from blocks.pipeline.dataset import in_parts
from blocks.sources.containers import narrow_range

# Lengths are sorted within pools of this many batches: little padding, yet new neighbours each epoch.
_BATCHES_PER_POOL = 50

Shares: TypeAlias = Callable[[int], Ints]
"""From a rank to its indices, in the order that it takes them."""


class Order(ABC):
    """The sample indices of an epoch, and which rank takes which.

    An index is `sample + len(order) * repeat`, where `repeat` is the number of times that the sample has already
    come in this epoch, so that each coming gets its own draws.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    @property
    def shuffles(self) -> bool:
        return True

    @property
    def keeps_runs(self) -> bool:
        """Whether a rank takes neighbours, which are cheap to load together, and not every `world`-th index."""
        return False

    @property
    def bytes_open(self) -> int:
        """How much of its source a rank reads from at any one time."""
        return 0

    @abstractmethod
    def draw(self, generator: Generator) -> Ints:
        """The indices of an epoch. They depend on neither the ranks nor the batch size."""

    def deal(self, indices: Ints, generator: Generator, bs: int, world: int) -> Shares:
        """Share out some of what was drawn. The lower ranks get one more where it does not come out even."""
        if self.keeps_runs:
            return np.array_split(indices, world).__getitem__
        return lambda rank: indices[rank::world]


@dataclass(frozen=True)
class Sequential(Order):
    count: int

    def __len__(self) -> int:
        return self.count

    @property
    def shuffles(self) -> bool:
        return False

    def draw(self, generator: Generator) -> Ints:
        return narrow_range(self.count)


@dataclass(frozen=True)
class Shuffled(Order):
    count: int

    def __len__(self) -> int:
        return self.count

    def draw(self, generator: Generator) -> Ints:
        indices = narrow_range(self.count)
        generator.shuffle(indices)
        return indices


class Weighted(Order):
    """Drawn with replacement."""

    def __init__(self, weights: Floats) -> None:
        # Huge weights would overflow when summed.
        shares = weights / weights.max()
        shares /= shares.sum()
        self._cumulative = np.cumsum(shares, out=shares)
        self._cumulative /= self._cumulative[-1]

    def __len__(self) -> int:
        return len(self._cumulative)

    def draw(self, generator: Generator) -> Ints:
        """The draws of `generator.choice`, which would take 50 bytes for each while they are made."""
        indices, comings = np.empty(len(self), np.int64), np.zeros(len(self), np.uint32)
        for part in in_parts(indices):
            samples = self._cumulative.searchsorted(generator.random(len(part)), "right")
            by_sample = np.argsort(samples, kind="stable")
            part[by_sample] = np.arange(len(part)) - np.searchsorted(samples[by_sample], samples[by_sample])
            part[:] = samples + len(self) * (part + comings[samples])
            np.add.at(comings, samples, np.uint32(1))
        return indices


@dataclass(frozen=True, eq=False)
class Repeated(Order):
    """The first samples of another order, each several times running, so that a batch decodes it once."""

    order: Order
    times: int

    def __len__(self) -> int:
        return len(self.order)

    @property
    def keeps_runs(self) -> bool:
        return True

    def draw(self, generator: Generator) -> Ints:
        count = len(self)
        repeats, samples = np.divmod(
            self.order.draw(generator)[: -(-count // self.times), None], np.int64(count)
        )
        indices: Ints = samples + count * (repeats * self.times + np.arange(min(self.times, count)))
        return indices.ravel()[:count]


@dataclass(frozen=True, eq=False)
class Bucketed(Order):
    """The samples of another order, with those of like length in one step."""

    order: Order
    lengths: Ints

    def __len__(self) -> int:
        return len(self.order)

    @property
    def bytes_open(self) -> int:
        return self.order.bytes_open

    def draw(self, generator: Generator) -> Ints:
        return self.order.draw(generator)

    def deal(self, indices: Ints, generator: Generator, bs: int, world: int) -> Shares:
        steps = len(indices) // (bs * world)
        if not self.order.keeps_runs:
            arranged = self._arranged(indices, bs * world, generator.permutation(steps))
            return lambda rank: arranged[rank::world]
        shares = self.order.deal(indices, generator, bs, world)
        # A batch stays in its pool, near its chunks, and every rank takes its long batches in the same steps.
        turns = np.argsort(np.arange(steps) // _BATCHES_PER_POOL + generator.random(steps), kind="stable")
        return lambda rank: self._arranged(shares(rank), bs, turns)

    def _arranged(self, indices: Ints, size: int, turns: Ints) -> Ints:
        """Sorted within each pool, and with the whole steps of `size` in the order of `turns`."""
        arranged = np.empty_like(indices)
        for start in range(0, len(indices), size * _BATCHES_PER_POOL):
            pool = indices[start : start + size * _BATCHES_PER_POOL]
            arranged[start : start + len(pool)] = pool[
                np.argsort(self.lengths[pool % len(self)], kind="stable")
            ]
        steps = arranged[: len(turns) * size].reshape(-1, size)
        steps[:] = steps[turns]
        return arranged
