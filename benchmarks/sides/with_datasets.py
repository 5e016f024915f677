"""Hugging Face `datasets`, with what `with_torch` has: persistent workers, uint8 tensors, and one normalising pass."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torchvision.transforms import v2

from benchmarks.samples import MEAN, STD, Epoch
from benchmarks.sides import with_torch


def pixels_of(transform: Any, picture: Any) -> Any:
    return transform(
        v2.functional.pil_to_tensor(picture if picture.mode == "RGB" else picture.convert("RGB"))
    )


def _rows(transform: Any, rows: dict[str, Any]) -> dict[str, Any]:
    return {"image": [pixels_of(transform, picture) for picture in rows["image"]], "label": rows["label"]}


class Normalised:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Any]:
        mean, std = (torch.tensor(each).view(3, 1, 1) for each in (MEAN, STD))
        offset, scale = -mean / std, 1 / (255 * std)
        for batch in self._loader:
            pixels, labels = batch.values() if isinstance(batch, dict) else batch
            pixels = pixels.float()
            yield torch.addcmul(offset, pixels, scale, out=pixels), labels


def photos(files: list[str], epoch: Epoch, cache: str) -> Any:
    """Its fastest way: the files are first converted to Arrow and mapped, which the rounds do not count."""
    import datasets

    rows = datasets.Dataset.from_parquet(files, cache_dir=cache)
    rows.set_transform(partial(_rows, with_torch.transforms(epoch.task)))
    return Normalised(with_torch.shuffled(rows, epoch.bs, epoch.workers))
