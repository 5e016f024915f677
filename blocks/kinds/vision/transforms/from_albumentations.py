"""How albumentations' transforms are read. That library is never imported unless the user hands one over."""

import copy
import random
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import ClassVar
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from blocks.api.normalize import Normalize
from blocks.api.transform import Function, Stage, Transform, reads_transforms
from blocks.core.errors import DataError
from blocks.core.spec import BOXES, MASK, Spec
from blocks.core.types import Array, Size
from blocks.kinds.vision.transforms.fast import Foreign
from blocks.kinds.vision.transforms.functions import Family, LibraryFunction, family

_BOX_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_FAMILIES: dict[str, Family] = {"geometric": "geometry", "crops": "geometry", "dropout": "colour"}
# OpenCV's BORDER_REFLECT, BORDER_WRAP and BORDER_REFLECT_101.
_REPEATING_BORDERS = (2, 3, 4)
# A transform keeps its generators and its last draw, so each thread works on a copy.
_THREAD = threading.local()


@dataclass(frozen=True, eq=False)
class Albumentations(LibraryFunction):
    """A `Compose`, or any one transform. The blocks say which targets there are, and in what format."""

    _in_validation: dict[Spec, "Albumentations | None"] = field(default_factory=dict, repr=False)

    library: ClassVar[str] = "albumentations'"

    @cached_property
    def parts(self) -> list[Function]:
        """Each with p=1, so that a trial meets a rare one too."""
        singles = [copy.copy(each) for each in _nodes(self.function) if not _is_container(each)]
        for each in singles:
            each.p = float(each.p > 0)
        return [Albumentations(each, self.stage) for each in singles]

    @property
    def doubtful(self) -> list[Function]:
        return [each for each in self.parts if family(each) is None]

    @property
    def family(self) -> Family | None:
        package, *modules = type(self.function).__module__.split(".")
        if package != "albumentations":
            return None
        if "keypoints" not in self.function.available_keys:
            return None if "mask" in self.function.available_keys and "dropout" not in modules else "colour"
        return next((_FAMILIES[each] for each in modules if each in _FAMILIES), None)

    @property
    def fills_masks(self) -> bool:
        return bool(np.any(getattr(self.function, "fill_mask", 0))) or "Mask" in self._name

    @property
    def reflects(self) -> bool:
        return any(getattr(each, "border_mode", None) in _REPEATING_BORDERS for each in _nodes(self.function))

    @cached_property
    def _normalizer(self) -> Foreign:
        """Its last `Normalize` with fixed statistics, if it has one."""
        own = (each for each in _nodes(self.function) if isinstance(each, _library().Normalize))
        return next(
            reversed([each for each in own if each.normalization == "standard" and each.p == 1]), None
        )

    @property
    def _statistics(self) -> Normalize | None:
        if (given := self._normalizer) is None:
            return None
        mean, std = (np.multiply(each, given.max_pixel_value) for each in (given.mean, given.std))
        white = 255 if std.max() > 1 else 1
        return Normalize(mean / white, std / white)

    @property
    def guide(self) -> str | None:
        return BOXES if "BBox" in self._name else MASK if "MaskIfExists" in self._name else None

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if training:
            return self
        if spec not in self._in_validation:
            steps = list(_undrawn(self.function, spec.resized(None)))
            compose = _library().Compose(copy.deepcopy(steps))
            compose.processors = getattr(self.function, "processors", {})
            self._in_validation[spec] = Albumentations(compose, self.stage) if steps else None
        return self._in_validation[spec]

    def _moved(
        self, image: Tensor, masks: Sequence[Tensor], boxes: Tensor | None, seed: int
    ) -> tuple[object, Sequence[Tensor], Tensor | None]:
        if image.is_floating_point():
            self._require_scale_of_floats()
        names = [f"mask{number or ''}" for number in range(len(masks))]
        compose = self._own_copy(tuple(names))
        # Its own way gives every transform the same numbers, so that two flips would always come together.
        for place, each in enumerate(_nodes(compose)):
            each.random_generator, each.py_random = (
                np.random.default_rng([seed, place]),
                random.Random(seed + place),
            )
        given = np.zeros((0, 4), np.float32) if boxes is None else boxes.numpy()
        size = image.shape[-2], image.shape[-1]
        arrays = dict(zip(["image", *names], map(_channels_last, [image, *masks]), strict=True))
        result = compose(**arrays, **_as_targets(given, size, compose.processors))
        image = _channels_first(result["image"])
        moved = [
            _channels_first(result[name]).reshape(*mask.shape[:-2], *image.shape[1:])
            for name, mask in zip(names, masks, strict=True)
        ]
        return image, moved, None if boxes is None else _from_targets(result, given, image.shape[1:])

    def _require_scale_of_floats(self) -> None:
        white = getattr(self._normalizer, "max_pixel_value", 1)
        if white > 1 and not any(type(each).__name__ == "FromFloat" for each in _nodes(self.function)):
            raise DataError(
                f"albumentations' Normalize takes {white:g} for white, but gets floats: scans and images of more than "
                "8 bits run from 0 to 1 here. Give it max_pixel_value=1, or use batch_tfms=Normalize(mean, std)."
            )

    def _own_copy(self, masks: tuple[str, ...]) -> Foreign:
        copies = vars(_THREAD).setdefault("copies", WeakKeyDictionary()).setdefault(self, {})
        if masks not in copies:
            library, known = _library(), self.function.available_keys
            asked = getattr(getattr(self.function, "processors", {}).get("bboxes"), "params", None)
            filters = {name: getattr(asked, name) for name in _BOX_FILTERS if hasattr(asked, name)}
            inner = copy.deepcopy(self.function)
            if _is_container(inner):
                inner.transforms = [each for each in inner.transforms if not _makes_tensors(each)]
            copies[masks] = library.Compose(
                [inner],
                library.BboxParams("albumentations", **filters) if "bboxes" in known else None,
                library.KeypointParams("xy", remove_invisible=False) if "keypoints" in known else None,
                dict.fromkeys(masks[1:], "mask"),
                is_check_shapes=False,
            )
        return copies[masks]


