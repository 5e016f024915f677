"""Images and their masks, in two folders or in one, paired by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.types import FilePath
from blocks.io.files import get_image_files, require_folder, what_is_in
from blocks.io.places import absolute, as_path

IMAGE_FOLDER = re.compile(r"(jpeg)?(images?|imgs?)|rgb", re.IGNORECASE)
MASK_FOLDER = re.compile(r"masks?|labels?|annotations?|segmentation(class)?|gt|trimaps", re.IGNORECASE)

_IMAGES_TRIED = 20
_LOSSY = (".jpg", ".jpeg")
_LAST_WORD = re.compile(r"[-_. ][^\W\d_][^\W_]*$")


class MaskFolder:
    """The `images` of a set, and the getter from each to its mask."""

    def __init__(self, images: FilePath, masks: FilePath, suffix: str | None) -> None:
        self.image_root = absolute(require_folder("images", images))
        self._mask_root = absolute(require_folder("masks", masks))
        if self.image_root == self._mask_root:
            self.images, files, self._suffix = _told_apart(self.image_root, suffix)
        else:
            self.images = _pictures(self.image_root, without=self._mask_root)
            files = _pictures(self._mask_root, without=self.image_root)
            self._suffix = _usual_suffix(self.images, files) if suffix is None else suffix
        self.masks = files
        self._image_stems = Counter(image.stem for image in self.images)
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._by_stem[file.stem].append(file)
        self._replaces_word = False
        used = {self(image) for image in self.images}
        if suffix and used.isdisjoint(files) and _differ_without_last_word(self.images):
            # As in `1_sat.jpg` and `1_mask.png`. Unasked, this would also pair `1_train` with `1_test`.
            self._replaces_word = True
            self._image_stems = Counter(map(self._stem, self.images))
            used = {self(image) for image in self.images}
        if used.isdisjoint(files):
            fix = "Pass what the masks' names end in as suffix=, or use from_label_func."
            if all(
                any(image.stem.startswith(file.stem) for file in files)
                for image in self.images[:_IMAGES_TRIED]
            ):
                fix = f"If the two folders are swapped, put the images first. {fix}"
            raise DataError(
                f"No mask is named after an image: the images are like {excerpt(self.images[0].name)}, the "
                f"masks like {excerpt(files[0].name)}. {fix}"
            )
        if spare := [file for file in files if file not in used and file.stem.endswith(self._suffix)]:
            headline = f"Left out for want of an image: {counted(len(spare), 'mask')}."
            warn(report(headline, spare, f"Add their images to {self.image_root}, or remove them."))

    def __call__(self, file: FilePath) -> Path:
        """The image's mask, or where that would be."""
        image = absolute(as_path(file))
        is_inside = image.is_relative_to(self.image_root)
        folder = self._mask_root / (image.parent.relative_to(self.image_root) if is_inside else "")
        stem = self._stem(image) + self._suffix
        namesakes = self._by_stem.get(stem) or self._by_stem.get(image.name + self._suffix, [])
        # Where names repeat from folder to folder, only the mask in the matching folder will do.
        is_unique = len(namesakes) == 1 and self._image_stems[self._stem(image)] <= 1
        found = [mask for mask in namesakes if is_unique or mask.parent == folder]
        found = found or [mask for mask in namesakes if _is_counterpart(mask.parent, folder)]
        if len(found) > 1:
            raise DataError(f"{image} has several masks: {listing(found)}. Keep one, or use from_label_func.")
        return found[0] if found else folder / f"{stem}.png"

    def _stem(self, image: Path) -> str:
        return _LAST_WORD.sub("", image.stem) if self._replaces_word else image.stem


def _is_counterpart(masks: Path, images: Path) -> bool:
    """Whether two folders differ only as `val/masks` and `val/images` do."""
    return len(masks.parts) == len(images.parts) and all(
        one == other or (MASK_FOLDER.fullmatch(one) and IMAGE_FOLDER.fullmatch(other))
        for one, other in zip(masks.parts, images.parts, strict=True)
    )


def _differ_without_last_word(images: Sequence[Path]) -> bool:
    return len({(image.parent, _LAST_WORD.sub("", image.stem)) for image in images}) == len(images)


def _told_apart(root: Path, suffix: str | None) -> tuple[list[Path], list[Path], str]:
    """The images and the masks that share a folder, and what the masks' names add."""
    files = _pictures(root, without=None)
    images, masks = (
        [file for file in files if any(map(name.fullmatch, file.parts[len(root.parts) : -1]))]
        for name in (IMAGE_FOLDER, MASK_FOLDER)
    )
    if images and masks and len({*images, *masks}) == len(images) + len(masks) == len(files):
        return images, masks, _usual_suffix(images, masks) if suffix is None else suffix
    endings = usual_endings(files, files)
    suffix = _only(endings) if suffix is None else suffix
    if suffix:
        masks = [file for file in files if file.stem.endswith(suffix)]
        # An image may have further companions, such as `1_depth.png`.
        owners = {(mask.parent, mask.stem.removesuffix(suffix)) for mask in masks}
        others = {(folder, stem + ending) for folder, stem in owners for ending in endings} - owners
        images = [
            each
            for each in files
            if not each.stem.endswith(suffix) and (each.parent, each.stem) not in others
        ]
    else:
        # JPEG cannot hold a mask, so of `1.jpg` and `1.png` the first is the image.
        images = [file for file in files if file.suffix.lower() in _LOSSY]
        masks = [file for file in files if file.suffix.lower() not in _LOSSY]
    if not images or not masks:
        raise DataError(
            f"The images and masks in {root} cannot be told apart by their names, which are like "
            f"{listing(file.name for file in files[:3])}. Pass the masks' own folder as masks=, or what their "
            "names add as suffix=; or list the images yourself and use from_label_func."
        )
    return images, masks, suffix


def _pictures(root: Path, without: Path | None) -> list[Path]:
    nested = without if without and without.is_relative_to(root) else None
    files = [file for file in get_image_files(root) if not (nested and file.is_relative_to(nested))]
    if not files:
        raise DataError(f"There are no images in or beneath this folder. {what_is_in(root)}")
    return files


def _usual_suffix(images: list[Path], masks: list[Path]) -> str:
    """What the masks' names add to the images', such as `_mask`."""
    stems = {mask.stem for mask in masks}
    if any(image.stem in stems or image.name in stems for image in images):
        return ""
    return _only(usual_endings(images, masks))


def usual_endings(images: Sequence[Path], masks: Sequence[Path]) -> list[str]:
    """What the names of `masks` most often add to those of the first `images`."""
    stems = {mask.stem for mask in masks}
    tried = {image.stem for image in images[:_IMAGES_TRIED]}
    endings = (stem.removeprefix(start) for start in tried for stem in stems if stem.startswith(start))
    # The mask of `10.jpg` also starts with `1`.
    counts = Counter(ending for ending in endings if ending and not ending[0].isdigit())
    most = max(counts.values(), default=0)
    # An image that lacks one of its masks must not decide between two kinds.
    return sorted(ending for ending, count in counts.items() if 2 * count > most)


def _only(endings: list[str]) -> str:
    if len(endings) > 1:
        raise DataError(
            f"Each image has several masks, ending in {listing(endings)}. Choose one with suffix=."
        )
    return endings[0] if endings else ""
