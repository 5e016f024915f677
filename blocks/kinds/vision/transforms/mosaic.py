"""`Mosaic`, and where it puts the images of a batch."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np

from blocks.api.transform import Stage, Transform
from blocks.core.checks import bad_value, require_positive, require_probability, require_size
from blocks.core.draws import Draws
from blocks.core.spec import Spec
from blocks.core.strict import declaration, settle
from blocks.core.tags import saved_as
from blocks.core.types import Floats, Ints, Size, is_list
from blocks.kinds.vision.imaging.kernels import Fill
from blocks.kinds.vision.transforms.base import Geometric, ImageTransform, require_fill, require_fill_fits
from blocks.kinds.vision.transforms.crops import Resize
from blocks.kinds.vision.transforms.matrices import scaling

TILES = 4
_CENTRES = (0.25, 0.75)
_IS_BEFORE_CENTRE = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])


@saved_as("Mosaic")
@declaration
class Mosaic(ImageTransform):
    """With probability `p`, put a sample and three other training rows around a random point, with their targets.

    Boxes, instances, masks and dense maps go along. A class for the whole image, or a `PointBlock`, is refused.

    Args:
        p: The chance that a training sample becomes a mosaic.
        size: That of the result; by default that of the sample. An image that stays alone, as all do in
            validation, is fitted into it whole.
        scale: How large the four are, as a share of what would fill the result; or a range to draw that from.
        fill: The level from 0 to 255, or the colour, of what they leave uncovered.
    """

    p: float = 1.0
    _: KW_ONLY
    size: int | Size | None = None
    scale: float | tuple[float, float] = 0.5
    fill: Fill = 0

    _stage: ClassVar[Stage] = "item"

    def __post_init__(self) -> None:
        require_probability("p", self.p)
        ends = self.scale if is_list(self.scale) else (self.scale, self.scale)
        scale = tuple(require_positive("scale", end) for end in ends)
        if len(scale) != 2 or scale[0] > scale[1]:
            raise bad_value("scale", self.scale, "a number, or (least, most) such as (0.5, 1.5)")
        size = None if self.size is None else require_size("size", self.size)
        settle(self, size=size, scale=scale, fill=require_fill(self.fill))

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training:
            return self
        return None if self.size is None else Resize(self.size, "pad", "zeros", fill=self.fill)

    def _map(self, spec: Spec) -> Spec:
        require_fill_fits(self._name, self.fill, spec)
        return spec if self.size is None else spec.resized(require_size("size", self.size))

    def _tiles(self, draws: Draws, rows: Ints, partners: Ints | None) -> "Tiles":
        """Without `partners`, every sample stays alone."""
        is_mosaic = draws.chance(self.p) & (partners is not None)
        is_used = is_mosaic[:, None] | (np.arange(TILES) == 0)
        owners, numbers = np.nonzero(is_used)
        sources = rows if partners is None else np.column_stack([rows, partners])[is_used]
        corners = (draws.integers(TILES)[owners] + numbers) % TILES
        scales = np.where(is_mosaic, draws.uniform(*np.broadcast_to(self.scale, 2)), 1)
        # An image that is alone lies in the middle.
        centres = np.where(is_mosaic[:, None], draws.uniform(*_CENTRES, 2), 0.5)
        anchors = np.where(is_mosaic[owners, None], _IS_BEFORE_CENTRE[corners], 0.5)
        return Tiles(self, sources, owners, numbers, scales[owners, None], centres[owners], anchors)


@dataclass(frozen=True, eq=False)
class Tiles(Geometric):
    """The images of a batch of mosaics, sample by sample. As a step, it puts each on a canvas of its own."""

    mosaic: Mosaic
    rows: Ints
    owners: Ints
    """The sample that each belongs to."""
    numbers: Ints
    """Its number in that sample, from 0 for the sample's own row."""
    scales: Floats
    centres: Floats
    anchors: Floats
    """The point of each that lies on its centre. Both are shares of a height and a width."""

    _steady: ClassVar[bool] = False
    _crops: ClassVar[bool] = True

    @property
    def _pads(self) -> bool:
        return True

    @property
    def _pad_mode(self) -> str:
        return "zeros"

    @property
    def _fill(self) -> Fill:
        return self.mosaic.fill

    def _resized(self, sizes: Floats) -> Floats:
        if self.mosaic.size is None:
            own: Floats = sizes[self.numbers == 0][self.owners]
            return own
        return np.broadcast_to(np.array(self.mosaic.size, float), sizes.shape)

    def _reach(self, sizes: Floats) -> Floats:
        most = max(np.max(self.mosaic.scale), self.mosaic.p < 1)
        # The canvas of another row would make the size that an image is cached at follow the draw.
        reach: Floats = most * (self._fitting(sizes) if self.mosaic.size else 1.0) * np.ones_like(sizes)
        return reach

    def _fitting(self, sizes: Floats) -> Floats:
        factors: Floats = (self._resized(sizes) / sizes).min(axis=1, keepdims=True)
        return factors

    def _place(self, draws: Draws, sizes: Floats) -> tuple[Floats, Floats]:
        canvases = self._resized(sizes)
        # In whole pixels, so that the four meet with no seam.
        sides = np.rint(sizes * self._fitting(sizes) * self.scales).clip(min=1)
        starts = np.floor(self.centres * canvases - self.anchors * sides)
        return scaling(sizes / sides, -starts * sizes / sides), canvases
