"""Refuses transforms that would part an image from its targets, or change what those mean."""

from collections.abc import Sequence

from blocks.core.errors import DataError
from blocks.core.spec import MASK
from blocks.fields.base import Encoder
from blocks.fields.points import PointEncoder
from blocks.rendering.route import Step
from blocks.rendering.scene import Scene
from blocks.rendering.trials import effect_of, mirrors, parts_from_targets
from blocks.transforms.base import Geometric
from blocks.transforms.functions import Function


def require_targets_follow(scene: Scene, encoders: Sequence[Encoder] = ()) -> None:
    if scene.is_target:
        _require_plain_moves(scene)
    if not scene.followers:
        return
    channels = scene.views[0].spec.channels
    masks = sum(part.spec.kind == MASK for part in scene.followers)
    own = (encoders[part.block] for part in scene.followers if encoders)
    needs_pairs = any(isinstance(each, PointEncoder) and each.lacks_pairs for each in own)
    for step in scene.route.steps:
        if isinstance(step.transform, Function) and parts_from_targets(step, channels, masks):
            raise step.transform.moves_image_alone()
        if needs_pairs and _mirrors(step, channels):
            raise DataError(
                f"{step.transform._name} mirrors images, which turns a left eye into a right eye. Say which "
                "points change places, as in PointBlock(flip_pairs=[(1, 2), (3, 4)]), or pass flip_pairs=[] if "
                "none do."
            )


def _require_plain_moves(scene: Scene) -> None:
    """The functions that a target image gets must do to it what they do to its input, and no more."""
    for step in (step for step in scene.route.steps if isinstance(step.transform, Function)):
        effect = effect_of(step, scene.views[0].spec.channels)
        if scene.keeps_values and effect.recolours:
            raise DataError(
                f"{step.transform._name} both moves an image and changes its values, but a target image must "
                "only move. List the two as separate transforms. If both images are inputs, raise `n_inp`."
            )
        if scene.leader and not effect.follows_seed:
            raise DataError(
                f"{step.transform._name} moves images by random numbers that are not torch's, so an input and "
                "its target would move apart. Draw with torch.rand, or use a transform such as Flip or Rotate."
            )


def _mirrors(step: Step, channels: int | None) -> bool:
    if isinstance(step.transform, Function):
        return mirrors(step, channels)
    return isinstance(step.transform, Geometric) and step.transform._mirrors(step.before)
