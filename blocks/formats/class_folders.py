"""Data sets laid out as one folder per class, with or without `train`, `valid` and `test` folders above."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path, PurePath

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.tags import saved_as
from blocks.core.types import FilePath, L, as_l, is_list, one_or_many
from blocks.formats.split_lists import listed_splits, split_lists
from blocks.io.files import as_folder, get_files, require_folder, require_path, sub_folders, what_is_in
from blocks.io.places import as_path, is_folder
from blocks.io.storage import ARCHIVE
from blocks.sources.getters import item_path
from blocks.sources.names import holds_annotations, holds_unlabelled, is_image_store, split_named
from blocks.sources.source import ListSource, Source
from blocks.sources.splitters import GrandparentSplitter, Splitter
from blocks.sources.splitters.base import TEST, TRAIN, USUAL_NAMES, VALID
from blocks.sources.splitters.default import SplitChoice
from blocks.sources.splitters.given import LOOSE, FolderNames, is_unlabelled, split_folders

FileLister = Callable[..., Sequence[Path]]
"""A function like `get_image_files`."""
_ARGUMENTS = {TRAIN: "train", VALID: "valid", TEST: "test"}
_SOUNDS_LIKE_TRAINING = re.compile(r"(?<![a-z])train(ing)?(set|data)?(?![a-z])", re.IGNORECASE)
_WITHOUT_VALID = " To validate on a part of the training folder instead, pass valid=None."
_NOISE = "_background_noise_"
"""Speech Commands keeps here the long recordings that are to be mixed into the others."""
_AS_CLASSES = 'If they are classes, pass train=".".'


@saved_as("folder label")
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


@dataclass(frozen=True)
class _Layout:
    files: dict[int, list[Path]]
    """The files of the training, validation and test folders."""
    class_folders: list[Path]
    test_has_labels: bool
    left_out: list[Path]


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
    vocab: Iterable[object] | None,
) -> ClassFolders:
    """Find the files, classes and splits under `path`. `noun` is what messages call one file.

    With `valid_pct` or a `splitter`, the training and validation folders are pooled and split anew. The
    test folder never is. Without split folders or a `splitter`, a set's lists of its splits count as such folders.
    """
    choice = SplitChoice(splitter, valid_pct, test_pct, seed)
    if isinstance(splitter, GrandparentSplitter):
        train, valid, test = splitter.train_name, splitter.valid_name, splitter.test_name
        choice = SplitChoice(None, None, None, seed)
    root = require_folder("path", path)
    layout = _FolderTree(root, list_files, noun, vocab).layout(train, valid, test)
    files = [file for part in (TRAIN, VALID, TEST) for file in layout.files[part]]
    own = [USUAL_NAMES[part][0] for part in (TRAIN, VALID, TEST) for _ in layout.files[part]]
    inner = (
        _splits_inside_classes(root, layout) if (train, valid, test) == ("train", "valid", "test") else None
    )
    if inner is not None and vocab is None:
        _refuse_classes_below(root, files)
    is_flat = inner is None and all(folder.parent == root for folder in layout.class_folders)
    lists = split_lists(root) if is_flat and set(own) == {"train"} else {}
    if splitter is None and (listed := listed_splits(root, files, lists)):
        wanted = {"train": train, "valid": valid, "test": test}
        rows = [row for row, split in enumerate(listed) if wanted[split] is not None]
        files, inner = [files[row] for row in rows], [listed[row] for row in rows]
    has_labels = layout.test_has_labels or inner is not None
    chosen = choice.splitter(
        files, inner or own, lambda _: has_labels, ", or pass test=None to go without the folder"
    )
    if left_out := [file for file in layout.left_out if file not in lists]:
        headline = f"Left out: {counted(len(left_out), noun)} in no class folder of any split."
        fix = "Move each into a class folder, or name a split's folder with train=, valid= or test=."
        warn(report(headline, left_out, fix))
    label = FolderLabel(frozenset(folder.parts for folder in layout.class_folders))
    return ClassFolders(as_l(files), label, chosen)


def _splits_inside_classes(root: Path, layout: _Layout) -> list[str] | None:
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


class _FolderTree:
    """A data set's folder. Sub-folders that hold none of the files sought do not count."""

    def __init__(
        self, root: Path, list_files: FileLister, noun: str, classes: Iterable[object] | None
    ) -> None:
        """`classes` is the user's `vocab`, which settles whether a doubtful folder is a class."""
        self._classes = None if classes is None else set(map(str, classes))
        self._root = root
        self._list_files = list_files
        self._noun = noun
        self._listed: dict[Path, dict[str, list[Path]]] = {}
        self._tops = [top for top in sub_folders(root, deep=True) if self._by_class(top)]

    def layout(self, train: FolderNames, valid: FolderNames, test: FolderNames) -> _Layout:
        is_root = all(require_path("train", name) == PurePath() for name in one_or_many(train))
        folders = self._split_folders("train" if is_root else train, valid, test)
        taken = list(chain(*folders.values()))
        spare = [top for top in self._tops if not any(each.is_relative_to(top) for each in taken)]
        has_splits = any(map(self._has_classes, folders[TRAIN]))
        if test is None:
            spare = [top for top in spare if top.name.casefold() not in USUAL_NAMES[TEST]]
        if valid is None and has_splits:
            spare = [top for top in spare if top.name.casefold() not in USUAL_NAMES[VALID]]
        classes: dict[Path, list[Path]] = {}
        left_out = list(self._list_files(self._root, recurse=False))
        if has_splits:
            if train == "train":
                self._refuse_lost_classes(spare, folders)
            # A list of training folders is the user's word that there are no others.
            left_out += () if is_list(train) else chain(*map(self._files, spare))
        elif not spare or not (is_root or train == "train"):
            raise self._no_classes((folders[TRAIN] or [self._root])[0])
        else:
            if not is_root:
                self._doubt_classes(spare, folders[TRAIN])
            classes = {top: self._files(top) for top in self._take_classes(spare, folders)}

        found = {part: self._class_files(group) for part, group in folders.items()}
        found[TRAIN] |= classes
        names = {
            part: {each.name if each not in folders[part] else LOOSE for each in found[part]}
            for part in found
        }
        if names[VALID] == {LOOSE}:
            raise self._no_classes(folders[VALID][0], _WITHOUT_VALID)
        if len(names[VALID]) == 1 and names[VALID].isdisjoint(names[TRAIN]):
            raise DataError(
                f"{excerpt(folders[VALID][0])} has only the folder {listing(names[VALID])}, which is no class of "
                f"the training folder, so the two share no class.{_WITHOUT_VALID}"
            )
        test_has_labels = not is_unlabelled(names[TEST], names[TRAIN])
        labelled = list(found) if test_has_labels else [TRAIN, VALID]
        for part in labelled:
            left_out += chain(*(found[part].pop(folder, []) for folder in folders[part]))
        self._settle_doubtful(found, names, labelled)
        files = {part: list(chain(*by_class.values())) for part, by_class in found.items()}
        return _Layout(files, [each for part in labelled for each in found[part]], test_has_labels, left_out)

    def _split_folders(self, *wanted: FolderNames) -> dict[int, list[Path]]:
        names = {
            part: [require_path(argument, name).as_posix() for name in one_or_many(wanted[part])]
            for part, argument in _ARGUMENTS.items()
        }
        named = split_folders([top.name for top in self._tops], *names.values())
        folders = {}
        for part, asked in names.items():
            group = [top for top in self._tops if named.get(top.name) == part]
            if asked != [USUAL_NAMES[part][0]]:
                known = {top.name.casefold() for top in group}
                group += [
                    self._named(_ARGUMENTS[part], name) for name in asked if name.casefold() not in known
                ]
            folders[part] = list(map(self._unwrapped, group))
        return folders

    def _named(self, argument: str, name: str) -> Path:
        """A split folder that is not directly in the root, such as `images/train`."""
        folder = require_folder(argument, self._root / name)
        if folder == self._root or not self._by_class(folder):
            raise DataError(f"`{argument}` must name a sub-folder with {self._noun}s. {what_is_in(folder)}")
        return folder

    def _take_classes(self, spare: list[Path], folders: dict[int, list[Path]]) -> list[Path]:
        """The root's class folders. Those named like a split but without classes are taken from `folders`.

        So `valid` beside `invalid` is a class, and `test` is one where `vocab` says so, or where
        a single class would be left.
        """
        classes = list(spare)
        for part, group in folders.items():
            is_listed = any(each.name in (self._classes or ()) for each in group)
            if part != TEST or len(classes) == 1 or is_listed:
                classes += [each for each in group if not self._has_classes(each)]
                folders[part] = [each for each in group if self._has_classes(each)]
        return sorted(classes, key=lambda folder: folder.parts)

    def _doubt_classes(self, spare: list[Path], flat_train: list[Path]) -> None:
        """Object where the root's folders are about to be taken as classes, but look like something else."""
        names = listing(top.name for top in [*flat_train, *spare])
        for top in spare:
            if _SOUNDS_LIKE_TRAINING.search(top.name) and self._has_classes(top):
                raise DataError(
                    f"{excerpt(self._root)} has the folders {names}, which look like splits. Name them: "
                    f'train="{top.name}", and valid= or test=. {_AS_CLASSES}'
                )
        if flat_train and any(split_named(top.name) or holds_annotations(top.name) for top in spare):
            raise DataError(
                f"{excerpt(flat_train[0])} has no class folders, and {names} do not look like classes. "
                f"{_AS_CLASSES} If the labels are in the file names, a table or masks, use another factory."
            )
        if not flat_train and len(self._tops) == 1 and self._has_classes(spare[0]):
            raise DataError(
                f"Every {self._noun} is in {excerpt(spare[0])}, which would be the only class. "
                f"{what_is_in(spare[0])} Pass that folder as the path."
            )

    def _refuse_lost_classes(self, spare: list[Path], folders: dict[int, list[Path]]) -> None:
        """A folder beside the splits that has their classes holds labelled files, which must not go unused."""
        classes = {name for each in folders[TRAIN] for name in self._by_class(each)} - {LOOSE}
        for top in spare:
            if not classes.isdisjoint(self._by_class(top)):
                train = folders[TRAIN][0].relative_to(self._root).parts[0]
                raise DataError(
                    f"{excerpt(top)} has class folders as {train!r} has, but is no split by its name. Say what it "
                    f'is: valid="{top.name}", test="{top.name}" or train=["{train}", "{top.name}"]. To leave it '
                    f'out, pass train=["{train}"].'
                )

    def _settle_doubtful(
        self, found: dict[int, dict[Path, list[Path]]], names: dict[int, set[str]], labelled: list[int]
    ) -> None:
        """Take out of `found` the training folders that seem to be no class and that `vocab` lacks."""
        held_out = {name for part in labelled if part != TRAIN for name in names[part]}
        total = sum(map(len, found[TRAIN].values()))
        for folder, files in list(found[TRAIN].items()):
            name = folder.name
            if name == _NOISE and name not in (self._classes or held_out):
                del found[TRAIN][folder]
                continue
            if is_image_store(name):
                why = "is named for what it holds"
            elif name not in held_out and holds_unlabelled(name):
                why = f"is named for {self._noun}s with no label"
            elif len(held_out) > 1 and names[TRAIN] ^ held_out == {name} and 2 * len(files) > total:
                why = f"holds most of the training {self._noun}s, and no other split has it"
            else:
                continue
            if self._classes is None:
                others = sorted(names[TRAIN] - {name, LOOSE})
                leave = f" To leave it out, list the classes: vocab=[{listing(others)}]."
                if is_image_store(name):
                    leave = " If the labels are masks, boxes or a table, use the factory for those."
                raise DataError(
                    f"{excerpt(folder)} would become a class, but it {why}.{leave} If it is a class, list it in "
                    "`vocab`."
                )
            if name not in self._classes and not is_image_store(name):
                del found[TRAIN][folder]

    def _no_classes(self, folder: Path, other_fix: str = "") -> DataError:
        if folder == self._root and self._tops:
            return DataError(
                f"There is no training folder with {self._noun}s in it. {what_is_in(folder)} Fill it, or name "
                "another with train=."
            )
        if not self._by_class(folder):
            packed = any(ARCHIVE.search(file.name) for file in get_files(folder, recurse=False))
            has_shards = bool(get_files(folder, (".parquet", ".arrow", ".tar")))
            fix = ' To read an archive, pass it as the path, or name it as in train="train.zip".' * packed
            fix += " For Parquet files or WebDataset shards, use from_table." * has_shards
            return DataError(f"There are no {self._noun}s in or beneath the path. {what_is_in(folder)}{fix}")
        return DataError(
            f"The {self._noun}s have no class folders: {what_is_in(folder)} Put them in one folder per "
            "class. If their labels are in a table, use from_csv or from_table; if in their names, RegexLabeller."
            + other_fix
        )

    def _by_class(self, folder: Path) -> dict[str, list[Path]]:
        """The files beneath `folder`, under the name of the sub-folder that each is in."""
        if folder not in self._listed:
            depth, found = len(folder.parts), self._listed.setdefault(folder, {})
            for file in self._list_files(folder):
                parts = file.parts
                found.setdefault(parts[depth] if len(parts) > depth + 1 else LOOSE, []).append(file)
        return self._listed[folder]

    def _class_files(self, group: list[Path]) -> dict[Path, list[Path]]:
        """The files of each class folder of a split. Loose files come under the split's own folder."""
        return {each / name: files for each in group for name, files in self._by_class(each).items()}

    def _files(self, folder: Path) -> list[Path]:
        return list(chain(*self._by_class(folder).values()))

    def _has_classes(self, folder: Path) -> bool:
        return bool(self._by_class(folder).keys() - {LOOSE})

    def _unwrapped(self, folder: Path) -> Path:
        """train.zip holds a folder `train`, so unpacking it into a folder of that name gives train/train."""
        first, *others = self._by_class(folder)
        is_wrapper = first == folder.name or (folder.is_file() and split_named(first))
        return folder / first if is_wrapper and not others else folder


def require_class_parents(source: object, training: Source) -> None:
    """Refuse `parent_label` where it would make a class of a training folder that is none."""
    if not (isinstance(source, str | os.PathLike) and isinstance(training, ListSource) and is_folder(source)):
        return
    root = as_folder(as_path(source))
    names = {os.path.dirname(item) for item in training.items if isinstance(item, Path)}  # noqa: PTH120  For speed.
    folders = {folder for name in names if (folder := type(root)(name)).is_relative_to(root)}
    above = {parent for folder in folders for parent in folder.parents}
    has_train = any(folder.parent == root and folder.name.casefold() == "train" for folder in above)
    for folder in sorted(folders):
        steps = [name.casefold() for name in folder.relative_to(root).parts]
        if has_train and steps == ["test"]:
            fix = "To keep the folders apart, leave `splitter` out."
        elif folder != root and (holds_unlabelled(folder.name) or folder.name == _NOISE):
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
