"""`Plan`: each rank's batches, cut from an `Order`. They are a pure function of the seed and the epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted
from blocks.core.options import LoaderOptions, Weights
from blocks.core.types import Floats, Ints
from blocks.loader.chunked import by_chunks
from blocks.loader.order import Bucketed, Order, Repeated, Sequential, Shuffled, Weighted
from blocks.pipeline.dataset import Dataset, Role

_ORDER_STREAM = 1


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
        return self.indices[self.bounds[step] : self.bounds[step + 1]].astype(np.int64)


class EarlierRun(NamedTuple):
    """The part of an epoch that was given before the number of ranks or the batch size changed."""

    world: int
    bs: int
    steps: int


@dataclass(frozen=True, eq=False)
class Plan:
    """How ranks share an order: all get as many batches of at most `bs`."""

    order: Order
    bs: int
    drop_last: bool = False
    only_full: bool = False
    """Whether the rest of an epoch that goes on with another step size drops its short last step too."""

    @property
    def shuffles(self) -> bool:
        return self.order.shuffles

    def steps(self, world: int = 1, earlier: Sequence[EarlierRun] = ()) -> int:
        """The number of batches in an epoch, or in what is left of it. It is the same on every rank."""
        cut = self._cuts(world, earlier)[-1]
        if cut.length < cut.steps * world:
            other_fix = ", or drop_last=True" if self.shuffles else ""
            rows = (
                f"The epoch's last {counted(cut.length, 'row')}"
                if earlier
                else counted(len(self.order), "row")
            )
            raise DataError(
                f"{rows} cannot be shared among {world} ranks in equal numbers of non-empty batches of at most "
                f"{self.bs}. "
                + ("Go on with the next epoch by set_epoch, or pass" if earlier else "Pass")
                + " shard=False to give every rank all the rows"
                + (f"{other_fix}, or raise the batch size." if cut.length >= world else ".")
            )
        return cut.steps

    def batches(
        self, seed: int, epoch: int, rank: int = 0, world: int = 1, earlier: Sequence[EarlierRun] = ()
    ) -> Batches:
        self.steps(world, earlier)
        cuts, generator = self._cuts(world, earlier), _generator(seed, epoch, _ORDER_STREAM)
        indices = self.order.draw(generator)[: cuts[0].length]
        for number, (run, cut) in enumerate(zip(earlier, cuts, strict=False)):
            shares = self.order.deal(indices[: cut.length], generator, run.bs, run.world)
            given = [shares(each)[: cut.bounds(each)[run.steps]] for each in range(run.world)]
            indices = indices[np.isin(indices, np.concatenate(given), invert=True)]
            generator = _generator(seed, epoch, _ORDER_STREAM, number)
        mine = self.order.deal(indices[: cuts[-1].length], generator, self.bs, world)(rank)
        # A view would keep every rank's indices alive.
        return Batches(mine.copy() if world > 1 else mine, cuts[-1].bounds(rank))

    def share(self, rank: int, world: int) -> Ints:
        """The samples that a rank gets of an order that does not shuffle, even if they cannot be cut into batches."""
        generator = _generator(0)
        return self.order.deal(self.order.draw(generator), generator, self.bs, world)(rank)

    def _cuts(self, world: int, earlier: Sequence[EarlierRun]) -> list["_Cut"]:
        """One for each run. The first decides which samples the epoch has, and the others give the rest of those."""
        cuts: list[_Cut] = []
        left = len(self.order)
        for run in (*earlier, EarlierRun(world, self.bs, 0)):
            cut = _Cut(left, run.world, run.bs, evens_out=self.drop_last and bool(cuts))
            whole = _Cut(left - left % (run.bs * run.world), run.world, run.bs)
            if self.drop_last and (self.only_full or left < cut.steps * run.world if cuts else whole.length):
                cut = whole
            left = (left if cuts else cut.length) - cut.given(run.steps)
            cuts.append(cut)
        return cuts


@dataclass(frozen=True)
class _Cut:
    """`length` samples, cut into the batches of `world` ranks."""

    length: int
    world: int
    bs: int
    evens_out: bool = False
    """Whether the last two batches share their rows, for a model that was promised no tiny batch."""

    @property
    def steps(self) -> int:
        return -(-self.length // (self.bs * self.world))

    def bounds(self, rank: int) -> Ints:
        count, steps = len(range(rank, self.length, self.world)), self.steps
        # A rank that would run out one step early leaves a sample for its last batch.
        step = np.arange(steps + 1)
        bounds: Ints = np.minimum(step * self.bs, count - (steps - step))
        if self.evens_out and steps > 1:
            bounds[-2] = (bounds[-3] + count + 1) // 2
        return bounds

    def given(self, steps: int) -> int:
        """How many samples all ranks take in their first `steps`."""
        if not steps:
            return 0
        longer = self.length % self.world
        return int(
            longer * self.bounds(0)[steps] + (self.world - longer) * self.bounds(self.world - 1)[steps]
        )


def _generator(seed: int, *key: int) -> Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def plan_for(dataset: Dataset, options: LoaderOptions) -> Plan:
    if dataset.role is not Role.TRAIN:
        return Plan(by_chunks(Sequential(len(dataset)), dataset), options.val_bs or options.bs)
    if dataset.packing is not None and (option := options.reordering):
        raise DataError(f"{option} goes by rows, but each of these samples is made of several. Leave it out.")
    order: Order = Shuffled(len(dataset)) if options.shuffle else Sequential(len(dataset))
    if options.weights is not None:
        order = Weighted(_weights(dataset, options.weights))
    if options.repeats > 1:
        order = Repeated(order, options.repeats)
    order = by_chunks(order, dataset)
    if options.bucket:
        order = Bucketed(order, _lengths(dataset))
    drop_last = options.shuffle if options.drop_last is None else options.drop_last
    return Plan(order, options.bs, drop_last, only_full=bool(options.drop_last))


def keep_open_chunks(dataset: Dataset, plan: Plan) -> None:
    """For batches that are made one by one, with no reading ahead to hold a chunk from one to the next."""
    dataset.table.rows.reserve(2 * plan.order.bytes_open)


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
    total: Ints = sum(lengths[1:], lengths[0])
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
        is_numbers = getattr(getattr(given, "dtype", None), "kind", "O") in "iuf"
        listed = given if is_numbers else given.tolist() if hasattr(given, "tolist") else list(given)
        stated = np.asarray(listed, dtype=float)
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
            weights: Floats = (1 / np.bincount(classes).clip(1))[classes]
            return weights
    raise DataError(
        'weights="balanced" needs one class for each row, but no target is a CategoryBlock. '
        "Give one weight for each row instead."
    )
