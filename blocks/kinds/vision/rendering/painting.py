"""Warps and tones images into their batch, from the same matrices in the workers or on a device with no host sync.

A warp samples without a filter, so it would alias if it also shrank the picture much. The canvas that it
reads is therefore made no finer than it needs, by the antialiased resize that comes before it anyway.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate

from blocks.api.renderer import Backend
from blocks.api.transform import Step, upload
from blocks.core.draws import Draws
from blocks.core.types import Array, Floats, Ints, Run, Size
from blocks.kinds.vision.columns import Frames, Layer
from blocks.kinds.vision.imaging.kernels import Fill, pad, warp, warp_and_look_up
from blocks.kinds.vision.rendering.lazy import LazyImages, as_sizes, on_scale
from blocks.kinds.vision.rendering.route import Chain, Pass
from blocks.kinds.vision.transforms.colour import Tone
from blocks.kinds.vision.transforms.coordinates import Coordinates, ImageBatch, sampling_grid
from blocks.kinds.vision.transforms.instances import apply_to_instances
from blocks.kinds.vision.transforms.matrices import as_xy, from_unit, project, scaling, span, to_unit

_BICUBIC_RADIUS = 2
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
    fill: Fill
    """The image's, from 0 to 255."""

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
            chain.fill,
        )

    @property
    def fills_canvas(self) -> bool:
        return bool((self.extents == self.canvas).all())

    def move(self, coordinates: tuple[Coordinates, ...]) -> tuple[Coordinates, ...]:
        return tuple(each.moved(as_xy(self.matrices), self.size) for each in coordinates)

    def on_arrays(self) -> list[tuple[list[int], Array]]:
        """For the workers' back end: the margins that each sample is padded by, and then its matrix."""
        sizes = np.broadcast_to(np.array(self.size, float), self.extents.shape)
        matrices = from_unit(self.extents) @ self.matrices @ to_unit(sizes)
        # OpenCV leaves its vector code for every pixel that samples beyond the image, so pad first.
        low, high = span(matrices, 0, sizes)
        margins = np.ceil(np.stack([-low, high - self.extents], axis=2) + _KERNEL_RADIUS).clip(min=0)
        margins *= (margins <= self.extents[:, :, None]).all(axis=(1, 2), keepdims=True)
        # OpenCV counts from the centre of the first pixel.
        ones = np.ones_like(sizes)
        by_index = as_xy(scaling(ones, margins[:, :, 0] - 0.5) @ matrices @ scaling(ones, 0.5))
        return list(zip(margins.reshape(-1, 4).astype(int).tolist(), by_index, strict=True))

    def on_tensors(
        self, image: Tensor, masks: tuple[Tensor, ...], layers: Sequence[Layer]
    ) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The tensor back end. Each sample lies in the top left corner of its canvas, with its fill around."""
        grid, padding = self._grid(image.device)

        def warped(planes: Tensor, mode: str, fill: Fill) -> Tensor:
            if not fill:
                return grid_sample(planes, grid, mode, padding, align_corners=False)
            levels = upload(np.reshape(fill, (-1, 1, 1)).astype(float), planes.device)
            return warped(planes - levels, mode, 0) + levels

        moved = (
            _as_planes(partial(warped, mode=layer.mode, fill=layer.fill), mask)
            for mask, layer in zip(masks, layers, strict=True)
        )
        return warped(image, self.mode, on_scale(self.fill, is_deep=True)), tuple(moved)

    def _grid(self, device: torch.device) -> tuple[Tensor, str]:
        grid = sampling_grid(as_xy(self.matrices), self.size, device)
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


@dataclass(frozen=True)
class PendingImages:
    """What the workers made of one image member, and what is left for the tensor back end."""

    batch: ImageBatch
    """The image is finished float `[B, C, H, W]` if `tone` is `None`, and otherwise raw `[B, H, W, C]`."""
    warping: Warping | None
    tone: Tone | None
    bounded: bool
    """Whether its values came from uint8, and so lie in 0..1."""
    sizes: Ints
    """Those of the originals."""
    layers: tuple[Layer, ...]

    def map(self, function: Callable[[Tensor], Tensor]) -> "PendingImages":
        image, masks, coordinates = self.batch.image, self.batch.masks, self.batch.coordinates
        moved = tuple(each.holding([function(member) for member in each.members]) for each in coordinates)
        return replace(self, batch=ImageBatch(function(image), tuple(map(function, masks)), moved))


def paint(
    images: LazyImages,
    warping: Warping | None,
    tone: Tone,
    backend: Backend,
    run: Run,
    originals: Ints,
) -> PendingImages:
    count, sizes, deep = len(images), as_sizes(images.image.sizes), images.image.deep
    is_toned = backend.in_workers and not deep and not tone.mixes_channels
    warps = warping.on_arrays() if warping and backend.in_workers else None
    left_to_warp = None if backend.in_workers else warping
    size = sizes[0] if warping is None else warping.size if warps else warping.canvas
    pad_mode = warping.pad_mode if warping else ""

    def painter(frames: Frames, mode: str, fill: Fill, batch: Array) -> Callable[[int], None]:
        """`batch` is `[B, H, W, C]`."""

        def paint_raw(index: int) -> None:
            pixels = frames.read(index, sizes[index])
            if warps:
                margins, matrix = warps[index]
                pixels = warp(pad(pixels, margins, pad_mode, fill), matrix, size, mode, pad_mode, fill)
            elif left_to_warp and mode == "bicubic":
                # Its kernel reaches past the picture, where the canvas's fill would draw a bright line.
                below, beside = np.subtract(size, sizes[index]).clip(max=_BICUBIC_RADIUS).tolist()
                pixels = pad(pixels, [0, below, 0, beside], pad_mode, fill)
            height, width = pixels.shape[:2]
            if (height, width) != size:
                batch[index] = fill
            batch[index, :height, :width] = pixels

        return paint_raw

    mode, padding = (warping.mode, on_scale(warping.fill, is_deep=deep)) if warping else ("", 0)
    if is_toned:
        image = backend.empty((count, images.channels, *size), "float32")
        floats, tables = image.numpy(), tone.tables(count, images.channels)

        def paint_toned(index: int) -> None:
            if warps:
                pixels = images.image.read(index, sizes[index])
                warp_and_look_up(pixels, *warps[index], mode, pad_mode, padding, tables[index], floats[index])
            else:
                images.image.write(index, size, tables[index], floats[index])

        painters: list[Callable[[int], None]] = [paint_toned]
    else:
        image = backend.empty((count, *size, images.channels), "float32" if deep else "uint8")
        painters = [painter(images.image, mode, padding, image.numpy())]
    masks = []
    for frames, layer in zip(images.masks, images.layers, strict=True):
        if layer.channels:
            masks.append(backend.empty((count, layer.channels, *size), "float32"))
        else:
            compact = "float32" if frames.deep else "uint8"
            masks.append(backend.empty((count, *size), "int64" if backend.in_workers else compact))
        planes = masks[-1].numpy().reshape(count, -1, *size).transpose(0, 2, 3, 1)
        painters.append(painter(frames, layer.mode, layer.fill, planes))

    def paint_sample(index: int) -> None:
        for each in painters:
            each(index)

    run(paint_sample if masks else painters[0], count)
    coordinates = warping.move(images.coordinates) if warping else images.coordinates
    rendered = tuple(each.rendered(warping.size if warping else size, run) for each in coordinates)
    batch = ImageBatch(image, tuple(masks), rendered)
    return PendingImages(batch, left_to_warp, None if is_toned else tone, not deep, originals, images.layers)


def _as_planes(function: Callable[[Tensor], Tensor], mask: Tensor) -> Tensor:
    """A function of float `[B, C, H, W]`, also for a mask."""
    return function(mask) if mask.ndim == 4 else function(mask[:, None].float())[:, 0]


def finish(painted: PendingImages, passes: Sequence[Pass], draws: Draws) -> ImageBatch:
    batch, layers = painted.batch, painted.layers
    if painted.tone is not None:
        image = batch.image.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format)
        image, masks = image.contiguous(), batch.masks
        if painted.bounded:
            image = image.div_(255)
        if painted.warping is not None:
            image, masks = painted.warping.on_tensors(image, masks, layers)
            if painted.bounded and painted.warping.mode == "bicubic":
                image = image.clamp_(0, 1)
        batch = ImageBatch(painted.tone.apply(image, bounded=painted.bounded), masks, batch.coordinates)
    first, *later = passes
    batch = _run_passes(batch, [replace(first, tonings=()), *later], draws, layers)
    done = (layer.finished(mask, batch.coordinates) for mask, layer in zip(batch.masks, layers, strict=True))
    return replace(batch, masks=tuple(done))


def _run_passes(
    batch: ImageBatch, passes: Sequence[Pass], draws: Draws, layers: Sequence[Layer]
) -> ImageBatch:
    for each in passes:
        if each.geometry.steps:
            batch = _resampled(batch, each.geometry, draws, layers)
        if each.tonings:
            for normalize in each.normalizers:
                normalize._require_fitting(batch.image.shape)
            batch = replace(batch, image=each.tone(draws).apply(batch.image, bounded=False))
        for step in each.erasings:
            step.transform._erase(batch.image, draws.fork(step.purpose))
        if each.call is not None:
            batch = apply_to_instances(each.call.transform, batch, draws.fork(each.call.purpose))
    return batch


def _resampled(batch: ImageBatch, chain: Chain, draws: Draws, layers: Sequence[Layer]) -> ImageBatch:
    """Geometry that follows a batch function, and so cannot be folded into the workers' resize."""
    warping = Warping.drawn(chain, draws, batch.size)
    warping = replace(warping, extents=np.broadcast_to(warping.canvas, warping.extents.shape))
    image, masks = batch.image, batch.masks
    if warping.canvas != batch.size:
        smooth = partial(interpolate, size=warping.canvas, mode="bilinear", antialias=True)
        exact = partial(interpolate, size=warping.canvas, mode="nearest-exact")
        image = smooth(image)
        masks = tuple(
            _as_planes(exact if layer.mode == "nearest" else smooth, mask)
            for mask, layer in zip(masks, layers, strict=True)
        )
    return ImageBatch(*warping.on_tensors(image, masks, layers), warping.move(batch.coordinates))


def resampled_array(batch: Tensor, steps: Sequence[Step], draws: Draws) -> Tensor:
    chain = Chain(tuple((step.purpose, step.transform) for step in steps))
    return _resampled(ImageBatch(batch), chain, draws, ()).image
