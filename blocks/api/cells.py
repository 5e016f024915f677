"""What a block is handed while loaders are built: its column's values, and the means to object to them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from blocks.core.errors import BadRows, DataError, report
from blocks.core.options import LoaderOptions
from blocks.core.threads import sweep
from blocks.core.types import Ints
from blocks.sources.containers import value_at
from blocks.sources.source import Source

if TYPE_CHECKING:
    from blocks.api.encoder import Column

Result = TypeVar("Result")
Partner = TypeVar("Partner")

AMONG_ROWS_THAT = "; among the rows that "
"""What joins a refused row's own detail to the fault that it shares."""


@dataclass(eq=False)
class Cells:
    """One block's raw values, for every row at once."""

    values: Any
    """A list, an array, a tensor, a Series or a DataFrame; for a block that loads lazily, perhaps `Lazy`."""
    rows: Source
    name: str
    """How messages name the column, such as `CategoryBlock (get_y)`."""
    options: LoaderOptions
    getter: Callable[[Any], Any] | None = None
    is_target: bool = False
    splits: Mapping[str, Ints] = field(default_factory=dict)
    """The rows of "train", "valid" and "test", where they exist. Empty for the rows of a `test_dl`."""
    earlier: Sequence["Column"] = ()
    """The finished columns of the blocks before this one."""
    later: Sequence["Cells"] = ()
    """The raw values of the blocks after this one."""
    warnings: list[str] = field(default_factory=list)
    _derived: dict[Any, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int) -> Any:
        return value_at(self.values, row)

    @property
    def train(self) -> Ints:
        return self.splits["train"]

    def once(self, derive: Callable[["Cells"], Result]) -> Result:
        """`derive(self)`, worked out once, so that fitting and encoding can share it."""
        if derive not in self._derived:
            self._derived[derive] = derive(self)
        result: Result = self._derived[derive]
        return result

    def partner(self, kind: type[Partner]) -> Partner:
        """The nearest earlier column of a class, such as the text that these tags belong to."""
        return next(column for column in reversed(self.earlier) if isinstance(column, kind))

    def warn(self, message: str) -> None:
        """Give a `DataWarning` once the build has succeeded."""
        self.warnings.append(message)

    def refuse(self, rows: Any, problem: str, fix: str, detail: Callable[[int], str]) -> NoReturn:
        """Refuse some rows: "2 of 90 rows in x.csv `problem`", a line with `detail(row)` for each, and `fix`."""
        bad: list[int] = np.asarray(rows, dtype=np.int64).tolist()
        place = f" in {self.rows.file}" if self.rows.file else ""
        headline = f"{self.name}: {len(bad)} of {len(self)} rows{place} {problem}."
        advice = f'{fix} To leave these rows out, pass on_error="skip".'.lstrip()
        message = report(headline, bad, advice, lambda row: self.describe(row, detail(row)))
        raise BadRows(message, bad, lambda row: f"{detail(row)}{AMONG_ROWS_THAT}{problem}")

    def visit(
        self, task: Callable[[int], None], problem: str, fix: str, *, progress: str, in_turn: bool = False
    ) -> None:
        """Call `task` on every row, on the workers, and refuse together those where it raises `DataError`.

        Any other error is the user's own and reaches them as itself, unless bad rows are being skipped.
        `in_turn` keeps to the calling thread, for code that holds the interpreter lock or may not be thread-safe.
        """
        faults: dict[int, str] = {}

        def attempt(row: int) -> None:
            try:
                task(row)
            except DataError as error:
                faults[row] = str(error)
            except Exception as error:
                if self.options.on_error == "raise":
                    error.add_note(f"Raised in {self.name} for {self.rows.where(row)}.")
                    raise
                faults[row] = f"{type(error).__name__}: {error}"

        sweep(attempt, len(self), workers=0 if in_turn else self.options.workers, label=progress)
        if faults:
            self.refuse(sorted(faults), problem, fix, faults.__getitem__)

    def describe(self, row: int, detail: str) -> str:
        """A row's line in a message."""
        where = self.rows.where(row)
        return detail if where in detail else f"{where}: {detail}"
