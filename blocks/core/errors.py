"""`Problem`, the record of something wrong or doubtful; the errors and the warning that carry it; and its wording."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar, overload

T = TypeVar("T")
Made = TypeVar("Made")

_CASES_SHOWN = 5
_PACKAGE_FOLDER = str(Path(__file__).parent.parent / "_")[:-1]
_SENTENCE_END = r"(?<=\.) (?=[A-Z][a-z]* [a-z`])"
_URL = re.compile(r"(https?:/{1,2}|\w+://)(?:[^/\s]*@)?(.*)$")
_cut_listings: ContextVar[dict[str, list[object]] | None] = ContextVar("cut_listings", default=None)


class BadRow(NamedTuple):
    """A row's position in the source, its file or line, and what is wrong with this one."""

    position: int
    place: str
    detail: str

    def __str__(self) -> str:
        return located(self.place, self.detail)


@dataclass(frozen=True)
class Skipped:
    """An item that `on_error="skip"` left out: its position in the source, its name, and why."""

    index: int
    item: str
    reason: str


@dataclass(frozen=True, eq=False)
class Problem:
    """Something wrong or doubtful: the `problem` of a `DataError` or a `DataWarning`. `str` gives its message.

    Its `headline` says what is wrong, and its `fix` what to change.
    """

    headline: str
    cases: Sequence[str] = ()
    """A line for every instance. The message shows the first few, and `check` all."""
    fix: str = ""
    place: str = ""
    """The block that it was found in, if one was being built."""
    rows: Sequence[BadRow] = ()
    """The rows without which the rest could be loaded, each with its `position`, `place` and `detail`."""
    kind: str = ""
    """What those rows have in common, as the end of "2 of 90 rows ..."."""
    further: tuple[tuple[str, "Problem"], ...] = ()
    """Others that the same message goes on to tell, each with the text that leads to it."""
    prose_break: str | None = None
    """What parts the headline from the fix, where the message is running text and lists no cases."""

    @staticmethod
    def of(message: "str | Problem") -> "Problem":
        """In running text, the first line says what is wrong, or the first sentence if it is all one line."""
        if isinstance(message, Problem):
            return message
        mark, pattern = ("\n", "\n") if "\n" in message else (" ", _SENTENCE_END)
        headline, *rest = re.split(pattern, message, maxsplit=1)
        cut = [values for text, values in (_cut_listings.get() or {}).items() if text in headline]
        cases = OnDemand(excerpt, cut[0]) if len(cut) == 1 else ()
        return Problem(headline, cases, "".join(rest), prose_break=mark * len(rest))

    def __str__(self) -> str:
        if self.prose_break is not None:
            own = f"{self.headline}{self.prose_break}{self.fix}"
        else:
            lines = [f"  {printable(case)}" for case in self.cases[:_CASES_SHOWN]]
            if len(self.cases) > _CASES_SHOWN:
                lines.append(f"  ... and {len(self.cases) - _CASES_SHOWN} more")
            own = "\n".join([self.headline, *lines, self.fix]).rstrip()
        return own + "".join(f"{lead}{other}" for lead, other in self.further)

    def skipped(self) -> list[Skipped]:
        """Its rows, as `dls.skipped` lists them."""
        return [
            Skipped(row.position, row.place, f"{row.detail}; among the rows that {self.kind}")
            for row in dict.fromkeys(self.rows)
        ]

    def followed_by(self, other: "str | Problem", lead: str = "\n") -> "Problem":
        """With a hint, or a second problem, at the end of its message."""
        return replace(self, further=(*self.further, (lead, Problem.of(other))))

    def reworded(self, change: Callable[[str], str]) -> "Problem":
        """With `change` applied to all its text, as for a caller whose arguments have other names."""
        return replace(
            self,
            headline=change(self.headline),
            cases=OnDemand(change, self.cases),
            fix=change(self.fix),
            further=tuple((lead, other.reworded(change)) for lead, other in self.further),
        )


