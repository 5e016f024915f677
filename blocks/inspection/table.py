"""Decoded samples as a table, for a terminal and for a notebook."""

import html
from dataclasses import dataclass
from typing import Any, Self

from blocks.core.errors import excerpt, printable
from blocks.core.lists import is_list
from blocks.pipeline import Pipeline

_WIDEST_CELL = 400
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


def as_text(value: Any) -> str:
    """One decoded value on one line."""
    value = value.tolist() if hasattr(value, "tolist") and getattr(value, "ndim", 0) <= 1 else value
    if isinstance(value, float):
        text = f"{value:.6g}"
    elif isinstance(value, dict):
        text = ", ".join(f"{name}={as_text(each)}" for name, each in value.items())
    elif is_list(value) and all(isinstance(each, tuple) and len(each) == 2 for each in value):
        text = " ".join(str(word) if tag == "O" else f"{word}[{tag}]" for word, tag in value)
    elif is_list(value):
        text = "; ".join(map(as_text, value))
    elif getattr(value, "ndim", 0) > 1:
        text = f"{list(value.shape)} {excerpt(value.flatten()[:6].tolist())}"
    else:
        text = str(value)
    return printable(text if len(text) <= _WIDEST_CELL else f"{text[:_WIDEST_CELL]} ...")
