"""From the specs of a declaration to its scenes. This is where the size rule is derived."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from blocks.core.errors import DataError
from blocks.core.spec import ARRAY, CATEGORY, IMAGE, MASK, MOVES_WITH_IMAGE, MULTI_CATEGORY, Spec
from blocks.core.types import Size
from blocks.rendering.route import Route
from blocks.rendering.scene import Scene
from blocks.rendering.subject import Part
from blocks.transforms.base import Transform
from blocks.transforms.functions import Function, TrainOnly
from blocks.transforms.item import CropPad, RandomCrop, Resize
from blocks.transforms.mix import BatchMix
from blocks.transforms.normalize import Normalize


@dataclass(frozen=True)
class Framing:
    """What a block's own arguments say about its transforms."""

    size: Size | None = None
    independent: bool = False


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
        scenes = tuple(
            _scene(views, followers, framings[views[0].block], parts, item_tfms, batch_tfms, training)
            for views, followers in _groups(parts)
        )
        _require_one_window([scene for scene in scenes if not scene.stream])
        array = None if scenes else _array_route(parts[0], item_tfms, batch_tfms, training)
        return cls(scenes, array, _mixing(mixes, parts, n_inp) if mixes else None)

    def for_blocks(self, count: int) -> Self:
        """For rows that have only the first `count` blocks. Those are transformed just as beside the rest."""
        kept = (scene for scene in self.scenes if scene.views[0].block < count)
        scenes = (
            replace(s, followers=tuple(part for part in s.followers if part.block < count)) for s in kept
        )
        return replace(self, scenes=tuple(scenes))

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


def _scene(
    views: Sequence[Part],
    followers: Sequence[Part],
    framing: Framing,
    parts: Sequence[Part],
    item_tfms: Sequence[Transform],
    batch_tfms: Sequence[Transform],
    training: bool,
) -> Scene:
    if followers and len(views) > 1:
        raise DataError(
            f"ImageBlock(views={len(views)}) draws each view apart, but its {followers[0].spec.kind} can "
            "follow only one. Use views=1."
        )
    # Images that share their draws must also share how they are resized and padded.
    companions = {part.spec.kind for part in (followers if framing.independent else parts)} & {
        *MOVES_WITH_IMAGE
    }
    own = [Resize(framing.size, "squish" if companions else "crop")] if framing.size else []
    spec = replace(views[0].spec, dtype=None)
    route = Route.of(spec, own, item_tfms, batch_tfms, training=training, has_marks=bool(companions - {MASK}))
    if (route.item_steps[-1].after if route.item_steps else spec).size is None:
        raise _no_size(route, training)
    return Scene(tuple(views), tuple(followers), route, views[0].block + 1 if framing.independent else 0)


def _require_one_window(scenes: Sequence[Scene]) -> None:
    """A crop in pixels takes different parts of two images of different sizes, though they share its draw."""
    steps = (step for scene in scenes for step in scene.route.item_steps if step.before.size)
    first_met: dict[int, Size | None] = {}
    for step in (step for step in steps if isinstance(step.transform, RandomCrop | CropPad)):
        if (other := first_met.setdefault(step.purpose, step.before.size)) != step.before.size:
            raise DataError(
                f"{step.transform._name} would show different parts of images of {other} and {step.before.size}. "
                "Crop by share, as Zoom does, or give one block independent=True."
            )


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
    return first, Route.of(first.spec, (), (), batch_tfms, training=training, has_marks=False)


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
