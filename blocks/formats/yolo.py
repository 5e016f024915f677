"""YOLO: one text file per image, as Ultralytics, Roboflow, CVAT and labelImg lay them out.

`read_yolo` reads the file that describes the set, lists its images, finds the label file of each, and parses that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from pathlib import Path, PureWindowsPath

import numpy as np

from blocks.core.errors import DataError, StorageError, counted, excerpt, listing, warn
from blocks.core.threads import sweep
from blocks.core.types import Array, FilePath
from blocks.formats.annotations import (
    UNKNOWN_ROTATION,
    Annotations,
    ImageBoxes,
    Wanted,
    gathered,
    image_boxes,
    repeated,
)
from blocks.formats.documents import Documents
from blocks.formats.segmentations import read_segmentation
from blocks.io.blob import READS_IN_FLIGHT
from blocks.io.files import get_files, get_image_files, what_is_in
from blocks.io.places import Place, absolute, exists, is_folder
from blocks.sources.names import Namesakes, existing, split_named, split_of

# A box may overhang its image, but a coordinate beyond this is no fraction of it.
_LARGEST_FRACTION = 1.5
_YAML = (".yaml", ".yml")
_NO_VALUE = ("", "~", "null", "Null", "NULL", "None")
_MOST_DIGITS = 6
_LEAST_IN_A_POLYGON = 6
_NOT_LABELS = ("classes", "readme", "license", "notes")
# Roboflow writes this line even for an export without test images.
_ROBOFLOW_TEST = "../test/images"


@dataclass(frozen=True)
class Config:
    file: Path
    roots: Sequence[Path]
    """The folders that its paths may start from."""
    names: Sequence[str]
    entries: dict[str, list[str]] = field(default_factory=dict)
    """For each split, its folders or lists of images as they are written."""
    pose_shape: tuple[int, int] = (0, 0)
    """In a pose set, how many points follow each box, and how many numbers each has."""
    settings: dict[str, object] = field(default_factory=dict)


def read_yolo(data_yaml: FilePath, documents: Documents, upright: bool, wanted: Wanted) -> Annotations:
    """`data_yaml` is the file that describes the set, or the folder that holds it."""
    config = read_config(existing("data_yaml", data_yaml), documents)
    _require_parts(config, wanted)
    listed = _listed_images(config, documents) if config.entries else _all_images(config.roots[0])
    images = [image for image, _ in listed]
    labels, strays = _label_files(images, config.roots[0])
    unannotated, is_ambiguous = [], False
    for split in dict.fromkeys(split for _, split in listed):
        own = [n for n, (_, its) in enumerate(listed) if its == split]
        bare = [n for n in own if labels[n] is None]
        if len(bare) < len(own):
            unannotated += bare
            # A few images of background are usual. Where most have no file, labelling may be unfinished.
            is_ambiguous |= 2 * len(bare) > len(own)
        elif split != "test":
            raise DataError(
                f"No image in {images[own[0]].parent} has a label file. For images/a.jpg it is labels/a.txt, "
                "or a.txt beside the image."
            )
    boxes = [image_boxes(config.file)] * len(images)

    def read(index: int) -> None:
        if file := labels[index]:
            boxes[index] = _read_labels(file, config, documents, upright, wanted)

    sweep(read, len(images), workers=1, most=READS_IN_FLIGHT, label="Reading annotations")
    return replace(
        gathered(images, [split for _, split in listed], boxes),
        vocab=list(dict.fromkeys(config.names)),
        normalized=True,
        strays=strays,
        unannotated=unannotated,
        ambiguous_images="no label file" * is_ambiguous,
        shared_names=repeated(config.names),
        point_names=_point_names(config) if wanted.keypoints else None,
        flip_pairs=_flip_pairs(config) if wanted.keypoints else None,
        # As Ultralytics writes them in its own results.
        image_ids=[int(image.stem) if image.stem.isdecimal() else image.stem for image in images],
        category_ids=[{name: number for number, name in enumerate(config.names)}] * len(images),
    )


def _require_parts(config: Config, wanted: Wanted) -> None:
    if wanted.keypoints and config.pose_shape[1] not in (2, 3):
        raise DataError(
            f"{config.file} does not say what its keypoints are. Give it a line such as `kpt_shape: [17, 3]`, or "
            "leave keypoints=True out."
        )
    if wanted.masks and config.pose_shape[0]:
        raise DataError(
            f"{config.file} has `kpt_shape`, and the lines of a pose set hold no masks. Leave masks=True out."
        )


def _point_names(config: Config) -> list[str] | None:
    """`kpt_names` has a list for each class."""
    given = config.settings.get("kpt_names")
    first, *others = list(given.values()) if given and isinstance(given, dict) else [given]
    is_plain = (
        isinstance(first, list)
        and len(first) == config.pose_shape[0]
        and all(each == first for each in others)
    )
    return list(map(str, first)) if is_plain and isinstance(first, list) else None


def _flip_pairs(config: Config) -> list[tuple[int, int]] | None:
    order = [
        _whole(each, "flip_idx", config.file) for each in _values(config.settings, "flip_idx", config.file)
    ]
    count = config.pose_shape[0]
    if order and (
        len(order) != count or any(twin >= count or order[twin] != n for n, twin in enumerate(order))
    ):
        raise DataError(
            f"In {config.file}, `flip_idx` must give each of the {count} keypoints the number of its twin, or its own."
        )
    return [(point, twin) for point, twin in enumerate(order) if point < twin] if order else None


def read_config(path: Path, documents: Documents) -> Config:
    file = _config_in(path, documents) if path.is_dir() else path
    folder = file.parent
    if file.suffix.lower() in _YAML:
        settings = documents.yaml(file)
    elif file.suffix.lower() == ".data":
        pairs = (line.partition("#")[0].partition("=") for line in documents.lines(file))
        settings = {key.strip(): value.strip() for key, _, value in pairs}
    else:
        return Config(
            file, [path if path.is_dir() else folder], _checked_names(_names_in(file, documents), file)
        )
    if not isinstance(settings, dict):
        raise DataError(f"{file} is not a YOLO data file: it needs the keys `train`, `val` and `names`.")
    settings = {key.lower(): value for key, value in settings.items() if value not in _NO_VALUE}
    written = _values(settings, "path", file)
    stated = [find(each, [folder, folder.parent]) for each in written]
    # Ultralytics also looks from the working directory, and in the folder that it downloads to.
    usual = [absolute(Path(start, each)) for each in written for start in (".", "datasets")]
    roots = list(
        dict.fromkeys([*filter(None, stated), folder, *filter(is_folder, usual * (not any(stated)))])
    )
    entries = {
        split: _values(settings, key, file)
        for key in settings
        if key.isalpha() and (split := split_named(key))
    }
    shape = [_whole(each, "kpt_shape", file) for each in _values(settings, "kpt_shape", file)]
    names = _checked_names(_class_names(settings, file, roots, documents), file)
    return Config(file, roots, names, entries, (shape[0], shape[-1]) if shape else (0, 0), settings)


def _config_in(folder: Path, documents: Documents) -> Path:
    """The one file that describes the set in `folder`."""
    files = list(get_files(folder, extensions=[*_YAML, ".data", ".names", ".labels", ".txt"]))
    top = [file for file in files if file.parent == folder]
    for found in (
        [file for file in top if file.name.lower() == "data.yaml"],
        [file for file in top if file.suffix.lower() in _YAML],
        [file for file in top if file.suffix.lower() == ".data"],
        [file for file in files if file.suffix.lower() in _YAML],
    ):
        if len(found) > 1:
            raise DataError(f"Several files may describe the set in {folder}: {listing(found)}. Pass one.")
        if found:
            return found[0]
    lists = [
        file for file in files if file.suffix in (".names", ".labels") or file.name.lower() == "classes.txt"
    ]
    if len({tuple(documents.text(file).split()) for file in lists}) > 1:
        raise DataError(f"The lists of classes in {folder} differ: {listing(lists)}. Make them the same.")
    if not lists:
        raise DataError(
            f"No data.yaml, obj.data or classes.txt names the classes. {what_is_in(folder)} Add one."
        )
    return lists[0]


def _class_names(
    settings: dict[str, object], file: Path, roots: list[Path], documents: Documents
) -> Sequence[object]:
    names = settings.get("names")
    key = "nc" if "nc" in settings else "classes"
    count = _whole(stated, key, file) if isinstance(stated := settings.get(key), str) else None
    if names is None:
        names = [str(number) for number in range(count or 0)]
    elif isinstance(names, str):
        if (names_file := find(names, roots)) is None:
            raise DataError(
                f"In {file}, `names` is {excerpt(names)}: neither a list like [cat, dog] nor a file."
            )
        names = _names_in(names_file, documents)
    elif isinstance(names, dict):
        numbered = {_whole(number, "names", file): name for number, name in names.items()}
        if sorted(numbered) != list(range(len(names))):
            raise DataError(
                f"In {file}, `names` must be numbered from 0 without gaps, not {listing(numbered)}."
            )
        names = [numbered[number] for number in sorted(numbered)]
    assert isinstance(names, list)
    if count not in (None, len(names)):
        raise DataError(f"{file} says `{key}: {count}` but has {len(names)} `names`. Make them agree.")
    return names


def _names_in(file: Path, documents: Documents) -> list[str]:
    # A blank line between names is kept, and refused later: passing over it might shift the classes.
    return documents.text(file).rstrip().splitlines()


def _checked_names(names: Sequence[object], file: Path) -> list[str]:
    if not names:
        raise DataError(f"{file} names no classes. A data.yaml needs a line such as `names: [cat, dog]`.")
    for number, name in enumerate(names):
        if not isinstance(name, str) or not name.strip():
            raise DataError(
                f"Class {number} of {file} is blank, or is not a plain name. Correct or remove it."
            )
    return [str(name).strip() for name in names]


def _values(settings: dict[str, object], key: str, file: Path) -> list[str]:
    value = settings.get(key, [])
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise DataError(f"In {file}, `{key}` must be one plain value or a list of them.")
    return list(map(str, values))


def _whole(text: str, key: str, file: Path) -> int:
    if not text.isdecimal() or len(text) > _MOST_DIGITS:
        raise DataError(
            f"In {file}, `{key}` holds {excerpt(text)} where a whole number below a million belongs."
        )
    return int(text)


def find(written: str, roots: Sequence[Path], least_parts: int = 1) -> Path | None:
    """What a path in a set's files stands for here.

    It counts as written wherever that exists. But exporters write `../train/images` for `train/images`,
    `data/` before every path, or the folders of another machine, so leading folders are then dropped until
    the rest exists. One that names a split is only dropped if the root itself is called so.
    """
    for candidate in _candidates(written, roots, least_parts):
        candidate = absolute(candidate)
        # What lies on this machine beside an archive is another set's.
        if (isinstance(candidate, Place) or not isinstance(roots[0], Place)) and exists(candidate):
            return candidate
    return None


def _candidates(written: str, roots: Sequence[Path], least_parts: int) -> Iterator[Path]:
    yield from (root / written.replace("\\", "/") for root in roots)
    # Both kinds of slash separate in a Windows path, and its anchor is any drive, share or leading slash.
    path = PureWindowsPath(written)
    parts = list(dropwhile("..".__eq__, path.parts[bool(path.anchor) :]))
    last = max([index for index, part in enumerate(parts) if split_named(part)], default=len(parts))
    for start in range(max(len(parts) - least_parts, 0) + 1):
        for root in roots:
            if parts and (start <= last or parts[start - 1] == root.name):
                yield root.joinpath(*parts[start:])


def _all_images(root: Path) -> list[tuple[Path, str | None]]:
    images = get_image_files(root)
    if not images:
        raise DataError(f"{root} holds no images. Pass the folder that holds the images and their labels.")
    return [(image, split_of(image.parent, root)) for image in images]


def _listed_images(config: Config, documents: Documents) -> list[tuple[Path, str | None]]:
    splits: dict[str, list[Path]] = {"train": [], "valid": [], "test": []}
    for split, entries in config.entries.items():
        for entry in entries:
            found = _images_at(entry, config, documents)
            splits[split] += found
            missing = f"{config.file} has {excerpt(entry)} for its {split} images, but there are none there"
            if not found and split == "test":
                if entry != _ROBOFLOW_TEST:
                    warn(f"{missing}, so there is no test split.")
            elif not found:
                raise DataError(
                    f"{missing} (looked under {listing(config.roots)}). Correct or remove the line."
                )
    if not any(splits.values()):
        raise DataError(f"{config.file} lists no images. It needs a line such as `train: images/train`.")
    # The format wants a `val` line, so a set without such a split repeats its training images there.
    for split in ("valid", "test"):
        train, held_out = set(splits["train"]), set(splits[split])
        if train and train <= held_out:
            splits[split] = [image for image in splits[split] if image not in train]
        elif not train.isdisjoint(held_out):
            splits["train"] = [image for image in splits["train"] if image not in held_out]
    return [(image, split) for split, images in splits.items() for image in images]


def _images_at(entry: str, config: Config, documents: Documents) -> list[Path]:
    """The images in a folder, or in a text file that has one on each line."""
    path = find(entry, config.roots)
    if path is None:
        return []
    if path.is_dir():
        return list(get_image_files(path))
    roots = list(dict.fromkeys([path.parent, *config.roots]))
    lines = documents.lines(path)
    if unnamed := [line for line in lines if "\0" in line or not Path(line).stem]:
        raise DataError(f"{path} should list one image on each line, but holds {excerpt(unnamed[0])}.")
    return [find(line, roots, least_parts=2) or path.parent / line.replace("\\", "/") for line in lines]


def _label_files(images: list[Path], root: Path) -> tuple[list[Path | None], list[str]]:
    """Each image's label file, which one without objects may lack; and the label files without an image."""
    by_folder = defaultdict(list)
    for image in images:
        by_folder[image.parent].append(image)
    folders = {folder: _usual_label_folder(folder, own) for folder, own in by_folder.items()}
    if unusual := [folder for folder, found in folders.items() if found is None]:
        # A text file beside other images is theirs.
        texts = Namesakes((each for each in get_files(root, ".txt") if each.parent not in by_folder), root)
        folders |= {folder: _namesake_folder(by_folder[folder], texts) for folder in unusual}
    files = {folder: _texts_in(folder) for folder in set(folders.values())}
    labels = []
    for image in images:
        own = files[folders[image.parent]]
        labels.append(own.get(image.stem) or own.get(image.name))
    # A list of images may leave some out, and their labels are no strays.
    pictured = {
        (found, name)
        for folder, found in folders.items()
        if found is not None and folder.is_dir()
        for image in get_image_files(folder, recurse=False)
        for name in (image.stem, image.name)
    }
    used = set(labels)
    return labels, sorted(
        f"{file} has no image"
        for folder, own in files.items()
        for stem, file in own.items()
        if (folder, stem) not in pictured and file not in used and not _is_other_text(stem)
    )


