"""The kinds of data set that the command knows, and which of them is at a path.

A module of this package adds kinds by listing them in its own `FORMATS`. They are tried before those below, which
take any table or folder of images.
"""

import re
import warnings
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import TYPE_CHECKING

from blocks.cli import annotations, folders, tables
from blocks.cli.arguments import TABLE_OPTIONS, Arguments, UsageError
from blocks.cli.plan import Plan
from blocks.core.errors import DataError, DataWarning, excerpt
from blocks.formats.csv import read_csv
from blocks.formats.tables import format_of, read_table
from blocks.io.files import (
    IMAGE_EXTENSIONS,
    as_folder,
    expand,
    get_files,
    get_text_files,
    require_path,
    what_is_in,
    what_is_instead,
)
from blocks.io.places import exists, is_file, is_folder
from blocks.sources.stored import sample_of

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Candidate:
    """A file or a folder whose kind is not yet known. Each look at it is taken once, for all formats."""

    path: Path
    given: Arguments

    @cached_property
    def files(self) -> list[Path]:
        """All beneath a folder or in an archive, those that a glob matches, or the file itself."""
        return list(get_files(self.path)) if is_folder(self.path) else expand(self.path)

    @cached_property
    def table(self) -> "DataFrame | None":
        """Some rows, if the path is a table that can be read. Whoever plans for it reports one that cannot."""
        if not self.is_table:
            return None
        with suppress(DataError), warnings.catch_warnings(action="ignore", category=DataWarning):
            return self.read_table()
        return None

    @property
    def columns(self) -> list[Hashable]:
        return [] if self.table is None else list(self.table.columns)

    @cached_property
    def is_table(self) -> bool:
        """By the files' names. A few plots may lie beside a table, where many images make it their annotations."""
        if format_of(self.path.name) == "tar" and is_file(self.path):
            return tables.is_shard(self.files)
        if not is_folder(self.path):
            return all(format_of(file.name) for file in self.files)
        formats = {format_of(file.name) for file in self.files} - {None}
        return bool(formats & _SELF_CONTAINED) or (bool(formats) and len(self.images) < _FEW_IMAGES)

    @property
    def is_other_text(self) -> bool:
        """Whether it is a file of cells such as `ratings.dat`, which only `from_csv` reads."""
        return self.path.suffix.lower() in _OTHER_TEXTS and is_file(self.path) and "sheet" not in self.given

    def read_table(self) -> "DataFrame":
        """Some rows, or the reason why there are none."""
        reading = {name: self.given.values[name] for name in TABLE_OPTIONS if name in self.given}
        reading |= {"header": None} if reading.get("header") == "none" else {}
        if self.is_other_text:
            table = read_csv(self.path, decimal=reading.pop("decimal", None), **reading)
        else:
            table = sample_of(read_table(self.path, **reading))
        return table.iloc[:: len(table) // _ROWS_SAMPLED + 1]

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
_OTHER_TEXTS = (".data", ".dat", ".txt")
_BY_SUFFIX = {
    ".json": "coco",
    ".xml": "voc",
    ".yaml": "yolo",
    ".yml": "yolo",
    **dict.fromkeys((*tables.SUFFIXES, *_OTHER_TEXTS), _ANY_TABLE),
}
# A table's folder may hold a few plots.
_FEW_IMAGES = 10
_SELF_CONTAINED = {"parquet", "arrow", "tar"}
_ROWS_SAMPLED = 1000


def known_formats() -> dict[str, Format]:
    modules = (
        import_module(f"{__package__}.{each.name}") for each in iter_modules([str(Path(__file__).parent)])
    )
    added = [each for module in modules for each in getattr(module, "FORMATS", ())]
    return {each.name: each for each in (*_BASIC, *added)}


def plan_for(path: Path, given: Arguments) -> Plan:
    for option in (each for each in ("images", "masks", "codes") if each in given):
        given.values[option] = _existing(require_path(option, given.values[option]))
    formats, candidate = known_formats(), Candidate(path, given)
    if not exists(_existing(path, may_be_glob=True)) and not candidate.is_table:
        raise UsageError(f"{excerpt(path)} matches files that are no tables. For those, pass their folder.")
    if is_folder(path) and not candidate.is_table:
        path = as_folder(path)
        candidate = candidate if path == candidate.path else Candidate(path, given)
    name = (
        given.take("format")
        or next((name for name, each in formats.items() if each.recognises(candidate)), None)
        or (_of_folder(candidate) if is_folder(path) else _of_file(candidate))
    )
    if name is None:
        found = what_is_in(path) if is_folder(path) else "For images, pass their folder."
        raise UsageError(
            f"{excerpt(path)} is not a data set of a known kind. {found} If it is one, name its kind with "
            f"--format: {', '.join(formats)}."
        )
    return (tables.plan_table if name == _ANY_TABLE else formats[name].plan)(path, given)


def _existing(path: Path, *, may_be_glob: bool = False) -> Path:
    if may_be_glob and not exists(path) and re.search(r"[*?[{]", str(path)):
        try:
            expand(path)
        except DataError as error:
            raise UsageError(str(error)) from error
    elif not exists(path):
        raise UsageError(f"There is no file or folder {excerpt(path)}. {what_is_instead(path)}")
    return path


def _of_file(candidate: Candidate) -> str | None:
    file = candidate.path
    if file.name.lower() in annotations.YOLO_FILES:
        return "yolo"
    if is_file(file) and format_of(file.name) in (None, "csv") and annotations.is_conll(file):
        return "conll"
    if file.suffix.lower() == ".json" and annotations.format_of(candidate.files, []):
        return "coco"
    return (
        _ANY_TABLE
        if candidate.table is not None
        else _BY_SUFFIX.get(file.suffix.lower(), _ANY_TABLE if candidate.is_table else None)
    )


def _of_folder(candidate: Candidate) -> str | None:
    folder, given = candidate.path, candidate.given
    if "masks" in given or "suffix" in given:
        return "masks"
    files, images = candidate.files, candidate.images
    if candidate.is_table and (
        (is_file(folder) and format_of(folder.name) == "tar")
        or {format_of(file.name) for file in files} & _SELF_CONTAINED
    ):
        return _ANY_TABLE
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
    if images and any(file.stem == "metadata" for file in files) and tables.labels_images(folder, given):
        return _ANY_TABLE
    if images:
        folders.require_no_annotations(folder, files, images)
        return "images"
    texts = [file for file in get_text_files(folder) if file.parent != folder]
    is_by_class = len({file.parent for file in texts}) > 1 and not annotations.is_conll(texts[0])
    return "text-folders" if is_by_class else _ANY_TABLE if candidate.is_table else None
