"""Standardising each channel."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from blocks.api.transform import SplitOnly, Transform, upload
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted
from blocks.core.foreign import RefusesFastai
from blocks.core.spec import IMAGE, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Floats

imagenet_stats = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
cifar_stats = ([0.491, 0.482, 0.447], [0.247, 0.243, 0.261])
mnist_stats = ([0.131], [0.308])
_UNLIKE_INPUTS = " Input images that differ in their channels need one `mean` and one `std` for all."


@dataclass(frozen=True)
class Affine:
    """Per channel, a scale and a shift: what some `Normalize` in a row come to."""

    scale: Floats
    shift: Floats
    axis: int

    def apply(self, batch: Tensor) -> Tensor:
        shape = _along(self.axis, batch.ndim)
        scale, shift = (upload(each.reshape(shape), batch.device) for each in (self.scale, self.shift))
        return torch.addcmul(shift, batch, scale)


@saved_as("Normalize")
@declaration
class Normalize(Transform, RefusesFastai):
    """Subtract `mean` and divide by `std`: one number each, or one per channel.

    With neither, both are measured on up to 2048 training rows when the loaders are built. Among a table's
    `procs` it standardises the continuous columns. For arrays, `axis` is the axis of the batch that holds the
    channels: -1 for `[B, T, F]`, and 1 for `[B, C, T]`. It is 1 for statistics that you give, and for measuring
    `[B, F]` and `[B, C, H, W]`; to measure any other shape, it must be given.

    `show_batch` and `decode_batch` undo it, as they do a `Normalize` of torchvision or albumentations.
    """

    mean: ArrayLike | None = None
    std: ArrayLike | None = None
    _: KW_ONLY
    axis: int | None = None

    def __post_init__(self) -> None:
        if self.axis is not None and (type(self.axis) is not int or self.axis == 0):
            raise bad_value("axis", self.axis, "an axis after the batch's own, such as 1 or -1")
        if self.mean is None and self.std is None:
            return
        if self.mean is None or self.std is None:
            raise DataError(
                "Normalize needs both `mean` and `std`, or neither. To pass a pair of statistics, unpack it: "
                "Normalize.from_stats(*imagenet_stats)."
            )
        mean, std = _per_channel("mean", self.mean), _per_channel("std", self.std)
        if min(std) <= 0:
            raise bad_value("std", self.std, "above 0")
        if len(mean) != len(std) and 1 not in (len(mean), len(std)):
            raise DataError(
                f"Normalize got {len(mean)} means and {len(std)} stds. Give one of each per channel."
            )
        settle(self, mean=mean, std=std)

    @classmethod
    def from_stats(cls, mean: ArrayLike, std: ArrayLike | None = None) -> Self:
        """From known statistics, as in `Normalize.from_stats(*imagenet_stats)`."""
        return cls(mean, std)

    @property
    def _statistics(self) -> Self:
        return self

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self

    def _map(self, spec: Spec) -> Spec:
        # After a function, neither the channels nor the number of axes is known.
        if spec.shape and spec.channels is not None:
            self._require_fitting((None, *spec.shape), is_image=spec.kind == IMAGE)
        return spec

    def _axis_in(self, shape: Sequence[int | None]) -> int:
        """The axis of the channels, counted from the front, in a batch of `shape`."""
        if self.axis is not None and abs(self.axis) >= len(shape):
            raise DataError(
                f"Normalize has axis={self.axis}, but the batch has {counted(len(shape), 'axis', 'axes')}, of "
                "which axis 0 holds the samples."
            )
        return (self.axis or 1) % len(shape)

    def _require_fitting(self, shape: Sequence[int | None], *, is_image: bool = False) -> None:
        axis = self._axis_in(shape)
        if is_image and axis != 1:
            raise DataError("The channels of an image are always on axis 1. Leave Normalize's `axis` out.")
        channels = shape[axis] if axis else 1
        if self.mean is None or channels is None:
            return
        if (given := max(np.array(each).size for each in (self.mean, self.std))) not in (1, channels):
            other = ""
            if is_image and given == 3:
                other = ', or load the images with ImageBlock(mode="RGB")'
            elif not is_image and len(shape) > 2:
                other = f", or pass `axis` if the channels are not on axis {axis}"
            raise DataError(
                f"Normalize has statistics for {given} channels, but the input has "
                f"{counted(channels, 'channel')}. Use Normalize() to measure them from your data{other}."
                + _UNLIKE_INPUTS
                * is_image
            )

    def _require_one_split(self, wrapper: SplitOnly) -> None:
        raise DataError(
            f"{wrapper._name}(Normalize) would give validation another scale than training. Unwrap it."
        )

    def _after(self, earlier: Affine | None) -> Affine:
        """This and the normalising just before it, as one."""
        if earlier is not None and earlier.axis != (self.axis or 1):
            raise DataError("Two Normalize in a row need the same `axis`. Keep one of them.")
        scale, shift = (earlier.scale, earlier.shift) if earlier else (1.0, 0.0)
        mean, std = np.array(self.mean), np.array(self.std)
        return Affine(scale / std, (shift - mean) / std, self.axis or 1)

    def _undo(self, batch: Tensor) -> Tensor:
        shape = _along(self.axis or 1, batch.ndim)
        return batch * batch.new_tensor(self.std).view(shape) + batch.new_tensor(self.mean).view(shape)


def _along(axis: int, axes: int) -> tuple[int, ...]:
    """The shape in which a list of numbers runs along `axis` of a batch with that many axes."""
    return (-1, *[1] * (axes - 1 - axis % axes))


def _per_channel(name: str, value: object) -> tuple[float, ...]:
    wanted = "a number, or a list with one for each channel"
    try:
        numbers = np.array(value.tolist() if hasattr(value, "tolist") else value, dtype=float).squeeze()
    except (TypeError, ValueError) as error:
        raise bad_value(name, value, wanted) from error
    if numbers.ndim > 1 or numbers.size == 0 or not np.isfinite(numbers).all():
        raise bad_value(name, value, wanted)
    return tuple(numbers.ravel().tolist())
