"""Carries out a chain that rotates or tilts, from the same matrices in the workers or on a device.

A warp samples without a filter, so it would alias if it also shrank the picture much. The canvas that it
reads is therefore made no finer than it needs, by the antialiased resize that comes before it anyway.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample

from blocks.core.draws import Draws
from blocks.core.types import Array, Floats, Ints, Size
from blocks.imaging import kernels
from blocks.rendering.chain import Chain
from blocks.transforms.layers import Marks, upload
from blocks.transforms.matrices import as_xy, from_unit, project, scaling, span, to_unit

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
