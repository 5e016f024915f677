"""The check that every side of a job delivers the same kind of batch."""

from collections.abc import Mapping
from typing import Any

from benchmarks.samples import SIZE

Layout = list[tuple[str, tuple[int | None, ...]]]
"""The dtype and shape of each tensor in a batch. None stands for a length that varies."""


def verify(batch: Any, layout: Layout) -> None:
    tensors = [each for part in batch for each in (part.values() if isinstance(part, Mapping) else [part])]
    found = [(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)) for tensor in tensors]
    if len(found) != len(layout) or not all(map(_fits, found, layout)):
        raise ValueError(f"The batch is {found}, where the job asks for {layout}.")
    if any(tensor.untyped_storage().nbytes() < tensor.nbytes for tensor in tensors):
        raise ValueError("The batch is a view that repeats its values.")
    if tensors[0].shape[1:] == (3, SIZE, SIZE):
        low, high = float(tensors[0].min()), float(tensors[0].max())
        # ImageNet's statistics take black to -2.12 and white to 2.64. Erasing's noise reaches further.
        if not (-7 < low < high < 7 and (low < 0 or high > 1)):
            raise ValueError(f"The images run from {low:.2f} to {high:.2f}, so they are not normalised.")


def _fits(found: tuple[str, tuple[int, ...]], wanted: tuple[str, tuple[int | None, ...]]) -> bool:
    return (
        found[0] == wanted[0]
        and len(found[1]) == len(wanted[1])
        and all(length in (None, actual) for actual, length in zip(found[1], wanted[1], strict=True))
    )
