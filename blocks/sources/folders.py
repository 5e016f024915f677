"""Data sets laid out as one folder per class, with or without `train`, `valid` and `test` folders above."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from blocks.core.errors import DataError, counted, listing, report, warn
from blocks.core.lists import L, as_l
from blocks.core.types import FilePath
from blocks.sources.files import require_folder
from blocks.sources.folder_tree import FileLister, FolderTree, Layout
from blocks.sources.getters import item_path
from blocks.sources.own_splits import SplitChoice
from blocks.sources.splitters import GrandparentSplitter, Splitter
from blocks.sources.splitters.base import TEST, TRAIN, USUAL_NAMES, VALID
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
class ClassFolders:
    """What a `DataBlock` needs to load a folder: its source, its `get_y` and its `splitter`."""

    files: "L[Path]"
    label: FolderLabel
    splitter: Splitter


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
    vocab: Collection[Any] | None,
) -> ClassFolders:
    """Find the files, classes and splits under `path`. `noun` is what messages call one file.

    With `valid_pct` or a `splitter`, the training and validation folders are pooled and split anew. The
    test folder never is.
    """
    choice = SplitChoice(splitter, valid_pct, test_pct, seed)
    if isinstance(splitter, GrandparentSplitter):
        train, valid, test = splitter.train_name, splitter.valid_name, splitter.test_name
        choice = SplitChoice(None, None, None, seed)
    root = require_folder("path", path)
    layout = FolderTree(root, list_files, noun, vocab).layout(train, valid, test)
    files = [file for part in (TRAIN, VALID, TEST) for file in layout.files[part]]
    own = [USUAL_NAMES[part][0] for part in (TRAIN, VALID, TEST) for _ in layout.files[part]]
    inner = (
        _splits_inside_classes(root, layout) if (train, valid, test) == ("train", "valid", "test") else None
    )
    if inner is not None and vocab is None:
        _refuse_classes_below(root, files)
    has_labels = layout.test_has_labels or inner is not None
    chosen = choice.splitter(
        files, inner or own, lambda _: has_labels, ", or pass test=None to go without the folder"
    )
    if layout.left_out:
        headline = f"Left out: {counted(len(layout.left_out), noun)} in no class folder of any split."
        fix = "Move each into a class folder, or name a split's folder with train=, valid= or test=."
        warn(report(headline, layout.left_out, fix))
    label = FolderLabel(frozenset(folder.parts for folder in layout.class_folders))
    return ClassFolders(as_l(files), label, chosen)


def _splits_inside_classes(root: Path, layout: Layout) -> list[str] | None:
    """Each file's split, in a set laid out as `cat/train`, `cat/test`, `dog/train` and so on."""
    if layout.files[VALID] or layout.files[TEST] or any(each.parent != root for each in layout.class_folders):
        return None
    split_by_name = {name: names[0] for names in USUAL_NAMES.values() for name in names}
    splits = []
    for file in layout.files[TRAIN]:
        if (split := split_by_name.get(file.parts[len(root.parts) + 1].casefold())) is None:
            return None
        splits.append(split)
    return splits if "train" in splits else None


def _refuse_classes_below(root: Path, files: Sequence[Path]) -> None:
    """In `day/train/cat` and `night/train/cat`, either level may hold the classes."""
    depth = len(root.parts)
    below = {file.parts[depth + 2] if len(file.parts) > depth + 3 else None for file in files}
    if None not in below and len(below) > 1:
        above = sorted({file.parts[depth] for file in files})
        raise DataError(
            f"There are folders both above the splits ({listing(above)}) and below them "
            f"({listing(sorted(map(str, below)))}). If the upper ones are the classes, pass vocab=[{listing(above)}]. "
            "For the lower ones, use a DataBlock with get_y=parent_label."
        )
