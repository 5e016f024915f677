"""From the loader options to the epoch plan of one split."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted
from blocks.core.options import LoaderOptions
from blocks.core.types import Floats, Ints
from blocks.pipeline.dataset import Dataset, Role

# Lengths are sorted within pools of this many batches: little padding, yet new neighbours each epoch.
_BATCHES_PER_POOL = 50
_ORDER_STREAM = 1


@dataclass(frozen=True)
class Epoch:
    """One rank's batches for one epoch.

    A batch is an array of indices. An index is `sample + count * repeat`, where `repeat` is the number of
    times that the sample has already come in this epoch, so that each coming gets its own draws.
    """

    indices: Ints
    bounds: Ints

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, step: int) -> Ints:
        return self.indices[self.bounds[step] : self.bounds[step + 1]]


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
        indices = self._order(generator)[: self._kept(world)]
        if self.lengths is not None:
            indices = _bucketed(indices, self.lengths[indices % self.count], self.bs * world, generator)
        mine = indices[rank::world]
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


def _bucketed(indices: Ints, lengths: Ints, width: int, generator: np.random.Generator) -> Ints:
    pools = np.arange(len(indices)) // (width * _BATCHES_PER_POOL)
    indices = indices[np.lexsort((lengths, pools))]
    whole = len(indices) - len(indices) % width
    return np.concatenate(
        [generator.permutation(indices[:whole].reshape(-1, width)).ravel(), indices[whole:]]
    )


def plan_for(dataset: Dataset, options: LoaderOptions) -> Plan:
    if dataset.role is not Role.TRAIN:
        return Plan(len(dataset), options.val_bs or options.bs)
    return Plan(
        len(dataset),
        options.bs,
        options.shuffle,
        options.shuffle if options.drop_last is None else options.drop_last,
        None if options.weights is None else _weights(dataset, options.weights),
        _lengths(dataset) if options.bucket else None,
    )


def _lengths(dataset: Dataset) -> Ints:
    rows = dataset.table.rows_of(dataset.samples)
    lengths = [
        column.lengths[rows if column.segments is None else dataset.samples]
        for column in dataset.table.columns[: dataset.pipeline.n_inp]
        if column.lengths is not None
    ]
    if not lengths:
        raise DataError(
            "bucket=True batches texts of like length, but no input is a TextBlock. Leave it out."
        )
    total: Ints = np.sum(lengths, axis=0)
    return total


def _weights(dataset: Dataset, given: Any) -> Floats:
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
