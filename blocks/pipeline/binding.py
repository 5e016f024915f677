"""Fits and encodes every block on a set of rows, and gathers the problems that the blocks find in them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from blocks.api.cells import SKIP_ADVICE, Cells, bad_rows
from blocks.api.encoder import Encoded, Encoder
from blocks.core.errors import BadRows, DataError, Problem, Skipped, warn
from blocks.core.options import LoaderOptions
from blocks.core.types import Ints
from blocks.pipeline.dataset import Table
from blocks.pipeline.values import Field, run_getters, share_items, values_of
from blocks.sources.source import Source

_MOST_FURTHER_FAULTS = 4


@dataclass
class Attempt:
    """How far the binding of some rows has come. It outlasts an error, for `summary` and `check`."""

    at: str = ""
    """The name of the block that was last worked on."""
    encoded: list[Encoded] = field(default_factory=list)


@dataclass
class BuildLog:
    """What a build has to tell the user once it has succeeded."""

    warnings: list[Problem | str] = field(default_factory=list)
    refusals: list[Problem] = field(default_factory=list)
    """The errors that skipping has spared the user, each with the rows that were left out for it."""
    attempts: list[Attempt] = field(default_factory=list)
    """One for each call of `bind`."""

    def tell(self, on_skipped: Callable[[list[Skipped]], None]) -> None:
        for warning in {str(each): each for each in self.warnings}.values():
            warn(warning)
        on_skipped([each for problem in self.refusals for each in problem.skipped()])


@dataclass(frozen=True)
class Bound:
    table: Table
    encoders: tuple[Encoder, ...]
    splits: Mapping[str, Ints]
    """The rows of `table` in each split."""


def bind(
    fields: Sequence[Field], rows: Source, splits: Mapping[str, Ints], options: LoaderOptions, log: BuildLog
) -> Bound:
    """Encode the rows that `splits` names, or all of them if it is empty."""
    binder = _Binder(fields, rows, splits, options)
    log.attempts.append(Attempt())
    while True:
        log.attempts[-1] = Attempt()
        try:
            bound = binder.encode(log.attempts[-1], log.warnings)
        except BadRows as fault:
            can_go_on = binder.drop(fault.rows)
            if options.on_error == "raise":
                raise DataError(
                    _with_further_faults(fault.problem, binder) if can_go_on else fault.problem
                ) from None
            log.refusals.append(fault.problem)
            if not can_go_on:
                headline = f"Nothing is left to {'train on' if splits else 'load'} once bad rows are skipped."
                raise DataError(Problem(headline).followed_by(fault.problem)) from None
        else:
            # Lazy columns outlive the build, and must not keep what it held for them.
            for each in fields:
                each.held.values.clear()
            return bound


class _Binder:
    """The rows that are still to be loaded, and the work on them that need not be done again.

    What is fitted must not depend on a row that is left out, so the blocks start again after each refusal. They
    read nothing again: the fields keep what their getters gave, and `Cells.visited` what each block found.
    """

    def __init__(
        self, fields: Sequence[Field], rows: Source, splits: Mapping[str, Ints], options: LoaderOptions
    ) -> None:
        self._fields, self._rows, self._splits, self._options = fields, rows, splits, options
        self._visited: list[dict[Hashable, list[object]]] = [{} for _ in fields]
        if splits:
            is_named = np.zeros(len(rows), bool)
            for part in splits.values():
                is_named[part] = True
            self.drop(np.flatnonzero(~is_named).tolist())

    def drop(self, rows: Sequence[int]) -> bool:
        """Leave these out, and say whether there is a point in starting again."""
        if not rows:
            return False
        kept = np.ones(len(self._rows), bool)
        kept[list(rows)] = False
        new_number = np.cumsum(kept, dtype=self._rows.positions.dtype) - 1
        self._rows = self._rows.take(np.flatnonzero(kept))
        self._splits = {name: new_number[part[kept[part]]] for name, part in self._splits.items()}
        self._visited = [
            {key: list(compress(results, kept.tolist())) for key, results in visited.items()}
            for visited in self._visited
        ]
        return len(self._splits.get("train", self._rows)) > 0

    def encode(self, attempt: Attempt, warnings: list[Problem | str]) -> Bound:
        """It adds to `warnings` only if it succeeds."""
        _refuse_ragged(self._rows)
        # Every getter runs before any block is fitted, so that a misspelt column does not wait for a long scan.
        read = _read(self._fields, self._rows, self._options, attempt)
        found: list[Problem] = []
        for cells, visited in zip(read, self._visited, strict=True):
            cells.splits, cells.warnings, cells.visited = self._splits, found, visited
        for each, cells in zip(self._fields, read, strict=True):
            attempt.at = each.name
            cells.earlier = tuple(done.column for done in attempt.encoded)
            cells.later = read[len(cells.earlier) + 1 :]
            encoder = each.encoder_for(cells)
            attempt.encoded.append(Encoded(cells, encoder, encoder.encode(cells)))
        warnings += found
        table = Table(self._rows, tuple(done.column for done in attempt.encoded))
        return Bound(table, tuple(done.encoder for done in attempt.encoded), self._splits)


def _with_further_faults(problem: Problem, binder: _Binder) -> Problem:
    """What is wrong with the rest of the rows too, so that the user need not meet one fault per run."""
    for _ in range(_MOST_FURTHER_FAULTS):
        try:
            binder.encode(Attempt(), [])
            break
        except BadRows as fault:
            problem = problem.followed_by(fault.problem, "\n\nAmong the other rows: ")
            if not binder.drop(fault.rows):
                break
        except Exception:
            # It may only follow from the rows that are gone, and must not hide the fault that was found.
            break
    return problem


def cells_of(each: Field, rows: Source, options: LoaderOptions) -> Cells:
    return _read([each], rows, options, Attempt())[0]


def _read(fields: Sequence[Field], rows: Source, options: LoaderOptions, attempt: Attempt) -> list[Cells]:
    read = []
    for each in fields:
        attempt.at = each.name
        read.append(
            Cells(rows.whole_column(each.getter), rows, each.name, options, each.getter, each.is_target)
        )
    by_row = [(each, cells) for each, cells in zip(fields, read, strict=True) if cells.values is None]
    run_getters([each for each, _ in by_row], rows, options)
    for each, cells in by_row:
        attempt.at = each.name
        cells.values = values_of(each, cells)
    share_items(by_row)
    return read


def _refuse_ragged(rows: Source) -> None:
    """Refuse the rows whose cells the reader of their file could not make out."""
    if (origin := rows.origin) is not None and (ragged := rows.ragged()):
        bad = list(ragged)
        records = bad_rows(rows, bad, ragged.__getitem__)
        problem = Problem.of(origin.complaint).followed_by(SKIP_ADVICE, " ")
        raise BadRows(replace(problem, rows=records, kind="are no rows of the table"), bad)
