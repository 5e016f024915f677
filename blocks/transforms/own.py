"""The public base class for a geometric transform that the user writes."""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.strict import declaration
from blocks.core.types import Floats
from blocks.transforms.base import Geometric
from blocks.transforms.matrices import as_xy, scaling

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

    def matrices(self, draws: Draws, height: int, width: int) -> Any:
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
