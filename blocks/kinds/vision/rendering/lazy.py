"""The images of a batch before they are read. Crops, flips and resizes are only noted, and done as each is read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar, cast

import numpy as np
import torch

from blocks.api.encoder import RowError
from blocks.api.transform import Function
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.types import Array, Floats, Ints, Run, Size
from blocks.kinds.vision.columns import Frames, Layer
from blocks.kinds.vision.imaging.kernels import (
    Fill,
    orient,
    pad,
    resize,
    resize_and_look_up,
    resize_and_mirror,
)
from blocks.kinds.vision.rendering.route import Chain
from blocks.kinds.vision.transforms.coordinates import (
    Boxes,
    Coordinates,
    ImageBatch,
    join_coordinates,
    pick_coordinates,
)
from blocks.kinds.vision.transforms.functions import LibraryFunction
from blocks.kinds.vision.transforms.instances import apply_to_instances
from blocks.kinds.vision.transforms.matrices import affine, as_xy, from_unit, scaling, span, to_unit
from blocks.kinds.vision.transforms.mosaic import Tiles

Result = TypeVar("Result")


class HeldFrames(Frames):
    """Frames that are in memory, perhaps already reduced from their `sizes`."""

    def __init__(self, arrays: Sequence[Array], mode: str, sizes: Ints | None = None) -> None:
        self.arrays = arrays
        self.mode = mode
        self.sizes = np.array([array.shape[:2] for array in arrays]) if sizes is None else sizes
        self.deep = any(array.dtype != np.uint8 for array in arrays)

    def read(self, index: int, size: Size) -> Array:
        pixels = resize(self.arrays[index], size, self.mode)
        if self.deep and pixels.dtype == np.uint8:
            return pixels / np.float32(1 if self.mode == "nearest" else 255)
        return pixels


@dataclass(frozen=True)
class LazyImages:
    """The images of some rows, with the masks and coordinates that move with them."""

    rows: Ints
    channels: int
    image: Frames
    masks: tuple[Frames, ...]
    layers: tuple[Layer, ...]
    """What each of `masks` is."""
    coordinates: tuple[Coordinates, ...]
    guide: Ints | None = None
    """For images that follow others, the sizes that those have at this point."""

    def __len__(self) -> int:
        return len(self.rows)

    def held(self, sizes: Ints, run: Run) -> "LazyImages":
        """Read every frame now, at `sizes`."""
        wanted = as_sizes(sizes)

        def hold(frames: Frames, mode: str) -> Frames:
            arrays = mapped(run, lambda index: frames.read(index, wanted[index]), len(self))
            return HeldFrames(arrays, mode, frames.sizes)

        masks = tuple(hold(mask, layer.mode) for mask, layer in zip(self.masks, self.layers, strict=True))
        return replace(self, image=hold(self.image, "bilinear"), masks=masks)

    def through(self, function: Function, draws: Draws, run: Run) -> "LazyImages":
        """Give each sample to an item function."""
        if isinstance(function, LibraryFunction) and function.is_lazy:
            return replace(self, image=function.adjusted(self.image, draws))
        sizes = as_sizes(self.image.sizes)

        def call(index: int) -> LazyImages:
            one = slice(index, index + 1)
            # Copies, because the function may change its input and the cache may own these arrays.
            image, *masks = (
                torch.from_numpy(np.array(frames.read(index, sizes[index]).transpose(2, 0, 1), order="C"))
                for frames in (self.image, *self.masks)
            )
            masks = [
                mask[None] if each.channels else mask for mask, each in zip(masks, self.layers, strict=True)
            ]
            try:
                result = apply_to_instances(
                    function,
                    ImageBatch(image[None], tuple(masks), pick_coordinates(self.coordinates, one)),
                    draws[one],
                )
                return _as_lazy(result, self.rows[one], self.layers, function._name)
            except Exception as error:
                raise RowError(int(self.rows[index])) from error

        return join_images(mapped(run, call, len(self)))


def mapped(run: Run, task: Callable[[int], Result], count: int) -> list[Result]:
    results: dict[int, Result] = {}
    run(lambda index: results.__setitem__(index, task(index)), count)
    return [results[index] for index in range(count)]


def as_sizes(sizes: Ints) -> list[Size]:
    return [(height, width) for height, width in sizes.tolist()]


def sides(size: Ints) -> str:
    return f"{size[0]}x{size[1]}"


def join_images(batches: Sequence[LazyImages]) -> LazyImages:
    """Lazy images whose frames are held, as one."""

    def joined(frames: Sequence[Frames]) -> Frames:
        parts = cast(Sequence[HeldFrames], frames)
        arrays = [array for part in parts for array in part.arrays]
        return HeldFrames(arrays, parts[0].mode, np.concatenate([part.sizes for part in parts]))

    if len(channels := sorted({images.channels for images in batches})) > 1:
        raise DataError(
            f"A function in item_tfms gave some images {channels[0]} channels and others {channels[1]}, which "
            "cannot be one batch. Return the same number for all."
        )
    guides = [images.guide for images in batches if images.guide is not None]
    return LazyImages(
        np.concatenate([images.rows for images in batches]),
        channels[0],
        joined([images.image for images in batches]),
        tuple(map(joined, zip(*(images.masks for images in batches), strict=True))),
        batches[0].layers,
        join_coordinates([images.coordinates for images in batches]),
        np.concatenate(guides) if guides else None,
    )


def _as_lazy(batch: ImageBatch, rows: Ints, layers: tuple[Layer, ...], name: str) -> LazyImages:
    image = batch.image[0].detach()
    if image.dtype != torch.uint8:
        if not image.is_floating_point() and image.dtype != torch.bool:
            raise DataError(
                f"The item transform {name} returned {image.dtype}, whose white level is unknown. "
                "Return uint8 from 0 to 255, or floats from 0 to 1."
            )
        image = image.float()
    planes = (image, *(mask.flatten(0, -3) for mask in batch.masks))
    pixels, *masks = (np.ascontiguousarray(each.numpy().transpose(1, 2, 0)) for each in planes)
    held = tuple(HeldFrames([mask], layer.mode) for mask, layer in zip(masks, layers, strict=True))
    return LazyImages(rows, len(image), HeldFrames([pixels], "bilinear"), held, layers, batch.coordinates)


@dataclass(frozen=True)
class Crops:
    """Where each sample's pixels come from and go to, in whole pixels."""

    bounds: list[list[int]]
    """Per sample, the numbers that `CutFrames` unpacks. Plain lists, as it runs once per image."""
    sizes: Ints
    matrices: Floats
    """What the bounds really do, after rounding, so that targets land exactly where their pixels do."""
    shown: tuple[Floats, Floats]
    """The corners of what shows of the source, after rounding."""


