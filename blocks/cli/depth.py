"""The plan for a folder of images beside a folder of depth or disparity maps."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from blocks.cli import annotations, folders
from blocks.cli.arguments import Arguments, UsageError
from blocks.cli.formats import Candidate, Format
from blocks.cli.plan import IMAGE_SIZE, Call, Plan, source
from blocks.core.errors import excerpt
from blocks.datablock import DataBlock
from blocks.dataloaders import DataLoaders
from blocks.formats.mask_folder import IMAGE_FOLDER, usual_endings
from blocks.io.files import (
    IMAGE_EXTENSIONS,
    get_files,
    get_image_files,
    require_path,
    sub_folders,
)
from blocks.io.places import absolute, is_folder
from blocks.kinds.vision.dense import DenseBlock
from blocks.kinds.vision.image import ImageBlock

_MAP_FOLDER = re.compile(r"(gt[-_]?)?(depths?|disp|disparity|disparities)([-_]?(maps?|gt))?", re.IGNORECASE)
_MAP_EXTENSIONS = (*IMAGE_EXTENSIONS, ".npy", ".pfm")


@dataclass(frozen=True, repr=False)
class _MapOfImage:
    """The getter from an image to its map. It prints as a lambda that does the same."""

    folder: Path
    levels: int
    """How many of the folders above an image are repeated above its map."""
    ending: str

    def __call__(self, file: Path) -> str:
        return "/".join([self.folder.as_posix(), *file.parts[-self.levels - 1 : -1], file.stem + self.ending])

    def __repr__(self) -> str:
        start, end = (re.sub("([{}])", r"\1\1", text) for text in (self.folder.as_posix(), self.ending))
        above = "".join(f"{{file.parts[{place}]}}/" for place in range(-self.levels - 1, -1))
        return "lambda file: f" + source(f"{start}/{above}{{file.stem}}{end}")


def _folder(path: Path, name: re.Pattern[str]) -> Path | None:
    return next((each for each in sub_folders(path) if name.fullmatch(each.name)), None)


def _has_depth(candidate: Candidate) -> bool:
    """Masks and boxes come first where a set has those too."""
    path, given = candidate.path, candidate.given
    if "depth" in given:
        return True
    if (
        "masks" in given
        or not is_folder(path)
        or not (_folder(path, IMAGE_FOLDER) and _folder(path, _MAP_FOLDER))
    ):
        return False
    return not folders.mask_folder(path) and not annotations.format_of(candidate.files, candidate.images)


def _plan_depth(path: Path, given: Arguments) -> Plan:
    image_folder = given.take("images") or _folder(folders.require_folder(path), IMAGE_FOLDER)
    map_folder = (
        require_path("depth", named) if (named := given.take("depth")) else _folder(path, _MAP_FOLDER)
    )
    if not image_folder or not map_folder or not is_folder(map_folder):
        raise UsageError("Name the folder of the images with --images, and that of their maps with --depth.")
    images, maps = get_image_files(image_folder), get_files(map_folder, _MAP_EXTENSIONS)
    if not images or not maps:
        raise UsageError(f"{excerpt(map_folder if images else image_folder)} holds no images or maps.")
    is_named_alike = not {file.stem for file in images}.isdisjoint(file.stem for file in maps)
    added = "" if is_named_alike else next(iter(usual_endings(images, maps)), "")
    [((levels, extension), _)] = Counter(
        (len(absolute(file).parts) - len(absolute(map_folder).parts) - 1, file.suffix) for file in maps
    ).most_common(1)
    block = Call(
        DataBlock,
        [Call(ImageBlock, IMAGE_SIZE), Call(DenseBlock, invalid=0)],
        get_items=get_image_files,
        get_y=_MapOfImage(map_folder, levels, added + extension),
    )
    facts = {"Map values": "0, NaN and infinity are taken for holes"}
    return Plan("images and their depth maps", Call(DataLoaders.from_dblock, block, image_folder), facts)


FORMATS = [
    Format(
        "depth",
        _plan_depth,
        _has_depth,
        {"--depth": {"metavar": "FOLDER", "help": "depth maps that are named after the images"}},
    )
]
