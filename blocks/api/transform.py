"""Transforms of any kind of data: the base class, a user's function, and how a list of them is read."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, ClassVar, Literal, TypeAlias, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from blocks.core.checks import bad_value, called
from blocks.core.draws import Draws, Seeded
from blocks.core.errors import DataError, excerpt
from blocks.core.foreign import refuse_fastai
from blocks.core.machine import to_device
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.tags import saved_as
from blocks.core.types import is_list, one_or_many

if TYPE_CHECKING:
    from blocks.api.normalize import Normalize

Stage = Literal["item", "batch"]


class Transform:
    """One entry of `item_tfms` or `batch_tfms`: frozen, stateless, and able to say what it does to a spec.

    A transform for a kind of your own sets `_renderer` to the `kind` of the `Renderer` that carries it out.
    """

    _stage: ClassVar[Stage | None] = "batch"
    """The list that it belongs in; `None` for either."""
    _counterpart: ClassVar[str | None] = None
    """What does the same job in the other list."""
    _renderer: ClassVar[str | None] = None
    """The `kind` of the renderer that carries it out; `None` for any."""
    _rendered: ClassVar[bool] = True
    """Otherwise the loader runs it on the finished batch, and no renderer sees it."""
    _changes_targets: ClassVar[bool] = False

    @property
    def _name(self) -> str:
        return type(self).__name__

    @property
    def _statistics(self) -> "Normalize | None":
        """How it standardises the channels, if it is known to."""
        return None

    def _form(self, spec: Spec, training: bool) -> "Transform | None":
        """What runs on members of `spec` in training, or in validation."""
        return self if training else None

    def _map(self, spec: Spec) -> Spec:
        """The spec of a member after this transform. It refuses a member that it cannot work on."""
        return spec

    def _require_listed(self, stage: Stage) -> None:
        """Refuse a place in that list. This is asked of what a user declares, and not of what is loaded."""
        if self._stage in (None, stage):
            return
        instead = f", or use {self._counterpart} here" if self._counterpart else ""
        preset = " All of aug_transforms() goes there too." if stage == "item" and self._rendered else ""
        raise DataError(
            f"{self._name} is among the {stage} transforms, but it works on "
            f"{'whole batches' if stage == 'item' else 'single images, before they are stacked'}. "
            f"Move it to {self._stage}_tfms{instead}.{preset}"
        )

    def _require_one_split(self, wrapper: "SplitOnly") -> None:
        """Refuse to run in that split alone."""

    def _on_array(self, batch: Tensor, steps: Sequence["Step"], draws: Draws) -> Tensor:
        """Carry out `steps` of this kind, which stand in for random functions in validation, on an array."""
        raise self._no_renderer()

    def _no_renderer(self) -> DataError:
        """The error where no block takes this transform."""
        return DataError(
            f"{self._name} works on images, but no block is an ImageBlock, so it would do "
            "nothing. Use ImageBlock, which also takes arrays, or change single values in get_x or with "
            "TransformBlock(type_tfms=...)."
        )


@dataclass(frozen=True)
class SplitOnly(Transform):
    transform: object

    _stage: ClassVar[None] = None
    _training: ClassVar[bool]

    def __post_init__(self) -> None:
        if not (callable(self.transform) or isinstance(self.transform, Transform) or is_list(self.transform)):
            raise bad_value("transform", self.transform, "a function or a transform")

    @property
    def _inner(self) -> Transform:
        """Once its list is read, it holds one transform."""
        return cast(Transform, self.transform)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training != self._training:
            return None
        form = self._inner._form(spec, training)
        if form is None and not training:
            raise DataError(
                f"ValidOnly({unwrapped(self)._name}) would never run: validation draws nothing, so a random "
                "transform is left out there. Unwrap it, or write the change as a function."
            )
        return form


@saved_as("TrainOnly")
@declaration
class TrainOnly(SplitOnly):
    """Run a function or a transform, or a list of them, on training batches alone."""

    _training: ClassVar[bool] = True


@saved_as("ValidOnly")
@declaration
class ValidOnly(SplitOnly):
    """Run a function or a transform, or a list of them, on validation and test batches alone."""

    _training: ClassVar[bool] = False


def unwrapped(transform: Transform) -> Transform:
    return unwrapped(transform._inner) if isinstance(transform, SplitOnly) else transform


def runs_in(transform: Transform, training: bool) -> bool:
    """Whether no `TrainOnly` or `ValidOnly` keeps it from that split."""
    if not isinstance(transform, SplitOnly):
        return True
    return transform._training == training and runs_in(transform._inner, training)


@dataclass(frozen=True, eq=False)
class Function(Transform):
    """A user's function. It gets one sample among item transforms, and a whole member among batch transforms.

    What it draws from torch follows the seed, and so is the same for both images of a pair.
    """

    function: Any
    stage: Stage

    _stage: ClassVar[None] = None

    @property
    def _name(self) -> str:
        return getattr(self.function, "__name__", type(self.function).__name__)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        return self

    def _map(self, spec: Spec) -> Spec:
        """The size is taken to stay. That the samples of a batch agree is checked when they are joined."""
        return replace(spec, dtype=None, shape=spec.shape and (None, *spec.shape[1:]))

    def on_sample(self, sample: Tensor, draws: Draws, axes: str) -> Tensor:
        """`axes` has a letter for each axis that the result must have, as in "CHW"."""
        return self._checked(self._call(sample, draws), axes)

    def on_batch(self, batch: Tensor, draws: Draws) -> Tensor:
        result = self._checked(self._call(batch, draws))
        if result.shape[:1] != batch.shape[:1]:
            raise DataError(
                f"The batch function {self._name} turned {list(batch.shape)} into "
                f"{list(result.shape)}, so the inputs no longer match their targets. Keep the first axis."
            )
        return result

    def _call(self, tensor: Tensor, draws: Draws) -> object:
        with nullcontext() if draws.is_centred else Seeded(draws.seeds()[0]):
            return self.function(tensor)

    def _checked(self, result: object, axes: str = "") -> Tensor:
        if isinstance(result, Tensor) and (not axes or len(axes) == result.ndim):
            return result.as_subclass(Tensor)
        got = f"shape {list(result.shape)}" if isinstance(result, Tensor) else excerpt(type(result).__name__)
        wanted = f"a [{', '.join(axes)}] tensor" if axes else "a tensor"
        raise DataError(
            f"The {self.stage} transform {self._name} must return {wanted}, but it returned {got}."
        )


def upload(values: ArrayLike, device: torch.device) -> Tensor:
    """A small array on `device`, without waiting for the device, and without float64, which MPS lacks."""
    array = np.array(values, np.float32 if np.asarray(values).dtype.kind == "f" else None, order="C")
    return to_device(torch.from_numpy(array), device)


def is_plain_array(batch: Tensor) -> bool:
    """Whether NumPy can change it in place. torch would wake its threads, which then spin on the workers' cores."""
    return batch.is_cpu and batch.dtype == torch.float32 and batch.is_contiguous() and not batch.requires_grad


