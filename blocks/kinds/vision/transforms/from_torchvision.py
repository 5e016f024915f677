"""How torchvision's transforms are read. The usual ones run as `fast.py` says, and the others as they are."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from blocks.api.normalize import Normalize
from blocks.api.transform import Function, Stage, TrainOnly, Transform, read_transforms, reads_transforms
from blocks.core.draws import Draws, Seeded
from blocks.core.errors import DataError
from blocks.core.spec import BOXES, IMAGE, Spec
from blocks.core.types import Array, Floats, is_list
from blocks.kinds.vision.columns import Frames
from blocks.kinds.vision.transforms.coordinates import Boxes, ImageBatch
from blocks.kinds.vision.transforms.fast import (
    AdjustedFrames,
    Foreign,
    Rescale,
    as_matrices,
    class_name,
    draw_operations,
    has_kernels,
    mode_of,
)
from blocks.kinds.vision.transforms.functions import (
    Behaviour,
    Family,
    LibraryFunction,
    half_sides,
    parts_of,
    stated_side,
)
from blocks.kinds.vision.transforms.matrices import scaling

_FAMILIES: dict[str, Family] = {"_geometry": "geometry", "_auto_augment": "both"}
# Pixels are tensors throughout, so the steps between PIL images and tensors have nothing to do.
_ALREADY_DONE = ("PILToTensor", "MaybePILToTensor", "ToImage", "ToPureTensor", "ToPILImage")
# The last two are what `transforms()` of torchvision's weights gives.
NORMALIZING = ("Normalize", "ImageClassification", "SemanticSegmentation")
# torchvision tries for ever, which with no box and no option of 1 never ends.
_MOST_OPTIONS = 100
_RARE = 2000


@dataclass(frozen=True, eq=False)
class Torchvision(LibraryFunction):
    library: ClassVar[str] = "torchvision's"

    @property
    def parts(self) -> list[Function]:
        if (inner := getattr(self.function, "transforms", None)) is None:
            return [self]
        wrapped = ((Torchvision if _is_torchvision(each) else Function)(each, self.stage) for each in inner)
        return [part for each in wrapped for part in parts_of(each)]

    @property
    def family(self) -> Family | None:
        from torchvision.transforms import v2

        if (name := class_name(self.function)) in ("", "Lambda"):
            return None
        # v2 has a module for each family, and a twin of each older transform.
        return _FAMILIES.get(getattr(v2, name, type(self.function)).__module__.rpartition(".")[2], "colour")

    @property
    def fills_masks(self) -> bool:
        from torchvision.tv_tensors import Mask

        fill = getattr(self.function, "fill", None)
        return isinstance(fill, dict) and bool(np.any(fill.get(Mask, fill.get("others"))))

    @property
    def _statistics(self) -> Normalize | None:
        is_known = class_name(self.function) in NORMALIZING
        return Normalize(self.function.mean, self.function.std) if is_known else None

    @cached_property
    def _for_masks(self) -> Foreign:
        return _filling_images_alone(self.function)

    @property
    def moves_targets(self) -> bool:
        from torchvision.transforms import v2

        return isinstance(self.function, v2.Transform) and not isinstance(self.function, v2.Lambda)

    @cached_property
    def is_lazy(self) -> bool:
        return has_kernels(self.function)

    @property
    def makes_floats(self) -> bool:
        """Whether it only does what happens to every image on its way into the batch."""
        name = class_name(self.function)
        is_scaling = name == "ConvertImageDtype" or (name == "ToDtype" and self.function.scale)
        return is_scaling and self.function.dtype is torch.float32

    def adjusted(self, images: Frames, draws: Draws) -> Frames:
        return AdjustedFrames(images, draw_operations(self.function, draws))

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        if (
            spec.kind == IMAGE
            and self.stage == "item"
            and not training
            and (usual := _usual_resize(self.function))
        ):
            return usual
        # Of the transforms that are matrices, those that draw have it in their name.
        if spec.kind == IMAGE and (training or not self._name.startswith("Random")):
            return as_matrices(self.function, self.stage) or super()._form(spec, training)
        return super()._form(spec, training)

    def _try(self, spec: Spec, dtype: torch.dtype) -> Behaviour:
        # A few trials would miss a rare step that fails, as most colour changes do on four channels.
        if not self.is_lazy:
            sides = spec.size or (64 + stated_side(self),) * 2
            for choice in range(len(self.parts)):
                with Seeded(choice):
                    _without_chance(self.function, choice)(
                        torch.ones(spec.channels or 3, *sides, dtype=dtype)
                    )
        elif spec.channels not in (None, 1, 3):
            drawn = draw_operations(self.function, Draws.for_rows(0, 0, np.arange(_RARE)))
            for operation in {getattr(each, "func", each): each for each in chain(*drawn)}.values():
                operation(np.zeros((*(spec.size or (64, 64)), spec.channels or 3), np.uint8))
        return super()._try(spec, dtype)

    def _moved(
        self, image: Tensor, masks: Sequence[Tensor], boxes: Tensor | None, seed: int
    ) -> tuple[object, Sequence[Tensor], Tensor | None]:
        from torchvision import tv_tensors

        if not masks and boxes is None and self.is_lazy and self.stage == "item":
            # Trials come here, and must meet what will run: only Pillow, and not torchvision, has a bicubic shear.
            pixels = np.ascontiguousarray(image.numpy().transpose(1, 2, 0))
            for operation in draw_operations(self.function, Draws.for_rows(seed, 0, np.zeros(1, int)))[0]:
                pixels = operation(pixels)
            return torch.from_numpy(pixels).permute(2, 0, 1), (), None
        if not masks and boxes is None:
            with Seeded(seed):
                return self.function(image), (), None
        inputs = [tv_tensors.Image(image), *map(tv_tensors.Mask, masks)]
        if boxes is not None:
            size = tuple(image.shape[-2:])
            inputs.append(
                tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=size, clamping_mode=None)
            )
        with Seeded(seed):
            outputs = [each.as_subclass(Tensor) for each in self._for_masks(inputs)]
        return outputs[0], outputs[1 : 1 + len(masks)], None if boxes is None else outputs[-1]

    def _failure(self, dtype: str, channels: int | None, error: Exception) -> DataError:
        fix = (
            f'The images have {channels} channels. Leave it out, or load them with ImageBlock(mode="RGB").'
            if channels not in (None, 1, 3)
            else "Images are already tensors here, and reach the batch as floats from 0 to 1, so conversions "
            "such as ToTensor can be left out."
        )
        return DataError(
            f"torchvision's {self._name} fails on a {dtype} [C, H, W] tensor, which is what it gets in "
            f"{self.stage}_tfms: {error}\n{fix}"
        )


def _filling_images_alone(transform: Foreign) -> Foreign:
    """torchvision pads masks with a plain `fill` too, so that a grey of 114 would become class 114."""
    from torchvision.tv_tensors import Mask

    if class_name(transform) and hasattr(transform, "transforms"):
        return _changed(transform, transforms=list(map(_filling_images_alone, transform.transforms)))
    if hasattr(transform, "_fill") and not isinstance(getattr(transform, "fill", {}), dict):
        return _changed(transform, _fill=transform._fill | {Mask: 0})
    return transform


def _without_chance(transform: Foreign, choice: int) -> Foreign:
    """With every step that can run certain to, and that option of each `RandomChoice`."""
    if not (name := class_name(transform)):
        return transform
    if name == "RandomChoice":
        return _without_chance(transform.transforms[choice % len(transform.transforms)], choice)
    if inner := getattr(transform, "transforms", None):
        transform = _changed(transform, transforms=[_without_chance(each, choice) for each in inner])
    return _changed(transform, p=1.0) if getattr(transform, "p", None) else transform


def _changed(transform: Foreign, **attributes: object) -> Foreign:
    changed = copy(transform)
    # Not by assignment: the copy shares its dict of modules with the original.
    changed.__dict__.update(attributes)
    return changed


def _usual_resize(transform: Foreign) -> Rescale | None:
    """What validation has in place of a resize to a random size. With none, a crop after it would see another scale."""
    name, mode = class_name(transform), mode_of(getattr(transform, "interpolation", None)) or "bilinear"
    if name == "ScaleJitter":
        least, most = transform.scale_range
        shorter, longer = sorted(round(side * min(max(1, least), most)) for side in transform.target_size)
        return Rescale(shorter, mode, longer)
    if name == "RandomShortestSize":
        return Rescale(max(transform.min_size), mode, transform.max_size)
    if name == "RandomResize":
        return Rescale(round((transform.min_size * transform.max_size) ** 0.5), mode)
    return None


@dataclass(frozen=True, eq=False)
class _IoUCrop(Torchvision):
    """`RandomIoUCrop`, alone or in a `RandomApply`. torchvision's own code would take padding and points for boxes."""

    @property
    def parts(self) -> list[Function]:
        return [self]

    @property
    def family(self) -> Family:
        return "geometry"

    @property
    def guide(self) -> str:
        return BOXES

    def _learn(self, spec: Spec) -> Behaviour:
        return Behaviour(spec.resized(None), is_random=True)

    def _on_sample(self, batch: ImageBatch, seed: int) -> ImageBatch:
        rng, size = np.random.default_rng(seed), np.array(batch.size[::-1])
        boxes = [each.xyxy[0].numpy() for each in batch.coordinates if isinstance(each, Boxes)]
        if not boxes or rng.random() >= getattr(self.function, "p", 1):
            return batch
        options = getattr(self.function, "transforms", [self.function])[0]
        window = _iou_window(options, (boxes[0] + 1) * np.tile(size, 2) / 2, size, rng)
        if window is None:
            return batch
        left, top, right, bottom = window.tolist()
        low, high = window.reshape(2, 2) * 2 / size - 1
        matrices = scaling((high - low)[None] / 2, (high + low) / 2)
        coordinates = []
        for each in batch.coordinates:
            if isinstance(each, Boxes):
                centres = (each.xyxy[..., :2] + each.xyxy[..., 2:]).numpy() / 2
                each = each.keeping(torch.from_numpy(((low < centres) & (centres < high)).all(axis=-1)))
            coordinates.append(each.moved(matrices, (bottom - top, right - left)))
        image, *masks = (each[..., top:bottom, left:right] for each in (batch.image, *batch.masks))
        return ImageBatch(image, tuple(masks), tuple(coordinates))


