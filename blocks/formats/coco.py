"""COCO JSON: one file, or one per split as the COCO download, Roboflow and CVAT lay them out.

`read_coco` finds each split's file, parses it, finds its images, and flattens its annotations into arrays.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, compress, count, pairwise, repeat
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import numpy as np
from msgspec import Raw, Struct, ValidationError, json

from blocks.core.checks import bad_value, require_flag
from blocks.core.errors import DataError, StorageError, counted, excerpt, listing, report
from blocks.core.locales import locale_hint
from blocks.core.strict import strict
from blocks.core.types import Array, FilePath, Floats, Ints
from blocks.formats.annotations import (
    ANGLE_NAMES,
    UNKNOWN_ROTATION,
    Annotations,
    Wanted,
    around_rotated,
    bounds_of,
    joined,
    number_in,
    repeated,
    stated_size,
)
from blocks.formats.documents import MAX_DEPTH, Documents
from blocks.formats.segmentations import bounds_of_mask, read_segmentation
from blocks.io.files import get_files, get_image_files, require_folder, sub_folders, what_is_in
from blocks.io.places import absolute, is_file
from blocks.sources.names import Namesakes, existing, split_named, split_of

Id = int | float | str
Paths = FilePath | Mapping[str, FilePath]
"""One path, or one for each split."""
Value = TypeVar("Value")

_NAMES_TRIED = 20
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "labels_")
_CHOOSE_FILES = 'To choose the files yourself, pass annotations={"train": ..., "valid": ...}.'


class Image(Struct, gc=False):
    id: Id
    file_name: str
    height: float | None = None
    width: float | None = None


class Attributes(Struct, gc=False):
    rotation: object = None
    """As CVAT writes it: in degrees, about the box's centre."""


class Annotation(Struct, gc=False):
    image_id: Id
    category_id: Id | None = None
    # One box with a missing number is a fault of its image, and not of the file.
    bbox: tuple[float | None, ...] | None = None
    iscrowd: bool | float | None = False
    id: Id | None = None
    attributes: Attributes | list[object] | str | float | bool | None = None
    rotation: object = None
    angle: object = None
    theta: object = None


class Category(Struct, gc=False):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class Coco(Struct):
    images: list[Image]
    categories: list[Category] = []
    annotations: list[Annotation] = []


class Instance(Annotation, gc=False):
    # Parsed one by one: as Python's lists, those of COCO's training set would take gigabytes.
    segmentation: Raw = Raw(b"null")
    keypoints: Raw = Raw(b"null")


class PointedCategory(Category, gc=False):
    keypoints: list[str | int] | None = None


class CocoInstances(Struct):
    images: list[Image]
    categories: list[PointedCategory] = []
    annotations: list[Instance] = []


def read_coco(
    annotations: Paths,
    images: Paths | None,
    documents: Documents,
    upright: bool,
    crowds: bool | None,
    wanted: Wanted = Wanted(),  # noqa: B008  It is immutable.
) -> Annotations:
    """`annotations` is a file, a folder or `{split: file}`; `images` a folder or `{split: folder}`."""
    files, unplaced = _annotation_files(annotations, wanted)
    folders = _by_split("images", images) if isinstance(images, Mapping) else None
    if folders is not None and folders.keys() != files.keys():
        raise DataError(
            "`images` is a dict, so `annotations` must have the same splits: give one file for each."
        )
    parts = []
    for split, file in files.items():
        coco = _parse(file, documents, wanted)
        roots = _image_roots(annotations, folders[split] if folders else images, file)
        paths = _locate_images(_file_names(coco), file, roots, split)
        parts.append(_flatten(coco, file, paths, split, crowds, upright, wanted))
        if split == "valid" and not coco.annotations:
            raise DataError(f'{file} has no "annotations" to validate on. {_CHOOSE_FILES}')
    if not isinstance(annotations, Mapping):
        _require_clear_splits(parts, unplaced, documents)
    return parts[0] if len(parts) == 1 else _joined(parts)


