"""A batch of boxes and instances as detectors take it, and their predictions back in the original images."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor

from blocks.api.encoder import Predicted
from blocks.api.predictions import least_yes
from blocks.core.checks import bad_value
from blocks.core.errors import DataError, excerpt
from blocks.core.strict import strict
from blocks.core.types import Array, FilePath, Floats, Size, is_list
from blocks.core.vocab import Vocab
from blocks.formats.annotations import Annotations
from blocks.formats.coco import read_ids
from blocks.formats.segmentations import RunLengths
from blocks.kinds.labels.levels import plain
from blocks.kinds.labels.spellings import folded
from blocks.kinds.vision.spatial import batch_size_of, in_original, to_original, to_pixels
from blocks.kinds.vision.transforms.coordinates import has_area
from blocks.kinds.vision.transforms.matrices import scaling, span

Parts: TypeAlias = dict[str, Tensor]
"""By torchvision's names for them: boxes, labels, scores, masks and keypoints."""
Ids: TypeAlias = tuple[object, Mapping[str, object]]
"""A set's own id of an image, and of each class."""

_BATCH = (
    "images [B, C, H, W], boxes [B, M, 4] and labels [B, M], and then perhaps masks [B, M, H, W] and points "
    "[B, M, K, 2]"
)


@strict
def to_torchvision(batch: Sequence[Tensor]) -> tuple[list[Tensor], list[dict[str, Tensor]] | None]:
    """`(images, targets)` from a batch of images, boxes, labels, and perhaps masks and points, on its device.

    Each target has `boxes`, float32 xyxy in the pixels of its image, and int64 `labels`, without padding. A batch
    without labels gives every box class 1. `masks` are uint8 `[M, H, W]`, and `keypoints` are `[M, K, 3]`: x, y
    and 1, or zeros for a point that is missing or out of view. For images alone, as a `test_dl` gives them, `targets`
    is `None`.
    """
    images, parts = _read_batch(batch)
    if not parts:
        return list(images), None
    size = batch_size_of([[images]])
    parts["boxes"] = to_pixels(parts["boxes"], size)
    if "masks" in parts:
        parts["masks"] = parts["masks"].view(torch.uint8)
    if (points := parts.get("keypoints")) is not None:
        is_seen = (points.abs() <= 1).all(dim=-1, keepdim=True)
        parts["keypoints"] = torch.cat([to_pixels(points, size).where(is_seen, 0), is_seen], dim=-1)
    return list(images), _unpadded(parts, has_area(parts["boxes"]))


@strict
def to_detr(batch: Sequence[Tensor]) -> dict[str, Tensor | list[dict[str, Tensor]]]:
    """The keyword arguments of Hugging Face's detectors, for `model(**to_detr(batch))`, on the batch's device.

    `labels` has a dict for each image: `class_labels`, which are the batch's, so that the model needs
    `num_labels=dls.c`; `boxes` as centre and size in fractions of the image; and `masks` if the batch has them.
    For images alone, as a `test_dl` gives them, there are no `labels`.
    """
    images, parts = _read_batch(batch)
    if not parts:
        return {"pixel_values": images}
    low, high = ((parts["boxes"].float() + 1) / 2).chunk(2, dim=-1)
    labels = {"class_labels": parts["labels"], "boxes": torch.cat([(low + high) / 2, high - low], dim=-1)}
    labels |= {"masks": parts["masks"]} if "masks" in parts else {}
    return {"pixel_values": images, "labels": _unpadded(labels, has_area(parts["boxes"]))}


def _read_batch(batch: object) -> tuple[Tensor, Parts]:
    members = list(batch.values() if isinstance(batch, Mapping) else batch if is_list(batch) else ())
    are_tensors = members and all(isinstance(each, Tensor) for each in members)
    has_images = are_tensors and members[0].ndim == 4
    if has_images and len(members) == 1:
        return members[0], {}
    parts = _padded_parts(members[1:]) if has_images else None
    if parts is None or "scores" in parts:
        raise bad_value("batch", [list(getattr(each, "shape", ())) for each in members] or batch, _BATCH)
    parts.setdefault("labels", has_area(parts["boxes"]).long())
    return members[0], parts | ({"masks": parts["masks"].bool()} if "masks" in parts else {})


