"""A report as plain text."""

import shutil
import textwrap
from collections.abc import Iterator

from blocks.api.findings import Chart, Contents, Finding, Section
from blocks.core.errors import counted, printable

_WIDTH = 110
_CASES = 10
_CASE_WIDTH = 600
_BARS = 14
_BAR_WIDTH = 24
_LABEL_WIDTH = 44


def text(contents: Contents, whole: str) -> str:
    """The findings come after the statistics, where they stay on the screen. `whole` is what has all cases."""
    lines = [contents.title]
    if contents.splits:
        lines.append(split_sizes(contents))
    for section in contents.sections:
        lines += ["", *_section(section)]
    for finding in (*contents.of_severity("note"), *contents.of_severity("fault")):
        lines += ["", *_finding(finding, whole)]
    lines += ["", *_wrapped(f"{verdict(contents)} {advice(contents)}", "")]
    if contents.code:
        lines += ["", "To load it:", "", *contents.code.split("\n")]
    return "\n".join(printable(line.rstrip()) for line in lines)


def verdict(contents: Contents) -> str:
    faults, notes = len(contents.of_severity("fault")), len(contents.of_severity("note"))
    return (counted(faults, "fault") if faults else "No faults") + (
        f", {counted(notes, 'note')}." if notes else "."
    )


def advice(contents: Contents) -> str:
    meanings = {"fault": "A fault stops loading or spoils the scores.", "note": "A note may be intended."}
    found = {each.severity for each in contents.findings}
    return " ".join(meaning for severity, meaning in meanings.items() if severity in found)


def cut(text: str, width: int = _CASE_WIDTH) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def split_sizes(contents: Contents) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in contents.splits.items())
    return f"{counted(sum(contents.splits.values()), 'row')}: {parts}"


def _finding(finding: Finding, whole: str) -> Iterator[str]:
    yield from _wrapped(finding.headline, f"{finding.severity.upper():<7}")
    # A case stays on one line, where a file's name can be copied or searched for.
    yield from (f"         {cut(case.text)}" for case in finding.cases[:_CASES])
    if len(finding.cases) > _CASES:
        yield f"         ... and {len(finding.cases) - _CASES} more; {whole} has them all"
    yield from _wrapped(finding.fix, " " * 7)


def _wrapped(text: str, margin: str) -> list[str]:
    return textwrap.wrap(
        printable(text),
        min(shutil.get_terminal_size((_WIDTH, 0)).columns, _WIDTH),
        initial_indent=margin,
        subsequent_indent=" " * len(margin),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _section(section: Section) -> Iterator[str]:
    yield section.title
    margin = max(map(len, section.facts), default=0)
    yield from (f"  {name:<{margin}}  {value}" for name, value in section.facts.items())
    for chart in section.charts:
        yield from _chart(chart)


def _chart(chart: Chart) -> Iterator[str]:
    shown, totals = chart.shown(_BARS), chart.totals
    labels = {bar: cut(printable(chart.labels[bar]), _LABEL_WIDTH) for bar in shown if bar is not None}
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
