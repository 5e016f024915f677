"""From the specs of a declaration to its scenes. This is where the size rule is derived."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from blocks.api.transform import Geometric, Transform
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import ARRAY, CATEGORY, IMAGE, MASK, MOVES_WITH_IMAGE, MULTI_CATEGORY, Spec
from blocks.core.tags import saved_as
from blocks.core.types import Ints, Run, Size
from blocks.kinds.vision.rendering.images import Part
from blocks.kinds.vision.rendering.painting import Backend, Painted
from blocks.kinds.vision.rendering.route import Route, Step
from blocks.kinds.vision.rendering.scene import Scene, out_of_register, same_shape
from blocks.kinds.vision.rendering.trials import effect_of
from blocks.kinds.vision.transforms.crops import CropPad, RandomCrop, Resize
from blocks.kinds.vision.transforms.functions import Function, TrainOnly
from blocks.kinds.vision.transforms.geometry import Stretch
from blocks.kinds.vision.transforms.mix import BatchMix
from blocks.kinds.vision.transforms.normalize import Normalize
from blocks.kinds.vision.transforms.torchvision import Torchvision


@saved_as("image framing")
@dataclass(frozen=True)
class Framing:
    """What a block's own arguments say about its transforms."""

    size: Size | None = None
    independent: bool = False
    role: Literal["input", "target", "same"] | None = None
    """A target that is an input image again is "same". Files from before there were roles have `None`: each
    image then takes all the transforms for itself, and a mask is padded like its image."""


@dataclass(frozen=True)
class Mixing:
    mixes: tuple[BatchMix, ...]
    inputs: tuple[Part, ...]
    targets: tuple[Part, ...]


@dataclass(frozen=True)
class Staging:
    """Everything that the transforms of one split do to a batch."""

    scenes: tuple[Scene, ...]
    array: tuple[Part, Route] | None
    """Where there is no image, the input array that the batch transforms work on."""
    mixing: Mixing | None

    @classmethod
    def of(
        cls,
        specs: Sequence[Sequence[Spec]],
        framings: Sequence[Framing],
        n_inp: int,
        item_tfms: Sequence[Transform],
        batch_tfms: Sequence[Transform],
        *,
        training: bool,
    ) -> Self:
        flat = [(block, spec) for block, members in enumerate(specs) for spec in members]
        parts = [Part(block, slot, spec) for slot, (block, spec) in enumerate(flat)]
        mixes = tuple(each for each in map(_unwrapped, batch_tfms) if isinstance(each, BatchMix))
        scenes = tuple(_scenes(parts, framings, item_tfms, batch_tfms, training))
        array = None if scenes else _array_route(parts[0], item_tfms, batch_tfms, training)
        return cls(scenes, array, _mixing(mixes, parts, n_inp) if mixes else None)

    def for_blocks(self, count: int) -> Self:
        """For rows that have only the first `count` blocks. Those are transformed just as beside the rest."""
        kept = (scene for scene in self.scenes if scene.views[0].block < count)
        scenes = (
            replace(s, followers=tuple(part for part in s.followers if part.block < count)) for s in kept
        )
        return replace(self, scenes=tuple(scenes))

    def stage(
        self, columns: Sequence[Any], rows: Ints, draws: Draws, backend: Backend, run: Run
    ) -> list[list[Painted]]:
        """The workers' share of each scene."""
        painted: dict[int, list[Painted]] = {}
        for scene in self.scenes:
            led = painted[scene.leader.block][0].sizes if scene.leader else None
            painted[scene.views[0].block] = scene.stage(columns, rows, draws, backend, run, led)
        return list(painted.values())

    @property
    def routes(self) -> dict[int, Route]:
        """The route of each member that is transformed, by its place in the batch."""
        if self.array is not None:
            return {self.array[0].slot: self.array[1]}
        return {view.slot: scene.route for scene in self.scenes for view in scene.views}


def _unwrapped(transform: Transform) -> Transform:
    return _unwrapped(transform.transform) if isinstance(transform, TrainOnly) else transform


def _groups(parts: Sequence[Part]) -> list[tuple[list[Part], list[Part]]]:
    """The views of each image block, and the members after it that move with it."""
    groups: dict[int, tuple[list[Part], list[Part]]] = {}
    for part in parts:
        if part.spec.kind == IMAGE:
            groups.setdefault(part.block, ([], []))[0].append(part)
        elif part.spec.kind in MOVES_WITH_IMAGE:
            groups[max(groups)][1].append(part)
    return list(groups.values())


