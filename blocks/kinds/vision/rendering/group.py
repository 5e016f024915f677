"""One image block with the targets that move with it: from their columns to their places in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from blocks.api.encoder import Column, Placement, RowError
from blocks.api.renderer import Backend, Part
from blocks.api.transform import Step, Transform
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import BOX_LABELS, BOXES, MASK, POINTS
from blocks.core.types import Floats, Ints, Member, Run, Size, run_in_turn
from blocks.kinds.vision.columns import CoordinateColumn, PixelColumn
from blocks.kinds.vision.rendering.lazy import LazyImages, cut, join_images, mapped, sides
from blocks.kinds.vision.rendering.painting import PendingImages, Warping, canvas_for, finish, paint
from blocks.kinds.vision.rendering.route import Chain, Route
from blocks.kinds.vision.transforms.coordinates import (
    Boxes,
    Coordinates,
    ImageBatch,
    Points,
    pick_coordinates,
)
from blocks.kinds.vision.transforms.matrices import as_xy, from_unit, identity, to_unit

_LANDMARKS = np.array([[0.0, 0.0, 1.0], [0.5, 0.0, 1.0], [0.0, 0.5, 1.0]])


@dataclass(frozen=True)
class Trace(Coordinates):
    """Goes along like points, to tell where each sample lies in its original."""

    matrices: Tensor
    """From the current frame to the original, both as `(x, y, 1)` from -1 to 1."""
    sizes: Tensor

    @classmethod
    def starting_at(cls, sizes: Ints) -> Self:
        return cls(torch.from_numpy(identity(len(sizes))), torch.tensor(sizes))

    @property
    def members(self) -> tuple[Tensor, ...]:
        return self.matrices, self.sizes

    def holding(self, members: Sequence[Tensor]) -> Self:
        return type(self)(*members)

    def moved(self, matrices: Floats, size: Size) -> Self:
        return replace(self, matrices=self.matrices @ torch.from_numpy(matrices))

    def as_boxes(self) -> Tensor:
        return torch.from_numpy(_LANDMARKS[:, :2]).float().repeat(len(self.sizes), 1, 2)

    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        arrived = np.insert(boxes[..., :2].double().numpy(), 2, 1.0, axis=2)
        return self.moved(_LANDMARKS.T @ np.linalg.inv(arrived.swapaxes(1, 2)), size)

    def placement(self, size: Size) -> Placement:
        sizes = self.sizes.numpy()
        matrices = from_unit(sizes) @ as_xy(self.matrices.numpy()) @ to_unit(np.array([size]))
        return Placement(sizes, matrices, size)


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
        return [part for part in self.followers if part.spec.kind == MASK]

    @cached_property
    def _coordinate_parts(self) -> list[list[Part]]:
        """Points alone, and boxes with their labels."""
        groups = [[part] for part in self.followers if part.spec.kind in (POINTS, BOXES)]
        for labels in (part for part in self.followers if part.spec.kind == BOX_LABELS):
            earlier = [
                group for group in groups if group[0].spec.kind == BOXES and group[0].slot < labels.slot
            ]
            earlier[-1].append(labels)
        return groups

    @cached_property
    def _fills(self) -> tuple[float, ...]:
        return tuple(part.spec.pad or 0 for part in self._masks)

    def stage(
        self,
        columns: Sequence[Column],
        rows: Ints,
        draws: Draws,
        backend: Backend,
        run: Run,
        led: Ints | None = None,
    ) -> list[PendingImages]:
        """The workers' share, for each view. `led` has the sizes of the leader's originals, if they are known."""
        if led is None and self.leader is not None:
            led = pixels_of(columns, self.leader).open(rows, run).sizes
        view_draws = [self._view_draws(draws, view) for view in range(len(self.views))]
        coordinates = tuple(_gathered(columns, parts, rows) for parts in self._coordinate_parts)
        holds_pixels = any(pixels_of(columns, part).holds_pixels for part in (self.views[0], *self._masks))
        if self.route.holds_whole_images or holds_pixels:
            originals = np.zeros((len(rows), 2), np.int64)

            def prepare_one(index: int) -> list[LazyImages]:
                one = slice(index, index + 1)
                images = self._open(
                    columns,
                    rows[one],
                    pick_coordinates(coordinates, one),
                    None if led is None else led[one],
                    run_in_turn,
                )
                originals[one] = images.image.sizes
                early = self._early(images, [each[one] for each in view_draws], run_in_turn)
                return [self._held(each, None, run_in_turn) for each in early]

            singles = mapped(run, prepare_one, len(rows))
            batches = [join_images(view) for view in zip(*singles, strict=True)]
        else:
            images = self._open(columns, rows, coordinates, led, run)
            batches, originals = self._early(images, view_draws, run), images.image.sizes
        return [self._paint(*pair, backend, run, originals) for pair in zip(batches, view_draws, strict=True)]

    def finish(self, painted: Sequence[PendingImages], draws: Draws) -> list[ImageBatch]:
        """The device's share, for each view."""
        return [
            finish(each, self.route.passes, self._view_draws(draws, view), self._fills)
            for view, each in enumerate(painted)
        ]

    def members(self, views: Sequence[ImageBatch]) -> dict[int, Member]:
        """The finished tensors, by their place in the batch."""
        parts = [*self.views, *self._masks, *(part for parts in self._coordinate_parts for part in parts)]
        coordinates = (member for each in views[0].coordinates for member in each.members)
        tensors = [*(view.image for view in views), *views[0].masks, *coordinates]
        return {part.slot: tensor for part, tensor in zip(parts, tensors, strict=True)}

    def _view_draws(self, draws: Draws, view: int) -> Draws:
        return draws.fork(self.stream).fork(view)

    def _open(
        self,
        columns: Sequence[Column],
        rows: Ints,
        coordinates: Sequence[Coordinates],
        led: Ints | None,
        run: Run,
    ) -> LazyImages:
        """`coordinates` are as their columns hold them, and are brought to -1..1."""
        image, *masks = (pixels_of(columns, part).open(rows, run) for part in (self.views[0], *self._masks))
        for mask in masks:
            for index in np.flatnonzero((mask.sizes != image.sizes).any(axis=1)):
                raise RowError(int(rows[index])) from DataError(
                    f"The mask is {sides(mask.sizes[index])}, but its image is {sides(image.sizes[index])} "
                    "(height x width). Save them at the same size."
                )
        scaled = []
        for each, parts in zip(coordinates, self._coordinate_parts, strict=True):
            places, *labels = each.members
            if not cast(CoordinateColumn, columns[parts[0].block]).relative:
                places = places / torch.from_numpy(np.tile(image.sizes[:, None, ::-1], places.shape[2] // 2))
            scaled.append(each.holding([places * 2 - 1, *labels]))
        images = LazyImages(rows, self.views[0].spec.channels or 0, image, tuple(masks), tuple(scaled))
        if led is not None:
            # Two inputs of different shapes are different pictures, and each is framed for itself.
            follows = self.is_target | same_shape(images.image.sizes, led)
            images = replace(images, guide=np.where(follows[:, None], led, images.image.sizes))
        return (
            replace(images, coordinates=(*images.coordinates, Trace.starting_at(images.image.sizes)))
            if self.traced
            else images
        )

    def _early(self, images: LazyImages, view_draws: Sequence[Draws], run: Run) -> list[LazyImages]:
        if len(view_draws) > 1:
            images = self._held(images, self.route.early[0] if self.route.early else None, run)
        batches = []
        for draws in view_draws:
            view = images
            for stage in self.route.early:
                if isinstance(stage, Chain):
                    view = cut(view, stage, draws, self._fills)
                else:
                    view = self._through(view, stage, draws, run)
            batches.append(view)
        return batches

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

    def _held(self, images: LazyImages, reader: Chain | Step | None, run: Run) -> LazyImages:
        return images.held(self._working_sizes(images.image.sizes, images.guide, reader), run)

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
        warp, last, fills = self.route.warp, self.route.last, self._fills
        shrink = leaders_shrink = _shrink(warp, size)
        if warp and warp.is_zoomed:
            height, width = np.rint(np.divide(size, warp.zoom)).astype(int).tolist()
            leaders_shrink = _shrink(replace(warp, zoom=(1.0, 1.0)), (height, width))
        images = cut(images, last, draws, fills, shrink, extents, leaders_shrink)
        return paint(images, warping, self.route.passes[0].tone(draws), fills, backend, run, originals)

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


def _gathered(columns: Sequence[Column], parts: Sequence[Part], rows: Ints) -> Coordinates:
    places, *labels = (columns[part.block].gather(rows, run_in_turn)[0] for part in parts)
    if parts[0].spec.kind == BOXES:
        return Boxes(places, tuple(labels))
    return Points(places, cast(CoordinateColumn, columns[parts[0].block]).mirrored_order)


def same_shape(first: Ints | Size, second: Ints | Size) -> NDArray[np.bool_]:
    """Whether `[..., 2]` sizes differ only in scale, but for the rounding of the smaller."""
    first, second = np.asarray(first), np.asarray(second)
    skew = abs(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
    is_same: NDArray[np.bool_] = skew < np.maximum(first, second).max(axis=-1)
    return is_same


def out_of_register(step: Step, sizes: str) -> DataError:
    return DataError(
        f"{step.transform._name} would show different parts of images of different sizes, such as {sizes}. Use "
        "Resize, RandomResizedCrop or RandomCrop from blocks, which keep such images in register, or give one "
        "block independent=True."
    )


def _shrink(warp: Chain | None, size: Size) -> Floats | float:
    return np.divide(canvas_for(warp, size), size) if warp else 1.0
