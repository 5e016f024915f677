"""One image block with the targets that move with it: from their columns to their places in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Column, RowError
from blocks.api.renderer import Backend, Part
from blocks.api.transform import Function, Step, Transform
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import BOX_LABELS, BOXES, CATEGORY, DENSE, MASK, PARTS_OF_BOXES, POINTS
from blocks.core.types import Floats, Ints, Member, Run, Size, run_in_turn
from blocks.kinds.vision.columns import CoordinateColumn, Layer, OutlineColumn, PixelColumn
from blocks.kinds.vision.rendering.lazy import LazyImages, cut, join_images, mapped, pasted, sides
from blocks.kinds.vision.rendering.painting import PendingImages, Warping, canvas_for, finish, paint
from blocks.kinds.vision.rendering.route import Chain, Route
from blocks.kinds.vision.transforms.base import Geometric
from blocks.kinds.vision.transforms.coordinates import (
    Boxes,
    Coordinates,
    ImageBatch,
    Points,
    Trace,
)
from blocks.kinds.vision.transforms.crops import Resize
from blocks.kinds.vision.transforms.functions import family, moves_targets, parts_of
from blocks.kinds.vision.transforms.instances import Instances
from blocks.kinds.vision.transforms.matrices import same_shape
from blocks.kinds.vision.transforms.mosaic import Mosaic


@dataclass(frozen=True)
class ImageGroup:
    """The views of one image block, and the masks, boxes and points that follow it."""

    views: tuple[Part, ...]
    followers: tuple[Part, ...]
    route: Route
    stream: int = 0
    """Groups with the same stream share their draws."""
    traced: bool = False
    """Whether a `Trace` goes along as the last of the coordinates."""
    leader: Part | None = None
    """The image whose region this one shows, whatever the scale of each."""
    is_target: bool = False
    keeps_values: bool = False
    """Whether it is a target that only moves, as any does that is not an input image again."""
    own: tuple[Transform, ...] = ()
    """The entries of the block's own lists, all of which it gets."""
    is_astray: bool = False
    """Whether it is a target that moves otherwise than its input, since their lists differ."""

    @cached_property
    def _masks(self) -> list[Part]:
        """Masks, and then dense maps."""
        return [part for kind in (MASK, DENSE) for part in self.followers if part.spec.kind == kind]

    @cached_property
    def _coordinate_parts(self) -> list[list[Part]]:
        """Points alone, and boxes with their labels, masks and points, in the order of their `members`."""
        groups = [[part] for part in self.followers if part.spec.kind in (POINTS, BOXES)]
        for own in (part for kind in PARTS_OF_BOXES for part in self.followers if part.spec.kind == kind):
            earlier = [group for group in groups if group[0].spec.kind == BOXES and group[0].slot < own.slot]
            earlier[-1].append(own)
        return groups

    @cached_property
    def mosaics(self) -> list[int]:
        """The places of `Mosaic` among the early stages."""
        stages = enumerate(self.route.early)
        return [
            place for place, each in stages if isinstance(each, Step) and isinstance(each.transform, Mosaic)
        ]

    def require_mosaic_fits(self, parts: Sequence[Part]) -> None:
        """`parts` are all members of the batch."""
        if not self.mosaics:
            return
        if len(self.mosaics) > 1:
            raise DataError("Mosaic is listed twice. Keep one.")
        for part in parts:
            if part != self.views[0] and (part not in self.followers or part.spec.kind == POINTS):
                raise DataError(
                    f"Mosaic joins four samples, whose targets must be boxes, masks or maps of one image, but "
                    f"blocks[{part.block}] gives {part.spec}. Leave Mosaic out"
                    + (
                        ", or mix images and their classes with BatchMix."
                        if part.spec.kind == CATEGORY
                        else "."
                    )
                )

    def require_vectors_follow(self, columns: Sequence[Column]) -> None:
        for part in self._masks:
            layer = pixels_of(columns, part).layer or Layer()
            if self.mosaics and layer.turns:
                raise DataError("Mosaic would make vectors point into other samples. Leave it out.")
            for step in self.route.steps if layer.may_turn else ():
                if _may_move(step, layer.size):
                    raise DataError(
                        f"blocks[{part.block}] has two channels, and {step.transform._name} moves or scales it. Pass "
                        "DenseBlock(vectors=True) if they are (x, y) in pixels, as flow is, so that they turn and "
                        "scale too; or vectors=False if they are two maps."
                    )

    def stage(
        self,
        columns: Sequence[Column],
        rows: Ints,
        draws: Draws,
        backend: Backend,
        run: Run,
        led: Ints | None = None,
        partners: Ints | None = None,
    ) -> list[PendingImages]:
        """The workers' share, for each view.

        `led` has the sizes of the leader's originals, if they are known, and `partners` the other rows of each mosaic.
        """
        if led is None and self.leader is not None:
            led = pixels_of(columns, self.leader).open(rows, run).sizes
        view_draws = [self._view_draws(draws, view) for view in range(len(self.views))]
        originals = np.zeros((len(rows), 2), np.int64)

        def prepare(some: slice, run: Run) -> list[LazyImages]:
            own = [each[some] for each in view_draws]
            if self.mosaics:
                others = None if partners is None else partners[some]
                images, originals[some] = self._mosaic(columns, rows[some], others, own[0], run)
                return [images]
            images = self._open(columns, rows[some], None if led is None else led[some], run)
            originals[some] = images.image.sizes
            return self._early(images, own, run)

        # For a small image, working out its working size costs more than reading it.
        known: dict[tuple[bytes, bytes], Ints] = {}

        def held(images: LazyImages) -> LazyImages:
            sizes, guide = images.image.sizes, images.guide
            if (key := (sizes.tobytes(), b"" if guide is None else guide.tobytes())) not in known:
                known[key] = self._working_sizes(sizes, guide, None)
            return images.held(known[key], run_in_turn)

        def prepare_one(index: int) -> list[LazyImages]:
            return list(map(held, prepare(slice(index, index + 1), run_in_turn)))

        holds_pixels = any(pixels_of(columns, part).holds_pixels for part in (self.views[0], *self._masks))
        if self.route.holds_whole_images or holds_pixels:
            batches = [join_images(view) for view in zip(*mapped(run, prepare_one, len(rows)), strict=True)]
        else:
            batches = prepare(slice(None), run)
        return [self._paint(*pair, backend, run, originals) for pair in zip(batches, view_draws, strict=True)]

    def finish(self, painted: Sequence[PendingImages], draws: Draws) -> list[ImageBatch]:
        """The device's share, for each view."""
        return [
            finish(each, self.route.passes, self._view_draws(draws, view))
            for view, each in enumerate(painted)
        ]

    def members(self, views: Sequence[ImageBatch]) -> dict[int, Member]:
        """The finished tensors, by their place in the batch."""
        parts = [*self.views, *self._masks, *(part for parts in self._coordinate_parts for part in parts)]
        own = views[0].coordinates[: len(self._coordinate_parts)]
        coordinates = (member for each in own for member in each.members)
        tensors = [*(view.image for view in views), *views[0].masks, *coordinates]
        return {part.slot: tensor for part, tensor in zip(parts, tensors, strict=True)}

    def _view_draws(self, draws: Draws, view: int) -> Draws:
        return draws.fork(self.stream).fork(view)

    def _open(self, columns: Sequence[Column], rows: Ints, led: Ints | None, run: Run) -> LazyImages:
        image, *masks = (pixels_of(columns, part).open(rows, run) for part in (self.views[0], *self._masks))
        layers = tuple(
            pixels_of(columns, part).layer or Layer(fill=part.spec.pad or 0) for part in self._masks
        )
        for mask, layer in zip(masks, layers, strict=True):
            for index in np.flatnonzero(~layer.fits(mask.sizes, image.sizes)):
                raise RowError(int(rows[index])) from DataError(
                    f"The {'map' if layer.channels else 'mask'} is {sides(mask.sizes[index])}, but its image is "
                    f"{sides(image.sizes[index])} (height x width). Save them at the same size."
                )
        coordinates = [_gathered(columns, parts, rows, image.sizes) for parts in self._coordinate_parts]
        if self.traced or any(layer.turns for layer in layers):
            coordinates.append(Trace.starting_at(image.sizes))
        channels = self.views[0].spec.channels or 0
        images = LazyImages(rows, channels, image, tuple(masks), layers, tuple(coordinates))
        if led is not None:
            # Two inputs of different shapes are different pictures, and each is framed for itself.
            follows = self.is_target | same_shape(images.image.sizes, led)
            images = replace(images, guide=np.where(follows[:, None], led, images.image.sizes))
        return images

    def _early(self, images: LazyImages, view_draws: Sequence[Draws], run: Run) -> list[LazyImages]:
        if len(view_draws) > 1:
            reader = self.route.early[0] if self.route.early else None
            images = images.held(self._working_sizes(images.image.sizes, images.guide, reader), run)
        return [self._after(images, self.route.early, draws, run) for draws in view_draws]

    def _after(
        self, images: LazyImages, stages: Sequence[Chain | Step], draws: Draws, run: Run
    ) -> LazyImages:
        for stage in stages:
            images = (
                cut(images, stage, draws)
                if isinstance(stage, Chain)
                else self._through(images, stage, draws, run)
            )
        return images

    def _mosaic(
        self, columns: Sequence[Column], rows: Ints, partners: Ints | None, draws: Draws, run: Run
    ) -> tuple[LazyImages, Ints]:
        """The images after all early stages, and the sizes of the samples' own originals."""
        (place,) = self.mosaics
        *before, step = self.route.early[: place + 1]
        assert isinstance(step, Step)
        tiles = step.transform._tiles(draws.fork(step.purpose), rows, partners)
        own = draws[tiles.owners].fork(tiles.numbers)
        # A resize before the mosaic is one resampling with it.
        is_folded = before and isinstance(before[-1], Chain) and not before[-1].pads
        chain = cast(Chain, before.pop()) if is_folded else Chain()
        opened = self._open(columns, tiles.rows, None, run)
        chain = replace(chain, steps=(*chain.steps, (step.purpose, tiles)))
        images = pasted(self._after(opened, [*before, chain], own, run), tiles)
        images = self._after(images, self.route.early[place + 1 :], draws, run)
        return images, opened.image.sizes[tiles.numbers == 0]

    def _through(self, images: LazyImages, step: Step, draws: Draws, run: Run) -> LazyImages:
        result = images.through(step.transform, draws.fork(step.purpose), run)
        if images.guide is None:
            return result
        before, after = images.image.sizes, result.image.sizes
        is_resized = (before != after).any(axis=1)
        if self.is_target and step.transform._name != "Resize":
            for index in np.flatnonzero(is_resized & (before != images.guide).any(axis=1)):
                raise out_of_register(step, f"{sides(images.guide[index])} and {sides(before[index])}")
        return replace(result, guide=np.where(is_resized[:, None], after, images.guide))

    def reading_sizes(self, sizes: Ints) -> Ints:
        """The sizes at which originals of `sizes` are decoded."""
        return self._working_sizes(sizes, None, self.route.early[0] if self.route.early else None)

    def _working_sizes(self, sizes: Ints, guide: Ints | None, reader: Chain | Step | None) -> Ints:
        """What an early stage, or for `None` the last one, will ask for."""
        if reader is None:
            shrink = _shrink(self.route.warp, self._item_size(sizes, guide))
            return self.route.last.working_sizes(sizes.astype(float), shrink, guide)
        return reader.working_sizes(sizes.astype(float), guide=guide) if isinstance(reader, Chain) else sizes

    def _paint(
        self, images: LazyImages, draws: Draws, backend: Backend, run: Run, originals: Ints
    ) -> PendingImages:
        size = self._item_size(images.image.sizes, images.guide)
        for normalize in self.route.passes[0].normalizers:
            normalize._require_fitting((len(images), images.channels, *size), is_image=True)
        warping = Warping.drawn(self.route.warp, draws, size) if self.route.warp else None
        extents = warping.extents if warping else None
        warp, last = self.route.warp, self.route.last
        shrink = leaders_shrink = _shrink(warp, size)
        if warp and warp.is_zoomed:
            height, width = np.rint(np.divide(size, warp.zoom)).astype(int).tolist()
            leaders_shrink = _shrink(replace(warp, zoom=(1.0, 1.0)), (height, width))
        images = cut(images, last, draws, shrink, extents, leaders_shrink)
        return paint(images, warping, self.route.passes[0].tone(draws), backend, run, originals)

    def _item_size(self, before: Ints, guide: Ints | None) -> Size:
        sizes = self.route.last.resized(before.astype(float), guide).astype(np.int64)
        for index in np.flatnonzero((sizes != sizes[0]).any(axis=1)):
            raise DataError(
                f"A function in item_tfms gave images of different sizes, such as {sides(sizes[0])} and "
                f"{sides(sizes[index])}, which cannot be one batch. Put a Resize after it."
            )
        return int(sizes[0, 0]), int(sizes[0, 1])


