"""Images, and the targets over them: on matplotlib's axes for `show_batch`, and as thumbnails for `check`."""

import colorsys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from blocks.api.array_checks import sample
from blocks.api.findings import BlockData, Colour, Overlay, Thumbnail, data_url
from blocks.core.errors import printable
from blocks.core.spec import IMAGE
from blocks.core.types import Array, Size
from blocks.core.vocab import Vocab
from blocks.kinds.vision.spatial import image_column

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from PIL.Image import Image

_MASK_OPACITY = 0.55
_OUTLINE = "box"
_LABEL_SHARE = 0.07


def draw_image(image: "Image | Array", axes: "Axes") -> None:
    pixels = np.atleast_3d(np.asarray(image))
    if pixels.dtype != np.uint8:
        pixels = _stretched(pixels[..., : 3 if pixels.shape[2] >= 3 else 1])
    height, width = pixels.shape[:2]
    axes.imshow(pixels, cmap="gray", vmin=0, vmax=255, extent=(0, width, height, 0))
    # With its limits set, nothing that is drawn over the image can widen them.
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()


def _stretched(pixels: Array) -> Array:
    """Values that are not all in 0..1, as levels of grey. A few strays, such as noise, are clipped."""
    pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
    is_mostly_unit = ((pixels >= -0.01) & (pixels <= 1.01)).mean() > 0.75
    low, high = (0, 1) if is_mostly_unit else np.percentile(pixels, [1, 99])
    levels: Array = ((pixels - low) / (high - low or 1)).clip(0, 1) * 255
    return levels.round().astype(np.uint8)


def draw_mask(mask: ArrayLike, untinted: Sequence[int], axes: "Axes") -> None:
    ids = np.asarray(mask)
    tint = _colours(ids)
    tint[..., 3] = _MASK_OPACITY * ~np.isin(ids, untinted)
    axes.imshow(tint, extent=(0, ids.shape[1], ids.shape[0], 0), interpolation="nearest")


def draw_instance_masks(masks: ArrayLike, axes: "Axes") -> None:
    """Each in a colour of its own, the small ones over the large."""
    stack = np.asarray(masks, bool)
    ids = np.full(stack.shape[1:], -1)
    for number in np.argsort(-stack.sum(axis=(1, 2)), kind="stable"):
        ids[stack[number]] = number
    draw_mask(ids, [-1], axes)


def draw_instance_points(points: ArrayLike, axes: "Axes") -> None:
    for number, own in enumerate(np.asarray(points)):
        axes.plot(*own.T, "o", ms=4, color=tuple(_colours(number)), mec="black", mew=0.7)


def draw_map(values: Array, are_vectors: bool, axes: "Axes") -> None:
    """`[H, W, C]`, grey where it is NaN. Vectors show their direction as a hue, and several channels their largest."""
    from matplotlib import colormaps
    from matplotlib.colors import hsv_to_rgb

    is_known = ~np.isnan(values).any(axis=2)
    levels = np.hypot(values[..., 0], values[..., 1]) if are_vectors else values.max(axis=2)
    low, high = (levels[is_known].min(), levels[is_known].max()) if is_known.any() else (0, 0)
    low = 0 if are_vectors else low
    shares = np.nan_to_num((levels - low) / (high - low or 1))
    if are_vectors:
        hues = np.nan_to_num(np.arctan2(values[..., 1], values[..., 0]) / (2 * np.pi) % 1)
        colours = hsv_to_rgb(np.dstack([hues, shares, np.ones_like(hues)]).clip(0, 1))
    else:
        colours = colormaps["viridis"](shares)[..., :3]
    axes.imshow(np.where(np.expand_dims(is_known, 2), colours, 0.5), interpolation="nearest")
    axes.set_title(f"up to {high:.3g} pixels" if are_vectors else f"{low:.4g} to {high:.4g}", fontsize=9)
    axes.set_axis_off()


