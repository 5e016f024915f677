"""Runs the getters, so that an item is fetched once for all blocks: once while building, and once for each batch."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Number
from typing import TypeAlias, cast

import numpy as np
import torch

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.core.errors import DataError
from blocks.core.options import LoaderOptions
from blocks.core.spec import ARRAY, Spec
from blocks.core.threads import mostly_waits, sweep
from blocks.core.types import Run, run_in_turn
from blocks.pipeline.sharing import state_of
from blocks.sources.source import Getter, Lazy, Source

# Rows on which a data set's `.targets` must agree with the getter, besides one of each class.
_SPOT_CHECKS = 3
# Calls by which a getter that picks one of several files at random is found out.
_REPEATS = 64
# A change that comes half the time passes this many reads less than once in a hundred.
_READS = 8
# A build holds this much of a lazy block's values until the block checks them. The rest are fetched again.
_MOST_BYTES_HELD = 256 << 20
_BYTES_PER_OBJECT = 100
# The getters run on this many rows in turn, which shows whether they wait, and whether they keep state.
_ROWS_TRIED = 8


@dataclass(eq=False)
class GetterResults:
    """What one getter has given or raised so far, by the position of the item in its source."""

    getter: Getter | None
    values: dict[int, object] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    varies: bool | None = None
    """Whether it gives another path each time, once that has been tried."""
    _has_traceback: bool = False

    def __post_init__(self) -> None:
        self._first_state = state_of(self.getter)

    def can_share(self) -> bool:
        """Whether its calls so far show that several threads may call it at once."""
        return self._first_state is not None and self._first_state == state_of(self.getter)

    def fail(self, position: int, error: Exception) -> None:
        # A traceback keeps its item alive, and only the first of the user's own errors is ever shown with one.
        is_shown = not (self._has_traceback or isinstance(error, DataError))
        self._has_traceback |= is_shown
        self.values[position], self.errors[position] = None, error if is_shown else error.with_traceback(None)

    def has(self, rows: Source) -> bool:
        return len(self.values) >= len(rows) and all(map(self.values.__contains__, rows.positions.tolist()))

    def of(self, rows: Source) -> list[object]:
        """`None` stands for a row that could not be read."""
        return list(map(self.values.get, rows.positions.tolist()))

    def starts_with_path(self, rows: Source) -> bool:
        return isinstance(self.values.get(int(rows.positions[0])), str | os.PathLike)


class _CannotHold(Exception):
    """Ends the holding of a block's values."""


@dataclass(eq=False)
class _Copier:
    """A getter that gives copies, for as long as there is room for them.

    An array itself may be part of a far larger one, or a buffer that the data set fills again.
    """

    getter: Getter | None
    bytes_held: int = 0

    def __call__(self, item: object) -> object:
        return self._copy(item if self.getter is None else self.getter(item))

    def _copy(self, value: object) -> object:
        self._charge(_BYTES_PER_OBJECT)
        if type(value) is np.ndarray and value.dtype != object:
            self._charge(value.nbytes)
            return value.copy()
        if type(value) is torch.Tensor:
            self._charge(value.nbytes)
            return value.detach().clone()
        if type(value) is dict:
            return {key: self._copy(each) for key, each in value.items()}
        if type(value) is list or type(value) is tuple:
            return type(value)(map(self._copy, value))
        if isinstance(value, str | bytes):
            self._charge(len(value))
        elif not isinstance(value, Number | os.PathLike | None):
            raise _CannotHold
        return value

    def _charge(self, size: int) -> None:
        self.bytes_held += size
        if self.bytes_held > _MOST_BYTES_HELD:
            raise _CannotHold


@dataclass(frozen=True)
class Field:
    """One block on its way to a column."""

    name: str
    getter: Getter | None
    lazy: bool
    """Whether anything but fixed paths is left to be read when its batch is."""
    is_target: bool
    encoder_for: Callable[[Cells], Encoder]
    specs: Sequence[Spec]
    is_random: bool = False
    """Whether the source changes its values at random, so that not even paths are fixed."""

    @cached_property
    def results(self) -> GetterResults:
        return GetterResults(self.getter)

    @cached_property
    def held(self) -> GetterResults:
        """Copies of lazy values, from the pass over the items until the end of the build."""
        return GetterResults(_Copier(self.getter))

    def stays_lazy(self, rows: Source) -> bool:
        return self.is_random or (self.lazy and not self.results.starts_with_path(rows))


def read_before_split(
    own: Field, fields: Sequence[Field], rows: Source, options: LoaderOptions, *, only_paths: bool
) -> list[object] | None:
    """One block's value for every row, or `None` for a row that cannot be read, which the block reports."""
    if only_paths:
        _run([own.results], _first(rows), options, "Reading inputs", tolerant=1)
        if not own.results.starts_with_path(rows):
            return None
    # An item that is slow to load is shown to the other getters while it is at hand.
    sharing = fields if rows.loads_items else ()
    others = [each for each in sharing if each is not own and rows.whole_column(each.getter) is None]
    _run([each.results for each in others], _first(rows), options, "Reading inputs", tolerant=0)
    eager = [each.results for each in others if not each.stays_lazy(rows)]
    _run([own.results, *eager, *_to_hold(others, rows, options)], rows, options, "Reading inputs", tolerant=1)
    own.results.varies = False
    return own.results.of(rows)


