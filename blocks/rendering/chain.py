"""Several geometric transforms as one matrix per sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from blocks.core.draws import Draws
from blocks.core.errors import DataError, listing
from blocks.core.types import Floats, Ints
from blocks.transforms.base import Geometric
from blocks.transforms.matrices import identity


@dataclass(frozen=True)
class Chain:
    """Each step comes with the number of its stream of draws."""

    steps: tuple[tuple[int, Geometric], ...] = ()
    has_marks: bool = False

    @cached_property
    def aligned(self) -> bool:
        return all(step._aligned for _, step in self.steps)

    @cached_property
    def pads(self) -> bool:
        return any(step._pads for _, step in self.steps)

    @cached_property
    def mode(self) -> str:
        return _agreed("mode", {step._mode for _, step in self.steps} - {"bilinear"}) or "bilinear"

    @cached_property
    def pad_mode(self) -> str:
        if not self.pads:
            return "border"
        asked = _agreed("pad_mode", {step._pad_mode for _, step in self.steps if step._pads} - {None})
        if asked == "reflection" and self.has_marks:
            raise DataError(
                'pad_mode="reflection" would show mirrored objects that have no box or point. '
                'Leave `pad_mode` out, or use pad_mode="zeros".'
            )
        return asked or ("zeros" if self.has_marks else "reflection")

    def frames(self, draws: Draws, sizes: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The input, then the output of each step: its matrices back to the input, and its sizes."""
        matrices = identity(len(sizes))
        yield matrices, sizes
        for purpose, step in self.steps:
            own, sizes = step._place(draws.fork(purpose), sizes)
            matrices = matrices @ own
            yield matrices, sizes

    def resized(self, sizes: Floats) -> Floats:
        for _, step in self.steps:
            sizes = step._resized(sizes)
        return sizes

    def reach(self, sizes: Floats) -> Floats:
        """The most output pixels that any draw makes of one input pixel, along each input axis."""
        reach, turned = np.ones_like(sizes), False
        for _, step in self.steps:
            own = step._reach(sizes)
            if turned:
                own = np.maximum(own, step._reach(sizes[:, ::-1])).max(axis=1, keepdims=True)
            reach, sizes, turned = reach * own, step._resized(sizes), turned or step._turns
        return reach

    def working_sizes(self, sizes: Floats, shrink: Floats | float = 1.0) -> Ints:
        """The sizes at which whole images are decoded and cached, if the output is then scaled by `shrink`.

        They follow from the declaration and never from a draw, so a cached batch equals an uncached one.
        """
        if self.mode != "bilinear":
            return sizes.astype(np.int64)
        turns = any(step._turns for _, step in self.steps)
        reach = self.reach(sizes) * (np.max(shrink) if turns else shrink)
        if all(step._steady for _, step in self.steps):
            # The image is resized once and for all, and each epoch only takes a slice of it.
            return np.rint(sizes * reach).clip(1, sizes).astype(np.int64)
        # Each epoch resizes a crop, so reduce only by the powers of two that JPEG decodes to for nothing.
        divisors = 2 ** np.floor(-np.log2(reach.max(axis=1, keepdims=True))).clip(min=0)
        reduced: Ints = np.floor(sizes / divisors + 0.5).clip(min=1).astype(np.int64)
        return reduced


def _agreed(name: str, values: set[str | None] | set[str]) -> str | None:
    if len(values) > 1:
        raise DataError(
            f"These transforms are applied in one resampling, so they need one `{name}`, but they ask for "
            f"{listing(sorted(map(str, values)))}. Give them the same."
        )
    return next(iter(values), None)
