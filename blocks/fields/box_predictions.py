"""Predicted boxes, in any of their usual forms, taken back to the pixels of the original images."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from blocks.core.errors import DataError, excerpt
from blocks.core.lists import is_list
from blocks.core.types import Floats, Size
from blocks.core.vocab import Vocab
from blocks.fields.base import Predicted
from blocks.fields.spatial import has_area, to_original, to_pixels

_KEYS = ("boxes", "labels", "scores")


def decode_detections(preds: Any, predicted: Predicted, vocab: Vocab | None) -> list[dict[str, Any]]:
    """Per image, a dict of `boxes` as xyxy and, where they were given, `labels` as names and `scores`."""
    placement = predicted.placement()
    detections = _per_image(preds, placement.size)
    if len(detections) != len(predicted.samples):
        raise DataError(
            f"There are predictions for {len(detections)} images, but the loader has "
            f"{len(predicted.samples)}. Pass those of every batch, in order."
        )
    decoded = []
    for found, matrix, size in zip(detections, placement.matrices, placement.sizes.tolist(), strict=True):
        result: dict[str, Any] = {**found, "boxes": _in_original(found["boxes"], matrix, size)}
        if vocab is not None and "labels" in found:
            result["labels"] = _names(found["labels"], vocab)
        decoded.append(result)
    return decoded


def _per_image(preds: Any, size: Size) -> list[dict[str, Tensor]]:
    """torchvision's form: a dict per image, with boxes in the pixels of the batch."""
    if isinstance(preds, Mapping) and "boxes" in preds:
        found = {key: _tensor(preds[key]) for key in _KEYS if key in preds}
        _require_aligned(found, 2)
        return [found]
    if is_list(preds) and not _is_padded_batch(preds):
        return [found for part in preds for found in _per_image(part, size)]
    padded = dict(zip(_KEYS, map(_tensor, preds if is_list(preds) else [preds]), strict=False))
    _require_aligned(padded, 3)
    real = has_area(padded["boxes"]) & (padded["labels"] != 0 if "labels" in padded else True)
    padded["boxes"] = to_pixels(padded["boxes"], size)
    return [{key: values[image][kept] for key, values in padded.items()} for image, kept in enumerate(real)]


def _is_padded_batch(parts: Any) -> bool:
    return [getattr(part, "ndim", None) for part in parts] in ([3, 2], [3, 2, 2])


def _tensor(value: Any) -> Tensor:
    try:
        return torch.as_tensor(value).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise _wrong_form(excerpt(value)) from error


def _require_aligned(found: dict[str, Tensor], axes: int) -> None:
    boxes, *others = found.values()
    if boxes.ndim != axes or boxes.shape[-1] != 4 or any(each.shape != boxes.shape[:-1] for each in others):
        raise _wrong_form(", ".join(f"{key} of shape {list(each.shape)}" for key, each in found.items()))


def _wrong_form(given: str) -> DataError:
    return DataError(
        "Predicted boxes are torchvision's list of dicts, a padded [N, M, 4] tensor from -1 to 1, a tuple "
        f"(boxes, label ids) or (boxes, label ids, scores), or a list of these by batch; not {given}."
    )


def _in_original(boxes: Tensor, matrix: Floats, size: list[int]) -> Tensor:
    corners = to_original(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    around = torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)
    return around.clamp(min=0).minimum(torch.tensor(size[::-1] * 2))


def _names(ids: Tensor, vocab: Vocab) -> list[Any]:
    if len(odd := ids[(ids < 0) | (ids >= len(vocab)) | (ids != ids.long())]):
        raise DataError(
            f"A predicted label is {odd[0].item():g}, but the ids run from 0 to {len(vocab) - 1}."
        )
    return list(vocab[ids.long()])
