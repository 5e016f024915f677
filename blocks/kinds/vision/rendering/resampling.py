"""Carries out a chain that rotates or tilts, from the same matrices in the workers or on a device.

A warp samples without a filter, so it would alias if it also shrank the picture much. The canvas that it
reads is therefore made no finer than it needs, by the antialiased resize that comes before it anyway.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from blocks.api.transform import upload
from blocks.core.draws import Draws
from blocks.core.types import Array, Floats, Ints, Size
from blocks.kinds.vision.columns import Frames
from blocks.kinds.vision.imaging import kernels
from blocks.kinds.vision.imaging.kernels import orient, pad, resize
from blocks.kinds.vision.rendering.images import Sheet
from blocks.kinds.vision.rendering.route import Chain
from blocks.kinds.vision.transforms.layers import Marks
from blocks.kinds.vision.transforms.matrices import affine, as_xy, from_unit, project, scaling, span, to_unit


@dataclass(frozen=True)
class Layout:
    """Where each sample's pixels come from and go to, in whole pixels."""

    recipes: list[list[int]]
    """Per sample, the numbers that `CutFrames.read` unpacks. Plain lists, as it runs once per image."""
    sizes: Ints
    matrices: Floats
    """What the recipes really do, after rounding, so that targets land exactly where their pixels do."""
    shown: tuple[Floats, Floats]
    """The corners of what shows of the source, after rounding."""


class CutFrames(Frames):
    def __init__(self, source: Frames, layout: Layout, mode: str, pad_mode: str, fill: float) -> None:
        self.sizes, self.deep = layout.sizes, source.deep
        self._source, self._recipes = source, layout.recipes
        self._mode, self._pad_mode, self._fill = mode, pad_mode, fill

    def read(self, index: int, size: Size) -> Array:
        working_height, working_width, top, left, bottom, right, height, width, *rest = self._recipes[index]
        pixels = self._source.read(index, (working_height, working_width))
        pixels = resize(pixels[top:bottom, left:right], (height, width), self._mode)
        if any(rest):
            pixels = pad(orient(pixels, *rest[:3]), rest[3:], self._pad_mode, self._fill)
        return pixels if pixels.shape[:2] == size else resize(pixels, size, self._mode)


def cut(
    sheet: Sheet,
    chain: Chain,
    draws: Draws,
    fills: tuple[float, ...],
    shrink: Floats | float = 1.0,
    extents: Ints | None = None,
    leaders_shrink: Floats | float = 1.0,
) -> Sheet:
    """`sheet` after `chain`, with nothing read yet.

    Before a warp, the result is scaled to `extents`, which are at most `shrink` times the chain's own size.
    """
    sizes = sheet.image.sizes.astype(float)
    working, guide = chain.working_sizes(sizes, shrink, sheet.guide), sheet.guide
    if guide is None or not (chain.is_zoomed or (guide != sizes).any()):
        layout = _lay_out(*_view(chain, draws, sizes), sizes, working, extents)
        guide = None if guide is None else layout.sizes
    else:
        # The leader rounds its crop to its own pixels. That crop is taken, so that the two are in register.
        plain, led = replace(chain, zoom=(1.0, 1.0)), guide.astype(float)
        view, decoded = _view(plain, draws, led), plain.working_sizes(led, leaders_shrink)
        leader = _lay_out(*view, led, decoded, None if chain.is_zoomed else extents)
        scale, resized = sizes / led, chain.zoomed(leader.sizes.astype(float))
        matrices = scaling(scale) @ leader.matrices @ scaling(leader.sizes / resized)
        low, high = (corner * scale for corner in leader.shown)
        layout, guide = _lay_out(matrices, resized, low, high, sizes, working, extents), leader.sizes
    marks = sheet.marks
    if marks:
        unit_matrices = as_xy(to_unit(sizes) @ layout.matrices @ from_unit(layout.sizes))
        marks = tuple(each.moved(unit_matrices, tuple(layout.sizes[0])) for each in marks)
    masks = (
        CutFrames(mask, layout, "nearest", chain.pad_mode, fill)
        for mask, fill in zip(sheet.masks, fills, strict=True)
    )
    image = CutFrames(sheet.image, layout, chain.mode, chain.pad_mode, 0)
    return replace(sheet, image=image, masks=tuple(masks), marks=marks, guide=guide)


