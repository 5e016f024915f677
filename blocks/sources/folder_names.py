"""Names of folders that say that the folder is no class."""

import re

_UNLABELLED = re.compile(r"unsup(ervised)?|un_?label+ed(_?(data|images))?|no_?labels?|unannotated|unsorted")
_IMAGES = re.compile(r"images|imgs|jpegimages")
_ANNOTATIONS = re.compile(r"masks|labels|annotations|ground_?truth|gt")


def holds_unlabelled(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(name.casefold().strip("_")))


def is_image_store(name: str) -> bool:
    """Whether a folder is named for what it holds, as `images` is beside `masks` or inside a class folder."""
    return bool(_IMAGES.fullmatch(name.casefold()))


def holds_annotations(name: str) -> bool:
    return bool(_ANNOTATIONS.fullmatch(name.casefold()))
