"""A fitted table: from rows to ids and scaled values, and back."""

import os
import re
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np
import torch

from blocks.api.cells import Cells
from blocks.api.encoder import Column, Encoder, FeatureColumn
from blocks.api.findings import BlockData, BlockReport
from blocks.api.numbers import refuse_lossy_cast, refuse_values
from blocks.core.errors import DataError, excerpt, listing
from blocks.core.spec import Spec
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run
from blocks.core.vocab import NA, Vocab
from blocks.kinds.labels.classes import matched
from blocks.kinds.labels.levels import BLANK, UNKNOWN, Levels, spelling
from blocks.kinds.tabular.columns import ReadDates, ReadLevels, ReadNumbers, column_of, in_blocks, table_of
from blocks.kinds.tabular.dates import DAY, HOUR, TIME, DateFormat, Times
from blocks.kinds.tabular.scan import ReadValues, Scanned, StreamedScan, each_piece
from blocks.sources.cells import NUMBER
from blocks.sources.columns import find_column

if TYPE_CHECKING:
    from pandas import Series

CATEGORICAL = "categorical"
CONTINUOUS = "continuous"

# The levels of a `_na` column.
_MARKS = Vocab([NA, False, True])
_PRESENT, _FILLED = 1, 2
_BLANK_ROWS_TO_REFUSE = 10
_UNLIKELY = 0.001
_FLOAT32_DIGITS = 9
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_DATE_PARTS = {"month": range(1, 13), "day": range(1, 32), "weekday": range(7), "hour": range(24)}
_SECOND = 10**6


@saved_as("table categorical")
@dataclass(frozen=True)
class Categorical:
    name: Hashable
    levels: Vocab
    """`#na#`, then the levels of the training rows."""
    new_share: float = 1.0
    """The share of training's values that were alone in their level, which is the chance of a new one."""
    gap_share: float = 1.0
    gap_words: tuple[str, ...] = ()
    """The levels that pandas reads as NaN, unless training had NaN too."""

    def encode(self, cells: Cells, na_values: tuple[str, ...]) -> Array:
        """A row's id follows from its own cell. The other rows can only get the column refused."""
        found = cells.once(self.reader(na_values))
        by_name = np.append(self.places(cells, replace(found, codes=np.arange(len(found.names)))), BLANK)
        if not cells.splits and (places := by_name[found.codes]).min() < 0:
            self._refuse_new(cells, found, places, na_values)
        ids: Array = np.maximum(by_name, 0).astype(np.min_scalar_type(len(self.levels)))[found.codes]
        return ids

    def reader(self, na_values: tuple[str, ...]) -> ReadLevels:
        return ReadLevels(self.name, na_values)

    def places(self, cells: Cells, found: Levels) -> Ints:
        return matched(cells, found, self.levels, f"levels of {excerpt(self.name)}")

    def _refuse_new(self, cells: Cells, found: Levels, places: Ints, na_values: tuple[str, ...]) -> None:
        column = column_of(cells, self.name, "cat_names")
        self._refuse_lost_words(cells, column)
        self._refuse_codes(cells, found, places)
        self._refuse_strangers(cells, found, places)
        if not found.names and not column.isin([NA, *na_values]).any():
            _refuse_blank_column(cells, self.name, self.gap_share, repr(NA))

    def _refuse_lost_words(self, cells: Cells, column: "Series") -> None:
        if self.gap_words and column.hasnans:
            cells.refuse(
                np.flatnonzero(column.isna()),
                f"have NaN in {excerpt(self.name)}, where training had the level {listing(self.gap_words)}",
                'pandas reads that level as NaN unless it is given keep_default_na=False. Write a true gap as "".',
                lambda row: "NaN",
            )

    def _refuse_codes(self, cells: Cells, found: Levels, places: Ints) -> None:
        """A number is no new level where all are words."""
        numbers = [name for name in found.among(places == UNKNOWN) if re.fullmatch(NUMBER, str(name))]
        if numbers and self.new_share < 1 and not any(re.search("[0-9]", str(name)) for name in self.levels):
            cells.refuse(
                np.flatnonzero(found.places_in(numbers) >= 0),
                f"have a number in {excerpt(self.name)}, where training had {listing(self.levels[1:], 5)}",
                "Spell them as in training.",
                lambda row: excerpt(found.names[found.codes[row]]),
            )

    def _refuse_strangers(self, cells: Cells, found: Levels, places: Ints) -> None:
        """One row may have a new level, and in a column of names every row may."""
        count = int((places != BLANK).sum())
        if count > 1 and places.max() < 0 and self.new_share**count < _UNLIKELY:
            raise DataError(
                f"{cells.name}: no value of {excerpt(self.name)} was seen in training. Here it has "
                f"{listing(found.names, 5)}; there it had {listing(self.levels[1:], 5)}.\nSpell them as in "
                f"training. If all are new indeed, write {NA!r} in their place, or train with `levels` that list them."
            )