def _usual_label_folder(folder: Path, images: list[Path]) -> Path | None:
    """`labels` in place of the last `images`, as Ultralytics has it, or the images' own folder."""
    above = next((each for each in (folder, *folder.parents) if each.name == "images"), None)
    if (
        above is not None
        and (twin := above.parent.joinpath("labels", *folder.parts[len(above.parts) :])).is_dir()
    ):
        return twin
    return None if _texts_in(folder).keys().isdisjoint(image.stem for image in images) else folder


def _namesake_folder(images: list[Path], texts: Namesakes) -> Path | None:
    votes = Counter(text.parent for image in images for text in texts.nearest(image.stem, image.parent))
    best = [folder for folder, count in votes.items() if count == max(votes.values())]
    if len(best) > 1:
        raise DataError(
            f"The labels of {images[0].parent} may be in any of {listing(best)}. Call the two folders that "
            "belong together `images` and `labels`."
        )
    return best[0] if best else None


def _texts_in(folder: Path | None) -> dict[str, Path]:
    if folder is None or not folder.is_dir():
        return {}
    return {file.stem: file for file in get_files(folder, ".txt", recurse=False)}


def _is_other_text(stem: str) -> bool:
    return stem.lower().startswith(_NOT_LABELS) or (stem.isalpha() and split_named(stem) is not None)


