"""Shows decoded samples: as a grid if some block draws itself, and otherwise as a table."""

import html
import math
import sys
import textwrap
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from blocks.api.display import Drawing, as_text
from blocks.api.encoder import Encoder
from blocks.core.errors import DataError, excerpt, printable
from blocks.core.locales import say
from blocks.core.spec import MULTI_CATEGORY
from blocks.core.types import Member, is_list, map_member
from blocks.pipeline.pipeline import Pipeline
from blocks.sources.getters import ColReader

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_INCHES_PER_PANEL = 3
_TITLE_WIDTH, _TITLE_LINES = 32, 3
_WIDEST_ROW = 160


def decode_blocks(pipeline: Pipeline, batch: object, most: int | None) -> list[list[Any]]:
    """For each block that `batch` holds, the decoded values of its first `most` samples."""
    widths = [slots.stop for slots in pipeline.slots]
    if not is_list(batch) or len(batch) not in widths:
        got = f"{len(batch)} members" if is_list(batch) else excerpt(type(batch).__name__)
        raise DataError(
            f"A batch is a tuple of {widths[-1]} members, as one_batch() gives it, but this is {got}."
        )
    # Inputs alone, such as prompts, have one row for each sample.
    stacks = pipeline.encoders[0].stacks if len(batch) == widths[-1] else ()
    count = len(stacks) or 1

    def first_samples(tensor: Tensor) -> Tensor:
        stacked = tensor.reshape(count, len(tensor) // count, *tensor.shape[1:])
        return stacked[:, :most].flatten(0, 1).detach().cpu()

    members: list[Member] = [map_member(first_samples, member) for member in batch]
    members = pipeline.denormalized(members)
    by_block = [members[slots] for slots in pipeline.slots[: widths.index(len(batch)) + 1]]
    decoded = [
        list(pipeline.encoders[block].decode(own, by_block[:block])) for block, own in enumerate(by_block)
    ]
    return [_by_sample(rows, stacks) for rows in decoded] if stacks else decoded


def _by_sample(rows: Sequence[object], stacks: Sequence[str]) -> list[object]:
    size = len(rows) // len(stacks)
    return [dict(zip(stacks, rows[sample::size], strict=True)) for sample in range(size)]


def show_samples(
    pipeline: Pipeline,
    decoded: Sequence[Sequence[object]],
    *,
    show: bool,
    nrows: int | None = None,
    ncols: int | None = None,
    figsize: tuple[float, float] | None = None,
) -> "Figure | SampleTable":
    """The figure or the table. It is displayed if `show`. `nrows` and `ncols` count samples."""
    samples = [_DrawnSample.of(pipeline.encoders, values) for values in zip(*decoded, strict=True)]
    if each := max((len(sample.panels) for sample in samples), default=0):
        sizes = [panel[0].size for sample in samples for panel in sample.panels]
        width, height = (_INCHES_PER_PANEL * max(sides) for sides in zip(*sizes, strict=True))
        ncols = ncols or math.ceil(
            len(samples) / nrows if nrows else math.sqrt(len(samples) * height / (each * width))
        )
        nrows = nrows or math.ceil(len(samples) / ncols)
        figure = _figure(figsize or (width * ncols * each, height * nrows), show)
        for place, sample in enumerate(samples[: nrows * ncols]):
            sample.draw(figure, nrows, ncols * each, place * each)
        if show:
            _display_figure()
        return figure
    table = SampleTable.of(pipeline, decoded)
    if show:
        display(table)
    return table


def display(thing: object) -> None:
    """Rich in a notebook, plain text elsewhere."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        sys.modules["IPython"].display.display(thing)
    else:
        say(str(thing))


@dataclass(frozen=True)
class _DrawnSample:
    panels: list[list[Drawing]]
    """What is drawn on each of its axes, which stand side by side."""
    title: str

    @classmethod
    def of(cls, encoders: Sequence[Encoder], values: Sequence[object]) -> Self:
        panels: list[list[Drawing]] = []
        captions = []
        for encoder, value in zip(encoders, values, strict=False):
            if not (drawings := encoder.drawings(value)):
                captions.append(as_text(value))
            for drawing in drawings:
                if drawing.is_overlay and panels:
                    panels[-1].append(drawing)
                else:
                    panels.append([drawing])
        return cls(panels, " | ".join(captions))

    def draw(self, figure: "Figure", nrows: int, ncols: int, start: int) -> None:
        for offset, drawings in enumerate(self.panels):
            axes = figure.add_subplot(nrows, ncols, start + offset + 1)
            for drawing in drawings:
                drawing.draw(axes)
            if offset == 0 and self.title:
                title = textwrap.fill(self.title, _TITLE_WIDTH, max_lines=_TITLE_LINES)
                axes.set_title(title, parse_math=False, usetex=False)


def _figure(size: tuple[float, float], show: bool) -> "Figure":
    if show:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained")
    from matplotlib.figure import Figure

    return Figure(figsize=size, layout="constrained")


def _display_figure() -> None:
    from matplotlib import pyplot

    # Without a screen there is nothing to show on, and the figure stays current for `pyplot.savefig`.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is non-interactive")
        pyplot.show()


def _heading(kind: str, getter: object) -> str:
    """Beside a table's features, a block goes by the columns that it reads."""
    if not isinstance(getter, ColReader) or (kind == MULTI_CATEGORY and len(getter.cols) > 1):
        return kind
    return "; ".join(map(str, getter.cols))


@dataclass(frozen=True)
class SampleTable:
    """Decoded samples as text, for a terminal and for a notebook."""

    columns: dict[str, list[str]]

    @classmethod
    def of(cls, pipeline: Pipeline, decoded: Sequence[Sequence[object]]) -> Self:
        columns: dict[str, list[str]] = {}
        first = pipeline.n_inp * any(each.shows_inputs for each in pipeline.encoders[: len(decoded)])
        is_table = isinstance(decoded[0][0], dict) if decoded[0] else False
        getters = dict(enumerate(pipeline.reading.getters)) if is_table else {}
        for block, values in enumerate(decoded[first:], first):
            records = [value for value in values if isinstance(value, dict)]
            named: Mapping[object, Sequence[object]] = {
                _heading(pipeline.specs[block][0].kind, getters.get(block)): values
            }
            if records and records[0] is values[0]:
                named = {name: [record[name] for record in records] for name in records[0]}
            for name, cells in named.items():
                title = printable(str(name))
                columns[f"{title} ({len(columns)})" if title in columns else title] = list(
                    map(as_text, cells)
                )
        return cls(columns)

    def __repr__(self) -> str:
        widths = [max(map(len, [name, *cells])) for name, cells in self.columns.items()]
        if sum(widths) <= _WIDEST_ROW or max(widths) < _WIDEST_ROW // 4:
            lines = [list(self.columns), *self._rows]
            return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        # Long texts side by side would wrap into one another.
        margin = max(map(len, self.columns))
        return "\n\n".join(
            "\n".join(f"{name:<{margin}}  {cell}" for name, cell in zip(self.columns, row, strict=True))
            for row in self._rows
        )

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Iterable[str]) -> str:
            return "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)

        rows = [line("th", self.columns), *(line("td", row) for row in self._rows)]
        # These classes stop notebooks from reading the text between two dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'

    @property
    def _rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))
