"""The boxes, masks and keypoints of a whole set of images in flat arrays, whichever format they were read from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, pairwise, starmap
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

import numpy as np

from blocks.core.errors import DataError, excerpt
from blocks.core.types import Array, Floats, Ints, Size
from blocks.io.places import as_path

Value = TypeVar("Value")

ANGLE_NAMES = ("rotation", "angle", "theta")
"""What exporters call a box's rotation. The name does not tell its unit, nor what the box turns around."""
UNKNOWN_ROTATION = (
    "which may be a rotation, on whose unit and pivot tools differ; write the upright box around the object, "
    "or pass upright=True if the box is right as it stands"
)


class ImageBoxes(NamedTuple):
    """One image's annotations, which the blocks of boxes, labels and instances all take as their value."""

    boxes: Floats
    """`[M, 4]`, xyxy."""
    labels: Array
    origin: str
    """The file that they were read from."""
    size: Size | None
    """The height and width that the file states for the image."""
    fault: str | None
    """Why they could not be read."""
    masks: Array | None = None
    """A `Segmentation` or `None` for each box, if masks were asked for."""
    points: Array | None = None
    """float32 `[M, K, 2]`, NaN where one is missing, if keypoints were asked for."""


class Wanted(NamedTuple):
    """What to read beside the boxes."""

    masks: bool = False
    keypoints: bool = False
    occluded: bool = True
    """Whether a keypoint with a visibility of 1 counts."""


@dataclass(frozen=True, eq=False, repr=False)
class Annotations:
    """Image `i` has the boxes and labels from `bounds[i]` up to `bounds[i + 1]`.

    It is also the getter from an image's path to its `ImageBoxes`.
    """

    files: list[Path]
    origins: Sequence[str]
    splits: Sequence[str | None]
    """Each image's split, where the set has its own."""
    sizes: Sequence[Size | None]
    bounds: Ints
    boxes: Floats
    labels: Array
    vocab: Sequence[str] | None = None
    """The classes, where the set lists them."""
    normalized: bool = False
    faults: Mapping[int, str] = field(default_factory=dict)
    strays: Sequence[str] = ()
    """Faults that belong to no image."""
    unannotated: Sequence[int] = ()
    """The images of which the set says nothing."""
    ambiguous_images: str = ""
    """Why those cannot be taken to show no object, if they cannot."""
    shared_names: Sequence[str] = ()
    """The names that several of the set's classes have."""
    masks: Array | None = None
    points: Array | None = None
    point_names: Sequence[str] | None = None
    flip_pairs: Sequence[tuple[int, int]] | None = None
    image_ids: Sequence[object] = ()
    category_ids: Sequence[Mapping[str, object]] = ()
    """For each image, the set's own id of each class."""

    def __call__(self, file: object) -> ImageBoxes:
        return self._images[self.place_of(file)]

    def place_of(self, file: object) -> int:
        if (
            not isinstance(file, str | Path)
            or (image := self._positions.get(as_path(file).absolute())) is None
        ):
            raise DataError(
                f"The annotations say nothing of {excerpt(file)}. Pass with_labels=False for new images."
            )
        return image

    def __repr__(self) -> str:
        return f"Annotations({len(self.files)} images, {len(self.boxes)} boxes)"

    def is_labelled(self, image: int) -> bool:
        return bool(self.bounds[image + 1] > self.bounds[image]) or image in self.faults

    def without(self, images: Sequence[int]) -> Self:
        kept = np.ones(len(self.files), bool)
        kept[list(images)] = False
        places, counts = np.cumsum(kept) - 1, np.diff(self.bounds)
        return replace(
            self,
            files=list(compress(self.files, kept)),
            origins=list(compress(self.origins, kept)),
            splits=list(compress(self.splits, kept)),
            sizes=list(compress(self.sizes, kept)),
            bounds=bounds_of(counts[kept]),
            boxes=self.boxes[kept.repeat(counts)],
            labels=self.labels[kept.repeat(counts)],
            masks=_picked(self.masks, kept.repeat(counts)),
            points=_picked(self.points, kept.repeat(counts)),
            image_ids=list(compress(self.image_ids, kept)),
            category_ids=list(compress(self.category_ids, kept)),
            faults={int(places[image]): why for image, why in self.faults.items() if kept[image]},
            unannotated=[int(places[image]) for image in self.unannotated if kept[image]],
        )

    def _whole_column(self, items: object) -> list[ImageBoxes] | None:
        is_own = isinstance(items, list) and len(items) == len(self.files) and items == self.files
        return list(self._images) if is_own else None

    @cached_property
    def _images(self) -> list[ImageBoxes]:
        spans = zip(starmap(slice, pairwise(self.bounds.tolist())), self.origins, self.sizes, strict=True)
        return [
            ImageBoxes(
                self.boxes[span],
                self.labels[span],
                origin,
                size,
                self.faults.get(image),
                _picked(self.masks, span),
                _picked(self.points, span),
            )
            for image, (span, origin, size) in enumerate(spans)
        ]

    @cached_property
    def _positions(self) -> dict[Path, int]:
        return {file: image for image, file in enumerate(self.files)}


