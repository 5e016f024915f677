"""Functions of images: the user's own, and torchvision's transforms.

torchvision's are seeded per sample, are centred in validation, and move the targets too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from blocks.api.normalize import Normalize
from blocks.api.transform import Function, Stage, Transform, read_transforms, reads_transforms, upload
from blocks.core.draws import Draws, Seeded
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.types import Size, one_or_many
from blocks.kinds.vision.transforms.coordinates import ImageBatch, join_coordinates
from blocks.kinds.vision.transforms.crops import CropPad, Resize

_TRIALS = 6
_FAMILIES = {"_geometry": "geometry", "_auto_augment": "both"}
# Three points that turn the other way round once the image has been mirrored.
_HANDED = np.array([[-0.1, -0.1], [0.1, -0.1], [-0.1, 0.1]])


def is_torchvision(value: object) -> bool:
    return any(cls.__module__.startswith("torchvision.transforms") for cls in type(value).__mro__)


@dataclass(frozen=True)
class _Behaviour:
    spec: Spec
    is_random: bool
    needs_floats: bool = False


@dataclass(frozen=True, eq=False)
class Torchvision(Function):
    """What a transform does to size and channels, and whether it is random, is learnt by trying it."""

    _behaviours: dict[Spec, _Behaviour] = field(default_factory=dict, repr=False)
    mask_pads: tuple[int, ...] = ()
    """For each mask, what its padding is to hold in place of torchvision's 0."""

    def padding_masks_with(self, pads: tuple[int, ...]) -> "Torchvision":
        """Unless it has a `fill` of its own for masks, or is the user's and so may look at their ids."""
        if not any(pads) or any(family(each) is None or _mask_fill(each.function) for each in parts_of(self)):
            return self
        return replace(self, mask_pads=pads)

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        behaviour = self._behaviour(spec)
        if training or not behaviour.is_random:
            return self
        size = behaviour.spec.size
        if size is None or size == spec.size:
            return None
        return CropPad(size) if self._name == "RandomCrop" else Resize(size)

    def _map(self, spec: Spec) -> Spec:
        return self._behaviour(spec).spec

    def on_batch(self, batch: torch.Tensor, draws: Draws) -> torch.Tensor:
        return self.apply(ImageBatch(batch), draws).image

    def apply(self, batch: ImageBatch, draws: Draws) -> ImageBatch:
        if batch.image.dtype == torch.uint8 and any(each.needs_floats for each in self._behaviours.values()):
            batch = replace(batch, image=batch.image / 255)
        parts = [self._on_sample(batch.sample(index), seed) for index, seed in enumerate(draws.seeds())]
        if len(parts) == 1:
            return parts[0]
        if len(shapes := {tuple(part.image.shape[1:]) for part in parts}) > 1:
            raise DataError(
                f"{self._name} gave images of different shapes, such as {' and '.join(map(str, [*shapes][:2]))}, "
                "which cannot be one batch. Move it to item_tfms, before a Resize."
            )
        masks = tuple(map(torch.cat, zip(*(part.masks for part in parts), strict=True)))
        return ImageBatch(
            torch.cat([part.image for part in parts]),
            masks,
            join_coordinates([part.coordinates for part in parts]),
        )

    def _on_sample(self, batch: ImageBatch, seed: int) -> ImageBatch:
        if (batch.masks or batch.coordinates) and moves_targets(self):
            return self._with_targets(batch, seed)
        with Seeded(seed):
            image = self._checked(self.function(batch.image[0]), "CHW")[None]
        if (batch.masks or batch.coordinates) and image.shape[-2:] != batch.size:
            raise moves_image_alone(self)
        return replace(batch, image=image)

    def _with_targets(self, batch: ImageBatch, seed: int) -> ImageBatch:
        from torchvision import tv_tensors

        device = batch.image.device
        # torchvision pads with 0, so the ids travel as their distance from the padding's. Bytes wrap around.
        masks = _shifted(batch.masks, self.mask_pads, torch.sub)
        inputs = [tv_tensors.Image(batch.image[0]), *map(tv_tensors.Mask, masks)]
        if batch.coordinates:
            boxes = torch.cat(
                [*(each.as_boxes()[0] for each in batch.coordinates), upload(np.tile(_HANDED, 2), device)]
            )
            pixels = (boxes + 1) * _half_sides(batch.size, device)
            inputs.append(
                tv_tensors.BoundingBoxes(pixels, format="XYXY", canvas_size=batch.size, clamping_mode=None)
            )
        with Seeded(seed):
            outputs = [each.as_subclass(torch.Tensor) for each in self.function(inputs)]
        masks = _shifted(outputs[1 : 1 + len(masks)], self.mask_pads, torch.add)
        moved = ImageBatch(self._checked(outputs[0], "CHW")[None], masks)
        if not batch.coordinates:
            return moved
        counts = [each.as_boxes().shape[1] for each in batch.coordinates]
        *groups, handed = (outputs[-1] / _half_sides(moved.size, device) - 1).split([*counts, len(_HANDED)])
        along, across = handed[1:, :2] - handed[0, :2]
        mirrored = (along[0] * across[1] < along[1] * across[0])[None]
        coordinates = (
            each.from_boxes(new[None], mirrored, moved.size)
            for each, new in zip(batch.coordinates, groups, strict=True)
        )
        return replace(moved, coordinates=tuple(coordinates))

    def _behaviour(self, spec: Spec) -> _Behaviour:
        if spec not in self._behaviours:
            self._behaviours[spec] = self._learn(spec)
        return self._behaviours[spec]

    def _learn(self, spec: Spec) -> _Behaviour:
        # After a user's function, or before the files are read, pixels may be of either type.
        dtypes = ["float32"] if spec.dtype == "float32" or self.stage == "batch" else ["uint8", "float32"]
        failures: list[Exception] = []
        for dtype in dtypes:
            try:
                return replace(self._try(spec, getattr(torch, dtype)), needs_floats=bool(failures))
            except Exception as error:
                failures.append(error)
        raise DataError(
            f"torchvision's {self._name} fails on a {dtypes[0]} [C, H, W] tensor, which is what it gets in "
            f"{self.stage}_tfms: {failures[0]}\nImages are already tensors here, and reach the batch as floats "
            "from 0 to 1, so conversions such as ToTensor can be left out."
        ) from failures[0]

    def _try(self, spec: Spec, dtype: torch.dtype) -> _Behaviour:
        channels = spec.channels
        side = 64 + stated_side(self)
        sizes = [spec.size] if spec.size else [(side, side + side // 2), (side + 9, side + 2)]
        generator = torch.Generator().manual_seed(0)
        images = [torch.rand(1, channels or 3, *size, generator=generator) for size in sizes]
        images = [(image * 255 if dtype == torch.uint8 else image).to(dtype) for image in images]
        results = [
            [self._on_sample(ImageBatch(image.clone()), seed).image[0] for seed in range(_TRIALS)]
            for image in images
        ]
        first = results[0][0]
        is_random = self._name.startswith("Random") or not all(
            torch.equal(first, each) for each in results[0]
        )
        is_fixed = all(each.shape == first.shape for trials in results for each in trials)
        shape = (first.shape[0] if channels else None, *(first.shape[1:] if is_fixed else (None, None)))
        known_dtype = spec.dtype and ("uint8" if first.dtype == torch.uint8 else "float32")
        return _Behaviour(replace(spec, dtype=known_dtype, shape=shape), is_random)


def apply(function: Function, batch: ImageBatch, draws: Draws) -> ImageBatch:
    """Among item transforms `batch` is a batch of one."""
    if isinstance(function, Torchvision):
        return function.apply(batch, draws)
    if function.stage == "item":
        image = function.on_sample(batch.image[0], draws, "CHW")[None]
    else:
        image = function.on_batch(batch.image, draws)
    if (batch.masks or batch.coordinates) and image.shape[-2:] != batch.size:
        raise moves_image_alone(function)
    return replace(batch, image=image)


def moves_image_alone(function: Function) -> DataError:
    return DataError(
        f"{function._name} moves the image but not its masks, boxes or points, so they would no longer match. "
        "Use a transform of blocks, such as Flip or Rotate, or one from torchvision.transforms.v2."
    )


def stated_side(function: Function) -> int:
    """The longest side of the `size` that a crop or resize states, which a made-up image must exceed."""
    sides = one_or_many(getattr(function.function, "size", None))
    return max((side for side in sides if isinstance(side, int)), default=0)


def parts_of(function: Function) -> list[Function]:
    """The single transforms that it chooses among or runs in turn; usually itself."""
    inner = getattr(function.function, "transforms", None) if isinstance(function, Torchvision) else None
    if inner is None:
        return [function]
    wrapped = ((Torchvision if is_torchvision(each) else Function)(each, function.stage) for each in inner)
    return [part for each in wrapped for part in parts_of(each)]


def family(function: Function) -> str | None:
    """One of "geometry", "colour" or "both", if that is known without a trial."""
    kind = type(function.function)
    if (
        not isinstance(function, Torchvision)
        or not kind.__module__.startswith("torchvision.")
        or kind.__name__ == "Lambda"
    ):
        return None
    from torchvision.transforms import v2

    # v2 has a module for each family, and a twin of each older transform.
    return _FAMILIES.get(getattr(v2, kind.__name__, kind).__module__.rpartition(".")[2], "colour")


def moves_targets(function: Function) -> bool:
    """Whether it is handed masks, boxes and points with their image."""
    if not isinstance(function, Torchvision):
        return False
    from torchvision.transforms import v2

    return isinstance(function.function, v2.Transform) and not isinstance(function.function, v2.Lambda)


# Pixels are tensors from the start, so torchvision's steps from PIL images to tensors have nothing to do.
_ALREADY_DONE = ("PILToTensor", "ToImage", "ToPureTensor")


@reads_transforms
def _read(entry: object, stage: Stage) -> Iterable[Transform] | None:
    if type(entry) is torch.nn.Sequential and any(map(is_torchvision, entry)):
        return read_transforms(list(entry), stage)
    return _read_torchvision(entry, stage) if is_torchvision(entry) else None


def _read_torchvision(transform: Any, stage: Stage) -> Iterator[Transform]:
    name = type(transform).__name__
    if name == "Compose":
        yield from read_transforms(list(transform.transforms), stage)
    elif name == "ToTensor":
        from torchvision.transforms import v2

        yield Torchvision(v2.ToDtype(torch.float32, scale=True), stage)
    elif name == "Normalize" and stage == "batch":
        yield Normalize(transform.mean, transform.std)
    elif name in ("MixUp", "CutMix"):
        raise DataError(f"torchvision's {name} would leave the labels unmixed. Put BatchMix() in batch_tfms.")
    elif name == "SanitizeBoundingBoxes":
        raise DataError(f"Leave out {name}: a box that leaves the image is dropped with its label already.")
    elif name not in _ALREADY_DONE:
        yield Torchvision(transform, stage)


def _mask_fill(transform: object) -> bool:
    from torchvision.tv_tensors import Mask

    fill = getattr(transform, "fill", None)
    return bool(np.any(fill.get(Mask, fill.get("others")) if isinstance(fill, dict) else fill))


def _shifted(
    masks: Sequence[torch.Tensor], pads: Sequence[int], shift: Callable[..., torch.Tensor]
) -> tuple[torch.Tensor, ...]:
    return tuple(map(shift, masks, pads) if pads else masks)


def _half_sides(size: Size, device: torch.device) -> torch.Tensor:
    return upload([size[1] / 2, size[0] / 2] * 2, device)
