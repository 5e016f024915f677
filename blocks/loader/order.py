"""The order of an epoch, and how ranks and batches are cut from it.

An `Order` gives the sequence of samples for the whole job. A `Plan` deals that sequence to the ranks and cuts each
rank's share into batches. Both are pure functions of the seed and the epoch.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted
from blocks.core.options import LoaderOptions, Weights
from blocks.core.types import Floats, Ints
from blocks.pipeline.dataset import Dataset, Role

_ORDER_STREAM = 1
# Lengths are sorted within pools of this many batches: little padding, yet new neighbours each epoch.
_BATCHES_PER_POOL = 50


class Order(ABC):
    """From `(seed, epoch)` to the sample indices of all ranks together.

    An index is `sample + len(order) * repeat`, where `repeat` is the number of times that the sample has already
    come in this epoch, so that each coming gets its own draws.
    """

    @abstractmethod
    def __len__(self) -> int:
        """The number of samples."""

    def sequence(self, seed: int, epoch: int, length: int, step_size: int) -> Ints:
        """The `length` indices of an epoch, of which each step of the job takes the next `step_size`."""
        generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(epoch, _ORDER_STREAM)))
        return self._draw(generator, length, step_size)

    @abstractmethod
    def _draw(self, generator: Generator, length: int, step_size: int) -> Ints: ...


@dataclass(frozen=True)
class Sequential(Order):
    count: int

    def __len__(self) -> int:
        return self.count

    def _draw(self, generator: Generator, length: int, step_size: int) -> Ints:
        return np.arange(length)


@dataclass(frozen=True)
class Shuffled(Order):
    count: int

    def __len__(self) -> int:
        return self.count

    def _draw(self, generator: Generator, length: int, step_size: int) -> Ints:
        return generator.permutation(self.count)[:length]


@dataclass(frozen=True, eq=False)
class Weighted(Order):
    """Drawn with replacement."""

    weights: Floats

    def __len__(self) -> int:
        return len(self.weights)

    def _draw(self, generator: Generator, length: int, step_size: int) -> Ints:
        # Huge weights would overflow when summed.
        weights, count = self.weights / self.weights.max(), len(self)
        samples = generator.choice(count, count, p=weights / weights.sum())[:length]
        by_sample = np.argsort(samples, kind="stable")
        repeats = np.empty_like(samples)
        repeats[by_sample] = np.arange(length) - np.searchsorted(samples[by_sample], samples[by_sample])
        return samples + count * repeats


@dataclass(frozen=True, eq=False)
class Bucketed(Order):
    """The samples of another order, with those of like length in one step."""

    order: Order
    lengths: Ints

    def __len__(self) -> int:
        return len(self.order)

    def _draw(self, generator: Generator, length: int, step_size: int) -> Ints:
        indices = self.order._draw(generator, length, step_size)
        pools = np.arange(length) // (step_size * _BATCHES_PER_POOL)
        indices = indices[np.lexsort((self.lengths[indices % len(self)], pools))]
        whole = length - length % step_size
        steps = generator.permutation(indices[:whole].reshape(-1, step_size))
        return np.concatenate([steps.ravel(), indices[whole:]])


@dataclass(frozen=True)
class Batches:
    """One rank's batches for one epoch, each an array of indices."""

    indices: Ints
    bounds: Ints

    @classmethod
    def single(cls, indices: Ints) -> "Batches":
        return cls(indices, np.array([0, len(indices)]))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> Ints:
        return self.indices[self.bounds[step] : self.bounds[step + 1]]


