"""Sorts one image's transforms into the few stages that carry them out."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from typing import Self, TypeVar, cast

import numpy as np

from blocks.api.normalize import Normalize
from blocks.api.transform import Function, Step
from blocks.core.draws import Draws
from blocks.core.errors import DataError, listing
from blocks.core.types import Floats, Ints
from blocks.kinds.vision.imaging.kernels import Fill
from blocks.kinds.vision.transforms.base import Geometric
from blocks.kinds.vision.transforms.colour import RandomErasing, Tone, Toning
from blocks.kinds.vision.transforms.fast import class_name
from blocks.kinds.vision.transforms.from_torchvision import Torchvision
from blocks.kinds.vision.transforms.functions import LibraryFunction, is_lazy
from blocks.kinds.vision.transforms.matrices import scaling
from blocks.kinds.vision.transforms.mosaic import Mosaic

Kept = TypeVar("Kept")

# Only large photos are reduced before a bicubic resize: in super-resolution, the very filter is what is learnt.
_EXACT_BICUBIC_SIDE = 1024


@dataclass(frozen=True)
class Chain:
    """Geometric transforms that are one resampling. Each step comes with the number of its stream of draws.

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

    @property
    def crops(self) -> bool:
        return any(step._crops for _, step in self.steps)

    @property
    def settles(self) -> bool:
        return any(step._settles for _, step in self.steps)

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

    @cached_property
    def fill(self) -> Fill:
        """What "zeros" pads the image with, from 0 to 255."""
        return _agreed("fill", {step._fill for _, step in self.steps if step._pads} - {0}) or 0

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
        return self.zoomed(sizes)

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
        if self.mode == "nearest":
            return sizes.astype(np.int64)
        turns = any(step._turns for _, step in self.steps)
        reach = self.reach(sizes, guide) * (np.max(shrink) if turns else shrink)
        if self.mode == "bicubic":
            # Decoding reduces by a softer filter, which hardly shows if this one halves the picture again.
            reach = np.maximum(reach * 2, _EXACT_BICUBIC_SIDE / sizes)
        elif all(step._steady for _, step in self.steps):
            # The image is resized once and for all, and each epoch only takes a slice of it.
            return np.rint(sizes * reach).clip(1, sizes).astype(np.int64)
        # Each epoch resizes a crop, so reduce only by the powers of two that JPEG decodes to for nothing.
        divisors = 2 ** np.floor(-np.log2(reach.max(axis=1, keepdims=True))).clip(min=0)
        reduced: Ints = np.floor(sizes / divisors + 0.5).clip(min=1).astype(np.int64)
        return reduced

    @property
    def is_zoomed(self) -> bool:
        return self.zoom != (1, 1)

    def zoomed(self, sizes: Floats) -> Floats:
        return np.rint(sizes * self.zoom).clip(min=1) if self.is_zoomed else sizes

    def _unzoomed(self, sizes: Floats) -> Floats:
        return np.rint(sizes / self.zoom).clip(min=1) if self.is_zoomed else sizes

    def _zoomed_frame(self, matrices: Floats, sizes: Floats) -> tuple[Floats, Floats]:
        zoomed = self.zoomed(sizes)
        return matrices @ scaling(sizes / zoomed) if self.is_zoomed else matrices, zoomed


def _agreed(name: str, values: set[Kept]) -> Kept | None:
    if len(values) > 1:
        raise DataError(
            f"These transforms are applied in one resampling, so they need one `{name}`, but they ask for "
            f"{listing(sorted(map(str, values)))}. Give them the same."
        )
    return next(iter(values), None)


@dataclass(frozen=True)
class Pass:
    """The batch transforms up to a function: one resampling, then tone, then erasing, then the function.

    That order holds however they were listed, as in fastai.
    """

    geometry: Chain
    tonings: tuple[Step, ...]
    erasings: tuple[Step, ...]
    call: Step | None

    @property
    def normalizers(self) -> list[Normalize]:
        return [step.transform for step in self.tonings if isinstance(step.transform, Normalize)]

    def tone(self, draws: Draws) -> Tone:
        tone = Tone()
        for step in self.tonings:
            if isinstance(step.transform, Normalize):
                tone = replace(tone, standard=step.transform._after(tone.standard))
            else:
                tone = step.transform._adjust(tone, draws.fork(step.purpose))
        return tone


