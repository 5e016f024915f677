"""Decoded samples as a grid of pictures, with masks, boxes and points drawn over them."""

import math
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.api.display import as_text
from blocks.api.encoder import Encoder
from blocks.core.errors import printable
from blocks.core.spec import BOX_LABELS, BOXES, IMAGE, MASK, POINTS
from blocks.core.types import Array
from blocks.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MASK_OPACITY = 0.55


def _colours(ids: Any) -> Array:
    """An RGBA colour per class id. Ten strong colours come first, then their pale twins."""
    from matplotlib import colormaps

    ids = np.asarray(ids, np.int64)
    return np.asarray(colormaps["tab20"](2 * (ids % 10) + ids // 10 % 2))


def _draw_mask(axes: "Axes", mask: Any, sample: dict[str, Any], encoder: Encoder) -> None:
    ids = np.asarray(mask)
    tint = _colours(ids)
    tint[..., 3] = _MASK_OPACITY
    if (ignored := getattr(encoder, "ignore_index", None)) is not None:
        tint[ids == ignored, 3] = 0
    axes.imshow(tint, extent=(0, ids.shape[1], ids.shape[0], 0), interpolation="nearest")


def _draw_points(axes: "Axes", points: Any, sample: dict[str, Any], encoder: Encoder) -> None:
    x, y = np.asarray(points).T
    # A point out of view must not widen the axes.
    axes.plot(x, y, "o", ms=3, color="red", mec="white", mew=0.4, scalex=False, scaley=False)


def _draw_boxes(axes: "Axes", boxes: Any, sample: dict[str, Any], encoder: Encoder) -> None:
    if BOX_LABELS not in sample:
        for box in np.asarray(boxes).tolist():
            _outline(axes, box, "red")


def _draw_labelled_boxes(axes: "Axes", labels: Any, sample: dict[str, Any], encoder: Encoder) -> None:
    assert encoder.vocabulary is not None
    for box, label in zip(np.asarray(sample[BOXES]).tolist(), labels, strict=True):
        colour = tuple(_colours(encoder.vocabulary.o2i[label]))
        _outline(axes, box, colour)
        axes.text(
            box[0],
            box[1],
            printable(str(label)),
            fontsize=7,
            va="top",
            clip_on=True,
            parse_math=False,
            usetex=False,
            bbox={"facecolor": colour, "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
        )


def _outline(axes: "Axes", box: list[float], colour: Any) -> None:
    from matplotlib.patches import Rectangle

    left, top, right, bottom = box
    axes.add_artist(Rectangle((left, top), right - left, bottom - top, fill=False, edgecolor=colour, lw=1.5))


OVERLAYS: dict[str, Callable[["Axes", Any, dict[str, Any], Encoder], None]] = {
    MASK: _draw_mask,
    POINTS: _draw_points,
    BOXES: _draw_boxes,
    BOX_LABELS: _draw_labelled_boxes,
}
"""By kind: `draw(axes, decoded value, all decoded values of the sample by kind, the block's encoder)`."""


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
