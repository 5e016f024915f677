"""Pascal VOC: one XML file per image, as the VOC download, labelImg, Roboflow and CVAT lay them out."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple
from unicodedata import normalize

import numpy as np

from blocks.core.errors import DataError, StorageError, counted, excerpt, listing, warn
from blocks.core.threads import sweep
from blocks.core.types import FilePath
from blocks.formats.annotations import (
    ANGLE_NAMES,
    UNKNOWN_ROTATION,
    Annotations,
    ImageBoxes,
    around_rotated,
    gathered,
    image_boxes,
    number_in,
    stated_size,
)
from blocks.formats.documents import Documents
from blocks.io.blob import READS_IN_FLIGHT
from blocks.io.files import get_files, get_image_files, what_is_in
from blocks.sources.names import Namesakes, existing, split_named, split_of

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROTATED = ("cx", "cy", "w", "h", "angle")
_SPLITS = ("train", "valid", "test")


class VocOptions(NamedTuple):
    difficult: bool
    one_based: bool
    upright: bool


class _Unmatched(NamedTuple):
    """A name in one of the lists of `ImageSets/Main` that has no XML file."""

    name: str
    split: str
    file: Path


class _Record(NamedTuple):
    image_name: str
    boxes: ImageBoxes


def read_voc(
    path: FilePath, images: FilePath | None, documents: Documents, options: VocOptions
) -> Annotations:
    """Every annotation file under `path`, each with the image of its name under `images` or `path`."""
    root = existing("path", path)
    image_root = root if images is None else existing("images", images)
    files = list(get_files(root, extensions=".xml"))
    listed, unmatched = _image_sets(root, files, documents)
    records = _read_all(list(listed or files), documents, options)
    if not records:
        raise DataError(
            f"{root} holds no Pascal VOC files: XML files whose top element is <annotation>. "
            f"{what_is_in(root)} Pass the folder that holds them and their images."
        )
    pictures = list(get_image_files(image_root))
    if not pictures:
        raise DataError(f"{image_root} holds no images. Pass the folder that holds them as images=.")
    namesakes = Namesakes(pictures, root)
    paths, boxes = _with_images(records, namesakes)
    splits = [
        listed.get(file) or split_of(file.parent, root) or split_of(image.parent, image_root)
        for file, image in zip(records, paths, strict=True)
    ]
    if listed or unmatched:
        bare, strays = _listed_without_file(unmatched, namesakes)
    else:
        bare, strays = _without_file(pictures, paths, image_root), []
    # A test split without any XML file is an unlabelled one.
    doubtful = [n for n, split in enumerate(bare.values(), len(paths)) if split != "test" or "test" in splits]
    found = gathered([*paths, *bare], [*splits, *bare.values()], [*boxes, *map(image_boxes, bare)])
    return replace(found, strays=strays, unannotated=doubtful, ambiguous_images="no XML file")


def _without_file(pictures: list[Path], annotated: list[Path], root: Path) -> dict[Path, str | None]:
    """The split of each image that lies among the annotated ones, or in a training or validation folder."""
    stems = {image.stem for image in annotated}
    own = defaultdict(set)
    for image in annotated:
        own[image.parent].add(image.stem)
    splits = {folder: split_of(folder, root) for folder in {image.parent for image in pictures}}
    annotated_splits = {splits.get(folder) for folder in own}

    def is_bare(image: Path) -> bool:
        if (beside := own.get(image.parent)) is not None:
            return image.stem not in beside
        # In another folder of an annotated split, a namesake is a mask or a preview.
        split = splits[image.parent]
        return split in ("train", "valid") and not (split in annotated_splits and image.stem in stems)

    return {image: splits[image.parent] for image in filter(is_bare, pictures)}


def _listed_without_file(
    unmatched: list[_Unmatched], images: Namesakes
) -> tuple[dict[Path, str | None], list[str]]:
    """The split of each listed image that has no XML file, and the listed names that have no image either."""
    bare: dict[Path, str | None] = {}
    strays = []
    for name, split, file in unmatched:
        found = _images_called([PurePosixPath(name).name, PurePosixPath(name).stem], file.parent, images)
        if len(found) == 1:
            bare[found[0]] = split
        else:
            strays.append(f"{file} lists {excerpt(name)}, which has no XML file")
    return bare, strays


def _read_all(files: list[Path], documents: Documents, options: VocOptions) -> dict[Path, _Record]:
    records = {}

    def read(index: int) -> None:
        file = files[index]
        try:
            top = documents.xml(file)
            if top.tag == "annotation":
                name = PureWindowsPath(_text(top, "filename")).name
                records[file] = _Record(name, _boxes(top, file, options))
        except StorageError:
            raise
        except DataError as error:
            records[file] = _Record("", image_boxes(file, fault=str(error)))

    sweep(read, len(files), workers=1, most=READS_IN_FLIGHT, label="Reading annotations")
    return {file: records[file] for file in files if file in records}


def _boxes(top: "Element", file: Path, options: VocOptions) -> ImageBoxes:
    boxes, labels = [], []
    # Only direct children count: a <part> of an object has a name and a box too.
    for number, each in enumerate(top.findall("object"), 1):
        if not options.difficult and _text(each, "difficult").lower() in ("1", "true"):
            continue
        if not (name := _text(each, "name")):
            raise DataError(f"object {number} in {file} has no <name>")
        try:
            own = _object_boxes(each, options)
        except DataError as error:
            raise DataError(f"object {number} in {file} has {error}") from None
        boxes += own
        labels += [name] * len(own)
    size = stated_size(number_in(_text(top, "size/height")), number_in(_text(top, "size/width")))
    return image_boxes(file, boxes, labels, size)


def _object_boxes(element: "Element", options: VocOptions) -> list[list[float]]:
    if (rotated := element.find("robndbox")) is not None:
        # roLabelImg's: a centre, a size, and an angle in radians.
        x, y, width, height, radians = _numbers(rotated, _ROTATED)
        boxes = [[x - width / 2, y - height / 2, x + width / 2, y + height / 2]]
        if abs(radians) > 2 * math.pi and not options.upright:
            raise DataError(f"the <angle> {radians:g}, but a <robndbox> holds its rotation in radians")
    else:
        boxes = [_numbers(each, _CORNERS) for each in element.findall("bndbox")]
        if not boxes:
            raise DataError("no <bndbox>")
        if options.one_based:
            boxes = [[left - 1, top - 1, right, bottom] for left, top, right, bottom in boxes]
        radians = 0 if options.upright else _rotation(element)
    return around_rotated(np.array(boxes), radians).tolist() if radians and not options.upright else boxes


def _rotation(element: "Element") -> float:
    """In radians. CVAT writes degrees about the box's centre, as one of the object's attributes."""
    for each in element.iter():
        if each.tag in ANGLE_NAMES and number_in(each.text):
            raise DataError(f"the <{each.tag}> {number_in(each.text):g}, {UNKNOWN_ROTATION}")
    for each in element.iter("attribute"):
        if _text(each, "name") == "rotation":
            return math.radians(number_in(_text(each, "value")) or 0)
    return 0


def _numbers(element: "Element", tags: tuple[str, ...]) -> list[float]:
    numbers = []
    for tag in tags:
        if (value := number_in(text := _text(element, tag))) is None:
            held = f"{excerpt(text)}, not a number such as 12.5," if text else "nothing"
            raise DataError(f"{held} for <{element.tag}><{tag}>")
        numbers.append(value)
    return numbers


def _text(element: "Element", path: str) -> str:
    return element.findtext(path, "").strip()


def _images_called(stems: list[str], folder: Path, images: Namesakes, name: str = "") -> list[Path]:
    found = next(filter(None, (images.nearest(stem, folder) for stem in stems)), [])
    # In the VOC download, masks are PNG files of the same stem as the photograph.
    return (
        [image for image in found if image.name == name]
        or [image for image in found if not image.parent.name.startswith("Segmentation")]
        or found
    )


def _with_images(records: dict[Path, _Record], images: Namesakes) -> tuple[list[Path], list[ImageBoxes]]:
    """Each file's image. The file's own name counts before its <filename>, which goes stale on renaming."""
    paths, boxes = [], []
    for file, (name, each) in records.items():
        found = _images_called([file.stem, Path(name).stem, Path(file.stem).stem], file.parent, images, name)
        if len(found) > 1:
            each = each._replace(
                fault=f"{file} fits several images, {listing(found)}; pass images= to choose"
            )
        paths.append(found[0] if found else file.with_suffix(Path(name).suffix or ".jpg"))
        boxes.append(each)
    uses = Counter(paths)
    return paths, [
        each if uses[path] == 1 else each._replace(fault=f"{each.origin} is one of {uses[path]} files for it")
        for path, each in zip(paths, boxes, strict=True)
    ]


def _image_sets(
    root: Path, files: list[Path], documents: Documents
) -> tuple[dict[Path, str], list[_Unmatched]]:
    """The split of each file that `ImageSets/Main` lists, and the listed names that have no file."""
    listed: dict[Path, str] = {}
    unmatched = []
    for main, lists in _split_lists(root).items():
        base = main.parent.parent
        own = [file for file in files if file.is_relative_to(base)]
        by_name = {file.stem: file for file in own}
        by_name |= {"/".join(file.with_suffix("").parts[len(base.parts) + 1 :]): file for file in own}
        # macOS stores accents apart from their letters.
        by_name = {normalize("NFC", name): file for name, file in by_name.items()} | by_name
        for split, (listing_file, names) in _names_by_split(lists, documents).items():
            for name in names:
                if (file := by_name.get(name) or by_name.get(name.rpartition(".")[0])) is None:
                    unmatched.append(_Unmatched(name, split, listing_file))
                elif listed.setdefault(file, split) != split:
                    raise DataError(
                        f"{main} puts {excerpt(name)} in both {listed[file]} and {split}. Keep one."
                    )
    if listed and (left := [file.name for file in files if file not in listed]):
        warn(
            f"Left out because ImageSets/Main puts them in no split: {counted(len(left), 'XML file')} "
            f"({listing(left, 3)})."
        )
    return dict(sorted(listed.items())), unmatched


def _names_by_split(lists: dict[str, Path], documents: Documents) -> dict[str, tuple[Path, list[str]]]:
    """What `trainval` holds beyond the one of its two parts that has a list is the other part."""

    def names_in(file: Path) -> list[str]:
        return [name.replace("\\", "/") for name in documents.lines(file)]

    found = {split: (lists[split], names_in(lists[split])) for split in _SPLITS if split in lists}
    lacking = [split for split in ("train", "valid") if split not in found]
    if lacking and "trainval" in lists:
        placed = {name for split in ("train", "valid") if split in found for name in found[split][1]}
        found[lacking[0]] = (
            lists["trainval"],
            [name for name in names_in(lists["trainval"]) if name not in placed],
        )
    return found


def _split_lists(root: Path) -> dict[Path, dict[str, Path]]:
    """For each `ImageSets/Main` folder that has a training list, its lists by name."""
    folders: dict[Path, dict[str, Path]] = {}
    for file in get_files(root, extensions=".txt"):
        is_main = [part.lower() for part in file.parts[-3:-1]] == ["imagesets", "main"]
        # `cat_train.txt` is a list for one class, not a split.
        if is_main and file.stem.isalpha():
            folders.setdefault(file.parent, {})[split_named(file.stem) or file.stem.lower()] = file
    for lists in folders.values():
        if "default" in lists and "trainval" not in lists:
            lists.setdefault("train", lists["default"])
    return {main: lists for main, lists in folders.items() if "train" in lists or "trainval" in lists}