def _iou_window(options: Foreign, boxes: Floats, size: Array, rng: np.random.Generator) -> Array | None:
    """The first crop, as xyxy, that holds the centre of a box which overlaps it by as much as was drawn."""
    boxes = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
    low, high, centres = boxes[:, :2], boxes[:, 2:], (boxes[:, :2] + boxes[:, 2:]) / 2
    for least in rng.choice(options.options, _MOST_OPTIONS if len(boxes) else 0):
        if least >= 1:
            break
        sides = np.floor(
            size * rng.uniform(options.min_scale, options.max_scale, (options.trials, 1, 2))
        ).clip(1)
        start = np.floor((size - sides) * rng.random(sides.shape))
        stop, ratios = start + sides, sides[..., 0] / sides[..., 1]
        shared = (np.minimum(high, stop) - np.maximum(low, start)).clip(min=0).prod(axis=2)
        overlaps = shared / ((high - low).prod(axis=1) + sides.prod(axis=2) - shared)
        fits = ((start < centres) & (centres < stop)).all(axis=2) & (overlaps >= least)
        fits &= (options.min_aspect_ratio <= ratios) & (ratios <= options.max_aspect_ratio)
        for trial in np.flatnonzero(fits.any(axis=1)):
            return np.concatenate([start[trial, 0], stop[trial, 0]]).astype(int)
    return None


