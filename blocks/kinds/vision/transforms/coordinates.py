"""A batch of images with its targets, and how points and boxes follow their image's matrices."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Placement
from blocks.api.transform import upload
from blocks.core.types import Array, Floats, Ints, Run, Size
from blocks.kinds.vision.transforms.matrices import as_xy, from_unit, identity, to_unit

Corners = TypeVar("Corners", Array, Tensor)


class Coordinates(ABC):
    """Points or boxes of a batch, as `(x, y)` from -1 to 1 across the image."""

    @property
    @abstractmethod
    def members(self) -> tuple[Tensor, ...]:
        """What they are in a batch, each with the batch axis first."""

    @abstractmethod
    def holding(self, members: Sequence[Tensor]) -> Self:
        """Coordinates of the same kind with other members."""

    @abstractmethod
    def moved(self, matrices: Floats, size: Size) -> Self:
        """In an output of `size`, given `[B, 3, 3]` maps from `(x, y, 1)` in it to the same in the input."""

    @abstractmethod
    def as_boxes(self) -> Tensor:
        """`[B, K, 4]` xyxy, which is the form in which torchvision moves coordinates without rounding."""

    @abstractmethod
    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        """These coordinates after something else has moved `as_boxes()`, and has mirrored the flagged samples."""

    def picked(self, samples: slice) -> Self:
        return self.holding([member[samples] for member in self.members])

    def joined(self, others: Sequence[Self]) -> Self:
        """These samples, and then those of `others`."""
        members = zip(*(each.members for each in (self, *others)), strict=True)
        return self.holding([torch.cat(same) for same in members])

    def rendered(self, size: Size, run: Run) -> Self:
        """As the workers hand them over, for images of `size`."""
        return self


@dataclass(frozen=True)
class ImageBatch:
    """`[B, C, H, W]` images, their `[B, H, W]` masks and `[B, C, H, W]` dense maps, and their coordinates."""

    image: Tensor
    masks: tuple[Tensor, ...] = ()
    coordinates: tuple[Coordinates, ...] = ()

    @property
    def size(self) -> Size:
        return self.image.shape[-2], self.image.shape[-1]

    def sample(self, index: int) -> "ImageBatch":
        """A batch of one."""
        one = slice(index, index + 1)
        return ImageBatch(
            self.image[one], tuple(mask[one] for mask in self.masks), pick_coordinates(self.coordinates, one)
        )


def pick_coordinates(coordinates: Sequence[Coordinates], samples: slice) -> tuple[Coordinates, ...]:
    return tuple(each.picked(samples) for each in coordinates)


def join_coordinates(parts: Sequence[Sequence[Coordinates]]) -> tuple[Coordinates, ...]:
    """The coordinates of several small batches, as those of one."""
    return tuple(first.joined(others) for first, *others in zip(*parts, strict=True))


# Rounding may carry a point that lies on the edge this far over it.
_ROUNDING = 1e-5
_JUST_OUTSIDE = 1.001
_FRAME = np.array([[-1.0, -1.0], [1.0, -1.0], [1.0, 1.0], [-1.0, 1.0]])


@dataclass(frozen=True)
class Points(Coordinates):
    """`[B, N, 2]`. A missing point is NaN, and one that is out of view lies beyond -1..1."""

    xy: Tensor
    mirrored_order: Ints | None = None

    @property
    def members(self) -> tuple[Tensor, ...]:
        return (self.xy,)

    def holding(self, members: Sequence[Tensor]) -> Self:
        return replace(self, xy=members[0])

    def moved(self, matrices: Floats, size: Size) -> Self:
        xy = _project(np.linalg.inv(matrices), self.xy)
        return self._arrived(xy, upload(np.linalg.det(matrices) < 0, xy.device))

    def as_boxes(self) -> Tensor:
        # torchvision may use a coordinate as an index, or put zeros in its place.
        return self.xy.nan_to_num().repeat(1, 1, 2)

    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        return self._arrived(torch.where(self.xy.isnan(), self.xy, boxes[..., :2]), mirrored)

    def _arrived(self, xy: Tensor, mirrored: Tensor) -> Self:
        xy = torch.where(xy.abs() < 1 + _ROUNDING, xy.clamp(-1, 1), xy)
        # A point that was cropped away may come back over the padding. It must not pass for a visible one.
        was_hidden = (self.xy.abs() > 1).any(dim=-1, keepdim=True)
        farthest = xy.abs().amax(dim=-1, keepdim=True)
        over_padding = was_hidden & (farthest <= 1) & (xy.abs() == farthest)
        xy = torch.where(over_padding, torch.where(xy < 0, -_JUST_OUTSIDE, _JUST_OUTSIDE), xy)
        if self.mirrored_order is not None:
            xy = torch.where(mirrored[:, None, None], xy[:, upload(self.mirrored_order, xy.device)], xy)
        return replace(self, xy=xy)


@dataclass(frozen=True)
class Boxes(Coordinates):
    """`[B, M, 4]` xyxy with their `[B, M]` labels. A box with no area is padding."""

    xyxy: Tensor
    labels: tuple[Tensor, ...] = ()

    @property
    def members(self) -> tuple[Tensor, ...]:
        return (self.xyxy, *self.labels)

    def holding(self, members: Sequence[Tensor]) -> Self:
        return replace(self, xyxy=members[0], labels=tuple(members[1:]))

    def joined(self, others: Sequence[Self]) -> Self:
        most = max(each.xyxy.shape[1] for each in (self, *others))
        return Coordinates.joined(self.resized(most), [each.resized(most) for each in others])

    def rearranged(self, sources: Tensor) -> Self:
        """`sources` has, for each new place, the box that takes it, numbered through the batch; or -1 for padding."""
        labels = tuple(gathered(each, sources) for each in self.labels)
        return replace(self, xyxy=gathered(self.xyxy, sources), labels=labels)

    def keeping(self, kept: Tensor) -> Self:
        """Drop the other boxes with all that belongs to them, and close up the rest in order."""
        return self.rearranged(closed_up(kept))

    def resized(self, most: int) -> Self:
        """With that many places for each sample."""
        more = most - self.xyxy.shape[1]
        return (
            self.rearranged(torch.nn.functional.pad(self._numbers(), (0, more), value=-1)) if more else self
        )

    def trimmed(self) -> Self:
        """With no more places than some sample needs."""
        return self.resized(max(int(has_area(self.xyxy).sum(dim=1).max()), 1))

    def merged(self, owners: Ints, places: Ints) -> Self:
        """With the boxes of each sample given to the sample of `owners`, in the order of `places`."""
        sources = torch.full((int(owners.max()) + 1, int(places.max()) + 1, self.xyxy.shape[1]), -1)
        sources[owners, places] = self._numbers()
        merged = self.rearranged(sources.flatten(1))
        return merged.keeping(has_area(merged.xyxy)).trimmed()

    def _numbers(self) -> Tensor:
        return _numbered(self.xyxy)

    def moved(self, matrices: Floats, size: Size) -> Self:
        """Each box becomes the bounds of what is still in view of it."""
        count, most = self.xyxy.shape[:2]
        left, top, right, bottom = self.xyxy.unbind(-1)
        corners = torch.stack([left, top, right, top, right, bottom, left, bottom], dim=-1)
        corners = _project(np.linalg.inv(matrices), corners.view(count, 4 * most, 2)).view(count, most, 4, 2)
        # The part in view is convex. Its corners are the ends of the box's sides, cut to the frame, and
        # those corners of the frame that the box covers.
        ends, ends_seen = _cut_to_frame(corners, corners.roll(1, dims=2))
        frame = upload(_FRAME, corners.device)
        frame_before = _project(matrices, frame.expand(count, 4, 2))[:, None]
        covered = (frame_before >= self.xyxy[:, :, None, :2]) & (frame_before <= self.xyxy[:, :, None, 2:])
        outline = torch.cat([ends, frame.expand(count, most, 4, 2)], dim=2)
        seen = torch.cat([ends_seen, covered.all(dim=-1, keepdim=True)], dim=2)
        bounds = torch.cat(
            [outline.where(seen, 1.0).amin(dim=2), outline.where(seen, -1.0).amax(dim=2)], dim=-1
        )
        return self._in_view(bounds, corners.amax(dim=2) - corners.amin(dim=2), size)

    def as_boxes(self) -> Tensor:
        return self.xyxy

    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        return self._in_view(boxes, boxes[..., 2:] - boxes[..., :2], size)

    def _in_view(self, boxes: Tensor, whole_sides: Tensor, size: Size) -> Self:
        """Drop the boxes of which the frame leaves less than a pixel."""
        boxes = boxes.clamp(-1, 1)
        sides = boxes[..., 2:] - boxes[..., :2]
        pixel = upload([2 / size[1], 2 / size[0]], boxes.device)
        was_real = self.xyxy[..., 2:] > self.xyxy[..., :2]
        kept = (was_real & (sides > 0) & (sides >= torch.minimum(pixel, whole_sides / 2))).all(dim=-1)
        return replace(self, xyxy=boxes).keeping(kept)


_LANDMARKS = np.array([[0.0, 0.0, 1.0], [0.5, 0.0, 1.0], [0.0, 0.5, 1.0]])
_FOURTH = np.array([-0.5, -0.5, 1.0])
_STRAIGHT = 1e-3


@dataclass(frozen=True)
class Trace(Coordinates):
    """Goes along like points, as the last of the coordinates, to tell where each sample lies in its original."""

    matrices: Floats
    """From the current frame to the original, both as `(x, y, 1)` from -1 to 1."""
    sizes: Ints
    landmarks: Tensor
    """Three points that tell what a function has done, and a fourth that tells whether those suffice."""
    is_bent: bool = False
    """Whether a function has moved the image otherwise than `matrices` say."""

    @classmethod
    def starting_at(cls, sizes: Ints) -> Self:
        return cls(
            identity(len(sizes)), sizes, torch.from_numpy(np.vstack([_LANDMARKS, _FOURTH])[:, :2]).float()
        )

    @property
    def members(self) -> tuple[Tensor, ...]:
        return (self.landmarks,)

    def holding(self, members: Sequence[Tensor]) -> Self:
        return replace(self, landmarks=members[0])

    def picked(self, samples: slice) -> Self:
        return replace(self, matrices=self.matrices[samples], sizes=self.sizes[samples])

    def joined(self, others: Sequence[Self]) -> Self:
        parts = (self, *others)
        return replace(
            self,
            matrices=np.concatenate([each.matrices for each in parts]),
            sizes=np.concatenate([each.sizes for each in parts]),
            is_bent=any(each.is_bent for each in parts),
        )

    def moved(self, matrices: Floats, size: Size) -> Self:
        return replace(self, matrices=self.matrices @ matrices)

    def as_boxes(self) -> Tensor:
        return self.landmarks.repeat(len(self.sizes), 1, 2)

    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        arrived = np.insert(boxes[..., :2].numpy(force=True).astype(float), 2, 1.0, axis=2)
        matrices = _LANDMARKS.T @ np.linalg.inv(arrived[:, :3].swapaxes(1, 2))
        is_bent = bool(abs(matrices @ arrived[:, 3, :, None] - _FOURTH[:, None]).max() > _STRAIGHT)
        return replace(self.moved(matrices, size), is_bent=self.is_bent or is_bent)

    def placement(self, size: Size) -> Placement:
        matrices = from_unit(self.sizes) @ as_xy(self.matrices) @ to_unit(np.array([size]))
        return Placement(self.sizes, matrices, size)


def has_area(boxes: Corners) -> Corners:
    """Which xyxy boxes are real, and not padding."""
    return (boxes[..., 2] > boxes[..., 0]) & (boxes[..., 3] > boxes[..., 1])


def closed_up(kept: Tensor) -> Tensor:
    """The `sources` that put the `[B, M]` kept places first, in their order."""
    order = torch.argsort((~kept).int(), dim=1, stable=True)
    return _numbered(kept).where(kept, -1).take_along_dim(order, dim=1)


def gathered(values: Tensor, sources: Tensor, padding: float = 0) -> Tensor:
    """`[B, M, ...]` values as `Boxes.rearranged` moves them."""
    is_padding = (sources < 0).view(*sources.shape, *[1] * (values.ndim - 2))
    return values.flatten(0, 1)[sources].masked_fill_(is_padding, padding)


def _numbered(values: Tensor) -> Tensor:
    count, most = values.shape[:2]
    return torch.arange(count * most, device=values.device).view(count, most)


def sampling_grid(matrices: Floats, size: Size, device: torch.device) -> Tensor:
    """`[B, H, W, 2]` for `grid_sample`: where each pixel of an output of `size` lies in its input."""
    rows, columns = (upload((2 * np.arange(side) + 1) / side - 1, device) for side in size)
    # Products and sums, because a matrix product would run in reduced precision under TF32 or autocast.
    by_x, by_y, offset = upload(matrices[:, None, None], device).unbind(-1)
    mapped = (columns[:, None] * by_x + offset) + rows[:, None, None] * by_y
    return mapped[..., :2] / mapped[..., 2:]


def _project(matrices: Floats, xy: Tensor) -> Tensor:
    # Products and sums, because a matrix product would run in reduced precision under TF32 or autocast.
    by_x, by_y, offset = upload(matrices[:, None], xy.device).unbind(-1)
    mapped = xy[..., :1] * by_x + xy[..., 1:] * by_y + offset
    return mapped[..., :2] / mapped[..., 2:].clamp(min=1e-3)


def _cut_to_frame(starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
    """Both ends of each `[B, M, K, 2]` segment within -1..1, and whether any of the segment is."""
    steps = stops - starts
    steps = torch.where(steps.abs() < 1e-12, 1e-12, steps)
    edge = 1 + _ROUNDING
    low, high = (-edge - starts) / steps, (edge - starts) / steps
    enters = torch.minimum(low, high).amax(dim=-1, keepdim=True).clamp(min=0)
    leaves = torch.maximum(low, high).amin(dim=-1, keepdim=True).clamp(max=1)
    ends = torch.cat([starts + enters * steps, starts + leaves * steps], dim=2)
    return ends, (enters <= leaves).repeat(1, 1, 2, 1)
