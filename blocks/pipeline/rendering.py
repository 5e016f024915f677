"""Hands each transform of a split to the renderer that carries it out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Self, TypeAlias

import torch
from torch import Tensor

from blocks.api.encoder import Column, Encoder
from blocks.api.mix import BatchMix
from blocks.api.normalize import Affine, Normalize
from blocks.api.renderer import Backend, Layout, Part, Pending, Renderer
from blocks.api.transform import FIRST_BATCH_PURPOSE, Function, Step, Transform, runs_in, steps_of, unwrapped
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import ARRAY, CATEGORY, MULTI_CATEGORY
from blocks.core.types import Ints, Member, Run

_AnyRenderer: TypeAlias = Renderer[Any]


@dataclass(frozen=True)
class Rendering:
    """Everything that the transforms of one split do to a batch, in this order."""

    renderers: tuple[_AnyRenderer, ...]
    mixing: "Mixing | None"
    unrendered: tuple[Transform, ...]
    """What the loader runs on the finished batch."""

    @classmethod
    def of(cls, layout: Layout, *, training: bool) -> Self:
        last = [each for each in layout.batch_tfms if not unwrapped(each)._rendered]
        layout = replace(layout, batch_tfms=tuple(t for t in layout.batch_tfms if unwrapped(t)._rendered))
        renderers = tuple(kind(own, training=training) for kind, own in _share_out(layout).items())
        mixes = tuple(each for each in map(unwrapped, layout.batch_tfms) if isinstance(each, BatchMix))
        return cls(
            renderers,
            Mixing.of(mixes, layout) if mixes else None,
            tuple(unwrapped(each) for each in last if runs_in(each, training)),
        )

    @property
    def steps(self) -> dict[int, Sequence[Step]]:
        """What is done to each member, by its place in the batch."""
        return {slot: steps for each in self.renderers for slot, steps in each.steps.items()}


def _named_renderer(layout: Layout, block: int) -> type[_AnyRenderer] | None:
    options = layout.options[block]
    # Older files hold an image's options for every block.
    return options.renderer if options and options.renderer.kind == layout.specs[block][0].kind else None


def _share_out(layout: Layout) -> dict[type[_AnyRenderer], Layout]:
    """Each renderer with its own options and transforms."""
    named = [_named_renderer(layout, block) for block in range(len(layout.specs))]
    renderers = list(dict.fromkeys(filter(None, named)))
    if not renderers:
        return {ArrayRenderer: layout} if layout.item_tfms or layout.batch_tfms else {}

    def takes(renderer: type[_AnyRenderer], transform: Transform, takes_any: bool) -> bool:
        kind = unwrapped(transform)._renderer
        return takes_any if kind is None else kind in (renderer.kind, *renderer.also_takes)

    def share_of(renderer: type[_AnyRenderer], stage: str) -> tuple[Transform, ...]:
        """A transform that fits any kind goes to the one kind of input that has no list of its own."""
        transforms: tuple[Transform, ...] = getattr(layout, stage)
        inputs = zip(named[: layout.n_inp], layout.options, strict=False)
        users = list(dict.fromkeys(kind for kind, own in inputs if kind and getattr(own, stage) is None))
        for each in map(unwrapped, transforms):
            if len(users) > 1 and each._renderer is None and not isinstance(each, BatchMix):
                raise DataError(
                    f"{each._name} in `{stage}` could be meant for the {users[0].kind} or the {users[1].kind} "
                    f"input. Give it to the block that it is for, as that block's own `{stage}=`."
                )
        return tuple(
            each for each in transforms if takes(renderer, each, renderer is (users or renderers)[0])
        )

    for transform in (*layout.item_tfms, *layout.batch_tfms):
        if not any(takes(each, transform, True) for each in renderers):
            raise unwrapped(transform)._no_renderer()
    for renderer, own in zip(named, layout.options, strict=True):
        for transform in (*(own.item_tfms or ()), *(own.batch_tfms or ())) if own else ():
            if renderer and not takes(renderer, transform, True):
                raise DataError(
                    f"{unwrapped(transform)._name} does not work on {renderer.kind} blocks. Leave it out of "
                    "that block's own list."
                )
    return {
        renderer: replace(
            layout,
            options=[
                own if kind is renderer else None for kind, own in zip(named, layout.options, strict=True)
            ],
            item_tfms=share_of(renderer, "item_tfms"),
            batch_tfms=share_of(renderer, "batch_tfms"),
        )
        for renderer in renderers
    }


class ArrayRenderer(Renderer[Pending]):
    """Where no block names a renderer, batch transforms work on a first input that is an array."""

    kind = ARRAY
    blocks = frozenset()

    def __init__(self, layout: Layout, *, training: bool) -> None:
        spec, declared = layout.specs[0][0], list(map(unwrapped, layout.batch_tfms))
        unusable = (each for each in declared if each._renderer or spec.kind != ARRAY)
        for transform in (*map(unwrapped, layout.item_tfms), *unusable):
            raise transform._no_renderer()
        if not isinstance(declared[0], Function) and "float" not in (spec.dtype or "float"):
            raise DataError(
                f"{declared[0]._name} needs floats, but the input is {spec}. For pixels from 0 to 255 use "
                "ImageBlock(size=...), which scales them to 0..1; else use ArrayBlock(dtype=torch.float32)."
            )
        floats = replace(spec, dtype="float32")
        self.steps = {0: steps_of(layout.batch_tfms, floats, training, FIRST_BATCH_PURPOSE)}

    def stage(
        self, columns: Sequence[Column], rows: Ints, draws: Draws, backend: Backend, run: Run
    ) -> Sequence[Pending]:
        return ()

    def finish(self, pending: Sequence[Pending], members: list[Member], draws: Draws) -> None:
        for is_function, steps in groupby(self.steps[0], lambda step: isinstance(step.transform, Function)):
            if not is_function:
                members[0] = _fused(members[0], list(steps), draws)
                continue
            for step in steps:
                members[0] = step.transform.on_batch(members[0], draws.fork(step.purpose))


def _fused(batch: Tensor, steps: Sequence[Step], draws: Draws) -> Tensor:
    """The steps between two functions, in the order that images have: geometry, then normalising."""
    if stand_ins := [step for step in steps if step.transform._renderer]:
        batch = stand_ins[0].transform._on_array(batch, stand_ins, draws)
    affine: Affine | None = None
    for step in steps:
        if isinstance(step.transform, Normalize):
            step.transform._require_fitting(batch.shape)
            affine = step.transform._after(affine)
    return affine.apply(batch) if affine else batch


@dataclass(frozen=True)
class Mixing:
    """Mixes the samples of a finished training batch with each other."""

    mixes: tuple[BatchMix, ...]
    inputs: tuple[Part, ...]
    targets: tuple[Part, ...]

    @classmethod
    def of(cls, mixes: tuple[BatchMix, ...], layout: Layout) -> Self:
        inputs = tuple(part for part in layout.parts if part.block < layout.n_inp)
        targets = tuple(part for part in layout.parts if part.block >= layout.n_inp)

        def is_picture(part: Part) -> bool:
            return part.spec.shape is None or len(part.spec.shape) == 3

        def can_blend(part: Part) -> bool:
            if part.spec.kind != ARRAY:
                return _named_renderer(layout, part.block) is not None
            # A function may have made floats of the first input. Padding would be blended with values.
            has_floats = part.slot == 0 or "float" in (part.spec.dtype or "float")
            return has_floats and (is_picture(part) or None not in (part.spec.shape or ()))

        unfit = [
            *(part for part in inputs if not can_blend(part)),
            *(part for part in targets if part.spec.kind not in (CATEGORY, MULTI_CATEGORY)),
        ]
        if unfit or not targets:
            found = f"a member is {unfit[0].spec}" if unfit else "there is no target"
            raise DataError(f"BatchMix mixes images and their classes, but {found}. Leave it out.")
        for part in inputs:
            if not is_picture(part) and any(mix.cutmix for mix in mixes):
                raise DataError(
                    f"BatchMix's CutMix pastes a rectangle into [B, C, H, W], but a member is {part.spec}. Pass "
                    "BatchMix(cutmix=0), which only blends."
                )
        return cls(mixes, inputs, targets)

    def apply(self, members: list[Member], encoders: Sequence[Encoder], draws: Draws) -> None:
        """Replace the inputs and targets among `members`. A class becomes a row of weights first."""
        for part in self.targets:
            if part.spec.kind == CATEGORY:
                labels = members[part.slot]
                classes = torch.arange(encoders[part.block].outputs or 0, device=labels.device)
                members[part.slot] = (labels[:, None] == classes).float()
        for purpose, mix in enumerate(self.mixes):
            images = [members[part.slot] for part in self.inputs]
            targets = [members[part.slot] for part in self.targets]
            mixed = mix._mix(images, targets, draws.fork(purpose))
            for part, member in zip((*self.inputs, *self.targets), mixed, strict=True):
                members[part.slot] = member
