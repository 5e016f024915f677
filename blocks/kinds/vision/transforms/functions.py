"""Functions of images: the user's own, which see the image alone, and those of other libraries.

A library's are seeded per sample, are centred in validation, and move the targets too.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Literal, Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

from blocks.api.transform import Function, Transform, upload
from blocks.core.draws import Draws
from blocks.core.errors import DataError
from blocks.core.spec import Spec
from blocks.core.types import Size, one_or_many
from blocks.kinds.vision.columns import Frames
from blocks.kinds.vision.transforms.coordinates import ImageBatch, join_coordinates
from blocks.kinds.vision.transforms.crops import CropPad, Resize

Family: TypeAlias = Literal["geometry", "colour", "both"]

_TRIALS = 6
# Three points that turn the other way round once the image has been mirrored.
_HANDED = np.array([[-0.1, -0.1], [0.1, -0.1], [-0.1, 0.1]])


@dataclass(frozen=True)
class Behaviour:
    spec: Spec
    is_random: bool
    needs_floats: bool = False


@dataclass(frozen=True, eq=False)
class LibraryFunction(Function, ABC):
    """What another library's transform does to size and channels, and whether it is random, is learnt by trying it."""

    _behaviours: dict[Spec, Behaviour] = field(default_factory=dict, repr=False)
    mask_pads: tuple[int, ...] = ()
    """For each mask, what its padding is to hold in place of the library's 0."""

    library: ClassVar[str]

    @property
    @abstractmethod
    def parts(self) -> list[Function]:
        """The single transforms that it chooses among or runs in turn; usually itself."""

    @property
    @abstractmethod
    def family(self) -> Family | None:
        """What a single transform changes, if that is known without a trial."""

    @property
    @abstractmethod
    def fills_masks(self) -> bool:
        """Whether a single transform has a fill of its own for masks, or looks at their ids."""

    @property
    def moves_targets(self) -> bool:
        """Whether it is handed masks, boxes and points with their image."""
        return True

    @property
    def doubtful(self) -> list[Function]:
        """What has to show in a trial that it leaves no target behind."""
        return [] if all(family(each) == "colour" for each in self.parts) else [self, *self.parts]

    @property
    def guide(self) -> str | None:
        """The kind of target by which a single transform chooses its crop."""
        return None

    @property
    def reflects(self) -> bool:
        """Whether it is known to pad with parts of the picture."""
        return False

    @property
    def is_lazy(self) -> bool:
        """Whether `adjusted` does its work."""
        return False

    def adjusted(self, images: Frames, draws: Draws) -> Frames:
        """`images` after this transform, with nothing read yet."""
        raise NotImplementedError

    @abstractmethod
    def _moved(
        self, image: Tensor, masks: Sequence[Tensor], boxes: Tensor | None, seed: int
    ) -> tuple[object, Sequence[Tensor], Tensor | None]:
        """One `[C, H, W]` image, its masks, and `[N, 4]` boxes in pixels. A point is a box with no size."""

    def padding_masks_with(self, pads: tuple[int, ...]) -> Self:
        """Unless it has a fill of its own for masks, or is the user's and so may look at their ids."""
        is_plain = (
            isinstance(each, LibraryFunction) and each.family and not each.fills_masks for each in self.parts
        )
        return replace(self, mask_pads=pads) if any(pads) and all(is_plain) else self

    def _form(self, spec: Spec, training: bool) -> Transform | None:
        behaviour = self.behaviour(spec)
        if training or not behaviour.is_random:
            return self
        size = behaviour.spec.size
        if size is None or size == spec.size:
            return None
        return CropPad(size) if self._name == "RandomCrop" else Resize(size)

    def _map(self, spec: Spec) -> Spec:
        return self.behaviour(spec).spec

    def on_batch(self, batch: Tensor, draws: Draws) -> Tensor:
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
        if (batch.masks or batch.coordinates) and self.moves_targets:
            return self._with_targets(batch, seed)
        image = self._checked(self._moved(batch.image[0], (), None, seed)[0], "CHW")[None]
        if (batch.masks or batch.coordinates) and image.shape[-2:] != batch.size:
            raise moves_image_alone(self)
        return replace(batch, image=image)

    def _with_targets(self, batch: ImageBatch, seed: int) -> ImageBatch:
        device, boxes = batch.image.device, None
        groups = [each.as_boxes()[0] for each in batch.coordinates]
        if groups:
            boxes = (torch.cat([*groups, upload(np.tile(_HANDED, 2), device)]) + 1) * half_sides(
                batch.size, device
            )
        # The libraries pad with 0, so the ids travel as their distance from the padding's. Bytes wrap around.
        image, masks, boxes = self._moved(batch.image[0], self._shifted(batch.masks, torch.sub), boxes, seed)
        moved = ImageBatch(self._checked(image, "CHW")[None], self._shifted(masks, torch.add))
        if boxes is None:
            return moved
        *groups, handed = torch.split(
            boxes / half_sides(moved.size, device) - 1, [*map(len, groups), len(_HANDED)]
        )
        along, across = handed[1:, :2] - handed[0, :2]
        mirrored = (along[0] * across[1] < along[1] * across[0])[None]
        coordinates = (
            each.from_boxes(new[None], mirrored, moved.size)
            for each, new in zip(batch.coordinates, groups, strict=True)
        )
        return replace(moved, coordinates=tuple(coordinates))

    def _shifted(self, masks: Sequence[Tensor], shift: Callable[[Tensor, int], Tensor]) -> tuple[Tensor, ...]:
        return (*map(shift, masks, self.mask_pads), *masks[len(self.mask_pads) :])

    def behaviour(self, spec: Spec) -> Behaviour:
        if spec not in self._behaviours:
            self._behaviours[spec] = self._learn(spec)
        return self._behaviours[spec]

    def _learn(self, spec: Spec) -> Behaviour:
        # After a user's function, or before the files are read, pixels may be of either type.
        dtypes = ["float32"] if spec.dtype == "float32" or self.stage == "batch" else ["uint8", "float32"]
        failures: list[Exception] = []
        for dtype in dtypes:
            try:
                return replace(self._try(spec, getattr(torch, dtype)), needs_floats=bool(failures))
            except Exception as error:
                failures.append(error)
        raise self._failure(dtypes[0], spec.channels, failures[0]) from failures[0]

    def _failure(self, dtype: str, channels: int | None, error: Exception) -> DataError:
        return DataError(
            f"{self.library} {self._name} fails on a {dtype} image in {self.stage}_tfms: {error}"
        )

    def _try(self, spec: Spec, dtype: torch.dtype) -> Behaviour:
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
        return Behaviour(replace(spec, dtype=known_dtype, shape=shape), is_random)


def apply(function: Function, batch: ImageBatch, draws: Draws) -> ImageBatch:
    """Among item transforms `batch` is a batch of one."""
    if isinstance(function, LibraryFunction):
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
    """The longest side that a crop or resize states, which a made-up image must exceed."""
    stated = (
        getattr(each.function, name, None)
        for each in parts_of(function)
        for name in ("size", "height", "width")
    )
    return max((side for sides in stated for side in one_or_many(sides) if isinstance(side, int)), default=0)


def parts_of(function: Function) -> list[Function]:
    return function.parts if isinstance(function, LibraryFunction) else [function]


def family(function: Function) -> Family | None:
    return function.family if isinstance(function, LibraryFunction) else None


def moves_targets(function: Function) -> bool:
    return isinstance(function, LibraryFunction) and function.moves_targets


def is_lazy(transform: Transform) -> bool:
    return isinstance(transform, LibraryFunction) and transform.is_lazy


def half_sides(size: Size, device: torch.device) -> Tensor:
    return upload([size[1] / 2, size[0] / 2] * 2, device)