def pixels_of(columns: Sequence[Column], part: Part) -> PixelColumn:
    return cast(PixelColumn, columns[part.block])


def _gathered(columns: Sequence[Column], parts: Sequence[Part], rows: Ints, sizes: Ints) -> Coordinates:
    """From -1 to 1 across images of `sizes`."""
    first = cast(CoordinateColumn, columns[parts[0].block])
    units = np.ones_like(sizes) if first.relative else sizes[:, ::-1]

    def places_in(column: Column) -> Tensor:
        places: Tensor = column.gather(rows, run_in_turn)[0]
        scale = np.tile(units, places.shape[-1] // 2).reshape(len(rows), *[1] * (places.ndim - 2), -1)
        return places / torch.from_numpy(scale) * 2 - 1

    if parts[0].spec.kind == POINTS:
        return Points(places_in(first), first.mirrored_order)
    labelling = (columns[part.block] for part in parts if part.spec.kind == BOX_LABELS)
    labels = tuple(column.gather(rows, run_in_turn)[0] for column in labelling)
    if len(parts) == 1 + len(labels):
        return Boxes(places_in(first), labels)
    instances = Instances(places_in(first), labels)
    for column in (columns[part.block] for part in parts[1 + len(labels) :]):
        if isinstance(column, OutlineColumn):
            instances = replace(instances, masks=column.outlines(rows, units))
        elif isinstance(column, CoordinateColumn):
            instances = replace(instances, points=places_in(column), mirrored_order=column.mirrored_order)
    return instances


def _may_move(step: Step, size: Size | None) -> bool:
    """Whether it may do anything to the geometry of pictures that all had `size`."""
    if isinstance(step.transform, Function):
        return any(moves_targets(each) and family(each) != "colour" for each in parts_of(step.transform))
    is_idle = isinstance(step.transform, Resize) and size == step.after.size
    return isinstance(step.transform, Geometric | Mosaic) and not is_idle


def out_of_register(step: Step, sizes: str) -> DataError:
    return DataError(
        f"{step.transform._name} would show different parts of images of different sizes, such as {sizes}. Use "
        "Resize, RandomResizedCrop or RandomCrop from blocks, which keep such images in register, or give one "
        "block independent=True."
    )


def _shrink(warp: Chain | None, size: Size) -> Floats | float:
    return np.divide(canvas_for(warp, size), size) if warp else 1.0
