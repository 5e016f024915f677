"""A user's own function as a transform, and `TrainOnly`."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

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

    @property
    def parts(self) -> list["Function"]:
        """The single transforms that it chooses among or runs in turn; usually itself."""
        return [self]

    @property
    def family(self) -> str | None:
        """One of "geometry", "colour" or "both", if that is known without a trial."""
        return None

    @property
    def moves_targets(self) -> bool:
        """Whether it is handed masks, boxes and points with their image."""
        return False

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
            raise self.moves_image_alone()
        return replace(layers, image=image)

    def moves_image_alone(self) -> DataError:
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
