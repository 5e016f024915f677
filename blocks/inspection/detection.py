"""From a padded detection batch to the form that torchvision and torchmetrics take."""

from typing import Any

from torch import Tensor

from blocks.core.checks import bad_value
from blocks.core.lists import is_list
from blocks.core.strict import strict
from blocks.fields.spatial import has_area, to_pixels


@strict
def to_torchvision(batch: Any) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    """`(images, targets)` from a batch of `(images, boxes, labels)`, on the batch's device.

    Each target has `boxes`, float32 xyxy in the pixels of its image, and int64 `labels`, without padding.
    A batch without labels gives every box class 1.
    """
    shapes: list[Any] = [getattr(member, "shape", ()) for member in batch] if is_list(batch) else []
    if [len(shape) for shape in shapes] not in ([4, 3], [4, 3, 2]) or shapes[1][2] != 4:
        given = [list(shape) for shape in shapes] or batch
        raise bad_value("batch", given, "images [B, C, H, W], boxes [B, M, 4] and labels [B, M]")
    images, boxes, *labels = batch
    boxes = to_pixels(boxes, images.shape[-2:])
    real = has_area(boxes)
    ids = labels[0] if labels else real.long()
    targets = [{"boxes": boxes[image][kept], "labels": ids[image][kept]} for image, kept in enumerate(real)]
    return list(images), targets
