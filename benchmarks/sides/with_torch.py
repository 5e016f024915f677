"""PyTorch's `DataLoader`, with persistent workers, and torchvision's v2 transforms on uint8 tensors.

Batches leave the workers as uint8 and are normalised in one pass, which is faster than sending floats.
Warps and lighting come after the image is small, with the ranges and chances of `aug_transforms`. They
pad with zeros, since torchvision cannot reflect.
"""

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.samples import MEAN, PRESIZE, SIZE, STD, Epoch


def transforms(task: str) -> Any:
    augment = [
        v2.RandomHorizontalFlip(),
        v2.RandomApply(
            [v2.RandomAffine(10, scale=(1, 1.1), interpolation=v2.InterpolationMode.BILINEAR)], 0.75
        ),
        v2.RandomPerspective(0.2, p=0.75),
        v2.RandomApply([v2.ColorJitter(brightness=0.2, contrast=0.2)], 0.75),
    ]
    crop = v2.RandomResizedCrop(SIZE, scale=(0.75, 1), ratio=(1, 1))
    steps = {
        "photos": [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()],
        "recipe": [v2.Resize(PRESIZE), v2.RandomCrop(PRESIZE), crop, *augment],
        "large": [v2.Resize(SIZE), v2.RandomCrop(SIZE)],
    }
    return v2.Compose(steps.get(task, [v2.Resize((SIZE, SIZE)), *augment]))


class Pictures(Dataset[Any]):
    def __init__(self, epoch: Epoch) -> None:
        self._samples, self._transform = epoch.samples, transforms(epoch.task)
        self._names = sorted({name for sample in epoch.samples for name in sample.names})

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        sample = self._samples[index]
        picture = Image.open(sample.image)
        image = v2.functional.pil_to_tensor(picture if picture.mode == "RGB" else picture.convert("RGB"))
        if sample.mask:
            image, mask = self._transform(image, tv_tensors.Mask(Image.open(sample.mask)))
            return image, mask[0]
        if sample.boxes:
            boxes = tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", canvas_size=image.shape[1:])
            labels = torch.tensor([self._names.index(name) + 1 for name in sample.names])
            return *self._transform(image, boxes), labels
        return self._transform(image), sample.label


def pad_boxes(samples: list[Any]) -> list[Tensor]:
    pictures, boxes, labels = map(list, zip(*samples, strict=True))
    return [torch.stack(pictures), *(pad_sequence(each, batch_first=True) for each in (boxes, labels))]


class Images:
    def __init__(self, epoch: Epoch) -> None:
        self._device = epoch.device
        self._loader = shuffled(
            Pictures(epoch),
            epoch.bs,
            epoch.workers,
            collate_fn=pad_boxes if epoch.task == "detection" else None,
            pin_memory=epoch.device != "cpu",
        )

    def __iter__(self) -> Iterator[Any]:
        mean, std = (torch.tensor(each, device=self._device).view(3, 1, 1) for each in (MEAN, STD))
        offset, scale = -mean / std, 1 / (255 * std)
        for batch in self._loader:
            pixels, *targets = (part.to(self._device, non_blocking=True) for part in batch)
            pixels = pixels.float()
            torch.addcmul(offset, pixels, scale, out=pixels)
            yield pixels, *(each if each.is_floating_point() else each.long() for each in targets)


def arrays(x: Any, y: Any, bs: int, workers: int) -> Any:
    return shuffled(TensorDataset(torch.from_numpy(x), torch.from_numpy(y)), bs, workers)


def shuffled(dataset: Any, bs: int, workers: int, **options: Any) -> DataLoader[Any]:
    return DataLoader(
        dataset,
        bs,
        shuffle=True,
        drop_last=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        **options,
    )
