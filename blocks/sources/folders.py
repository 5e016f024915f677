"""Data sets laid out as one folder per class, with or without `train`, `valid` and `test` folders above."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from blocks.core.errors import DataError, counted, excerpt, report, warn
from blocks.core.lists import L, as_l
from blocks.core.types import FilePath
from blocks.sources.files import require_folder
from blocks.sources.folder_tree import FileLister, FolderTree
from blocks.sources.getters import item_path
from blocks.sources.rows import Unlabelled
from blocks.sources.splitters import GrandparentSplitter, RandomSplitter, Splits, Splitter, factory_splitter
from blocks.sources.splitters.base import TEST, TRAIN, VALID
from blocks.sources.splitters.by_folder import FolderNames


@dataclass(frozen=True)
class FolderLabel:
    """The name of the class folder that a file is in, however deep; for a file elsewhere, its parent's."""

    folders: frozenset[tuple[str, ...]]
    """The parts of each class folder's path."""

    def __call__(self, file: FilePath) -> str:
        path = item_path(file, "from_folder")
        parts = path.parts
        for depth in self._depths:
            if parts[:depth] in self.folders:
                return parts[:depth][-1]
        return path.parent.name

    @cached_property
    def _depths(self) -> list[int]:
        return sorted({len(parts) for parts in self.folders}, reverse=True)


@dataclass(frozen=True)
class FixedSplits:
    """A splitter whose answer is already known."""

    splits: Splits

    def __call__(self, items: Any) -> Splits:
        return self.splits


@dataclass(frozen=True)
class ClassFolders:
    """What a `DataBlock` needs to load a folder: its source, its `get_y` and its `splitter`."""

    files: "L[Path]"
    label: FolderLabel
    splitter: FixedSplits


def read_class_folders(
    path: FilePath,
    list_files: FileLister,
    noun: str,
    *,
    train: FolderNames,
    valid: FolderNames,
    test: FolderNames,
    valid_pct: float | None,
    test_pct: float | None,
    seed: int | None,
    splitter: Splitter | None,
) -> ClassFolders:
    """Find the files, classes and splits under `path`. `noun` is what messages call one file.

    With `valid_pct` or a `splitter`, the training and validation folders are pooled and split anew. The
    test folder never is.
    """
    chosen = factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed)
    is_pooled = splitter is not None or valid_pct is not None
    if isinstance(splitter, GrandparentSplitter):
        train, valid, test = splitter.train_name, splitter.valid_name, splitter.test_name
        chosen, is_pooled = RandomSplitter(seed=seed), False
    layout = FolderTree(require_folder("path", path), list_files, noun).layout(train, valid, test)
    files = layout.files
    labelled = as_l([*files[TRAIN], *files[VALID]])
    splits: list[Sequence[int]]
    if is_pooled or not files[VALID]:
        splits = list(chosen(labelled))
    else:
        splits = [sorted(rows) for rows in RandomSplitter(0, seed, test_pct or 0)(files[TRAIN])]
        splits[VALID] = list(range(len(files[TRAIN]), len(labelled)))
    if files[TEST]:
        if len(splits) > TEST:
            raise DataError(
                f"{excerpt(Path(path))} has a test folder, but `test_pct` or the splitter asks for another "
                "test split. Leave that out, or pass test=None to go without the folder."
            )
        positions = range(len(labelled), len(labelled) + len(files[TEST]))
        splits.append(list(positions) if layout.test_has_labels else Unlabelled(positions))
    if layout.left_out:
        headline = f"Left out: {counted(len(layout.left_out), noun)} in no class folder of any split."
        fix = "Move each into a class folder, or name a split's folder with train=, valid= or test=."
        warn(report(headline, layout.left_out, fix))
    label = FolderLabel(frozenset(folder.parts for folder in layout.class_folders))
    return ClassFolders(as_l([*labelled, *files[TEST]]), label, FixedSplits(tuple(splits)))
