"""Tells what kind of data set is at a path."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from blocks.cli.arguments import Given, WrongCall
from blocks.cli.formats import conll, detection, folders, masks
from blocks.cli.formats.folders import require_no_annotations
from blocks.cli.formats.tables import planning as tables
from blocks.cli.plan import Plan
from blocks.core.errors import excerpt
from blocks.io.files import IMAGE_EXTENSIONS, get_files, get_text_files, what_is_in, what_is_instead

_Planner = Callable[[Path, Given], Plan]
_PLANNERS: dict[str, _Planner] = {
    "images": folders.plan_images,
    "masks": masks.plan,
    "text-folders": folders.plan_texts,
    "conll": conll.plan,
    "coco": detection.plan_coco,
    "voc": detection.plan_voc,
    "yolo": detection.plan_yolo,
    **{kind: partial(tables.plan, kind=kind) for kind in tables.KINDS},
}
FORMATS = tuple(_PLANNERS)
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


def plan_for(path: Path, given: Given) -> Plan:
    for place in (path, *(given.values[name] for name in ("images", "masks", "codes") if name in given)):
        if not (os.path.isdir(place) or os.path.isfile(place)):  # noqa: PTH112, PTH113  These take any text.
            raise WrongCall(f"There is no file or folder {excerpt(place)}. {what_is_instead(place)}")
    format = given.take("format") or (_of_folder(path, given) if path.is_dir() else _of_file(path))
    if format is None:
        found = what_is_in(path) if path.is_dir() else "For images, pass their folder."
        raise WrongCall(
            f"{excerpt(path)} is not a data set of a known kind. {found} If it is one, name its kind with "
            f"--format: {', '.join(FORMATS)}."
        )
    return (tables.plan if format == _ANY_TABLE else _PLANNERS[format])(path, given)


def _of_file(file: Path) -> str | None:
    if file.name.lower() in detection.YOLO_FILES:
        return "yolo"
    return "conll" if conll.is_conll(file) else _BY_SUFFIX.get(file.suffix.lower())


def _of_folder(folder: Path, given: Given) -> str | None:
    if "masks" in given or "suffix" in given:
        return "masks"
    files = list(get_files(folder))
    images = [file for file in files if file.suffix.lower() in IMAGE_EXTENSIONS]
    if format := detection.format_of(files, images):
        return format
    if images and (masks.mask_folder(folder) or masks.mask_ending(images)):
        return "masks"
    if any(map(conll.is_conll, get_files(folder, recurse=False))):
        return "conll"
    if get_files(folder, tables.SUFFIXES, recurse=False) and (
        len(images) < _FEW_IMAGES or tables.names_images(folder, given)
    ):
        return _ANY_TABLE
    if images:
        require_no_annotations(folder, files, images)
        return "images"
    texts = [file for file in get_text_files(folder) if file.parent != folder]
    is_by_class = len({file.parent for file in texts}) > 1 and not conll.is_conll(texts[0])
    return "text-folders" if is_by_class else None
