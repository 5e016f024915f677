"""What a report is made of."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from blocks.core.types import Array

Severity = Literal["fault", "note"]
Colour = tuple[int, ...]
Thumbnail = Callable[[], str]
"""Gives a picture as a data URL, or "" if it cannot be read. Only a page calls it."""

_BINS = 12


@dataclass(frozen=True)
class Case:
    """One place where a finding applies."""

    text: str
    _thumbnails: Sequence[Thumbnail] = field(default=(), repr=False, compare=False)


@dataclass(frozen=True)
class Finding:
    """A fault stops loading or spoils a model's scores. A note may be intended."""

    severity: Severity
    headline: str
    cases: Sequence[Case] = ()
    fix: str = ""


@dataclass(frozen=True)
class Chart:
    """A bar for each label, stacked from one count per series."""

    title: str
    labels: list[str]
    series: dict[str, list[int]]

    @classmethod
    def of(cls, title: str, values: Iterable[Any], unit: str) -> Self:
        """How often each value comes, the commonest first."""
        counts = Counter(values).most_common()
        return cls(title, [str(value) for value, _ in counts], {unit: [count for _, count in counts]})

    @classmethod
    def histogram(cls, title: str, values: Array, unit: str) -> Self:
        """Of whole numbers."""
        least, most = int(values.min()), int(values.max())
        widths = (step * 10**power for power in itertools.count() for step in (1, 2, 5))
        width = next(width for width in widths if most // width - least // width < _BINS)
        low = least - least % width
        counts = np.bincount((values - low) // width).tolist()
        starts = range(low, low + width * len(counts), width)
        labels = [str(start) if width == 1 else f"{start} to {start + width - 1}" for start in starts]
        return cls(title, labels, {unit: counts})

    @property
    def totals(self) -> list[int]:
        return [sum(counts) for counts in zip(*self.series.values(), strict=True)]

    def shown(self, most: int) -> list[int | None]:
        """The bars that fit in `most` lines, from both ends. `None` stands for those between."""
        count, tail = len(self.labels), most // 3
        if count <= most:
            return list(range(count))
        return [*range(most - tail - 1), None, *range(count - tail, count)]


@dataclass(frozen=True)
class Section:
    """What one block holds."""

    title: str
    facts: dict[str, str] = field(default_factory=dict)
    charts: Sequence[Chart] = ()


@dataclass(frozen=True)
class Sample:
    """One row, as a page shows it."""

    cells: dict[str, str]
    """Its values in a few words each, by the name of their block or column."""
    thumbnail: Thumbnail | None = None


@dataclass(frozen=True)
class Contents:
    """Everything in a report, for the modules that lay it out."""

    title: str = "Data check"
    splits: dict[str, int] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    sections: Sequence[Section] = ()
    samples: Sequence[Sample] = ()
    legend: dict[str, Colour] = field(default_factory=dict)
    """The colours in which classes are drawn on the samples."""
    refused_splits: frozenset[str] = frozenset()
    """Those that were read as by `test_dl`, and would not load even without their bad rows."""
    code: str = ""

    def of_severity(self, severity: Severity) -> list[Finding]:
        return [each for each in self.findings if each.severity == severity]


def spread(values: Array) -> str:
    low, middle, high = (f"{number:.7g}" for number in np.percentile(values, [0, 50, 100]))
    return f"all {low}" if low == high else f"{low} to {high}, median {middle}"
