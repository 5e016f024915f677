"""Windows of time series: some steps of the past as the input, and the steps that follow as the target.

A window belongs to the row of its first target, and so to that row's split. One with no target belongs to its last row.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport
from blocks.api.numbers import Mask, refuse_lossy_cast
from blocks.api.predictions import per_sample, wrong_shape
from blocks.api.segments import Segments
from blocks.core.checks import bad_value, require_whole
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Floats, Ints, Member, Run
from blocks.kinds.labels.block import REGRESSION, as_written
from blocks.kinds.labels.levels import BLANK, Levels
from blocks.kinds.tabular.block import Columns, Procs, fit_continuous, require_columns, require_na_values
from blocks.kinds.tabular.columns import (
    ReadDates,
    ReadLevels,
    ReadNumbers,
    WholeRow,
    cell_quoter,
    column_of,
    table_of,
)
from blocks.kinds.tabular.dates import DAY, HOUR, DateFormat, require_date_format
from blocks.kinds.tabular.encoder import Continuous
from blocks.kinds.tabular.scan import Narrowed, in_training
from blocks.kinds.tabular.timeline import (
    ROWS,
    Freq,
    Step,
    as_numbers,
    as_times,
    in_order,
    moments_of,
    require_freq,
    series_numbers,
    split_by_time,
    time_format,
)
from blocks.sources.columns import find_column
from blocks.sources.containers import is_frame
from blocks.sources.source import Source
from blocks.sources.splitters.base import TEST, TRAIN, VALID, Positions
from blocks.sources.splitters.default import DEFAULT_VALID_PCT, OwnSplits, column_marks
from blocks.sources.stored import AnyTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SERIES = "series"
_PARTS = {"train": TRAIN, "valid": VALID, "test": TEST}
_TAKE_THE_ROWS = f'To take rows as they come, such as trading days, pass freq="{ROWS}".'
_MANY_WINDOWS = 100


@declaration
class PastBlock(Block):
    """float32 `[B, lookback, F]`: the normalised targets, then `cont_names`."""

    time_col: str | int
    y_names: Columns
    lookback: int
    horizon: int = 1
    _: KW_ONLY
    id_col: Columns | None = None
    cont_names: Columns | None = None
    date_format: str | None = None
    freq: Freq | None = None
    na_values: object = ()

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if not isinstance(self.time_col, Hashable):
            raise bad_value("time_col", self.time_col, "one column, with both the date and any time of day")
        if not (targets := require_columns("y_names", self.y_names)):
            raise bad_value("y_names", self.y_names, "the column to forecast, or a list of them")
        if self.date_format is not None:
            require_date_format(self.date_format)
        if self.freq is not None:
            require_freq(self.freq)
        settle(
            self,
            y_names=targets,
            lookback=require_whole("lookback", self.lookback),
            horizon=require_whole("horizon", self.horizon),
            id_col=require_columns("id_col", self.id_col) or (),
            cont_names=require_columns("cont_names", self.cont_names) or (),
            na_values=require_na_values(self.na_values),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(SERIES, "float32", (self.lookback, None)),)

    @property
    def keys_of_rows(self) -> tuple[Hashable, ...]:
        return (self.time_col, *_keys(self.id_col))

    def default_getter(self) -> WholeRow:
        return WholeRow()

    def make_encoder(self, cells: Cells) -> Encoder:
        table, gaps = cells.once(table_of), require_na_values(self.na_values)
        time = find_column(table, self.time_col, "time_col")
        targets, others, ids = (
            tuple(find_column(table, key, argument) for key in getattr(self, argument))
            for argument in ("y_names", "cont_names", "id_col")
        )
        if twice := [name for name, count in Counter([*targets, *others, *ids]).items() if count > 1]:
            raise DataError(f"{listing(twice)} is named twice. The targets are among the inputs already.")
        if time in (*targets, *ids):
            raise DataError(f"{excerpt(time)} is the `time_col`, so it cannot be a target or an id too.")
        cells = cells.once(Narrowed(tuple(dict.fromkeys((time, *ids, *targets, *others))), must_load=True))
        format = time_format(column_of(cells, time, "time_col"), self.date_format, gaps)
        line = cells.once(ReadTimeline(time, format, ids, gaps))

        def training(name: Hashable) -> Floats:
            numbers = cells.once(_values_of(name, gaps))
            return numbers[cells.once(in_training) & ~np.isnan(numbers)]

        procs = Procs(fill_missing=None)
        conts = tuple(fit_continuous(name, training(name), procs) for name in (*targets, *others))
        step = Step.fitted(line.moments, line.is_same, format, self.freq)
        if self.freq is None:
            self._tell_of_lost_windows(cells, line, step)
        return PastEncoder(time, ids, conts, len(targets), self.lookback, self.horizon, step, gaps)

    def _tell_of_lost_windows(self, cells: Cells, line: "Timeline", step: Step) -> None:
        def windows(follows: Mask) -> int:
            runs = np.diff(np.flatnonzero(~follows), prepend=-1, append=len(follows))
            return int(np.maximum(runs - self.lookback - self.horizon + 1, 0).sum())

        kept, most = windows(line.is_same & (step.between(line.moments) <= 0)), windows(line.is_same)
        if 0 < kept < most - max(kept, _MANY_WINDOWS):
            cells.warn(
                f"{most - kept} of {most} windows would cross a missing step of {step}, and are left out. "
                f"{_TAKE_THE_ROWS} To leave them out without this warning, state the step as `freq`."
            )


@dataclass(frozen=True)
class SeriesSplitter:
    """By time, with one cut for all series, unless the table marks its splits and `valid_pct` is not given."""

    block: PastBlock
    valid_pct: float | None
    test_pct: float

    def __call__(self, items: object) -> Sequence[Positions]:
        rows, block, gaps = Source.of(items), self.block, require_na_values(self.block.na_values)
        time, *ids = (
            column
            for place, key in enumerate(block.keys_of_rows)
            if (column := rows.column(key, "id_col" if place else "time_col")) is not None
        )
        # A row with no time goes to training, where the block refuses it or leaves it out.
        moments = moments_of(time, block.date_format, gaps)

        def deal(pool: Ints, draws_valid: bool) -> list[Ints]:
            share = DEFAULT_VALID_PCT if self.valid_pct is None else self.valid_pct
            return split_by_time(moments[pool], share * draws_valid, self.test_pct)

        marks = column_marks(rows, {*_keys(block.y_names), *_keys(block.cont_names), *_keys(block.id_col)})
        own = OwnSplits(np.full(len(rows), TRAIN, np.int8) if marks is None else marks)
        parts = np.empty(len(rows), np.int8)
        for part, chosen in enumerate(splits := own.around(deal, self.valid_pct is not None, rows.where)):
            parts[chosen] = part
        # So the batches are the same in whatever order the rows come.
        order = in_order(series_numbers([Levels.of(each) for each in ids], len(rows)), moments)
        parts = parts[order]
        return [order[parts == part] for part in range(len(splits))]


def out_of_index(table: AnyTable, names: Sequence[Hashable]) -> AnyTable:
    """With those of `names` that are levels of its index as its last columns, as pandas users keep times there."""
    if not is_frame(table):
        return table
    levels = [name for name in names if name in table.index.names and name not in table.columns]
    return table.reset_index(levels)[[*table.columns, *levels]] if levels else table


def _keys(names: object) -> tuple[Hashable, ...]:
    return require_columns("id_col", names) or ()


def _values_of(name: Hashable, na_values: tuple[str, ...]) -> ReadNumbers:
    return ReadNumbers(name, na_values, "A series holds only numbers.")


class Timeline(NamedTuple):
    """The rows, series by series and then by time. The other arrays are in that order."""

    order: Ints
    moments: Floats
    is_same: Mask
    """For each but the first, whether it is of the same series as the one before."""
    ids: list[Levels]


@dataclass(frozen=True)
class ReadTimeline:
    time: Hashable
    format: DateFormat | None
    ids: tuple[Hashable, ...]
    na_values: tuple[str, ...]

    def __call__(self, cells: Cells) -> Timeline:
        if self.format is None:
            moments = ReadNumbers(self.time, self.na_values, "The times are numbers in the other rows.")(
                cells
            )
        else:
            moments = as_numbers(ReadDates(self.time, self.format, self.na_values)(cells))
        ids = [ReadLevels(name, self.na_values)(cells) for name in self.ids]
        blanks = [np.isnan(moments), *(each.codes == BLANK for each in ids)]
        for name, is_blank in zip((self.time, *self.ids), blanks, strict=True):
            if len(bad := np.flatnonzero(is_blank)):
                cells.refuse(
                    bad,
                    f"have nothing in {excerpt(name)}",
                    "They have no place in a series.",
                    lambda row: "no value",
                )
        series = series_numbers(ids, len(cells))
        order = in_order(series, moments)
        moments, is_same = moments[order], np.diff(series[order]) == 0
        if len(again := np.flatnonzero(is_same & (np.diff(moments) == 0))):
            column = column_of(cells, self.time, "time_col")
            fix = "Keep one row for each time. If there are several series, name what tells them apart in `id_col`."
            hours = moments[again] % DAY / HOUR
            if self.format and not self.format.zone and ((hours >= 1) & (hours < 4)).all():
                fix = f'If the clocks went back then, add the zone with .dt.tz_localize(zone, ambiguous="infer"). {fix}'
            cells.refuse(
                np.unique(order[np.append(again, again + 1)]),
                f"share their time in {excerpt(self.time)} with another row{' of their series' * bool(ids)}",
                fix,
                cell_quoter(column),
            )
        return Timeline(order, moments, is_same, [replace(each, codes=each.codes[order]) for each in ids])


@saved_as("series past")
@dataclass(frozen=True)
class PastEncoder(Encoder):
    time: Hashable
    ids: tuple[Hashable, ...]
    conts: tuple[Continuous, ...]
    targets: int
    """How many of `conts`, from the first, are forecast."""
    lookback: int
    horizon: int
    step: Step
    na_values: tuple[str, ...]

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(SERIES, "float32", (self.lookback, len(self.conts))),)

    @property
    def names(self) -> tuple[Hashable, ...]:
        return tuple(dict.fromkeys((self.time, *self.ids, *(cont.name for cont in self.conts))))

    def encode(self, cells: Cells) -> Column:
        has_targets = bool(cells.later)
        if (table := out_of_index(cells.once(table_of), self.names)) is not cells.once(table_of):
            cells = replace(cells, values=table, _derived={})
        arguments = ["y_names"] * self.targets + ["cont_names"] * (len(self.conts) - self.targets)
        for cont, argument in zip(self.conts, arguments, strict=True):
            find_column(table, cont.name, argument)
        for name in (self.time, *self.ids):
            find_column(table, name, "time_col" if name == self.time else "id_col")
        cells = cells.once(Narrowed(self.names, must_load=True))
        line = cells.once(ReadTimeline(self.time, self.step.format, self.ids, self.na_values))
        encoder = self._in_zone_of(cells, line)
        follows = encoder._follows(cells, line)
        past = np.empty((len(cells), len(self.conts)), np.float32)
        future = np.empty((len(cells), self.targets), np.float32)
        for place, cont in enumerate(self.conts):
            numbers = cells.once(_values_of(cont.name, self.na_values))
            scaled, fix = cont._scaled(numbers), f"Rescale the column {excerpt(cont.name)}."
            refuse_lossy_cast(cells, scaled, "float32", fix)
            past[:, place] = scaled
            if place < self.targets:
                refuse_lossy_cast(cells, numbers, "float32", fix)
                future[:, place] = numbers
        past, future = past.take(line.order, axis=0), future.take(line.order, axis=0)
        # A row with a gap is a missing step.
        behind = _run_lengths(follows, past)
        if has_targets:
            ahead = _run_lengths(follows, future)
            lasts = self._with_targets(cells, line, follows, behind, ahead)
        else:
            lasts = self._latest(cells, line, behind, np.asarray(~np.isnan(future).all(axis=1)))
        starts = np.full(len(cells), -1)
        starts[line.order[lasts + has_targets]] = lasts - self.lookback + 1
        rows = np.flatnonzero(starts >= 0)
        segments = Segments(rows, starts[rows], np.broadcast_to(self.lookback, len(rows)))
        return PastColumn(encoder, past, WindowColumn(future, segments, self.lookback, self.horizon), line)

    def survey(self, subject: BlockData) -> BlockReport:
        from blocks.kinds.tabular.checks import inspect_series

        return inspect_series(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[object]:
        values = members[0].float().numpy()
        columns = {
            cont.name: cont.decode(values[..., place]).tolist() for place, cont in enumerate(self.conts)
        }
        return [dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)]

    def drawings(self, value: dict[Hashable, list[float]]) -> Sequence[Drawing]:
        def draw(axes: "Axes") -> None:
            for name in list(value)[: self.targets]:
                axes.plot(range(1 - self.lookback, 1), value[name], label=str(name).replace("$", r"\$"))
            axes.axvline(0.5, color="0.8", linewidth=1)
            axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
            axes.set_xlabel("steps" if self.step.format is None else f"steps of {self.step}")
            axes.legend(fontsize="small")

        return [Drawing(draw)]

    def _in_zone_of(self, cells: Cells, line: Timeline) -> "PastEncoder":
        """Where training had one offset, new rows may show that the clocks have changed since."""
        if (format := self.step.format) is None or not format.places:
            return self
        zones = format.zones_of(
            column_of(cells, self.time, "time_col").iloc[line.order], as_times(line.moments)
        )
        return replace(self, step=replace(self.step, format=format.in_each_zone()[zones.max()]))

    def _follows(self, cells: Cells, line: Timeline) -> Mask:
        """For each row but the first, whether it is the next step after the one before."""
        between = self.step.between(line.moments)

        def refuse(is_off: Mask, problem: str, fix: str) -> None:
            if is_off.any():
                column = column_of(cells, self.time, "time_col")
                rows, fix = np.sort(line.order[is_off]), f"{fix} {_TAKE_THE_ROWS}"
                cells.refuse(rows, problem, fix, cell_quoter(column))

        if self.step.weekmask:
            refuse(
                self.step.on_days_off(line.moments),
                f"are of a day off, where a step is {self.step}",
                'To count every day, train with freq="D".',
            )
        refuse(
            np.append(False, line.is_same & (between < 0)),
            f"come less than a step of {self.step} after the row before them",
            "Resample the table to one step, or train with a shorter one as `freq`.",
        )
        return np.asarray(line.is_same & (between == 0))

    def _with_targets(self, cells: Cells, line: Timeline, follows: Mask, behind: Array, ahead: Array) -> Ints:
        """The last past row of each window whose steps are all there, and whose targets are of one split."""
        parts = np.zeros(len(cells), np.int8)
        for name, rows in cells.splits.items():
            parts[rows] = _PARTS[name]
        parts, horizon = parts[line.order], self.horizon
        if len(early := np.flatnonzero(line.is_same & (np.diff(parts) < 0))):
            first, second = (cells.rows.where(int(line.order[early[0] + at])) for at in (0, 1))
            raise DataError(
                f"The split holds out {first}, but not {second}, which is later in the same series. A model would "
                "be scored on a past whose future it has seen. Split by time, with `valid_pct`, or by whole series."
            )
        count = max(len(cells) - horizon, 0)
        fits = (behind[:count] >= self.lookback) & follows[:count] & (ahead[horizon:] >= horizon)
        lasts = np.flatnonzero(fits & (parts[1 : count + 1] == parts[horizon:]))
        windows = np.bincount(parts[lasts + 1], minlength=len(_PARTS))
        for name, rows in (cells.splits or {"train": line.order}).items():
            if len(rows) and not windows[_PARTS[name]]:
                place = f"The {name} split, of {counted(len(rows), 'row')}," if cells.splits else "The table"
                raise DataError(
                    f"{place} has no window. One takes lookback={self.lookback} and horizon={horizon} steps of "
                    f"{self.step} with none missing, and the longest run here has {behind.max()}. Lower those, "
                    f"change `valid_pct`, fill in the missing steps, or state the step as `freq`. {_TAKE_THE_ROWS}"
                )
        return lasts

    def _latest(self, cells: Cells, line: Timeline, behind: Array, is_known: Mask) -> Ints:
        """The last row of each series that has a target. The rows after it stand for the future."""
        firsts = np.flatnonzero(np.append(True, ~line.is_same))
        lasts = np.maximum(np.maximum.reduceat(np.arange(len(cells)) * is_known, firsts), firsts)
        runs = np.empty(len(cells), np.int64)
        runs[line.order] = np.repeat(behind[lasts], np.diff(firsts, append=len(cells)))
        if len(bad := np.flatnonzero(runs < self.lookback)):
            cells.refuse(
                bad,
                f"are of a series that does not end in {counted(self.lookback, 'step')} of {self.step} in a row",
                "Give each series its latest `lookback` rows, with a value in every column.",
                lambda row: f"its series ends in {counted(int(runs[row]), 'such step')}",
            )
        return np.asarray(lasts)


def _run_lengths(follows: Mask, values: Array) -> Array:
    """For each row, how many rows with no gap in a run of steps end with it."""
    places, is_whole = np.arange(len(values)), np.asarray(~np.isnan(values).any(axis=1))
    begins = np.append(True, ~(follows & is_whole[:-1]))
    return np.asarray((places - np.maximum.accumulate(places * begins) + 1) * is_whole)


class WindowColumn(Column):
    """Windows that are views of one array, until a batch copies its own."""

    segments: Segments

    def __init__(self, values: Array, segments: Segments, offset: int, size: int) -> None:
        self.values, self.segments = values, segments
        self._offset, self._size = offset, size

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        values = self.values[self._offset :]
        # The view is not kept, because a pickle would hold every window in full. Each is one run of bytes.
        width = values.shape[1]
        windows = np.ndarray(
            len(values) - self._size + 1,
            f"V{self._size * width * values.itemsize}",
            values,
            strides=width * values.itemsize,
        )
        chosen = windows[self.segments.starts.take(rows)].view(values.dtype)
        return (torch.from_numpy(chosen.reshape(len(rows), self._size, width)),)


class PastColumn(WindowColumn):
    def __init__(self, encoder: PastEncoder, values: Array, future: WindowColumn, line: Timeline) -> None:
        super().__init__(values, future.segments, 0, encoder.lookback)
        self.encoder, self.future = encoder, future
        self.moments, self.is_same, self.ids = line.moments, line.is_same, line.ids


@declaration
class FutureBlock(Block):
    """float32 `[B, horizon, K]`: the targets of the `PastBlock` before it, in their own units."""

    loads_lazily: ClassVar[bool] = False

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", (None, None)),)

    def default_getter(self) -> WholeRow:
        return WholeRow()

    def make_encoder(self, cells: Cells) -> Encoder:
        past = cells.partner(PastColumn).encoder
        return FutureEncoder(tuple(cont.name for cont in past.conts[: past.targets]), past.horizon)


@saved_as("series future")
@dataclass(frozen=True)
class FutureEncoder(Encoder):
    names: tuple[Hashable, ...]
    horizon: int

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(REGRESSION, "float32", (self.horizon, len(self.names))),)

    @property
    def outputs(self) -> int:
        return self.horizon * len(self.names)

    def encode(self, cells: Cells) -> Column:
        return cells.partner(PastColumn).future

    def survey(self, subject: BlockData) -> BlockReport:
        keys = np.arange(1, len(subject) + 1, dtype=np.uint64)
        return BlockReport(subject, "Forecast", keys, facts={"Batch": str(self.specs[0])})

    def decode(
        self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]
    ) -> list[dict[Hashable, object]]:
        values = as_written(members[0])
        return [dict(zip(self.names, each, strict=True)) for each in values.transpose(0, 2, 1).tolist()]

    def drawings(self, value: dict[Hashable, list[float]]) -> Sequence[Drawing]:
        def draw(axes: "Axes") -> None:
            for place, values in enumerate(value.values()):
                axes.plot(range(1, self.horizon + 1), values, "o:", color=f"C{place}", markersize=4)

        return [Drawing(draw, is_overlay=True)]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[object]:
        """For each window: its series' ids, and a list of the times and of each target."""
        values, shape = per_sample(preds, predicted), (self.horizon, len(self.names))
        if values.shape[1:].numel() != self.outputs or (
            values.ndim > 2 and min(shape) > 1 and values.shape[1:] != shape
        ):
            raise wrong_shape(
                values, f"[N, {shape[0]}, {shape[1]}], by step and then by target, or that flattened"
            )
        past = next(each for each in predicted.columns if isinstance(each, PastColumn))
        encoder, step, ahead = past.encoder, past.encoder.step, np.arange(1, self.horizon + 1)
        lasts = past.segments.starts[predicted.samples] + encoder.lookback - 1
        moments = past.moments.take(lasts[:, None] + ahead, mode="clip")
        if len(predicted.columns) == 1 and step.length:
            moments = np.stack([step.after(past.moments[lasts], count) for count in ahead.tolist()], axis=1)
        elif len(predicted.columns) == 1:
            # No calendar tells when rows as they come will come. Only further rows with no target do.
            goes_on = np.append(past.is_same, False).take(lasts[:, None] + ahead - 1, mode="clip")
            moments[~np.logical_and.accumulate(goes_on, axis=1)] = np.nan
        times = step.readable(moments.ravel())
        forecasts = self.decode([values.reshape(len(values), *shape)], ())
        return [
            {name: ids.names[ids.codes[last]] for name, ids in zip(encoder.ids, past.ids, strict=True)}
            | {encoder.time: times[place * self.horizon : (place + 1) * self.horizon]}
            | forecast
            for place, (last, forecast) in enumerate(zip(lasts.tolist(), forecasts, strict=True))
        ]
