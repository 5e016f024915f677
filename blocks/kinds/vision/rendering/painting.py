"""The tensor back end: whatever the workers left to do, on the batch's own device and with no host sync."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from blocks.api.renderer import Backend
from blocks.api.transform import Step
from blocks.core.draws import Draws
from blocks.core.types import Array, Ints, Run, Size
from blocks.kinds.vision.imaging.kernels import look_up, pad
from blocks.kinds.vision.rendering.images import Sheet, as_sizes
from blocks.kinds.vision.rendering.resampling import Warping
from blocks.kinds.vision.rendering.route import Chain, Pass
from blocks.kinds.vision.transforms.colour import Tone
from blocks.kinds.vision.transforms.functions import apply
from blocks.kinds.vision.transforms.layers import Layers

_BICUBIC_RADIUS = 2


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


def _raw_writer(batch: Array, size: Size, fill: float) -> Callable[[int, Array], None]:
    def write(index: int, pixels: Array) -> None:
        height, width = pixels.shape[:2]
        if (height, width) != size:
            batch[index] = fill
        batch[index, :height, :width] = pixels

    return write


def finish(painted: Painted, passes: Sequence[Pass], draws: Draws, fills: tuple[float, ...]) -> Layers:
    layers = painted.layers
    if painted.tone is not None:
        image = layers.image.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        image, masks = image.contiguous(), layers.masks
        if painted.bounded:
            image = image.div_(255)
        if painted.warping is not None:
            image, masks = painted.warping.on_tensors(image, masks, fills)
            if painted.bounded and painted.warping.mode == "bicubic":
                image = image.clamp_(0, 1)
        layers = Layers(painted.tone.apply(image, bounded=painted.bounded), masks, layers.marks)
    first, *later = passes
    layers = _run_passes(layers, [replace(first, tonings=()), *later], draws, fills)
    return replace(layers, masks=tuple(mask.long() for mask in layers.masks))


def _run_passes(layers: Layers, passes: Sequence[Pass], draws: Draws, fills: tuple[float, ...]) -> Layers:
    for each in passes:
        if each.geometry.steps:
            layers = _resampled(layers, each.geometry, draws, fills)
        if each.tonings:
            for normalize in each.normalizers:
                normalize._require_fitting(layers.image.shape)
            layers = replace(layers, image=each.tone(draws).apply(layers.image, bounded=False))
        for step in each.erasings:
            step.transform._erase(layers.image, draws.fork(step.purpose))
        if each.call is not None:
            layers = apply(each.call.transform, layers, draws.fork(each.call.purpose))
    return layers


def _resampled(layers: Layers, chain: Chain, draws: Draws, fills: tuple[float, ...]) -> Layers:
    """Geometry that follows a batch function, and so cannot be folded into the workers' resize."""
    warping = Warping.drawn(chain, draws, layers.size)
    warping = replace(warping, extents=np.broadcast_to(warping.canvas, warping.extents.shape))
    image, masks = layers.image, layers.masks
    if warping.canvas != layers.size:
        image = interpolate(image, warping.canvas, mode="bilinear", antialias=True)
        masks = tuple(
            interpolate(mask[:, None].float(), warping.canvas, mode="nearest-exact")[:, 0] for mask in masks
        )
    return Layers(*warping.on_tensors(image, masks, fills), warping.move(layers.marks))


def resampled_array(batch: Tensor, steps: Sequence[Step], draws: Draws) -> Tensor:
    chain = Chain(tuple((step.purpose, step.transform) for step in steps))
    return _resampled(Layers(batch), chain, draws, ()).image
