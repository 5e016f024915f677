"""Data sets laid out as one folder per class, with or without `train`, `valid` and `test` folders above."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from blocks.core.checks import require_text
from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.lists import L, as_l, one_or_many
from blocks.core.types import FilePath
from blocks.sources.files import require_folder, sub_folders, what_is_in
from blocks.sources.getters import item_path
from blocks.sources.rows import Unlabelled
from blocks.sources.splitters import GrandparentSplitter, RandomSplitter, Splitter, factory_splitter
from blocks.sources.splitters.base import TEST, TRAIN, USUAL_NAMES, VALID
from blocks.sources.splitters.by_folder import LOOSE, FolderNames, is_unlabelled, split_folders

_ARGUMENTS = {TRAIN: "train", VALID: "valid", TEST: "test"}
_SOUNDS_LIKE_TRAINING = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", re.IGNORECASE)


@dataclass(frozen=True)
class FolderLabel:
    """A file's class: the first folder beneath the split folder, however deep the file lies in it."""

    split_folders: tuple[tuple[str, ...], ...]
    """The parts of their paths, longest first."""

    def __call__(self, file: FilePath) -> str:
        path = item_path(file, "from_folder")
        parts = path.parts
        for above in self.split_folders:
            if parts[: len(above)] == above and len(parts) > len(above) + 1 and _is_beneath(path, above):
                return parts[len(above)]
        return path.parent.name


@dataclass(frozen=True)
class FixedSplits:
    """A splitter whose answer is already known."""

    splits: tuple[Sequence[int], ...]

    def __call__(self, items: Any) -> tuple[Sequence[int], ...]:
        return self.splits


@dataclass(frozen=True)
class ClassFolders:
    """What a `DataBlock` needs to load a folder: its source, its `get_y` and its `splitter`."""

    files: "L[Path]"
    label: FolderLabel
    splitter: FixedSplits


