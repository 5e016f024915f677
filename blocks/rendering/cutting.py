"""Carries out an aligned chain: one slice, at most one antialiased resize, a flip and a pad per sample."""

from dataclasses import dataclass, replace

import numpy as np

from blocks.core.draws import Draws
from blocks.core.types import Array, Floats, Ints, Size
from blocks.fields.pixels import Frames
from blocks.imaging.kernels import orient, pad
from blocks.imaging.resample import resize
from blocks.rendering.chain import Chain
from blocks.rendering.sheet import Sheet
from blocks.transforms.matrices import affine, as_xy, from_unit, scaling, span, to_unit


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
