"""blocks, as a user would declare each job, with its default number of workers."""

from operator import attrgetter
from pathlib import Path
from typing import Any

import blocks as b
from benchmarks.samples import PRESIZE, SIZE, Epoch


def images(epoch: Epoch, **options: Any) -> Any:
    targets: dict[str, Any] = {"label": b.CategoryBlock}
    item_tfms: list[Any] = [b.Resize(SIZE, method="squish")]
    batch_tfms: list[Any] = []
    match epoch.task:
        case "photos":
            item_tfms = [b.RandomResizedCrop(SIZE), b.FlipItem()]
        case "recipe":
            item_tfms, batch_tfms = [b.Resize(PRESIZE)], b.aug_transforms(size=SIZE, min_scale=0.75)
        case "large":
            item_tfms = [b.Resize(SIZE)]
        case "segmentation":
            targets, batch_tfms = {"mask": b.MaskBlock}, b.aug_transforms()
        case "detection":
            targets, batch_tfms = {"boxes": b.BBoxBlock, "names": b.BBoxLblBlock}, b.aug_transforms()
    block = b.DataBlock(
        blocks=(b.ImageBlock, *targets.values()),
        getters=[attrgetter(name) for name in ("image", *targets)],
        n_inp=1,
        splitter=b.RandomSplitter(0),
        item_tfms=item_tfms,
        batch_tfms=[*batch_tfms, b.Normalize.from_stats(*b.imagenet_stats)],
    )
    return block.dataloaders(epoch.samples, bs=epoch.bs, device=epoch.device, **options).train


def one_batch(epoch: Epoch) -> Any:
    """No loader at all: the same batch for ever, so that a training step can be timed alone."""
    return [images(epoch, cache=False).one_batch()]


def folder(path: Path, bs: int) -> Any:
    return b.ImageDataLoaders.from_folder(path, valid_pct=0.2, size=SIZE, bs=bs, device="cpu").train


def tags(frame: Any, tokenizer: str, bs: int) -> Any:
    return b.TagDataLoaders.from_df(frame, tokenizer=tokenizer, valid_pct=0, bs=bs, device="cpu").train


def texts(frame: Any, bs: int) -> Any:
    return b.TextDataLoaders.from_df(frame, bs=bs, device="cpu").train


def table_file(file: Path, bs: int) -> Any:
    return b.TabularDataLoaders.from_csv(file, y_names="outcome", bs=bs, device="cpu").train


def table(frame: Any, columns: dict[str, Any], bs: int) -> Any:
    return b.TabularDataLoaders.from_df(frame, **columns, valid_pct=0, bs=bs, device="cpu").train


def arrays(x: Any, y: Any, bs: int) -> Any:
    return b.ArrayDataLoaders.from_arrays(x, y, valid_pct=0, bs=bs, device="cpu").train
