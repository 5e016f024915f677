"""A folder of images and a folder of their masks, paired by name."""

from collections import Counter, defaultdict
from pathlib import Path

from blocks.core.errors import DataError, counted, excerpt, listing, report, warn
from blocks.core.types import FilePath
from blocks.sources.files import get_image_files, require_folder, what_is_in
from blocks.sources.layout import absolute

_IMAGES_TRIED = 20


class MaskFolder:
    """The `images` of a set, and the getter from each to its mask."""

    def __init__(self, images: FilePath, masks: FilePath, suffix: str | None) -> None:
        self.image_root = absolute(require_folder("images", images))
        self._mask_root = absolute(require_folder("masks", masks))
        if self.image_root == self._mask_root:
            raise DataError(
                "`images` and `masks` are one folder, so they cannot be told apart. List the images yourself "
                "and use from_label_func."
            )
        self.images = _pictures(self.image_root, without=self._mask_root)
        files = _pictures(self._mask_root, without=self.image_root)
        self._suffix = _usual_suffix(self.images, files) if suffix is None else suffix
        self._image_stems = Counter(image.stem for image in self.images)
        self._by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for file in files:
            self._by_stem[file.stem].append(file)
        used = {self(image) for image in self.images}
        if used.isdisjoint(files):
            fix = "Pass what the masks' names add as suffix=, or use from_label_func."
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
        image = absolute(Path(file))
        is_inside = image.is_relative_to(self.image_root)
        folder = self._mask_root / (image.parent.relative_to(self.image_root) if is_inside else "")
        stem = image.stem + self._suffix
        namesakes = self._by_stem.get(stem) or self._by_stem.get(image.name + self._suffix, [])
        # Where names repeat from folder to folder, only the mask in the matching folder will do.
        is_unique = len(namesakes) == 1 and self._image_stems[image.stem] <= 1
        found = [mask for mask in namesakes if is_unique or mask.parent == folder]
        if len(found) > 1:
            raise DataError(f"{image} has several masks: {listing(found)}. Keep one, or use from_label_func.")
        return found[0] if found else folder / f"{stem}.png"


def _pictures(root: Path, without: Path) -> list[Path]:
    is_nested = without.is_relative_to(root)
    files = [file for file in get_image_files(root) if not (is_nested and file.is_relative_to(without))]
    if not files:
        raise DataError(f"There are no images in or beneath this folder. {what_is_in(root)}")
    return files


def _usual_suffix(images: list[Path], masks: list[Path]) -> str:
    """What the masks' names add to the images', such as `_mask`."""
    stems = {mask.stem for mask in masks}
    if any(image.stem in stems or image.name in stems for image in images):
        return ""
    tried = {image.stem for image in images[:_IMAGES_TRIED]}
    endings = (stem.removeprefix(start) for start in tried for stem in stems if stem.startswith(start))
    # The mask of `10.jpg` also starts with `1`.
    counts = Counter(ending for ending in endings if not ending[0].isdigit())
    usual = sorted(ending for ending, count in counts.items() if count == max(counts.values()))
    if len(usual) > 1:
        raise DataError(f"Each image has several masks, ending in {listing(usual)}. Choose one with suffix=.")
    return usual[0] if usual else ""
