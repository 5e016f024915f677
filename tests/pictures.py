"""Image columns, built and read without a loader around them."""

import io
import os
import platform
import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import Image

from blocks.api.cells import Cells
from blocks.api.encoder import RowError
from blocks.core.options import LoaderOptions
from blocks.core.types import run_in_turn
from blocks.kinds.vision.image import ImageBlock
from blocks.kinds.vision.imaging import native
from blocks.sources.source import Lazy, Source

_must_be_built = (
    os.environ.get("CI") and platform.machine() == "x86_64" and os.environ.get("BLOCKS_NATIVE") != "0"
)
needs_loops = pytest.mark.skipif(
    not (native.LOOPS or _must_be_built), reason="the compiled loops are not built"
)


def cells_of(values, *, lazy=False, **options):
    rows = Source.of(values)
    options = LoaderOptions(**{"cache": False, "num_workers": 0, **options})
    return Cells(
        Lazy(rows, None) if lazy else values,
        rows,
        "ImageBlock",
        options,
        splits={"train": np.arange(len(rows))},
    )


def column_of(values, block=None, **options):
    cells = cells_of(values, **options)
    return (block or ImageBlock()).make_encoder(cells).encode(cells)


def read(column, row=0, size=None):
    """One row's pixels, by default at their own size. A row's error comes out as itself."""
    try:
        frames = column.open(np.array([row]), run_in_turn)
        return frames.read(0, size or tuple(frames.sizes[0]))
    except RowError as error:
        assert error.row == row
        raise error.__cause__ from None


def load(value, size=None, **arguments):
    return read(column_of([value], ImageBlock(**arguments)), size=size)


def encoded(image, format, **options):
    file = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(file, format, **options)
    return file.getvalue()


def scene(height=48, width=64, seed=0):
    """A smooth colour picture with no symmetry."""
    coarse = np.random.default_rng(seed).integers(0, 256, (4, 5, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def psnr(pixels, expected):
    error = np.mean((np.asarray(pixels, float) - np.asarray(expected, float)) ** 2)
    return 10 * np.log10(255**2 / max(error, 1e-10))


def tiff(pixels, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, pixels, **options)
    return file.getvalue()


def oriented(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


def claiming(width, height):
    file = bytearray(encoded(scene(), "PNG"))
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


def packed_tiff(values, bits, photometric=1):
    """A grey TIFF of any depth, put together from the specification. With `photometric=0`, white is zero."""
    rows = ([value >> bit & 1 for value in row for bit in reversed(range(bits))] for row in values.tolist())
    pixels = b"".join(np.packbits(row).tobytes() for row in rows)
    height, width = values.shape
    tags = {
        256: width,
        257: height,
        258: bits,
        259: 1,
        262: photometric,
        273: 122,
        277: 1,
        278: height,
        279: len(pixels),
    }
    entries = b"".join(struct.pack(">HHIH2x", tag, 3, 1, value) for tag, value in tags.items())
    return b"MM\0*" + struct.pack(">IH", 8, len(tags)) + entries + bytes(4) + pixels
