"""The files that hold a map of numbers and are no image to Pillow: NumPy's .npy, PFM, and Middlebury's .flo."""

import io
import re
import struct

import numpy as np

from blocks.core.types import Array

_NPY, _FLO = b"\x93NUMPY", b"PIEH"
_PFM = re.compile(rb"P([Ff])\s+(?:#.*\s+)*(\d+)\s+(\d+)\s+([-+]?[\d.]+(?:[eE][-+]?\d+)?)\r?\s")
_SIGNATURE = re.compile(b"|".join([_NPY, _FLO, rb"P[Ff]\s"]))
SIGNATURE_BYTES = len(_NPY)
# Middlebury's mark for a pixel whose flow is not known.
_UNKNOWN_FLOW = 1e9


def is_map(start: bytes) -> bool:
    return bool(_SIGNATURE.match(start))


def read_map(data: bytes) -> Array:
    """The stored numbers, with the top row first. Raises `ValueError` for a damaged file."""
    if data.startswith(_NPY):
        return _npy(data)
    if data.startswith(_FLO):
        width, height = struct.unpack("<2I", data[4:12].ljust(8, b"\0"))
        flow = _floats(data[12:], "<", (height, width, 2))
        return np.where(abs(flow) > _UNKNOWN_FLOW, np.float32("nan"), flow)
    if not (header := _PFM.match(data)):
        raise ValueError("its PFM header cannot be read")
    shape = int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1
    # The scale's sign is the byte order. Its size is a unit, which the usual sets leave at 1.
    return _floats(data[header.end() :], "<" if float(header[4]) < 0 else ">", shape)[::-1]


def _npy(data: bytes) -> Array:
    """Unlike `numpy.load`, this takes no memory on the header's word."""
    file, npy = io.BytesIO(data), np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    numbers = np.frombuffer(data, dtype, int(np.prod(shape)), file.tell())
    return numbers.reshape(shape, order="F" if is_fortran else "C")


def _floats(data: bytes, order: str, shape: tuple[int, int, int]) -> Array:
    count = shape[0] * shape[1] * shape[2]
    if len(data) // 4 != count:
        raise ValueError(f"it holds {len(data) // 4} numbers, where its header says {count}")
    return np.frombuffer(data, f"{order}f4", count).reshape(shape)
