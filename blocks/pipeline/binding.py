"""Finds out whether a user's data set gives another item each time that it is asked for the same one."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from blocks.api.block import Block, TransformBlock, fit_own
from blocks.api.cells import AMONG_ROWS_THAT, Cells
from blocks.api.encoder import Encoded, Encoder
from blocks.core.errors import BadRows, DataError, Skipped, warn
from blocks.core.options import LoaderOptions
from blocks.core.threads import sweep
from blocks.core.types import Array, Ints
from blocks.kinds.array.block import ArrayBlock
from blocks.pipeline.dataset import Table
from blocks.sources.source import Getter, Lazy, Source

# Rows on which a data set's `.targets` must agree with the getter, besides one of each class.
_SPOT_CHECKS = 3
# Calls by which a getter that picks one of several files at random is found out.
_REPEATS = 64


class Remembered:
    """What getters gave for all the rows of a source before it was split, so that they need not run twice."""

    def __init__(self) -> None:
        self._values: dict[int, list[Any]] = {}

    def read(self, rows: Source, getter: Getter | None, *, only_paths: bool) -> list[Any] | None:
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

    def of(self, rows: Source, getter: Getter | None) -> list[Any] | None:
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


_MOST_FURTHER_FAULTS = 4


@dataclass(frozen=True)
class Field:
    """One block on its way to a column."""

    name: str
    getter: Getter | None
    lazy: bool
    is_target: bool
    encoder_for: Callable[[Cells], Encoder]
    remembered: Remembered | None = None


@dataclass
class Attempt:
    """How far the binding of some rows has come. It outlasts an error, for `summary` and `check`."""

    at: str = ""
    """The name of the block that was last worked on."""
    encoded: list[Encoded] = field(default_factory=list)


@dataclass
class Remarks:
    """What a build has to tell the user once it has succeeded."""

    warnings: list[str] = field(default_factory=list)
    refusals: list[tuple[str, list[Skipped]]] = field(default_factory=list)
    """Each error that skipping has spared the user, and the rows that were left out for it."""
    attempts: list[Attempt] = field(default_factory=list)
    """One for each call of `bind`."""

    def tell(self, on_skipped: Callable[[list[Skipped]], None]) -> None:
        for message in dict.fromkeys(self.warnings):
            warn(message)
        on_skipped([each for _, skipped in self.refusals for each in skipped])


@dataclass(frozen=True)
class Bound:
    table: Table
    encoders: tuple[Encoder, ...]
    splits: Mapping[str, Ints]
    """The rows of `table` in each split."""


def bind(
    fields: Sequence[Field],
    rows: Source,
    splits: Mapping[str, Ints],
    options: LoaderOptions,
    remarks: Remarks,
) -> Bound:
    """Encode the rows that `splits` names, or all of them if it is empty."""
    kept = np.full(len(rows), not splits)
    for part in splits.values():
        kept[part] = True
    remarks.attempts.append(Attempt())
    while True:
        remaining = np.flatnonzero(kept)
        try:
            return _bind_all(fields, rows, kept, splits, options, remarks)
        except BadRows as fault:
            kept[remaining[list(fault.rows)]] = False
            is_hopeless = not fault.rows or not kept[splits.get("train", slice(None))].any()
            if options.on_error == "raise":
                others = [] if is_hopeless else list(_other_faults(fields, rows, kept, splits, options))
                raise DataError("\n\n".join([str(fault), *others])) from None
            skipped = (
                Skipped(int(rows.positions[remaining[bad]]), rows.where(remaining[bad]), fault.reason(bad))
                for bad in dict.fromkeys(fault.rows)
            )
            remarks.refusals.append((str(fault), list(skipped)))
            if is_hopeless:
                raise DataError(
                    f"Nothing is left to {'train on' if splits else 'load'} once bad rows are skipped.\n{fault}"
                ) from None


def _other_faults(
    fields: Sequence[Field], rows: Source, kept: Array, splits: Mapping[str, Ints], options: LoaderOptions
) -> Iterator[str]:
    """What is wrong with the rest of the rows, so that the user need not meet one fault per run."""
    for _ in range(_MOST_FURTHER_FAULTS):
        try:
            _bind_all(fields, rows, kept, splits, options, Remarks(attempts=[Attempt()]))
            return
        except BadRows as fault:
            yield f"Among the other rows: {fault}"
            kept[np.flatnonzero(kept)[list(fault.rows)]] = False
        except Exception:
            # It may only follow from the rows that are gone, and must not hide the fault that was found.
            return


def cells_of(each: Field, rows: Source, options: LoaderOptions, **context: Any) -> Cells:
    cells = Cells(None, rows, each.name, options, each.getter, each.is_target, **context)
    cells.values = read_values(cells, lazy=each.lazy, remembered=each.remembered)
    return cells


def _bind_all(
    fields: Sequence[Field],
    rows: Source,
    kept: Array,
    splits: Mapping[str, Ints],
    options: LoaderOptions,
    remarks: Remarks,
) -> Bound:
    rows = rows.take(np.flatnonzero(kept))
    if not kept.all():
        new_number = np.cumsum(kept) - 1
        splits = {name: new_number[part[kept[part]]] for name, part in splits.items()}
    attempt = remarks.attempts[-1] = Attempt()
    _refuse_ragged(rows)
    read: list[Cells] = []
    warnings: list[str] = []
    # Every getter runs before any block is fitted, so that a misspelt column does not wait for a long scan.
    for each in fields:
        attempt.at = each.name
        read.append(cells_of(each, rows, options, splits=splits, warnings=warnings))
    for each, cells in zip(fields, read, strict=True):
        attempt.at = each.name
        cells.earlier = tuple(done.column for done in attempt.encoded)
        cells.later = read[len(cells.earlier) + 1 :]
        encoder = each.encoder_for(cells)
        attempt.encoded.append(Encoded(cells, encoder, encoder.encode(cells)))
    remarks.warnings += warnings
    table = Table(rows, tuple(done.column for done in attempt.encoded))
    return Bound(table, tuple(done.encoder for done in attempt.encoded), splits)


def _refuse_ragged(rows: Source) -> None:
    """Refuse the rows whose cells the reader of their file could not make out."""
    if (origin := rows.origin) is None or not origin.ragged:
        return
    lines = rows.source.index[rows.positions]
    if bad := np.flatnonzero(lines.isin(list(origin.ragged))).tolist():
        raise BadRows(
            f'{origin.complaint} To leave these rows out, pass on_error="skip".',
            bad,
            lambda row: f"{origin.ragged[lines[row]]}{AMONG_ROWS_THAT}are no rows of the table",
        )


# A change that comes half the time passes this many reads less than once in a hundred.
_READS = 8


def allow_for_random_items(fields: Sequence[Field], blocks: Sequence[Block], rows: Source) -> list[Field]:
    """`fields`, with a random array read anew for each batch. Each block reads the item for itself."""
    has_fixed_labels = len(fields) == 2 and fields[0].lazy and hasattr(rows.unwrapped[0], "targets")
    varying = _varying(fields, rows) if rows.is_data_set and not has_fixed_labels else []
    if len(varying) > 1:
        raise DataError(
            f"The data set changes the values of {' and '.join(fields[place].name for place in varying)} at "
            "random. Each block reads the item for itself, so they would not match. Turn the data set's own "
            "augmentation off, and put it in item_tfms or batch_tfms, which move targets with their images."
        )
    allowed = list(fields)
    for place in (place for place in varying if not fields[place].lazy):
        if blocks[place] == ArrayBlock():
            allowed[place] = replace(fields[place], lazy=True, encoder_for=partial(fit_own, TransformBlock()))
        else:
            raise DataError(
                f"The data set changes the values of {fields[place].name} at random, but that block reads "
                "them once, so every epoch would get the same. For new ones each time, use TransformBlock. To "
                "draw them once, pass [data_set[row] for row in range(len(data_set))] as the source."
            )
    return allowed


def _varying(fields: Sequence[Field], rows: Source) -> list[int]:
    seen: list[set[Any]] = [set() for _ in fields]
    try:
        for _ in range(_READS):
            item = Lazy(rows, None)[0]
            for each, values in zip(fields, seen, strict=True):
                value = np.asarray(item if each.getter is None else each.getter(item))
                values.add(None if value.dtype == object else hash(value.tobytes()))
    except Exception:
        # Whoever reads this row next meets the same error, and reports it with the row's name.
        return []
    return [place for place, values in enumerate(seen) if len(values) > 1]