def _scenes(
    parts: Sequence[Part],
    framings: Sequence[Framing],
    item_tfms: Sequence[Transform],
    batch_tfms: Sequence[Transform],
    training: bool,
) -> Iterator[Scene]:
    groups = _groups(parts)
    own = [framings[views[0].block] for views, _ in groups]
    several_sizes = len({each.size for each in own if not each.independent}) > 1
    # Where no input is an image, the transforms can only be meant for the target.
    has_input = any(each.role == "input" for each in own)
    first_input: Scene | None = None
    leader: tuple[Scene, Framing] | None = None
    for (views, followers), framing in zip(groups, own, strict=True):
        if followers and len(views) > 1:
            raise DataError(
                f"ImageBlock(views={len(views)}) draws each view apart, but its {followers[0].spec.kind} can "
                "follow only one. Use views=1."
            )
        # Images that share their draws must also share how they are resized and padded.
        companions = [part for part in (followers if framing.independent else parts) if _follows_image(part)]
        pads = tuple(int(part.spec.pad or 0) for part in followers if part.spec.kind == MASK and framing.role)
        route_for = partial(
            _route,
            companions=companions,
            item_tfms=[_padding_masks(each, pads) for each in item_tfms],
            batch_tfms=[_padding_masks(each, pads) for each in batch_tfms],
            training=training,
            holds_size=several_sizes and not framing.independent,
        )
        stream = views[0].block + 1 if framing.independent else 0
        is_target = has_input and framing.role in ("target", "same")
        led_by = leader if leader and not stream and (is_target or _is_alike(framing, leader[1])) else None
        if first_input and framing.role == "target":
            # The transforms were declared for the input, and may not even take the target's channels.
            spec = first_input.views[0].spec
            route = _moving_only(route_for(spec, led_by[1] if led_by else framing), spec)
        else:
            route = route_for(views[0].spec, led_by[1] if led_by else framing)
        if led_by:
            unsized = None if framing.size else _size_after(route_for(led_by[0].views[0].spec, framing))
            route = _at_size(route, framing.size or unsized or _size_after(route), led_by[0].route)
        scene = Scene(
            tuple(views),
            tuple(followers),
            route,
            stream,
            leader=led_by[0].views[0] if led_by else None,
            is_target=is_target,
            keeps_values=is_target and framing.role == "target",
        )
        if framing.role == "input":
            first_input = first_input or scene
        if framing.role and not stream:
            leader = leader or (scene, framing)
        yield scene


def _padding_masks(transform: Transform, pads: tuple[int, ...]) -> Transform:
    if isinstance(transform, TrainOnly) and any(pads):
        return TrainOnly(_padding_masks(transform.transform, pads))
    return transform.padding_masks_with(pads) if isinstance(transform, Torchvision) else transform


def _follows_image(part: Part) -> bool:
    return part.spec.kind in MOVES_WITH_IMAGE


def _is_alike(framing: Framing, leader: Framing) -> bool:
    """Whether the blocks of two inputs allow that they are one picture at two scales."""
    if framing.size is None or leader.size is None:
        return framing.size == leader.size
    return bool(same_shape(framing.size, leader.size))


def _route(
    spec: Spec,
    framing: Framing,
    *,
    companions: Sequence[Part],
    item_tfms: Sequence[Transform],
    batch_tfms: Sequence[Transform],
    training: bool,
    holds_size: bool,
) -> Route:
    unreflected = None
    if any(part.spec.kind != MASK for part in companions):
        unreflected = "show mirrored objects that have no box or point"
    elif framing.role and any(part.spec.pad is not None for part in companions):
        unreflected = "put classes where the mask is to hold its `ignore_index`"
    own = [Resize(framing.size, "squish" if companions else "crop")] if framing.size else []
    spec = replace(spec, dtype=None)
    route = Route.of(spec, own, item_tfms, batch_tfms, training=training, unreflected=unreflected)
    if (route.item_steps[-1].after if route.item_steps else spec).size is None:
        raise _no_size(route, training)
    if framing.size is None or framing.role is None:
        return route
    if not holds_size:
        # In validation a random crop stands in as a Resize, which the user never wrote.
        if training:
            _require_size_counts(route, framing.size)
    elif _size_after(route) != framing.size:
        for step in route.item_steps:
            if isinstance(step.transform, RandomCrop | CropPad):
                raise DataError(
                    f"{step.transform._name} would show different parts of images of different sizes. For patches, "
                    "leave `size` out of the first block: the crop then counts in its pixels, and the other "
                    "block's `size` is that of its own patch."
                )
        ending = (*batch_tfms, Stretch(framing.size))
        route = Route.of(spec, own, item_tfms, ending, training=training, unreflected=unreflected)
    return route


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


