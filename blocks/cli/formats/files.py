"""Findings on the files beside a data set's own, which loading would pass over."""

import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from blocks.api.findings import Case, Finding
from blocks.cli.arguments import WrongCall
from blocks.core.errors import counted, listing
from blocks.io.files import IMAGE_EXTENSIONS, get_image_files, sub_folders
from blocks.sources.names import absolute, split_named


def files_by_split(files: Sequence[Path]) -> dict[str, Path]:
    """One file is the training set, whatever its name. Among several, the names have to tell."""
    if len(files) == 1:
        return {"train": files[0]}
    named = [
        (split_named(re.sub("(?<![a-z])dev(?![a-z])", "valid", file.name.lower())), file) for file in files
    ]
    splits = [split for split, _ in named if split]
    if "train" not in splits or len(set(splits)) < len(splits):
        names = listing(file.name for file in files) or "none of that kind"
        raise WrongCall(f"Pass the file to check. The folder has {names}, and not one for each split.")
    return {split: file for split in ("train", "valid", "test") for own, file in named if own == split}


def left_out(files: Sequence[Path], chosen: Sequence[Path]) -> dict[str, str]:
    """The fact that some of `files` were not read."""
    rest = [file.name for file in files if file not in chosen]
    return {"Not checked": f"{listing(rest)}; pass such a file by itself"} if rest else {}


def unlisted_images(listed: Iterable[Path], listing: str) -> list[Finding]:
    """The other images in the folders of those that the file called `listing` names."""
    files = set(map(absolute, listed))
    folders = filter(os.path.isdir, sorted({file.parent for file in files}))
    spare = [file for each in folders for file in get_image_files(each, recurse=False) if file not in files]
    headline = f"Passed over: {counted(len(spare), 'image')} that {listing} does not list."
    return _note(headline, spare, "They are not loaded or checked. List them, if they belong to the set.")


def named_after_images(files: Collection[Path]) -> list[Finding]:
    """The files of another type that share an image's name, in a set that is read without labels."""
    stems = {file.stem for file in files if file.name.lower().endswith(IMAGE_EXTENSIONS)}
    unread = [
        file for file in files if file.stem in stems and not file.name.lower().endswith(IMAGE_EXTENSIONS)
    ]
    headline = f"Passed over: {counted(len(unread), 'file')} named after an image, in no format that the check knows."
    return _note(headline, unread, "They are not checked. If they are YOLO's boxes, add a classes.txt.")


def beside_classes(
    root: Path, files: Collection[Path], extensions: tuple[str, ...], noun: str
) -> list[Finding]:
    """Files of another type in the class folders, and folders among those that have no `noun`.

    `files` are all files beneath `root`.
    """
    own = [file for file in files if file.name.lower().endswith(extensions)]
    places = {file.parent for file in own} - {root}
    odd = [file for file in files if not file.name.lower().endswith(extensions) and file.parent in places]
    # A file that is named after one of the set's, such as a caption, is no stray.
    stems = {file.with_suffix("") for file in own} if odd else set()
    odd = [file for file in odd if file.with_suffix("") not in stems]
    filled = {above for place in places for above in (place, *place.parents)}
    siblings = (each for parent in sorted({place.parent for place in places}) for each in sub_folders(parent))
    empty = [each for each in siblings if each not in filled]
    return [
        *_note(
            f"Passed over: {counted(len(odd), 'file')} in class folders, with an extension that no {noun} has.",
            odd,
            "If one belongs to the set, give it the extension of its format, or convert it.",
        ),
        *_note(
            f"Passed over: {counted(len(empty), 'folder')} with no {noun}, beside the class folders.",
            empty,
            "Such a folder gives no class. If it should, its files are missing.",
        ),
    ]


def _note(headline: str, paths: Collection[Path], fix: str) -> list[Finding]:
    return [Finding("note", headline, [Case(str(path)) for path in paths], fix)] if paths else []
