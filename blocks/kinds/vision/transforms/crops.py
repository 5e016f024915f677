"""Resizes and crops, and the flips of single images."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from types import SimpleNamespace
from typing import ClassVar

import numpy as np

from blocks.api.transform import Stage, Transform
from blocks.core.checks import (
    bad_value,
    require_choice,
    require_number,
    require_positive,
    require_probability,
    require_size,
)
from blocks.core.draws import Draws
from blocks.core.errors import DataError, warn
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Floats, Ints, Size, is_list
from blocks.kinds.vision.imaging.kernels import Fill
from blocks.kinds.vision.transforms.base import MODES, Geometric
from blocks.kinds.vision.transforms.matrices import SYMMETRIES, affine, from_unit, scaling, to_unit

ResizeMethod = SimpleNamespace(Squish="squish", Crop="crop", Pad="pad")
"""Names for the values of `Resize`'s `method`."""

# Pillow's numbers for its filters, which is how fastai's `resamples` names them.
NEAREST, BILINEAR, BICUBIC = 0, 2, 3
_MODE_OF_FILTER = {NEAREST: "nearest", BILINEAR: "bilinear", BICUBIC: "bicubic"}


def require_resamples(value: Sequence[int]) -> tuple[int, int]:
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


@saved_as("Resize")
@declaration
class Resize(_ItemGeometric):
    """Bring every image to `size`, an int or `(height, width)`.

    `method="crop"` keeps the aspect ratio and cuts off what is over, `"pad"` keeps it and fills what is
    missing as `pad_mode` or `fill` says, and `"squish"` stretches. The place of the crop or of the padded image is
    random in training, and central in validation.

    `resamples` is a pair of Pillow's filters: `NEAREST`, `BILINEAR` or `BICUBIC` for images, then `NEAREST` for masks.
    `pad_mode` and `fill` are as for `aug_transforms`, here and in the crops.
    """

    size: int | Size
    method: str = "crop"
    pad_mode: str | None = None
    resamples: tuple[int, int] = (BILINEAR, NEAREST)
    _: KW_ONLY
    fill: Fill = 0

    _crops: ClassVar[bool] = True
    _counterpart: ClassVar[str] = "aug_transforms(size=...)"

    def __post_init__(self) -> None:
        settle(self, size=require_size("size", self.size), resamples=require_resamples(self.resamples))
        require_choice("method", self.method, tuple(vars(ResizeMethod).values()))
        self._check_padding()
        if self._pad_mode and self.method == "squish":
            warn(
                f'Resize(method="squish") never pads, so `{self._padding_argument}` does nothing. Leave it out.'
            )

    def _require_listed(self, stage: Stage) -> None:
        if self._pad_mode and self.method == "crop":
            name = self._padding_argument
            raise DataError(
                f'Resize has {name}={getattr(self, name)!r}, but its method is "crop", which never pads. Pass '
                f'method="pad" to keep the whole image, or leave `{name}` out to crop it.'
            )
        super()._require_listed(stage)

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
        self._check_padding()

    @property
    def _pads(self) -> bool:
        return True

    def _reach(self, sizes: Floats) -> Floats:
        return np.ones_like(sizes)


