"""The parts of a COCO file that detection needs. Polygons, which are most of a file, are never built."""

from typing import Any

from msgspec import Struct

Id = int | float | str


class Image(Struct, gc=False):
    id: Id
    file_name: str
    height: float | None = None
    width: float | None = None


class Attributes(Struct, gc=False):
    rotation: Any = None
    """As CVAT writes it: in degrees, about the box's centre."""


class Annotation(Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    # One box with a missing number is a fault of its image, and not of the file.
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | float | None = False
    id: Id | None = None
    attributes: Attributes | list[Any] | str | float | bool | None = None
    rotation: Any = None
    angle: Any = None
    theta: Any = None


class Category(Struct, gc=False):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class Coco(Struct):
    images: list[Image]
    categories: list[Category] = []
    annotations: list[Annotation] = []
