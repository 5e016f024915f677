"""Splitters: functions from the items to the positions of the training, validation and perhaps test rows."""

from blocks.sources.splitters.base import Splits, Splitter
from blocks.sources.splitters.by_folder import GrandparentSplitter
from blocks.sources.splitters.by_position import EndSplitter, IndexSplitter, MaskSplitter
from blocks.sources.splitters.by_value import ColSplitter, FileSplitter, FuncSplitter
from blocks.sources.splitters.drawn import GroupSplitter, KFoldSplitter, RandomSplitter, StratifiedSplitter
from blocks.sources.splitters.factory import factory_splitter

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