class CutFrames(Frames):
    def __init__(self, source: Frames, crops: Crops, mode: str, pad_mode: str, fill: Fill) -> None:
        self.sizes, self.deep = crops.sizes, source.deep
        self._source, self._bounds = source, crops.bounds
        self.mode, self._pad_mode, self._fill = mode, pad_mode, fill

    def read(self, index: int, size: Size) -> Array:
        pixels = self.padded(*self.unpadded(index))
        return pixels if pixels.shape[:2] == size else resize(pixels, size, self.mode)

    def write(self, index: int, size: Size, tables: Array, out: Array) -> None:
        _, _, _, _, _, _, height, width, turned, upended, mirrored, *margins = self._bounds[index]
        if turned or upended or any(margins) or (height, width) != size:
            super().write(index, size, tables, out)
        else:
            resize_and_look_up(self._crop(index), self.mode, bool(mirrored), tables, out)

    def padded(self, pixels: Array, margins: list[int]) -> Array:
        return pad(pixels, margins, self._pad_mode, self._fill) if any(margins) else pixels

    def unpadded(self, index: int) -> tuple[Array, list[int]]:
        """What shows of the source, and the margins around it."""
        _, _, _, _, _, _, height, width, turned, upended, mirrored, *margins = self._bounds[index]
        if turned or upended:
            pixels = resize(self._crop(index), (height, width), self.mode)
            return orient(pixels, turned, upended, mirrored), margins
        return resize_and_mirror(self._crop(index), (height, width), self.mode, bool(mirrored)), margins

    def _crop(self, index: int) -> Array:
        working_height, working_width, top, left, bottom, right = self._bounds[index][:6]
        window = slice(top, bottom), slice(left, right)
        return self._source.read_part(index, (working_height, working_width), window)


class MosaicFrames(Frames):
    """The canvases of each sample's tiles, laid over each other."""

    def __init__(self, canvases: Frames, tiles: Tiles) -> None:
        self._canvases = cast(CutFrames, canvases)
        self._firsts = np.flatnonzero(np.append(tiles.numbers, 0) == 0).tolist()
        self.sizes, self.deep = canvases.sizes[self._firsts[:-1]], canvases.deep

    def read(self, index: int, size: Size) -> Array:
        first, *others = range(self._firsts[index], self._firsts[index + 1])
        canvas, margins = self._canvases.unpadded(first)
        # Without margins it may belong to a cache.
        canvas = self._canvases.padded(canvas, margins) if any(margins) or not others else canvas.copy()
        for pixels, (top, _, left, _) in map(self._canvases.unpadded, others):
            canvas[top : top + pixels.shape[0], left : left + pixels.shape[1]] = pixels
        return resize(canvas, size, self._canvases.mode)


