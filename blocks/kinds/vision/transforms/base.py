"""What the transforms of images have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import ClassVar, TypeAlias

import numpy as np
from torch import Tensor

from blocks.api.transform import Step, Transform
from blocks.core.checks import bad_value, require_choice
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import IMAGE, Spec
from blocks.core.types import Array, Floats, Size, is_list, one_or_many

Draw: TypeAlias = float | list[float] | tuple[float, ...] | None
DrawCheck: TypeAlias = Callable[[str, float], float]

PadMode = SimpleNamespace(Zeros="zeros", Border="border", Reflection="reflection")
"""Names for the values of `pad_mode`."""
MODES = ("bilinear", "bicubic", "nearest")


class ImageTransform(Transform):
    _renderer: ClassVar[str] = IMAGE


class Geometric(ImageTransform, ABC):
    """A transform that is a matrix per sample, so that a chain of them is one resampling."""

    _aligned: ClassVar[bool] = True
    """Whether it only crops, pads, scales, flips and turns by quarters, which needs no warp."""
    _steady: ClassVar[bool] = True
    """Whether its scale is the same for every draw."""
    _turns: ClassVar[bool] = False
    """Whether it may swap height and width."""
    _crops: ClassVar[bool] = False
    _settles: ClassVar[bool] = False
    """Whether it is never folded into a crop, which would round that to other pixels than it names."""

    @abstractmethod
    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        """The matrices for inputs of `[N, 2]` sizes, and the sizes of the outputs."""

    def _reach(self, sizes: Floats) -> Floats:
        """`[N, 2]`: the most output pixels that any draw makes of one input pixel, along each input axis.

        Images are decoded no finer than this needs.
        """
        return self._resized(sizes) / sizes

    def _mirrors(self, spec: Spec) -> bool:
        """Whether any draw may mirror an image of `spec`."""
        return False

    def _resized(self, sizes: Floats) -> Floats:
        return sizes if self._size is None else np.broadcast_to(np.array(self._size, float), sizes.shape)

    @property
    def _size(self) -> Size | None:
        return getattr(self, "size", None)

    @property
    def _pads(self) -> bool:
        """Whether its output may reach beyond its input."""
        return False

    @property
    def _pad_mode(self) -> str | None:
        return getattr(self, "pad_mode", None)

    @property
    def _mode(self) -> str:
        return getattr(self, "mode", "bilinear")

    def _on_array(self, batch: Tensor, steps: Sequence[Step], draws: Draws) -> Tensor:
        # Rendering imports the transforms.
        from blocks.kinds.vision.rendering.painting import resampled_array

        return resampled_array(batch, steps, draws)

    def _map(self, spec: Spec) -> Spec:
        return spec if self._size is None else spec.resized(self._size)


def require_pad_mode(value: str | None) -> str | None:
    return None if value is None else require_choice("pad_mode", value, tuple(vars(PadMode).values()))


def require_draw(name: str, value: Draw, check: DrawCheck) -> Draw:
    """A fixed draw: one value for every sample, or one for each place in the batch."""
    if callable(value):
        raise bad_value(name, value, "a number, or a list with a number for each place in the batch")
    if value is None:
        return None
    checked = tuple(check(name, each) for each in one_or_many(value))
    return checked if is_list(value) else checked[0]


def fixed_or(fixed: Draw, drawn: Array) -> Array:
    """The user's fixed draw if there is one, else the random one."""
    if not isinstance(fixed, tuple):
        return drawn if fixed is None else np.full(len(drawn), fixed)
    if len(fixed) < len(drawn):
        raise DataError(
            f"`draw` lists {len(fixed)} values, but the batch has {len(drawn)} samples. "
            "Give one for each, or a single number."
        )
    return np.array(fixed[: len(drawn)])
