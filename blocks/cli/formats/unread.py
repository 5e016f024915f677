"""Keeps a folder of annotations that no reader knows from passing as a class, or as nothing."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from blocks.core.errors import DataError, excerpt, listing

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
