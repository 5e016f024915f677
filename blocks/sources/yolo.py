"""YOLO: one text file per image, as Ultralytics, Roboflow, CVAT and labelImg lay them out."""

from collections import Counter, defaultdict
from pathlib import Path

from blocks.core.errors import DataError, excerpt, listing, warn
from blocks.core.sweep import sweep
from blocks.core.types import FilePath
from blocks.sources.annotations import Annotations, ImageBoxes, gathered, image_boxes, repeated
from blocks.sources.documents import Documents
from blocks.sources.files import get_files, get_image_files
from blocks.sources.layout import Namesakes, existing, split_named, split_of
from blocks.sources.yolo_config import Config, find, read_config
from blocks.sources.yolo_labels import parse_labels

_NOT_LABELS = ("classes", "readme", "license", "notes")
# Roboflow writes this line even for an export without test images.
_ROBOFLOW_TEST = "../test/images"


def read_yolo(data_yaml: FilePath, documents: Documents, upright: bool) -> Annotations:
    """`data_yaml` is the file that describes the set, or the folder that holds it."""
    config = read_config(existing("data_yaml", data_yaml), documents)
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
    boxes: list[ImageBoxes] = []

    def read(index: int) -> None:
        file = labels[index]
        boxes.append(_read(file, config, documents, upright) if file else image_boxes(config.file))

    sweep(read, len(images), workers=0, label="Reading annotations")
    vocab = list(dict.fromkeys(config.names))
    return gathered(
        images,
        [split for _, split in listed],
        boxes,
        vocab=vocab,
        normalized=True,
        strays=strays,
        unannotated=unannotated,
        ambiguous_images="no label file" * is_ambiguous,
        shared_names=repeated(config.names),
    )


def _read(file: Path, config: Config, documents: Documents, upright: bool) -> ImageBoxes:
    try:
        return image_boxes(
            file, *parse_labels(documents.text(file), str(file), config.names, config.pose_numbers, upright)
        )
    except DataError as error:
        return image_boxes(file, fault=str(error))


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
    parts = folder.parts
    for index in [index for index, part in enumerate(parts) if part == "images"][-1:]:
        if (twin := Path(*parts[:index], "labels", *parts[index + 1 :])).is_dir():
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
