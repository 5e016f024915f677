"""Predicted masks, taken back to the pixels of the original images."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from blocks.core.lists import is_list
from blocks.core.types import Floats, Size
from blocks.fields.base import Predicted
from blocks.fields.predictions import per_sample, threshold, wrong_shape

# From OpenCV's (x, y), which counts the centres of pixels, to (y, x) counted from their edges.
_FROM_OPENCV = np.array([[0, 1, 0.5], [1, 0, 0.5], [0, 0, 1]])


def decode_masks(preds: Any, predicted: Predicted, classes: int | None, fill: int) -> list[Tensor]:
    """An int64 mask per image, from logits or ids. `fill` goes where the batch did not show the image."""
    joined = per_sample([_main(each) for each in preds] if is_list(preds) else _main(preds), predicted)
    if joined.ndim == 4 and joined.shape[1] == 1:
        joined = joined[:, 0]
    are_ids = joined.ndim == 3 and not joined.is_floating_point()
    are_logits = joined.ndim == 4 and classes in (None, joined.shape[1])
    if not (are_ids or are_logits or (joined.ndim == 3 and classes in (None, 1, 2))):
        raise wrong_shape(joined, f"[N, {classes or 'C'}, H, W] logits or [N, H, W] integer ids")
    masks = joined if are_ids or are_logits else joined > threshold(joined, predicted)
    placement = predicted.placement()
    return [
        _in_original(_ids(mask, placement.size), matrix, size, fill)
        for mask, matrix, size in zip(masks, placement.matrices, placement.sizes.tolist(), strict=True)
    ]


def _main(output: Any) -> Any:
    """torchvision's models give a dict."""
    return output["out"] if isinstance(output, Mapping) and "out" in output else output


def _ids(mask: Tensor, size: Size) -> Tensor:
    """Ids at the size of the batch: many models predict at a fraction of it."""
    if mask.ndim == 3:
        return torch.nn.functional.interpolate(mask[None].float(), size, mode="bilinear")[0].argmax(dim=0)
    return torch.nn.functional.interpolate(mask[None, None].float(), size, mode="nearest-exact")[0, 0]


def _in_original(ids: Tensor, matrix: Floats, size: list[int], fill: int) -> Tensor:
    import cv2

    moved = cv2.warpPerspective(
        ids.float().numpy(),
        np.linalg.inv(matrix @ _FROM_OPENCV) @ _FROM_OPENCV,
        size[::-1],
        flags=cv2.INTER_NEAREST | cv2.WARP_INVERSE_MAP,
        borderValue=(fill,),
    )
    return torch.from_numpy(moved).long()
