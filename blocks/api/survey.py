"""What an inspector is given, and what it gives back."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
import xxhash

from blocks.api.encoder import Encoded
from blocks.api.findings import Case, Chart, Colour, Finding, Section, Severity, Thumbnail
from blocks.core.types import Array, Size

if TYPE_CHECKING:
    from pandas import DataFrame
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
    def by_split(self) -> dict[str, Array]:
        """For each split that has rows, which they are."""
        return {name: rows for name in ("train", "valid", "test") if (rows := self.splits == name).any()}

    def locate(self, row: int) -> tuple[Any, int]:
        """The part that holds a row, and its number there."""
        place = bisect_right(self.bounds, row) - 1
        return self.parts[place], row - self.bounds[place]

    def where(self, row: int) -> str:
        part, own = self.locate(row)
        rows = part.cells.rows
        is_second_file = part is not self.parts[0] and rows.file not in (None, self.parts[0].cells.rows.file)
        return f"{rows.where(own)} of {PurePath(rows.file).name}" if is_second_file else str(rows.where(own))

    def joined(self, read: Callable[[Any], Any]) -> Array:
        """The arrays that `read` gives for each part, end to end."""
        return np.concatenate([read(part) for part in self.parts])

    def chained(self, read: Callable[[Any], Iterable[Any]]) -> Iterator[Any]:
        return (value for part in self.parts for value in read(part))

    @cached_property
    def bounds(self) -> list[int]:
        """Where each part starts, and where the last one ends."""
        return [0, *accumulate(len(part.cells) for part in self.parts)]


@dataclass
class Survey:
    """What an inspector has found out about one block."""

    subject: Subject
    title: str
    """What the block holds, for someone who knows no block by name."""
    keys: Array
    """A number for each row, which equal rows share."""
    caption: Callable[[int], str] | None = None
    """A row's value in a few words."""
    thumbnail: Callable[[int, Sequence[Overlay]], Thumbnail] | None = None
    overlay: Overlay | None = None
    legend: dict[str, Colour] = field(default_factory=dict)
    """The colour in which `overlay` draws each class."""
    features: "DataFrame | None" = None
    """The rows, if they have named columns."""
    facts: dict[str, str] = field(default_factory=dict)
    charts: list[Chart] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    """Words of the block's own warnings, on matters that `findings` tell more fully."""

    @property
    def section(self) -> Section:
        return Section(f"{self.title} ({self.subject.name})", self.facts, self.charts)

    def has_told(self, finding: Finding) -> bool:
        is_own_note = finding.severity == "note" and finding.headline.startswith(f"{self.subject.name}:")
        return is_own_note and any(words in finding.headline for words in self.topics)

    def show(self, chart: Chart) -> None:
        """A chart of one bar is better said in a word."""
        if len(chart.labels) > 1:
            self.charts.append(chart)
        else:
            self.facts[chart.title] = f"all {chart.labels[0]}"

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