def read_class_folders(
    path: FilePath,
    list_files: Callable[..., Sequence[Path]],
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
    """Find the files, classes and splits under `path`. `list_files` is like `get_image_files`; `noun` says "image".

    With `valid_pct` or a `splitter`, the training and validation folders are pooled and split anew. The
    test folder never is.
    """
    chosen = factory_splitter(splitter, valid_pct=valid_pct, test_pct=test_pct, seed=seed)
    is_pooled = splitter is not None or valid_pct is not None
    if isinstance(splitter, GrandparentSplitter):
        train, valid, test, is_pooled = splitter.train_name, splitter.valid_name, splitter.test_name, False
        chosen = RandomSplitter(seed=seed)
    tree = _Tree(require_folder("path", path), list_files, noun)
    folders = tree.split_folders(train, valid, test)
    files, unlabelled = tree.files_by_split(folders)

    labelled = as_l([*files[TRAIN], *files[VALID]])
    if is_pooled or not files[VALID]:
        splits = list(chosen(labelled))
    else:
        splits = list(RandomSplitter(0, seed, test_pct or 0)(files[TRAIN]))
        splits[TRAIN] = np.sort(splits[TRAIN]).tolist()
        splits[VALID] = range(len(files[TRAIN]), len(labelled))
    if files[TEST]:
        if len(splits) > TEST:
            raise DataError(
                f"{excerpt(folders[TEST][0])} is the test split, but `test_pct` or the splitter asks for "
                "another. Leave that out, or pass test=None to go without the folder."
            )
        positions = range(len(labelled), len(labelled) + len(files[TEST]))
        splits.append(Unlabelled(positions) if unlabelled else positions)
    above = sorted((each.parts for group in folders.values() for each in group), key=len, reverse=True)
    return ClassFolders(
        as_l([*labelled, *files[TEST]]), FolderLabel(tuple(above)), FixedSplits(tuple(splits))
    )


class _Tree:
    """A folder, with the files beneath each of its sub-folders listed at most once."""

    def __init__(self, root: Path, list_files: Callable[..., Sequence[Path]], noun: str) -> None:
        self.root = root
        self.noun = noun
        self._list_files = list_files
        self._found: dict[Path, dict[str, list[Path]]] = {}
        self._tops = {top.name: top for top in sub_folders(root) if self._by_class(top)}

    def split_folders(self, *wanted: FolderNames) -> dict[int, list[Path]]:
        """The folders of each split. The training folder is the root itself if the classes lie there."""
        names = {
            part: [require_text(_ARGUMENTS[part], name) for name in one_or_many(each)]
            for part, each in enumerate(wanted)
        }
        is_root = [PurePath(name) for name in names[TRAIN]] in ([], [PurePath()])
        if is_root:
            names[TRAIN] = [USUAL_NAMES[TRAIN][0]]
        named = split_folders(self._tops, *names.values())
        folders = {
            part: [top for name, top in self._tops.items() if named.get(name) == part] for part in names
        }
        for part in names:
            folders[part] += self._elsewhere(part, names[part], folders[part])
        folders = {part: [self._unwrapped(each) for each in group] for part, group in folders.items()}
        if any(self._has_classes(each) for each in folders[TRAIN]):
            return folders
        classes = [top for name, top in self._tops.items() if name not in named]
        if not classes or names[TRAIN] != [USUAL_NAMES[TRAIN][0]]:
            raise self._no_classes((folders[TRAIN] or [self.root])[0])
        if not is_root:
            self._doubt_classes(classes, folders[TRAIN])
        # Among class folders, one that holds only loose files may be a class too: valid/ beside invalid/.
        folders[VALID] = [each for each in folders[VALID] if self._has_classes(each)]
        if len(classes) == 1 and not folders[TRAIN]:
            folders[TEST] = [each for each in folders[TEST] if self._has_classes(each)]
        if wanted[TEST] is None:
            self._tops = {
                name: top for name, top in self._tops.items() if name.casefold() not in USUAL_NAMES[TEST]
            }
        return folders | {TRAIN: [self.root]}

    def files_by_split(self, folders: dict[int, list[Path]]) -> tuple[dict[int, list[Path]], bool]:
        """The files of each split, and whether the test files have no labels. Warns of files left out."""
        taken = [each for group in folders.values() for each in group if each != self.root]
        others = {
            name: top
            for name, top in self._tops.items()
            if not any(each.is_relative_to(top) for each in taken)
        }
        spare = {
            name: [file for group in self._by_class(top).values() for file in group]
            for name, top in others.items()
        }
        found: dict[int, dict[str, list[Path]]] = {part: {} for part in folders}
        for part, group in folders.items():
            for folder in group:
                for name, members in (spare if folder == self.root else self._by_class(folder)).items():
                    found[part].setdefault(name, []).extend(members)
        unlabelled = is_unlabelled(set(found[TEST]), set(found[TRAIN]))
        if set(found[VALID]) == {LOOSE}:
            raise self._no_classes(folders[VALID][0])
        left_out = list(self._list_files(self.root, recurse=False))
        for part in (TRAIN, VALID) if unlabelled else found:
            left_out += found[part].pop(LOOSE, [])
        if folders[TRAIN] != [self.root]:
            left_out += [
                file
                for name, group in spare.items()
                if name.casefold() not in USUAL_NAMES[TEST]
                for file in group
            ]
        if left_out:
            headline = f"{counted(len(left_out), self.noun)} outside the class folders of any split will be left out."
            fix = "Move each into a class folder, or name a split's folder with train=, valid= or test=."
            warn(report(headline, left_out, fix))
        files = {
            part: [file for group in by_class.values() for file in group] for part, by_class in found.items()
        }
        return files, unlabelled

    def _by_class(self, folder: Path) -> dict[str, list[Path]]:
        """The files beneath `folder`, under the name of the sub-folder that each is in."""
        if folder not in self._found:
            depth, found = len(folder.parts), self._found.setdefault(folder, {})
            for file in self._list_files(folder):
                parts = file.parts
                found.setdefault(parts[depth] if len(parts) > depth + 1 else LOOSE, []).append(file)
        return self._found[folder]

    def _has_classes(self, folder: Path) -> bool:
        return bool(self._by_class(folder).keys() - {LOOSE})

    def _elsewhere(self, part: int, names: list[str], found: list[Path]) -> list[Path]:
        """The folders that the user named and that are not directly in the root, such as `images/train`."""
        known = {each.name.casefold() for each in found}
        chosen = [name for name in names if name.casefold() not in known and names != [USUAL_NAMES[part][0]]]
        folders = [require_folder(_ARGUMENTS[part], self.root / name) for name in chosen]
        for folder in folders:
            if folder == self.root or not self._by_class(folder):
                raise DataError(
                    f"`{_ARGUMENTS[part]}` must name a sub-folder with {self.noun}s. {what_is_in(folder)}"
                )
        return folders

    def _unwrapped(self, folder: Path) -> Path:
        """Unpacking `train.zip` into a folder of that name gives `train/train`."""
        return folder / folder.name if list(self._by_class(folder)) == [folder.name] else folder

    def _doubt_classes(self, classes: list[Path], flat_train: list[Path]) -> None:
        """Object where the root's folders are about to be taken as classes, but look like something else."""
        as_classes = 'If they are classes, pass train=".".'
        names = listing(top.name for top in [*flat_train, *classes])
        split_like = [
            top for top in classes if _SOUNDS_LIKE_TRAINING.search(top.name) and self._has_classes(top)
        ]
        if split_like:
            raise DataError(
                f"{excerpt(self.root)} has the folders {names}, which look like splits. Name them, as in "
                f'train="{split_like[0].name}", with valid= or test=. {as_classes}'
            )
        if flat_train:
            warn(
                f"{excerpt(flat_train[0])} has no class folders, so {names} are taken as the classes. "
                f"{as_classes} If the labels are in the file names or a table, use another factory."
            )
        elif len(self._tops) == 1 and self._has_classes(classes[0]):
            raise DataError(
                f"Every {self.noun} is in {excerpt(classes[0])}, which would be the only class. "
                f"{what_is_in(classes[0])} Pass that folder as the path."
            )

    def _no_classes(self, folder: Path) -> DataError:
        if folder == self.root and self._tops:
            return DataError(f"There is no training folder. {what_is_in(folder)} Name it with train=.")
        if not self._list_files(folder):
            return DataError(f"There are no {self.noun}s in or beneath the path. {what_is_in(folder)}")
        return DataError(
            f"The {self.noun}s have no class folders: {what_is_in(folder)} Put them in one folder per class. "
            "If the labels are in a table, use from_csv; if in the file names, a getter such as RegexLabeller."
        )


def _is_beneath(path: PurePath, above: tuple[str, ...]) -> bool:
    # Every path starts with the no parts of ".", even an absolute one.
    return bool(above) or not (path.is_absolute() or ".." in path.parts)
