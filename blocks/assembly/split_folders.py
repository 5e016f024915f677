"""Refuses the folders that `parent_label` would make classes of, though they plainly are none."""

import os
from pathlib import Path
from typing import Any

from blocks.core.errors import DataError, excerpt, listing
from blocks.core.lists import is_list
from blocks.sources.folder_names import holds_unlabelled, is_image_store
from blocks.sources.rows import Rows


def require_class_folders(source: Any, training: Rows) -> None:
    if not (isinstance(source, str | os.PathLike) and is_list(training.source) and Path(source).is_dir()):
        return
    root = Path(source)
    names = {os.path.dirname(item) for item in training.items if isinstance(item, Path)}  # noqa: PTH120  For speed.
    folders = {folder for name in names if (folder := Path(name)).is_relative_to(root)}
    above = {parent for folder in folders for parent in folder.parents}
    has_train = any(folder.parent == root and folder.name.casefold() == "train" for folder in above)
    for folder in sorted(folders):
        steps = [name.casefold() for name in folder.relative_to(root).parts]
        if has_train and steps == ["test"]:
            fix = "To keep the folders apart, leave `splitter` out."
        elif folder != root and holds_unlabelled(folder.name):
            fix = f"Its name says that they have no label. {_keep_to(folders - {folder}, root)}"
        elif folder in above and steps in ([], ["train"]):
            fix = (
                f"They lie beside the class folders. Move them into one. {_keep_to(folders - {folder}, root)}"
            )
        elif (folder != root and is_image_store(folder.name)) or (
            steps[:1] == ["train"] and len(steps) > 2 and folder.parent in folders
        ):
            fix = "To take the first level of folders as the classes, use a factory's from_folder."
        else:
            continue
        raise DataError(
            f"parent_label would make a class of {excerpt(folder)}, whose files are in the training split. {fix} "
            "If it is a class, list the classes in the block's `vocab`, or pass a `get_y` of your own."
        )


def _keep_to(folders: set[Path], root: Path) -> str:
    kept = sorted(each.relative_to(root).as_posix() for each in folders)
    return (
        f"To leave them out, list the other folders, such as {listing(kept, 2)}: "
        "get_items=lambda path: get_files(path, extensions, folders=[...])."
    )
