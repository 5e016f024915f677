"""The columns that geometry moves, as the renderer sees them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from blocks.api.encoder import Column
from blocks.core.types import Array, Ints, Member, Run, Size
from blocks.kinds.vision.imaging.kernels import Window, look_up
from blocks.kinds.vision.transforms.coordinates import Coordinates
from blocks.kinds.vision.transforms.matrices import same_shape
from blocks.kinds.vision.transforms.outlines import Outlines


class Frames(ABC):
    """The images or masks of one batch: their sizes now, their pixels on demand."""

    sizes: Ints
    """`[N, 2]`: the height and width of each upright original."""
    deep: bool
    """Whether `read` gives float32 for all of them; otherwise it gives uint8."""

    @abstractmethod
    def read(self, index: int, size: Size) -> Array:
        """One whole picture as `[H, W, C]`, reduced to `size`, which is at most its own.

        Images are antialiased, and deep ones are already on their final scale. Masks hold their final ids,
        in one channel, taken from the nearest pixel. The array may belong to a cache, so it is never
        written to. It is called from several threads, and raises `RowError`.
        """

    def read_part(self, index: int, size: Size, window: Window) -> Array:
        """Exactly `read(index, size)[window]`, which may take less work."""
        return self.read(index, size)[window]

    def write(self, index: int, size: Size, tables: Array, out: Array) -> None:
        """`look_up` of what `read` gives, which may take less work."""
        look_up(self.read(index, size), tables, out)


@dataclass(frozen=True)
class Layer:
    """How a mask or a dense map goes along with its image."""

    mode: str = "nearest"
    fill: float = 0
    channels: int | None = None
    """`None` for a mask, which has no such axis."""
    turns: bool = False
    """Whether it holds vectors. A `Trace` then goes along too."""
    may_turn: bool = False
    """Whether it has two channels, and nobody has said what they are."""
    size: Size | None = None
    """For such a map, the size of all rows, if they have one."""

    def fits(self, sizes: Ints, images: Ints) -> Array:
        """A map may have a scale of its own, unless it counts in pixels."""
        return (
            same_shape(sizes, images)
            if self.channels and not self.turns
            else np.all(sizes == images, axis=-1)
        )

    def finished(self, planes: Tensor, coordinates: Sequence[Coordinates]) -> Tensor:
        """The member of the batch, once everything has moved."""
        return planes.long()


class PixelColumn(Column):
    """Images or masks, which the renderer reads one by one and writes straight into their batch."""

    needs_workers = True
    holds_pixels: bool = False
    """Whether `open` has to load whole pictures to learn their sizes. It is then given one row at a time."""
    sizes: Ints | None = None
    """`[N, 2]` for every row, if the headers were read while building."""
    layer: Layer | None = None
    """That of a dense map."""

    @abstractmethod
    def open(self, rows: Ints, run: Run) -> Frames:
        """Raises `RowError`."""

    def gather(self, rows: Ints, run: Run) -> tuple[Member, ...]:
        raise TypeError("Pixels reach a batch through the renderer.")


class CoordinateColumn(Column):
    """Points or boxes. `gather` gives them as float32 in the upright original, and the renderer moves them.

    Points are `[B, N, 2]` as (x, y), NaN where missing. Boxes are `[B, M, 4]` as xyxy, padded with zeros.
    """

    relative: bool = False
    """Whether they are fractions of the image's width and height, and not pixels."""
    mirrored_order: Ints | None = None
    """The order that points take when the image is mirrored."""


class OutlineColumn(Column):
    """A mask for each box of an earlier column."""

    @abstractmethod
    def outlines(self, rows: Ints, units: Array) -> Outlines:
        """`units` are `[B, 2]`: the width and height of each image, as the boxes count them."""
