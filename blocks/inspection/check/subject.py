"""What an inspector is given, and what it gives back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from blocks.assembly.binding import Encoded
from blocks.core.types import Array, Size
from blocks.inspection.check.findings import Case, Chart, Finding, Severity, Thumbnail
from blocks.sources.annotations import bounds_of

if TYPE_CHECKING:
    from PIL.Image import Image

Overlay = Callable[[int, "Image", Size], None]
"""`overlay(row, thumbnail, size of the original)` draws a target on its image."""

UNREAD = 0
"""The key of a row that could not be read, which equals no other."""


@dataclass(frozen=True, eq=False)
class Subject:
    """One block in every split. Its rows are numbered through all `parts`."""

    parts: Sequence[Encoded]
    splits: Array
    """The name of each row's split."""

    def __len__(self) -> int:
        return len(self.splits)

    @property
    def name(self) -> str:
        return self.parts[0].cells.name

    @property
    def encoder(self) -> Any:
        return self.parts[0].encoder

    @property
    def column(self) -> Any:
        """That of the first part, which holds the training rows."""
        return self.parts[0].column

    @property
    def workers(self) -> int:
        return self.parts[0].cells.options.workers

    @cached_property
    def split_names(self) -> list[str]:
        return [name for name in ("train", "valid", "test") if (self.splits == name).any()]

    def locate(self, row: int) -> tuple[Any, int]:
        """The part that holds a row, and its number there."""
        place = int(np.searchsorted(self.bounds, row, "right")) - 1
        return self.parts[place], row - int(self.bounds[place])

    def where(self, row: int) -> str:
        part, own = self.locate(row)
        rows = part.cells.rows
        is_second_file = rows.file and rows.file != self.parts[0].cells.rows.file
        return f"{rows.where(own)} of {PurePath(rows.file).name}" if is_second_file else str(rows.where(own))

    def joined(self, read: Callable[[Any], Any]) -> Array:
        """The arrays that `read` gives for each part, end to end."""
        return np.concatenate([read(part) for part in self.parts])

    def chained(self, read: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        return (value for part in self.parts for value in read(part))

    @cached_property
    def bounds(self) -> Array:
        """Where each part starts, and where the last one ends."""
        return bounds_of([len(part.cells) for part in self.parts])


@dataclass
class Survey:
    """What an inspector has found out about one block."""

    subject: Subject
    keys: Array | None = None
    """A number for each row, which equal rows share."""
    caption: Callable[[int], str] | None = None
    """A row's value in a few words."""
    thumbnail: Callable[[int, Sequence[Overlay]], Thumbnail] | None = None
    overlay: Overlay | None = None
    facts: dict[str, str] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def find(self, severity: Severity, headline: str, cases: Iterable[str | Case], fix: str) -> None:
        listed = [Case(case) if isinstance(case, str) else case for case in cases]
        self.findings.append(Finding(severity, f"{self.subject.name}: {headline}.", listed, fix))

    def flag(self, severity: Severity, problem: str, details: dict[int, str], fix: str) -> None:
        """Report "2 of 90 rows `problem`", if `details` has any row."""
        if details:
            cases = [self._case(row, detail) for row, detail in sorted(details.items())]
            self.find(severity, f"{len(details)} of {len(self.subject)} rows {problem}", cases, fix)

    def _case(self, row: int, detail: str) -> Case:
        shown = [self.thumbnail(row, [self.overlay] if self.overlay else [])] if self.thumbnail else []
        return Case(located(self.subject.where(row), detail), shown)


def located(where: str, detail: str) -> str:
    return detail if where in detail else f"{where}: {detail}" if detail else where


def key_of(value: Any) -> int:
    """Of a string, bytes or a contiguous array."""
    return xxhash.xxh3_64_intdigest(value.encode(errors="surrogatepass") if isinstance(value, str) else value)


def keys_of(values: Iterable[Any]) -> Array:
    return np.fromiter(map(key_of, values), np.uint64)