@saved_as("CropPad")
@declaration
class CropPad(_Window):
    """Take `size` from the centre without scaling, and pad an image that is smaller."""

    size: int | Size
    pad_mode: str | None = "zeros"
    _: KW_ONLY
    fill: Fill = 0

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        return scaling(np.ones_like(sizes), (sizes - resized) // 2), resized


@saved_as("RandomCrop")
@declaration
class RandomCrop(_Window):
    """Take `size` from a random place without scaling, or from the centre in validation."""

    size: int | Size
    pad_mode: str | None = "zeros"
    _: KW_ONLY
    fill: Fill = 0

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self if training else CropPad(self.size, self.pad_mode, fill=self.fill)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        spare = sizes - resized
        return scaling(np.ones_like(sizes), np.sign(spare) * draws.integers(abs(spare) + 1, 2)), resized


@saved_as("FlipItem")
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


@saved_as("DihedralItem")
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


def symmetries(chosen: Ints, sizes: Floats, resized: Floats) -> Floats:
    """The matrices of the chosen flips and quarter turns, with the output stretched over the whole input."""
    return from_unit(sizes) @ affine(SYMMETRIES[chosen]) @ to_unit(resized)


_ATTEMPTS = 10


class _ResizedCrop(Geometric):
    size: int | Size
    min_scale: float
    max_scale: float
    ratio: tuple[float, float]

    _steady: ClassVar[bool] = False
    _crops: ClassVar[bool] = True
    _centres_largest: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_positive("min_scale", self.min_scale, most=1)
        require_positive("max_scale", self.max_scale, most=1)
        if self.min_scale > self.max_scale:
            raise DataError(f"min_scale={self.min_scale} is above max_scale={self.max_scale}. Swap them.")
        ratio = tuple(require_positive("ratio", end) for end in self.ratio) if is_list(self.ratio) else ()
        if len(ratio) != 2 or ratio[0] > ratio[1]:
            raise bad_value("ratio", self.ratio, "(least, most) width over height, such as (3/4, 4/3)")
        settle(self, size=require_size("size", self.size), ratio=ratio)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        areas = draws.uniform(self.min_scale, self.max_scale, _ATTEMPTS) * sizes.prod(axis=1)[:, None]
        ratios = np.exp(draws.uniform(math.log(self.ratio[0]), math.log(self.ratio[1]), _ATTEMPTS))
        tried = np.rint(np.sqrt(np.stack([areas / ratios, areas * ratios], axis=2))).clip(min=1)
        fits = (tried <= sizes[:, None]).all(axis=2)
        first_fit = tried[np.arange(len(sizes)), fits.argmax(axis=1)]
        # A long, thin image may fit no attempt. It gets its largest crop, still at a random place.
        crops = np.where(fits.any(axis=1)[:, None], first_fit, _largest_crop(sizes, self.ratio))
        starts = draws.integers(sizes - crops + 1, 2)
        if self._centres_largest:
            starts = np.where(fits.any(axis=1)[:, None], starts, (sizes - crops) // 2)
        return scaling(crops / self.size, starts), self._resized(sizes)

    def _reach(self, sizes: Floats) -> Floats:
        least_area = self.min_scale * sizes.prod(axis=1)[:, None]
        smallest = np.sqrt(least_area * (1 / self.ratio[1], self.ratio[0]))
        reach: Floats = self.size / np.minimum(smallest, _largest_crop(sizes, self.ratio))
        return reach


@saved_as("RandomResizedCrop")
@declaration
class RandomResizedCrop(_ResizedCrop):
    """Crop from `min_scale` to `max_scale` of the area, with width over height in `ratio`, and resize it.

    Validation squishes the whole image to a little over `size`, by `val_xtra`, and crops its centre.
    `resamples` is as for `Resize`.
    """

    size: int | Size
    min_scale: float = 0.08
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    resamples: tuple[int, int] = (BILINEAR, NEAREST)
    val_xtra: float = 0.14
    max_scale: float = 1.0

    _stage: ClassVar[Stage] = "item"
    _counterpart: ClassVar[str] = "RandomResizedCropGPU"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("val_xtra", self.val_xtra, least=0)
        settle(self, resamples=require_resamples(self.resamples))

    @property
    def _mode(self) -> str:
        return resampling_mode(self.resamples)

    def _form(self, spec: Spec, training: bool) -> Transform:
        height, width = size = require_size("size", self.size)
        margin = 8 * math.ceil(max(size) * self.val_xtra / 8)
        shares = (height / (height + margin), width / (width + margin))
        return self if training else CentreCrop(size, shares, mode=self._mode)


@saved_as("RandomResizedCropGPU")
@declaration
class RandomResizedCropGPU(_ResizedCrop):
    """`RandomResizedCrop` among the batch transforms, on any device.

    Validation takes the largest centre crop within `ratio`, with its sides scaled by `valid_scale`.
    """

    size: int | Size
    min_scale: float = 0.08
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    mode: str = "bilinear"
    valid_scale: float = 1.0
    max_scale: float = 1.0

    _counterpart: ClassVar[str] = "RandomResizedCrop"

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("mode", self.mode, MODES)
        require_positive("valid_scale", self.valid_scale, most=1)

    def _form(self, spec: Spec, training: bool) -> Transform:
        size = require_size("size", self.size)
        return self if training else CentreCrop(size, (self.valid_scale,) * 2, self.ratio, self.mode)


@declaration
class CentreCrop(Geometric):
    """What a random crop is in validation: `shares` of the sides of the largest crop within `ratio`."""

    size: Size
    shares: tuple[float, float] = (1.0, 1.0)
    ratio: tuple[float, float] | None = None
    mode: str = "bilinear"

    _crops: ClassVar[bool] = True

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        crops = self._crop(sizes)
        return scaling(crops / self.size, (sizes - crops) / 2), self._resized(sizes)

    def _reach(self, sizes: Floats) -> Floats:
        reach: Floats = self.size / self._crop(sizes)
        return reach

    def _crop(self, sizes: Floats) -> Floats:
        crops: Floats = (sizes if self.ratio is None else _largest_crop(sizes, self.ratio)) * self.shares
        return crops


def _largest_crop(sizes: Floats, ratio: tuple[float, float]) -> Floats:
    crops: Floats = np.minimum(sizes, np.floor(sizes[:, ::-1] * (1 / ratio[0], ratio[1]) + 1e-6)).clip(min=1)
    return crops
