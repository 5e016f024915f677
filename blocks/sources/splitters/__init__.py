"""Splitters: functions from the items to the positions of the training, validation and perhaps test rows."""

from blocks.sources.splitters.base import Splits, Splitter
from blocks.sources.splitters.default import factory_splitter
from blocks.sources.splitters.drawn import GroupSplitter, KFoldSplitter, RandomSplitter, StratifiedSplitter
from blocks.sources.splitters.given import (
    ColSplitter,
    EndSplitter,
    FileSplitter,
    FuncSplitter,
    GrandparentSplitter,
    IndexSplitter,
    MaskSplitter,
)

__all__ = [
    "ColSplitter",
    "EndSplitter",
    "FileSplitter",
    "FuncSplitter",
    "GrandparentSplitter",
    "GroupSplitter",
    "IndexSplitter",
    "KFoldSplitter",
    "MaskSplitter",
    "RandomSplitter",
    "Splits",
    "Splitter",
    "StratifiedSplitter",
    "factory_splitter",
]