class OnDemand(Sequence[Made], Generic[T, Made]):
    """`make` of each value. A message shows five of perhaps a million cases, so none is made before it is read."""

    def __init__(self, make: Callable[[T], Made], values: Sequence[T]) -> None:
        self._make, self._values = make, values

    def __len__(self) -> int:
        return len(self._values)

    @overload
    def __getitem__(self, index: int) -> Made: ...
    @overload
    def __getitem__(self, index: slice) -> list[Made]: ...
    def __getitem__(self, index: int | slice) -> Made | list[Made]:
        if isinstance(index, slice):
            return list(map(self._make, self._values[index]))
        return self._make(self._values[index])

    def __iter__(self) -> Iterator[Made]:
        return map(self._make, self._values)

    def __reduce__(self) -> tuple[object, ...]:
        # An error travels from a worker process, and `make` is seldom a function that could.
        return list, (list(self),)


class _HasProblem(Exception):
    _problem: Problem | None = None

    def __init__(self, *args: object) -> None:
        super().__init__(*args)
        if args and isinstance(args[0], Problem):
            self.problem = args[0]

    @property
    def problem(self) -> Problem:
        """The record behind the message. To set it changes the message."""
        return self._problem or Problem.of(str(self))

    @problem.setter
    def problem(self, problem: Problem) -> None:
        self._problem, self.args = problem, (str(problem), *self.args[1:])


class BlocksError(Exception):
    """The base of every error that this library raises. Catch it for any refusal.

    An error that your own function raises reaches you as itself, with a note that names the item.
    """


class KeywordError(BlocksError, TypeError):
    """A call was given a keyword that it does not take. Catch it as a `BlocksError` or a `TypeError`."""


class DataError(_HasProblem, BlocksError, ValueError):
    """A value, or the data, cannot give a correct batch. It is also a `ValueError`.

    The message says what is wrong, where, and what to change. Bad rows are reported together, with their number and
    the first five. `error.problem` is the `Problem` behind the message, which has them all.
    """


class StorageError(DataError):
    """A server, a login or an archive is at fault, and not a row. So `on_error="skip"` does not pass over it."""


class DataWarning(_HasProblem, UserWarning):
    """Something worth knowing, where the batches are right whatever the user meant.

    Examples are a rare class, a full cache disk and rows that were skipped on request. It has a `problem`, as a
    `DataError` does. `warnings.simplefilter("error", DataWarning)` makes it stop the program.
    """


class BadRows(DataError):
    """A fault of particular rows, which `rows` numbers as the block that raises it does.

    Blocks only raise it. Whoever builds the loaders decides whether to drop them and go on.
    """

    def __init__(self, problem: Problem, rows: Sequence[int]) -> None:
        super().__init__(problem)
        self.rows = rows


def warn(message: str | Problem) -> None:
    """Give a `DataWarning` that points at the user's own line."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(DataWarning(Problem.of(message)), stacklevel=level)


def report(headline: str, cases: Sequence[T], fix: str, describe: Callable[[T], str] = str) -> Problem:
    """A problem whose message is a headline, the first few of `cases` on a line each, then the fix."""
    return Problem(headline, OnDemand(describe, cases), fix)


@contextmanager
def unabridged() -> Iterator[None]:
    """Within this, a problem whose headline has a `listing` that was cut gets all those values as its cases."""
    token = _cut_listings.set({})
    try:
        yield
    finally:
        _cut_listings.reset(token)


def listing(values: Iterable[object], most: int = 10) -> str:
    """`'a', 'b' and 3 more`, for use inside a sentence."""
    values = list(values)
    shown = ", ".join(excerpt(value) for value in values[:most])
    if len(values) > most:
        shown += f" and {len(values) - most} more"
        if (listings := _cut_listings.get()) is not None:
            listings[shown] = values
    return shown


def located(place: str, detail: str) -> str:
    """`line 3: detail`, unless the detail names the place itself."""
    return detail if place in detail else f"{place}: {detail}" if detail else place


def excerpt(value: object, width: int = 60) -> str:
    """A value as it would be typed, on one line and cut to about `width` characters."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, Path):
        return repr(without_login(str(value)))
    if isinstance(value, str):
        value = without_login(value)
        return repr(value if len(value) <= width else f"{value[:width]} ...")
    text = " ".join(repr(value).split())
    return text if len(text) <= width else f"{text[:width]} ..."


def without_login(text: str) -> str:
    """`text`; or if it is a URL, that without its user, its password and the query that may sign it."""
    if not (found := _URL.match(text)):
        return text
    return found[1] + (found[2].partition("?")[0] if found[1].startswith("http") else found[2])


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a file name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `2 rows`."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
