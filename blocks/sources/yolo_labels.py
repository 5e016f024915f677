"""The text of one YOLO label file."""

import math
from collections.abc import Sequence

from blocks.core.errors import DataError, counted, excerpt
from blocks.sources.annotations import UNKNOWN_ROTATION

# A box may overhang its image, but a coordinate beyond this is no fraction of it.
_LARGEST_FRACTION = 1.5


def parse_labels(
    text: str, file: str, names: Sequence[str], pose_numbers: int, upright: bool
) -> tuple[list[list[float]], list[str]]:
    """The xyxy boxes, as fractions of the image, and their class names.

    A polygon or an oriented box gives the upright box around it. In a pose set, `pose_numbers` follow
    each box.
    """
    boxes, labels = [], []
    for number, line in enumerate(text.splitlines(), 1):
        if fields := line.partition("#")[0].split():
            try:
                class_id, *values = map(_number, fields)
                boxes.append(_box(values, pose_numbers, upright))
                labels.append(_name(class_id, names))
            except DataError as error:
                raise DataError(f"line {number} of {file} {error}") from None
    return boxes, labels


def _number(field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        hint = "; YOLO files separate numbers with spaces and use a decimal point" * any(
            m in field for m in ",;"
        )
        raise DataError(f"holds {excerpt(field)}, which is not a number{hint}")
    return value


def _name(class_id: float, names: Sequence[str]) -> str:
    if not class_id.is_integer() or not 0 <= class_id < len(names):
        raise DataError(f"has class {class_id:g}, but the set names only classes 0 to {len(names) - 1}")
    return names[int(class_id)]


def _box(values: list[float], pose_numbers: int, upright: bool) -> list[float]:
    # One more number is an angle in some exports, and in others a track's id or a score.
    has_extra = len(values) == 5 + pose_numbers
    if has_extra and values[-1] and not upright:
        raise DataError(f"has {len(values) + 1} numbers and ends in {values[-1]:g}, {UNKNOWN_ROTATION}")
    if len(values) == 4 + pose_numbers or has_extra:
        x, y, width, height = values = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif not pose_numbers and len(values) >= 6 and len(values) % 2 == 0:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        rest = f" and {pose_numbers} for keypoints" if pose_numbers else ""
        raise DataError(
            f"has {counted(len(values) + 1, 'number')}, not the 5 of `class x y width height`{rest}"
        )
    if (largest := max(values, key=abs)) and abs(largest) > _LARGEST_FRACTION:
        pose = "; if that is a keypoint's visibility, give the YAML file its `kpt_shape`"
        raise DataError(
            f"holds {largest:g}, but YOLO coordinates are fractions from 0 to 1, not pixels"
            + pose * (largest == 2 and len(values) > 4)
        )
    return box
