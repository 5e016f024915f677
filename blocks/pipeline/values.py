"""Runs the getters while loaders are built: an item is fetched once for all of them, and each sees it once."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import cast

import numpy as np

from blocks.api.cells import Cells
from blocks.api.encoder import Encoder
from blocks.core.errors import DataError
from blocks.core.threads import sweep
from blocks.sources.source import Getter, Lazy, Source

# Rows on which a data set's `.targets` must agree with the getter, besides one of each class.
_SPOT_CHECKS = 3
# Calls by which a getter that picks one of several files at random is found out.
_REPEATS = 64
# A change that comes half the time passes this many reads less than once in a hundred.
_READS = 8


@dataclass(eq=False)
class GetterResults:
    """What one getter has given or raised so far, by the position of the item in its source."""

    getter: Getter | None
    values: dict[int, object] = field(default_factory=dict)
    errors: dict[int, Exception] = field(default_factory=dict)
    varies: bool | None = None
    """Whether it gives another path each time, once that has been tried."""
    _has_traceback: bool = False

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


class GetterCache:
    """The results of the getters that ran before a source was split, so that they need not run again."""

    def __init__(self, eager: Sequence[Getter | None] = ()) -> None:
        """`eager` has the getters whose blocks will read every row while building."""
        self._eager = eager
        self._results: dict[int, GetterResults] = {}

    def read(self, rows: Source, getter: Getter | None, *, only_paths: bool) -> list[object] | None:
        """Every row's value, or `None` for a row that cannot be read, which its block reports."""
        own = self._results.setdefault(id(getter), GetterResults(getter))
        # An item of a data set may be slow to load, so the other getters see it while it is at hand.
        others = [
            self._results.setdefault(id(each), GetterResults(each))
            for each in (self._eager if rows.is_data_set else ())
            if each is not getter and rows.whole_column(each) is None
        ]
        if only_paths:
            _run([own, *others], _first(rows), "Reading inputs", tolerant=1)
            if not own.starts_with_path(rows):
                return None
        _run([own, *others], rows, "Reading inputs", tolerant=1)
        own.varies = False
        return own.of(rows)

    def results(self, getter: Getter | None) -> GetterResults:
        return self._results.get(id(getter)) or GetterResults(getter)


@dataclass(frozen=True)
class Field:
    """One block on its way to a column."""

    name: str
    getter: Getter | None
    lazy: bool
    """Whether anything but fixed paths is left to be read when its batch is."""
    is_target: bool
    encoder_for: Callable[[Cells], Encoder]
    cache: GetterCache = field(default_factory=GetterCache)

    @cached_property
    def results(self) -> GetterResults:
        return self.cache.results(self.getter)


def run_getters(fields: Sequence[Field], rows: Source, *, skips: bool) -> None:
    """Read what these blocks need of `rows`. `values_of` then gives it, or raises what went wrong."""
    tolerant = len(fields) if skips else 0
    _run([each.results for each in fields], _first(rows), "Reading an item", tolerant)
    unread = []
    for each in fields:
        if _stays_lazy(each, rows) or each.results.has(rows):
            continue
        if rows.is_data_set and (targets := _stated_targets(Lazy(rows, each.getter))) is not None:
            each.results.values.update(zip(rows.positions.tolist(), targets, strict=True))
            each.results.varies = False
        else:
            unread.append(each)
    label = f"Reading {' and '.join(each.name for each in unread)}"
    _run([each.results for each in unread], rows, label, tolerant)


def values_of(each: Field, cells: Cells) -> Sequence[object]:
    """What the getter gave for the rows of `cells`, which refuses those that it failed on."""
    rows, results = cells.rows, each.results
    on_demand = Lazy(rows, each.getter)
    if _stays_lazy(each, rows):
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


def random_getters(getters: Sequence[Getter | None], rows: Source) -> list[int]:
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


def _run(getters: Sequence[GetterResults], rows: Source, label: str, tolerant: int) -> None:
    """Run each getter on the rows that it has not seen.

    After the first `tolerant`, an error of the user's own ends that getter and those after it, as it ends the build.
    """
    pending = [each for each in getters if not each.has(rows)]
    positions = rows.positions.tolist() if pending else []

    def fail(each: GetterResults, position: int, error: Exception) -> None:
        each.fail(position, error)
        if not isinstance(error, DataError) and each in pending and each not in getters[:tolerant]:
            del pending[pending.index(each) :]

    def read(row: int) -> None:
        position = positions[row]
        if not (unread := [each for each in pending if position not in each.values]):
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

    sweep(read, len(positions), workers=0, label=label)


def _stays_lazy(each: Field, rows: Source) -> bool:
    return each.lazy and not each.results.starts_with_path(rows)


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
    """A data set's `.targets`, if they are classes that the getter gives too. It saves loading every item."""
    data_set, positions = values.rows.unwrapped
    try:
        stated = np.asarray(data_set.targets)
        if len(stated) != len(data_set) or stated.ndim != 1 or stated.dtype.kind not in "biuU":
            return None
        targets = stated[positions]
        spread = np.linspace(0, len(targets) - 1, _SPOT_CHECKS).astype(int)
        checked = np.union1d(spread, np.unique(targets, return_index=True)[1])
        agrees = all(_is_same(values[row], targets[row]) for row in checked)
    except Exception:
        # `.targets` is only a short cut. Without it every item is read, and a real fault shows there.
        return None
    return list(targets.tolist()) if agrees else None


def _is_same(value: object, target: np.generic) -> bool:
    array = np.asarray(value)
    return array.dtype.kind == target.dtype.kind and np.array_equal(array, target)