def _view(chain: Chain, draws: Draws, sizes: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """The matrices and the sizes of the outputs, and the corners of what shows of the source."""
    # What shows of the source is what lies inside every step's frame.
    low, high = np.zeros_like(sizes), sizes
    for matrices, resized in chain.frames(draws, sizes):
        start, stop = span(matrices, 0, resized)
        low, high = np.maximum(low, start), np.minimum(high, stop)
    return matrices, resized, low, high


def _lay_out(
    matrices: Floats,
    resized: Floats,
    low: Floats,
    high: Floats,
    sizes: Floats,
    working: Ints,
    extents: Ints | None,
) -> Layout:
    if extents is not None:
        matrices, resized = matrices @ scaling(resized / extents), extents.astype(float)

    scale = working / sizes
    start, length = _whole_pixels(low * scale, high * scale, working)
    inset, shown = _whole_pixels(*span(np.linalg.inv(matrices), low, high), resized)
    signs = np.sign(matrices[:, :2, :2])
    turned, flipped = signs[:, 0, :1] == 0, signs.sum(axis=1) < 0
    margins = np.stack([inset, resized - inset - shown], axis=2).reshape(-1, 4)
    recipes = [
        working,
        start,
        start + length,
        np.where(turned, shown[:, ::-1], shown),
        turned,
        flipped,
        margins,
    ]
    exact = (
        scaling(length / scale, start / scale)
        @ affine(signs, signs.sum(axis=2) < 0)
        @ scaling(1 / shown, -inset / shown)
    )
    return Layout(
        np.concatenate(recipes, axis=1).astype(np.int64).tolist(),
        resized.astype(np.int64),
        exact,
        (start / scale, (start + length) / scale),
    )


def _whole_pixels(low: Floats, high: Floats, sizes: Array) -> tuple[Floats, Floats]:
    # The length is rounded, not the far end, so that a crop at the working scale needs no resize.
    length = np.rint(high - low).clip(1, sizes)
    return np.rint(low).clip(0, sizes - length), length


# Up to this ratio, a resize followed by bilinear sampling lets through no more aliasing than one
# antialiased bilinear resize would.
_MOST_SHRINK = 1.4
_NEIGHBOURS = np.array([[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]])
_KERNEL_RADIUS = 3


def canvas_for(chain: Chain, size: Size) -> Size:
    """The smallest stand-in for an input of `size` that keeps all the detail that any draw can show."""
    if chain.mode != "bilinear":
        return size
    sizes = np.array([size], float)
    height, width = np.ceil(sizes * chain.reach(sizes) - 1e-6).clip(1, sizes)[0].astype(int).tolist()
    return height, width


@dataclass(frozen=True)
class Warping:
    """One batch's warp."""

    matrices: Floats
    """From the output to the input, both with coordinates from -1 to 1."""
    canvas: Size
    extents: Ints
    """The size of each sample's input: `canvas`, or less for a draw that shrinks the picture."""
    size: Size
    mode: str
    pad_mode: str

    @classmethod
    def drawn(cls, chain: Chain, draws: Draws, size: Size) -> Self:
        sizes = np.broadcast_to(np.array(size, float), (len(draws), 2))
        *_, (matrices, resized) = chain.frames(draws, sizes)
        canvas = canvas_for(chain, size)
        around_centre = project(matrices, resized[:, None] / 2 + _NEIGHBOURS)
        strides = np.linalg.norm(around_centre[:, 1:] - around_centre[:, :1], axis=1)
        needed = np.ceil(sizes / strides * _MOST_SHRINK) if chain.mode != "nearest" else sizes
        return cls(
            to_unit(sizes) @ matrices @ from_unit(resized),
            canvas,
            needed.clip(1, canvas).astype(np.int64),
            (int(resized[0, 0]), int(resized[0, 1])),
            chain.mode,
            chain.pad_mode,
        )

    @property
    def fills_canvas(self) -> bool:
        return bool((self.extents == self.canvas).all())

    def move(self, marks: tuple[Marks, ...]) -> tuple[Marks, ...]:
        return tuple(each.moved(as_xy(self.matrices), self.size) for each in marks)

    def on_arrays(self) -> Callable[[int, Array, str, float], Array]:
        """The workers' back end: `(sample, pixels, mode, fill)` to the warped pixels."""
        sizes = np.broadcast_to(np.array(self.size, float), self.extents.shape)
        matrices = from_unit(self.extents) @ self.matrices @ to_unit(sizes)
        # OpenCV leaves its vector code for every pixel that samples beyond the image, so pad first.
        low, high = span(matrices, 0, sizes)
        margins = np.ceil(np.stack([-low, high - self.extents], axis=2) + _KERNEL_RADIUS).clip(min=0)
        margins *= (margins <= self.extents[:, :, None]).all(axis=(1, 2), keepdims=True)
        # OpenCV counts from the centre of the first pixel.
        ones = np.ones_like(sizes)
        by_index = as_xy(scaling(ones, margins[:, :, 0] - 0.5) @ matrices @ scaling(ones, 0.5))
        margin_lists = margins.reshape(-1, 4).astype(int).tolist()

        def warp(sample: int, pixels: Array, mode: str, fill: float) -> Array:
            padded = kernels.pad(pixels, margin_lists[sample], self.pad_mode, fill)
            return kernels.warp(padded, by_index[sample], self.size, mode, self.pad_mode, fill)

        return warp

    def on_tensors(
        self, image: Tensor, masks: tuple[Tensor, ...], fills: tuple[float, ...]
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The tensor back end. Each sample lies in the top left corner of its canvas, with its fill around."""
        grid, padding = self._grid(image.device)
        warped = (
            grid_sample(mask[:, None].float() - fill, grid, "nearest", padding, align_corners=False)[:, 0]
            + fill
            for mask, fill in zip(masks, fills, strict=True)
        )
        return grid_sample(image, grid, self.mode, padding, align_corners=False), tuple(warped)

    def _grid(self, device: torch.device) -> tuple[Tensor, str]:
        rows, columns = (upload((2 * np.arange(side) + 1) / side - 1, device) for side in self.size)
        # Products and sums, because a matrix product would run in reduced precision under TF32 or autocast.
        by_x, by_y, offset = upload(as_xy(self.matrices)[:, None, None], device).unbind(-1)
        mapped = (columns[:, None] * by_x + offset) + rows[:, None, None] * by_y
        grid = mapped[..., :2] / mapped[..., 2:]
        if self.fills_canvas and self.pad_mode != "border":
            return grid, self.pad_mode
        # grid_sample knows only the canvas's edges, and MPS lacks its border mode.
        extents = self.extents[:, None, None, ::-1]
        if self.pad_mode == "reflection":
            grid = 1 - ((grid + 1) % 4 - 2).abs()
        if self.pad_mode != "zeros":
            last_centre = upload(1 - 1 / extents, device)
            grid = grid.clamp(-last_centre, last_centre)
        grid = (grid + 1) * upload(extents / self.canvas[::-1], device) - 1
        return grid, "zeros" if self.pad_mode == "zeros" else "reflection"