def _refuse_blank_column(cells: Cells, name: Hashable, gap_share: float, stand_in: str) -> None:
    if len(cells) >= _BLANK_ROWS_TO_REFUSE and gap_share ** len(cells) < _UNLIKELY**2:
        raise DataError(
            f"{cells.name}: {excerpt(name)} is blank in all {len(cells)} rows, and in training it was in "
            f"{gap_share:.0%}. Check how the column was read or joined. If it is not known, fill it with {stand_in}."
        )


@saved_as("table continuous")
@dataclass(frozen=True)
class Continuous:
    name: Hashable
    fill: float | None
    """What stands in for a gap; without one, gaps are refused."""
    marks_gaps: bool
    mean: float = 0.0
    scale: float = 1.0
    gap_share: float = 1.0

    def encode(self, cells: Cells, numbers: Floats, out: Array) -> None:
        """Write the scaled numbers into `out`."""
        if not cells.splits and self.fill is not None and np.isnan(numbers).all():
            _refuse_blank_column(cells, self.name, self.gap_share, f"{self.fill:g}")
        if not self.takes(numbers):
            if self.fill is None:
                problem = f"have a gap in {excerpt(self.name)}"
                refuse_values(cells, numbers, np.isnan, problem, "Fill them, or add FillMissing to `procs`.")
            refuse_lossy_cast(
                cells, self._scaled(numbers), "float32", f"Rescale the column {excerpt(self.name)}."
            )
        filled = self._scaled(np.array([self.fill or 0.0]))
        for rows in in_blocks(len(numbers)):
            scaled = self._scaled(numbers[rows])
            scaled[np.isnan(scaled)] = filled
            out[rows] = scaled

    def takes(self, numbers: Floats) -> bool:
        """Whether none of them has to be refused."""
        ends = self._scaled(np.array([np.fmin.reduce(numbers), np.fmax.reduce(numbers)]))
        return not (np.abs(ends) > _FLOAT32_MAX).any() and (
            self.fill is not None or not np.isnan(numbers).any()
        )

    def decode(self, scaled: Array) -> Floats:
        """The numbers with the fewest digits that encode as `scaled`, so that 22 is not 21.9999996."""
        near: Floats = scaled.astype(np.float64) * self.scale + self.mean
        best = near
        for digits in reversed(range(_FLOAT32_DIGITS - int(np.log10(self.scale)))):
            rounded = near.round(digits) + 0.0
            best = np.where(self._scaled(rounded).astype(np.float32) == scaled, rounded, best)
        return best

    def _scaled(self, numbers: Floats) -> Floats:
        scaled = numbers - self.mean
        scaled /= self.scale
        return scaled


