"""The cache's disk format, version 1: one file per picture. docs/cache.md describes it byte by byte."""

import mmap
import os
import struct
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from blocks.core.types import Array

VERSION_FOLDER = "v1"
_MAGIC = b"BLOCKS01"
_HEADER = struct.Struct("<8sQ4s3I")
_CHECKED_FROM = 16
_DTYPES: dict[bytes, np.dtype[Any]] = {b"|u1\0": np.dtype("u1"), b"<f4\0": np.dtype("<f4")}


def entry_file(folder: str, key: str) -> str:
    digest = xxh3_128_hexdigest(key.encode(errors="surrogatepass"))
    return f"{folder}/{digest[:2]}/{digest[2:]}.pixels"


def read_entry(file: str, stamp: str) -> Array | None:
    """An entry's pixels, or `None` if it is missing, damaged, or was made under another `stamp`."""
    try:
        with (
            open(file, "rb", buffering=0) as opened,  # noqa: PTH123 - a Path costs more than the call does
            mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as mapped,
        ):
            magic, checksum, dtype, *shape = _HEADER.unpack_from(mapped)
            # A copy, so that no map or descriptor lives as long as a batch does.
            checked = np.frombuffer(mapped, np.uint8, offset=_CHECKED_FROM).copy()
    except (OSError, ValueError, struct.error):
        return None
    if magic != _MAGIC or checksum != _checksum(checked.data, stamp):
        return None
    return checked[_HEADER.size - _CHECKED_FROM :].view(_DTYPES[dtype]).reshape(shape)


def write_entry(file: str, stamp: str, pixels: Array, *, make_folders: bool) -> None:
    """Write under a name of its own and then rename, so that no reader sees half. Raises `OSError`."""
    fields = _HEADER.pack(_MAGIC, 0, pixels.dtype.str.encode(), *pixels.shape)[_CHECKED_FROM:]
    checked = b"".join([fields, pixels.data])
    partial = Path(f"{file}.{uuid.uuid4().hex}.partial")
    partial.parent.mkdir(parents=make_folders, exist_ok=True)
    try:
        with partial.open("xb") as opened:
            opened.write(_MAGIC + _checksum(checked, stamp).to_bytes(8, "little"))
            opened.write(checked)
        # Windows refuses to replace a file that another process is reading, which has the entry already.
        with suppress(*([PermissionError] if os.name == "nt" else [])):
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def _checksum(checked: bytes | memoryview, stamp: str) -> int:
    return xxh3_64_intdigest(checked, seed=xxh3_64_intdigest(stamp.encode()))
