"""The plans for COCO, VOC and YOLO sets."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from blocks.cli.arguments import Given
from blocks.cli.formats.files import unlisted_images
from blocks.cli.plan import IMAGE_SIZE, Call, Plan
from blocks.core.errors import counted, excerpt, listing
from blocks.factories.detection import DetectionDataLoaders
from blocks.formats.coco import Coco, read_coco
from blocks.formats.documents import Documents
from blocks.formats.yolo import find, read_config
from blocks.sources.names import absolute

YOLO_FILES = ("data.yaml", "obj.data", "obj.names", "classes.txt")
_OPTIONS = ("clip", "exif", "upright", "unannotated", "encoding")
_BYTES_SURVEYED = 50_000
_FILES_SURVEYED = 20
_SIGNS = (
    ("yolo", (".yaml", ".yml"), (b"names:",)),
    ("voc", (".xml",), (b"<annotation",)),
    ("coco", (".json",), (b'"images"', b'"annotations"', b'"categories"')),
)


def format_of(files: Sequence[Path], images: Sequence[Path]) -> str | None:
    """The format of the annotations among a folder's files, if there are any."""
    for format, suffixes, signs in _SIGNS:
        candidates = [file for file in files if file.suffix.lower() in suffixes][:_FILES_SURVEYED]
        # A file's end has no mark to decode it by, and an ASCII sign in UTF-16 only has zeros between.
        surveyed = (_ends(file).replace(b"\0", b"") for file in candidates)
        if any(sign in ends for ends in surveyed for sign in signs):
            return format
    texts = {file.stem for file in files if file.suffix.lower() == ".txt"}
    has_classes = any(file.name.lower() in YOLO_FILES for file in files)
    return "yolo" if has_classes and any(image.stem in texts for image in images) else None


def plan_coco(path: Path, given: Given) -> Plan:
    keywords = given.keywords("images", "crowds", *_OPTIONS)
    documents = Documents(given.take("encoding"))
    found = read_coco(
        path, given.take("images"), documents, given.take("upright", False), given.take("crowds")
    )
    files = list(map(Path, dict.fromkeys(found.origins)))
    above = os.path.commonpath([file.parent for file in files])
    facts = {
        str(file.relative_to(above)): _numbering(documents.json(file, Coco, "COCO"), given) for file in files
    }
    facts["Class ids"] = f"0 is padding; then, from 1: {listing(found.vocab or (), 5)}"
    return Plan(
        "boxes in COCO",
        Call(DetectionDataLoaders.from_coco, path, size=IMAGE_SIZE, **keywords),
        facts,
        unlisted_images(found.files, files[0].name if len(files) == 1 else "the set"),
    )


def plan_voc(path: Path, given: Given) -> Plan:
    if path.is_file():
        path = absolute(path).parent
    if absolute(path).name.lower() == "annotations":
        path = absolute(path).parent
    keywords = given.keywords("images", *_OPTIONS)
    return Plan("boxes in Pascal VOC", Call(DetectionDataLoaders.from_voc, path, size=IMAGE_SIZE, **keywords))


def plan_yolo(path: Path, given: Given) -> Plan:
    config = read_config(absolute(path), Documents(given.take("encoding")))
    moved = {
        split: f"{excerpt(entry)} does not resolve as written; {excerpt(found)} is read"
        for split, entries in config.entries.items()
        for entry in entries
        if (found := find(entry, config.roots))
        and all(found != absolute(root / entry) for root in config.roots)
    }
    keywords = given.keywords(*_OPTIONS)
    return Plan(
        "boxes in YOLO", Call(DetectionDataLoaders.from_yolo, path, size=IMAGE_SIZE, **keywords), moved
    )


def _numbering(coco: Coco, given: Given) -> str:
    crowds = 0 if given.take("crowds") else sum(bool(each.iscrowd) for each in coco.annotations)
    parts = [f"image ids {_span(coco.images)}", f"category ids {_span(coco.categories)}"]
    return "; ".join([*parts, *[f"{counted(crowds, 'crowd region')}, left out"] * bool(crowds)])


def _span(entries: Sequence[Any]) -> str:
    ids = [each.id for each in entries]
    if not ids or not all(isinstance(each, int) for each in ids):
        return listing(ids, 3) or "none"
    return f"from {min(ids)} to {max(ids)}{' with gaps' if max(ids) - min(ids) >= len(ids) else ''}"


def _ends(file: Path) -> bytes:
    if not file.is_file():
        return b""
    with file.open("rb") as stream:
        start = stream.read(_BYTES_SURVEYED)
        stream.seek(max(file.stat().st_size - _BYTES_SURVEYED, len(start)))
        return start + stream.read()
