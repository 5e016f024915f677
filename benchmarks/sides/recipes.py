"""DeiT and DINO as the manual declares them, and as timm and torchvision load them with a worker per core."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.transforms import InterpolationMode, v2

import blocks as b
from benchmarks.samples import CLASSES, MEAN, SIZE, STD, Epoch
from benchmarks.sides.with_torch import shuffled

BICUBIC = InterpolationMode.BICUBIC


def deit(epoch: Epoch, cache: bool | str) -> Any:
    policy = v2.RandomApply([v2.RandAugment(1, 27, interpolation=BICUBIC, fill=(124, 116, 104))], p=0.5)
    block = b.DataBlock(
        (b.ImageBlock, b.CategoryBlock),
        getters=[attrgetter("image"), attrgetter("label")],
        splitter=b.RandomSplitter(0),
        item_tfms=[
            v2.RandomResizedCrop(SIZE, interpolation=BICUBIC),
            v2.RandomHorizontalFlip(),
            policy,
            policy,
        ],
        batch_tfms=[b.Normalize(MEAN, STD), b.RandomErasing(0.25, 0.02, 1 / 3), b.BatchMix(0.8, 1.0)],
    )
    return block.dataloaders(epoch.samples, bs=epoch.bs, device="cpu", cache=cache).train


def dino_crops() -> list[tuple[int, list[Any]]]:
    """How many crops there are of each kind, and their steps."""

    def steps(size: int, scale: tuple[float, float], blur: float) -> list[Any]:
        return [
            v2.RandomResizedCrop(size, scale, interpolation=BICUBIC),
            v2.RandomHorizontalFlip(),
            v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
            v2.RandomGrayscale(0.2),
            v2.RandomApply([v2.GaussianBlur(9)], blur),
        ]

    second = [*steps(SIZE, (0.32, 1), 0.1), v2.RandomSolarize(128, 0.2)]
    return [(1, steps(SIZE, (0.32, 1), 1.0)), (1, second), (8, steps(96, (0.05, 0.32), 0.5))]


def dino(epoch: Epoch, cache: bool | str) -> Any:
    views = [b.ImageBlock(views=count, independent=True, item_tfms=steps) for count, steps in dino_crops()]
    block = b.DataBlock(
        views,
        n_inp=len(views),
        getters=[attrgetter("image")] * len(views),
        splitter=b.RandomSplitter(0),
        batch_tfms=b.Normalize(MEAN, STD),
    )
    return block.dataloaders(epoch.samples, bs=epoch.bs, device="cpu", cache=cache).train


class Photos(Dataset[Any]):
    def __init__(self, epoch: Epoch, transform: Callable[[Image.Image], Any] | None = None) -> None:
        self._samples, self.transform = epoch.samples, transform

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, index: int) -> Any:
        picture = Image.open(self._samples[index].image)
        picture = picture if picture.mode == "RGB" else picture.convert("RGB")
        return self.transform(picture) if self.transform else picture, self._samples[index].label


class PeerDeit:
    """timm's `create_loader` with DeiT's arguments."""

    def __init__(self, epoch: Epoch, prefetcher: bool) -> None:
        from timm.data import FastCollateMixup, Mixup, create_loader

        mixing = (FastCollateMixup if prefetcher else Mixup)(0.8, 1.0, num_classes=CLASSES)
        self._mix = None if prefetcher else mixing
        self._loader = create_loader(
            Photos(epoch),
            (3, SIZE, SIZE),
            epoch.bs,
            is_training=True,
            use_prefetcher=prefetcher,
            re_prob=0.25,
            re_mode="pixel",
            auto_augment="rand-m9-mstd0.5-inc1",
            interpolation="bicubic",
            num_workers=epoch.workers,
            collate_fn=mixing if prefetcher else None,
            device=torch.device("cpu"),
        )

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            yield self._mix(*batch) if self._mix else batch


class TenCrops:
    def __init__(self, pillow: bool) -> None:
        self._pillow = pillow
        self._views = [v2.Compose(steps) for count, steps in dino_crops() for _ in range(count)]

    def __call__(self, picture: Image.Image) -> list[Tensor]:
        if self._pillow:
            return [v2.functional.pil_to_tensor(view(picture)) for view in self._views]
        image = v2.functional.pil_to_tensor(picture)
        return [view(image) for view in self._views]


class PeerDino:
    """Crops leave the workers as uint8 and are normalised in one pass, which is faster than sending floats."""

    def __init__(self, epoch: Epoch, pillow: bool) -> None:
        self._loader = shuffled(Photos(epoch, TenCrops(pillow)), epoch.bs, epoch.workers)

    def __iter__(self) -> Iterator[Any]:
        mean, std = (torch.tensor(each).view(3, 1, 1) for each in (MEAN, STD))
        offset, scale = -mean / std, 1 / (255 * std)
        for crops, _ in self._loader:
            yield [torch.addcmul(offset, pixels, scale, out=pixels) for pixels in map(Tensor.float, crops)]
