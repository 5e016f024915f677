"""Several geometric transforms as one matrix per sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from blocks.core.draws import Draws
from blocks.core.errors import DataError, listing
from blocks.core.types import Floats, Ints
from blocks.transforms.base import Geometric
from blocks.transforms.matrices import scaling


@dataclass(frozen=True)
class Chain:
    """Each step comes with the number of its stream of draws.

    An image that follows another is drawn for at the sizes of that one, its `guide`, and so shows the same
    region at any scale. Without a guide, an input is taken to be `zoom` times as large as its leader.
    """

    steps: tuple[tuple[int, Geometric], ...] = ()
    unreflected: str | None = None
    """What a reflection in the padding would do wrong, if anything."""
    zoom: tuple[float, float] = (1.0, 1.0)
    """How much larger the output is than the steps say."""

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
        if asked == "reflection" and self.unreflected:
            raise DataError(
                f'pad_mode="reflection" would {self.unreflected}. Leave `pad_mode` out, or use pad_mode="zeros".'
            )
        return asked or ("zeros" if self.unreflected else "reflection")

    def frames(self, draws: Draws, sizes: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The input, then the output of each step: its matrices back to the input, and its sizes."""
        guide = self._unzoomed(sizes)
        matrices = scaling(sizes / guide)
        yield self._zoomed_frame(matrices, guide)
        for purpose, step in self.steps:
            own, guide = step._place(draws.fork(purpose), guide)
            matrices = matrices @ own
            yield self._zoomed_frame(matrices, guide)

    def resized(self, sizes: Floats, guide: Ints | None = None) -> Floats:
        sizes = self._unzoomed(sizes) if guide is None else guide.astype(float)
        for _, step in self.steps:
            sizes = step._resized(sizes)
        resized: Floats = self.zoomed(sizes)
        return resized

    def reach(self, sizes: Floats, guide: Ints | None = None) -> Floats:
        """The most output pixels that any draw makes of one input pixel, along each input axis."""
        led = self._unzoomed(sizes) if guide is None else guide.astype(float)
        reach, sizes, turned = led * self.zoom / sizes, led, False
        for _, step in self.steps:
            own = step._reach(sizes)
            if turned:
                own = np.maximum(own, step._reach(sizes[:, ::-1])).max(axis=1, keepdims=True)
            reach, sizes, turned = reach * own, step._resized(sizes), turned or step._turns
        return reach

    def working_sizes(self, sizes: Floats, shrink: Floats | float = 1.0, guide: Ints | None = None) -> Ints:
        """The sizes at which whole images are decoded and cached, if the output is then scaled by `shrink`.

        They follow from the declaration and never from a draw, so a cached batch equals an uncached one.
        """
        if self.mode != "bilinear":
            return sizes.astype(np.int64)
        turns = any(step._turns for _, step in self.steps)
        reach = self.reach(sizes, guide) * (np.max(shrink) if turns else shrink)
        if all(step._steady for _, step in self.steps):
            # The image is resized once and for all, and each epoch only takes a slice of it.
            return np.rint(sizes * reach).clip(1, sizes).astype(np.int64)
        # Each epoch resizes a crop, so reduce only by the powers of two that JPEG decodes to for nothing.
        divisors = 2 ** np.floor(-np.log2(reach.max(axis=1, keepdims=True))).clip(min=0)
        reduced: Ints = np.floor(sizes / divisors + 0.5).clip(min=1).astype(np.int64)
        return reduced

    @property
    def is_zoomed(self) -> bool:
        return self.zoom != (1, 1)

    def zoomed(self, sizes: Any) -> Any:
        return np.rint(sizes * self.zoom).clip(min=1) if self.is_zoomed else sizes

    def _unzoomed(self, sizes: Floats) -> Floats:
        return np.rint(sizes / self.zoom).clip(min=1) if self.is_zoomed else sizes

    def _zoomed_frame(self, matrices: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        zoomed = self.zoomed(sizes)
        return matrices @ scaling(sizes / zoomed) if self.is_zoomed else matrices, zoomed


def _agreed(name: str, values: set[str | None] | set[str]) -> str | None:
    if len(values) > 1:
        raise DataError(
            f"These transforms are applied in one resampling, so they need one `{name}`, but they ask for "
            f"{listing(sorted(map(str, values)))}. Give them the same."
        )
    return next(iter(values), None)