@dataclass(frozen=True, eq=False)
class _Sanitize(Torchvision):
    """`SanitizeBoundingBoxes`. A box that leaves the view is dropped anyway, so this only drops the small ones."""

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        # With its defaults it only tidies up after random crops, and inference should not need it.
        return self if training or max(self.function.min_size, self.function.min_area) > 1 else None

    def _learn(self, spec: Spec) -> Behaviour:
        return Behaviour(spec, is_random=False)

    def _on_sample(self, batch: ImageBatch, seed: int) -> ImageBatch:
        def sanitized(boxes: Boxes) -> Boxes:
            pixels = boxes.xyxy * half_sides(batch.size, boxes.xyxy.device)
            # A side of exactly the least size may have been rounded down.
            sides = pixels[..., 2:] - pixels[..., :2] + 1e-3
            is_wide = (sides >= self.function.min_size).all(dim=-1)
            return boxes.keeping(is_wide & (sides.prod(dim=-1) >= self.function.min_area))

        coordinates = (sanitized(each) if isinstance(each, Boxes) else each for each in batch.coordinates)
        return replace(batch, coordinates=tuple(coordinates))


def _is_torchvision(value: object) -> bool:
    return any(cls.__module__.startswith("torchvision.transforms") for cls in type(value).__mro__)


