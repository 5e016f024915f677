"""The epoch plan: a pure function from (seed, epoch, rank, world) to batches of samples."""

from dataclasses import dataclass

import numpy as np

from blocks.core.errors import DataError, counted
from blocks.core.types import Floats, Ints

# Lengths are sorted within pools of this many batches: little padding, yet new neighbours each epoch.
_BATCHES_PER_POOL = 50
_ORDER_STREAM = 1


@dataclass(frozen=True)
class Epoch:
    """One rank's batches for one epoch.

    A batch is an array of tickets. A ticket is `sample + count * repeat`, where `repeat` is the number of
    times that the sample has already come in this epoch, so that each coming gets its own draws.
    """

    tickets: Ints
    bounds: Ints

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> Ints:
        return self.tickets[self.bounds[step] : self.bounds[step + 1]]


@dataclass(frozen=True, eq=False)
class Plan:
    """How `count` samples are ordered and cut into batches of `bs`."""

    count: int
    bs: int
    shuffle: bool = False
    drop_last: bool = False
    weights: Floats | None = None
    lengths: Ints | None = None
    """Given to batch samples of like length together."""

    def steps(self, world: int = 1) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        steps = -(-self._kept(world) // (self.bs * world))
        if self._kept(world) < steps * world:
            other_fix = ", or drop_last=True" if self.shuffle else ""
            raise DataError(
                f"{counted(self.count, 'row')} cannot be shared among {world} ranks in equal numbers of "
                f"non-empty batches of at most {self.bs}. Pass shard=False to give every rank all the rows"
                + (f"{other_fix}, or raise the batch size." if self.count >= world else ".")
            )
        return steps

    def epoch(self, seed: int, epoch: int, rank: int = 0, world: int = 1) -> Epoch:
        steps = self.steps(world)
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, _ORDER_STREAM)))
        tickets = self._order(generator)[: self._kept(world)]
        if self.lengths is not None:
            tickets = _bucketed(tickets, self.lengths[tickets % self.count], self.bs * world, generator)
        mine = tickets[rank::world]
        # A rank that would run out one step early leaves a sample for its last batch.
        step = np.arange(steps + 1)
        return Epoch(mine, np.minimum(step * self.bs, len(mine) - (steps - step)))

    def _kept(self, world: int) -> int:
        whole = self.count - self.count % (self.bs * world)
        return whole if self.drop_last and whole else self.count

    def _order(self, generator: np.random.Generator) -> Ints:
        if self.weights is not None:
            # Huge weights would overflow when summed.
            weights = self.weights / self.weights.max()
            samples = generator.choice(self.count, self.count, p=weights / weights.sum())
            return samples + self.count * _earlier_comings(samples)
        return generator.permutation(self.count) if self.shuffle else np.arange(self.count)


def _earlier_comings(samples: Ints) -> Ints:
    order = np.argsort(samples, kind="stable")
    comings = np.empty_like(samples)
    comings[order] = np.arange(len(samples)) - np.searchsorted(samples[order], samples[order])
    return comings


def _bucketed(tickets: Ints, lengths: Ints, width: int, generator: np.random.Generator) -> Ints:
    pools = np.arange(len(tickets)) // (width * _BATCHES_PER_POOL)
    tickets = tickets[np.lexsort((lengths, pools))]
    whole = len(tickets) - len(tickets) % width
    return np.concatenate(
        [generator.permutation(tickets[:whole].reshape(-1, width)).ravel(), tickets[whole:]]
    )
