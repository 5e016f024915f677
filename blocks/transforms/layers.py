"""An image with everything that moves with it, as tensors on any device."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from blocks.core.devices import to_device
from blocks.core.types import Floats, Size


class Marks(ABC):
    """Points or boxes of a batch, as `(x, y)` from -1 to 1 across the image."""

    @property
    @abstractmethod
    def members(self) -> tuple[Tensor, ...]:
        """What they are in a batch, each with the batch axis first."""

    @abstractmethod
    def holding(self, members: Sequence[Tensor]) -> Self:
        """Marks of the same kind with other members."""

    @abstractmethod
    def moved(self, matrices: Floats, size: Size) -> Self:
        """In an output of `size`, given `[B, 3, 3]` maps from `(x, y, 1)` in it to the same in the input."""

    @abstractmethod
    def as_boxes(self) -> Tensor:
        """`[B, K, 4]` xyxy, which is the form in which torchvision moves coordinates without rounding."""

    @abstractmethod
    def from_boxes(self, boxes: Tensor, mirrored: Tensor, size: Size) -> Self:
        """These marks after something else has moved `as_boxes()`, and has mirrored the flagged samples."""


@dataclass(frozen=True)
class Layers:
    """`[B, C, H, W]` images, their `[B, H, W]` masks, and their marks."""

    image: Tensor
    masks: tuple[Tensor, ...] = ()
    marks: tuple[Marks, ...] = ()

    @property
    def size(self) -> Size:
        return self.image.shape[-2], self.image.shape[-1]

    def sample(self, index: int) -> "Layers":
        """A batch of one."""
        one = slice(index, index + 1)
        return Layers(self.image[one], tuple(mask[one] for mask in self.masks), pick_marks(self.marks, one))


def pick_marks(marks: Sequence[Marks], samples: slice) -> tuple[Marks, ...]:
    return tuple(each.holding([member[samples] for member in each.members]) for each in marks)


def join_marks(parts: Sequence[Sequence[Marks]]) -> tuple[Marks, ...]:
    """The marks of several small batches, as those of one."""
    return tuple(
        same[0].holding(
            [torch.cat(members) for members in zip(*(each.members for each in same), strict=True)]
        )
        for same in zip(*parts, strict=True)
    )


def upload(values: Any, device: torch.device) -> Tensor:
    """A small array on `device`, without waiting for the device, and without float64, which MPS lacks."""
    array = np.array(values, np.float32 if np.asarray(values).dtype.kind == "f" else None, order="C")
    return to_device(torch.from_numpy(array), device)