@strict
def get_annotations(
    fname: FilePath,
    prefix: FilePath | None = None,
    *,
    crowds: bool | None = None,
    upright: bool = False,
    encoding: str | None = None,
    max_depth: int = MAX_DEPTH,
) -> tuple[list[str], list[tuple[list[list[float]], list[str]]]]:
    """The images of a COCO file that have boxes: their names, and for each `(xyxy boxes, labels)`.

    `prefix` is put before each name as it is. `crowds` and `upright` are those of `from_coco`.
    """
    if not isinstance(prefix, str | os.PathLike | None):
        raise bad_value("prefix", prefix, "a string or a folder")
    start = f"{prefix}{os.sep}" if isinstance(prefix, os.PathLike) else prefix or ""
    file = existing("fname", fname)
    coco = _parse(file, Documents(encoding, max_depth), Wanted())
    flat = _flatten(coco, file, [], None, crowds, require_flag("upright", upright), Wanted())
    if faults := [*flat.faults.values(), *flat.strays]:
        raise DataError(report(f"{counted(len(faults), 'fault')} in {file}.", faults, "Correct the file."))
    boxes, labels = flat.boxes.tolist(), flat.labels.tolist()
    spans = zip(coco.images, pairwise(flat.bounds.tolist()), strict=True)
    found = [(image.file_name, slice(first, end)) for image, (first, end) in spans if end > first]
    return [start + name for name, _ in found], [(boxes[span], labels[span]) for _, span in found]


def read_ids(annotations: FilePath, images: Sequence[object]) -> list[tuple[object, dict[str, object]]]:
    """For each of the files `images`, its id in a COCO file, and that of each class."""
    file = existing("annotations", annotations)
    coco = _parse(file, Documents(None, MAX_DEPTH), Wanted())
    used = _places(coco.categories, (each.category_id for each in coco.annotations))
    categories, listed = _category_ids(coco.categories, used[used >= 0]), defaultdict(list)
    for image, name in zip(coco.images, _file_names(coco), strict=True):
        listed[name.rpartition("/")[2]].append((name.removeprefix("./"), image.id))

    def id_of(image: object) -> object:
        path = str(image).replace("\\", "/") if isinstance(image, str | os.PathLike) else ""
        namesakes = listed[path.rpartition("/")[2]]
        fitting = [each for each in namesakes if f"/{path}".endswith(f"/{each[0]}")] or namesakes
        if len(fitting) != 1:
            how = "several images" if fitting else "no image"
            raise DataError(
                f"{file} lists {how} called {excerpt(image)}. Pass the COCO file of these images."
            )
        return fitting[0][1]

    return [(id_of(image), categories) for image in images]


def _annotation_files(annotations: Paths, wanted: Wanted) -> tuple[Mapping[str | None, Path], list[Path]]:
    """The file of each split, and the JSON files beside them whose names tell none."""
    if isinstance(annotations, Mapping):
        return _by_split("annotations", annotations), []
    path = existing("annotations", annotations)
    if not path.is_dir():
        return {None: path}, []
    found = list(get_files(path, extensions=".json"))
    with_points = [file for file in found if wanted.keypoints and "keypoints" in file.name]
    found = with_points or [file for file in found if not file.name.startswith(_OTHER_TASKS)] or found
    if not found:
        raise DataError(
            f"There is no JSON file in or beneath the path. {what_is_in(path)} Pass the COCO file."
        )
    if len(found) == 1:
        return {None: found[0]}, []
    splits = defaultdict(list)
    for file in found:
        splits[split_of(file.parent, path) or split_named(file.stem)].append(file)
    unplaced = splits.pop(None, [])
    if "train" not in splits or any(len(files) > 1 for files in splits.values()):
        raise DataError(
            f"{path} holds {counted(len(found), 'JSON file')}, not one for each split: "
            f"{listing(file.relative_to(path) for file in found)}. Pass the COCO file itself, or "
            'annotations={"train": ..., "valid": ...}.'
        )
    return {split: splits[split][0] for split in ("train", "valid", "test") if split in splits}, unplaced