@dataclass(frozen=True, eq=False)
class Plan:
    """How ranks share an order: each takes every `world`-th index, and all get as many batches of at most `bs`."""

    order: Order
    bs: int
    drop_last: bool = False

    @property
    def shuffles(self) -> bool:
        return not isinstance(self.order, Sequential)

    def steps(self, world: int = 1) -> int:
        """The number of batches in an epoch, which is the same on every rank."""
        count, length = len(self.order), self._length(world)
        steps = -(-length // (self.bs * world))
        if length < steps * world:
            other_fix = ", or drop_last=True" if self.shuffles else ""
            raise DataError(
                f"{counted(count, 'row')} cannot be shared among {world} ranks in equal numbers of "
                f"non-empty batches of at most {self.bs}. Pass shard=False to give every rank all the rows"
                + (f"{other_fix}, or raise the batch size." if count >= world else ".")
            )
        return steps

    def batches(self, seed: int, epoch: int, rank: int = 0, world: int = 1) -> Batches:
        steps = self.steps(world)
        mine = self.order.sequence(seed, epoch, self._length(world), self.bs * world)[rank::world]
        # A rank that would run out one step early leaves a sample for its last batch.
        step = np.arange(steps + 1)
        return Batches(mine, np.minimum(step * self.bs, len(mine) - (steps - step)))

    def _length(self, world: int) -> int:
        count = len(self.order)
        whole = count - count % (self.bs * world)
        return whole if self.drop_last and whole else count


def plan_for(dataset: Dataset, options: LoaderOptions) -> Plan:
    if dataset.role is not Role.TRAIN:
        return Plan(Sequential(len(dataset)), options.val_bs or options.bs)
    order: Order = Shuffled(len(dataset)) if options.shuffle else Sequential(len(dataset))
    if options.weights is not None:
        order = Weighted(_weights(dataset, options.weights))
    if options.bucket:
        order = Bucketed(order, _lengths(dataset))
    return Plan(order, options.bs, options.shuffle if options.drop_last is None else options.drop_last)


def _lengths(dataset: Dataset) -> Ints:
    rows = dataset.table.rows_of(dataset.samples)
    lengths = [
        column.lengths[rows if column.segments is None else dataset.samples]
        for column in dataset.table.columns[: dataset.pipeline.n_inp]
        if column.lengths is not None
    ]
    if not lengths:
        raise DataError(
            "bucket=True batches texts of like length, but no input is a TextBlock or a block with a `length` "
            "method. Leave it out."
        )
    total: Ints = np.sum(lengths, axis=0)
    return total


def _weights(dataset: Dataset, given: Weights) -> Floats:
    rows = dataset.table.rows_of(dataset.samples)
    if isinstance(given, str) and given == "balanced":
        return _balanced(dataset, rows)
    source = dataset.table.rows.whole
    wanted = '"balanced", the name of a column, or one number for each row of the source'
    if isinstance(given, str):
        if (column := source.column(given, "weights")) is None:
            raise bad_value("weights", given, wanted, "The source is not a table, so it has no columns.")
        given = column.replace("", "nan")
    try:
        stated = np.array(given.tolist() if hasattr(given, "tolist") else list(given), dtype=float)
    except (TypeError, ValueError) as error:
        raise DataError(f"`weights` must be {wanted}, but: {error}") from error
    if stated.shape != (len(source),):
        raise DataError(
            f"`weights` has shape {list(stated.shape)}, but the source has {len(source)} rows. Give one weight "
            "for each, in the source's order; those of validation rows are not used."
        )
    weights: Floats = stated[dataset.table.rows.positions[rows]]
    for index in np.flatnonzero(~np.isfinite(weights) | (weights < 0)):
        where = dataset.table.rows.where(rows[index])
        raise DataError(f"`weights` must be finite and not negative, but {where} has {weights[index]}.")
    if not weights.any():
        raise DataError("`weights` is 0 for every training row, so none could be drawn.")
    return weights


def _balanced(dataset: Dataset, rows: Ints) -> Floats:
    for column in dataset.table.columns[dataset.pipeline.n_inp :]:
        if column.classes is not None:
            classes = column.classes[rows]
            weights: Floats = 1 / np.bincount(classes)[classes]
            return weights
    raise DataError(
        'weights="balanced" needs one class for each row, but no target is a CategoryBlock. '
        "Give one weight for each row instead."
    )
