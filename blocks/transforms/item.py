"""The item transforms that bring images of any size to one size, and those that mirror them."""

from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_choice, require_probability, require_size
from blocks.core.draws import Draws
from blocks.core.errors import warn
from blocks.core.lists import is_list
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Floats, Size
from blocks.transforms.base import Geometric, Stage, Transform, require_pad_mode
from blocks.transforms.matrices import SYMMETRIES, affine, from_unit, scaling, to_unit

ResizeMethod = SimpleNamespace(Squish="squish", Crop="crop", Pad="pad")
"""Names for the values of `Resize`'s `method`."""

# Pillow's numbers for its filters, which is how fastai's `resamples` names them.
NEAREST, BILINEAR, BICUBIC = 0, 2, 3
_MODE_OF_FILTER = {NEAREST: "nearest", BILINEAR: "bilinear", BICUBIC: "bicubic"}


def require_resamples(value: Any) -> tuple[int, int]:
    if not (is_list(value) and len(value) == 2 and value[0] in _MODE_OF_FILTER and value[1] == NEAREST):
        wanted = "a pair of Pillow's filters: NEAREST, BILINEAR or BICUBIC for images, then NEAREST for masks"
        raise bad_value("resamples", value, wanted)
    return int(value[0]), NEAREST


def resampling_mode(resamples: tuple[int, int]) -> str:
    return _MODE_OF_FILTER[resamples[0]]


class _ItemGeometric(Geometric):
    _stage: ClassVar[Stage] = "item"

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        return self if training or self._size is not None else None


@declaration
class Resize(_ItemGeometric):
    """Bring every image to `size`, an int or `(height, width)`.

    `method="crop"` keeps the aspect ratio and cuts off what is over, `"pad"` keeps it and fills what is
    missing as `pad_mode` says, and `"squish"` stretches. The place of the crop or of the padded image is
    random in training, and central in validation.
    """

    size: int | Size
    method: str = "crop"
    pad_mode: str | None = None
    resamples: tuple[int, int] = (BILINEAR, NEAREST)

    _crops: ClassVar[bool] = True
    _counterpart: ClassVar[str] = "aug_transforms(size=...)"

    def __post_init__(self) -> None:
        settle(self, size=require_size("size", self.size), resamples=require_resamples(self.resamples))
        require_choice("method", self.method, tuple(vars(ResizeMethod).values()))
        if require_pad_mode(self.pad_mode) and self.method == "squish":
            warn('Resize(method="squish") never pads, so `pad_mode` does nothing. Leave it out.')

    @property
    def _pads(self) -> bool:
        return self.method == "pad"

    @property
    def _mode(self) -> str:
        return resampling_mode(self.resamples)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        factors, resized = 1 / self._reach(sizes), self._resized(sizes)
        return scaling(factors, draws.uniform(0, sizes - factors * resized, 2)), resized

    def _reach(self, sizes: Floats) -> Floats:
        stretch = super()._reach(sizes)
        if self.method == "squish":
            return stretch
        kept: Floats = (stretch.min if self._pads else stretch.max)(axis=1, keepdims=True).repeat(2, axis=1)
        return kept


class _Window(_ItemGeometric):
    _crops: ClassVar[bool] = True

    def __post_init__(self) -> None:
        settle(self, size=require_size("size", self._size))
        require_pad_mode(self._pad_mode)

    @property
    def _pads(self) -> bool:
        return True

    def _reach(self, sizes: Floats) -> Floats:
        return np.ones_like(sizes)


@declaration
class CropPad(_Window):
    """Take `size` from the centre without scaling, and pad an image that is smaller."""

    size: int | Size
    pad_mode: str | None = "zeros"

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        return scaling(np.ones_like(sizes), (sizes - resized) // 2), resized


@declaration
class RandomCrop(_Window):
    """Take `size` from a random place without scaling, or from the centre in validation."""

    size: int | Size
    pad_mode: str | None = "zeros"

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self if training else CropPad(self.size, self.pad_mode)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        spare = sizes - resized
        return scaling(np.ones_like(sizes), np.sign(spare) * draws.integers(abs(spare) + 1, 2)), resized


@declaration
class FlipItem(_ItemGeometric):
    """Mirror left and right, with probability `p`."""

    p: float = 0.5

    _counterpart: ClassVar[str] = "Flip"

    def __post_init__(self) -> None:
        require_probability("p", self.p)

    def _mirrors(self, spec: Spec) -> bool:
        return self.p > 0

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        return symmetries(draws.chance(self.p).astype(int), sizes, sizes), sizes


@declaration
class DihedralItem(_ItemGeometric):
    """With probability `p`, take one of the eight flips and quarter turns."""

    p: float = 1.0

    _turns: ClassVar[bool] = True
    _counterpart: ClassVar[str] = "Dihedral"

    def __post_init__(self) -> None:
        require_probability("p", self.p)

    def _mirrors(self, spec: Spec) -> bool:
        return self.p > 0

    def _map(self, spec: Spec) -> Spec:
        is_square = spec.size is not None and spec.size[0] == spec.size[1]
        return spec if is_square else spec.resized(None)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        chosen = draws.integers(len(SYMMETRIES)) * draws.chance(self.p)
        turned = np.where(SYMMETRIES[chosen, 0, :1] == 0, sizes[:, ::-1], sizes)
        return symmetries(chosen, sizes, turned), turned


def symmetries(chosen: Any, sizes: Floats, resized: Floats) -> Floats:
    """The matrices of the chosen flips and quarter turns, with the output stretched over the whole input."""
    return from_unit(sizes) @ affine(SYMMETRIES[chosen]) @ to_unit(resized)
