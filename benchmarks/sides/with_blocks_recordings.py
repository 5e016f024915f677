"""blocks on sounds and on video clips, with its default number of workers."""

from pathlib import Path
from typing import Any

import blocks as b
from benchmarks.samples import SIZE


def sounds(files: list[Path], like: str, bs: int, **options: Any) -> Any:
    block = b.DataBlock(
        (b.AudioBlock(like=like), b.CategoryBlock), get_y=b.parent_label, splitter=b.RandomSplitter(0)
    )
    return block.dataloaders(files, bs=bs, device="cpu", **options).train


def clips(files: list[Path], frames: int, fps: float, bs: int, **options: Any) -> Any:
    block = b.DataBlock(
        (b.VideoBlock(frames=frames, fps=fps), b.CategoryBlock),
        get_y=b.parent_label,
        splitter=b.RandomSplitter(0),
        item_tfms=[b.RandomResizedCrop(SIZE), b.FlipItem()],
        batch_tfms=b.Normalize.from_stats(*b.imagenet_stats),
    )
    return block.dataloaders(files, bs=bs, device="cpu", **options).train