def _picked(values: Array | None, boxes: slice | Array) -> Array | None:
    return None if values is None else values[boxes]


def joined(parts: Iterable[Array | None]) -> Array | None:
    """The masks, or the points, of those images or sets that have them, end to end."""
    given = [each for each in parts if each is not None]
    return np.concatenate(given) if given else None


def gathered(files: list[Path], splits: Sequence[str | None], images: Sequence[ImageBoxes]) -> Annotations:
    """The annotations of a format that has one file per image."""
    return Annotations(
        files,
        [image.origin for image in images],
        splits,
        [image.size for image in images],
        bounds_of([len(image.boxes) for image in images]),
        np.concatenate([image.boxes for image in images]),
        np.concatenate([image.labels for image in images]),
        faults={index: image.fault for index, image in enumerate(images) if image.fault},
        masks=joined(image.masks for image in images),
        points=joined(image.points for image in images),
    )


def image_boxes(
    origin: Path,
    boxes: Sequence[Sequence[float]] = (),
    labels: Sequence[str] = (),
    size: Size | None = None,
    fault: str | None = None,
) -> ImageBoxes:
    corners = np.array(boxes, np.float64).reshape(-1, 4)
    return ImageBoxes(corners, np.array(labels, object), str(origin), size, fault)


def around_rotated(boxes: Floats, radians: float | Floats) -> Floats:
    """The upright boxes around `[..., 4]` xyxy boxes that are turned about their centres."""
    centres, halves = (boxes[..., :2] + boxes[..., 2:]) / 2, (boxes[..., 2:] - boxes[..., :2]) / 2
    angles = np.asarray(radians)[..., None]
    reach = halves * np.abs(np.cos(angles)) + halves[..., ::-1] * np.abs(np.sin(angles))
    # A box that ends before it starts stays as it is, to be refused.
    is_sound = (halves >= 0).all(axis=-1, keepdims=True)
    return np.where(is_sound, np.concatenate([centres - reach, centres + reach], axis=-1), boxes)


def number_in(value: object) -> float | None:
    try:
        return float(value) if isinstance(value, str | int | float) else None
    except (ValueError, OverflowError):
        return None


def repeated(values: Iterable[Value]) -> list[Value]:
    return [value for value, count in Counter(values).items() if count > 1]


def bounds_of(counts: Sequence[int] | Array) -> Ints:
    """Where each of some runs starts in a flat array, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def stated_size(height: float | None, width: float | None) -> Size | None:
    """Exporters write zeros, or nothing, where they do not know an image's size."""
    is_known = height is not None and width is not None and 1 <= height < 2**31 and 1 <= width < 2**31
    return (round(height or 0), round(width or 0)) if is_known else None
