"""Applies a block's getter to every row, in the cheapest way that is safe."""

import os
from typing import Any

import numpy as np

from blocks.core.sweep import sweep
from blocks.fields.cells import Cells
from blocks.sources.rows import Getter, Lazy, Rows

# Rows on which a data set's `.targets` must agree with the getter, besides one of each class.
_SPOT_CHECKS = 3
# Calls by which a getter that picks one of several files at random is found out.
_REPEATS = 64


class Remembered:
    """What getters gave for all the rows of a source before it was split, so that they need not run twice."""

    def __init__(self) -> None:
        self._values: dict[int, list[Any]] = {}

    def read(self, rows: Rows, getter: Getter | None, *, only_paths: bool) -> list[Any] | None:
        """Every row's value, or `None` for a row that cannot be read."""
        on_demand = Lazy(rows, getter)
        if only_paths and not _starts_with_path(on_demand):
            return None
        values: list[Any] = [None] * len(rows)
        failed = []

        def read_one(row: int) -> None:
            try:
                values[row] = on_demand[row]
            except Exception:
                # The block reads this row again, and reports the error with the row's name.
                failed.append(row)

        sweep(read_one, len(rows), workers=0, label="Reading inputs")
        if not failed:
            self._values[id(getter)] = values
        return values

    def of(self, rows: Rows, getter: Getter | None) -> list[Any] | None:
        values = self._values.get(id(getter))
        return None if values is None else [values[position] for position in rows.positions.tolist()]


def read_values(cells: Cells, *, lazy: bool, remembered: Remembered | None = None) -> Any:
    """The values of `cells`. If `lazy`, anything but fixed paths is left to be read when its batch is."""
    rows, getter = cells.rows, cells.getter
    if (column := rows.whole_column(getter)) is not None:
        return column
    on_demand = Lazy(rows, getter)
    if lazy and not _starts_with_path(on_demand):
        return on_demand
    if remembered is not None and (known := remembered.of(rows, getter)) is not None:
        return known
    if rows.is_data_set and (targets := _stated_targets(on_demand)) is not None:
        return targets
    values: list[Any] = [None] * len(rows)
    cells.visit(
        lambda row: values.__setitem__(row, on_demand[row]),
        "could not be read by the getter",
        "Correct these items, or the getter.",
        progress=f"Reading {cells.name}",
        in_turn=True,
    )
    return on_demand if lazy and getter is not None and _varies(on_demand, values) else values


def _varies(on_demand: Lazy, values: list[Any]) -> bool:
    rows = np.linspace(0, len(values) - 1, _REPEATS).astype(int).tolist()
    try:
        return any(os.fspath(on_demand[row]) != os.fspath(values[row]) for row in rows)
    except Exception:
        # Not all of them are paths, or the getter can be called only once for a row.
        return False


def _starts_with_path(values: Lazy) -> bool:
    try:
        return isinstance(values[0], str | os.PathLike)
    except Exception:
        # Whoever reads this row next meets the same error, and reports it with the row's name.
        return False


def _stated_targets(values: Lazy) -> list[Any] | None:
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


def _is_same(value: Any, target: Any) -> bool:
    value = np.asarray(value)
    return value.dtype.kind == target.dtype.kind and np.array_equal(value, target)
