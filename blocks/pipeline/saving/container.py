"""The file around the content: a format version and a checksum, written in one step."""

import codecs
import errno
import hashlib
import json
import math
import os
import secrets
import stat
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from blocks.core.errors import DataError, excerpt

Json: TypeAlias = "bool | int | float | str | Sequence[Json] | Mapping[str, Json] | None"

VERSION = 1
_FORMAT = "blocks"
# So much of a file is looked at before the rest is read, which spares reading a model's weights.
_OPENING_BYTES = 256
_START = b'{"format":"blocks"'
_DRAFT, _SECOND_DRAFT = ".part", ".again.part"
_MOST_SECONDS_TO_SAVE = 3600
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def to_document(content: Json) -> bytes:
    document = {"format": _FORMAT, "version": VERSION, "sha256": _checksum(content), "content": content}
    return json.dumps(document, separators=(",", ":")).encode() + b"\n"


def write(content: Json, file: Path) -> None:
    """Replace `file`, so that a reader finds the old one or the new one, and never a part."""
    target, document = Path(os.path.realpath(file)), to_document(content)
    try:
        # Another process that saves into this folder, as ranks do, may take a draft for one that was left behind.
        if not _replace(target, document, _DRAFT) and not _replace(target, document, _SECOND_DRAFT):
            raise FileNotFoundError(errno.ENOENT, "its folder is being cleared")
    except OSError as error:
        raise DataError(
            f"Cannot save to {excerpt(file)}: {error.strerror}. Name a file in a folder that exists and that "
            "you may write to."
        ) from error
    _clear_drafts(target.parent)


def _replace(target: Path, document: bytes, suffix: str) -> bool:
    """False if the draft was removed before it could become `target`."""
    draft = target.parent / f".{secrets.token_hex(8)}{suffix}"
    old = target.stat() if target.is_file() else None
    # Nobody may open the draft before it has the old file's owner and mode.
    stream = os.fdopen(os.open(draft, _NEW_FILE, 0o600 if old else 0o666), "wb")
    try:
        with stream:
            stream.write(document)
            stream.flush()
            os.fsync(stream.fileno())
        if old:
            _inherit(draft, old)
        draft.replace(target)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise
    finally:
        with suppress(OSError):
            draft.unlink()
    return True


def _inherit(draft: Path, old: os.stat_result) -> None:
    # Only root may give a file away, and some file systems have no owners or modes.
    if hasattr(os, "chown"):
        for owner in (-1, old.st_uid):
            with suppress(OSError):
                os.chown(draft, owner, old.st_gid)
    with suppress(OSError):
        draft.chmod(stat.S_IMODE(old.st_mode))


def _clear_drafts(folder: Path) -> None:
    """Remove what killed saves have left. A file of another program starts differently."""
    for suffix, least_age in ((_DRAFT, -math.inf), (_SECOND_DRAFT, _MOST_SECONDS_TO_SAVE)):
        for draft in folder.glob(f".{'[0-9a-f]' * 16}{suffix}"):
            with suppress(OSError):
                with draft.open("rb") as stream:
                    is_ours = _START.startswith(stream.read(len(_START)))
                if is_ours and time.time() - draft.stat().st_mtime > least_age:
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


def _checksum(content: Json) -> str:
    """The same however the JSON is laid out, so that a file survives a formatter or a database."""
    return hashlib.sha256(json.dumps(content, separators=(",", ":"), sort_keys=True).encode()).hexdigest()
