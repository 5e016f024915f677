"""What a block is handed while loaders are built: its column's values, and the means to object to them."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, cast

import numpy as np

from blocks.api.persistence import Persistence, PersistentResults
from blocks.core.errors import BadRow, BadRows, DataError, OnDemand, Problem, StorageError, located
from blocks.core.extras import MissingExtra
from blocks.core.options import LoaderOptions
from blocks.core.threads import sweep
from blocks.core.types import Ints
from blocks.io.places import hint_for
from blocks.io.shelf import current_shelf
from blocks.sources.containers import value_at
from blocks.sources.source import Getter, Source
from blocks.sources.stored import Streamed

if TYPE_CHECKING:
    from blocks.api.encoder import Column

Result = TypeVar("Result")
Partner = TypeVar("Partner")

SKIP_ADVICE = 'To leave these rows out, pass on_error="skip".'
_BYTES_IN_FLIGHT = 128 << 20


@dataclass(eq=False)
class Cells:
    """One block's raw values, for every row at once. `cells[row]` is one of them."""

    values: Any
    """A list, an array, a tensor, a Series or a DataFrame; for a block that loads lazily, perhaps `Lazy`."""
    rows: Source
    name: str
    """How messages name the column, such as `CategoryBlock (get_y)`."""
    options: LoaderOptions
    getter: Getter | None = None
    is_target: bool = False
    splits: Mapping[str, Ints] = field(default_factory=dict)
    """The rows of "train", "valid" and "test", where they exist. Empty for the rows of a `test_dl`."""
    earlier: Sequence["Column"] = ()
    """The finished columns of the blocks before this one."""
    later: Sequence["Cells"] = ()
    """The raw values of the blocks after this one."""
    warnings: list[Problem] = field(default_factory=list)
    visited: dict[Hashable, list[object]] = field(default_factory=dict)
    """By the `key` of each `visit`, every row's result. The build keeps these when it drops bad rows."""
    _derived: dict[Hashable, object] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> Any:
        return value_at(self.values, row)

    @property
    def train(self) -> Ints:
        """The training rows."""
        return self.splits["train"]

    def once(self, derive: Callable[["Cells"], Result]) -> Result:
        """`derive(self)`, worked out once, so that fitting and encoding can share it."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        return cast(Result, self._derived[derive])

    def partner(self, kind: type[Partner]) -> Partner:
        """The nearest earlier column of a class, such as the text that these tags belong to."""
        return next(column for column in reversed(self.earlier) if isinstance(column, kind))

    def warn(self, message: str | Problem, kind: str = "") -> None:
        """Give a `DataWarning` once the build has succeeded."""
        self.warnings.append(replace(Problem.of(message), place=self.name, kind=kind))

    def refuse(
        self, rows: Sequence[int] | Ints, problem: str, fix: str, detail: Callable[[int], str]
    ) -> NoReturn:
        """Make some rows an error, or have them skipped, as `on_error` says.

        The message is "2 of 90 rows in x.csv" followed by `problem`, a line with `detail(row)` for each, and `fix`.
        """
        bad: list[int] = np.asarray(rows, dtype=np.int64).tolist()
        file = f" in {self.rows.file}" if self.rows.file else ""
        headline = f"{self.name}: {len(bad)} of {len(self)} rows{file} {problem}."
        records = bad_rows(self.rows, bad, detail)
        advice = f"{fix} {SKIP_ADVICE}".lstrip()
        raise BadRows(Problem(headline, OnDemand(str, records), advice, self.name, records, problem), bad)

    def visit(
        self,
        task: Callable[[int], Result],
        problem: str,
        fix: str,
        *,
        progress: str,
        key: Hashable = None,
        in_turn: bool = False,
        persistence: Persistence | None = None,
    ) -> list[Result]:
        """`task` of every row, worked out on the workers. Those where it raises `DataError` are refused together.

        Any other error is the user's own and reaches them as itself, unless bad rows are being skipped.
        `in_turn` keeps to the calling thread, for code that holds the interpreter lock or may not be thread-safe.

        Once any block has refused rows, all are fitted again on the rest. A task with a `key` does not run again
        then, so it has to return all that it finds, and no row's number, as those change. With `persistence`, it
        does not run in later builds either, if they share a cache folder.
        """
        results = self.visited.get(key)
        if results is None:
            results = self._sweep(task, 0 if in_turn else self.options.workers, progress, persistence)
            if key is not None:
                self.visited[key] = results
        if _Failure in map(type, results):
            faults = {row: each.detail for row, each in enumerate(results) if isinstance(each, _Failure)}
            self.refuse(list(faults), problem, fix, faults.__getitem__)
        return cast(list[Result], results)

    def describe(self, row: int, detail: str) -> str:
        """A row's line in a message."""
        return located(self.rows.where(row), detail)

    def _sweep(
        self, task: Callable[[int], object], workers: int, label: str, persistence: Persistence | None
    ) -> list[object]:
        def attempt(row: int) -> object:
            try:
                return task(row)
            except (StorageError, MissingExtra):
                raise
            except DataError as error:
                return _Failure(str(error))
            except Exception as error:
                if self.options.on_error == "raise":
                    error.add_note(f"Raised in {self.name} for {self.rows.where(row)}.{hint_for(error)}")
                    raise
                return _Failure(f"{type(error).__name__}: {error}")

        results: list[object] = [None] * len(self)
        most = self.options.most_workers if persistence is None else self.options.reads_in_flight
        chunks = self.rows.chunks() if isinstance(self.values, Streamed) else None
        bounds = None if chunks is None else np.unique(np.searchsorted(self.rows.positions, chunks.bounds))
        runs = None if bounds is None else np.stack([bounds[:-1], bounds[1:]], axis=1)
        result_of: Callable[[int], object] = attempt
        if persistence is not None and (shelf := current_shelf()) is not None:
            result_of = kept = PersistentResults(attempt, persistence, shelf, len(self))
            runs = kept.plan(bounds, workers, most)

        def do(row: int) -> None:
            results[row] = result_of(row)

        if runs is None:
            sweep(do, len(self), workers=workers, label=label, most=most)
        elif chunks is None:
            rows = np.concatenate([np.arange(*run) for run in runs])
            sweep(lambda place: do(int(rows[place])), len(rows), workers=workers, label=label, most=most)
        else:
            # Each thread reads a chunk of its own, so as many are in flight as stay in memory.
            most = min(most, max(2, _BYTES_IN_FLIGHT // int(chunks.nbytes.max(initial=1))))
            sweep(
                lambda run: list(map(do, range(*runs[run]))),
                len(runs),
                workers=workers and (most if chunks.is_remote else min(workers, most)),
                most=most,
                label=label,
                unit="chunk",
            )
        return results


@dataclass(frozen=True)
class _Failure:
    detail: str


def bad_rows(source: Source, rows: Sequence[int], detail: Callable[[int], str]) -> Sequence[BadRow]:
    """The records of some rows of `source`, for a `Problem`."""
    return OnDemand(lambda row: BadRow(int(source.positions[row]), source.where(row), detail(row)), rows)
