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
        if isinstance(step.transform, Function) and (layers := _trial_layers(step, scene)):
            _try(step.transform, layers)


def _trial_layers(step: Step, scene: Scene) -> Layers | None:
    needed = max(getattr(step.transform.function, "size", None) or [0]) if step.after.size else 0
    size = step.before.size or tuple(side + needed for side in _SIZE_BEFORE_RESIZE)
    if min(size) < _SMALLEST_SIDE:
        return None
    image = torch.full(
        (1, step.before.channels or scene.views[0].spec.channels or 3, *size), 128, dtype=torch.uint8
    )
    masks = tuple(
        torch.zeros(1, *size, dtype=torch.uint8) for part in scene.followers if part.spec.kind == MASK
    )
    return Layers(image / 255 if step.before.dtype == "float32" else image, masks, (Points(_SPOT),))


def _try(function: Function, layers: Layers) -> None:
    try:
        for seed in range(_TRIALS):
            function.require_targets_follow(layers, seed)
    except BlocksError:
        raise
    except Exception as error:
        # The user's own function may only object to the made-up image. A real fault shows on a real one.
        if isinstance(function, Torchvision):
            raise DataError(
                f"torchvision's {function._name} cannot move masks, boxes or points with the image ({error}). "
                "Leave it out, or use transforms that can, such as aug_transforms()."
            ) from error
