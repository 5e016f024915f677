"""The plan for images with their masks, in a folder beside them or among them."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from blocks.cli.arguments import Given, WrongCall
from blocks.cli.formats.folders import require_folder
from blocks.cli.plan import IMAGE_SIZE, Call, Plan
from blocks.core.errors import DataError, excerpt, listing
from blocks.factories.segmentation import SegmentationDataLoaders
from blocks.formats.mask_folder import MaskFolder, usual_endings
from blocks.io.files import get_files, get_image_files, sub_folders
from blocks.kinds.vision.imaging.decode import decode_stored
from blocks.kinds.vision.mask_ids import packed

_IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"masks?|labels?|annotations?|segmentation(class)?|gt|trimaps", re.IGNORECASE)
_MASK_ENDING = re.compile(r"[-_. ]?(masks?|labels?|seg(mentation)?|gt)", re.IGNORECASE)
_CODE_FILES = ("codes.txt", "classes.txt", "class_names.txt", "labelmap.txt")
_MASKS_SURVEYED = 50
_MOST_COLOURS = 64
_WHITE = 255
_LEAST_GREY_STEP = 10


def mask_folder(path: Path) -> Path | None:
    """A class may be called `mask`, but then the others are not called `images`."""
    return _named(path, _IMAGE_FOLDER) and _named(path, _MASK_FOLDER)


def mask_ending(images: Sequence[Path]) -> str | None:
    """What marks the masks among a folder's images, such as `_mask`, if a fair share of them has it."""
    ending = next(filter(_MASK_ENDING.fullmatch, usual_endings(images, images)), None)
    if ending is None:
        return None
    stems = {(file.parent, file.stem) for file in images}
    paired = sum((folder, stem + ending) in stems for folder, stem in stems)
    return ending if 5 * paired >= len(images) else None


def plan(path: Path, given: Given) -> Plan:
    require_folder(path)
    images = given.take("images") or _named(path, _IMAGE_FOLDER) or path
    masks = given.take("masks") or _named(path, _MASK_FOLDER) or images
    files, suffix = list(get_image_files(masks)), given.take("suffix")
    if masks == images:
        if not (suffix := suffix or mask_ending(files)) and "masks" not in given:
            raise WrongCall(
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


def _meaning_of_values(masks: Sequence[Path], codes: Path | None) -> tuple[dict[str, Any], dict[str, str]]:
    """The keywords that masks with a value of 255, or with colours, need; and the fact that says so."""
    colours = _colours(masks[:: max(len(masks) // _MASKS_SURVEYED, 1)])
    if any(len(set(each)) > 1 for each in colours):
        # The order of the colours need not be that of the names, and a rare colour may be in any mask.
        if codes or len(colours) > _MOST_COLOURS or len(colours := _colours(masks)) > _MOST_COLOURS:
            return {}, {}
        mapping: dict[Any, int] = {each: number for number, each in enumerate(sorted(colours))}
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
