"""The plans for folders of images, flat or by class, and of texts by class."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from blocks.cli.arguments import Given, WrongCall
from blocks.cli.formats.files import beside_classes, named_after_images
from blocks.cli.plan import DRAWN, IMAGE_SIZE, Call, Plan
from blocks.core.errors import DataError, excerpt, listing
from blocks.datablock import DataBlock
from blocks.factories.images import ImageDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.io.files import IMAGE_EXTENSIONS, get_files, get_image_files, sub_folders
from blocks.kinds.vision.image import ImageBlock
from blocks.loaders.dataloaders import DataLoaders
from blocks.sources.names import split_named
from blocks.sources.splitters.base import USUAL_NAMES

_IMAGE_WORD = re.compile(r"(jpeg)?images?|imgs?|photos|pictures|frames")
_ANNOTATIONS = r"masks|labels|annotations|annots?|anns|gts?|(ground)?truths?|segmentations?|trimaps"
_ANNOTATION_WORD = re.compile(
    rf"{_ANNOTATIONS}|mask|label|annotation|ann|seg|targets?|labeltxt|segmentation\w+"
)
# A class may be called `mask` or `label`.
_PLAIN_ANNOTATION_WORD = re.compile(_ANNOTATIONS)


def require_no_annotations(root: Path, files: Sequence[Path], images: Sequence[Path]) -> None:
    """`files` and `images` are those beneath `root`, which is about to be read by class folders."""
    held, pictured = _by_folder(root, files), _by_folder(root, images)
    beside = defaultdict(list)
    for folder in pictured:
        if not _has_word(folder, _ANNOTATION_WORD):
            beside[folder.parent].append(folder)
    for folder, own in held.items():
        if not _has_word(folder, _ANNOTATION_WORD):
            continue
        loose = [image for image in pictured.get(folder.parent, images) if image.parent == folder.parent]
        if _has_word(folder, _PLAIN_ANNOTATION_WORD) and _are_named_after(own, loose):
            raise _cannot_tell(root, folder.parent, folder, own)
        for other in beside[folder.parent]:
            if _has_word(other, _IMAGE_WORD) or (
                _has_word(folder, _PLAIN_ANNOTATION_WORD) and _are_named_after(own, pictured[other])
            ):
                raise _cannot_tell(root, other, folder, own)


def _by_folder(root: Path, files: Sequence[Path]) -> dict[Path, list[Path]]:
    """The files at any depth beneath each folder under `root`."""
    direct = defaultdict(list)
    for file in files:
        direct[file.parent].append(file)
    found: dict[Path, list[Path]] = defaultdict(list)
    for place, own in direct.items():
        for folder in (place, *place.parents)[: len(place.parts) - len(root.parts)]:
            found[folder] += own
    return found


def _has_word(folder: Path, word: re.Pattern[str]) -> bool:
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", folder.name).lower())
    return any(map(word.fullmatch, words))


def _are_named_after(files: Sequence[Path], images: Sequence[Path]) -> bool:
    """Whether most of `files` have an image's stem, perhaps before one more word."""
    stems = {image.stem for image in images}
    named = sum(each.stem in stems or re.sub(r"[-_.][A-Za-z]+$", "", each.stem) in stems for each in files)
    return 2 * named > len(files)


def _cannot_tell(root: Path, images: Path, folder: Path, files: Sequence[Path]) -> DataError:
    kinds = listing(dict.fromkeys(file.suffix.lower() or file.name for file in files), 3)
    part = f" Or check one part at a time, such as {excerpt(folder.parent)}." * (folder.parent != root)
    return DataError(
        f"The check cannot tell how the {kinds} files in {excerpt(folder)} annotate the images in "
        f"{excerpt(images)}, so it has read neither.\n"
        "For masks, name the two folders with --images and --masks. For YOLO's boxes, add a classes.txt or a "
        f"data.yaml.{part} If these folders are classes, pass --format images. For another format, write a "
        "DataBlock and call its `check`."
    )


def plan_images(path: Path, given: Given) -> Plan:
    files = get_files(require_folder(path))
    places = {file.parent for file in files if file.name.lower().endswith(IMAGE_EXTENSIONS)}
    if len(places) < 2 or all(place.parent == path and split_named(place.name) for place in places):
        block = Call(DataBlock, Call(ImageBlock, IMAGE_SIZE), get_items=get_image_files)
        return Plan(
            "images with no labels",
            Call(DataLoaders.from_dblock, block, path),
            findings=named_after_images(files),
        )
    call = Call(ImageDataLoaders.from_folder, path, size=IMAGE_SIZE)
    findings = beside_classes(path, files, IMAGE_EXTENSIONS, "image")
    return Plan("images in class folders", call, _split_folders(path), findings)


def plan_texts(path: Path, given: Given) -> Plan:
    findings = beside_classes(path, get_files(require_folder(path)), (".txt",), "text")
    call = Call(TextDataLoaders.from_folder, path, **given.keywords("tokenizer", "max_len", "encoding"))
    return Plan("texts in class folders", call, _split_folders(path), findings)


def require_folder(path: Path) -> Path:
    if not path.is_dir():
        raise WrongCall(f"{excerpt(path)} is a file. Pass the folder of the whole set.")
    return path


def _split_folders(path: Path) -> dict[str, str]:
    folders = [each.name for each in sub_folders(path)]
    found = {
        names[0]: f"the folder {excerpt(folder)}"
        for names in USUAL_NAMES.values()
        for folder in folders
        if folder.casefold() in names
    }
    if "train" not in found:
        # The splits may be further down.
        return {}
    return found | {"valid": found.get("valid", DRAWN)}
