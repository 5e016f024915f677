"""Marks that record the way itself, so that predictions can be taken back to the original image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from blocks.core.types import Floats, Ints, Size
from blocks.fields.base import Placement
from blocks.transforms.layers import Marks
from blocks.transforms.matrices import as_xy, from_unit, identity, to_unit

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