def _moving_only(route: Route, spec: Spec) -> Route:
    """What a target image gets of its input's `route`."""

    def moves(step: Step) -> bool:
        if isinstance(step.transform, Function):
            return effect_of(step, spec.channels).moves
        return isinstance(step.transform, Geometric)

    return route.without({step.purpose for step in route.steps if not moves(step)})


def _at_size(route: Route, size: Size, leader: Route) -> Route:
    """`route`, which is at the scale of `leader`, giving images of `size`."""
    height, width = _size_after(leader)
    if size == (height, width):
        return route
    for step in route.steps:
        if isinstance(step.transform, Function) and step.before.size != step.after.size:
            raise out_of_register(step, f"{height}x{width} and {size[0]}x{size[1]}")
    return route.zoomed((size[0] / height, size[1] / width))


def _no_size(route: Route, training: bool) -> DataError:
    cause = ""
    if loosening := [step for step in route.item_steps if step.before.size and not step.after.size]:
        cause = f" {loosening[-1].transform._name} makes them vary again, so it must come before the resize."
    elif not training:
        cause = " What fixes them in training does not run in validation."
    elif functions := [
        step.transform._name for step in route.item_steps if isinstance(step.transform, Function)
    ]:
        cause = f" {functions[-1]} is not known to give one size for every image."
    elif any(step.after.size for step in route.batch_steps):
        cause = " A size in batch_tfms comes too late, because those run on images that are already stacked."
    return DataError(
        f"Nothing fixes the height and width of the images, and a batch needs one size.{cause} Either:\n"
        "  ImageBlock(size=224)       or size=224 in a factory such as from_folder\n"
        "  item_tfms=Resize(224)      or RandomResizedCrop(224), or a (height, width)"
    )


def _array_route(
    first: Part, item_tfms: Sequence[Transform], batch_tfms: Sequence[Transform], training: bool
) -> tuple[Part, Route] | None:
    usable = (Normalize, Function, BatchMix) if first.spec.kind == ARRAY else ()
    for transform in (*item_tfms, *(each for each in batch_tfms if not isinstance(_unwrapped(each), usable))):
        raise DataError(
            f"{_unwrapped(transform)._name} works on images, but no block is an ImageBlock, so it would do "
            "nothing. Use ImageBlock, which also takes arrays, or change single values in get_x or with "
            "TransformBlock(type_tfms=...)."
        )
    if not batch_tfms:
        return None
    if not isinstance(leading := _unwrapped(batch_tfms[0]), Function) and "float" not in (
        first.spec.dtype or "float"
    ):
        raise DataError(
            f"{leading._name} needs floats, but the input is {first.spec}. For pixels from 0 to 255 use "
            "ImageBlock(size=...), which scales them to 0..1; else use ArrayBlock(dtype=torch.float32)."
        )
    return first, Route.of(first.spec, (), (), batch_tfms, training=training)


def _mixing(mixes: tuple[BatchMix, ...], parts: Sequence[Part], n_inp: int) -> Mixing:
    inputs = tuple(part for part in parts if part.block < n_inp)
    targets = tuple(part for part in parts if part.block >= n_inp)
    unfit = [
        *(
            part
            for part in inputs
            if part.spec.kind not in (IMAGE, ARRAY) or len(part.spec.shape or "chw") != 3
        ),
        *(part for part in targets if part.spec.kind not in (CATEGORY, MULTI_CATEGORY)),
    ]
    if unfit or not targets:
        found = f"a member is {unfit[0].spec}" if unfit else "there is no target"
        raise DataError(f"BatchMix mixes images and their classes, but {found}. Leave it out.")
    return Mixing(mixes, inputs, targets)