@saved_as("table date")
@dataclass(frozen=True)
class Date:
    """The parts that come round again are categorical. The year is a number, so that next year is no stranger."""

    name: Hashable
    format: DateFormat
    has_hour: bool
    start: int
    """The first instant of training, in microseconds from 1970."""
    year: Continuous
    elapsed: Continuous
    """In days from `start`."""

    @property
    def parts(self) -> dict[str, Vocab]:
        parts = {part: Vocab([NA, *values]) for part, values in _DATE_PARTS.items()}
        return parts if self.has_hour else {part: parts[part] for part in parts if part != "hour"}

    def encode(self, cells: Cells, times: Times, ids: Array, values: Array) -> None:
        """Write the categorical parts into the columns of `ids`, and the others into those of `values`."""
        if not cells.splits and np.isnat(times).all():
            _refuse_blank_column(cells, self.name, self.year.gap_share, "a date")
        clock = self.format.clock(times)
        if self.format.places:
            zones = self.format.zones_of(column_of(cells, self.name, "date_names"), times)
            clock = np.choose(zones, [each.clock(times) for each in self.format.in_each_zone()])
        local = DateFormat().local(clock)
        for place, part in enumerate(self.parts):
            numbers = getattr(local, "day_of_week" if part == "weekday" else part).to_numpy()
            ids[:, place] = np.nan_to_num(numbers - _DATE_PARTS[part].start + 1)
        self.year.encode(cells, local.year.to_numpy(np.float64), values[:, 0])
        self.elapsed.encode(cells, days_from(self.start, times), values[:, 1])

    def decode(self, ids: Array, values: Array) -> list[object]:
        """The roundest times that encode as these do, each in the first zone that gives it its day and hour."""
        readings = [self._decoded(each, ids, values) for each in self.format.in_each_zone()]
        zones = np.argmax([fits for _, fits in readings], axis=0).tolist()
        return [readings[zone][0][row] for row, zone in enumerate(zones)]

    def _decoded(self, format: DateFormat, ids: Array, values: Array) -> tuple[list[object], Array]:
        scaled = values[:, 1]
        near = self.start + (
            (scaled.astype(np.float64) * self.elapsed.scale + self.elapsed.mean) * DAY
        ).astype(np.int64)
        offset = format.clock(near.view(TIME)).view(np.int64) - near

        def rounded(unit: int) -> Ints:
            return np.asarray((near + offset + unit // 2) // unit * unit - offset)

        best = near
        for found in map(rounded, (1000, _SECOND, 60 * _SECOND, HOUR, DAY)):
            again = self.elapsed._scaled(days_from(self.start, found.view(TIME))).astype(np.float32)
            best = np.where(again == scaled, found, best)
        # float32 may not tell a day's last seconds from midnight, but the day has an id of its own.
        midnight = rounded(DAY)
        local = format.local(best.view(TIME))
        is_same_day = local.day.to_numpy() == ids[:, 1]
        fits = is_same_day & (local.hour.to_numpy() + 1 == ids[:, -1]) if self.has_hour else is_same_day
        times = np.where(is_same_day, best, midnight - _SECOND * (best >= midnight)).view(TIME)
        return list(format.local(np.where(ids[:, 0] > 0, times, np.datetime64("NaT", "us")))), fits


def days_from(start: int, times: Times) -> Floats:
    return np.asarray((times - np.datetime64(start, "us")) / np.timedelta64(1, "D"))


@saved_as("table")
@dataclass(frozen=True)
class TabularEncoder(Encoder):
    cats: tuple[Categorical, ...]
    conts: tuple[Continuous, ...]
    na_values: tuple[str, ...]
    dates: tuple[Date, ...] = ()

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (
            Spec(CATEGORICAL, "int64", (len(self.classes),)),
            Spec(CONTINUOUS, "float32", (len(self.cont_names),)),
        )

    @property
    def keys(self) -> tuple[str, ...]:
        return ("cat", "cont")

    @cached_property
    def classes(self) -> dict[Hashable, Vocab]:
        """The levels of each column of the first member: the table's own, marks of gaps, then parts of dates."""
        classes = {cat.name: cat.levels for cat in self.cats}
        classes |= {self._part_name(cont.name, "na"): _MARKS for cont in self._marked}
        parts = ((date.name, *pair) for date in self.dates for pair in date.parts.items())
        return classes | {self._part_name(name, part): levels for name, part, levels in parts}

    @property
    def cat_names(self) -> list[Hashable]:
        return list(self.classes)

    @property
    def cont_names(self) -> list[Hashable]:
        parts = (self._part_name(date.name, part) for date in self.dates for part in ("year", "elapsed"))
        return [*(cont.name for cont in self.conts), *parts]

    @property
    def cardinalities(self) -> list[int]:
        """How many rows an embedding needs for each of `cat_names`."""
        return list(map(len, self.classes.values()))

    @cached_property
    def names(self) -> tuple[Hashable, ...]:
        """The columns of the table that it reads."""
        return tuple(each.name for each in self.readers)

    @property
    def readers(self) -> tuple[ReadLevels | ReadValues, ...]:
        return (
            *(cat.reader(self.na_values) for cat in self.cats),
            *(ReadNumbers(cont.name, self.na_values) for cont in self.conts),
            *(ReadDates(date.name, date.format, self.na_values) for date in self.dates),
        )

    def encode(self, cells: Cells) -> Column:
        names = tuple(find_column(cells.once(table_of), name, cells.name) for name in self.names)
        if isinstance(scan := cells.once(Scanned(self.readers)), StreamedScan):
            return self._streamed(scan, names)
        cells = scan.cells
        members = self.arrays(cells, (cat.encode(cells, self.na_values) for cat in self.cats))
        return TabularColumn(members, names)

    def arrays(self, cells: Cells, cats: Iterable[Array]) -> tuple[Array, ...]:
        """The members for rows in memory, given the ids of each of `self.cats`."""
        smallest = np.min_scalar_type(max(self.cardinalities, default=0))
        ids = np.empty((len(cells), len(self.classes)), smallest)
        values = np.empty((len(cells), len(self.cont_names)), np.float32)
        for place, own in enumerate(cats):
            ids[:, place] = own
        for place, cont in enumerate(self.conts):
            cont.encode(cells, cells.once(ReadNumbers(cont.name, self.na_values)), values[:, place])
        for place, cont in enumerate(self._marked, len(self.cats)):
            ids[:, place] = np.isnan(cells.once(ReadNumbers(cont.name, self.na_values))) + np.uint8(_PRESENT)
        for date, own_ids, own_values in self._of_dates(ids, values):
            date.encode(
                cells, cells.once(ReadDates(date.name, date.format, self.na_values)), own_ids, own_values
            )
        return (ids, values)[: len(self.specs)]

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.tabular.checks import inspect

        return inspect(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        ids, values = members[0].numpy(), members[-1].float().numpy()
        columns = {cat.name: cat.levels[ids[:, place]] for place, cat in enumerate(self.cats)}
        numbers = {cont.name: cont.decode(values[:, place]) for place, cont in enumerate(self.conts)}
        for place, cont in enumerate(self._marked, len(self.cats)):
            numbers[cont.name][ids[:, place] == _FILLED] = np.nan
        columns |= {name: column.tolist() for name, column in numbers.items()}
        columns |= {date.name: date.decode(*own) for date, *own in self._of_dates(ids, values)}
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    @property
    def _marked(self) -> list[Continuous]:
        return [cont for cont in self.conts if cont.marks_gaps]

    @cached_property
    def _taken_names(self) -> frozenset[Hashable]:
        return frozenset(self.names)

    def _part_name(self, name: Hashable, part: str) -> str:
        own = f"{name}_{part}"
        while own in self._taken_names:
            own += "_"
        return own

    def _of_dates(self, ids: Array, values: Array) -> Iterator[tuple[Date, Array, Array]]:
        """Each date with its own columns of the two members."""
        first = len(self.cats) + len(self._marked)
        for place, date in enumerate(self.dates):
            own = len(self.conts) + 2 * place
            yield date, ids[:, first : (first := first + len(date.parts))], values[:, own : own + 2]

    def _streamed(self, scan: StreamedScan, names: tuple[Hashable, ...]) -> Column:
        cells = scan.cells
        # The scan has read every cell. Only to name the rows that will not encode does it take another pass.
        if not cells.splits or not self._takes_all(scan):
            each_piece(
                cells,
                lambda piece: self.arrays(piece, (cat.encode(piece, self.na_values) for cat in self.cats)),
            )
        known = []
        for cat in self.cats:
            found = scan.tally(cat.reader(self.na_values)).levels
            ids = np.maximum(cat.places(cells, found), 0).tolist()
            known.append(dict(zip(map(spelling, found.names), ids, strict=True)))
        # With some split, a batch is not held to what is asked of a whole table of new rows.
        blank = Cells(cells.values, cells.rows, cells.name, cells.options, splits={"train": np.arange(0)})
        return StreamedColumn(self, blank, known, names)

    def _takes_all(self, scan: StreamedScan) -> bool:
        ends = {reader.name: np.concatenate(parts) for reader, parts in scan.extremes.items()}
        return all(cont.takes(ends[cont.name]) for cont in self.conts) and all(
            date.elapsed.takes(days_from(date.start, ends[date.name])) for date in self.dates
        )


class TabularColumn(FeatureColumn):
    def __init__(self, members: tuple[Array, ...], names: tuple[Hashable, ...]) -> None:
        self._members = members
        self.names = names

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return _tensors(*[each.take(rows, axis=0) for each in self._members])


class StreamedColumn(FeatureColumn):
    """It holds nothing for each row. A chunk is encoded when it is first used, and kept while the table keeps it."""

    needs_workers = True

    def __init__(
        self, encoder: TabularEncoder, cells: Cells, known: list[dict[str, int]], names: tuple[Hashable, ...]
    ) -> None:
        """`known` has, for each categorical column, the id of every spelling in it."""
        self._encoder, self._cells, self._known = encoder, cells, known
        self.names = names
        table, positions = cells.values.table, cells.values.positions
        by_chunk = (
            not any(each.reads_rows for each in table.shards) and (positions[1:] > positions[:-1]).all()
        )
        self._bounds = np.searchsorted(positions, table.bounds.astype(positions.dtype)) if by_chunk else None
        # A forked process must not wait for a lock that a thread of its parent held.
        self._by_process: dict[int, tuple[threading.Lock, WeakKeyDictionary[object, tuple[Array, ...]]]] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_by_process": {}}

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        if self._bounds is None:
            return _tensors(*self._encoded(rows))
        order = np.argsort(rows)
        rising = rows[order]
        chunks = np.searchsorted(self._bounds, rising, "right") - 1
        starts, own = np.flatnonzero(np.diff(chunks, prepend=-1)), rising - self._bounds[chunks]
        parts = [
            [each.take(own[start:stop], axis=0) for each in self._of_chunk(chunk, self._bounds)]
            for chunk, (start, stop) in zip(
                chunks[starts].tolist(), pairwise([*starts.tolist(), len(rows)]), strict=True
            )
        ]
        back = np.argsort(order)
        return _tensors(*(np.concatenate(each).take(back, axis=0) for each in zip(*parts, strict=True)))

    def _of_chunk(self, chunk: int, bounds: Ints) -> tuple[Array, ...]:
        values = self._cells.values
        held = values.table.hold(chunk, values.names)
        lock, encoded = self._by_process.get(os.getpid()) or self._by_process.setdefault(
            os.getpid(), (threading.Lock(), WeakKeyDictionary())
        )
        if held not in encoded:
            with lock:
                if held not in encoded:
                    # All at once, a chunk of a million rows would be copied several times over.
                    rows = np.arange(bounds[chunk], bounds[chunk + 1])
                    parts = [self._encoded(rows[some]) for some in in_blocks(len(rows))]
                    encoded[held] = tuple(map(np.concatenate, zip(*parts, strict=True)))
        return encoded[held]

    def _encoded(self, rows: Ints) -> tuple[Array, ...]:
        encoder, cells = self._encoder, self._cells
        cells = replace(cells, values=cells.values.at(rows), rows=cells.rows.take(rows), _derived={})

        def ids_of(cat: Categorical, known: dict[str, int]) -> Array:
            found = cat.reader(encoder.na_values)(cells)
            return np.array([*(known[spelling(name)] for name in found.names), 0])[found.codes]

        return encoder.arrays(cells, map(ids_of, encoder.cats, self._known))


def _tensors(ids: Array, *values: Array) -> tuple[Member, ...]:
    return torch.from_numpy(ids.astype(np.int64)), *map(torch.from_numpy, values)
