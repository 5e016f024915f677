"""Decoded samples as a table, for a terminal and for a notebook."""

import html
from dataclasses import dataclass
from typing import Any, Self

from blocks.api.display import as_text
from blocks.core.errors import printable
from blocks.pipeline.pipeline import Pipeline

_WIDEST_ROW = 160


@dataclass(frozen=True)
class SampleTable:
    columns: dict[str, list[str]]

    @classmethod
    def of(cls, pipeline: Pipeline, decoded: list[list[Any]]) -> Self:
        columns: dict[str, list[str]] = {}
        for specs, values in zip(pipeline.specs, decoded, strict=False):
            is_record = bool(values) and isinstance(values[0], dict)
            named = (
                {name: [value[name] for value in values] for name in values[0]}
                if is_record
                else {specs[0].kind: values}
            )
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
        def line(tag: str, cells: Any) -> str:
            return "".join(f'<{tag} style="text-align:left">{html.escape(cell)}</{tag}>' for cell in cells)

        rows = [line("th", self.columns), *(line("td", row) for row in self._rows)]
        # These classes stop notebooks from reading the text between two dollar signs as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'

    @property
    def _rows(self) -> list[tuple[str, ...]]:
        return list(zip(*self.columns.values(), strict=True))
