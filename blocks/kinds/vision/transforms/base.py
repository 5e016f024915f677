"""What the transforms of images have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import ClassVar, TypeAlias

import numpy as np
from torch import Tensor

from blocks.api.transform import Step, Transform
from blocks.core.checks import bad_value, require_choice, require_number
from blocks.core.draws import Draws
from blocks.core.errors import DataError, counted
from blocks.core.spec import IMAGE, Spec
from blocks.core.strict import settle
from blocks.core.types import Array, Floats, Size, is_list, one_or_many
from blocks.kinds.vision.imaging.kernels import Fill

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
        return getattr(self, "pad_mode", None) or ("zeros" if self._fill else None)

    @property
    def _fill(self) -> Fill:
        """The level from 0 to 255 that "zeros" pads with, or one for each channel."""
        return getattr(self, "fill", 0)

    @property
    def _padding_argument(self) -> str:
        return "fill" if self._fill else "pad_mode"

    def _check_padding(self) -> None:
        require_pad_mode(self._pad_mode)
        if hasattr(self, "fill"):
            settle(self, fill=require_fill(self.fill))
        if self._fill and self._pad_mode != "zeros":
            raise DataError(
                f"{self._name} has fill={self._fill}, but pad_mode={self._pad_mode!r} pads with the image's own "
                "pixels. Drop one."
            )

    @property
    def _mode(self) -> str:
        return getattr(self, "mode", "bilinear")

    def _on_array(self, batch: Tensor, steps: Sequence[Step], draws: Draws) -> Tensor:
        # Rendering imports the transforms.
        from blocks.kinds.vision.rendering.painting import resampled_array

        return resampled_array(batch, steps, draws)

    def _map(self, spec: Spec) -> Spec:
        require_fill_fits(self._name, self._fill, spec)
        return spec if self._size is None else spec.resized(self._size)


def require_pad_mode(value: str | None) -> str | None:
    return None if value is None else require_choice("pad_mode", value, tuple(vars(PadMode).values()))


def require_fill(value: object) -> Fill:
    levels = tuple(require_number("fill", each, 0, 255) for each in (value if is_list(value) else [value]))
    if len(levels) not in (1, 3, 4):
        raise bad_value("fill", value, "a level from 0 to 255, or (red, green, blue)")
    if any(level % 1 for level in levels):
        raise bad_value("fill", value, "a whole level from 0 to 255", "For a mid grey, write fill=128.")
    return int(levels[0]) if len(set(levels)) == 1 else tuple(map(int, levels))


def require_fill_fits(name: str, fill: Fill, spec: Spec) -> None:
    if isinstance(fill, tuple) and spec.channels not in (None, len(fill)):
        raise DataError(
            f"{name} has {len(fill)} levels in `fill`, but the images have {counted(spec.channels or 0, 'channel')}. "
            "Give one level, or one for each channel."
        )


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
