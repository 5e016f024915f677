"""Decoded samples as a grid of pictures, with masks, boxes and points drawn over them."""

import math
import textwrap
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from blocks.core.spec import IMAGE
from blocks.fields.base import Encoder
from blocks.inspection.overlays import OVERLAYS
from blocks.inspection.table import as_text
from blocks.pipeline import Pipeline

_INCHES_PER_PICTURE = 3
_TITLE_WIDTH, _TITLE_LINES = 32, 3


@dataclass
class _Panel:
    image: Any
    overlays: list[tuple[str, Any, Encoder]] = field(default_factory=list)


def draw_grid(
    pipeline: Pipeline,
    decoded: list[list[Any]],
    *,
    show: bool,
    nrows: int | None,
    ncols: int | None,
    figsize: tuple[float, float] | None,
) -> Any:
    """A matplotlib figure. `nrows` and `ncols` count samples, whose images stand side by side."""
    samples = [_panels(pipeline, values) for values in zip(*decoded, strict=True)]
    each = len(samples[0][0])
    ncols = ncols or math.ceil(len(samples) / nrows if nrows else math.sqrt(len(samples) / each))
    nrows = nrows or math.ceil(len(samples) / ncols)
    figure = _figure(figsize or (_INCHES_PER_PICTURE * ncols * each, _INCHES_PER_PICTURE * nrows), show)
    for place, (panels, title) in enumerate(samples[: nrows * ncols]):
        for offset, panel in enumerate(panels):
            axes = figure.add_subplot(nrows, ncols * each, place * each + offset + 1)
            _draw(axes, panel)
            if offset == 0:
                wrapped = textwrap.fill(title, _TITLE_WIDTH, max_lines=_TITLE_LINES)
                axes.set_title(wrapped, parse_math=False, usetex=False)
    if show:
        _display()
    return figure


def _panels(pipeline: Pipeline, values: tuple[Any, ...]) -> tuple[list[_Panel], str]:
    panels: list[_Panel] = []
    captions = []
    for specs, encoder, value in zip(pipeline.specs, pipeline.encoders, values, strict=False):
        if specs[0].kind == IMAGE:
            panels += map(_Panel, value if len(specs) > 1 else [value])
        elif specs[0].kind in OVERLAYS:
            panels[-1].overlays.append((specs[0].kind, value, encoder))
        else:
            captions.append(as_text(value))
    return panels, " | ".join(captions)


def _draw(axes: Any, panel: _Panel) -> None:
    pixels = np.atleast_3d(np.asarray(panel.image))
    if pixels.dtype != np.uint8:
        pixels = _stretched(pixels[..., : 3 if pixels.shape[2] >= 3 else 1])
    height, width = pixels.shape[:2]
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    by_kind = {kind: value for kind, value, _ in panel.overlays}
    for kind, value, encoder in panel.overlays:
        OVERLAYS[kind](axes, value, by_kind, encoder)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def _stretched(pixels: Any) -> Any:
    """Values that are not all in 0..1, as levels of grey. A few strays, such as noise, are clipped."""
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    is_mostly_unit = ((pixels >= -0.01) & (pixels <= 1.01)).mean() > 0.75
    low, high = (0, 1) if is_mostly_unit else np.percentile(pixels, [1, 99])
    return (((pixels - low) / (high - low or 1)).clip(0, 1) * 255).round().astype(np.uint8)


def _figure(size: tuple[float, float], show: bool) -> Any:
    if show:
        from matplotlib import pyplot

        return pyplot.figure(figsize=size, layout="constrained")
    from matplotlib.figure import Figure

    return Figure(figsize=size, layout="constrained")


def _display() -> None:
    from matplotlib import pyplot

    # Without a screen there is nothing to show on, and the figure stays current for `pyplot.savefig`.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is non-interactive")
        pyplot.show()
