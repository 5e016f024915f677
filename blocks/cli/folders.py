"""The plans for folders: of images, flat or by class; of texts by class; and of images with their masks."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from blocks.cli.arguments import Arguments, UsageError
from blocks.cli.passed_over import beside_classes, named_after_images
from blocks.cli.plan import DRAWN, IMAGE_SIZE, Call, Plan
from blocks.core.errors import DataError, excerpt, listing
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.factories.images import ImageDataLoaders
from blocks.factories.segmentation import SegmentationDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.formats.mask_folder import IMAGE_FOLDER, MASK_FOLDER, MaskFolder, usual_endings
from blocks.io.files import IMAGE_EXTENSIONS, get_files, get_image_files, sub_folders
from blocks.kinds.vision.image import ImageBlock
from blocks.kinds.vision.imaging.decode import decode_stored
from blocks.kinds.vision.mask_ids import packed
from blocks.sources.names import split_named
from blocks.sources.splitters.base import USUAL_NAMES

_IMAGE_WORD = re.compile(r"(jpeg)?images?|imgs?|photos|pictures|frames|rgb")
_ANNOTATIONS = r"masks|labels|annotations|annots?|anns|gts?|(ground)?truths?|segmentations?|trimaps"
_ANNOTATION_WORD = re.compile(
    rf"{_ANNOTATIONS}|mask|label|annotation|ann|seg|targets?|labeltxt|segmentation\w+|depths?|disparity|flow"
)
# A class may be called `mask` or `label`.
_PLAIN_ANNOTATION_WORD = re.compile(_ANNOTATIONS)

_MASK_ENDING = re.compile(r"[-_. ]?(masks?|labels?|seg(mentation)?|gt)", re.IGNORECASE)
_CODE_FILES = ("codes.txt", "classes.txt", "class_names.txt", "labelmap.txt")
_MASKS_SURVEYED = 50
_MOST_COLOURS = 64
_WHITE = 255
_LEAST_GREY_STEP = 10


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
        "For masks, name the two folders with --images and --masks, and for depth with --images and --depth. For "
        f"YOLO's boxes, add a classes.txt or a data.yaml.{part} If these folders are classes, pass --format images. "
        "For another format, write a DataBlock and call its `check`."
    )


def plan_images(path: Path, given: Arguments) -> Plan:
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
    return Plan("images in class folders", call, split_folders(path), findings)


def plan_texts(path: Path, given: Arguments) -> Plan:
    findings = beside_classes(path, get_files(require_folder(path)), (".txt",), "text")
    call = Call(TextDataLoaders.from_folder, path, **given.keywords("tokenizer", "max_len", "encoding"))
    return Plan("texts in class folders", call, split_folders(path), findings)


def require_folder(path: Path) -> Path:
    if not path.is_dir():
        raise UsageError(f"{excerpt(path)} is a file. Pass the folder of the whole set.")
    return path


def split_folders(path: Path) -> dict[str, str]:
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


def mask_folder(path: Path) -> Path | None:
    """A class may be called `mask`, but then the others are not called `images`."""
    return _named(path, IMAGE_FOLDER) and _named(path, MASK_FOLDER)


def mask_ending(images: Sequence[Path]) -> str | None:
    """What marks the masks among a folder's images, such as `_mask`, if a fair share of them has it."""
    ending = next(filter(_MASK_ENDING.fullmatch, usual_endings(images, images)), None)
    if ending is None:
        return None
    stems = {(file.parent, file.stem) for file in images}
    paired = sum((folder, stem + ending) in stems for folder, stem in stems)
    return ending if 5 * paired >= len(images) else None


def plan_masks(path: Path, given: Arguments) -> Plan:
    require_folder(path)
    images = given.take("images") or _named(path, IMAGE_FOLDER) or path
    masks = given.take("masks") or _named(path, MASK_FOLDER) or images
    files, suffix = list(get_image_files(masks)), given.take("suffix")
    if masks == images:
        if not (suffix := suffix or mask_ending(files)) and "masks" not in given:
            raise UsageError(
                f"No folder in {excerpt(path)} is called masks. Name theirs with --masks, or what their "
                "names add with --suffix."
            )
        files = MaskFolder(images, masks, suffix).masks
    lists = (file for file in get_files(path, ".txt", recurse=False) if file.name.lower() in _CODE_FILES)
    keywords = {"codes": codes} if (codes := given.take("codes") or next(lists, None)) else {}
    guessed, facts = ({}, {}) if "ignore_index" in given else _meaning_of_values(files, codes)
    keywords |= guessed | given.keywords("ignore_index") | ({"suffix": suffix} if suffix else {})
    call = Call(SegmentationDataLoaders.from_folder, images, masks, size=IMAGE_SIZE, **keywords)
    return Plan("images and their masks", call, facts)


def _named(path: Path, name: re.Pattern[str]) -> Path | None:
    return next(
        (each for each in sub_folders(path) if name.fullmatch(each.name) and get_image_files(each)), None
    )


def _meaning_of_values(masks: Sequence[Path], codes: Path | None) -> tuple[dict[str, object], dict[str, str]]:
    """The keywords that masks with a value of 255, or with colours, need; and the fact that says so."""
    colours = _colours(masks[:: max(len(masks) // _MASKS_SURVEYED, 1)])
    if any(len(set(each)) > 1 for each in colours):
        # The order of the colours need not be that of the names, and a rare colour may be in any mask.
        if codes or len(colours) > _MOST_COLOURS or len(colours := _colours(masks)) > _MOST_COLOURS:
            return {}, {}
        mapping: dict[object, int] = {each: number for number, each in enumerate(sorted(colours))}
        return {"mapping": mapping}, {"Mask colours": f"each of {len(colours)} is taken as a class"}
    values = sorted(each[0] for each in colours)
    if values == [0, _WHITE]:
        return {"mapping": {0: 0, _WHITE: 1}}, {"Mask values": "0 and 255, taken as two classes"}
    # Greys that are spread out to be seen are no ids, and their white is a class like the others.
    if values[-1:] == [_WHITE] and _are_spread(values) and not codes:
        values = sorted(each[0] for each in _colours(masks))
        if _are_spread(values):
            mapping = {each: number for number, each in enumerate(values)}
            return {"mapping": mapping}, {"Mask values": f"{listing(values)}, each taken as a class"}
    # Noise from JPEG comes close to 255, and class ids do not.
    if len(values) > 1 and values[-1] == _WHITE and values[-2] < _WHITE - _MOST_COLOURS:
        return {"ignore_index": _WHITE}, {
            "Mask values": f"{listing(values[:-1])}; 255 is taken to mean ignore"
        }
    return {}, {}


def _are_spread(values: Sequence[int]) -> bool:
    return len(values) > 2 and values[-2] >= _MOST_COLOURS and int(np.diff(values).min()) >= _LEAST_GREY_STEP


def _colours(masks: Sequence[Path]) -> set[tuple[int, ...]]:
    """A stored value counts as a grey."""
    found: set[tuple[int, ...]] = set()
    for file in masks:
        # The check itself reports a mask that cannot be read.
        with suppress(DataError):
            pixels = decode_stored(file)
            if pixels.shape[2] < 3 or pixels.dtype != np.uint8:
                found.update((value,) * 3 for value in np.unique(pixels[..., 0]).tolist())
            else:
                numbers = np.unique(packed(*pixels[..., :3].astype(np.int32).transpose(2, 0, 1)))
                found.update(tuple(number.to_bytes(3)) for number in numbers[: _MOST_COLOURS + 1].tolist())
    return found
