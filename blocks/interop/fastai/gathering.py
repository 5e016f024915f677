"""What a learner's metrics collect from the ranks. fastai's own way needs batches of one size on every rank."""

from typing import Any

import torch
from torch import Tensor, distributed

from blocks.core.types import Batch
from blocks.kinds.text.columns import IGNORED


class Gathering:
    """One rank's part in a sharded pass."""

    def __init__(self, world: int) -> None:
        self._world = world
        self._rows = self._earlier_rows = self._call = 0
        self._means: dict[int, tuple[float, int, float]] = {}
        """For each mean that a step asks for: the sum and the rows of all ranks, and this rank's own total."""

    def begin_step(self, batch: Batch) -> None:
        self._earlier_rows += self._rows
        self._rows, self._call = rows_in(batch), 0

    def gathered(self, tensor: Tensor) -> Tensor:
        found: list[Any] = [None] * self._world
        own = tensor.as_subclass(Tensor).to("cpu", copy=True)
        distributed.all_gather_object(found, (own, self._rows, self._earlier_rows))
        return self._rows_in_order(found) if tensor.ndim else self._share_of_mean(found)

    def _rows_in_order(self, found: list[tuple[Tensor, int, int]]) -> Tensor:
        parts = _padded([part for part, _, _ in found])
        if any(len(part) != rows for part, rows, _ in found):
            return torch.cat(parts)
        places = [
            rank + self._world * torch.arange(earlier, earlier + rows, device="cpu")
            for rank, (_, rows, earlier) in enumerate(found)
        ]
        return torch.cat(parts)[torch.cat(places).argsort()]

    def _share_of_mean(self, found: list[tuple[Tensor, int, int]]) -> Tensor:
        """fastai weighs a batch's mean by this rank's rows. This is what then gives the mean of all ranks' rows."""
        total, count, own_before = self._means.get(self._call, (0.0, 0, 0.0))
        total += sum(float(mean) * rows for mean, rows, _ in found)
        count += sum(rows for _, rows, _ in found)
        own = total / count * (self._earlier_rows + self._rows)
        self._means[self._call] = total, count, own
        self._call += 1
        return torch.tensor((own - own_before) / self._rows, dtype=torch.float64, device="cpu")


def rows_in(batch: Batch) -> int:
    return len(next(iter(batch[0].values())) if isinstance(batch[0], dict) else batch[0])


def _padded(parts: list[Tensor]) -> list[Tensor]:
    """Each rank pads its texts to a length of its own."""
    sides = [max(each) for each in zip(*(part.shape[1:] for part in parts), strict=True)]
    padded = [part.new_full((len(part), *sides), IGNORED if part.is_signed() else 0) for part in parts]
    for part, whole in zip(parts, padded, strict=True):
        whole[tuple(map(slice, part.shape))] = part
    return padded
