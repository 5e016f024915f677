"""The plans for folders of images, flat or by class, and of texts by class."""

from pathlib import Path

from blocks.cli.arguments import Given, WrongCall
from blocks.cli.calls import Call
from blocks.cli.formats.leftovers import beside_classes, named_after_images
from blocks.cli.plan import DRAWN, IMAGE_SIZE, Plan
from blocks.core.errors import excerpt
from blocks.datablock import DataBlock
from blocks.factories.images import ImageDataLoaders
from blocks.factories.text import TextDataLoaders
from blocks.fields.image import ImageBlock
from blocks.loaders.dataloaders import DataLoaders
from blocks.sources.files import IMAGE_EXTENSIONS, get_files, get_image_files, sub_folders
from blocks.sources.layout import split_named
from blocks.sources.splitters.base import USUAL_NAMES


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