def _read_labels(
    file: Path, config: Config, documents: Documents, upright: bool, wanted: Wanted
) -> ImageBoxes:
    """The xyxy boxes, as fractions of the image. A polygon or an oriented box gives the upright box around it."""
    try:
        lines = documents.text(file).splitlines()
    except StorageError:
        raise
    except DataError as error:
        return image_boxes(file, fault=str(error))
    boxes, labels, numbers = [], [], []
    for number, line in enumerate(lines, 1):
        if fields := line.partition("#")[0].split():
            try:
                class_id, *values = map(_number, fields)
                boxes.append(_box(values, math.prod(config.pose_shape), upright))
                numbers.append(values)
                labels.append(_name(class_id, config.names))
            except DataError as error:
                return image_boxes(file, fault=f"line {number} of {file} {error}")
    found = image_boxes(file, boxes, labels)
    if wanted.masks:
        masks = (read_segmentation(each) if len(each) >= _LEAST_IN_A_POLYGON else None for each in numbers)
        found = found._replace(masks=np.fromiter(masks, object, len(numbers)))
    return (
        found._replace(points=_points(numbers, config.pose_shape, wanted.occluded))
        if wanted.keypoints
        else found
    )


def _points(lines: list[list[float]], shape: tuple[int, int], occluded: bool) -> Array:
    numbers = np.array([each[4 : 4 + math.prod(shape)] for each in lines], np.float32).reshape(-1, *shape)
    points = numbers[..., :2]
    # With no visibility, exporters write a missing point as zeros or below them.
    is_known = (
        numbers[..., 2] > (0 if occluded else 1)
        if shape[1] == 3
        else (points >= 0).all(axis=2) & points.any(axis=2)
    )
    return np.where(np.expand_dims(is_known, 2), points, np.nan)


