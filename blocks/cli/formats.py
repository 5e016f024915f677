"""The kinds of data set that the command knows, and which of them is at a path.

A module of this package adds kinds by listing them in its own `FORMATS`. They are tried before those below, which
take any table or folder of images.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from blocks.cli import annotations, folders, tables
from blocks.cli.arguments import Arguments, UsageError
from blocks.cli.plan import Plan
from blocks.core.errors import excerpt
from blocks.io.files import IMAGE_EXTENSIONS, get_files, get_text_files, what_is_in, what_is_instead


@dataclass(frozen=True)
class Candidate:
    """A file or a folder whose kind is not yet known. Each look at it is taken once, for all formats."""

    path: Path
    given: Arguments

    @cached_property
    def files(self) -> list[Path]:
        """All beneath a folder, or the file itself."""
        return list(get_files(self.path)) if self.path.is_dir() else [self.path]

    @cached_property
    def images(self) -> list[Path]:
        return [file for file in self.files if file.suffix.lower() in IMAGE_EXTENSIONS]


@dataclass(frozen=True)
class Format:
    """One kind of data set."""

    name: str
    """Its value for `--format`."""
    plan: Callable[[Path, Arguments], Plan]
    recognises: Callable[[Candidate], bool] = lambda candidate: False
    options: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    """Its own flags, each with the keywords of `add_argument`. Formats may share one."""


_BASIC = (
    Format("images", folders.plan_images),
    Format("masks", folders.plan_masks),
    Format("text-folders", folders.plan_texts),
    Format("conll", annotations.plan_conll),
    Format("coco", annotations.plan_coco),
    Format("voc", annotations.plan_voc),
    Format("yolo", annotations.plan_yolo),
    *(Format(kind, partial(tables.plan_table, kind=kind)) for kind in tables.KINDS),
)
_ANY_TABLE = "csv"
_BY_SUFFIX = {
    ".json": "coco",
    ".xml": "voc",
    ".yaml": "yolo",
    ".yml": "yolo",
    **dict.fromkeys((*tables.SUFFIXES, ".data", ".txt"), _ANY_TABLE),
}
# A table's folder may hold a few plots.
_FEW_IMAGES = 10


def known_formats() -> dict[str, Format]:
    modules = (
        import_module(f"{__package__}.{each.name}") for each in iter_modules([str(Path(__file__).parent)])
    )
    added = [each for module in modules for each in getattr(module, "FORMATS", ())]
    return {each.name: each for each in (*_BASIC, *added)}


def plan_for(path: Path, given: Arguments) -> Plan:
    for place in (path, *(given.values[name] for name in ("images", "masks", "codes") if name in given)):
        if not (os.path.isdir(place) or os.path.isfile(place)):  # noqa: PTH112, PTH113  These take any text.
            raise UsageError(f"There is no file or folder {excerpt(place)}. {what_is_instead(place)}")
    formats, candidate = known_formats(), Candidate(path, given)
    name = (
        given.take("format")
        or next((name for name, each in formats.items() if each.recognises(candidate)), None)
        or (_of_folder(candidate) if path.is_dir() else _of_file(path))
    )
    if name is None:
        found = what_is_in(path) if path.is_dir() else "For images, pass their folder."
        raise UsageError(
            f"{excerpt(path)} is not a data set of a known kind. {found} If it is one, name its kind with "
            f"--format: {', '.join(formats)}."
        )
    return (tables.plan_table if name == _ANY_TABLE else formats[name].plan)(path, given)


def _of_file(file: Path) -> str | None:
    if file.name.lower() in annotations.YOLO_FILES:
        return "yolo"
    return "conll" if annotations.is_conll(file) else _BY_SUFFIX.get(file.suffix.lower())


def _of_folder(candidate: Candidate) -> str | None:
    folder, given = candidate.path, candidate.given
    if "masks" in given or "suffix" in given:
        return "masks"
    files, images = candidate.files, candidate.images
    if format := annotations.format_of(files, images):
        return format
    if images and (folders.mask_folder(folder) or folders.mask_ending(images)):
        return "masks"
    if any(map(annotations.is_conll, get_files(folder, recurse=False))):
        return "conll"
    if get_files(folder, tables.SUFFIXES, recurse=False) and (
        len(images) < _FEW_IMAGES or tables.names_images(folder, given)
    ):
        return _ANY_TABLE
    if images:
        folders.require_no_annotations(folder, files, images)
        return "images"
    texts = [file for file in get_text_files(folder) if file.parent != folder]
    is_by_class = len({file.parent for file in texts}) > 1 and not annotations.is_conll(texts[0])
    return "text-folders" if is_by_class else None
