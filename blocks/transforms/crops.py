"""Crops of a random area and shape, for items and for batches."""

import math
from typing import Any, ClassVar

import numpy as np

from blocks.core.checks import bad_value, require_choice, require_number, require_positive, require_size
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.lists import is_list
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.types import Floats, Size
from blocks.transforms.base import MODES, Geometric, Stage, Transform
from blocks.transforms.item import BILINEAR, NEAREST, require_resamples, resampling_mode
from blocks.transforms.matrices import scaling

_ATTEMPTS = 10


class _ResizedCrop(Geometric):
    size: Any
    min_scale: float
    max_scale: float
    ratio: tuple[float, float]

    _steady: ClassVar[bool] = False
    _crops: ClassVar[bool] = True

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
        return scaling(crops / self.size, draws.integers(sizes - crops + 1, 2)), self._resized(sizes)

    def _reach(self, sizes: Floats) -> Floats:
        least_area = self.min_scale * sizes.prod(axis=1)[:, None]
        smallest = np.sqrt(least_area * (1 / self.ratio[1], self.ratio[0]))
        reach: Floats = self.size / np.minimum(smallest, _largest_crop(sizes, self.ratio))
        return reach


@declaration
class RandomResizedCrop(_ResizedCrop):
    """Crop from `min_scale` to `max_scale` of the area, with width over height in `ratio`, and resize it.

    Validation squishes the whole image to a little over `size`, by `val_xtra`, and crops its centre.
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