def _by_split(name: str, paths: Mapping[str, FilePath]) -> dict[str | None, Path]:
    splits = {split_named(str(key)): existing(name, path) for key, path in paths.items()}
    if None in splits or "train" not in splits or len(splits) < len(paths):
        raise bad_value(name, list(paths), 'a dict with the keys "train" and perhaps "valid" and "test"')
    return splits


def _require_clear_splits(parts: list[Annotations], unplaced: list[Path], documents: Documents) -> None:
    """Files that were picked by their names neither share training images nor leave annotated ones out."""
    train = set(parts[0].files) if len(parts) > 1 else set()
    for part in parts[1:]:
        if shared := [file.name for file in part.files if file in train]:
            raise DataError(
                f"{part.origins[0]} lists {counted(len(shared), 'image')} of the training split too "
                f"({listing(shared, 3)}). Keep each in one file. {_CHOOSE_FILES}"
            )
    read = {file.name for part in parts for file in part.files} if unplaced else set()
    for file in unplaced:
        try:
            coco = _parse(file, documents, Wanted())
        except StorageError:
            raise
        except DataError:
            # Sets also hold JSON files of other kinds.
            continue
        if coco.annotations and not read.issuperset(name.rpartition("/")[2] for name in _file_names(coco)):
            raise DataError(f"{file} annotates further images, but its name tells no split. {_CHOOSE_FILES}")


def _parse(file: Path, documents: Documents, wanted: Wanted) -> Coco | CocoInstances:
    has_parts = wanted.masks or wanted.keypoints
    coco = documents.json(file, CocoInstances, "COCO") if has_parts else documents.json(file, Coco, "COCO")
    for key, ids in (
        ("images", [image.id for image in coco.images]),
        ("categories", [category.id for category in coco.categories]),
    ):
        if len(set(ids)) < len(ids):
            twice = repeated(ids)
            raise DataError(f'In {file}, several "{key}" share an id: {listing(twice)}. Give each its own.')
    return coco


def _file_names(coco: Coco | CocoInstances) -> list[str]:
    return [image.file_name.replace("\\", "/") for image in coco.images]


def _image_roots(annotations: Paths, images: Paths | None, file: Path) -> list[Path]:
    """The folders beneath which the images of `file` are looked for."""
    if images is not None:
        return [absolute(require_folder("images", images))]
    is_in_set = (
        not isinstance(annotations, Mapping) and existing("annotations", annotations) in file.parent.parents
    )
    return (
        [file.parent, file.parent.parent]
        if is_in_set or "annot" in file.parent.name.lower()
        else [file.parent]
    )


