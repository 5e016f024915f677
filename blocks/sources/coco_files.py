"""Where a COCO set keeps its JSON files and its images."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from blocks.core.checks import bad_value
from blocks.core.errors import DataError, counted, excerpt, listing
from blocks.core.locales import locale_hint
from blocks.sources.files import get_files, get_image_files, require_folder, sub_folders, what_is_in
from blocks.sources.layout import Namesakes, absolute, existing, split_named, split_of

_NAMES_TRIED = 20
_OTHER_TASKS = ("captions_", "person_keypoints_", "panoptic_", "stuff_", "labels_")


def annotation_files(annotations: Any) -> tuple[Mapping[str | None, Path], list[Path]]:
    """The file of each split, and the JSON files beside them whose names tell none."""
    if isinstance(annotations, Mapping):
        return by_split("annotations", annotations), []
    path = existing("annotations", annotations)
    if not path.is_dir():
        return {None: path}, []
    found = list(get_files(path, extensions=".json"))
    found = [file for file in found if not file.name.startswith(_OTHER_TASKS)] or found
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


def by_split(name: str, paths: Mapping[Any, Any]) -> dict[str | None, Path]:
    splits = {split_named(str(key)): existing(name, path) for key, path in paths.items()}
    if None in splits or "train" not in splits or len(splits) < len(paths):
        raise bad_value(name, list(paths), 'a dict with the keys "train" and perhaps "valid" and "test"')
    return splits


def image_roots(annotations: Any, images: Any, file: Path) -> list[Path]:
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


def locate_images(names: list[str], file: Path, roots: list[Path], split: str | None) -> list[Path]:
    """The path of each image. Those that are not there are reported with the other unreadable images."""
    if not names:
        raise DataError(f'{file} lists no "images".')
    tried = names[:: -(-len(names) // _NAMES_TRIED)]

    def hits(folder: Path) -> int:
        return sum(os.path.isfile(folder / name) for name in tried)  # noqa: PTH113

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