def draw_points(points: ArrayLike, axes: "Axes") -> None:
    x, y = np.asarray(points).T
    axes.plot(x, y, "o", ms=3, color="red", mec="white", mew=0.4)


def draw_boxes(boxes: ArrayLike, axes: "Axes") -> None:
    from matplotlib.patches import Rectangle

    for left, top, right, bottom in np.asarray(boxes).tolist():
        width, height = right - left, bottom - top
        axes.add_artist(Rectangle((left, top), width, height, fill=False, ec="red", lw=1.5, gid=_OUTLINE))


def label_boxes(labels: Sequence[object], vocab: Vocab, axes: "Axes") -> None:
    """Name the boxes that were drawn last, and give each the colour of its class."""
    from matplotlib.patches import Rectangle

    outlines = [each for each in axes.patches if isinstance(each, Rectangle) and each.get_gid() == _OUTLINE]
    for outline, label in zip(outlines[len(outlines) - len(labels) :], labels, strict=True):
        colour = tuple(_colours(vocab.o2i[label]))
        outline.set_edgecolor(colour)
        left, top = outline.get_xy()
        axes.text(
            left,
            top,
            printable(str(label)),
            fontsize=7,
            # Above its box, where there is room, a name does not hide a small object.
            va="bottom" if top > _LABEL_SHARE * max(axes.get_ylim()) else "top",
            clip_on=True,
            parse_math=False,
            usetex=False,
            bbox={"facecolor": colour, "edgecolor": "none", "alpha": 0.8, "pad": 0.5},
        )


def _colours(classes: ArrayLike) -> Array:
    """An RGBA colour per class id. Ten strong colours come first, then their pale twins."""
    from matplotlib import colormaps

    ids = np.asarray(classes, np.int64)
    return np.asarray(colormaps["tab20"](2 * (ids % 10) + ids // 10 % 2))


_THUMBNAIL_SIDE = 240

_GOLDEN_TURN = 0.381966


def thumbnail(data: BlockData, row: int, overlays: Sequence[Overlay]) -> Thumbnail:
    """A row's image, or for a target the image that it belongs to."""
    return partial(_thumbnail_url, data, row, overlays)


def thumbnail_colour(number: int) -> Colour:
    """Neighbouring numbers get hues that are far apart."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(number * _GOLDEN_TURN % 1, 0.85, 1))


def _thumbnail_url(data: BlockData, row: int, overlays: Sequence[Overlay]) -> str:
    from PIL import Image

    part, own = data.locate(row)
    column = part.column if part.encoder.specs[0].kind == IMAGE else image_column(part.cells)
    try:
        picture, header = column.load(own)
        scale = min(_THUMBNAIL_SIDE / max(header.size), 1)
        height, width = (max(round(side * scale), 1) for side in header.size)
        pixels = column.decoder.decode(picture, header, (height, width))
    except Exception:
        # The report lists the row among its faults.
        return ""
    if pixels.dtype != np.uint8:
        low, high = min(pixels.min(), 0), max(pixels.max(), 1)
        pixels = np.rint((pixels - low) / (high - low) * 255).astype(np.uint8)
    image = Image.fromarray(np.ascontiguousarray(pixels[..., [0, 1, 2] if pixels.shape[2] > 2 else [0] * 3]))
    for overlay in overlays:
        overlay(row, image, header.size)
    return data_url(np.asarray(image))


def on_thumbnail(data: BlockData, row: int, image: "Image", size: Size) -> Array:
    """A row's points, or its boxes' corners, in the pixels of `image`."""
    scale = np.divide(image.size, 1 if data.column.relative else size[::-1])
    points: Array = sample(data, row).reshape(-1, 2) * scale
    return points


def mark_points(data: BlockData, row: int, image: "Image", size: Size) -> None:
    from PIL import ImageDraw

    points = on_thumbnail(data, row, image, size)
    for point in points[(np.abs(points) <= max(image.size)).all(axis=1)].tolist():
        ImageDraw.Draw(image).circle(point, 1, thumbnail_colour(1))