# Item and batch transforms number their streams of draws apart, so a change to one list leaves the other's.
FIRST_ITEM_PURPOSE, FIRST_BATCH_PURPOSE = 1, 1_000_000


@dataclass(frozen=True)
class Step:
    """A transform in the form that one split runs, with the spec that it gets and the spec that it gives."""

    purpose: int
    """The number of its stream of draws."""
    transform: Any
    before: Spec
    after: Spec
    declared: Transform
    """The entry of the list that it stands for, unwrapped."""


def steps_of(transforms: Sequence[Transform], spec: Spec, training: bool, first_purpose: int) -> list[Step]:
    steps = []
    for purpose, transform in enumerate(transforms, first_purpose):
        if (form := transform._form(spec, training)) is not None:
            steps.append(Step(purpose, form, spec, form._map(spec), unwrapped(transform)))
            spec = steps[-1].after
    return steps


Reader: TypeAlias = Callable[[object, Stage], Iterable[Transform] | None]
_READERS: list[Reader] = []


def reads_transforms(reader: Reader) -> Reader:
    """Let a kind translate entries, such as another library's transforms. It gives `None` for the others."""
    _READERS.append(reader)
    return reader


def read_transforms(given: object, stage: Stage) -> tuple[Transform, ...]:
    """What a user gave as `item_tfms` or `batch_tfms`, as a flat tuple."""
    transforms = tuple(transform for entry in one_or_many(given) for transform in _read(entry, stage))
    for first, second in pairwise(map(unwrapped, transforms)):
        if second._rendered and not first._rendered:
            raise DataError(
                f"{second._name} comes after {first._name}, whose result is the finished batch. Put "
                f"{first._name} last."
            )
    return transforms


def read_own_transforms(given: object, stage: Stage) -> tuple[Transform, ...] | None:
    """The same for a list of one block, which may have none."""
    if given is None:
        return None
    transforms = read_transforms(given, stage)
    for each in map(unwrapped, transforms):
        if each._changes_targets or not each._rendered:
            raise DataError(
                f"{each._name} works on the whole batch, and not on one block. Move it to the DataBlock's "
                "batch_tfms."
            )
    return transforms


def _read(entry: object, stage: Stage) -> Iterator[Transform]:
    refuse_fastai(entry, f"{stage}_tfms")
    if is_list(entry):
        yield from read_transforms(entry, stage)
    elif isinstance(entry, type):
        yield from _read(called(entry, f"{stage}_tfms"), stage)
    elif isinstance(entry, SplitOnly):
        for inner in read_transforms(entry.transform, stage):
            inner._require_one_split(entry)
            yield type(entry)(inner)
            if not runs_in(inner, entry._training):
                raise DataError(f"{entry._name}({inner._name}(...)) would never run. Keep one of the two.")
    elif isinstance(entry, Transform):
        entry._require_listed(stage)
        yield entry
    elif found := [known for reader in _READERS if (known := reader(entry, stage)) is not None]:
        yield from found[0]
    elif callable(entry):
        yield Function(entry, stage)
    else:
        hint = f" For a size, write Resize({entry})." if isinstance(entry, int) else ""
        raise DataError(
            f"{stage}_tfms holds {excerpt(entry)}, which is neither a transform nor a function.{hint}"
        )
