"""The floor: read and decode the same files whole, on a thread for each core, and do nothing with the pixels."""

import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import imagecodecs
import simplejpeg

from benchmarks.samples import Epoch
from benchmarks.sides.with_blocks import images
from blocks.core.types import Array, Size
from blocks.kinds.vision.imaging import decode, jpeg, png

_PNG_SIZE_AT = 16


class Files:
    """With the decoders of blocks."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch, self._calls = epoch, jpeg_calls(epoch)

    def __iter__(self) -> Iterator[None]:
        files, bs = [sample.image for sample in self._epoch.samples], self._epoch.bs
        with ThreadPoolExecutor(self._epoch.workers) as pool:
            yield from pool.map(self._decode, (files[at : at + bs] for at in range(0, len(files), bs)))

    def _decode(self, files: list[Path]) -> None:
        for file in files:
            if call := self._calls[file]:
                self._decode_jpeg(file.read_bytes(), *call)
            else:
                self._decode_png(file.read_bytes())

    def _decode_png(self, data: bytes) -> None:
        width, height, colour_type = struct.unpack_from(">IIxB", data, _PNG_SIZE_AT)
        if png.decode_usual_png(data, (height, width), 3 if colour_type else 1) is None:
            imagecodecs.spng_decode(data)

    def _decode_jpeg(self, data: bytes, stored: Size, factor: int, grey: bool) -> None:
        jpeg.decode_jpeg(data, stored, factor, grey)


class LibjpegFiles(Files):
    """With libjpeg-turbo for every JPEG, which the peers use too."""

    def _decode_jpeg(self, data: bytes, stored: Size, factor: int, grey: bool) -> None:
        height, width = jpeg.scaled_size(stored, factor)
        simplejpeg.decode_jpeg(
            data, "GRAY" if grey else "RGB", min_height=height, min_width=width, strict=False
        )


def jpeg_calls(epoch: Epoch) -> dict[Path, Any]:
    """The arguments with which blocks decodes each JPEG, seen in one pass, so that the scale is the same."""
    distinct = {sample.image: sample for sample in epoch.samples}
    calls = {}

    def record(data: bytes, stored: Size, factor: int, grey: bool, needed: object) -> Array:
        calls[hash(data)] = stored, factor, grey
        return jpeg.decode_jpeg(data, stored, factor, grey)

    with patch.object(decode, "decode_jpeg", record):
        for _ in images(replace(epoch, samples=list(distinct.values())), cache=False, drop_last=False):
            pass
    if not calls and all(file.suffix.lower() != ".png" for file in distinct):
        raise RuntimeError("blocks made no call to decode_jpeg, so its scale is unknown.")
    return {file: calls.get(hash(file.read_bytes())) for file in distinct}
