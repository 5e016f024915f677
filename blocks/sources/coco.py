"""COCO JSON: one file, or one per split as the COCO download, Roboflow and CVAT lay them out."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, compress, pairwise, repeat
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing, report
from blocks.core.strict import strict
from blocks.core.types import FilePath, Ints
from blocks.sources.annotations import Annotations, bounds_of, stated_size
from blocks.sources.coco_files import annotation_files, by_split, image_roots, locate_images
from blocks.sources.documents import MAX_DEPTH, Documents
from blocks.sources.layout import existing

if TYPE_CHECKING:
    from blocks.sources.coco_schema import Annotation, Coco


@strict
def get_annotations(
    fname: FilePath,
    prefix: FilePath | None = None,
    *,
    encoding: str | None = None,
    max_depth: int = MAX_DEPTH,
) -> tuple[list[str], list[tuple[list[list[float]], list[str]]]]:
    """The images of a COCO file that have boxes: their names, and for each `(xyxy boxes, labels)`.

    `prefix` is put before each name as it is. Crowd regions are left out.
    """
    if not isinstance(prefix, str | os.PathLike | None):
        raise bad_value("prefix", prefix, "a string or a folder")
    start = f"{prefix}{os.sep}" if isinstance(prefix, os.PathLike) else prefix or ""
    file = existing("fname", fname)
    coco = _parse(file, Documents(encoding, max_depth))
    flat = _flatten(coco, file, [], None)
    if faults := [*flat.faults.values(), *flat.strays]:
        raise DataError(report(f"{counted(len(faults), 'fault')} in {file}.", faults, "Correct the file."))
    boxes, labels = flat.boxes.tolist(), flat.labels.tolist()
    spans = zip(coco.images, pairwise(flat.bounds.tolist()), strict=True)
    found = [(image.file_name, slice(first, end)) for image, (first, end) in spans if end > first]
    return [start + name for name, _ in found], [(boxes[span], labels[span]) for _, span in found]


def read_coco(annotations: Any, images: Any, documents: Documents) -> Annotations:
    """`annotations` is a file, a folder or `{split: file}`; `images` a folder or `{split: folder}`."""
    files = annotation_files(annotations)
    folders = by_split("images", images) if isinstance(images, Mapping) else None
    if folders is not None and folders.keys() != files.keys():
        raise DataError(
            "`images` is a dict, so `annotations` must have the same splits: give one file for each."
        )
    parts = []
    for split, file in files.items():
        coco = _parse(file, documents)
        names = [image.file_name.replace("\\", "/") for image in coco.images]
        roots = image_roots(annotations, folders[split] if folders else images, file)
        parts.append(_flatten(coco, file, locate_images(names, file, roots, split), split))
    return parts[0] if len(parts) == 1 else _joined(parts)


def _parse(file: Path, documents: Documents) -> "Coco":
    from blocks.sources.coco_schema import Coco

    coco = documents.json(file, Coco, "COCO")
    for key, ids in (
        ("images", [image.id for image in coco.images]),
        ("categories", [category.id for category in coco.categories]),
    ):
        if len(set(ids)) < len(ids):
            twice = [each for each, count in Counter(ids).items() if count > 1]
            raise DataError(f'In {file}, several "{key}" share an id: {listing(twice)}. Give each its own.')
    return coco


def _flatten(coco: "Coco", file: Path, files: list[Path], split: str | None) -> Annotations:
    entries = coco.annotations
    owners = _places(coco.images, map(attrgetter("image_id"), entries))
    classes = _places(coco.categories, map(attrgetter("category_id"), entries))
    given = [each.bbox or () for each in entries]
    is_wanted = (owners >= 0) & ~np.fromiter(map(attrgetter("iscrowd"), entries), bool)
    is_sound = (classes >= 0) & (np.fromiter(map(len, given), np.int64) == 4)
    kept = is_wanted & is_sound
    numbers = chain.from_iterable(compress(given, kept.tolist()))
    boxes = np.fromiter(numbers, np.float64, 4 * int(kept.sum())).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    order = np.argsort(owners[kept], kind="stable")
    names = np.array([str(category.name).strip() for category in coco.categories], object)
    return Annotations(
        files,
        [str(file)] * len(coco.images),
        [split] * len(coco.images),
        [stated_size(image.height, image.width) for image in coco.images],
        bounds_of(np.bincount(owners[kept], minlength=len(coco.images))),
        boxes.take(order, axis=0),
        names[classes[kept][order]],
        vocab=_classes(coco, set(names[np.flatnonzero(np.bincount(classes[kept]))])),
        faults={
            int(owners[n]): _fault(entries[n], file, is_known=classes[n] >= 0)
            for n in np.flatnonzero(is_wanted & ~is_sound)
        },
        strays=[
            f'{file}: annotation {each.id} has image_id {each.image_id!r}, which is not in "images"'
            for each in (entries[n] for n in np.flatnonzero(owners < 0))
        ],
    )


def _places(listed: Sequence[Any], ids: Iterable[Any]) -> Ints:
    """Where each of `ids` is among the `listed` images or categories, or -1."""
    places = {each.id: place for place, each in enumerate(listed)}
    ids = list(ids)
    found = np.fromiter(map(places.get, ids, repeat(-1)), np.int64, len(ids))
    if len(absent := np.flatnonzero(found < 0)):
        # Converters write an id as 7 in one list and as "7" in another.
        by_text = {str(key): place for key, place in places.items()}
        found[absent] = [by_text.get(str(ids[n]), -1) for n in absent]
    return found


def _fault(entry: "Annotation", file: Path, *, is_known: bool) -> str:
    start = f"annotation {entry.id} in {file} has"
    if is_known:
        return f"{start} the bbox {excerpt(entry.bbox)}, not [x, y, width, height]"
    return f'{start} category_id {entry.category_id!r}, which is not in "categories"'


def _classes(coco: "Coco", used: set[str]) -> list[str]:
    """The names in the order of their ids, less the empty parent of all classes that Roboflow adds."""
    parents = {each.supercategory for each in coco.categories if each.supercategory != each.name}
    ordered = sorted(coco.categories, key=lambda each: (isinstance(each.id, str), each.id))
    names = [str(each.name).strip() for each in ordered]
    return [name for name in dict.fromkeys(names) if name and (name in used or name not in parents)]


def _joined(parts: list[Annotations]) -> Annotations:
    def chained(name: str) -> list[Any]:
        return [value for part in parts for value in getattr(part, name)]

    starts = bounds_of([len(part.files) for part in parts]).tolist()
    return Annotations(
        chained("files"),
        chained("origins"),
        chained("splits"),
        chained("sizes"),
        bounds_of(np.concatenate([np.diff(part.bounds) for part in parts])),
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.labels for part in parts]),
        vocab=list(dict.fromkeys(chained("vocab"))),
        faults={starts[n] + image: why for n, part in enumerate(parts) for image, why in part.faults.items()},
        strays=chained("strays"),
    )