@reads_transforms
def _read(entry: object, stage: Stage) -> Iterable[Transform] | None:
    if type(entry) is torch.nn.Sequential and any(map(_is_torchvision, entry)):
        return read_transforms(list(entry), stage)
    if _is_torchvision(entry):
        return _read_torchvision(entry, stage)
    return _read_timm(entry, stage) if type(entry).__module__.startswith("timm.data.") else None


def _read_timm(transform: Foreign, stage: Stage) -> Iterable[Transform] | None:
    """The steps of `create_transform` that draw. As plain functions they would run in validation too."""
    from torchvision.transforms import InterpolationMode, v2

    name = type(transform).__name__
    if name == "RandomResizedCropAndInterpolation":
        # Its "random" is a tuple of bilinear and bicubic.
        mode = InterpolationMode.BICUBIC if is_list(transform.interpolation) else transform.interpolation
        return _read_torchvision(
            v2.RandomResizedCrop(transform.size, transform.scale, transform.ratio, mode), stage
        )
    if name in ("RandAugment", "AutoAugment", "AugMixAugment"):
        raise DataError(
            f"timm's {name} works on PIL images, and images are tensors here. Use torchvision's "
            f"v2.{name.removesuffix('Augment') if 'Mix' in name else name}."
        )
    if name == "RandomErasing":
        return [TrainOnly(Function(transform, stage))]
    return [] if name in _ALREADY_DONE else None


def _read_torchvision(transform: Foreign, stage: Stage) -> Iterator[Transform]:
    name = type(transform).__name__
    inner = list(map(class_name, transform.transforms)) if name == "RandomApply" else [name]
    if name == "Compose":
        yield from read_transforms(list(transform.transforms), stage)
    elif name in ("ToTensor", "MaybeToTensor"):
        from torchvision.transforms import v2

        yield Torchvision(v2.ToDtype(torch.float32, scale=True), stage)
    elif name == "Normalize" and stage == "batch":
        yield Normalize(transform.mean, transform.std)
    elif name == "SanitizeBoundingBoxes":
        yield _Sanitize(transform, stage)
    elif inner == ["RandomIoUCrop"]:
        if stage == "batch":
            raise DataError(
                "RandomIoUCrop gives images of different sizes. Move it to item_tfms, before a Resize."
            )
        yield _IoUCrop(transform, stage)
    elif name not in _ALREADY_DONE:
        wrapped = Torchvision(_with_lanczos(transform), stage)
        names = {each._name for each in wrapped.parts}
        if mixing := {"MixUp", "CutMix"} & names:
            raise DataError(
                f"torchvision's {min(mixing)} would leave the labels unmixed. Put BatchMix() in batch_tfms."
            )
        if nested := {"RandomIoUCrop", "SanitizeBoundingBoxes"} & names:
            raise DataError(f"{min(nested)} cannot run inside this {name}. List it in item_tfms by itself.")
        yield wrapped


def _with_lanczos(transform: Foreign) -> Foreign:
    """The older resizes have this filter only for PIL images. Their twins in v2 have it for tensors too."""
    from torchvision.transforms import InterpolationMode, RandomResizedCrop, Resize, v2

    if getattr(transform, "interpolation", None) is not (mode := InterpolationMode.LANCZOS):
        return transform
    if type(transform) is Resize:
        return v2.Resize(transform.size, mode, transform.max_size)
    if type(transform) is RandomResizedCrop:
        return v2.RandomResizedCrop(transform.size, transform.scale, transform.ratio, mode)
    return transform
