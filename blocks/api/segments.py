"""Samples that are not whole rows, such as the windows of a long text."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np

from blocks.core.errors import DataError
from blocks.core.types import Array, Ints

if TYPE_CHECKING:
    from blocks.api.encoder import Column


@dataclass(frozen=True, eq=False)
class Segments:
    """Stretches of a column's rows, one for each sample. Splits are made of rows, and batches of samples."""

    rows: Ints
    """The row of each segment, in rising order."""
    starts: Ints
    """Where each starts in its row, in the column's own unit, such as tokens."""
    lengths: Ints

    @classmethod
    def windows(cls, lengths: Ints, size: int, overlap: int, *, from_end: bool = False) -> Self:
        """As many windows as cover rows of these `lengths`, each sharing `overlap` places with the next."""
        step = size - overlap
        counts = 1 + np.maximum(0, -((size - lengths) // step))
        rows = np.repeat(np.arange(len(lengths)), counts)
        offsets = places(counts) * step
        kept = np.minimum(lengths[rows] - offsets, size)
        return cls(rows, lengths[rows] - offsets - kept if from_end else offsets, kept)

    def rows_of(self, samples: Ints) -> Ints:
        return self.rows[samples]

    def samples_of(self, rows: Ints) -> Ints:
        """Every sample of each of `rows`, in their order."""
        # A search for each row would miss the processor's cache at every step.
        counts = np.bincount(self.rows, minlength=int(rows.max(initial=0)) + 1)
        starts, counts = (np.cumsum(counts) - counts)[rows], counts[rows]
        if counts.max(initial=0) <= 1:
            return np.asarray(starts[counts > 0])
        return np.repeat(starts, counts) + places(counts)


@dataclass(frozen=True, eq=False)
class Joined:
    """The segments of a batch whose samples are each made of several, end to end."""

    rows: Ints
    starts: Ints
    lengths: Ints
    counts: Ints
    """How many of the segments each sample has."""


class Packing(ABC):
    """Joins the rows of one split into samples: anew in each epoch, and always into as many."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, indices: Ints, seed: int | None, epoch: int) -> Joined:
        """A pure function, called from several threads. With no `seed`, it gives the one fixed arrangement."""


def shared_segments(columns: Iterable["Column"]) -> Segments | None:
    """The samples of a table. A column without segments gives its whole row to each sample of that row."""
    given = [column.segments for column in columns if column.segments is not None]
    if not all(np.array_equal(each.rows, given[0].rows) for each in given[1:]):
        raise DataError("Two blocks split their rows into different windows. Give `stride` to only one.")
    return given[0] if given else None


def places(lengths: Array) -> Ints:
    """0, 1, 2 and so on within each of several runs: `[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    within: Ints = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return within
