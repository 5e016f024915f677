"""A user's own function as a transform, and `TrainOnly`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.core.checks import bad_value
from blocks.core.draws import Draws
from blocks.core.errors import DataError, excerpt
from blocks.core.lists import is_list, one_or_many
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.transforms.base import Stage, Transform
from blocks.transforms.layers import Layers
from blocks.transforms.seeding import Seeded


@declaration
class TrainOnly(Transform):
    """Run a function or a transform, or a list of them, on training batches alone."""

    transform: Any

    _stage: ClassVar[None] = None

    def __post_init__(self) -> None:
        if not (callable(self.transform) or isinstance(self.transform, Transform) or is_list(self.transform)):
            raise bad_value("transform", self.transform, "a function or a transform")

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        form: Transform | None = self.transform._form(spec, training) if training else None
        return form


@dataclass(frozen=True, eq=False)
class Function(Transform):
    """Gets one CHW tensor among item transforms, and the whole batch among batch transforms."""

    function: Any
    stage: Stage

    _stage: ClassVar[None] = None

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    @property
    def stated_side(self) -> int:
        """The longest side of the `size` that a crop or resize states, which a made-up image must exceed."""
        sides = one_or_many(getattr(self.function, "size", None))
        return max((side for side in sides if isinstance(side, int)), default=0)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        return self

    def _map(self, spec: Spec) -> Spec:
        """The size is taken to stay. That the samples of a batch agree is checked when they are joined."""
        return replace(spec, dtype=None, shape=spec.shape and (None, *spec.shape[1:]))

    def apply(self, layers: Layers, draws: Draws) -> Layers:
        """Among item transforms `layers` is a batch of one."""
        # What the function draws from torch then follows the seed, and is the same for both images of a pair.
        with nullcontext() if draws.is_centred else Seeded(draws.seeds()[0]):
            result = self.function(layers.image[0] if self.stage == "item" else layers.image)
        if self.stage == "item":
            image = self._checked(result, axes=3)[None]
        else:
            image = self._checked(result, axes=None)
            if image.shape[:1] != layers.image.shape[:1]:
                raise DataError(
                    f"The batch function {self._name} turned {list(layers.image.shape)} into "
                    f"{list(image.shape)}, so the inputs no longer match their targets. Keep the first axis."
                )
        if (layers.masks or layers.marks) and image.shape[-2:] != layers.size:
            raise self._moves_image_alone()
        return replace(layers, image=image)

    def require_targets_follow(self, layers: Layers, seed: int) -> None:
        """Refuse a function that moves the pixels of `layers`, a grey batch of one, but not its first mark.

        Two images that differ in one spot go through the function. Where the results differ most is where
        the spot went.
        """
        height, width = layers.size
        x, y = (
            ((layers.marks[0].as_boxes()[0, 0, :2] + 1) / 2 * torch.tensor([width, height]))
            .round()
            .int()
            .tolist()
        )
        results = []
        for level in (0, 255 if layers.image.dtype == torch.uint8 else 1):
            image = layers.image.clone()
            image[..., y - 2 : y + 2, x - 2 : x + 2] = level
            results.append(
                self.apply(replace(layers, image=image), Draws.for_rows(seed, 0, np.zeros(1, int)))
            )
        if results[0].image.shape != results[1].image.shape:
            raise self._moves_image_alone()
        change = (results[0].image.float() - results[1].image.float()).abs().sum(dim=(0, 1))
        mark = results[0].marks[0].as_boxes()[0, 0, :2]
        if change.max() > 0 and mark.abs().max() < 0.9:
            spot = (change > 0.75 * change.max()).nonzero().float() + 0.5
            expected = (mark.flip(0) + 1) / 2 * torch.tensor(change.shape)
            allowance = 1.5 + (spot.amax(dim=0) - spot.amin(dim=0)).max() / 4
            if (spot.mean(dim=0) - expected).abs().max() > allowance:
                raise self._moves_image_alone()

    def _moves_image_alone(self) -> DataError:
        return DataError(
            f"{self._name} moves the image but not its masks, boxes or points, so they would no longer match. "
            "Use a transform of blocks, such as Flip or Rotate, or one from torchvision.transforms.v2."
        )

    def _checked(self, result: Any, axes: int | None) -> Tensor:
        if not isinstance(result, Tensor) or axes not in (None, result.ndim):
            got = (
                f"shape {list(result.shape)}"
                if isinstance(result, Tensor)
                else excerpt(type(result).__name__)
            )
            wanted = "a [C, H, W] tensor" if axes else "a tensor"
            raise DataError(
                f"The {self.stage} transform {self._name} must return {wanted}, but it returned {got}."
            )
        return result.as_subclass(Tensor)
