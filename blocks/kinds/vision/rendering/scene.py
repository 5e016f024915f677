"""One image block with the targets that move with it: from their columns to their places in a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Placement
from blocks.api.renderer import Backend, Part
from blocks.api.transform import Step, Transform
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.types import Floats, Ints, Member, Run, Size, run_in_turn
from blocks.kinds.vision.rendering.images import Sheet, Subject, join_sheets, sides
from blocks.kinds.vision.rendering.painting import Painted, finish, paint
from blocks.kinds.vision.rendering.resampling import Warping, canvas_for, cut
from blocks.kinds.vision.rendering.route import Chain, Route
from blocks.kinds.vision.transforms.layers import Layers, Marks, pick_marks
from blocks.kinds.vision.transforms.matrices import as_xy, from_unit, identity, to_unit

_LANDMARKS = np.array([[0.0, 0.0, 1.0], [0.5, 0.0, 1.0], [0.0, 0.5, 1.0]])


@dataclass(frozen=True)
class Trace(Marks):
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
class Scene:
    views: tuple[Part, ...]
    followers: tuple[Part, ...]
    route: Route
    stream: int = 0
    """Scenes with the same stream share their draws."""
    traced: bool = False
    """Whether a `Trace` goes along as the last of the marks."""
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
    def _subject(self) -> Subject:
        return Subject(self.views[0], self.followers)

    def stage(
        self,
        columns: Sequence[Any],
        rows: Ints,
        draws: Draws,
        backend: Backend,
        run: Run,
        led: Ints | None = None,
    ) -> list[Painted]:
        """The workers' share, for each view. `led` has the sizes of the leader's originals, if they are known."""
        if led is None and self.leader is not None:
            led = columns[self.leader.block].open(rows, run).sizes
        view_draws = [self._view_draws(draws, view) for view in range(len(self.views))]
        marks = self._subject.gather_marks(columns, rows)
        if self.route.holds_whole_images or self._subject.holds_pixels(columns):
            singles: list[Any] = [None] * len(rows)
            originals = np.zeros((len(rows), 2), np.int64)

            def prepare_one(index: int) -> None:
                one = slice(index, index + 1)
                sheet = self._open(
                    columns, rows[one], pick_marks(marks, one), None if led is None else led[one], run_in_turn
                )
                originals[one] = sheet.image.sizes
                early = self._early(sheet, [each[one] for each in view_draws], run_in_turn)
                singles[index] = [self._held(each, None, run_in_turn) for each in early]

            run(prepare_one, len(rows))
            sheets = [join_sheets(view) for view in zip(*singles, strict=True)]
        else:
            sheet = self._open(columns, rows, marks, led, run)
            sheets, originals = self._early(sheet, view_draws, run), sheet.image.sizes
        return [self._paint(*pair, backend, run, originals) for pair in zip(sheets, view_draws, strict=True)]

    def finish(self, painted: Sequence[Painted], draws: Draws) -> list[Layers]:
        """The device's share, for each view."""
        return [
            finish(each, self.route.passes, self._view_draws(draws, view), self._subject.fills)
            for view, each in enumerate(painted)
        ]

    def members(self, views: Sequence[Layers]) -> dict[int, Member]:
        """The finished tensors, by their place in the batch."""
        parts = [*self.views, *self._subject.targets]
        marks = (member for each in views[0].marks for member in each.members)
        tensors = [*(view.image for view in views), *views[0].masks, *marks]
        return {part.slot: tensor for part, tensor in zip(parts, tensors, strict=True)}

    def _view_draws(self, draws: Draws, view: int) -> Draws:
        return draws.fork(self.stream).fork(view)

    def _open(
        self, columns: Sequence[Any], rows: Ints, marks: Sequence[Marks], led: Ints | None, run: Run
    ) -> Sheet:
        sheet = self._subject.open(columns, rows, marks, run)
        if led is not None:
            # Two inputs of different shapes are different pictures, and each is framed for itself.
            follows = self.is_target | same_shape(sheet.image.sizes, led)
            sheet = replace(sheet, guide=np.where(follows[:, None], led, sheet.image.sizes))
        return (
            replace(sheet, marks=(*sheet.marks, Trace.starting_at(sheet.image.sizes)))
            if self.traced
            else sheet
        )

    def _early(self, sheet: Sheet, view_draws: Sequence[Draws], run: Run) -> list[Sheet]:
        if len(view_draws) > 1:
            sheet = self._held(sheet, self.route.early[0] if self.route.early else None, run)
        sheets = []
        for draws in view_draws:
            view = sheet
            for stage in self.route.early:
                if isinstance(stage, Chain):
                    view = cut(view, stage, draws, self._subject.fills)
                else:
                    view = self._through(view, stage, draws, run)
            sheets.append(view)
        return sheets

    def _through(self, sheet: Sheet, step: Step, draws: Draws, run: Run) -> Sheet:
        result = sheet.through(step.transform, draws.fork(step.purpose), run)
        if sheet.guide is None:
            return result
        before, after = sheet.image.sizes, result.image.sizes
        is_resized = (before != after).any(axis=1)
        if self.is_target and step.transform._name != "Resize":
            for index in np.flatnonzero(is_resized & (before != sheet.guide).any(axis=1)):
                raise out_of_register(step, f"{sides(sheet.guide[index])} and {sides(before[index])}")
        return replace(result, guide=np.where(is_resized[:, None], after, sheet.guide))

    def _held(self, sheet: Sheet, reader: object, run: Run) -> Sheet:
        """Read `sheet` at the size that an early stage, or for `None` the last one, will ask for."""
        sizes = sheet.image.sizes.astype(float)
        if reader is None:
            shrink = _shrink(self.route.warp, self._item_size(sheet))
            return sheet.held(self.route.last.working_sizes(sizes, shrink, sheet.guide), run)
        return sheet.held(
            reader.working_sizes(sizes, guide=sheet.guide)
            if isinstance(reader, Chain)
            else sheet.image.sizes,
            run,
        )

    def _paint(self, sheet: Sheet, draws: Draws, backend: Backend, run: Run, originals: Ints) -> Painted:
        size = self._item_size(sheet)
        for normalize in self.route.passes[0].normalizers:
            normalize._require_fitting((len(sheet), sheet.channels, *size), is_image=True)
        warping = Warping.drawn(self.route.warp, draws, size) if self.route.warp else None
        extents = warping.extents if warping else None
        warp, last, fills = self.route.warp, self.route.last, self._subject.fills
        shrink = leaders_shrink = _shrink(warp, size)
        if warp and warp.is_zoomed:
            height, width = np.rint(np.divide(size, warp.zoom)).astype(int).tolist()
            leaders_shrink = _shrink(replace(warp, zoom=(1.0, 1.0)), (height, width))
        sheet = cut(sheet, last, draws, fills, shrink, extents, leaders_shrink)
        return paint(sheet, warping, self.route.passes[0].tone(draws), fills, backend, run, originals)

    def _item_size(self, sheet: Sheet) -> Size:
        sizes = self.route.last.resized(sheet.image.sizes.astype(float), sheet.guide).astype(np.int64)
        for index in np.flatnonzero((sizes != sizes[0]).any(axis=1)):
            raise DataError(
                f"A function in item_tfms gave images of different sizes, such as {sides(sizes[0])} and "
                f"{sides(sizes[index])}, which cannot be one batch. Put a Resize after it."
            )
        return int(sizes[0, 0]), int(sizes[0, 1])


def same_shape(first: Any, second: Any) -> Any:
    """Whether `[..., 2]` sizes differ only in scale, but for the rounding of the smaller."""
    first, second = np.asarray(first), np.asarray(second)
    skew = abs(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
    return skew < np.maximum(first, second).max(axis=-1)


def out_of_register(step: Step, sizes: str) -> DataError:
    return DataError(
        f"{step.transform._name} would show different parts of images of different sizes, such as {sizes}. Use "
        "Resize, RandomResizedCrop or RandomCrop from blocks, which keep such images in register, or give one "
        "block independent=True."
    )


def _shrink(warp: Chain | None, size: Size) -> Floats | float:
    return np.divide(canvas_for(warp, size), size) if warp else 1.0
