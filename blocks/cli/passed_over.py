"""Notes on the files that lie beside a data set, and that its plan would not load."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from blocks.api.findings import Case, Finding
from blocks.core.errors import counted, listing
from blocks.io.files import IMAGE_EXTENSIONS, get_image_files, sub_folders
from blocks.io.places import absolute, is_folder


def left_out(files: Sequence[Path], chosen: Sequence[Path]) -> dict[str, str]:
    """The fact that some of `files` were not read."""
    rest = [file.name for file in files if file not in chosen]
    return {"Not checked": f"{listing(rest)}; pass such a file by itself"} if rest else {}


def unlisted_images(listed: Iterable[Path], listing: str) -> list[Finding]:
    """The other images in the folders of those that the file called `listing` names."""
    files = set(map(absolute, listed))
    folders = filter(is_folder, sorted({file.parent for file in files}))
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
