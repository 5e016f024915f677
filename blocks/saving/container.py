"""The file around the content: a format version and a checksum, written in one step."""

import codecs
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


def to_document(content: Any) -> bytes:
    document = {"format": _FORMAT, "version": VERSION, "sha256": _checksum(content), "content": content}
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def write(content: Any, file: Path) -> None:
    """Replace `file`, so that a reader finds the old one or the new one, and never a part."""
    target = Path(os.path.realpath(file))
    draft = target.parent / f".{secrets.token_hex(8)}.part"
    try:
        with draft.open("xb") as stream:
            stream.write(to_document(content))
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
            if not opening.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{"):
                raise _of_another_kind(file)
            stored = opening + stream.read()
    except OSError as error:
        raise DataError(
            f"Cannot load {excerpt(file)}: {error.strerror}. Name a file that dls.save() wrote."
        ) from error
    return from_document(stored, file)


def from_document(stored: bytes, file: Path) -> Any:
    try:
        document = json.loads(stored)
        checksum = _checksum(document.get("content"))
    except (ValueError, RecursionError) as error:
        raise damaged(file, "it is cut short or garbled") from error
    version = document.get("version")
    if document.get("format") != _FORMAT or not isinstance(version, int) or version < 1:
        raise _of_another_kind(file)
    if version > VERSION:
        raise too_new(file, f"it has format version {version}, and this one reads up to {VERSION}")
    if document.get("sha256") != checksum:
        raise damaged(file, "its content does not match its checksum")
    return document.get("content")


def damaged(file: Path, sign: str) -> DataError:
    return DataError(f"{excerpt(file)} is damaged: {sign}. Copy it again, or write it anew with dls.save().")


def too_new(file: Path, sign: str) -> DataError:
    return DataError(
        f"{excerpt(file)} was saved by a newer version of blocks: {sign}. Upgrade blocks to load it."
    )


def _of_another_kind(file: Path) -> DataError:
    return DataError(
        f"{excerpt(file)} was not written by dls.save(), or its start is damaged. A model's weights are loaded "
        "by torch.load, and what learn.export() wrote by fastai's load_learner."
    )


def _checksum(content: Any) -> str:
    """The same however the JSON is laid out, so that a file survives a formatter or a database."""
    return hashlib.sha256(json.dumps(content, separators=(",", ":"), sort_keys=True).encode()).hexdigest()