def _number(field: str) -> float:
    try:
        value = float(field)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        has_comma = "," in field or ";" in field
        hint = "; YOLO files separate numbers with spaces and use a decimal point" * has_comma
        raise DataError(f"holds {excerpt(field)}, which is not a number{hint}")
    return value


def _name(class_id: float, names: Sequence[str]) -> str:
    if not class_id.is_integer() or not 0 <= class_id < len(names):
        raise DataError(f"has class {class_id:g}, but the set names only classes 0 to {len(names) - 1}")
    return names[int(class_id)]


def _box(values: list[float], pose_numbers: int, upright: bool) -> list[float]:
    # One more number is an angle in some exports, and in others a track's id or a score.
    has_extra = len(values) == 5 + pose_numbers
    if has_extra and values[-1] and not upright:
        raise DataError(f"has {len(values) + 1} numbers and ends in {values[-1]:g}, {UNKNOWN_ROTATION}")
    if len(values) == 4 + pose_numbers or has_extra:
        x, y, width, height = values = values[:4]
        box = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
    elif not pose_numbers and len(values) >= _LEAST_IN_A_POLYGON and len(values) % 2 == 0:
        box = [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    else:
        rest = f" and {pose_numbers} for keypoints" if pose_numbers else ""
        raise DataError(
            f"has {counted(len(values) + 1, 'number')}, not the 5 of `class x y width height`{rest}"
        )
    if (largest := max(values, key=abs)) and abs(largest) > _LARGEST_FRACTION:
        pose = "; if that is a keypoint's visibility, give the YAML file its `kpt_shape`"
        raise DataError(
            f"holds {largest:g}, but YOLO coordinates are fractions from 0 to 1, not pixels"
            + pose * (largest == 2 and len(values) > 4)
        )
    return box
