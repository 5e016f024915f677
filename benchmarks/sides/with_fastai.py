"""fastai, with the same declarations as blocks and a worker process for each core."""

from operator import attrgetter
from typing import Any

import torch
from fastai import collab
from fastai.tabular import all as tabular
from fastai.vision import all as f

from benchmarks.samples import PRESIZE, SIZE, Epoch


def images(epoch: Epoch) -> Any:
    targets: dict[str, Any] = {"label": f.CategoryBlock}
    item_tfms: list[Any] = [f.Resize(SIZE, method="squish")]
    batch_tfms: list[Any] = []
    match epoch.task:
        case "photos":
            item_tfms = [f.RandomResizedCrop(SIZE), f.FlipItem()]
        case "recipe":
            item_tfms, batch_tfms = [f.Resize(PRESIZE)], f.aug_transforms(size=SIZE, min_scale=0.75)
        case "large":
            item_tfms = [f.Resize(SIZE)]
        case "segmentation":
            targets, batch_tfms = {"mask": f.MaskBlock}, f.aug_transforms()
        case "detection":
            targets = {"boxes": f.BBoxBlock, "names": f.BBoxLblBlock}
            batch_tfms = f.aug_transforms(pad_mode="zeros")
    on_gpu = epoch.device != "cpu"
    block = f.DataBlock(
        blocks=(f.ImageBlock, *targets.values()),
        getters=[attrgetter(name) for name in ("image", *targets)],
        n_inp=1,
        splitter=f.IndexSplitter([]),
        item_tfms=item_tfms,
        batch_tfms=[*batch_tfms, f.Normalize.from_stats(*f.imagenet_stats, cuda=on_gpu)],
    )
    return block.dataloaders(
        epoch.samples,
        bs=epoch.bs,
        num_workers=epoch.workers,
        device=torch.device(epoch.device),
        pin_memory=on_gpu,
    ).train


def table(frame: Any, columns: dict[str, Any], bs: int, workers: int) -> Any:
    procs = [tabular.Categorify, tabular.FillMissing, tabular.Normalize]
    return tabular.TabularDataLoaders.from_df(
        frame, procs=procs, **columns, valid_idx=[0], bs=bs, num_workers=workers, device=torch.device("cpu")
    ).train


def ratings(frame: Any, bs: int, workers: int) -> Any:
    return collab.CollabDataLoaders.from_df(
        frame, bs=bs, num_workers=workers, device=torch.device("cpu")
    ).train
