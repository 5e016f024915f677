"""Stacks of 3x3 matrices, one per sample.

Each takes `(y, x, 1)` in a transform's output to the same place in its input. Coordinates are continuous
pixels: an image spans 0 to its height and 0 to its width, so sizes and coordinates share their order.
"""

import numpy as np
from numpy.typing import NDArray

from blocks.core.types import Array, Floats, Ints, Size

_SWAP_AXES = [1, 0, 2]
_UNIT_CORNERS = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 1.0], [1.0, 0.0]])


def affine(linear: Floats, offset: Array | float = 0.0) -> Floats:
    """From `[N, 2, 2]` linear parts and `[N, 2]` offsets."""
    matrices = np.zeros((len(linear), 3, 3))
    matrices[:, :2, :2] = linear
    matrices[:, :2, 2] = offset
    matrices[:, 2, 2] = 1
    return matrices


def scaling(factors: Array, offset: Array | float = 0.0) -> Floats:
    """From `[N, 2]` factors, one per axis."""
    return affine(factors[:, :, None] * np.eye(2), offset)


def identity(count: int) -> Floats:
    return scaling(np.ones((count, 2)))


def from_unit(sizes: Array) -> Floats:
    """From coordinates that run from -1 to 1 across an image to its pixels."""
    return scaling(sizes / 2, sizes / 2)


def to_unit(sizes: Array) -> Floats:
    return scaling(2 / sizes, -1.0)


def as_xy(matrices: Floats) -> Floats:
    """The same maps for `(x, y, 1)`, as OpenCV, `grid_sample`, boxes and points order their axes."""
    return np.ascontiguousarray(matrices[:, _SWAP_AXES][:, :, _SWAP_AXES])


def project(matrices: Floats, points: Floats) -> Floats:
    """Map `[N, K, 2]` points."""
    mapped = points @ matrices[:, :, :2].swapaxes(1, 2) + matrices[:, None, :, 2]
    projected: Floats = mapped[..., :2] / mapped[..., 2:]
    return projected


def span(matrices: Floats, start: Array | float, stop: Array) -> tuple[Floats, Floats]:
    """The bounding box of the rectangle from `start` to `stop`, once it is mapped."""
    low = np.broadcast_to(start, (len(matrices), 2))
    corners = project(matrices, low[:, None] + (stop - low)[:, None] * _UNIT_CORNERS)
    return corners.min(axis=1), corners.max(axis=1)


def same_shape(first: Ints | Size, second: Ints | Size) -> NDArray[np.bool_]:
    """Whether `[..., 2]` sizes differ only in scale, but for the rounding of the smaller."""
    first, second = np.asarray(first), np.asarray(second)
    skew = abs(first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0])
    is_same: NDArray[np.bool_] = skew < np.maximum(first, second).max(axis=-1)
    return is_same


def through_corners(corners: Floats, targets: Floats) -> Floats:
    """The perspective maps that take four `[4, 2]` corners to `[N, 4, 2]` targets."""
    equations = np.zeros((len(targets), 4, 2, 8))
    for axis in range(2):
        equations[:, :, axis, 3 * axis : 3 * axis + 2] = corners
        equations[:, :, axis, 3 * axis + 2] = 1
    equations[..., 6:] = -targets[..., None] * corners[:, None]
    solved = np.linalg.solve(equations.reshape(-1, 8, 8), targets.reshape(-1, 8, 1))[..., 0]
    return np.concatenate([solved, np.ones((len(targets), 1))], axis=1).reshape(-1, 3, 3)


# The eight symmetries of a square, in the order that fastai numbers them.
SYMMETRIES = np.array(
    [
        [[1, 0], [0, 1]],
        [[1, 0], [0, -1]],
        [[-1, 0], [0, 1]],
        [[0, 1], [-1, 0]],
        [[-1, 0], [0, -1]],
        [[0, -1], [1, 0]],
        [[0, 1], [1, 0]],
        [[0, -1], [-1, 0]],
    ],
    dtype=np.float64,
)
IS_MIRRORED = np.linalg.det(SYMMETRIES) < 0