@dataclass(frozen=True)
class Route:
    """The way from a decoded image to its batch."""

    item_steps: tuple[Step, ...]
    batch_steps: tuple[Step, ...]
    early: tuple[Chain | Step, ...]
    """Item geometry that cannot be folded into `last`, and item functions."""
    last: Chain
    """The crop and resize that make the canvas. It includes the first pass's geometry if that is aligned."""
    warp: Chain | None
    """The first pass's geometry otherwise."""
    passes: tuple[Pass, ...]

    @classmethod
    def of(cls, item_steps: Sequence[Step], batch_steps: Sequence[Step], unreflected: str | None) -> Self:
        # Kernels are faster on a worker's bytes than on the batch's floats, and give the same.
        leading = list(takewhile(_is_fast, batch_steps))
        while leading and isinstance(leading[-1].transform, Geometric):
            leading.pop()
        first, *later = _passes(batch_steps[len(leading) :], unreflected)
        singly = [*item_steps, *leading]
        if not (first.geometry.steps or first.tonings):
            singly, first = _with_last_steps_in_tone(singly, first)
        none = Chain(unreflected=unreflected)
        stages: list[Chain | Step] = [none]
        for step in singly:
            if unreflected and isinstance(step.transform, LibraryFunction) and step.transform.reflects:
                raise DataError(
                    f"The `border_mode` in {step.transform._name} would {unreflected}. Use cv2.BORDER_CONSTANT."
                )
            if isinstance(step.transform, Function | Mosaic):
                stages += [step, none]
            else:
                _extend(stages, Chain(((step.purpose, step.transform),), unreflected))
        folded = first.geometry
        if folded.aligned:
            _extend(stages, folded)
        *early, last = stages
        assert isinstance(last, Chain)
        for chain in (*stages, first.geometry, *(each.geometry for each in later)):
            if isinstance(chain, Chain):
                # Reading them refuses modes that conflict, while the user is still declaring.
                _ = chain.mode, chain.pad_mode, chain.fill
        return cls(
            tuple(item_steps),
            tuple(batch_steps),
            tuple(stage for stage in early if stage != none),
            last,
            None if folded.aligned else folded,
            (replace(first, geometry=none), *later),
        )

    def require_one_normalization(self) -> None:
        """One inside another library's recipe is easily overlooked. One that is measured does no harm."""
        known = [(step.transform, step.transform._statistics) for step in self.steps]
        centring = [each for each, own in known if own and own.mean is not None and np.any(own.mean)]
        if len(centring) > 1 and isinstance(centring[0], LibraryFunction):
            raise DataError(
                f"{centring[0].library} {centring[0]._name} in item_tfms already normalises the images, so the "
                f"{centring[1]._name} after it would do it twice. Keep one of them."
            )

    def without(self, purposes: Collection[int]) -> Self:
        """With no steps of those purposes. The geometry keeps its stages, and so its rounding."""

        def kept(stages: Sequence[Kept]) -> tuple[Kept, ...]:
            return tuple(each for each in stages if not (isinstance(each, Step) and each.purpose in purposes))

        passes = (
            Pass(each.geometry, kept(each.tonings), kept(each.erasings), next(iter(kept([each.call])), None))
            for each in self.passes
        )
        return replace(
            self,
            item_steps=kept(self.item_steps),
            batch_steps=kept(self.batch_steps),
            early=kept(self.early),
            passes=tuple(passes),
        )

    def zoomed(self, zoom: tuple[float, float]) -> Self:
        """Giving images that are `zoom` times as large at every stage."""
        return replace(
            self,
            early=tuple(replace(each, zoom=zoom) if isinstance(each, Chain) else each for each in self.early),
            last=replace(self.last, zoom=zoom),
            warp=self.warp and replace(self.warp, zoom=zoom),
            passes=tuple(replace(each, geometry=replace(each.geometry, zoom=zoom)) for each in self.passes),
        )

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.item_steps, *self.batch_steps)

    @property
    def holds_whole_images(self) -> bool:
        """Whether a function runs before the size is fixed, so that its results may be huge."""
        steps = (stage for stage in self.early if isinstance(stage, Step))
        return any(step.after.size is None and not is_lazy(step.transform) for step in steps)


def _is_fast(step: Step) -> bool:
    """Whether it is one of torchvision's that runs as matrices or kernels."""
    return isinstance(step.declared, Torchvision) and (
        isinstance(step.transform, Geometric) or is_lazy(step.transform)
    )


def _with_last_steps_in_tone(steps: list[Step], first: Pass) -> tuple[list[Step], Pass]:
    """torchvision's `ToTensor` and `Normalize` at the end of a list are the table that fills the batch anyway."""
    while steps and isinstance(last := steps[-1].transform, Torchvision):
        if class_name(last.function) == "Normalize":
            twin = replace(steps[-1], transform=cast(Normalize, last._statistics))
            first = replace(first, tonings=(twin, *first.tonings))
        elif not last.makes_floats:
            break
        steps = steps[:-1]
    return steps, first


def _extend(stages: list[Chain | Step], more: Chain) -> None:
    current = stages[-1]
    assert isinstance(current, Chain)
    # A crop of a padded image may lie in the padding, which then has to exist.
    is_padded = current.pads and more.crops
    if is_padded or (current.settles and more.crops) or (current.crops and more.settles):
        stages.append(more)
    else:
        stages[-1] = replace(current, steps=current.steps + more.steps)


def _passes(steps: Sequence[Step], unreflected: str | None) -> Iterator[Pass]:
    def gathered(group: list[Step], call: Step | None) -> Pass:
        def of(*kinds: type) -> tuple[Step, ...]:
            return tuple(step for step in group if isinstance(step.transform, kinds))

        geometry = Chain(tuple((step.purpose, step.transform) for step in of(Geometric)), unreflected)
        return Pass(geometry, of(Toning, Normalize), of(RandomErasing), call)

    group: list[Step] = []
    for step in steps:
        if isinstance(step.transform, Function):
            yield gathered(group, step)
            group = []
        else:
            group.append(step)
    yield gathered(group, None)