def _locate_images(names: list[str], file: Path, roots: list[Path], split: str | None) -> list[Path]:
    """The path of each image. Those that are not there are reported with the other unreadable images."""
    if not names:
        raise DataError(f'{file} lists no "images".')
    tried = names[:: -(-len(names) // _NAMES_TRIED)]

    def hits(folder: Path) -> int:
        return sum(is_file(folder / name) for name in tried)

    own = split or split_named(file.stem) or split_named(file.parent.name)
    likely = (each for root in roots for each in _likely_folders(root, own))
    # Looking for other folders would list every image in this one.
    folder = roots[0] if hits(roots[0]) == len(tried) else max(likely, key=hits)
    if hits(folder):
        return [folder / name for name in names]
    # The names may hold the folders of the machine that they were labelled on.
    root = roots[0]
    images = Namesakes(get_image_files(root), root)
    paths = [root / name for name in names]
    matches = [
        [each for each in images.nearest(path.stem, path.parent) if each.name == path.name] for path in paths
    ]
    if not any(len(match) == 1 for match in matches):
        raise DataError(
            f"The images that {file} lists, such as {excerpt(names[0])}, are not in {root}. "
            f"{locale_hint(names[0]) or 'Pass the folder that holds them as images=.'}"
        )
    uses = Counter(match[0] for match in matches if len(match) == 1)
    return [
        match[0] if len(match) == 1 and uses[match[0]] == 1 else path
        for path, match in zip(paths, matches, strict=True)
    ]


def _likely_folders(root: Path, split: str | None) -> list[Path]:
    """Where exporters put a split's images, the likeliest first; never a folder of another split."""

    def inside(folders: Iterable[Path]) -> list[Path]:
        found = [each for folder in folders for each in sub_folders(folder)]
        return [each for each in found if split is None or split_named(each.name) in (split, None)]

    children = inside([root])
    # Splits often number their images alike, so a folder that names this one comes first.
    return sorted(
        [root, *children, *inside(children)], key=lambda each: not split or split_of(each, root) != split
    )


def _flatten(
    coco: Coco | CocoInstances,
    file: Path,
    files: list[Path],
    split: str | None,
    crowds: bool | None,
    upright: bool,
    wanted: Wanted,
) -> Annotations:
    entries = coco.annotations
    owners = _places(coco.images, map(attrgetter("image_id"), entries))
    classes = _places(coco.categories, map(attrgetter("category_id"), entries))
    given = [each.bbox or _box_of_mask(each) for each in entries]
    if upright:
        given = [box[:4] if len(box) == 5 else box for box in given]
    is_wanted = (owners >= 0) & ~_left_out_crowds(entries, file, crowds)
    is_sound = (classes >= 0) & (np.fromiter(map(len, given), np.int64) == 4)
    degrees = np.zeros(len(entries)) if upright else _rotations(entries)
    is_sound &= np.isfinite(degrees)
    kept = is_wanted & is_sound
    numbers = chain.from_iterable(compress(given, kept.tolist()))
    boxes = np.fromiter(numbers, np.float64, 4 * int(kept.sum())).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    turned = np.flatnonzero(degrees[kept])
    boxes[turned] = around_rotated(boxes[turned], np.radians(degrees[kept][turned]))
    order = np.argsort(owners[kept], kind="stable")
    names = np.array([str(category.name).strip() for category in coco.categories], object)
    used = names[np.flatnonzero(np.bincount(classes[kept]))].tolist()
    is_bare = np.bincount(owners[owners >= 0], minlength=len(coco.images)) == 0
    flat = Annotations(
        files,
        [str(file)] * len(coco.images),
        [split] * len(coco.images),
        [stated_size(image.height, image.width) for image in coco.images],
        bounds_of(np.bincount(owners[kept], minlength=len(coco.images))),
        boxes.take(order, axis=0),
        names[classes[kept][order]],
        vocab=_classes(coco, set(used)),
        faults={
            int(owners[n]): _fault(entries[n], file, is_known=classes[n] >= 0)
            for n in np.flatnonzero(is_wanted & ~is_sound)
        },
        strays=[
            f'{file}: annotation {each.id} has image_id {each.image_id!r}, which is not in "images"'
            for each in (entries[n] for n in np.flatnonzero(owners < 0))
        ],
        # A test file without any annotation is an unlabelled split.
        unannotated=np.flatnonzero(is_bare).tolist() if entries else (),
        # Roboflow's unused parent of all classes often has the name of one.
        shared_names=repeated(used),
        image_ids=[image.id for image in coco.images],
        category_ids=[_category_ids(coco.categories, classes[kept])] * len(coco.images),
    )
    if not isinstance(coco, CocoInstances):
        return flat
    instances = [coco.annotations[n] for n in np.flatnonzero(kept)[order].tolist()]
    flat = _with_masks(flat, instances) if wanted.masks else flat
    if not wanted.keypoints:
        return flat
    return _with_points(flat, instances, coco.categories, classes[kept][order], wanted.occluded)


def _box_of_mask(entry: Annotation) -> tuple[float | None, ...]:
    """Tools that draw masks often write no box."""
    with suppress(DataError, ValidationError):
        mask = read_segmentation(json.decode(entry.segmentation)) if isinstance(entry, Instance) else None
        if mask is not None and (box := bounds_of_mask(mask)):
            return box[0], box[1], box[2] - box[0], box[3] - box[1]
    return ()


def _category_ids(categories: Sequence[Category], used: Ints) -> dict[str, object]:
    """Of two that have one name, that which is used."""
    ordered = [*categories, *(categories[n] for n in np.unique(used))]
    return {str(each.name).strip(): each.id for each in ordered}


def _with_faults(
    flat: Annotations, instances: Sequence[Instance], reasons: Mapping[int, object]
) -> Annotations:
    faults = dict(flat.faults)
    for box, reason in reasons.items():
        image = int(np.searchsorted(flat.bounds, box, "right")) - 1
        faults.setdefault(image, f"annotation {instances[box].id} in {flat.origins[image]} has {reason}")
    return replace(flat, faults=faults)


def _with_masks(flat: Annotations, instances: Sequence[Instance]) -> Annotations:
    masks, reasons = np.empty(len(instances), object), {}
    for box, each in enumerate(instances):
        try:
            masks[box] = read_segmentation(json.decode(each.segmentation))
        except (DataError, ValidationError) as error:
            reasons[box] = error
    if instances and not reasons and all(mask is None for mask in masks):
        raise DataError(
            f'No annotation in {flat.origins[0]} has a "segmentation" that outlines anything. Leave masks=True out.'
        )
    return _with_faults(replace(flat, masks=masks), instances, reasons)


def _with_points(
    flat: Annotations,
    instances: Sequence[Instance],
    categories: Sequence[PointedCategory],
    classes: Ints,
    occluded: bool,
) -> Annotations:
    """Where categories name different points, a box has a place for each of all the names."""
    if not instances:
        return flat
    listed = [list(map(str, each.keypoints or ())) for each in categories]
    distinct = list(dict.fromkeys(tuple(each) for each in listed if each))
    names = list(distinct[0]) if len(distinct) == 1 else list(dict.fromkeys(chain(*distinct)))
    given = [_keypoints_in(each, occluded) for each in instances]
    counts = Counter(len(each) for each in given if each is not None and len(each))
    if not counts and all(each is not None for each in given):
        raise DataError(
            f'No annotation in {flat.origins[0]} has "keypoints". Pass a file that has them, such as COCO\'s '
            "person_keypoints_val2017.json, or leave keypoints=True out."
        )
    count = len(names) or next((each for each, _ in counts.most_common()), 0)
    places = [list(map(names.index, own)) if own and len(distinct) > 1 else range(count) for own in listed]
    points, reasons = np.full((len(instances), count, 2), np.nan, np.float32), {}
    for box, (own, category) in enumerate(zip(given, classes.tolist(), strict=True)):
        if own is None:
            reasons[box] = (
                '"keypoints" that are not a list of x, y and a visibility of 0, 1 or 2 for each point'
            )
        elif len(own) == len(places[category]):
            points[box, places[category]] = own
        elif len(own):
            reasons[box] = f"{counted(len(own), 'keypoint')}, not {len(places[category])}"
    return _with_faults(replace(flat, points=points, point_names=names or None), instances, reasons)


def _keypoints_in(instance: Instance, occluded: bool) -> Floats | None:
    """`[K, 2]`, NaN where one is missing. `None` if they cannot be read."""
    try:
        triples = np.array(json.decode(instance.keypoints) or (), np.float32).reshape(-1, 3)
    except (TypeError, ValueError, OverflowError, ValidationError):
        return None
    if not set(triples[:, 2].tolist()) <= {0, 1, 2} or np.isinf(triples).any():
        return None
    is_known = (triples[:, 2:] > (0 if occluded else 1)) & ~np.isnan(triples.sum(axis=1, keepdims=True))
    return np.where(is_known, triples[:, :2], np.nan)


def _left_out_crowds(entries: Sequence[Annotation], file: Path, crowds: bool | None) -> Array:
    is_crowd: Array = np.fromiter(map(attrgetter("iscrowd"), entries), bool)
    if crowds is not None:
        return is_crowd & (not require_flag("crowds", crowds))
    if 2 * is_crowd.sum() > len(entries):
        raise DataError(
            f"In {file}, {is_crowd.sum()} of {len(entries)} annotations are marked `iscrowd`, as some tools mark "
            "every mask. Pass crowds=True to load them as objects, or crowds=False to leave them out."
        )
    return is_crowd


def _rotations(entries: Sequence[Annotation]) -> Floats:
    """By how many degrees each box is turned about its centre; NaN where that cannot be told."""
    degrees = np.zeros(len(entries))
    for n in compress(count(), map(attrgetter("attributes"), entries)):
        degrees[n] = number_in(getattr(entries[n].attributes, "rotation", None)) or 0
    for name in ANGLE_NAMES:
        for n in compress(count(), map(attrgetter(name), entries)):
            if number_in(getattr(entries[n], name)):
                degrees[n] = np.nan
    return degrees


def _places(listed: Sequence[Image | Category], ids: Iterable[Id | None]) -> Ints:
    """Where each of `ids` is among the `listed` images or categories, or -1."""
    places: dict[Id | None, int] = {each.id: place for place, each in enumerate(listed)}
    ids = list(ids)
    found = np.fromiter(map(places.get, ids, repeat(-1)), np.int64, len(ids))
    if len(absent := np.flatnonzero(found < 0)):
        # Converters write an id as 7 in one list and as "7" in another.
        by_text = {str(key): place for key, place in places.items()}
        found[absent] = [by_text.get(str(ids[n]), -1) for n in absent]
    return found


def _fault(entry: Annotation, file: Path, *, is_known: bool) -> str:
    start = f"annotation {entry.id} in {file} has"
    if not is_known:
        return f'{start} category_id {entry.category_id!r}, which is not in "categories"'
    for name in ANGLE_NAMES:
        if number_in(getattr(entry, name)) and len(entry.bbox or ()) == 4:
            return f'{start} "{name}": {excerpt(getattr(entry, name))}, {UNKNOWN_ROTATION}'
    if len(entry.bbox or ()) == 5:
        return f"{start} a fifth number in the bbox {excerpt(entry.bbox)}, {UNKNOWN_ROTATION}"
    return f"{start} the bbox {excerpt(entry.bbox)}, not [x, y, width, height]"


def _classes(coco: Coco | CocoInstances, used: set[str]) -> list[str]:
    """The names in the order of their ids, less the empty parent of all classes that Roboflow adds."""
    parents = {each.supercategory for each in coco.categories if each.supercategory != each.name}
    ordered = sorted(coco.categories, key=lambda each: (isinstance(each.id, str), each.id))
    names = [str(each.name).strip() for each in ordered]
    return [name for name in dict.fromkeys(names) if name and (name in used or name not in parents)]


def _joined(parts: list[Annotations]) -> Annotations:
    def chained(field: Callable[[Annotations], Iterable[Value]]) -> list[Value]:
        return [value for part in parts for value in field(part)]

    pointed = [part for part in parts if part.points is not None]
    counts = {part.points.shape[1] for part in parts if part.points is not None}
    for part in pointed[1:]:
        if part.point_names != pointed[0].point_names or len(counts) > 1:
            raise DataError(
                f"{part.origins[0]} and {pointed[0].origins[0]} have different keypoints. Give the categories of both "
                'the same "keypoints", in the same order.'
            )
    starts = bounds_of([len(part.files) for part in parts]).tolist()
    return Annotations(
        chained(lambda part: part.files),
        chained(lambda part: part.origins),
        chained(lambda part: part.splits),
        chained(lambda part: part.sizes),
        bounds_of(np.concatenate([np.diff(part.bounds) for part in parts])),
        np.concatenate([part.boxes for part in parts]),
        np.concatenate([part.labels for part in parts]),
        vocab=list(dict.fromkeys(chained(lambda part: part.vocab or ()))),
        faults={starts[n] + image: why for n, part in enumerate(parts) for image, why in part.faults.items()},
        strays=chained(lambda part: part.strays),
        unannotated=[starts[n] + image for n, part in enumerate(parts) for image in part.unannotated],
        shared_names=list(dict.fromkeys(chained(lambda part: part.shared_names))),
        masks=joined(part.masks for part in parts),
        points=joined(part.points for part in parts),
        point_names=pointed[0].point_names if pointed else None,
        image_ids=chained(lambda part: part.image_ids),
        category_ids=chained(lambda part: part.category_ids),
    )
