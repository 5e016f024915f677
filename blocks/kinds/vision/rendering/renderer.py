"""The renderer of images: from the specs of a declaration to its groups. This is where the size rule is derived."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice, takewhile
from typing import Literal, Self, cast

import numpy as np
import torch

from blocks.api.encoder import Column, Encoder, Placement, RowError
from blocks.api.renderer import Backend, Layout, Part, Renderer, RenderOptions
from blocks.api.transform import (
    FIRST_BATCH_PURPOSE,
    FIRST_ITEM_PURPOSE,
    Function,
    Step,
    Transform,
    ValidOnly,
    runs_in,
    steps_of,
    unwrapped,
)
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import DENSE, IMAGE, MASK, MOVES_WITH_IMAGE, Spec
from blocks.core.tags import saved_as
from blocks.core.types import Ints, Member, Run, Size, run_in_turn
from blocks.kinds.vision.like import Preprocessing
from blocks.kinds.vision.pictures import are_same_images, decoding_once
from blocks.kinds.vision.rendering.group import ImageGroup, out_of_register, pixels_of
from blocks.kinds.vision.rendering.painting import PendingImages
from blocks.kinds.vision.rendering.route import Route
from blocks.kinds.vision.rendering.trials import effect_of, require_targets_follow, require_unit_scale
from blocks.kinds.vision.transforms import from_albumentations  # noqa: F401  It registers its reader.
from blocks.kinds.vision.transforms.base import Geometric
from blocks.kinds.vision.transforms.coordinates import Trace
from blocks.kinds.vision.transforms.crops import CropPad, RandomCrop, Resize
from blocks.kinds.vision.transforms.fast import Rescale
from blocks.kinds.vision.transforms.from_torchvision import NORMALIZING
from blocks.kinds.vision.transforms.functions import LibraryFunction, parts_of
from blocks.kinds.vision.transforms.geometry import GeometricTransform, Stretch
from blocks.kinds.vision.transforms.matrices import same_shape
from blocks.kinds.vision.transforms.mosaic import TILES

# Where looking at a row means loading it, only this many are looked at.
_MOST_LOADED = 32
# Further than any list is long, so that a stream of draws which is moved by it meets no other.
_APART = 500_000
_NOT_FRAMING = ("size", "mode", "resamples", "pad_mode", "fill")


@saved_as("image framing")
@dataclass(frozen=True)
class ImageOptions(RenderOptions):
    size: Size | None = None
    independent: bool = False
    role: Literal["input", "target", "same"] | None = None
    """A target that is an input image again is "same". Files from before there were roles have `None`: each
    image then takes all the transforms for itself, and a mask is padded like its image."""
    like: Preprocessing | None = None

    @property
    def model_size(self) -> Size | None:
        return self.like.size if self.like else None

    @property
    def renderer(self) -> "type[ImageRenderer]":
        return ImageRenderer


class ImageRenderer(Renderer[PendingImages]):
    """Images, and the masks, boxes and points that move with them."""

    kind = IMAGE

    def __init__(self, layout: Layout, *, training: bool) -> None:
        self._layout = layout
        self._options = {
            block: own for block, own in enumerate(layout.options) if isinstance(own, ImageOptions)
        }
        self._groups = [
            replace(group, followers=tuple(part for part in group.followers if part.block < layout.present))
            for group in _image_groups(layout, self._options, training)
            if group.views[0].block < layout.present
        ]
        self.blocks = frozenset(
            part.block for group in self._groups for part in (*group.views, *group.followers)
        )
        self.steps = {view.slot: group.route.steps for group in self._groups for view in group.views}
        for group in self._groups:
            group.require_mosaic_fits(layout.parts)
        self.partners = (TILES - 1) * any(group.mosaics for group in self._groups)
        self._partners: Ints | None = None

    def joined_by(self, partners: Ints) -> Self:
        joined = copy(self)
        joined._partners = partners
        return joined

    def stage(
        self, columns: Sequence[Column], rows: Ints, draws: Draws, backend: Backend, run: Run
    ) -> list[PendingImages]:
        has_repeats = len(np.unique(rows)) < len(rows)
        if len(self._groups) > 1 or has_repeats:
            columns = decoding_once(columns, self._common_sizes, has_repeats=has_repeats)
        painted: dict[int, list[PendingImages]] = {}
        for group in self._groups:
            led = painted[group.leader.block][0].sizes if group.leader else None
            painted[group.views[0].block] = group.stage(
                columns, rows, draws, backend, run, led, self._partners
            )
        return [view for views in painted.values() for view in views]

    def _common_sizes(self, blocks: list[int], sizes: Ints) -> Ints | None:
        """What blocks with lists of their own decode their one file at: the most that any of them needs."""
        if len(blocks) == 1 or all(
            (self._options[block].item_tfms, self._options[block].batch_tfms) == (None, None)
            for block in blocks
        ):
            return None
        groups = [group for group in self._groups if group.views[0].block in blocks]
        common: Ints = np.max([group.reading_sizes(sizes) for group in groups], axis=0)
        return common

    def finish(self, pending: Sequence[PendingImages], members: list[Member], draws: Draws) -> None:
        views = iter(pending)
        for group in self._groups:
            for slot, member in group.members(
                group.finish(list(islice(views, len(group.views))), draws)
            ).items():
                members[slot] = member

    def fitted(self, columns: Sequence[Column]) -> dict[int, ImageOptions]:
        """A target that is an input image again gets the role "same"."""
        inputs = [columns[block] for block, own in self._options.items() if own.role == "input"]
        return {
            block: replace(own, role="same")
            for block, own in self._options.items()
            if own.role == "target" and any(are_same_images(each, columns[block]) for each in inputs)
        }

    def check(self, encoders: Sequence[Encoder], columns: Sequence[Column], rows: Ints) -> None:
        for group in self._groups:
            require_targets_follow(group, encoders)
            group.route.require_one_normalization()
            block = group.views[0].block
            require_unit_scale(group, encoders[block], has_like=self._options[block].like is not None)
            group.require_vectors_follow(columns)
        for group in self._groups:
            _require_register(group, columns, rows)

    def placement(self, columns: Sequence[Column], rows: Ints, draws: Draws, run: Run) -> Placement | None:
        inputs = [group for group in self._groups if group.views[0].block < self._layout.n_inp]
        if not inputs:
            return None
        # Another library's crop may depend on the targets.
        is_guided = any(isinstance(step.transform, LibraryFunction) for step in inputs[-1].route.steps)
        group = replace(inputs[-1], followers=inputs[-1].followers if is_guided else (), traced=True)
        batch = group.finish(group.stage(columns, rows, draws, Backend(), run), draws)[0]
        return cast(Trace, batch.coordinates[-1]).placement(batch.size)

    def item_stages(self, look: Function) -> Iterator[tuple[str, Layout]]:
        layout, end = self._layout, Resize(8, "squish")
        # A target image gets only some of the transforms, and may not take the others.
        has_target = any(group.is_target for group in self._groups)
        shown = [block for block in self._options if not has_target or block < layout.n_inp]

        def framing(block: int, own: ImageOptions) -> list[Transform]:
            if own.like is None or _fixes_size(layout.lists_of(block)[0], layout.specs[block][0]):
                return []
            return own.like.framing(whole=any(part.spec.kind in MOVES_WITH_IMAGE for part in layout.parts))

        def watching(blocks: Sequence[int], transforms: Sequence[Transform], *, sized: bool = True) -> Layout:
            # With no roles, the last resize is not held against a block's size.
            options = {
                block: replace(
                    own,
                    size=own.size if sized and not own.model_size else None,
                    role=None,
                    like=None,
                    batch_tfms=(),
                    item_tfms=(*framing(block, own) * sized, *transforms, look, end)
                    if block in blocks
                    else (end,),
                )
                for block, own in self._options.items()
            }
            return replace(layout, options=list(map(options.get, range(len(layout.specs)))), item_tfms=())

        yield "decode", watching(shown, (), sized=False)
        if any(own.size for own in self._options.values()):
            yield "size", watching(shown, ())
        lists = [("", [block for block in shown if self._options[block].item_tfms is None], layout.item_tfms)]
        lists += [
            (f" of blocks[{block}]", [block], own.item_tfms or ()) for block, own in self._options.items()
        ]
        for whose, blocks, transforms in lists:
            for count, transform in enumerate(transforms, 1):
                yield unwrapped(transform)._name + whose, watching(blocks, transforms[:count])


def _require_register(group: ImageGroup, columns: Sequence[Column], rows: Ints) -> None:
    """Loads one row whose images differ in size, if a function gets them so.

    Only all rows together tell whether two inputs are one picture: unrelated photos may share a shape by chance.
    """
    if group.leader is None or not any(isinstance(stage, Step) for stage in group.route.early):
        return
    pair = pixels_of(columns, group.leader), pixels_of(columns, group.views[0])
    if any(column.sizes is None for column in pair):
        rows = rows[:: -(-len(rows) // _MOST_LOADED) or 1]
    # Whoever loads a bad row reports it, or skips it.
    with suppress(RowError), torch.device("cpu"):
        first, second = (column.open(rows, run_in_turn).sizes for column in pair)
        row = rows[(first != second).any(axis=1)][:1]
        if len(row) and (group.is_target or same_shape(first, second).all()):
            draws = Draws.for_rows(0, 0, np.zeros(1, int))
            replace(group, is_target=True).stage(columns, row, draws, Backend(), run_in_turn)


def _views_and_followers(parts: Sequence[Part]) -> list[tuple[list[Part], list[Part]]]:
    """The views of each image block, and the members after it that move with it."""
    groups: dict[int, tuple[list[Part], list[Part]]] = {}
    for part in parts:
        if part.spec.kind == IMAGE:
            groups.setdefault(part.block, ([], []))[0].append(part)
        elif part.spec.kind in MOVES_WITH_IMAGE:
            groups[max(groups)][1].append(part)
    return list(groups.values())


def _image_groups(
    layout: Layout, options: Mapping[int, ImageOptions], training: bool
) -> Iterator[ImageGroup]:
    sharing = (own for own in options.values() if not own.independent and own.item_tfms is None)
    several_sizes = len({own.size for own in sharing}) > 1
    # Where no input is an image, the transforms can only be meant for the target.
    has_input = any(own.role == "input" for own in options.values())
    first_input: ImageGroup | None = None
    leader: tuple[ImageGroup, _Router] | None = None
    for views, followers in _views_and_followers(layout.parts):
        block, spec = views[0].block, views[0].spec
        own = options[block]
        if followers and len(views) > 1:
            raise DataError(
                f"ImageBlock(views={len(views)}) draws each view apart, but its {followers[0].spec.kind} can "
                "follow only one. Use views=1."
            )
        keeps_values = has_input and own.role == "target"
        if keeps_values and own.like:
            raise DataError(
                f"`like` prepares a model's input, but blocks[{block}] is a target. Give it a `size`, or raise `n_inp`."
            )
        if first_input and keeps_values and own.batch_tfms is None:
            # The transforms were declared for the input, and may not even take the target's channels.
            spec = first_input.views[0].spec
        router = _Router(
            spec,
            own,
            *layout.lists_of(block),
            training,
            # Images that share their draws must also share how they are resized and padded.
            [
                part
                for part in (followers if own.independent else layout.parts)
                if part.spec.kind in MOVES_WITH_IMAGE
            ],
            tuple(int(part.spec.pad or 0) for part in followers if part.spec.kind == MASK and own.role),
            holds_size=several_sizes and not own.independent and own.item_tfms is None,
        )
        listed = tuple(map(unwrapped, (*(own.item_tfms or ()), *(own.batch_tfms or ()))))
        is_target = has_input and own.role in ("target", "same")
        route, led_by, is_apart = _following(router, None if own.independent else leader, is_target)
        if keeps_values:
            idle = (step for step in route.steps if step.declared not in listed and not _moves(step, spec))
            route = route.without({step.purpose for step in idle})
        group = ImageGroup(
            tuple(views),
            tuple(followers),
            route,
            block + 1 if own.independent or is_apart else 0,
            leader=led_by,
            is_target=is_target,
            keeps_values=keeps_values,
            own=listed,
            is_astray=is_apart and keeps_values,
        )
        if own.role == "input":
            first_input = first_input or group
        if own.role and not group.stream:
            leader = leader or (group, router)
        yield group


@dataclass(frozen=True)
class _Router:
    """All that decides the route of one block."""

    spec: Spec
    options: ImageOptions
    item_tfms: tuple[Transform, ...]
    batch_tfms: tuple[Transform, ...]
    training: bool
    companions: Sequence[Part]
    mask_pads: tuple[int, ...]
    holds_size: bool
    """Whether the images come out at the block's size, whatever size the transforms state."""
    purposes: Sequence[tuple[int, int]] = ()
    """The streams of draws that give way to those of another block's steps."""

    def route(self) -> Route:
        size, role, unreflected = self.options.size, self.options.role, None
        padded = {part.spec.kind for part in self.companions if part.spec.pad is not None}
        if any(part.spec.kind not in (MASK, DENSE) for part in self.companions):
            unreflected = "show mirrored objects that have no box or point"
        elif DENSE in padded:
            unreflected = "mirror vectors, or put values where a map is to hold its `invalid`"
        elif role and padded:
            unreflected = "put classes where the mask is to hold its `ignore_index`"
        own = self._sizing()
        route = Route.of(*self.steps(own), unreflected)
        if (route.item_steps[-1].after if route.item_steps else self.spec).size is None:
            raise self._no_size(route)
        if size is None or role is None:
            return route
        if not self.holds_size:
            # In validation a random crop stands in as a Resize, which the user never wrote.
            if self.training and not self.options.model_size:
                _require_size_counts(route, size)
        elif _size_after(route) != size:
            for step in route.item_steps:
                if isinstance(step.transform, RandomCrop | CropPad):
                    raise DataError(
                        f"{step.transform._name} would show different parts of images of different sizes. For patches, "
                        "leave `size` out of the first block: the crop then counts in its pixels, and the other "
                        "block's `size` is that of its own patch."
                    )
            route = Route.of(*self.steps(own, [Stretch(size)]), unreflected)
        return route

    def _sizing(self) -> list[Transform]:
        """What the block's `size` or `like` stands for, before the item transforms."""
        size, like = self.options.size, self.options.like
        if like is None or like.size is None:
            return [Resize(size, "squish" if self.companions else "crop")] if size else []
        if self.training and _fixes_size(self.item_tfms, self.spec):
            return []
        return like.framing(whole=bool(self.companions))

    def steps(
        self, first: Sequence[Transform] = (), last: Sequence[Transform] = ()
    ) -> tuple[list[Step], list[Step]]:
        """The item and the batch steps, with `first` before them and `last` after."""
        spec, listed = replace(self.spec, dtype=None), self.item_tfms
        if self.options.model_size and not self.training:
            listed = tuple(each for each in listed if not runs_in(each, training=True))
        items = steps_of([*first, *listed], spec, self.training, FIRST_ITEM_PURPOSE - len(first))
        stacked = replace(items[-1].after if items else spec, dtype="float32")
        batches = steps_of([*self.batch_tfms, *last], stacked, self.training, FIRST_BATCH_PURPOSE)
        if self.options.like:
            batches = self._normalized(batches, stacked, self.options.like.normalize)
        return list(map(self._adapted, items)), list(map(self._adapted, batches))

    def _normalized(self, steps: list[Step], stacked: Spec, normalize: Transform) -> list[Step]:
        """With the model's statistics after all the steps, but before erasing, whose noise is on their scale."""
        for each in map(unwrapped, (*self.item_tfms, *self.batch_tfms)):
            if any(
                part._name in NORMALIZING
                for part in (parts_of(each) if isinstance(each, Function) else [each])
            ):
                raise DataError(
                    f"`like` already normalises with the model's own statistics, so {each._name} would do it twice. "
                    "Leave it out, or move it to the own list of the block that it is meant for."
                )
        before = list(takewhile(lambda step: step.transform._name != "RandomErasing", steps))
        own = steps_of(
            [normalize], before[-1].after if before else stacked, self.training, FIRST_BATCH_PURPOSE - 1
        )
        return [*before, *own, *steps[len(before) :]]

    def listed_moves(self) -> list[Step]:
        return [step for steps in self.steps() for step in steps if _moves(step, self.spec)]

    def _adapted(self, step: Step) -> Step:
        if isinstance(step.transform, LibraryFunction):
            step = replace(step, transform=step.transform.padding_masks_with(self.mask_pads))
        if not self.purposes:
            return step
        purposes = {theirs: theirs + _APART for _, theirs in self.purposes} | dict(self.purposes)
        return replace(step, purpose=purposes.get(step.purpose, step.purpose))

    def _no_size(self, route: Route) -> DataError:
        cause = ""
        if loosening := [step for step in route.item_steps if step.before.size and not step.after.size]:
            cause = (
                f" {loosening[-1].transform._name} makes them vary again, so it must come before the resize."
            )
        elif self.options.like:
            cause = " The model of `like` takes images of any shape, and so gives only its statistics."
        elif not self.training:
            cause = " What fixes them in training does not run in validation."
        elif any(isinstance(each, ValidOnly) for each in self.item_tfms):
            cause = " What is in ValidOnly does not run in training."
        elif functions := [
            step.transform._name for step in route.item_steps if isinstance(step.transform, Function)
        ]:
            cause = f" {functions[-1]} is not known to give one size for every image."
        elif any(step.after.size for step in route.batch_steps):
            cause = (
                " A size in batch_tfms comes too late, because those run on images that are already stacked."
            )
        return DataError(
            f"Nothing fixes the height and width of the images, and a batch needs one size.{cause} Either:\n"
            "  ImageBlock(size=224)       or size=224 in a factory such as from_folder\n"
            "  item_tfms=Resize(224)      or RandomResizedCrop(224), or a (height, width)"
        )


