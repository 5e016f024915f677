"""One picture of the speeds: a panel for each job, and a bar for each side."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from benchmarks.results import Result

_COLOURS = {
    "blocks": "#1f6fb5",
    "blocks-cached": "#7db4e0",
    "decode-only": "#e6e6e6",
    "libjpeg-only": "#e6e6e6",
}
_PEER_COLOUR = "#999999"


def draw(results: Sequence[Result], hardware: str, file: Path) -> None:
    columns = min(2, len(results))
    rows = -(-len(results) // columns)
    figure = Figure(figsize=(5.5 * columns, 0.7 + 1.9 * rows), layout=ConstrainedLayoutEngine(hspace=0.1))
    figure.suptitle(f"Loading speed: longer is faster\n{hardware}", fontsize=11)
    for place, result in enumerate(results, 1):
        _panel(figure.add_subplot(rows, columns, place), result)
    figure.savefig(file, dpi=130)


def _panel(axes: Axes, result: Result) -> None:
    rates = {name: median(rounds) for name, rounds in result.rounds.items()}
    colours = [_COLOURS.get(name, _PEER_COLOUR) for name in rates]
    bars = axes.barh(list(rates), list(rates.values()), color=colours, height=0.7)
    axes.bar_label(bars, fmt="{:,.0f}", padding=3)
    axes.set_title(f"{result.job}, {result.unit}", loc="left", fontsize=11, fontweight="bold")
    axes.set(xticks=[], xlim=(0, 1.25 * max(rates.values())))
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
