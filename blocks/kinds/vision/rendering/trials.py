"""Refuses transforms that would part an image from its targets, or change what those mean."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from blocks.api.encoder import Encoder
from blocks.api.transform import Function, Step
from blocks.core.draws import Draws, Seeded
from blocks.core.errors import DataError
from blocks.core.spec import MASK, Spec
from blocks.core.types import Size
from blocks.kinds.vision.rendering.group import ImageGroup
from blocks.kinds.vision.transforms.base import Geometric
from blocks.kinds.vision.transforms.coordinates import ImageBatch, Points
from blocks.kinds.vision.transforms.functions import (
    LibraryFunction,
    apply,
    family,
    is_lazy,
    moves_image_alone,
    moves_targets,
    parts_of,
    stated_side,
)

Found = TypeVar("Found")

# A transform that moves the image only half the time passes this many trials once in 65 thousand.
_TRIALS = 16
# A function that moves one image in 200, by draws that are not torch's, passes as many calls less often.
_MOST_CALLS = 3000
_ENOUGH_CHANGES = 32
_MOST_TILTED = 64
_DOUBT, _PROOF = 1e-3, 1e9
_MOST_UNDECIDED = 100
_SIZE_BEFORE_RESIZE = (240, 320)
_SMALLEST_SIDE = 16
_SMALL = (32, 32)
_WELL_IN_VIEW = 0.9
# Of the libraries' own transforms, only these can mirror.
_MIRRORS = re.compile("Flip|Transpose|D4|Symmetry")
_ANY_SCALE = ("GaussianBlur", "RandomGrayscale")
_GREY, _LIGHT = 128, 200
# The first is followed. The second only shows, by changing places with it, that they were mirrored.
_SPOTS = torch.tensor([[[0.45, -0.3], [float("nan")] * 2]], device="cpu")


@dataclass(frozen=True)
class Effect:
    """What a function does to an image that it gets alone."""

    moves: bool = False
    recolours: bool = True
    follows_seed: bool = True


_effects: WeakKeyDictionary[Function, dict[Spec, Effect]] = WeakKeyDictionary()


def effect_of(step: Step, channels: int | None) -> Effect:
    known = _effects.setdefault(step.transform, {})
    if step.before not in known:
        known[step.before] = _stated_effect(step.transform) or _tried_effect(step, channels)
    return known[step.before]


def parts_from_targets(step: Step, channels: int | None, masks: int) -> bool:
    """Whether it may move an image and leave its coordinates, and that many masks, behind."""
    function = step.transform

    def parts(each: Function, grey: Tensor) -> bool:
        batch = ImageBatch(
            grey, (torch.zeros_like(grey[:, 0], dtype=torch.uint8),) * masks, (Points(_SPOTS),)
        )
        return _moves(each, batch)

    for each in dict.fromkeys(function.doubtful if isinstance(function, LibraryFunction) else [function]):
        if (
            family(each) in ("geometry", "both")
            and not moves_targets(each)
            and each._name.startswith("Random")
        ):
            # Its movement may be too slight for a trial.
            return True
        try:
            if _on_grey(step, channels, partial(parts, each)):
                return True
        except _Objection as objection:
            # The user's own function may only object to the made-up image. A real fault shows on a real one.
            if isinstance(each, LibraryFunction) and each is function and not _is_tiny(step):
                raise DataError(
                    f"{each.library} {each._name} cannot move masks, boxes or points with the image "
                    f"({objection.__cause__}). Leave it out, or use transforms that can, such as aug_transforms()."
                ) from objection.__cause__
    return False


def mirrors(step: Step, channels: int | None) -> bool:
    """Whether it may mirror an image together with its points."""

    def swaps(each: Function, grey: Tensor) -> bool:
        batch = ImageBatch(grey, (), (Points(_SPOTS, np.array([1, 0])),))
        return any(_point(run(batch)).isnan().all() for run in _runs(each))

    try:
        parts = (
            each for each in parts_of(step.transform) if family(each) is None or _MIRRORS.search(each._name)
        )
        moving = (each for each in parts if moves_targets(each))
        return any(_on_grey(step, channels, partial(swaps, each)) for each in moving)
    except _Objection:
        return False


class _Tilted(TorchFunctionMode):
    """While it is entered, this thread's first draws from 0 to 1 give `value`, unless that is `None`."""

    def __init__(self, value: float | None) -> None:
        self._value = value
        # A loop that draws until it is content must end.
        self._left = _MOST_TILTED

    def __torch_function__(
        self,
        func: Callable[..., Tensor],
        types: object,
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        result = func(*args, **kwargs or {})
        is_chance = func is torch.rand or (func is Tensor.uniform_ and tuple(args[1:]) in ((), (0, 1)))
        if self._value is not None and is_chance and self._left:
            self._left -= 1
            result.fill_(self._value)
        return result


class _Objection(Exception):
    """A function failed on every made-up image."""


def _is_tiny(step: Step) -> bool:
    return step.before.size is not None and min(step.before.size) < _SMALLEST_SIDE


def _on_grey(step: Step, channels: int | None, trial: Callable[[Tensor], Found]) -> Found:
    """`trial` of a grey batch of one, in the first type of pixel that the function takes."""
    size = step.before.size or tuple(side + stated_side(step.transform) for side in _SIZE_BEFORE_RESIZE)
    shape = (1, step.before.channels or channels or 3, *(max(side, _SMALLEST_SIDE) for side in size))
    grey = torch.full(shape, _GREY, dtype=torch.uint8)
    failures = []
    for image in [grey, grey / 255] if step.transform.stage == "item" else [grey / 255]:
        try:
            return trial(image)
        except DataError:
            raise
        except Exception as error:
            failures.append(error)
    raise _Objection from failures[0]


def _runs(function: Function) -> Iterator[Callable[[ImageBatch], ImageBatch]]:
    """`function` under several seeds, and then with torch's chances at either end, so that rare ones come up."""

    def run(seed: int, tilt: float | None, batch: ImageBatch) -> ImageBatch:
        with _Tilted(tilt):
            draws = Draws.for_rows(seed, 0, np.zeros(1, int))
            return apply(function, replace(batch, image=batch.image.clone()), draws)

    for seed, tilt in enumerate([None] * _TRIALS + [0.0, 1 - 2.0**-24]):
        yield partial(run, seed, tilt)


def _stated_effect(function: Function) -> Effect | None:
    """A trial would miss a slight movement, so a library's own transforms go by their family."""
    families = {family(each) for each in parts_of(function)}
    return None if None in families else Effect(bool(families - {"colour"}), families != {"geometry"})


def _tried_effect(step: Step, channels: int | None) -> Effect:
    function = step.transform

    def effect(grey: Tensor) -> Effect:
        if not _moves(function, ImageBatch(grey)):
            return Effect()
        spotted = ImageBatch(_with_spot(grey, _LIGHT))
        pairs = [(run(spotted).image, run(spotted).image) for run in _runs(function)]
        is_seen = any(not torch.equal(first, spotted.image) for first, _ in pairs)
        recolours = any(_recolours(grey, run(ImageBatch(grey)).image) for run in _runs(function))
        return Effect(True, recolours, is_seen and all(torch.equal(*pair) for pair in pairs))

    try:
        return _on_grey(step, channels, effect)
    except _Objection:
        return Effect()


def _recolours(grey: Tensor, result: Tensor) -> bool:
    """Whether a grey image came back other than grey, but for dark padding that reaches in from an edge."""
    change = (result / 255 if result.dtype == torch.uint8 else result) - _GREY / 255
    is_changed = change.abs() > 1.5 / 255
    if not is_changed.any():
        return False
    is_inside = is_changed.sum() == is_changed[..., 1:-1, 1:-1].sum()
    return bool(is_inside or is_changed.all() or is_changed[change > 0].any())


def _moves(function: Function, batch: ImageBatch) -> bool:
    """Whether `function` takes the pixels of `batch`, a grey batch of one, where their point does not go."""
    if any(_leaves_point_behind(run, batch) for run in _runs(function)):
        return True
    return family(function) is None and not moves_targets(function) and _shifts_pixels(function, batch.image)


def _leaves_point_behind(run: Callable[[ImageBatch], ImageBatch], batch: ImageBatch) -> bool:
    """Two images that differ in one spot go through. Where the results differ most is where the spot went."""
    spotted = [replace(batch, image=_with_spot(batch.image, level)) for level in (0, 255)]
    dark, light = map(run, spotted)
    if dark.image.shape != light.image.shape or (not batch.coordinates and dark.size != batch.size):
        return True
    change = (dark.image.float() - light.image.float()).abs().reshape(-1, *dark.size).sum(dim=0)
    if not (change.max() > 0 and _point(dark).abs().max() < _WELL_IN_VIEW):
        return False
    spot = (change > 0.75 * change.max()).nonzero().float() + 0.5
    allowance = 1.5 + (spot.amax(dim=0) - spot.amin(dim=0)).max() / 4
    if (spot.mean(dim=0) - _in_pixels(_point(dark), dark.size)).abs().max() <= allowance:
        return False
    again = [*zip(spotted, (dark, light), strict=True)] * _TRIALS
    if all(torch.equal(run(each).image, was.image) for each, was in again):
        return True
    # Noise or holes that are not drawn by torch differ between the results too.
    return _is_lit_elsewhere(light, change.max() / 4) and _spot_shows_elsewhere(run, *spotted)


def _is_lit_elsewhere(light: ImageBatch, least: Tensor) -> bool:
    """Whether some patch is lighter than the rest by `least`, and the point's own place is not."""
    lit = _patches(_contrast(light))
    return bool(lit.max() > least and lit[_place_of_point(light)] < lit.max() / 2)


def _spot_shows_elsewhere(
    run: Callable[[ImageBatch], ImageBatch], dark: ImageBatch, light: ImageBatch
) -> bool:
    """Whether the level of the spot shows away from its point, beyond all reasonable chance.

    Holes and noise do not depend on the spot, so away from it either result is as likely to be the lighter.
    This is a sequential test against that: such a function reaches odds of `_PROOF` once in as many trials.
    """
    odds, undecided = 1.0, 0
    while _DOUBT < odds < _PROOF and undecided < _MOST_UNDECIDED:
        results = run(dark), run(light)
        if results[0].size != results[1].size:
            return True
        darker, lighter = contrasts = [_contrast(each) for each in results]
        least = (lighter - darker).abs().max() / 4
        for contrast, (y, x) in zip(contrasts, map(_place_of_point, results), strict=True):
            contrast[max(y - 2, 0) : y + 3, max(x - 2, 0) : x + 3] = 0
        change = _patches(lighter - darker)
        balance = change.max() + change.min()
        if balance.abs() > least:
            odds, undecided = odds * (1.6 if balance > 0 else 0.4), 0
        else:
            undecided += 1
    return odds >= _PROOF


def _contrast(batch: ImageBatch) -> Tensor:
    """`[H, W]`: how much lighter each pixel is than most."""
    pixels = batch.image.float().reshape(-1, *batch.size).sum(dim=0)
    return pixels - pixels.median()


def _patches(pixels: Tensor) -> Tensor:
    return torch.nn.functional.avg_pool2d(pixels[None], 3, stride=1, padding=1)[0]


def _place_of_point(batch: ImageBatch) -> tuple[int, int]:
    point = _point(batch).nan_to_num().clamp(-_WELL_IN_VIEW, _WELL_IN_VIEW)
    y, x = _in_pixels(point, batch.size).int().tolist()
    return y, x


def _shifts_pixels(function: Function, grey: Tensor) -> bool:
    """Whether a spot ever lands elsewhere with its value intact, by however little and however rarely.

    Draws from Python or NumPy cannot be steered, so a function that changes nothing is called many times.
    """
    image = _with_spot(grey[..., : _SMALL[0], : _SMALL[1]], _LIGHT)[0 if function.stage == "item" else ...]
    levels = torch.stack([image.new_zeros(()), image.min(), image.max()])
    is_spot, changes = image == levels[-1], 0
    for call in range(_MOST_CALLS):
        try:
            with Seeded(call):
                result = function.function(image.clone())
            if torch.equal(result, image):
                continue
            if torch.isin(result, levels).all() and (result[~is_spot] == levels[-1]).any():
                return bool((result[is_spot] == levels[1]).any() and result.median() == levels[1])
        except Exception:
            # It may take only images of their real size.
            return False
        if (changes := changes + 1) == _ENOUGH_CHANGES:
            break
    return False


def _with_spot(grey: Tensor, level: int) -> Tensor:
    y, x = _in_pixels(_SPOTS[0, 0], (grey.shape[-2], grey.shape[-1])).round().int().tolist()
    image = grey.clone()
    image[..., y - 2 : y + 2, x - 2 : x + 2] = level if grey.dtype == torch.uint8 else level / 255
    return image


def _point(batch: ImageBatch) -> Tensor:
    return (batch.coordinates[0].members[0] if batch.coordinates else _SPOTS)[0, 0]


def _in_pixels(xy: Tensor, size: Size) -> Tensor:
    """The row and the column."""
    return (xy.flip(0) + 1) / 2 * torch.tensor(size)


def require_targets_follow(group: ImageGroup, encoders: Sequence[Encoder] = ()) -> None:
    if group.is_astray:
        raise DataError(
            f"The target image, blocks[{group.views[0].block}], is cropped or moved otherwise than its input, because "
            "their lists of transforms differ, so the two would show different regions. Give both the same geometry, "
            "or put it in the DataBlock's lists and give each block a `size`. If they are not to match, give the "
            "target independent=True."
        )
    _require_guides(group)
    if group.is_target:
        _require_plain_moves(group)
    if not group.followers:
        return
    channels = group.views[0].spec.channels
    masks = sum(part.spec.kind == MASK for part in group.followers)
    own = (encoders[part.block] for part in group.followers if encoders)
    needs_pairs = any(getattr(each, "lacks_pairs", False) for each in own)
    for step in group.route.steps:
        if isinstance(step.transform, Function) and parts_from_targets(step, channels, masks):
            raise moves_image_alone(step.transform)
        if needs_pairs and _mirrors(step, channels):
            raise DataError(
                f"{step.transform._name} mirrors images, which turns a left eye into a right eye. Say which "
                "points change places, as in PointBlock(flip_pairs=[(1, 2), (3, 4)]), or pass flip_pairs=[] if "
                "none do. InstancePointBlock, from_coco and from_yolo take the same argument."
            )


def require_unit_scale(group: ImageGroup, encoder: Encoder, *, has_like: bool) -> None:
    """torchvision's colours and a model's statistics take 1 for white, and floats are kept as they are stored."""
    if (span := getattr(encoder, "unscaled_span", None)) is None:
        return
    needing = ["`like`"] * has_like
    for function in (step.transform for step in group.route.steps if isinstance(step.transform, Function)):
        if not is_lazy(function) and family(function) != "geometry":
            # It may scale them.
            needing = needing[has_like:]
            break
        needing += [
            each._name for each in parts_of(function) if is_lazy(each) and each._name not in _ANY_SCALE
        ]
    if needing:
        raise DataError(
            f"{needing[-1]} takes 0 for black and 1 for white, but the images are floats from {span[0]:g} to "
            f"{span[1]:g}. Say which values are black and white, as with ImageBlock(value_range=(0, 255))."
        )


def _require_guides(group: ImageGroup) -> None:
    """A crop that is chosen by the boxes or the mask needs them, and another image could not follow it."""
    functions = (step.transform for step in group.route.steps if isinstance(step.transform, LibraryFunction))
    for part in (part for each in functions for part in each.parts if isinstance(part, LibraryFunction)):
        if part.guide and (group.leader or not any(each.spec.kind == part.guide for each in group.followers)):
            raise DataError(
                f"{part._name} chooses its crop by the {part.guide} of an image, but blocks[{group.views[0].block}] "
                f"has {'to follow another image' if group.leader else 'none'}. Use RandomResizedCrop."
            )


def _require_plain_moves(group: ImageGroup) -> None:
    """The functions that a target image gets must do to it what they do to its input, and no more."""
    for step in (step for step in group.route.steps if isinstance(step.transform, Function)):
        effect = effect_of(step, group.views[0].spec.channels)
        if group.keeps_values and effect.recolours and step.declared not in group.own:
            raise DataError(
                f"{step.transform._name} both moves an image and changes its values, but a target image must "
                "only move. List the two as separate transforms. If both images are inputs, raise `n_inp`."
            )
        if group.leader and not effect.follows_seed:
            raise DataError(
                f"{step.transform._name} moves images by random numbers that are not torch's, so an input and "
                "its target would move apart. Draw with torch.rand, or use a transform such as Flip or Rotate."
            )


def _mirrors(step: Step, channels: int | None) -> bool:
    if isinstance(step.transform, Function):
        return mirrors(step, channels)
    return isinstance(step.transform, Geometric) and step.transform._mirrors(step.before)