def _following(
    router: _Router, leader: tuple[ImageGroup, _Router] | None, is_target: bool
) -> tuple[Route, Part | None, bool]:
    """A block's route; the image whose region it shows; and whether its lists make it draw apart from that."""
    if leader is None:
        return router.route(), None, False
    group, leading = leader
    own, led_by = router.options, group.views[0]
    follows = is_target or (own.like == leading.options.like and _is_alike(own.size, leading.options.size))
    if (router.item_tfms, router.batch_tfms) != (leading.item_tfms, leading.batch_tfms):
        ours, theirs = router.listed_moves(), leading.listed_moves()
        is_equal = list(map(_identity, ours)) == list(map(_identity, theirs))
        if not is_equal:
            route = router.route()
            ours, theirs = _framing(route, router.spec), _framing(group.route, leading.spec)
            if list(map(_unscaled, ours)) != list(map(_unscaled, theirs)):
                return route, None, True
        router = replace(router, purposes=[(a.purpose, b.purpose) for a, b in zip(ours, theirs, strict=True)])
        if not is_equal:
            return router.route(), led_by if follows else None, False
    if not follows:
        return router.route(), None, False
    route = replace(router, options=leading.options).route()
    size = own.size or _size_after(replace(router, spec=led_by.spec).route())
    return _at_size(route, size, group.route), led_by, False


