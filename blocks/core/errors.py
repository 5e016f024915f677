"""The errors and the warning that users meet, and the layout that their messages share."""

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_CASES_SHOWN = 5
_PACKAGE_FOLDER = str(Path(__file__).parent.parent / "_")[:-1]
_cut_listings: ContextVar[dict[str, list[Any]] | None] = ContextVar("cut_listings", default=None)


class BlocksError(Exception):
    """The base of every error that this library raises."""


class KeywordError(BlocksError, TypeError):
    """A call was given a keyword that it does not take."""


class DataError(BlocksError, ValueError):
    """A value, or the data, cannot give a correct batch."""


class DataWarning(UserWarning):
    """Something worth knowing, where the batches are right whatever the user meant."""


class BadRows(DataError):
    """A fault of particular rows: without them the rest could be loaded.

    Blocks only raise it. Whoever builds the loaders decides whether to drop `rows` and go on.
    """

    def __init__(self, message: str, rows: Sequence[int], reason: Callable[[int], str]) -> None:
        super().__init__(message)
        self.rows = rows
        self.reason = reason


@dataclass(frozen=True)
class Skipped:
    """An item that `on_error="skip"` left out: its position in the source, its name, and why."""

    index: int
    item: str
    reason: str


def warn(message: str) -> None:
    """Give a `DataWarning` that points at the user's own line."""
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def unabridged() -> Iterator[dict[str, list[Any]]]:
    """Within this, `report` gives every case. The dict leads from each `listing` that was cut to all its values."""
    listings: dict[str, list[Any]] = {}
    token = _cut_listings.set(listings)
    try:
        yield listings
    finally:
        _cut_listings.reset(token)


def report(headline: str, cases: Sequence[Any], fix: str, describe: Callable[[Any], str] = str) -> str:
    """A headline, the first few of `cases` on a line each, then the fix."""
    most = _CASES_SHOWN if _cut_listings.get() is None else len(cases)
    lines = [f"  {printable(describe(case))}" for case in cases[:most]]
    if len(cases) > most:
        lines.append(f"  ... and {len(cases) - most} more")
    return "\n".join([headline, *lines, fix]).rstrip()


def listing(values: Iterable[Any], most: int = 10) -> str:
    """`'a', 'b' and 3 more`, for use inside a sentence."""
    values = list(values)
    shown = ", ".join(excerpt(value) for value in values[:most])
    if len(values) > most:
        shown += f" and {len(values) - most} more"
        if (listings := _cut_listings.get()) is not None:
            listings[shown] = values
    return shown


def excerpt(value: Any, width: int = 60) -> str:
    """A value as it would be typed, on one line and cut to about `width` characters."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if isinstance(value, Path):
        return repr(str(value))
    if isinstance(value, str):
        return repr(value if len(value) <= width else f"{value[:width]} ...")
    text = " ".join(repr(value).split())
    return text if len(text) <= width else f"{text[:width]} ..."


def printable(text: str) -> str:
    """`text` with control characters spelt out, so that a file name cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """`1 row`, `2 rows`."""
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
