"""What masks, boxes and points share: the image that they belong to, and one report of all their faults."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from blocks.api.block import Block
from blocks.api.cells import Cells
from blocks.api.findings import BlockData
from blocks.core.errors import DataError
from blocks.core.spec import IMAGE
from blocks.core.types import Array, Floats, Ints, Member, Size
from blocks.kinds.vision.imaging.decode import ImageDecoder
from blocks.kinds.vision.imaging.kernels import warp
from blocks.kinds.vision.pictures import PictureColumn

# Fractions may overhang their image a little, as pixels do.
_LARGEST_FRACTION = 1.1


class Fault(NamedTuple):
    problem: str
    """Ends the sentence "2 of 90 rows ..."."""
    fix: str


class Faults:
    """The faults of a column's rows, of whatever kinds, to be refused in one message."""

    def __init__(self) -> None:
        self._found: dict[int, tuple[Fault, str]] = {}

    def add(self, row: int, fault: Fault, detail: str) -> None:
        """Only a row's first fault is kept."""
        self._found.setdefault(row, (fault, detail))

    def refuse(self, cells: Cells) -> None:
        rows: dict[Fault, list[int]] = {}
        for row in sorted(self._found):
            rows.setdefault(self._found[row][0], []).append(row)
        if not rows:
            return
        problems = [
            fault.problem + (f" ({len(own)})" if len(rows) > 1 else "") for fault, own in rows.items()
        ]
        # The kinds take turns, so that the few rows which are shown include each.
        mixed = [row for row in chain(*zip_longest(*rows.values())) if row is not None]
        fixes = " ".join(dict.fromkeys(fault.fix for fault in rows)).strip()
        cells.refuse(mixed, ", or ".join(problems), fixes, lambda row: self._found[row][1])


def require_image_before(blocks: Sequence[Block], position: int) -> None:
    if not any(spec.kind == IMAGE for block in blocks[:position] for spec in block.declared_specs()):
        name = type(blocks[position]).__name__
        raise DataError(
            f"{name} belongs to an image, so one must come before it: blocks=(ImageBlock, {name})."
        )


def image_column(cells: Cells) -> PictureColumn:
    """The column of the nearest image before this block."""
    return next(
        column
        for column in reversed(cells.earlier)
        if isinstance(column, PictureColumn) and isinstance(column.decoder, ImageDecoder)
    )


def row_values(cells: Cells) -> list[object]:
    return cells.values if isinstance(cells.values, list) else [cells[row] for row in range(len(cells))]


def image_sizes(cells: Cells) -> Ints | None:
    """The height and width of each row's image, unless `verify=False` forbids reading them."""
    column = image_column(cells)
    if column.sizes is not None or not cells.options.verify:
        return column.sizes

    def measure(row: int) -> Size:
        return column.pictures.open(row)[1].size

    problem = "have an image that cannot be read"
    sizes = cells.visit(measure, problem, "", progress="Measuring images", key=image_sizes)
    return np.array(sizes, np.int64).reshape(-1, 2)


def refuse_fractions(cells: Cells, coordinates: Floats, fix: str) -> None:
    """Refuse a column of pixel coordinates that all lie in the image's first pixel."""
    known = np.abs(coordinates[np.isfinite(coordinates)])
    if known.any() and known.max() <= _LARGEST_FRACTION:
        raise DataError(
            f"{cells.name}: no coordinate is above {known.max():g}, so these look like fractions of the "
            f"image, not pixels. {fix}"
        )


def batch_size_of(earlier: Sequence[Sequence[Member]]) -> Size:
    """The height and width of the nearest image among a batch's earlier members."""
    images = (member for members in reversed(earlier) for member in members)
    # Keypoints for each box have as many axes, and end in two.
    planes = [each for each in images if isinstance(each, Tensor) and each.ndim == 4]
    height, width = next((each for each in planes if each.shape[3] != 2), planes[0]).shape[-2:]
    return height, width


def to_pixels(coordinates: Tensor, size: Size) -> Tensor:
    """Points or boxes from -1..1 to the pixels of an image of `size`."""
    height, width = size
    scale = torch.tensor([width / 2, height / 2] * (coordinates.shape[-1] // 2), device=coordinates.device)
    return (coordinates.float() + 1) * scale


def to_original(points: Tensor, matrix: Floats) -> Tensor:
    """`[..., 2]` points as (x, y), through one of a `Placement`'s matrices."""
    moved = (
        torch.nn.functional.pad(points.double().flip(-1), (0, 1), value=1.0) @ torch.tensor(matrix).T.double()
    )
    return (moved[..., :2] / moved[..., 2:]).flip(-1).float()


# From OpenCV's (x, y), which counts the centres of pixels, to (y, x) counted from their edges.
_FROM_OPENCV = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])


def in_original(
    plane: Array, matrix: Floats, shown: Size, size: Sequence[int], mode: str, fill: float
) -> Array:
    """float32 `[h, w]` that spans a batch of size `shown`, by a `Placement`'s matrix onto an original of `size`."""
    scale = np.diag([*np.divide(shown, plane.shape), 1])
    back = np.linalg.inv(matrix @ scale @ _FROM_OPENCV) @ _FROM_OPENCV

    def moved(pixels: Array, mode: str, pad_mode: str, fill: float) -> Array:
        return warp(pixels[..., None], back, (size[0], size[1]), mode, pad_mode, fill)[..., 0]

    if mode == "nearest":
        return moved(plane, mode, "zeros", fill)
    # The last pixels are not blended with the fill.
    is_shown = moved(np.ones(plane.shape, np.uint8), "nearest", "zeros", 0) > 0
    return np.where(is_shown, moved(plane, mode, "border", 0), np.float32(fill))


def size_text(size: Size | Array) -> str:
    return f"{size[1]} x {size[0]}"


def known_sizes(data: BlockData) -> Array:
    """Infinite where an image's header has not been read."""
    headers = data.chained(lambda part: image_column(part.cells).pictures.headers)
    return np.array([(np.inf, np.inf) if header is None else header.size for header in headers])
