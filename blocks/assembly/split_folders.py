"""Objects when a declaration passes over what the `train` and `test` folders of its source plainly mean."""

import os
from pathlib import Path
from typing import Any

from blocks.core.errors import DataError, counted, warn
from blocks.core.lists import is_list
from blocks.sources.rows import Rows


def guard_split_folders(source: Any, training: Rows, *, by_folder: bool) -> None:
    """`by_folder` tells that each file is labelled with the name of the folder that it is in."""
    if not (isinstance(source, str | os.PathLike) and is_list(training.source) and Path(source).is_dir()):
        return
    folders = {entry.name.casefold(): entry for entry in Path(source).iterdir() if entry.is_dir()}
    if "train" not in folders:
        return
    files = [str(item) for item in training.items if isinstance(item, Path)]
    if "test" in folders and (leaked := _depths(files, folders["test"])):
        found = f"The splitter puts {counted(len(leaked), 'file')} of {folders['test']} into training"
        fix = "To keep the folders apart, pass splitter=GrandparentSplitter()."
        if by_folder and 0 in leaked:
            raise DataError(f"{found}, where {folders['test'].name!r} would become a class. {fix}")
        warn(f"{found}. {fix}")
    if by_folder and (nested := sum(depth > 1 for depth in _depths(files, folders["train"]))):
        warn(
            f"In {folders['train']}, parent_label names {counted(nested, 'file')} after a sub-folder of a class "
            "folder. To take the first level as the class, use ImageDataLoaders.from_folder."
        )


def _depths(files: list[str], folder: Path) -> list[int]:
    """For each of `files` that is inside `folder`, the number of folders between the two."""
    inside = f"{folder}{os.sep}"
    return [file.count(os.sep, len(inside)) for file in files if file.startswith(inside)]
