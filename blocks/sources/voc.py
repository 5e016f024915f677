"""Pascal VOC: one XML file per image, as the VOC download, labelImg, Roboflow and CVAT lay them out."""

from collections import Counter
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from blocks.core.errors import DataError, counted, excerpt, listing, warn
from blocks.core.sweep import sweep
from blocks.core.types import FilePath
from blocks.sources.annotations import Annotations, ImageBoxes, gathered, image_boxes, stated_size
from blocks.sources.documents import Documents
from blocks.sources.files import get_files, get_image_files, what_is_in
from blocks.sources.layout import Namesakes, existing, split_named, split_of

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


class _Record(NamedTuple):
    image_name: str
    boxes: ImageBoxes


def read_voc(
    path: FilePath,
    images: FilePath | None,
    documents: Documents,
    difficult: bool,
    one_based: bool,
) -> Annotations:
    """Every annotation file under `path`, each with the image of its name under `images` or `path`."""
    root = existing("path", path)
    image_root = root if images is None else existing("images", images)
    files = list(get_files(root, extensions=".xml"))
    listed, strays = _image_sets(root, files, documents)
    records = _read_all(list(listed or files), documents, difficult, one_based)
    if not records:
        raise DataError(
            f"{root} holds no Pascal VOC files: XML files whose top element is <annotation>. "
            f"{what_is_in(root)} Pass the folder that holds them and their images."
        )
    pictures = list(get_image_files(image_root))
    if not pictures:
        raise DataError(f"{image_root} holds no images. Pass the folder that holds them as images=.")
    paths, boxes = _with_images(records, Namesakes(pictures, root))
    stems = {file.stem for file in (*files, *paths)}
    folders = {file.parent for file in paths}
    if bare := [each.name for each in pictures if each.parent in folders and each.stem not in stems]:
        warn(
            f"Left out for want of an XML file: {counted(len(bare), 'image')} ({listing(bare, 3)}). "
            "To use an image that shows no object, give it an XML file without any <object>."
        )
    splits = [
        listed.get(file) or split_of(file.parent, root) or split_of(image.parent, image_root)
        for file, image in zip(records, paths, strict=True)
    ]
    return gathered(paths, splits, boxes, strays=strays)


def _read_all(
    files: list[Path], documents: Documents, difficult: bool, one_based: bool
) -> dict[Path, _Record]:
    records = {}

    def read(index: int) -> None:
        file = files[index]
        try:
            top = documents.xml(file)
            if top.tag == "annotation":
                name = PureWindowsPath(_text(top, "filename")).name
                records[file] = _Record(name, _boxes(top, file, difficult, one_based))
        except DataError as error:
            records[file] = _Record("", image_boxes(file, fault=str(error)))

    sweep(read, len(files), workers=0, label="Reading annotations")
    return records


def _boxes(top: "Element", file: Path, difficult: bool, one_based: bool) -> ImageBoxes:
    boxes, labels = [], []
    # Only direct children count: a <part> of an object has a name and a box too.
    for number, each in enumerate(top.findall("object"), 1):
        if not difficult and _text(each, "difficult").lower() in ("1", "true"):
            continue
        if not (name := _text(each, "name")):
            raise DataError(f"object {number} in {file} has no <name>")
        box = []
        for corner in _CORNERS:
            text = _text(each, f"bndbox/{corner}")
            if (value := _number(text)) is None:
                held = f"{excerpt(text)}, not a number such as 12.5," if text else "nothing"
                raise DataError(f"object {number} in {file} has {held} for <bndbox><{corner}>")
            box.append(value - (one_based and corner.endswith("min")))
        boxes.append(box)
        labels.append(name)
    size = stated_size(_number(_text(top, "size/height")), _number(_text(top, "size/width")))
    return image_boxes(file, boxes, labels, size)


def _text(element: "Element", path: str) -> str:
    return element.findtext(path, "").strip()


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _with_images(records: dict[Path, _Record], images: Namesakes) -> tuple[list[Path], list[ImageBoxes]]:
    """Each file's image. The file's own name counts before its <filename>, which goes stale on renaming."""
    paths, boxes = [], []
    for file, (name, each) in records.items():
        stems = (file.stem, Path(name).stem, Path(file.stem).stem)
        found = next(filter(None, (images.nearest(stem, file.parent) for stem in stems)), [])
        # In the VOC download, masks are PNG files of the same stem as the photograph.
        found = (
            [image for image in found if image.name == name]
            or [image for image in found if not image.parent.name.startswith("Segmentation")]
            or found
        )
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


def _image_sets(root: Path, files: list[Path], documents: Documents) -> tuple[dict[Path, str], list[str]]:
    """The split of each file that `ImageSets/Main` lists, and the listed names that have no file."""
    listed: dict[Path, str] = {}
    strays = []
    for main, lists in _split_lists(root).items():
        base = main.parent.parent
        own = [file for file in files if file.is_relative_to(base)]
        by_name = {file.stem: file for file in own}
        by_name |= {"/".join(file.with_suffix("").parts[len(base.parts) + 1 :]): file for file in own}
        for split, listing_file in lists.items():
            for name in documents.lines(listing_file):
                name = name.replace("\\", "/")
                if (file := by_name.get(name) or by_name.get(name.rpartition(".")[0])) is None:
                    strays.append(f"{listing_file} lists {excerpt(name)}, which has no XML file")
                elif listed.setdefault(file, split) != split:
                    raise DataError(
                        f"{main} puts {excerpt(name)} in both {listed[file]} and {split}. Keep one."
                    )
    if listed and (left := [file.name for file in files if file not in listed]):
        warn(
            f"Left out because ImageSets/Main puts them in no split: {counted(len(left), 'XML file')} "
            f"({listing(left, 3)})."
        )
    return dict(sorted(listed.items())), strays


def _split_lists(root: Path) -> dict[Path, dict[str, Path]]:
    """For each `ImageSets/Main` folder that has a training list, the list of each split."""
    folders: dict[Path, dict[str, Path]] = {}
    for file in get_files(root, extensions=".txt"):
        is_main = [part.lower() for part in file.parts[-3:-1]] == ["imagesets", "main"]
        # `cat_train.txt` is a list for one class, not a split.
        if is_main and file.stem.isalpha():
            folders.setdefault(file.parent, {})[split_named(file.stem) or file.stem.lower()] = file
    for lists in folders.values():
        if "train" not in lists and (whole := lists.get("trainval") or lists.get("default")):
            lists["train"] = whole
            if "trainval" in lists:
                lists.pop("valid", None)
    return {
        main: {split: lists[split] for split in ("train", "valid", "test") if split in lists}
        for main, lists in folders.items()
        if "train" in lists
    }
