"""The batch transforms that flip, rotate, zoom and tilt, and the base class for a user's own."""

from abc import abstractmethod
from dataclasses import KW_ONLY
from functools import partial
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from blocks.api.transform import Transform
from blocks.core.checks import (
    require_choice,
    require_flag,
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
from blocks.core.types import Floats, Size
from blocks.kinds.vision.imaging.kernels import Fill
from blocks.kinds.vision.transforms.base import (
    MODES,
    Draw,
    DrawCheck,
    Geometric,
    fixed_or,
    require_draw,
)
from blocks.kinds.vision.transforms.matrices import (
    IS_MIRRORED,
    SYMMETRIES,
    affine,
    as_xy,
    from_unit,
    scaling,
    through_corners,
    to_unit,
)

_CORNERS = np.array([[-1.0, -1.0], [1.0, -1.0], [-1.0, 1.0], [1.0, 1.0]])
# When the two tilts add up to 1, the picture folds over itself.
_MOST_TILT = 0.9


@saved_as("stretch")
@declaration
class Stretch(Geometric):
    """The whole picture at `size`: all that is left of a random transform's `size` in validation."""

    size: Size
    mode: str = "bilinear"

    def _form(self, spec: Spec, training: bool) -> Transform:
        return self

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        return scaling(sizes / resized), resized


class _Augmentation(Geometric):
    """The arguments that these transforms share.

    `p` is the chance that a sample is changed, `draw` fixes what would be drawn, `size` resizes the result,
    and `batch=True` gives all samples of a batch one draw. `fill` pads with that level from 0 to 255.
    """

    p: float
    mode: str
    batch: bool

    @property
    def _mode(self) -> str:
        # A plain flip resamples nothing, so its mode must not take over the resize that it is folded into.
        return "bilinear" if self._aligned and self._size is None else self.mode

    def _check(self, **draw_checks: DrawCheck) -> None:
        require_probability("p", self.p)
        require_flag("batch", self.batch)
        require_choice("mode", self.mode, MODES)
        settle(self, size=None if self._size is None else require_size("size", self._size))
        settle(
            self,
            **{name: require_draw(name, getattr(self, name), check) for name, check in draw_checks.items()},
        )
        self._check_padding()
        if self._pad_mode and not self._pads:
            warn(
                f"This {self._name} never pads, so `{self._padding_argument}` does nothing. Give it to Rotate, "
                "Warp, or a Zoom with min_zoom below 1."
            )
        if self.mode != self._mode:
            warn(f"{self._name} resamples nothing without a `size`, so `mode` does nothing. Leave it out.")

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training:
            return self
        return None if self._size is None else Stretch(self._size, self._mode)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        resized = self._resized(sizes)
        matrices = self._unit_matrices(draws.shared() if self.batch else draws, sizes)
        return from_unit(sizes) @ matrices @ to_unit(resized), resized

    @abstractmethod
    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        """In coordinates that run from -1 to 1 across the image."""


def _may_mirror(p: float, draw: Draw) -> bool:
    return p > 0 and (draw is None or bool(IS_MIRRORED[np.array(draw, int)].any()))


@saved_as("Flip")
@declaration
class Flip(_Augmentation):
    """Mirror left and right, with probability `p`."""

    p: float = 0.5
    draw: Draw = None
    size: int | Size | None = None
    mode: str = "bilinear"
    pad_mode: str | None = None
    _: KW_ONLY
    batch: bool = False

    _counterpart: ClassVar[str] = "FlipItem"

    def __post_init__(self) -> None:
        self._check(draw=partial(require_choice, choices=(0, 1)))

    def _mirrors(self, spec: Spec) -> bool:
        return _may_mirror(self.p, self.draw)

    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        return affine(SYMMETRIES[fixed_or(self.draw, np.ones(len(draws), int)) * draws.chance(self.p)])


@saved_as("Dihedral")
@declaration
class Dihedral(_Augmentation):
    """With probability `p`, take one of the eight flips and quarter turns. The size stays as it is."""

    p: float = 0.5
    draw: Draw = None
    size: int | Size | None = None
    mode: str = "bilinear"
    pad_mode: str | None = None
    batch: bool = False

    _counterpart: ClassVar[str] = "DihedralItem"

    def __post_init__(self) -> None:
        self._check(draw=partial(require_choice, choices=range(len(SYMMETRIES))))

    def _mirrors(self, spec: Spec) -> bool:
        return _may_mirror(self.p, self.draw)

    def _reach(self, sizes: Floats) -> Floats:
        reach: Floats = self._resized(sizes).max(axis=1, keepdims=True) / sizes
        return reach

    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        return affine(SYMMETRIES[fixed_or(self.draw, draws.integers(len(SYMMETRIES))) * draws.chance(self.p)])


@saved_as("Rotate")
@declaration
class Rotate(_Augmentation):
    """Rotate by up to `max_deg` degrees either way, with probability `p`. A positive `draw` is clockwise."""

    max_deg: float = 10.0
    p: float = 0.5
    draw: Draw = None
    size: int | Size | None = None
    mode: str = "bilinear"
    pad_mode: str | None = None
    _: KW_ONLY
    batch: bool = False
    fill: Fill = 0

    _aligned: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_number("max_deg", self.max_deg, least=0)
        self._check(draw=require_number)

    @property
    def _pads(self) -> bool:
        return True

    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        angles = np.radians(
            fixed_or(self.draw, draws.uniform(-self.max_deg, self.max_deg)) * draws.chance(self.p)
        )
        cos, sin, aspect = np.cos(angles), np.sin(angles), sizes[:, 1] / sizes[:, 0]
        return affine(np.stack([cos, -sin * aspect, sin / aspect, cos], axis=1).reshape(-1, 2, 2))


@saved_as("Zoom")
@declaration
class Zoom(_Augmentation):
    """Zoom by `min_zoom` to `max_zoom` on a random point, with probability `p`.

    `draw_x` and `draw_y` fix that point, from 0 (left, top) to 1.
    """

    min_zoom: float = 1.0
    max_zoom: float = 1.1
    p: float = 0.5
    draw: Draw = None
    draw_x: Draw = None
    draw_y: Draw = None
    size: int | Size | None = None
    mode: str = "bilinear"
    pad_mode: str | None = None
    batch: bool = False
    _: KW_ONLY
    fill: Fill = 0

    _aligned: ClassVar[bool] = False
    _steady: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if require_positive("min_zoom", self.min_zoom) > require_positive("max_zoom", self.max_zoom):
            raise DataError(
                f"min_zoom={self.min_zoom} is above max_zoom={self.max_zoom}. A zoom of 1 changes nothing."
            )
        self._check(draw=require_positive, draw_x=require_probability, draw_y=require_probability)

    @property
    def _zooms(self) -> Floats:
        return np.append((self.min_zoom, self.max_zoom) if self.draw is None else self.draw, 1.0)

    @property
    def _pads(self) -> bool:
        return bool(self._zooms.min() < 1)

    def _reach(self, sizes: Floats) -> Floats:
        reach: Floats = super()._reach(sizes) * self._zooms.max()
        return reach

    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        zooms = fixed_or(self.draw, draws.uniform(self.min_zoom, self.max_zoom))
        shares = np.where(draws.chance(self.p), 1 / zooms, 1.0)[:, None].repeat(2, axis=1)
        focus = np.stack(
            [fixed_or(self.draw_y, draws.uniform()), fixed_or(self.draw_x, draws.uniform())], axis=1
        )
        return scaling(shares, (1 - shares) * (2 * focus - 1))


@saved_as("Warp")
@declaration
class Warp(_Augmentation):
    """Tilt in perspective by up to `magnitude`, about each axis with probability `p`."""

    magnitude: float = 0.2
    p: float = 0.5
    draw_x: Draw = None
    draw_y: Draw = None
    size: int | Size | None = None
    mode: str = "bilinear"
    pad_mode: str | None = None
    batch: bool = False
    _: KW_ONLY
    fill: Fill = 0

    _aligned: ClassVar[bool] = False

    def __post_init__(self) -> None:
        require_number("magnitude", self.magnitude, least=0, most=1)
        tilt = partial(require_number, least=-1, most=1)
        self._check(draw_x=tilt, draw_y=tilt)

    @property
    def _pads(self) -> bool:
        return True

    def _unit_matrices(self, draws: Draws, sizes: Floats) -> Floats:
        tilts = np.stack(
            [
                fixed_or(fixed, draws.uniform(-self.magnitude, self.magnitude)) * draws.chance(self.p)
                for fixed in (self.draw_x, self.draw_y)
            ],
            axis=1,
        )
        tilts /= np.maximum(1, abs(tilts).sum(axis=1, keepdims=True) / _MOST_TILT)
        # One side of each opposite pair grows by as much as the other shrinks.
        tilted = _CORNERS - _CORNERS.prod(axis=1)[:, None] * tilts[:, None]
        return np.linalg.inv(through_corners(_CORNERS, tilted))


_TRIAL_BATCHES = (16, 64)


class _EvenOdds(Draws):
    """Draws in which a rare chance comes up half the time."""

    def chance(self, p: float) -> NDArray[np.bool_]:
        return super().chance(0.5 if 0 < np.max(p) < 1 else p)


@declaration
class GeometricTransform(Geometric):
    """Extend this, and override `matrices`, for a random movement of your own in `batch_tfms`.

    It runs in training only, joins the other geometry in one resampling, and moves masks, boxes and points.
    """

    _aligned: ClassVar[bool] = False

    def matrices(self, draws: Draws, height: int, width: int) -> ArrayLike:
        """`[B, 3, 3]` maps from a point `(x, y, 1)` to where it goes, in pixels from the image's centre.

        `len(draws)` is B. `draws.uniform(low, high)`, `draws.integers(stop)` and `draws.chance(p)` each give
        an array with a new value for every sample, which follows the loader's seed.
        """
        raise DataError(f"{self._name} must override `matrices`.")

    @property
    def _pads(self) -> bool:
        return True

    def _mirrors(self, spec: Spec) -> bool:
        batches, count = _TRIAL_BATCHES
        sizes = np.full((count, 2), spec.size or (256, 256), float)
        trials = (_EvenOdds.for_rows(seed, 0, np.arange(count)) for seed in range(batches))
        return any((np.linalg.det(self._place(draws, sizes)[0]) < 0).any() for draws in trials)

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        forward = np.asarray(self.matrices(draws, int(sizes[0, 0]), int(sizes[0, 1])), float)
        if forward.shape != (len(draws), 3, 3) or not (abs(np.linalg.det(forward)) > 0).all():
            raise DataError(
                f"{self._name}.matrices must return {len(draws)} invertible 3x3 matrices, one for each sample, "
                f"but it returned shape {list(forward.shape)}."
            )
        ones = np.ones_like(sizes)
        return scaling(ones, sizes / 2) @ as_xy(np.linalg.inv(forward)) @ scaling(ones, -sizes / 2), sizes
