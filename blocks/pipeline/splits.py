"""Checks what a splitter returned."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.types import Ints, is_list
from blocks.pipeline.values import GetterCache
from blocks.sources.names import holds_unlabelled, is_image_store
from blocks.sources.source import Source
from blocks.sources.splitters import GrandparentSplitter
from blocks.sources.splitters.base import Unlabelled


def require_class_folders(source: Any, training: Source) -> None:
    if not (isinstance(source, str | os.PathLike) and is_list(training.data) and Path(source).is_dir()):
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


NAMES = ("train", "valid", "test")


@dataclass(frozen=True)
class Splits:
    """The rows of each split, in the splitter's order."""

    rows: dict[str, Ints]
    test_is_unlabelled: bool
    remembered: GetterCache

    @classmethod
    def of(cls, splitter: Callable[[Any], Any], given: Any, rows: Source, remembered: GetterCache) -> Self:
        """`given` is what `splitter` made of `rows`."""
        if not is_list(given) or len(given) not in (2, 3):
            raise DataError(
                "A splitter must return two or three lists of positions (training, validation and perhaps "
                f"test), but it returned {excerpt(given)}."
            )
        parts = {name: _positions(name, part, len(rows)) for name, part in zip(NAMES, given, strict=False)}
        if not len(parts["train"]):
            raise DataError(
                f"The splitter left no training rows: of {counted(len(rows), 'item')}, {len(parts['valid'])} "
                "went to validation. Lower `valid_pct`, or check the names or the column that it goes by."
            )
        comings = np.bincount(np.concatenate(list(parts.values())), minlength=len(rows))
        if len(twice := np.flatnonzero(comings > 1).tolist()):
            _refuse_repeats(twice, parts, rows)
        # GrandparentSplitter has already said which files it leaves out, and why.
        if (unused := np.flatnonzero(comings == 0).tolist()) and not isinstance(
            splitter, GrandparentSplitter
        ):
            headline = f"{len(unused)} of {len(rows)} items are in no split, and will not be loaded."
            warn(report(headline, unused, "If that is not intended, check the splitter.", rows.where))
        if "test" in parts and not len(parts["test"]):
            del parts["test"]
        return cls(parts, "test" in parts and isinstance(given[2], Unlabelled), remembered)


def _positions(name: str, part: Any, count: int) -> Ints:
    positions = np.asarray(
        part if hasattr(part, "shape") else list(part) if hasattr(part, "__iter__") else part
    )
    if positions.ndim != 1 or (positions.size and positions.dtype.kind not in "iu"):
        hint = " For flags, use MaskSplitter." if positions.dtype == bool else ""
        raise DataError(
            f"The splitter's {name} split must be a list of positions, not {excerpt(part)}.{hint}"
        )
    if len(outside := positions[(positions < 0) | (positions >= count)]):
        raise DataError(
            f"The splitter's {name} split holds {listing(outside.tolist(), 5)}, but the positions of "
            f"{counted(count, 'item')} run from 0 to {count - 1}."
        )
    return positions.astype(np.int64)


def _refuse_repeats(repeated: list[int], parts: dict[str, Ints], rows: Source) -> None:
    def describe(row: int) -> str:
        homes = [name for name, part in parts.items() for _ in range(int((part == row).sum()))]
        return f"{rows.where(row)}: in {' and '.join(homes[:4])}"

    headline = f"The splitter gave {counted(len(repeated), 'row')} more than once."
    fix = "A row in two splits leaks into the scores. Give each row one split; to draw some more often, use `weights`."
    raise DataError(report(headline, repeated, fix, describe))
