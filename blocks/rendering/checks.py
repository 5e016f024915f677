"""Tries the user's functions on a made-up image, to refuse one that would part an image from its targets."""

import torch

from blocks.core.errors import BlocksError, DataError
from blocks.core.spec import MASK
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
                function.require_targets_follow(layers, seed)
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