def _padded_parts(members: Sequence[Tensor]) -> Parts | None:
    """Boxes, and what follows them, told apart by their shapes. `None` if they are no such thing."""
    if not members or members[0].ndim != 3 or members[0].shape[2] != 4:
        return None
    parts = {"boxes": members[0]}
    for each in members[1:]:
        is_points = each.is_floating_point() and each.shape[-1:] == (2,)
        name = {2: "scores" if "labels" in parts else "labels", 4: "keypoints" if is_points else "masks"}
        if each.shape[:2] != members[0].shape[:2] or name.get(each.ndim, "boxes") in parts:
            return None
        parts[name[each.ndim]] = each
    return parts


def _unpadded(parts: Parts, real: Tensor) -> list[Parts]:
    """Where the padding comes last, as it does in a loader's batch, the masks are not copied."""
    images = []
    for image, kept in enumerate(real.cpu()):
        places, count = kept.nonzero()[:, 0].to(real.device), int(kept.sum())
        own = {name: values[image, places] for name, values in parts.items() if name != "masks"}
        if "masks" in parts:
            own["masks"] = parts["masks"][image, slice(count) if kept[:count].all() else places]
        images.append(own)
    return images


@dataclass(frozen=True)
class _Found:
    """What was predicted for one image."""

    parts: Parts
    """All but the masks."""
    is_in_pixels: bool
    """Those of the batch; otherwise from -1 to 1."""
    names: Sequence[object] | None = None
    """The labels, where they were given by name."""
    masks: Tensor | Sequence[RunLengths] | None = None


def decode_detections(preds: object, predicted: Predicted, vocab: Vocab | None) -> list[dict[str, object]]:
    """Per image, a dict of `boxes` as xyxy and of what else was given, with `labels` as names."""
    placement, detections = predicted.placement(), list(_per_image(preds))
    if len(detections) != len(predicted.samples):
        raise DataError(
            f"There are predictions for {len(detections)} images, but the loader has "
            f"{len(predicted.samples)}. Pass those of every batch, in order."
        )
    decoded = []
    for found, matrix, size in zip(detections, placement.matrices, placement.sizes.tolist(), strict=True):
        places = {name: found.parts[name] for name in ("boxes", "keypoints") if name in found.parts}
        if not found.is_in_pixels:
            places = {name: to_pixels(each, placement.size) for name, each in places.items()}
        result: dict[str, object] = {**found.parts, "boxes": _around_corners(places["boxes"], matrix, size)}
        if found.names is not None:
            result["labels"] = list(found.names)
        elif vocab is not None and "labels" in found.parts:
            result["labels"] = _names(found.parts["labels"], vocab)
        if found.masks is not None:
            result["masks"] = _masks_in_original(found, predicted.logits, matrix, placement.size, size)
        if (points := places.get("keypoints")) is not None:
            is_missing = (points[..., 2:] == 0).any(dim=-1, keepdim=True)
            result["keypoints"] = to_original(points[..., :2], matrix).masked_fill(is_missing, torch.nan)
        decoded.append(result)
    return decoded


def _per_image(preds: object) -> Iterator[_Found]:
    if isinstance(preds, _Found):
        yield preds
    elif isinstance(preds, Mapping) and "boxes" in preds:
        yield _from_dict(preds)
    elif isinstance(preds, Mapping) and "pred_boxes" in preds:
        raise DataError(
            "This is a Hugging Face model's raw output. Pass what its processor makes of it, with the size of the "
            "batch: post_process_object_detection(output, threshold=0, target_sizes=[images.shape[2:]] * len(images))."
        )
    elif isinstance(preds, Iterator) or (is_list(preds) and not _is_padded_batch(preds)):
        yield from (found for part in preds for found in _per_image(part))
    else:
        members = list(map(_tensor, preds if is_list(preds) else [preds]))
        if (parts := _padded_parts(members)) is None:
            raise _wrong_form(", ".join(f"shape {list(each.shape)}" for each in members))
        for own in _unpadded(parts, has_area(parts["boxes"]) & (parts.get("labels", 1) != 0)):
            yield _Found(own, False, None, own.pop("masks", None))