def run_getters(fields: Sequence[Field], rows: Source, options: LoaderOptions) -> None:
    """Read what these blocks need of `rows`. `values_of` then gives it, or raises what went wrong."""
    skips = options.on_error == "skip"
    _run(
        [each.results for each in fields],
        _first(rows),
        options,
        "Reading an item",
        len(fields) if skips else 0,
    )
    unread = []
    for each in fields:
        if each.stays_lazy(rows) or each.results.has(rows):
            continue
        if (targets := _stated_targets(Lazy(rows, each.getter))) is not None:
            each.results.values.update(zip(rows.positions.tolist(), targets, strict=True))
            each.results.varies = False
        else:
            unread.append(each)
    getters = [each.results for each in unread] + _to_hold(fields, rows, options)
    # A lone lazy block fetches each item as it checks it.
    if unread or len(getters) > 1:
        label = f"Reading {' and '.join(each.name for each in unread) or 'items'}"
        _run(getters, rows, options, label, len(unread) if skips else 0)


def values_of(each: Field, cells: Cells) -> Sequence[object]:
    """What the getter gave for the rows of `cells`, which refuses those that it failed on."""
    rows, results = cells.rows, each.results
    on_demand = Lazy(rows, each.getter)
    if each.stays_lazy(rows):
        return on_demand

    def raise_again(row: int) -> None:
        if (error := results.errors.get(int(rows.positions[row]))) is not None:
            raise error

    if results.errors:
        problem, fix = "could not be read by the getter", "Correct these items, or the getter."
        cells.visit(raise_again, problem, fix, progress=f"Reading {each.name}", in_turn=True)
    values = results.of(rows)
    if results.varies is None:
        results.varies = each.lazy and each.getter is not None and _varies(on_demand, values)
    return on_demand if results.varies else values


def share_items(read: Sequence[tuple[Field, Cells]]) -> None:
    """Have the lazy values among these take their items from one fetch."""
    lazy = [
        (each, cells) for each, cells in read if cells.rows.loads_items and isinstance(cells.values, Lazy)
    ]
    getters = tuple(each.getter for each, _ in lazy)
    for place, (each, cells) in enumerate(lazy):
        held = each.held.values
        for position in each.held.errors:
            held.pop(position, None)
        if held or len(lazy) > 1:
            cells.values = _SharedLazy(cells.rows, getters, place, held)


_Fetched: TypeAlias = list[tuple[object, Exception | None]]
"""What each of some getters gave or raised for one item."""
_SAMPLE: ContextVar[dict[tuple[int, int], _Fetched] | None] = ContextVar("sample", default=None)
"""What has been fetched for the sample that this thread works on, by the id of the getters and by row."""


class _SharedLazy(Lazy):
    """The values of `getters[place]`. The first block to read a sample runs all the getters."""

    def __init__(
        self, rows: Source, getters: tuple[Getter | None, ...], place: int, held: dict[int, object]
    ) -> None:
        super().__init__(rows, getters[place])
        self._getters, self._place, self._held = getters, place, held

    def __getitem__(self, row: int) -> object:  # type: ignore[override]
        if (fetched := _SAMPLE.get()) is None:
            if self._held and (position := int(self.rows.positions[row])) in self._held:
                return self._held[position]
            return super().__getitem__(row)
        if (key := (id(self._getters), row)) not in fetched:
            # The item may still be reading from the data set's file, so no getter can wait for its own block.
            with self.rows.turn():
                item = self.rows.item(row)
                fetched[key] = [_outcome(getter, item) for getter in self._getters]
        value, error = fetched[key][self._place]
        if error is not None:
            raise error
        return value


def _outcome(getter: Getter | None, item: object) -> tuple[object, Exception | None]:
    try:
        return item if getter is None else getter(item), None
    except Exception as error:
        return None, error


def fetching_once(run: Run, count: int) -> Run:
    """`run` for one batch of `count` samples. The tasks of one sample share its item, whichever threads take them.

    A row that comes twice is fetched twice, so that each sample has a draw of its own.
    """
    samples: list[dict[tuple[int, int], _Fetched]] = [{} for _ in range(count)]

    def run_sharing(task: Callable[[int], None], tasks: int) -> None:
        def share(index: int) -> None:
            token = _SAMPLE.set(samples[index])
            try:
                task(index)
            finally:
                _SAMPLE.reset(token)

        run(share if tasks == count else task, tasks)

    return run_sharing


