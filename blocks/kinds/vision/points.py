"""`PointBlock`: the same number of keypoints on every image."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import ClassVar, Self, TypeAlias, cast

import numpy as np
import torch

from blocks.api.array_checks import gathered, sample
from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.display import Drawing
from blocks.api.encoder import Column, Encoder, Predicted
from blocks.api.findings import BlockData, BlockReport, keys_of
from blocks.api.numbers import numbers_of, refuse_values
from blocks.api.predictions import per_sample, wrong_shape
from blocks.core.checks import bad_value, require_flag, require_whole
from blocks.core.errors import DataError, counted, listing
from blocks.core.spec import POINTS, Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Array, Ints, Member, Run
from blocks.kinds.labels.levels import is_several
from blocks.kinds.vision.columns import CoordinateColumn
from blocks.kinds.vision.drawing import draw_points, mark_points, thumbnail
from blocks.kinds.vision.spatial import (
    batch_size_of,
    known_sizes,
    refuse_fractions,
    require_image_before,
    to_original,
    to_pixels,
)

# A point may lie outside its image, but fractions do not run this far.
LARGEST_FRACTION = 3
_VISIBILITIES = (0, 1, 2)

Pairs: TypeAlias = tuple[tuple[int, int], ...]


@declaration
class PointBlock(Block):
    """Keypoints, as float32 `[B, N, 2]`: (x, y) from -1 to 1, beyond that if out of view, NaN if missing.

    A row is `[N, 2]`, or `[N, 3]` with COCO's visibility, where 0 means missing; or either as a flat list.
    Every image has the same number of points. `decode_preds` takes `[B, N, 2]` or `[B, 2N]` from -1 to 1, and
    gives `[N, 2]` in the pixels of each original image.

    Args:
        flip_pairs: Pairs of point numbers, such as the two eyes, that change places in a mirrored image.
            A transform that mirrors needs it, and `[]` says that there are none.
        normalized: Whether the rows hold fractions of the image's width and height, and not pixels.
    """

    flip_pairs: Iterable[Iterable[int]] | None = None
    _: KW_ONLY
    normalized: bool = False

    loads_lazily: ClassVar[bool] = False

    def __post_init__(self) -> None:
        settle(
            self,
            flip_pairs=None if self.flip_pairs is None else require_pairs(self.flip_pairs),
            normalized=require_flag("normalized", self.normalized),
        )

    def declared_specs(self) -> tuple[Spec, ...]:
        return (Spec(POINTS, "float32", (None, 2)),)

    def among(self, blocks: Sequence[Block], position: int) -> Self:
        require_image_before(blocks, position)
        return self

    def make_encoder(self, cells: Cells) -> Encoder:
        points = _points(cells, self.normalized)
        count, pairs = points.shape[1], cast(Pairs | None, self.flip_pairs)
        require_within(cells, pairs, count)
        if not self.normalized:
            refuse_fractions(cells, points, "For fractions from 0 to 1, use PointBlock(normalized=True).")
        return PointEncoder(count, pairs, self.normalized)


@saved_as("points")
@dataclass(frozen=True)
class PointEncoder(Encoder):
    count: int
    flip_pairs: Pairs | None
    normalized: bool

    @property
    def lacks_pairs(self) -> bool:
        """Whether points might change places in a mirrored image, and nobody has said which."""
        return self.flip_pairs is None and self.count > 1

    @property
    def specs(self) -> tuple[Spec, ...]:
        return (Spec(POINTS, "float32", (self.count, 2)),)

    @property
    def outputs(self) -> int:
        return 2 * self.count

    def encode(self, cells: Cells) -> Column:
        points = _points(cells, self.normalized, self.count)
        if points.shape[1] != self.count:
            raise DataError(
                f"{cells.name}: these rows have {counted(points.shape[1], 'point')}, but the training rows "
                f"had {self.count}. Write NaN for a point that is missing."
            )
        refuse_values(cells, points, np.isinf, "have an infinite point", "Write NaN for a missing point.")
        if self.normalized:
            problem, fix = "hold pixels, not fractions", "For pixels, leave normalized=True out."
            refuse_values(cells, points, lambda values: np.abs(values) > LARGEST_FRACTION, problem, fix)
        return PointColumn(points, self.normalized, mirrored_order(self.flip_pairs, self.count))

    def survey(self, subject: BlockData) -> BlockReport:
        return _survey_points(subject)

    def decode(self, members: Sequence[Member], earlier: Sequence[Sequence[Member]]) -> list[torch.Tensor]:
        return list(to_pixels(members[0], batch_size_of(earlier)))

    def drawings(self, value: torch.Tensor) -> Sequence[Drawing]:
        return [Drawing(partial(draw_points, value), is_overlay=True)]

    def decode_preds(self, preds: object, predicted: Predicted) -> list[torch.Tensor]:
        joined, placement = per_sample(preds, predicted), predicted.placement()
        if joined.shape[1:] not in ((self.count, 2), (self.outputs,)):
            raise wrong_shape(joined, f"[N, {self.count}, 2] or [N, {self.outputs}]")
        points = to_pixels(joined.reshape(-1, self.count, 2), placement.size)
        return [to_original(each, matrix) for each, matrix in zip(points, placement.matrices, strict=True)]


class PointColumn(CoordinateColumn):
    def __init__(self, points: Array, relative: bool, mirrored_order: Ints | None) -> None:
        self._points = points
        self.relative = relative
        self.mirrored_order = mirrored_order

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        return (torch.from_numpy(self._points[rows]),)


def _points(cells: Cells, normalized: bool, count: int | None = None) -> Array:
    """`[rows, N, 2]`, with both coordinates NaN where a point is missing. `count` is N, once that is known."""
    values = cells.once(numbers_of)[:].astype(np.float32)
    shape = values.shape[1:]
    if len(shape) == 1:
        is_known = count is not None and shape[0] in (2 * count, 3 * count)
        width = shape[0] // count if count and is_known else _numbers_per_point(cells, values, normalized)
        if shape[0] % width == 0:
            values = values.reshape(len(values), shape[0] // width, width)
    if not values.size or values.ndim != 3 or values.shape[2] not in (2, 3):
        raise DataError(
            f"{cells.name}: each row has shape {shape}. Points are [N, 2] as (x, y), or [N, 3] with a "
            "visibility of 0, 1 or 2, or either as a flat list. Otherwise reshape them in the getter."
        )
    points = values[..., :2].copy()
    is_missing = np.isnan(points).any(axis=2)
    if values.shape[2] == 3:
        refuse_values(
            cells,
            np.where(is_missing, 0, values[..., 2]),
            lambda flags: ~np.isin(flags, _VISIBILITIES),
            "have a visibility that is not 0, 1 or 2",
            "If it is a score or a depth, leave it out in the getter: .reshape(-1, 3)[:, :2].",
        )
        is_missing |= values[..., 2] == 0
    points[is_missing] = np.nan
    return points


def _numbers_per_point(cells: Cells, rows: Array, normalized: bool) -> int:
    """3 where every third number of flat rows is a visibility or a score, and so no coordinate. Else 2."""
    if rows.shape[1] % 3 or rows.shape[1] % 2:
        return 2 if rows.shape[1] % 3 else 3
    # Zeros say nothing, because they also stand for the coordinates of a missing point.
    sizes = np.abs(np.nan_to_num(rows)).reshape(-1, 3)
    thirds, others = (part[part > 0] for part in (sizes[:, 2], sizes[:, :2]))
    if not thirds.size:
        return 2
    if not normalized:
        most = max(_VISIBILITIES)
        return 3 if (thirds <= most).mean() > 0.5 and (others > most).any() else 2
    if (thirds == 1).all():
        raise DataError(
            f"{cells.name}: every third number is 0 or 1, which may be a visibility or a place on the image's "
            "edge. Give each row as [N, 3] or as [N, 2], with .reshape(-1, 3) or .reshape(-1, 2) in the getter."
        )
    return 3 if np.isin(thirds, _VISIBILITIES).mean() > 0.5 and (thirds == 2).any() else 2


def require_pairs(value: Iterable[Iterable[int]]) -> Pairs:
    if not is_several(value) or not all(is_several(pair) and len(list(pair)) == 2 for pair in value):
        raise bad_value("flip_pairs", value, "pairs of point numbers, such as [(1, 2), (3, 4)]")
    pairs = tuple((require_whole("flip_pairs", a, 0), require_whole("flip_pairs", b, 0)) for a, b in value)
    if twice := [number for number, count in Counter(sum(pairs, ())).items() if count > 1]:
        raise DataError(f"`flip_pairs` names point {listing(twice)} more than once. List each pair once.")
    return pairs


def require_within(cells: Cells, pairs: Pairs | None, count: int) -> None:
    if beyond := [number for pair in pairs or () for number in pair if number >= count]:
        raise DataError(
            f"{cells.name}: `flip_pairs` names point {listing(beyond)}, but the rows have "
            f"{counted(count, 'point')}. Points are numbered from 0."
        )


def mirrored_order(pairs: Pairs | None, count: int) -> Ints | None:
    order = np.arange(count)
    for left, right in pairs or ():
        order[[left, right]] = right, left
    return order if pairs else None


def _survey_points(data: BlockData) -> BlockReport:
    sizes = known_sizes(data)
    outside, missing = {}, 0
    for row, points in enumerate(gathered(data)):
        missing += int(np.isnan(points[:, 0]).sum())
        limits = 1 if data.column.relative else sizes[row, ::-1]
        if count := int(((points < 0) | (points > limits)).any(axis=1).sum()):
            outside[row] = counted(count, "point") + " outside"
    report = BlockReport(
        data,
        "Points",
        keys_of(gathered(data)),
        None,
        partial(thumbnail, data),
        partial(mark_points, data),
    )
    report.facts |= {"Points per image": str(len(sample(data, 0))), "Missing points": str(missing)}
    fix = "They are kept. If most rows are listed, check that points are (x, y) on the upright image."
    report.flag("note", "have points outside their image", outside, fix)
    return report
