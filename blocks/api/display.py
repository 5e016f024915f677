"""How decoded values are laid out and written, wherever they are shown."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, TypedDict

import numpy as np
from torch import Tensor

from blocks.core.checks import bad_value, require_positive, require_whole
from blocks.core.errors import excerpt, printable
from blocks.core.types import is_list

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Drawing:
    """One part of a sample in `show_batch`. The report makes the axes, and `draw` fills them."""

    draw: Callable[["Axes"], object]
    is_overlay: bool = False
    """Whether it goes on the axes of the drawing before it. Those of an image count its pixels."""
    size: tuple[float, float] = (1.0, 1.0)
    """The width and the height of its axes, as multiples of an image's."""


class Grid(TypedDict):
    nrows: int | None
    ncols: int | None
    figsize: tuple[float, float] | None


def require_layout(nrows: object, ncols: object, figsize: Sequence[float] | None) -> Grid:
    """The checked arguments, as keywords for `show_samples`."""
    if figsize is not None and not (is_list(figsize) and len(figsize) == 2):
        raise bad_value("figsize", figsize, "(width, height) in inches")
    return {
        "nrows": None if nrows is None else require_whole("nrows", nrows),
        "ncols": None if ncols is None else require_whole("ncols", ncols),
        "figsize": None
        if figsize is None
        else (require_positive("figsize", figsize[0]), require_positive("figsize", figsize[1])),
    }


_WIDEST_CELL = 400


class Outlined(str):
    """A long text with an outline of its own, which is shown where any other text would be cut short."""

    outline: str

    @classmethod
    def of(cls, text: str, outline: str) -> "Outlined":
        made = cls(text)
        made.outline = outline
        return made


def as_text(value: object) -> str:
    """One decoded value on one line."""
    if isinstance(value, Outlined):
        return printable(value.outline)
    value = value.tolist() if hasattr(value, "tolist") and getattr(value, "ndim", 0) <= 1 else value
    if isinstance(value, float):
        text = f"{value:.6g}"
    elif isinstance(value, datetime):
        text = str(value).removesuffix(" 00:00:00")
    elif isinstance(value, dict):
        text = ", ".join(f"{name}={as_text(each)}" for name, each in value.items())
    elif is_list(value) and all(isinstance(each, tuple) and len(each) == 2 for each in value):
        text = " ".join(str(word) if tag == "O" else f"{word}[{tag}]" for word, tag in value)
    elif is_list(value):
        text = "; ".join(map(as_text, value))
    elif isinstance(value, np.ndarray | Tensor):
        text = f"{list(value.shape)} {excerpt(value.flatten()[:6].tolist())}"
    else:
        text = str(value)
    return printable(text if len(text) <= _WIDEST_CELL else f"{text[:_WIDEST_CELL]} ...")


def cell_text(value: object) -> str:
    """A table's cell, blank if it is a gap."""
    if value is None or value != value:
        return ""
    return f"{value:.10g}" if isinstance(value, float | np.floating) else str(value)