def _fixes_size(item_tfms: Sequence[Transform], spec: Spec) -> bool:
    """Whether they bring training images to one size by themselves."""
    steps = steps_of(item_tfms, replace(spec, dtype=None), True, FIRST_ITEM_PURPOSE)
    return bool(steps and steps[-1].after.size)


def _moves(step: Step, spec: Spec) -> bool:
    if isinstance(step.transform, Function):
        return effect_of(step, spec.channels).moves
    return isinstance(step.transform, Geometric)


def _identity(step: Step) -> object:
    """Equal for two steps that were declared alike. Other libraries' transforms have no `==`."""
    form = step.transform
    if not isinstance(form, Function):
        return form
    return form.stage, repr(form.function) if isinstance(form, LibraryFunction) else form.function


def _framing(route: Route, spec: Spec) -> list[Step]:
    """The steps that decide which region shows."""

    def shows_all(step: Step) -> bool:
        if not isinstance(step.transform, Resize):
            return isinstance(step.transform, Stretch | Rescale)
        return step.transform.method == "squish" or _aspect(step.before) == _aspect(step.after)

    return [step for step in route.steps if _moves(step, spec) and not shows_all(step)]


def _unscaled(step: Step) -> object:
    """Equal for two steps that show the same region under the same draws, at whatever scale."""
    form = step.transform
    if isinstance(form, Function | RandomCrop | CropPad | GeometricTransform):
        # These may count in pixels.
        return _identity(step), step.before.size
    arguments = {name: value for name, value in vars(form).items() if name not in _NOT_FRAMING}
    return type(form), arguments, _aspect(step.before), _aspect(step.after)


