"""What `check` is made of: the data that an encoder surveys, its report on them, and the parts of the whole."""

import base64
import io
import itertools
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

import numpy as np
import xxhash

from blocks.api.encoder import Encoded
from blocks.core.errors import Problem, located, printable
from blocks.core.types import Array, Size

if TYPE_CHECKING:
    from pandas import DataFrame
    from PIL.Image import Image

T = TypeVar("T")
Severity = Literal["fault", "note"]
Colour = tuple[int, ...]
Thumbnail = Callable[[], str]
"""Gives a picture as a data URL, or "" if it cannot be read. Only a page calls it."""
Overlay = Callable[[int, "Image", Size], None]
"""`overlay(row, thumbnail, size of the original)` draws a target on its image."""

UNREAD = 0
"""The key of a row that could not be read, which equals no other."""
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

    @classmethod
    def of(cls, severity: Severity, problem: Problem) -> Self:
        """With all its cases, and all the rest of its message on one line."""
        rest = [problem.fix, *(text for _, other in problem.further for text in (other.headline, other.fix))]
        cases = [Case(str(each)) for each in dict.fromkeys(problem.rows)] or [
            Case(printable(each).strip()) for each in problem.cases
        ]
        return cls(severity, problem.headline, cases, " ".join(filter(None, rest)).replace("\n", " "))


@dataclass(frozen=True)
class Chart:
    """A bar for each label, stacked from one count per series."""

    title: str
    labels: list[str]
    series: dict[str, list[int]]

    @classmethod
    def of(cls, title: str, values: Iterable[object], unit: str) -> Self:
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
    needs_skipping: bool = False
    """Whether some rows load only with `on_error="skip"`."""
    code: str = ""

    def of_severity(self, severity: Severity) -> list[Finding]:
        return [each for each in self.findings if each.severity == severity]


def data_url(pixels: Array) -> str:
    """RGB bytes as a `Thumbnail` gives them."""
    from PIL.Image import fromarray

    file = io.BytesIO()
    fromarray(pixels).save(file, "JPEG", quality=85, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def spread(values: Array) -> str:
    low, middle, high = (f"{number:.7g}" for number in np.percentile(values, [0, 50, 100]))
    return f"all {low}" if low == high else f"{low} to {high}, median {middle}"


@dataclass(frozen=True, eq=False)
class BlockData:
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

    def joined(self, read: Callable[[Any], Array]) -> Array:
        """The arrays that `read` gives for each part, end to end."""
        return np.concatenate([read(part) for part in self.parts])

    def chained(self, read: Callable[[Any], Iterable[T]]) -> Iterator[T]:
        return (value for part in self.parts for value in read(part))

    @cached_property
    def bounds(self) -> list[int]:
        """Where each part starts, and where the last one ends."""
        return [0, *itertools.accumulate(len(part.cells) for part in self.parts)]


@dataclass
class BlockReport:
    """What `Encoder.survey` has found out about one block."""

    data: BlockData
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
    """The `kind` of each of the block's own warnings that `findings` tell more fully."""

    noun: str = "image"
    """What a row is called, if it has a `thumbnail`."""

    @property
    def section(self) -> Section:
        return Section(f"{self.title} ({self.data.name})", self.facts, self.charts)

    def has_told(self, warning: Problem) -> bool:
        return warning.place == self.data.name and warning.kind in self.topics

    def show(self, chart: Chart) -> None:
        """A chart of one bar is better said in a word."""
        if len(chart.labels) > 1:
            self.charts.append(chart)
        else:
            self.facts[chart.title] = f"all {chart.labels[0]}"

    def find(self, severity: Severity, headline: str, cases: Iterable[str | Case], fix: str) -> None:
        listed = [Case(case) if isinstance(case, str) else case for case in cases]
        self.findings.append(Finding(severity, f"{self.data.name}: {headline}.", listed, fix))

    def flag(self, severity: Severity, problem: str, details: dict[int, str], fix: str) -> None:
        """Report "2 of 90 rows `problem`", if `details` has any row."""
        if details:
            cases = [self._case(row, detail) for row, detail in sorted(details.items())]
            self.find(severity, f"{len(details)} of {len(self.data)} rows {problem}", cases, fix)

    def _case(self, row: int, detail: str) -> Case:
        shown = [self.thumbnail(row, [self.overlay] if self.overlay else [])] if self.thumbnail else []
        return Case(located(self.data.where(row), detail), shown)


def key_of(value: str | bytes | Array) -> int:
    """An array has to be contiguous."""
    data = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    return xxhash.xxh3_64_intdigest(data)  # type: ignore[arg-type]  # NumPy's stubs name no buffer before 3.12.


def keys_of(values: Iterable[str | bytes | Array]) -> Array:
    return np.fromiter(map(key_of, values), np.uint64)
