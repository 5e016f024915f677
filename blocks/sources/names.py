"""What the names along a path say: its split, the files that go with it, and that a folder is no class."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from blocks.core.errors import DataError, without_login
from blocks.io.files import as_folder, require_path, what_is_instead
from blocks.io.places import absolute, exists

_SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "valid",
    "valid": "valid",
    "validation": "valid",
    "test": "test",
    "testing": "test",
}


def existing(name: str, value: object) -> Path:
    """An argument that must name a file or folder that is there, as an absolute path."""
    path = absolute(require_path(name, value))
    if not exists(path):
        raise DataError(
            f"`{name}` is {without_login(str(value))!r}, but {path} does not exist. {what_is_instead(path)}"
        )
    return as_folder(path)


def split_named(name: str) -> str | None:
    """The one split that a name such as `val`, `instances_train2017` or `obj_Test_data` speaks of."""
    splits = {_SPLIT_WORDS[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_WORDS}
    return splits.pop() if len(splits) == 1 else None


def split_of(folder: Path, root: Path) -> str | None:
    """The split of the topmost folder under `root` that names one."""
    names = folder.parts[len(root.parts) :] if folder.is_relative_to(root) else ()
    return next(filter(None, map(split_named, names)), None)


class Namesakes:
    """Files by stem, to find the one that belongs to a file in another folder."""

    def __init__(self, files: Iterable[Path], root: Path) -> None:
        self._root = root
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        self._closeness: dict[tuple[Path, Path], int] = {}
        for file in files:
            self._by_stem[file.stem.casefold()].append(file)

    def nearest(self, stem: str, folder: Path) -> list[Path]:
        """The files called `stem` whose folders are most like `folder`; never one of another split."""
        scores = {file: self._score(folder, file.parent) for file in self._by_stem.get(stem.casefold(), ())}
        best = max([0, *scores.values()])
        found = [file for file, score in scores.items() if score == best]
        return [file for file in found if file.stem == stem] or found

    def _score(self, one: Path, other: Path) -> int:
        if (one, other) not in self._closeness:
            splits = {split_of(one, self._root), split_of(other, self._root)} - {None}
            shared = sum(a == b for a, b in zip(one.parts, other.parts, strict=False))
            self._closeness[one, other] = (
                -1 if len(splits) > 1 else shared + len({*one.parts} & {*other.parts})
            )
        return self._closeness[one, other]


_UNLABELLED = re.compile(r"unsup(ervised)?|un_?label+ed(_?(data|images))?|no_?labels?|unannotated|unsorted")
_IMAGES = re.compile(r"images|imgs|jpegimages")
_ANNOTATIONS = re.compile(r"masks|labels|annotations|ground_?truth|gt")


def holds_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name.casefold().strip("_")))


def is_image_store(name: str) -> bool:
    """Whether a folder is named for what it holds, as `images` is beside `masks` or inside a class folder."""
    return bool(_IMAGES.fullmatch(name.casefold()))


def holds_annotations(name: str) -> bool:
    return bool(_ANNOTATIONS.fullmatch(name.casefold()))