def pasted(images: LazyImages, tiles: Tiles) -> LazyImages:
    """The mosaics, from images that were cut by a chain that ends in `tiles`."""
    is_own = tiles.numbers == 0
    # Only boxes can be several samples' at once, and a trace goes along only where each is alone.
    coordinates = (
        each.merged(tiles.owners, tiles.numbers) if isinstance(each, Boxes) else each
        for each in images.coordinates
    )
    return replace(
        images,
        rows=images.rows[is_own],
        image=MosaicFrames(images.image, tiles),
        masks=tuple(MosaicFrames(mask, tiles) for mask in images.masks),
        coordinates=tuple(coordinates),
    )


def on_scale(fill: Fill, *, is_deep: bool) -> Fill:
    """An image's `fill` as its pixels hold it."""
    if not is_deep:
        return fill
    return tuple(level / 255 for level in fill) if isinstance(fill, tuple) else fill / 255


def cut(
    images: LazyImages,
    chain: Chain,
    draws: Draws,
    shrink: Floats | float = 1.0,
    extents: Ints | None = None,
    leaders_shrink: Floats | float = 1.0,
) -> LazyImages:
    """`images` after `chain`, with nothing read yet.

    Before a warp, the result is scaled to `extents`, which are at most `shrink` times the chain's own size.
    """
    sizes = images.image.sizes.astype(float)
    working, guide = chain.working_sizes(sizes, shrink, images.guide), images.guide
    if guide is None or not (chain.is_zoomed or (guide != sizes).any()):
        crops = _lay_out(*_view(chain, draws, sizes), sizes, working, extents)
        guide = None if guide is None else crops.sizes
    else:
        # The leader rounds its crop to its own pixels. That crop is taken, so that the two are in register.
        plain, led = replace(chain, zoom=(1.0, 1.0)), guide.astype(float)
        view, decoded = _view(plain, draws, led), plain.working_sizes(led, leaders_shrink)
        leader = _lay_out(*view, led, decoded, None if chain.is_zoomed else extents)
        scale, resized = sizes / led, chain.zoomed(leader.sizes.astype(float))
        matrices = scaling(scale) @ leader.matrices @ scaling(leader.sizes / resized)
        low, high = (corner * scale for corner in leader.shown)
        crops, guide = _lay_out(matrices, resized, low, high, sizes, working, extents), leader.sizes
    coordinates = images.coordinates
    for move, size in _moves(chain, crops, sizes) if coordinates else ():
        coordinates = tuple(each.moved(as_xy(move), size) for each in coordinates)
    masks = (
        CutFrames(mask, crops, layer.mode, chain.pad_mode, layer.fill)
        for mask, layer in zip(images.masks, images.layers, strict=True)
    )
    fill = on_scale(chain.fill, is_deep=images.image.deep)
    image = CutFrames(images.image, crops, chain.mode, chain.pad_mode, fill)
    return replace(images, image=image, masks=tuple(masks), coordinates=coordinates, guide=guide)


def _moves(chain: Chain, crops: Crops, sizes: Floats) -> list[tuple[Floats, Size]]:
    """What `crops` do, in coordinates from -1 to 1, with the size after each move."""
    whole, size = to_unit(sizes) @ crops.matrices, as_sizes(crops.sizes[:1])[0]
    if not chain.pads or sum(step._crops for _, step in chain.steps) < 2:
        return [(whole @ from_unit(crops.sizes), size)]
    # Targets end where the crop does, and do not reach on over the padding around it.
    margins = np.array(crops.bounds)[:, -4:].reshape(-1, 2, 2)
    shown = crops.sizes - margins.sum(axis=2)
    inner = scaling(np.ones_like(sizes), margins[:, :, 0]) @ from_unit(shown)
    return [(whole @ inner, size), (np.linalg.inv(inner) @ from_unit(crops.sizes), size)]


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
) -> Crops:
    if extents is not None:
        matrices, resized = matrices @ scaling(resized / extents), extents.astype(float)

    scale = working / sizes
    start, length = _whole_pixels(low * scale, high * scale, working)
    inset, shown = _whole_pixels(*span(np.linalg.inv(matrices), low, high), resized)
    signs = np.sign(matrices[:, :2, :2])
    turned, flipped = signs[:, 0, :1] == 0, signs.sum(axis=1) < 0
    margins = np.stack([inset, resized - inset - shown], axis=2).reshape(-1, 4)
    bounds = [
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
    return Crops(
        np.concatenate(bounds, axis=1).astype(np.int64).tolist(),
        resized.astype(np.int64),
        exact,
        (start / scale, (start + length) / scale),
    )


def _whole_pixels(low: Floats, high: Floats, sizes: Array) -> tuple[Floats, Floats]:
    # The length is rounded, not the far end, so that a crop at the working scale needs no resize.
    length = np.rint(high - low).clip(1, sizes)
    return np.rint(low).clip(0, sizes - length), length
