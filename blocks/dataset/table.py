"""The encoded columns of some rows, and the way between rows and samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blocks.core.errors import DataError
from blocks.core.types import Ints
from blocks.fields.base import Column
from blocks.sources.rows import Rows


@dataclass(frozen=True, eq=False)
class Table:
    """The encoded columns of some rows. The splits of one build share a table."""

    rows: Rows
    columns: tuple[Column, ...]

    def __post_init__(self) -> None:
        windowed = [column.parents for column in self.columns if column.parents is not None]
        if not all(np.array_equal(parents, windowed[0]) for parents in windowed):
            raise DataError("Two blocks split their rows into different windows. Give `stride` to only one.")

    @cached_property
    def parents(self) -> Ints | None:
        """The row of each sample, where rows are split into windows."""
        return next((column.parents for column in self.columns if column.parents is not None), None)

    def rows_of(self, samples: Ints) -> Ints:
        return samples if self.parents is None else self.parents[samples]

    def samples_of(self, rows: Ints) -> Ints:
        if self.parents is None:
            return rows
        starts, stops = (np.searchsorted(self.parents, rows, side) for side in ("left", "right"))
        counts = stops - starts
        samples: Ints = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return samples
