"""Drawing masks, points and boxes over an image that is shown with the extent `(0, W, H, 0)`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.errors import printable
from blocks.core.spec import BOX_LABELS, BOXES, MASK, POINTS
from blocks.core.types import Array
from blocks.fields.base import Encoder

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