def _library() -> Foreign:
    return sys.modules["albumentations"]


def _is_container(transform: object) -> bool:
    return isinstance(transform, _library().BaseCompose)


def _nodes(transform: Foreign) -> Iterator[Foreign]:
    yield transform
    for inner in transform.transforms if _is_container(transform) else ():
        yield from _nodes(inner)


def _makes_tensors(transform: object) -> bool:
    return type(transform).__name__ == "ToTensorV2"


def _undrawn(transform: Foreign, spec: Spec) -> Iterator[Foreign]:
    """What validation runs: the steps that draw nothing, and a central crop for each random one of a fixed size."""
    library, name = _library(), type(transform).__name__
    if transform.p < 1 or _makes_tensors(transform):
        return
    if isinstance(transform, library.Compose | library.Sequential):
        for each in transform.transforms:
            yield from _undrawn(each, spec)
        return
    behaviour = Albumentations(transform, "item").behaviour(spec)
    if not (behaviour.is_random or _is_container(transform)):
        yield transform
    elif (size := behaviour.spec.size) and name == "RandomSizedBBoxSafeCrop":
        yield library.Resize(*size)
    elif size:
        if "Crop" not in name or "sized" in name.lower():
            yield library.SmallestMaxSize(max_size_hw=size)
        yield library.CenterCrop(*size, pad_if_needed=True)


def _channels_last(planes: Tensor) -> Array:
    return np.ascontiguousarray(planes.reshape(-1, *planes.shape[-2:]).numpy().transpose(1, 2, 0))


def _channels_first(pixels: Array) -> Tensor:
    return torch.from_numpy(np.atleast_3d(pixels).transpose(2, 0, 1).copy())


def _as_targets(boxes: Array, size: Size, taken: Iterable[str]) -> dict[str, Array]:
    """Each with its number, because albumentations drops some, and repeats others in a reflection."""
    numbered = np.column_stack([boxes, np.arange(len(boxes))]).astype(np.float32)
    is_box = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    real = numbered[is_box]
    real[:, :4] = (real[:, :4] / (size[::-1] * 2)).clip(0, 1)
    # It counts points from the centre of the first pixel.
    targets = {
        "bboxes": real[(real[:, 2:4] > real[:, :2]).all(axis=1)],
        "keypoints": numbered[~is_box][:, [0, 1, 4]] - np.array([0.5, 0.5, 0], np.float32),
    }
    return {name: targets[name] for name in taken}


def _from_targets(result: dict[str, Array], given: Array, size: Sequence[int]) -> Tensor:
    """What it has dropped lies outside the image, with no size. What it did not take stays where it was."""
    boxes, is_box = given.copy(), (given[:, 2:] > given[:, :2]).all(axis=1)
    for name, rows in (("bboxes", is_box), ("keypoints", ~is_box)):
        if name in result:
            boxes[rows] = -max(size)
        if len(found := np.asarray(result.get(name, ()))):
            places = (
                found[:, :4] * [*size[::-1], *size[::-1]]
                if name == "bboxes"
                else found[:, [0, 1, 0, 1]] + 0.5
            )
            # Of the copies in a reflection, the one that is nearest to the centre is written last.
            distances = abs(places[:, :2] + places[:, 2:] - size[::-1]).sum(axis=1)
            order = np.argsort(-distances)
            boxes[found[order, -1].astype(int)] = places[order]
    return torch.from_numpy(boxes)


@reads_transforms
def _read(entry: object, stage: Stage) -> Iterable[Transform] | None:
    if not any(cls.__module__.startswith("albumentations.core.") for cls in type(entry).__mro__):
        return None
    if stage == "batch":
        raise DataError(
            f"albumentations' {type(entry).__name__} works on single images. Move it to item_tfms."
        )
    return [] if _makes_tensors(entry) else [Albumentations(entry, stage)]
