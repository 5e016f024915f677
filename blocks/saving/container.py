"""The file around the content: a format version and a checksum, written in one step."""

import hashlib
import json
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

from blocks.core.errors import DataError, excerpt

VERSION = 1
_FORMAT = "blocks"
# So much of a file is looked at before the rest is read, which spares reading a model's weights.
_OPENING_BYTES = 256


def write(content: Any, file: Path) -> None:
    """Replace `file`, so that a reader finds the old one or the new one, and never a part."""
    document = {"format": _FORMAT, "version": VERSION, "sha256": _checksum(content), "content": content}
    target = Path(os.path.realpath(file))
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as stream:
            stream.write(_spelt(document) + b"\n")
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(target)
    except OSError as error:
        raise DataError(
            f"Cannot save to {excerpt(file)}: {error.strerror}. Name a file in a folder that exists and that "
            "you may write to."
        ) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def read(file: Path) -> Any:
    """The content of `file`, once it is known to be whole and of a version that this release reads."""
    try:
        with file.open("rb") as stream:
            opening = stream.read(_OPENING_BYTES)
            if f'"format":"{_FORMAT}"'.encode() not in b"".join(opening.split()):
                raise DataError(
                    f"{excerpt(file)} was not written by dls.save(), or its start is damaged. A model's weights "
                    "are loaded by torch.load, and what learn.export() wrote by fastai's load_learner."
                )
            stored = opening + stream.read()
    except OSError as error:
        raise DataError(
            f"Cannot load {excerpt(file)}: {error.strerror}. Name a file that dls.save() wrote."
        ) from error
    try:
        document = json.loads(stored)
        is_newer = document["version"] > VERSION
        is_whole = is_newer or (
            document["version"] >= 1 and document["sha256"] == _checksum(document["content"])
        )
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise damaged(file, "it is cut short or garbled") from error
    if is_newer:
        raise too_new(
            file, f"it has format version {document['version']}, and this one reads up to {VERSION}"
        )
    if not is_whole:
        raise damaged(file, "its content does not match its checksum")
    return document["content"]


def damaged(file: Path, sign: str) -> DataError:
    return DataError(f"{excerpt(file)} is damaged: {sign}. Copy it again, or write it anew with dls.save().")


def too_new(file: Path, sign: str) -> DataError:
    return DataError(
        f"{excerpt(file)} was saved by a newer version of blocks: {sign}. Upgrade blocks to load it."
    )


def _spelt(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), allow_nan=False).encode()


def _checksum(content: Any) -> str:
    return hashlib.sha256(_spelt(content)).hexdigest()
