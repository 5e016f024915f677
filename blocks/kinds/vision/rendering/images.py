"""Which members of a batch show one picture, and how their columns are opened as a `Sheet`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from blocks.api.encoder import RowError
from blocks.api.renderer import Part
from blocks.api.transform import Function
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import BOX_LABELS, BOXES, MASK, POINTS
from blocks.core.types import Array, Ints, Run, Size, run_in_turn
from blocks.kinds.vision.columns import Frames
from blocks.kinds.vision.imaging.kernels import resize
from blocks.kinds.vision.transforms.functions import apply
from blocks.kinds.vision.transforms.layers import Boxes, Layers, Marks, Points, join_marks, pick_marks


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
class Sheet:
    """The images of some rows, with the masks and marks that move with them."""

    rows: Ints
    channels: int
    image: Frames
    masks: tuple[Frames, ...]
    marks: tuple[Marks, ...]
    guide: Ints | None = None
    """For images that follow others, the sizes that those have at this point."""

    def __len__(self) -> int:
        return len(self.rows)

    def held(self, sizes: Ints, run: Run) -> "Sheet":
        """Read every frame now, at `sizes`."""
        wanted = as_sizes(sizes)

        def hold(frames: Frames, mode: str) -> Frames:
            arrays: list[Any] = [None] * len(self)
            run(lambda index: arrays.__setitem__(index, frames.read(index, wanted[index])), len(self))
            return HeldFrames(arrays, mode, frames.sizes)

        masks = tuple(hold(mask, "nearest") for mask in self.masks)
        return replace(self, image=hold(self.image, "bilinear"), masks=masks)

    def through(self, function: Function, draws: Draws, run: Run) -> "Sheet":
        """Give each sample to an item function."""
        sizes = as_sizes(self.image.sizes)
        results: list[Any] = [None] * len(self)

        def call(index: int) -> None:
            one = slice(index, index + 1)
            # Copies, because the function may change its input and the cache may own these arrays.
            image, *masks = (
                torch.from_numpy(np.array(frames.read(index, sizes[index]).transpose(2, 0, 1), order="C"))
                for frames in (self.image, *self.masks)
            )
            try:
                result = apply(
                    function, Layers(image[None], tuple(masks), pick_marks(self.marks, one)), draws[one]
                )
                results[index] = _as_sheet(result, self.rows[one], function._name)
            except Exception as error:
                raise RowError(int(self.rows[index])) from error

        run(call, len(self))
        return join_sheets(results)


def as_sizes(sizes: Ints) -> list[Size]:
    return [(height, width) for height, width in sizes.tolist()]


def sides(size: Ints) -> str:
    return f"{size[0]}x{size[1]}"


def join_sheets(sheets: Sequence[Sheet]) -> Sheet:
    """Sheets whose frames are held, as one."""

    def joined(parts: Sequence[Any]) -> Frames:
        arrays = [array for part in parts for array in part.arrays]
        return HeldFrames(arrays, parts[0].mode, np.concatenate([part.sizes for part in parts]))

    if len(channels := sorted({sheet.channels for sheet in sheets})) > 1:
        raise DataError(
            f"A function in item_tfms gave some images {channels[0]} channels and others {channels[1]}, which "
            "cannot be one batch. Return the same number for all."
        )
    guides = [sheet.guide for sheet in sheets if sheet.guide is not None]
    return Sheet(
        np.concatenate([sheet.rows for sheet in sheets]),
        channels[0],
        joined([sheet.image for sheet in sheets]),
        tuple(map(joined, zip(*(sheet.masks for sheet in sheets), strict=True))),
        join_marks([sheet.marks for sheet in sheets]),
        np.concatenate(guides) if guides else None,
    )


def _as_sheet(layers: Layers, rows: Ints, name: str) -> Sheet:
    image = layers.image[0].detach()
    if image.dtype != torch.uint8:
        if not image.is_floating_point() and image.dtype != torch.bool:
            raise DataError(
                f"The item transform {name} returned {image.dtype}, whose white level is unknown. "
                "Return uint8 from 0 to 255, or floats from 0 to 1."
            )
        image = image.float()
    pixels, *masks = (
        np.ascontiguousarray(each.numpy().transpose(1, 2, 0)) for each in (image, *layers.masks)
    )
    held_masks = tuple(HeldFrames([mask], "nearest") for mask in masks)
    return Sheet(rows, len(image), HeldFrames([pixels], "bilinear"), held_masks, layers.marks)


@dataclass(frozen=True)
class Subject:
    """An image, and the masks, boxes and points that follow it."""

    image: Part
    followers: tuple[Part, ...]

    @cached_property
    def masks(self) -> list[Part]:
        return [part for part in self.followers if part.spec.kind == MASK]

    @cached_property
    def _groups(self) -> list[list[Part]]:
        """Points alone, and boxes with their labels."""
        groups = [[part] for part in self.followers if part.spec.kind in (POINTS, BOXES)]
        for labels in (part for part in self.followers if part.spec.kind == BOX_LABELS):
            earlier = [
                group for group in groups if group[0].spec.kind == BOXES and group[0].slot < labels.slot
            ]
            earlier[-1].append(labels)
        return groups

    @cached_property
    def fills(self) -> tuple[float, ...]:
        return tuple(part.spec.pad or 0 for part in self.masks)

    @property
    def targets(self) -> list[Part]:
        """The followers, in the order in which a sheet holds them."""
        return [*self.masks, *(part for group in self._groups for part in group)]

    def holds_pixels(self, columns: Sequence[Any]) -> bool:
        return any(columns[part.block].holds_pixels for part in (self.image, *self.masks))

    def gather_marks(self, columns: Sequence[Any], rows: Ints) -> tuple[Marks, ...]:
        """The marks as their columns hold them, which `open` then brings to -1..1."""
        return tuple(_gathered(columns, group, rows) for group in self._groups)

    def open(self, columns: Sequence[Any], rows: Ints, marks: Sequence[Marks], run: Run) -> Sheet:
        image, *masks = (columns[part.block].open(rows, run) for part in (self.image, *self.masks))
        for mask in masks:
            for index in np.flatnonzero((mask.sizes != image.sizes).any(axis=1)):
                raise RowError(int(rows[index])) from DataError(
                    f"The mask is {sides(mask.sizes[index])}, but its image is {sides(image.sizes[index])} "
                    "(height x width). Save them at the same size."
                )
        scaled = []
        for each, group in zip(marks, self._groups, strict=True):
            places, *labels = each.members
            if not columns[group[0].block].relative:
                places = places / torch.from_numpy(np.tile(image.sizes[:, None, ::-1], places.shape[2] // 2))
            scaled.append(each.holding([places * 2 - 1, *labels]))
        return Sheet(rows, self.image.spec.channels or 0, image, tuple(masks), tuple(scaled))


def _gathered(columns: Sequence[Any], group: Sequence[Part], rows: Ints) -> Marks:
    places, *labels = (columns[part.block].gather(rows, run_in_turn)[0] for part in group)
    if group[0].spec.kind == BOXES:
        return Boxes(places, tuple(labels))
    return Points(places, columns[group[0].block].mirrored_order)
