"""What fitting needs to know of a table's columns: from memory, or from one pass over a table that is streamed.

Both give the same values in the same order, and so the same statistics to the last digit.
"""

import tempfile
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from blocks.api.cells import SKIP_ADVICE, Cells
from blocks.api.numbers import Mask
from blocks.core.errors import BadRows, DataError, Problem
from blocks.core.threads import sweep
from blocks.core.types import Array, Ints
from blocks.core.vocab import Label
from blocks.kinds.labels.levels import Levels
from blocks.kinds.tabular.columns import ReadDates, ReadLevels, ReadNumbers, column_of, in_blocks, table_of
from blocks.sources.columns import find_column
from blocks.sources.stored import Streamed

ReadValues: TypeAlias = ReadNumbers | ReadDates

_LONG = 100_000
_COLUMNS_AT_ONCE = 4


class Tally(NamedTuple):
    """A categorical column, as its levels and their counts."""

    levels: Levels
    """Each name of every split, once."""
    counts: Ints
    """In training, as are the `gaps`."""
    gaps: int


@dataclass(frozen=True)
class Narrowed:
    """A streamed table with only the columns `names`, which is in memory if they are small or if it `must_load`."""

    names: tuple[Hashable, ...]
    must_load: bool = False

    def __call__(self, cells: Cells) -> Cells:
        if not isinstance(cells.values, Streamed):
            return cells
        values = cells.values.select(find_column(table_of(cells), name, cells.name) for name in self.names)
        loads = self.must_load or values.table.fits(values.names)
        return replace(cells, values=values.loaded() if loads else values, _derived={})


class Scan:
    """Of a table in memory."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells

    def values(self, reader: ReadValues) -> Array:
        """Those of the training rows, in a new array."""
        # A mask reads memory in order, where the shuffled positions of the split would not.
        values: Array = self.cells.once(reader)[self.cells.once(in_training)]
        return values

    def tally(self, reader: ReadLevels) -> Tally:
        levels, train = self.cells.once(reader), self.cells.once(in_training)
        counts = np.zeros(len(levels.names) + 1, np.int64)
        for rows in in_blocks(len(train), least=len(counts)):
            counts += np.bincount((levels.codes[rows] + 1) * train[rows], minlength=len(counts))
        gaps = len(self.cells.splits.get("train", ())) - int(counts[1:].sum())
        return Tally(replace(levels, codes=np.arange(len(levels.names))), counts[1:], gaps)

    def has_nan(self, name: Hashable) -> bool:
        return bool(column_of(self.cells, name, "cat_names").hasnans)


@dataclass(frozen=True)
class Scanned:
    readers: tuple[ReadLevels | ReadValues, ...]

    def __call__(self, cells: Cells) -> Scan:
        cells = cells.once(Narrowed(tuple(each.name for each in self.readers)))
        if isinstance(cells.values, Streamed):
            return StreamedScan(cells, self.readers)
        levels = [each for each in self.readers if isinstance(each, ReadLevels)]

        def read(place: int) -> None:
            # A fault is raised again when its column's turn comes, so that every run reports the same one.
            with suppress(DataError):
                cells.once(levels[place])

        # Finding the levels is most of what a long table costs, and Arrow does that without the interpreter lock.
        if len(cells) >= _LONG:
            sweep(
                read,
                len(levels),
                workers=min(cells.options.workers, _COLUMNS_AT_ONCE),
                label="Reading columns",
            )
        return Scan(cells)


class StreamedScan(Scan):
    """A median needs all of a column's numbers. They wait in a temporary file, and come back column by column."""

    def __init__(self, cells: Cells, readers: Sequence[ReadLevels | ReadValues]) -> None:
        super().__init__(cells)
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this does.
        weakref.finalize(self, self._file.close)
        self._runs: dict[ReadValues, list[tuple[int, int]]] = defaultdict(list)
        self._dtypes: dict[ReadValues, np.dtype[np.generic]] = {}
        self._counts: dict[ReadLevels, Counter[Label]] = defaultdict(Counter)
        self._ordered: set[ReadLevels] = set()
        self._with_nan: set[Hashable] = set()
        self.extremes: dict[ReadValues, list[Array]] = defaultdict(list)
        """The least and greatest value of each piece, in any split, and a gap if it has one."""

        def take(piece: Cells) -> None:
            for reader in readers:
                self._take(Scan(piece), reader)

        each_piece(cells, take)

    def values(self, reader: ReadValues) -> Array:
        runs, done = self._runs[reader], 0
        content = np.empty(sum(size for _, size in runs), np.uint8)
        for start, size in runs:
            self._file.seek(start)
            done += self._file.readinto(content[done : done + size].data)
        return content.view(self._dtypes[reader])

    def tally(self, reader: ReadLevels) -> Tally:
        found = self._counts[reader]
        # Only now is it known whether all the names are whole numbers, and which are one name spelt twice.
        levels = Levels.of(
            list(found), untyped=self.cells.rows.file is not None and reader not in self._ordered
        )
        counts = np.bincount(levels.codes, list(found.values()), len(levels.names)).astype(np.int64)
        gaps = len(self.cells.splits.get("train", ())) - int(counts.sum())
        return Tally(Levels(np.arange(len(counts)), levels.names, reader in self._ordered), counts, gaps)

    def has_nan(self, name: Hashable) -> bool:
        return name in self._with_nan

    def _take(self, piece: Scan, reader: ReadLevels | ReadValues) -> None:
        if isinstance(reader, ReadLevels):
            levels, counts, _ = piece.tally(reader)
            self._counts[reader].update(dict(zip(levels.names, counts.tolist(), strict=True)))
            if levels.ordered:
                self._ordered.add(reader)
            if piece.has_nan(reader.name):
                self._with_nan.add(reader.name)
            return
        values, whole = piece.values(reader), piece.cells.once(reader)
        self._runs[reader].append((self._file.tell(), self._file.write(values.view(np.uint8).data)))
        self._dtypes[reader] = values.dtype
        self.extremes[reader].append(np.array([np.fmin.reduce(whole), np.fmax.reduce(whole), whole.max()]))


def each_piece(cells: Cells, task: Callable[[Cells], object]) -> None:
    """Run `task` on each piece of a streamed table. The rows that it refuses are refused together, at the end."""
    train = cells.once(in_training)
    first: Problem | None = None
    details: dict[int, str] = {}
    for rows, frame in cells.values.pieces():
        splits = {"train": np.flatnonzero(train[rows])} if cells.splits else {}
        try:
            task(replace(cells, values=frame, rows=cells.rows.take(rows), splits=splits, _derived={}))
        except BadRows as fault:
            first = first or fault.problem
            if fault.problem.kind == first.kind:
                faults = (each.detail for each in fault.problem.rows)
                details |= zip(rows[list(fault.rows)].tolist(), faults, strict=True)
    if first is not None:
        cells.refuse(
            sorted(details), first.kind, first.fix.removesuffix(SKIP_ADVICE).rstrip(), details.__getitem__
        )


def in_training(cells: Cells) -> Mask:
    mask = np.zeros(len(cells), bool)
    if cells.splits:
        mask[cells.train] = True
    return mask
