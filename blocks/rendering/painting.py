"""Writes each sample straight into its batch, doing in the workers as much as the device wants."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blocks.core.types import Array, Ints, Run, Size
from blocks.imaging.kernels import look_up, pad
from blocks.rendering.buffers import Buffers
from blocks.rendering.sheet import Sheet, as_sizes
from blocks.rendering.warping import Warping
from blocks.transforms.layers import Layers
from blocks.transforms.tone import Tone

_BICUBIC_RADIUS = 2


@dataclass(frozen=True)
class Backend:
    """Where batch transforms run, and so what the workers hand over."""

    in_workers: bool = True
    """Otherwise they hand over uint8 canvases, which the tensor back end warps and tones on any device."""
    pinned: bool = False
    buffers: Buffers | None = None
    """Given for the length of a pass, so that its batches can reuse one another's memory."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Tensor:
        if self.pinned:
            # torch's pinned allocator reuses a block only once every copy from it has finished.
            return torch.empty(shape, dtype=getattr(torch, dtype), pin_memory=True)
        return (self.buffers or Buffers()).empty(shape, dtype)


@dataclass(frozen=True)
class Painted:
    """What the workers made of one image member, and what is left for the tensor back end."""

    layers: Layers
    """The image is finished float `[B, C, H, W]` if `tone` is `None`, and otherwise raw `[B, H, W, C]`."""
    warping: Warping | None
    tone: Tone | None
    bounded: bool
    """Whether its values came from uint8, and so lie in 0..1."""
    sizes: Ints
    """Those of the originals."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Painted":
        image, masks, marks = self.layers.image, self.layers.masks, self.layers.marks
        moved = tuple(each.holding([function(member) for member in each.members]) for each in marks)
        return replace(self, layers=Layers(function(image), tuple(map(function, masks)), moved))


def paint(
    sheet: Sheet,
    warping: Warping | None,
    tone: Tone,
    fills: tuple[float, ...],
    backend: Backend,
    run: Run,
    originals: Ints,
) -> Painted:
    count, sizes, deep = len(sheet), as_sizes(sheet.image.sizes), sheet.image.deep
    warp = warping.on_arrays() if warping and backend.in_workers else None
    left_to_warp = None if backend.in_workers else warping
    size = sizes[0] if warping is None else warping.size if warp else warping.canvas
    is_toned = backend.in_workers and not deep and not tone.mixes_channels

    if is_toned:
        image = backend.empty((count, sheet.channels, *size), "float32")
        write_image = _toning_writer(image.numpy(), tone)
    else:
        image = backend.empty((count, *size, sheet.channels), "float32" if deep else "uint8")
        write_image = _raw_writer(image.numpy(), size, 0)
    masks = tuple(
        backend.empty((count, *size), "int64" if backend.in_workers else "float32" if mask.deep else "uint8")
        for mask in sheet.masks
    )
    jobs = [(sheet.image, warping.mode if warping else "", 0.0, write_image)]
    for frames, mask, fill in zip(sheet.masks, masks, fills, strict=True):
        jobs.append((frames, "nearest", fill, _raw_writer(mask.numpy()[..., None], size, fill)))

    def paint_sample(index: int) -> None:
        for frames, mode, fill, write in jobs:
            pixels = frames.read(index, sizes[index])
            if left_to_warp and mode == "bicubic":
                # Its kernel reaches past the picture, where the canvas's fill would draw a bright line.
                below, beside = np.subtract(size, sizes[index]).clip(max=_BICUBIC_RADIUS).tolist()
                pixels = pad(pixels, [0, below, 0, beside], left_to_warp.pad_mode, fill)
            write(index, warp(index, pixels, mode, fill) if warp else pixels)

    run(paint_sample, count)
    marks = warping.move(sheet.marks) if warping else sheet.marks
    return Painted(Layers(image, masks, marks), left_to_warp, None if is_toned else tone, not deep, originals)


def _toning_writer(batch: Array, tone: Tone) -> Callable[[int, Array], None]:
    tables = tone.tables(*batch.shape[:2])
    return lambda index, pixels: look_up(pixels, tables[index], batch[index])


def _raw_writer(batch: Any, size: Size, fill: float) -> Callable[[int, Array], None]:
    def write(index: int, pixels: Array) -> None:
        height, width = pixels.shape[:2]
        if (height, width) != size:
            batch[index] = fill
        batch[index, :height, :width] = pixels

    return write