def _aspect(spec: Spec) -> Fraction | None:
    return None if spec.size is None else Fraction(*spec.size)


def _is_alike(size: Size | None, leader: Size | None) -> bool:
    """Whether the blocks of two inputs allow that they are one picture at two scales."""
    return size == leader if size is None or leader is None else bool(same_shape(size, leader))


def _size_after(route: Route) -> Size:
    return next(step.after.size for step in reversed(route.steps) if step.after.size)


def _require_size_counts(route: Route, size: Size) -> None:
    """A crop or a smaller size in `batch_tfms` builds on a block's size. Any other would undo it."""
    resizes = [step for step in route.item_steps[1:] if step.transform._name == "Resize"]
    undoing = [
        step for step in resizes if step.after.size != size and route.item_steps[-1].after.size != size
    ]
    if max(_size_after(route)) > max(size):
        grown = (
            step for step in route.steps[1:] if max(step.after.size or size) > max(step.before.size or size)
        )
        undoing += [step for step in grown if step.transform._name != "Pad"]
    for step in undoing:
        name = "the `size` in batch_tfms" if isinstance(step.transform, Stretch) else step.transform._name
        raise DataError(
            f"The images have size={size}, but {name} then makes them {step.after.size}. Give "
            f"one size, or leave `size` out and write both steps: item_tfms=[Resize({size}), ...]."
        )


def _at_size(route: Route, size: Size, leader: Route) -> Route:
    """`route`, which is at the scale of `leader`, giving images of `size`."""
    height, width = _size_after(leader)
    if size == (height, width):
        return route
    for step in route.steps:
        if isinstance(step.transform, Function) and step.before.size != step.after.size:
            raise out_of_register(step, f"{height}x{width} and {size[0]}x{size[1]}")
    return route.zoomed((size[0] / height, size[1] / width))
