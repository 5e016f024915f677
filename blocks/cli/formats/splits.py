"""The files of a folder that hold its splits."""

import re
from collections.abc import Sequence
from pathlib import Path

from blocks.cli.arguments import WrongCall
from blocks.core.errors import listing
from blocks.sources.layout import split_named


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
