"""Both sides give what Mask R-CNN takes: a list of float images, and for each a dict of boxes, labels and masks.

torchvision's side is its own recipe: `CocoDetection`, whose masks pycocotools fills, and v2's transforms. Its
images leave the workers as uint8, which is faster than sending floats.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

_KEYS = ("boxes", "labels", "masks")


def _as_checked(images: list[Any], targets: list[dict[str, Any]]) -> list[Any]:
    return [*images, *(targets[0][key] for key in _KEYS)]


class Blocks:
    def __init__(self, file: Path, size: int, bs: int, **options: Any) -> None:
        import blocks

        self._to_torchvision = blocks.to_torchvision
        self._loader = blocks.DetectionDataLoaders.from_coco(
            file,
            masks=True,
            size=size,
            item_tfms=blocks.FlipItem(),
            valid_pct=0,
            bs=bs,
            device="cpu",
            **options,
        ).train

    def __iter__(self) -> Iterator[Any]:
        return (_as_checked(*self._to_torchvision(batch)) for batch in self._loader)


class Torchvision:
    def __init__(self, file: Path, size: int, bs: int, workers: int) -> None:
        from torchvision import datasets
        from torchvision.transforms import v2

        from benchmarks.sides.with_torch import shuffled

        transforms = v2.Compose([v2.ToImage(), v2.Resize((size, size)), v2.RandomHorizontalFlip()])
        coco = datasets.CocoDetection(file.parent, str(file), transforms=transforms)
        wrapped = datasets.wrap_dataset_for_transforms_v2(coco, target_keys=_KEYS)
        self._loader = shuffled(wrapped, bs, workers, collate_fn=list)

    def __iter__(self) -> Iterator[Any]:
        for samples in self._loader:
            yield _as_checked(
                [image.float().div_(255) for image, _ in samples], [target for _, target in samples]
            )
