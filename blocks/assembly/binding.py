"""Reads, fits and encodes the columns of some rows, leaving out bad rows if the user asked for that."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blocks.assembly.values import Remembered, read_values
from blocks.core.errors import BadRows, DataError, Skipped, warn
from blocks.core.options import LoaderOptions
from blocks.core.types import Array, Ints
from blocks.dataset import Table
from blocks.fields.base import Column, Encoder
from blocks.fields.cells import AMONG_ROWS_THAT, Cells
from blocks.sources.rows import Getter, Rows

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


@dataclass(frozen=True)
class Encoded:
    """One block's values, before and after."""

    cells: Cells
    encoder: Encoder
    column: Column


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
    fields: Sequence[Field], rows: Rows, splits: Mapping[str, Ints], options: LoaderOptions, remarks: Remarks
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
    fields: Sequence[Field], rows: Rows, kept: Array, splits: Mapping[str, Ints], options: LoaderOptions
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


def cells_of(each: Field, rows: Rows, options: LoaderOptions, **context: Any) -> Cells:
    cells = Cells(None, rows, each.name, options, each.getter, each.is_target, **context)
    cells.values = read_values(cells, lazy=each.lazy, remembered=each.remembered)
    return cells


def _bind_all(
    fields: Sequence[Field],
    rows: Rows,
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


def _refuse_ragged(rows: Rows) -> None:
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
