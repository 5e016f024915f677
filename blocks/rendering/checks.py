"""Tries the user's functions on a made-up image, to refuse one that would part an image from its targets."""

from dataclasses import replace

import numpy as np
import torch

from blocks.core.draws import Draws
from blocks.core.errors import BlocksError, DataError
from blocks.core.spec import MASK
from blocks.core.types import Size
from blocks.rendering.route import Step
from blocks.rendering.scene import Scene
from blocks.transforms.functions import Function
from blocks.transforms.layers import Layers
from blocks.transforms.marks import Points
from blocks.transforms.vision import Torchvision

# A transform that moves the image only half the time passes this many trials once in 65 thousand.
_TRIALS = 16
_SIZE_BEFORE_RESIZE = (240, 320)
_SMALLEST_SIDE = 16
_WELL_IN_VIEW = 0.9
_SPOT = torch.tensor([[[0.45, -0.3]]])


def require_targets_follow(scene: Scene) -> None:
    if not scene.followers:
        return
    for step in (*scene.route.item_steps, *scene.route.batch_steps):
        if isinstance(step.transform, Function):
            _try(step.transform, _trials(step, scene))


def _trials(step: Step, scene: Scene) -> list[Layers]:
    """A grey image in each type of pixel that the function may get."""
    size = step.before.size or tuple(side + step.transform.stated_side for side in _SIZE_BEFORE_RESIZE)
    if min(size) < _SMALLEST_SIDE:
        return []
    channels = step.before.channels or scene.views[0].spec.channels or 3
    grey = torch.full((1, channels, *size), 128, dtype=torch.uint8)
    masks = tuple(torch.zeros_like(grey[:, 0]) for part in scene.followers if part.spec.kind == MASK)
    images = [grey, grey / 255] if step.transform.stage == "item" else [grey / 255]
    return [Layers(image, masks, (Points(_SPOT),)) for image in images]


def _try(function: Function, trials: list[Layers]) -> None:
    failures = []
    for layers in trials:
        try:
            for seed in range(_TRIALS):
                if _leaves_mark_behind(function, layers, seed):
                    raise function.moves_image_alone()
            return
        except BlocksError:
            raise
        except Exception as error:
            failures.append(error)
    # The user's own function may only object to the made-up image. A real fault shows on a real one.
    if failures and isinstance(function, Torchvision):
        raise DataError(
            f"torchvision's {function._name} cannot move masks, boxes or points with the image ({failures[0]}). "
            "Leave it out, or use transforms that can, such as aug_transforms()."
        ) from failures[0]


def _leaves_mark_behind(function: Function, layers: Layers, seed: int) -> bool:
    """Whether `function` moves the pixels of `layers`, a grey batch of one, but not its mark.

    Two images that differ in one spot go through it. Where the results differ most is where the spot went.
    """
    y, x = _in_pixels(_mark(layers), layers.size).round().int().tolist()

    def with_spot(level: int) -> Layers:
        image = layers.image.clone()
        image[..., y - 2 : y + 2, x - 2 : x + 2] = level
        return function.apply(replace(layers, image=image), Draws.for_rows(seed, 0, np.zeros(1, int)))

    dark, light = with_spot(0), with_spot(255 if layers.image.dtype == torch.uint8 else 1)
    if dark.image.shape != light.image.shape:
        return True
    change = (dark.image.float() - light.image.float()).abs().sum(dim=(0, 1))
    if not (change.max() > 0 and _mark(dark).abs().max() < _WELL_IN_VIEW):
        return False
    spot = (change > 0.75 * change.max()).nonzero().float() + 0.5
    allowance = 1.5 + (spot.amax(dim=0) - spot.amin(dim=0)).max() / 4
    return bool((spot.mean(dim=0) - _in_pixels(_mark(dark), dark.size)).abs().max() > allowance)


def _mark(layers: Layers) -> torch.Tensor:
    return layers.marks[0].as_boxes()[0, 0, :2]


def _in_pixels(xy: torch.Tensor, size: Size) -> torch.Tensor:
    """The row and the column."""
    return (xy.flip(0) + 1) / 2 * torch.tensor(size)