def _from_dict(given: Mapping[str, object]) -> _Found:
    """torchvision's form, with places in the pixels of the batch."""
    labels = given.get("labels")
    names = labels if is_list(labels) and any(isinstance(each, str) for each in labels) else None
    keys = ("boxes", "labels", "scores", "masks", "keypoints")
    parts = {key: _tensor(given[key]) for key in keys if key in given and not (key == "labels" and names)}
    if (masks := parts.get("masks")) is not None and masks.ndim == 4 and masks.shape[1] == 1:
        parts["masks"] = masks[:, 0]
    shapes, count = {key: list(each.shape) for key, each in parts.items()}, parts["boxes"].shape[:1]
    is_sound = (
        shapes["boxes"][1:] == [4]
        and shapes.get("keypoints", [2])[-1:] in ([2], [3])
        and all(each.shape[:1] == count for each in parts.values())
        and all(
            len(shapes[key]) == axes for key, axes in zip(keys, (2, 1, 1, 3, 3), strict=True) if key in parts
        )
    )
    if not is_sound or (names and (len(names),) != count):
        shapes |= {"labels": [len(names)]} if names else {}
        raise _wrong_form(", ".join(f"{key} of shape {shape}" for key, shape in shapes.items()))
    return _Found(parts, True, names, parts.pop("masks", None))


def _is_padded_batch(parts: Sequence[object]) -> bool:
    first, *others = [getattr(part, "ndim", None) for part in parts] or [None]
    return first == 3 and bool(others) and {*others} <= {2, 4}


def _tensor(value: object) -> Tensor:
    try:
        return torch.as_tensor(value).detach().cpu()
    except (TypeError, ValueError, RuntimeError) as error:
        raise _wrong_form(excerpt(value)) from error


def _wrong_form(given: str) -> DataError:
    return DataError(
        "Predicted boxes are torchvision's list of dicts, a padded [N, M, 4] tensor from -1 to 1, a tuple "
        "(boxes, label ids) or (boxes, label ids, scores) that may end in masks and points, or a list of these by "
        f"batch; not {given}."
    )


def _around_corners(boxes: Tensor, matrix: Floats, size: list[int]) -> Tensor:
    corners = to_original(boxes[:, [[0, 1], [2, 1], [0, 3], [2, 3]]], matrix)
    around = torch.cat([corners.amin(dim=1), corners.amax(dim=1)], dim=1)
    return around.clamp(min=0).minimum(torch.tensor(size[::-1] * 2))


def _names(ids: Tensor, vocab: Vocab) -> list[object]:
    if len(odd := ids[(ids < 0) | (ids >= len(vocab)) | (ids != ids.long())]):
        raise DataError(
            f"A predicted label is {odd[0].item():g}, but the ids run from 0 to {len(vocab) - 1}. For a model with "
            "classes of its own, give `labels` as a list of names."
        )
    return list(vocab[ids.long()])


def _planes_of(found: _Found, logits: bool | None) -> tuple[Iterable[Array], float]:
    """Each mask as `[H, W]`, and what it exceeds where it is on."""
    if not isinstance(found.masks, Tensor):
        return (mask.pixels() for mask in found.masks or ()), 0.5
    if not found.masks.is_floating_point():
        return found.masks.bool().numpy(), 0.5
    return found.masks.float().numpy(), least_yes(found.masks, logits)


def _masks_in_original(
    found: _Found, logits: bool | None, matrix: Floats, shown: Size, size: list[int]
) -> Tensor | list[RunLengths]:
    planes, least = _planes_of(found, logits)
    masks = (_mask_in_original(plane, least, matrix, shown, size) for plane in planes)
    if not isinstance(found.masks, Tensor):
        return list(map(RunLengths.of, masks))
    return torch.from_numpy(np.array(list(masks), bool, order="C").reshape(-1, *size))


