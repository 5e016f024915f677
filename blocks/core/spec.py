"""What a member of a batch is, known before any of it is read."""

from dataclasses import dataclass, replace
from typing import Self

from blocks.core.tags import saved_as
from blocks.core.types import Size

# The kinds that transforms know. Any other string is a kind that they leave alone.
ARRAY = "array"
IMAGE = "image"
MASK = "mask"
POINTS = "points"
BOXES = "boxes"
BOX_LABELS = "box labels"
INSTANCE_MASKS = "instance masks"
INSTANCE_POINTS = "instance points"
DENSE = "dense map"
CATEGORY = "category"
MULTI_CATEGORY = "multi-category"
TEXT = "text"
TAGS = "tags"

PARTS_OF_BOXES = (BOX_LABELS, INSTANCE_MASKS, INSTANCE_POINTS)
MOVES_WITH_IMAGE = (MASK, DENSE, POINTS, BOXES, *PARTS_OF_BOXES)


@saved_as("spec")
@dataclass(frozen=True)
class Spec:
    """The kind, dtype and shape of one sample of a batch member."""

    kind: str
    """Such as "image". Transforms leave a kind that they do not know alone."""
    dtype: str | None = None
    """The name of a torch dtype; `None` until the column has been seen."""
    shape: tuple[int | None, ...] | None = None
    """Without the batch axis. An axis that varies, or is not known yet, is `None`."""
    pad: float | None = None
    """What fills the places that hold no data."""

    @property
    def size(self) -> Size | None:
        """The height and width of an image or mask, if both are fixed."""
        height, width = (self.shape or (None, None))[-2:]
        return None if height is None or width is None else (height, width)

    @property
    def channels(self) -> int | None:
        return self.shape[0] if self.shape else None

    def resized(self, size: Size | None) -> Self:
        """This image or mask at another size, or at one that varies."""
        return replace(self, shape=(*(self.shape or ())[:-2], *(size or (None, None))))

    def __str__(self) -> str:
        axes = ["..."] if self.shape is None else ["?" if axis is None else str(axis) for axis in self.shape]
        return f"{self.kind} {self.dtype or '?'} [{', '.join(['B', *axes])}]"
