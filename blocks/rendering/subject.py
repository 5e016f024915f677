"""Which members of a batch show one picture, and how their columns are opened as a `Sheet`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from blocks.core.errors import DataError
from blocks.core.spec import BOX_LABELS, BOXES, MASK, POINTS, Spec
from blocks.core.types import Ints, Run, run_in_turn
from blocks.fields.base import RowError
from blocks.rendering.sheet import Sheet, sides
from blocks.transforms.layers import Marks
from blocks.transforms.marks import Boxes, Points


@dataclass(frozen=True)
class Part:
    """A member of the batch: the block that it comes from, and its place."""

    block: int
    slot: int
    spec: Spec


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
