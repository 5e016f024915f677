"""A report as plain text."""

import textwrap
from collections.abc import Iterator

from blocks.core.errors import counted, printable
from blocks.inspection.check.findings import Chart, Contents, Finding, Section

_WIDTH = 110
_CASES = 10
_BARS = 12
_BAR_WIDTH = 24
_LABEL_WIDTH = 44


def text(contents: Contents) -> str:
    """The findings come after the statistics, where they stay on the screen."""
    lines = [contents.title]
    if contents.splits:
        lines.append(split_sizes(contents))
    for section in contents.sections:
        lines += ["", *_section(section)]
    for finding in (*contents.of_severity("note"), *contents.of_severity("fault")):
        lines += ["", *_finding(finding)]
    lines += ["", verdict(contents)]
    if contents.code:
        lines += ["", "To load it:", "", *contents.code.split("\n")]
    return "\n".join(printable(line.rstrip()) for line in lines)


def verdict(contents: Contents) -> str:
    faults, notes = len(contents.of_severity("fault")), len(contents.of_severity("note"))
    return f"{counted(faults, 'fault') if faults else 'No faults'}, {counted(notes, 'note')}."


def split_sizes(contents: Contents) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in contents.splits.items())
    return f"{counted(sum(contents.splits.values()), 'row')}: {parts}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"{finding.severity.upper():<5}  {finding.headline}"
    yield from (f"         {case.text}" for case in finding.cases[:_CASES])
    if len(finding.cases) > _CASES:
        yield f"         ... and {len(finding.cases) - _CASES} more"
    yield from (f"       {line}" for line in textwrap.wrap(finding.fix, _WIDTH - 7, break_long_words=False))


def _section(section: Section) -> Iterator[str]:
    yield section.title
    margin = max(map(len, section.facts), default=0)
    yield from (f"  {name:<{margin}}  {value}" for name, value in section.facts.items())
    for chart in section.charts:
        yield from _chart(chart)


def _chart(chart: Chart) -> Iterator[str]:
    shown, totals = chart.shown(_BARS), chart.totals
    labels = {bar: _cut(printable(chart.labels[bar])) for bar in shown if bar is not None}
    margin = max([len(chart.title) - 2, *map(len, labels.values())])
    width = 2 + max(len(str(each)) for each in [*chart.series, *totals])
    yield f"  {chart.title:<{margin + 2}}{''.join(name.rjust(width) for name in chart.series)}"
    for bar in shown:
        if bar is None:
            yield f"    ... {len(totals) - len(labels)} more"
            continue
        counts = "".join(str(series[bar]).rjust(width) for series in chart.series.values())
        length = -(-_BAR_WIDTH * totals[bar] // max(*totals, 1))
        yield f"    {labels[bar]:<{margin}}{counts}  {'#' * length}"


def _cut(label: str) -> str:
    return label if len(label) <= _LABEL_WIDTH else f"{label[: _LABEL_WIDTH - 3]}..."
