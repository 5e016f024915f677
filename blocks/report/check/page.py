"""A report as HTML, with no script and no link to any other file."""

import html
from collections.abc import Iterable
from importlib.resources import files
from itertools import islice

from blocks.api.findings import Chart, Contents, Finding, Section, Thumbnail
from blocks.core.errors import printable
from blocks.report.check.terminal import advice, cut, split_sizes, verdict

_OPEN_CASES = 6
_MOST_CASES = 500
_BARS = 30
_WRAPPED_COLUMNS = 3
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


def document(contents: Contents) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">{_leaf("title", contents.title)}</head>'
        f'<body style="margin:0;background:#f6f7f9">{fragment(contents)}</body></html>\n'
    )


def fragment(contents: Contents) -> str:
    faults, notes = contents.of_severity("fault"), contents.of_severity("note")
    header = [
        _leaf("h1", contents.title),
        _leaf("span", verdict(contents), "verdict fault" if faults else "verdict"),
        _leaf("span", split_sizes(contents) if contents.splits else "", "quiet"),
        _leaf("p", advice(contents), "quiet"),
    ]
    code = "\n".join(map(_escaped, contents.code.split("\n")))
    parts = [
        _node("style", [files(__package__).joinpath("page.css").read_text(encoding="utf-8")]),
        _node("header", header),
        _titled("Faults", map(_finding, faults)),
        _titled("Notes", map(_finding, notes)),
        _titled("Samples", [_samples(contents)] if contents.samples else []),
        _titled("What the data holds", map(_section, contents.sections)),
        _titled("To load it", [_node("pre", [code])] if code else []),
    ]
    # The last two classes stop notebooks from reading the text between two dollar signs as mathematics.
    return _node("div", parts, "blocks-report tex2jax_ignore mathjax_ignore")


def _finding(finding: Finding) -> str:
    first, rest = finding.cases[:_OPEN_CASES], finding.cases[_OPEN_CASES:_MOST_CASES]
    parts = [_leaf("h3", finding.headline)]
    if first:
        parts.append(
            _node(
                "ul",
                (_node("li", [*_images(case._thumbnails), _leaf("span", cut(case.text))]) for case in first),
            )
        )
    if rest:
        beyond = len(finding.cases) - _MOST_CASES
        texts = [*(cut(case.text) for case in rest), *[f"... and {beyond} more"] * (beyond > 0)]
        summary = _leaf("summary", f"{len(finding.cases) - _OPEN_CASES} more")
        parts.append(_node("details", [summary, _node("ul", (_leaf("li", text) for text in texts))]))
    if finding.fix:
        parts.append(_leaf("p", finding.fix, "quiet"))
    return _node("article", parts, f"card {finding.severity}")


def _samples(contents: Contents) -> str:
    samples = contents.samples
    if not samples[0].thumbnail:
        names = list(dict.fromkeys(name for each in samples for name in each.cells))
        rows = (_node("tr", (_leaf("td", each.cells.get(name, "")) for name in names)) for each in samples)
        table = _node("table", [_node("tr", (_leaf("th", name) for name in names)), *rows])
        return _node("div", [table], "card rows wide" if len(names) > _WRAPPED_COLUMNS else "card rows")
    figures = (
        _node(
            "figure",
            [
                *_images([each.thumbnail]),
                _node("figcaption", (_leaf("div", text) for text in each.cells.values())),
            ],
        )
        for each in samples
    )
    keys = (
        f'<span class="key" style="--series:rgb{colour}">{_escaped(name)}</span>'
        for name, colour in islice(contents.legend.items(), _BARS)
    )
    return _node("div", [_node("div", figures, "gallery"), _node("div", keys, "legend")], "card")


def _section(section: Section) -> str:
    facts = _node("dl", (_leaf("dt", name) + _leaf("dd", value) for name, value in section.facts.items()))
    charts = _node("div", map(_chart, section.charts), "charts")
    return _node("article", [_leaf("h3", section.title), facts, charts], "card")


def _chart(chart: Chart) -> str:
    totals, shown = chart.totals, chart.shown(_BARS)
    longest = max([1, *totals])

    def row(bar: int | None) -> str:
        if bar is None:
            return _node("tr", [_leaf("td", f"... {len(totals) - len(shown) + 1} more", "label quiet")])
        counts = [series[bar] for series in chart.series.values()]
        stack = (
            f'<i class="series{place}" style="width:{100 * count / longest:.2f}%"></i>'
            for place, count in enumerate(counts)
            if count
        )
        numbers = (_leaf("td", f"{count:,}") for count in counts)
        return _node("tr", [_leaf("td", chart.labels[bar], "label"), _node("td", stack, "bar"), *numbers])

    keys = (_leaf("th", name, f"key series{place}") for place, name in enumerate(chart.series))
    head = _node("tr", [f'<th colspan="2" class="label">{_escaped(chart.title)}</th>', *keys])
    return _node("table", [head, *map(row, shown)])


def _images(thumbnails: Iterable[Thumbnail | None]) -> list[str]:
    return [f'<img alt="" src="{url}">' for thumbnail in thumbnails if thumbnail and (url := thumbnail())]


def _titled(title: str, parts: Iterable[str]) -> str:
    body = "".join(parts)
    return body and _node("section", [_leaf("h2", title), body])


def _leaf(tag: str, text: str, classes: str = "") -> str:
    return _node(tag, [_escaped(text)], classes)


def _node(tag: str, markup: Iterable[str], classes: str = "") -> str:
    attribute = f' class="{classes}"' if classes else ""
    return f"<{tag}{attribute}>{''.join(markup)}</{tag}>"


def _escaped(text: str) -> str:
    return html.escape(printable(text))
