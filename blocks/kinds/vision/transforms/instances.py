"""Boxes that have a mask or keypoints each. An instance that leaves the view takes all its parts with it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import grid_sample, pad

from blocks.api.transform import Function, upload
from blocks.core.draws import Draws
from blocks.core.types import Floats, Ints, Run, Size, run_in_turn
from blocks.formats.segmentations import RunLengths
from blocks.kinds.vision.transforms.coordinates import (
    Boxes,
    ImageBatch,
    Points,
    closed_up,
    gathered,
    sampling_grid,
)
from blocks.kinds.vision.transforms.functions import apply, family, moves_targets, parts_of
from blocks.kinds.vision.transforms.outlines import Outlines

# A mask's bounds are whole pixels. A box that agrees with them this well, in pixels, keeps its finer sides.
_FURTHEST_OUT, _FURTHEST_IN = 0.99, 0.49


@dataclass(frozen=True)
class Instances(Boxes):
    masks: Outlines | Tensor | None = None
    """Outlines in the workers, and bool `[B, M, H, W]` once they have `rendered` them."""
    points: Tensor | None = None
    """`[B, M, K, 2]`, as in `Points`. Padding is NaN."""
    mirrored_order: Ints | None = None

    @property
    def members(self) -> tuple[Tensor, ...]:
        return (*super().members, *(each for each in (self.masks, self.points) if isinstance(each, Tensor)))

    def holding(self, members: Sequence[Tensor]) -> Self:
        rest = iter(members[1 + len(self.labels) :])
        return replace(
            super().holding(members[: 1 + len(self.labels)]),
            masks=next(rest) if isinstance(self.masks, Tensor) else self.masks,
            points=next(rest, None),
        )

    def picked(self, samples: slice) -> Self:
        return self.rearranged(self._numbers()[samples])

    def joined(self, others: Sequence[Self]) -> Self:
        whole = super().joined(others)
        parts = (each.resized(whole.xyxy.shape[1]).masks for each in (self, *others))
        if isinstance(self.masks, Outlines):
            return replace(
                whole, masks=Outlines.joined([each for each in parts if isinstance(each, Outlines)])
            )
        return whole

    def rearranged(self, sources: Tensor) -> Self:
        masks, points = self.masks, self.points
        if masks is not None:
            masks = (
                gathered(masks, sources) if isinstance(masks, Tensor) else masks.rearranged(sources.numpy())
            )
        points = None if points is None else gathered(points, sources, torch.nan)
        return replace(super().rearranged(sources), masks=masks, points=points)

    def moved(self, matrices: Floats, size: Size) -> Self:
        masks, points = self.masks, self._flat_points()
        if isinstance(masks, Tensor):
            grid = sampling_grid(matrices, size, masks.device)
            masks = grid_sample(masks.float(), grid, "nearest", align_corners=False) > 0
        elif masks is not None:
            masks = masks.moved(matrices)
        parts = replace(self._with(points and points.moved(matrices, size)), masks=masks)
        return super(Instances, parts).moved(matrices, size)._around_pixels()

    def as_boxes(self) -> Tensor:
        points = self._flat_points()
        return torch.cat([self.xyxy, points.as_boxes()], dim=1) if points else self.xyxy

    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        """The masks stay where they are: `apply_to_instances` sees to them."""
        most, points = self.xyxy.shape[1], self._flat_points()
        parts = self._with(points and points.from_boxes(boxes[:, most:], mirrored, size))
        return super(Instances, parts).from_boxes(boxes[:, :most], mirrored, size)

    def rendered(self, size: Size, run: Run) -> Self:
        if not isinstance(self.masks, Outlines):
            return self.trimmed()
        spans = self.masks.scanned(size)
        fitted, kept = replace(self, masks=None)._fitted(torch.from_numpy(spans.bounds()), size)
        # A place that no sample needs would cost a mask in each.
        sources = closed_up(kept)[:, : max(int(kept.sum(dim=1).max()), 1)]
        masks = spans.rearranged(sources.numpy()).filled(run)
        return replace(fitted.rearranged(sources), masks=torch.from_numpy(masks))

    def _flat_points(self) -> Points | None:
        if self.points is None:
            return None
        (_, most, count, _), order = self.points.shape, self.mirrored_order
        order = None if order is None else (count * np.arange(most)[:, None] + order).ravel()
        return Points(self.points.flatten(1, 2), order)

    def _with(self, points: Points | None) -> Self:
        return replace(self, points=points.xy.reshape(*self.xyxy.shape[:2], -1, 2)) if points else self

    def _around_pixels(self) -> Self:
        """Once the masks are pixels, each box follows its mask at every move."""
        if not isinstance(self.masks, Tensor):
            return self
        seen = self.masks.any(dim=2), self.masks.any(dim=3)
        starts = [(each.cumsum(-1) == 0).sum(-1) for each in seen]
        stops = [(each.flip(-1).cumsum(-1) > 0).sum(-1) for each in seen]
        size = self.masks.shape[2], self.masks.shape[3]
        fitted, kept = self._fitted(torch.stack(starts + stops, dim=-1), size)
        return fitted.keeping(kept)

    def _fitted(self, bounds: Tensor, size: Size) -> tuple[Self, Tensor]:
        """With the boxes around masks of these `bounds`; and which of the masks have a pixel."""
        half = upload([size[1] / 2, size[0] / 2] * 2, bounds.device)
        beyond = ((self.xyxy + 1) * half - bounds) * upload([-1.0, -1.0, 1.0, 1.0], bounds.device)
        xyxy = torch.where((beyond > -_FURTHEST_IN) & (beyond < _FURTHEST_OUT), self.xyxy, bounds / half - 1)
        return replace(self, xyxy=xyxy), bounds[..., 2] > bounds[..., 0]


def apply_to_instances(function: Function, batch: ImageBatch, draws: Draws) -> ImageBatch:
    """`apply`, with the instance masks as pixels among the other masks, if `function` may move them."""
    masked = {
        place: each
        for place, each in enumerate(batch.coordinates)
        if isinstance(each, Instances) and each.masks is not None
    }
    if (
        not masked
        or not moves_targets(function)
        or all(family(each) == "colour" for each in parts_of(function))
    ):
        return apply(function, batch, draws)
    coordinates, stacks = list(batch.coordinates), []
    for place, each in masked.items():
        masks = each.masks
        if isinstance(masks, Outlines):
            masks = torch.from_numpy(masks.scanned(batch.size).filled(run_in_turn))
        assert masks is not None
        # A last, empty mask shows what the transform fills in.
        stacks.append(pad(masks.view(torch.uint8), (0, 0, 0, 0, 0, 1)))
        # One more label tells which instance has each place afterwards.
        coordinates[place] = replace(each, masks=None, labels=(*each.labels, each._numbers() + 1))
    result = apply(function, ImageBatch(batch.image, (*batch.masks, *stacks), tuple(coordinates)), draws)
    coordinates = list(result.coordinates)
    for (place, before), stack in zip(masked.items(), result.masks[len(batch.masks) :], strict=True):
        after = coordinates[place]
        assert isinstance(after, Instances)
        masks = gathered(stack[:, :-1] > stack[:, -1:], after.labels[-1] - 1)
        after = replace(after, masks=masks, labels=after.labels[:-1])._around_pixels()
        coordinates[place] = after if isinstance(before.masks, Tensor) else _outlined(after)
    return ImageBatch(result.image, result.masks[: len(batch.masks)], tuple(coordinates))


def _outlined(instances: Instances) -> Instances:
    assert isinstance(instances.masks, Tensor)
    count, most = instances.masks.shape[:2]
    masks = enumerate(map(RunLengths.of, instances.masks.flatten(0, 1).numpy()))
    return replace(instances, masks=Outlines.of(masks, (count, most), np.ones((count, 2))))