def allow_for_random_items(fields: Sequence[Field], blocks: Sequence[Block], rows: Source) -> list[Field]:
    """`fields`, such that whatever a data set changes at random is read anew for each batch."""
    allowed = list(fields)
    if not rows.loads_items or (len(fields) == 2 and fields[0].lazy and rows.stated_targets() is not None):
        return allowed
    varying = _random_getters([each.getter for each in fields], rows)
    stand_ins = {place: blocks[place].for_random_values() for place in varying}
    for place, stand_in in stand_ins.items():
        name = fields[place].name
        if stand_in is not None:
            allowed[place] = replace(
                fields[place], lazy=True, is_random=True, encoder_for=stand_in.make_encoder
            )
        elif any(each is not None for each in stand_ins.values()):
            raise DataError(
                f"The data set changes the values of {' and '.join(fields[each].name for each in varying)} at "
                f"random, but {name} reads its own once, so they would not match. Turn the data set's own "
                "augmentation off, and put it in item_tfms or batch_tfms, which move targets with their images. "
                "Or read those values with a TransformBlock, which gets them with each batch."
            )
        else:
            raise DataError(
                f"The data set changes the values of {name} at random, but that block reads them once, so "
                "every epoch would get the same. For new ones each time, use TransformBlock. To draw them "
                "once, pass [data_set[row] for row in range(len(data_set))] as the source."
            )
    return allowed


def _random_getters(getters: Sequence[Getter | None], rows: Source) -> list[int]:
    """The places of those that get another value from a data set each time that it is asked for the same item."""
    seen: list[set[int | None]] = [set() for _ in getters]
    try:
        for _ in range(_READS):
            item = Lazy(rows, None)[0]
            for getter, values in zip(getters, seen, strict=True):
                value = np.asarray(item if getter is None else getter(item))
                values.add(None if value.dtype == object else hash(value.tobytes()))
    except Exception:
        # Whoever reads this row next meets the same error, and reports it with the row's name.
        return []
    return [place for place, values in enumerate(seen) if len(values) > 1]


def _run(
    getters: Sequence[GetterResults], rows: Source, options: LoaderOptions, label: str, tolerant: int
) -> None:
    """Run each getter on the rows that it has not seen.

    After the first `tolerant`, an error of the user's own ends that getter and those after it, as it ends the build.
    """
    pending = [each for each in getters if not each.has(rows)]
    positions = rows.positions.tolist() if pending else []
    failing = threading.Lock()

    def fail(each: GetterResults, position: int, error: Exception) -> None:
        with failing:
            each.fail(position, error)
            if not isinstance(error, DataError) and each in pending and each not in getters[:tolerant]:
                del pending[pending.index(each) :]

    def read(row: int) -> None:
        position = positions[row]
        if not (unread := [each for each in tuple(pending) if position not in each.values]):
            return
        # A data set's item may still be reading from the set's file, so the getters run in its turn too.
        with rows.turn():
            try:
                item = rows.item(row)
            except Exception as error:
                for each in unread:
                    fail(each, position, error)
                return
            for each in unread:
                try:
                    each.values[position] = item if each.getter is None else each.getter(item)
                except Exception as error:
                    fail(each, position, error)

    tried, begun, used = min(_ROWS_TRIED, len(positions)), time.perf_counter(), time.thread_time()
    run_in_turn(read, tried)
    workers = 0
    if mostly_waits(time.perf_counter() - begun, time.thread_time() - used, tried) and not rows.loads_items:
        if all(each.can_share() for each in pending):
            workers = options.workers
        else:
            label += " (in turn, unless getter.thread_safe = True)"
    sweep(read, len(positions), workers=workers, label=label, most=options.most_workers)


def _to_hold(fields: Sequence[Field], rows: Source, options: LoaderOptions) -> list[GetterResults]:
    """For the lazy blocks that will look at every row of a data set while building."""
    if not (rows.loads_items and options.verify):
        return []
    # Only its values can tell the dtype and the shape of an array of no particular kind.
    checking = [each for each in fields if each.specs[0].kind == ARRAY and each.stays_lazy(rows)]
    return [each.held for each in checking if not each.held.errors]


def _first(rows: Source) -> Source:
    return rows.take(np.arange(1))


def _varies(on_demand: Lazy, values: Sequence[object]) -> bool:
    rows = np.linspace(0, len(values) - 1, _REPEATS).astype(int).tolist()
    try:
        return any(os.fspath(on_demand[row]) != os.fspath(cast(str, values[row])) for row in rows)
    except Exception:
        # Not all of them are paths, or the getter can be called only once for a row.
        return False


def _stated_targets(values: Lazy) -> list[object] | None:
    """The classes that the source lists, if the getter gives them too. It saves loading every item."""
    if (targets := values.rows.stated_targets()) is None:
        return None
    try:
        spread = np.linspace(0, len(targets) - 1, _SPOT_CHECKS).astype(int)
        for row in np.union1d(spread, np.unique(targets, return_index=True)[1]):
            value = np.asarray(values[row])
            if value.dtype.kind != targets.dtype.kind or not np.array_equal(value, targets[row]):
                return None
    except Exception:
        # Without the short cut every item is read, and a real fault shows there.
        return None
    return list(targets.tolist())
