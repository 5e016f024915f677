"""A user's own function as a transform, and `TrainOnly`."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from blocks.api.transform import Stage, Transform
from blocks.core.checks import bad_value
from blocks.core.draws import Draws
from blocks.core.errors import DataError, excerpt
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import is_list, one_or_many
from blocks.kinds.vision.transforms.layers import Layers

# torchvision's transforms draw from the global generator, so on threads they would not be repeatable, and
# they would disturb the caller's own random numbers.

_ON_THE_DEFAULT_DEVICE = {torch.rand, torch.randn, torch.randint, torch.randperm}
_TAKE_A_GENERATOR = {
    *_ON_THE_DEFAULT_DEVICE,
    torch.multinomial,
    torch.bernoulli,
    torch.normal,
    torch.poisson,
    Tensor.uniform_,
    Tensor.normal_,
    Tensor.random_,
    Tensor.bernoulli,
    Tensor.bernoulli_,
    Tensor.exponential_,
    Tensor.multinomial,
}
_LIKE: dict[Any, Callable[..., Tensor]] = {torch.rand_like: Tensor.uniform_, torch.randn_like: Tensor.normal_}
_MOST_TILTED = 64


class Seeded(TorchFunctionMode):
    """While it is entered, this thread's draws follow `seed`."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _LIKE and "generator" not in kwargs:
            func, args, kwargs = _LIKE[func], [torch.empty_like(*args, **kwargs)], {}
        if func in _TAKE_A_GENERATOR and kwargs.get("generator") is None:
            kwargs = {**kwargs, "generator": self._generator(_device_of(func, args, kwargs))}
        return func(*args, **kwargs)

    def _generator(self, device: torch.device) -> torch.Generator:
        if device not in self._generators:
            self._generators[device] = torch.Generator(device).manual_seed(self._seed)
        return self._generators[device]


class Tilted(TorchFunctionMode):
    """While it is entered, this thread's first draws from 0 to 1 give `value`, unless that is `None`."""

    def __init__(self, value: float | None) -> None:
        self._value = value
        # A loop that draws until it is content must end.
        self._left = _MOST_TILTED

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        is_chance = func is torch.rand or (func is Tensor.uniform_ and tuple(args[1:]) in ((), (0, 1)))
        if self._value is not None and is_chance and self._left:
            self._left -= 1
            result.fill_(self._value)
        return result


def _device_of(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> torch.device:
    """Where a draw is made, which is where its generator must be."""
    if kwargs.get("device") is not None:
        return torch.device(kwargs["device"])
    devices = [each.device for each in (*args, *kwargs.values()) if isinstance(each, Tensor)]
    if not devices and func in _ON_THE_DEFAULT_DEVICE:
        return torch.get_default_device()
    # A single number on the CPU may stand beside tensors on any device.
    return next((each for each in devices if each.type != "cpu"), torch.device("cpu"))


@saved_as("TrainOnly")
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
