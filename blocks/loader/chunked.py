"""The order of rows that are read by chunks, such as a Parquet file's row groups.

Each rank gets whole chunks. It reads several side by side, in lanes that come from different parts of the files,
so that a batch is well mixed even where the files are sorted by class.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from blocks.core.errors import warn
from blocks.core.types import Array, Floats, Ints
from blocks.loader.order import Order, Shares
from blocks.pipeline.dataset import Dataset, in_parts
from blocks.sources.shards import Chunks

# From files sorted by class, each lane adds a class to a batch, and 64 give more than a full shuffle does.
_LEAST_LANES, _MOST_LANES = 4, 64
# An order must be the same on every machine, so these cannot follow its memory.
_USUAL_BYTES, _MOST_BYTES = 128 << 20, 2 << 30
_MOST_CHUNKS_MEASURED = 256


@dataclass(frozen=True, eq=False)
class Chunked(Order):
    """The samples of another order, dealt so that each chunk is read once, and by one rank as a rule."""

    order: Order
    chunks: Chunks
    """Whose bounds are samples."""
    lanes: int

    def __len__(self) -> int:
        return len(self.order)

    @property
    def shuffles(self) -> bool:
        return self.order.shuffles

    @property
    def keeps_runs(self) -> bool:
        return True

    @property
    def bytes_open(self) -> int:
        return self.lanes * int(self.chunks.nbytes.max())

    def draw(self, generator: Generator) -> Ints:
        return self.order.draw(generator)

    def deal(self, indices: Ints, generator: Generator, bs: int, world: int) -> Shares:
        if not (self.shuffles and len(indices)):
            return super().deal(indices, generator, bs, world)
        count = len(self.chunks.nbytes)
        turns = _spread(count, self.lanes, generator).astype(np.min_scalar_type(count))
        by_chunk = _sorted_by(indices, np.concatenate([turns[self._of(part)] for part in in_parts(indices)]))
        shares, seed = np.array_split(by_chunk, world), int(generator.integers(2**63))
        return lambda rank: self._mixed(shares[rank], np.random.default_rng((seed, rank)))

    def _of(self, indices: Ints) -> Ints:
        return self.chunks.of(indices % len(self))

    def _mixed(self, share: Ints, generator: Generator) -> Ints:
        """`share` is grouped by chunk. Each index gets a time from 0 to 1, which every lane fills evenly."""
        counts = np.zeros(len(self.chunks.nbytes), np.int64)
        starts, place = np.full_like(counts, len(share)), 0
        for part in in_parts(share):
            np.add.at(counts, chunks := self._of(part), 1)
            np.minimum.at(starts, chunks, np.arange(place, place + len(part)))
            place += len(part)
        times = np.empty(len(share), np.uint32)
        for lane in _lanes(np.flatnonzero(counts), counts, self.lanes):
            lane = generator.permutation(lane)
            for chunk, (begin, end) in zip(lane, _spans(counts[lane], generator), strict=True):
                own = slice(starts[chunk], starts[chunk] + counts[chunk])
                within = (np.arange(counts[chunk]) + generator.random(counts[chunk])) / counts[chunk]
                # The repeats of a sample stay together.
                within[1:][np.diff(share[own] % len(self)) == 0] = 0
                times[own] = (begin + (end - begin) * np.maximum.accumulate(within)) * (2**32 - 1)
        return _sorted_by(share, times)


def _spread(count: int, lanes: int, generator: Generator) -> Ints:
    """A turn for each chunk, such that any run of turns has chunks from all over the files."""
    strata = np.array_split(np.arange(count), min(lanes, count))
    times = [(generator.permutation(len(each)) + generator.random(len(each))) / len(each) for each in strata]
    return np.concatenate(times).argsort().argsort()


def _lanes(chunks: Ints, counts: Ints, lanes: int) -> list[Ints]:
    """Neighbouring chunks, with about as many samples in each lane."""
    if len(chunks) <= lanes:
        return list(chunks[:, None])
    middles = np.cumsum(counts[chunks]) - counts[chunks] / 2
    numbers = (middles * lanes / counts.sum()).astype(np.int64)
    return np.split(chunks, np.flatnonzero(np.diff(numbers)) + 1)


def _spans(counts: Ints, generator: Generator) -> Floats:
    """When each chunk of a lane begins and ends. They are shifted, or all lanes would want their next at once."""
    edges = np.concatenate([[0.0], np.cumsum(counts)])
    edges[1:-1] += generator.uniform(-0.5, 0.5) * min(counts[0], counts[-1])
    spans: Floats = np.stack([edges[:-1], edges[1:]], axis=1) / edges[-1]
    return spans


def _sorted_by(values: Ints, keys: Array) -> Ints:
    """A stable sort by keys of at most 32 bits, in 8 more bytes for each where `argsort` would take 16."""
    if len(values) > 2**32:
        return values[np.argsort(keys, kind="stable")]
    packed, place = np.empty(len(values), np.uint64), 0
    for part in in_parts(keys):
        places = np.arange(place, place + len(part), dtype=np.uint64)
        packed[place : place + len(part)] = part.astype(np.uint64) << 32 | places
        place += len(part)
    packed.sort()
    packed &= 2**32 - 1
    return values[packed.view(np.int64)]


def by_chunks(order: Order, dataset: Dataset) -> Order:
    if (chunks := dataset.chunks) is None:
        return order
    if not order.shuffles:
        return Chunked(order, chunks, 1)
    size = max(1, int(chunks.nbytes.mean()))
    needed = min(_lanes_for_classes(dataset, chunks), len(chunks.nbytes))
    most = max(2, min(_MOST_LANES, _MOST_BYTES // size))
    if 2 * most < needed:
        warn(
            f"The rows are sorted by class, and lie in chunks of {size >> 20} MB, of which only {most} are open "
            "at a time. So a batch has few classes. Write the files with smaller row groups, or in random order."
        )
    return Chunked(order, chunks, min(most, max(needed, _USUAL_BYTES // size, _LEAST_LANES)))


def _lanes_for_classes(dataset: Dataset, chunks: Chunks) -> int:
    """It follows from how much likelier two rows of one chunk are to share their class than any two rows."""
    targets = dataset.table.columns[dataset.pipeline.n_inp :]
    if (classes := next((each.classes for each in targets if each.classes is not None), None)) is None:
        return 0
    measured = np.unique(np.linspace(0, len(chunks.nbytes) - 1, _MOST_CHUNKS_MEASURED).astype(int))
    samples = (dataset.samples[chunks.bounds[chunk] : chunks.bounds[chunk + 1]] for chunk in measured)
    within, total = 0.0, np.zeros(int(classes.max()) + 1)
    for each in samples:
        counts = np.bincount(classes[dataset.table.rows_of(each)], minlength=len(total))
        within += int(counts @ (counts - 1)) / max(len(each) - 1, 1)
        total += counts
    within, anywhere = within / total.sum(), np.square(total / total.sum()).sum()
    return min(_MOST_LANES, round(2 * min(_MOST_LANES, 1 / anywhere) * (within - anywhere)))