def _mask_in_original(plane: Array, least: float, matrix: Floats, shown: Size, size: list[int]) -> Array:
    """Only the part around the object is resampled."""
    mask, is_on = np.zeros(size, bool, order="F"), plane > least
    rows, columns = (np.flatnonzero(is_on.any(axis=axis)) for axis in (1, 0))
    if not len(rows):
        return mask
    top, left = max(rows[0] - 1, 0), max(columns[0] - 1, 0)
    part = np.ascontiguousarray(plane[top : rows[-1] + 2, left : columns[-1] + 2], np.float32)
    scale = np.divide([shown], plane.shape)
    placed = matrix @ scaling(scale, scale * (top, left))
    low, high = (corner[0].clip(0, size) for corner in span(placed, 0, np.array([part.shape])))
    (top, left), (bottom, right) = np.floor(low).astype(int), np.ceil(high).astype(int)
    if (window := mask[top:bottom, left:right]).size:
        placed = scaling(np.ones((1, 2)), -np.floor(low)) @ placed
        window[:] = in_original(part, placed[0], part.shape, window.shape, "bilinear", -np.inf) > least
    return mask


def compacted(preds: object, logits: bool | None) -> list[object]:
    """With the masks as run lengths, made as the predictions come: a whole set's would not fit in memory."""

    def compact(found: _Found) -> _Found:
        if found.masks is None:
            return found
        planes, least = _planes_of(found, logits)
        return replace(found, masks=[RunLengths.of(plane > least) for plane in planes])

    return list(map(compact, _per_image(preds)))


def coco_ids(files: Sequence[object], getters: Sequence[object], annotations: FilePath | None) -> list[Ids]:
    """From the COCO file that is given, or else from the set that the loaders were built on."""
    if annotations is not None:
        return list(read_ids(annotations, files))
    for own in getters:
        if isinstance(own, Annotations) and own.image_ids:
            with suppress(DataError):
                return [(own.image_ids[image], own.category_ids[image]) for image in map(own.place_of, files)]
    raise DataError(
        "to_coco writes image and category ids, which only from_coco and from_yolo know, for their own images and "
        'until they are saved. Name the COCO file that lists these images: to_coco(preds, annotations="val.json").'
    )


def coco_results(decoded: Sequence[Mapping[str, object]], ids: Sequence[Ids]) -> list[dict[str, object]]:
    """From what `decode_detections` made of `compacted` predictions."""
    results = []
    for found, (image, categories) in zip(decoded, ids, strict=True):
        boxes = _tensor(found["boxes"]).double().numpy()
        columns = {
            "bbox": np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).round(3).tolist(),
        }
        scores = _tensor(found.get("scores", np.ones(len(boxes)))).double().numpy()
        if is_list(masks := found.get("masks")):
            columns["segmentation"] = [mask.as_coco() for mask in masks]
        if "keypoints" in found:
            points = _tensor(found["keypoints"]).double().numpy()
            is_known = ~np.isnan(points).any(axis=2, keepdims=True)
            triples = np.concatenate([np.nan_to_num(points).round(3), is_known], axis=2)
            columns["keypoints"] = [each.ravel().tolist() for each in triples]
            # pycocotools ignores a result's visibility, and would take a box without any point for a wrong pose.
            scores = scores * is_known.any(axis=(1, 2))
        columns["score"] = scores.tolist()
        for number, category in enumerate(_categories(found, categories)):
            if category is not None:
                own = {"image_id": image, "category_id": category}
                results.append(own | {name: values[number] for name, values in columns.items()})
    return results


def _categories(found: Mapping[str, object], ids: Mapping[str, object]) -> list[object]:
    """`None` for the background, and for a class that the file lacks."""
    if not is_list(labels := found.get("labels")):
        raise DataError("COCO results need a class for each box. Pass the predicted labels with the boxes.")
    exact = {str(plain(name)): each for name, each in ids.items()}
    alike = {folded(name): each for name, each in exact.items()}
    return [exact.get(name, alike.get(folded(name))) for name in map(str, labels)]
