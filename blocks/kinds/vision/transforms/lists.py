"""Reads what a user gave as `item_tfms` or `batch_tfms` into a flat tuple of transforms."""

from collections.abc import Iterator
from typing import Any

from torch import float32
from torch.nn import Sequential

from blocks.api.transform import Stage, Transform
from blocks.core.checks import called
from blocks.core.errors import DataError, excerpt
from blocks.core.foreign import refuse_fastai
from blocks.core.types import is_list, one_or_many
from blocks.kinds.vision.transforms.crops import Resize
from blocks.kinds.vision.transforms.functions import Function, TrainOnly
from blocks.kinds.vision.transforms.normalize import Normalize
from blocks.kinds.vision.transforms.presets import aug_transforms
from blocks.kinds.vision.transforms.torchvision import Torchvision, is_torchvision

# Pixels are tensors from the start, so torchvision's steps from PIL images to tensors have nothing to do.
_ALREADY_DONE = ("PILToTensor", "ToImage", "ToPureTensor")


def read_transforms(given: Any, stage: Stage) -> tuple[Transform, ...]:
    return tuple(transform for entry in one_or_many(given) for transform in _read(entry, stage))


def _read(entry: Any, stage: Stage) -> Iterator[Transform]:
    refuse_fastai(entry, f"{stage}_tfms")
    if is_list(entry):
        yield from read_transforms(entry, stage)
    elif entry is aug_transforms or isinstance(entry, type):
        yield from _read(called(entry, f"{stage}_tfms"), stage)
    elif isinstance(entry, TrainOnly):
        for inner in read_transforms(entry.transform, stage):
            if isinstance(inner, Normalize):
                raise DataError(
                    "TrainOnly(Normalize) would give validation another scale than training. Unwrap it."
                )
            yield TrainOnly(inner)
    elif isinstance(entry, Resize) and entry.pad_mode and entry.method == "crop":
        raise DataError(
            f'Resize has pad_mode={entry.pad_mode!r}, but its method is "crop", which never pads. Pass '
            'method="pad" to keep the whole image, or leave `pad_mode` out to crop it.'
        )
    elif isinstance(entry, Transform):
        yield _in_its_place(entry, stage)
    elif is_torchvision(entry):
        yield from _read_torchvision(entry, stage)
    elif type(entry) is Sequential and any(map(is_torchvision, entry)):
        yield from read_transforms(list(entry), stage)
    elif callable(entry):
        yield Function(entry, stage)
    else:
        hint = f" For a size, write Resize({entry})." if isinstance(entry, int) else ""
        raise DataError(
            f"{stage}_tfms holds {excerpt(entry)}, which is neither a transform nor a function.{hint}"
        )


def _in_its_place(transform: Transform, stage: Stage) -> Transform:
    if transform._stage in (None, stage):
        return transform
    name = type(transform).__name__
    instead = f", or use {transform._counterpart} here" if transform._counterpart else ""
    preset = " All of aug_transforms() goes there too." if stage == "item" else ""
    raise DataError(
        f"{name} is among the {stage} transforms, but it works on "
        f"{'whole batches' if stage == 'item' else 'single images, before they are stacked'}. "
        f"Move it to {transform._stage}_tfms{instead}.{preset}"
    )


def _read_torchvision(transform: Any, stage: Stage) -> Iterator[Transform]:
    name = type(transform).__name__
    if name == "Compose":
        yield from read_transforms(list(transform.transforms), stage)
    elif name == "ToTensor":
        from torchvision.transforms import v2

        yield Torchvision(v2.ToDtype(float32, scale=True), stage)
    elif name == "Normalize" and stage == "batch":
        yield Normalize(transform.mean, transform.std)
    elif name in ("MixUp", "CutMix"):
        raise DataError(f"torchvision's {name} would leave the labels unmixed. Put BatchMix() in batch_tfms.")
    elif name == "SanitizeBoundingBoxes":
        raise DataError(f"Leave out {name}: a box that leaves the image is dropped with its label already.")
    elif name not in _ALREADY_DONE:
        yield Torchvision(transform, stage)
