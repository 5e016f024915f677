"""What a report is made of."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from blocks.core.types import Array

Severity = Literal["fault", "note"]
Thumbnail = Callable[[], str]
"""Gives a picture as a data URL, or "" if it cannot be read. Only a page calls it."""

_BINS = 12
_SENTENCE_END = re.compile(r"(?<=\.) (?=[A-Z][a-z]* [a-z`])")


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

    @classmethod
    def _of_message(cls, severity: Severity, message: str) -> Self:
        """From an error or a warning: a headline, indented cases, and the fix."""
        headline, *lines = (
            message.split("\n") if "\n" in message else _SENTENCE_END.split(message, maxsplit=1)
        )
        cases = [Case(line.strip()) for line in lines if line.startswith("  ")]
        return cls(severity, headline, cases, " ".join(line for line in lines if not line.startswith("  ")))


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
class Contents:
    """Everything in a report, for the modules that lay it out."""

    title: str = "Data check"
    splits: dict[str, int] = field(default_factory=dict)
    findings: Sequence[Finding] = ()
    sections: Sequence[Section] = ()
    samples: Sequence[Case] = ()
    code: str = ""

    def of_severity(self, severity: Severity) -> list[Finding]:
        return [each for each in self.findings if each.severity == severity]


def spread(values: Array) -> str:
    low, middle, high = (f"{number:.7g}" for number in np.percentile(values, [0, 50, 100]))
    return f"all {low}" if low == high else f"{low} to {high}, median {middle}"
