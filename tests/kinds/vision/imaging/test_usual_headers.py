"""The short cut for ordinary headers gives what the general readers give, or nothing."""

import io
import random
import struct
import warnings
import zlib

import pytest
from PIL import Image, PngImagePlugin

from blocks import DataError
from blocks.io.blob import FileBlob, MemoryBlob
from blocks.kinds.vision.imaging import header
from blocks.kinds.vision.imaging.header import read_header
from blocks.kinds.vision.imaging.usual_headers import FIRST_BYTES

XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="8"/></x:xmpmeta>'


def saved(mode, format, **options):
    file = io.BytesIO()
    Image.linear_gradient("L").resize((13, 7)).convert(mode).save(file, format, **options)
    return file.getvalue()


def exif(orientation, order="<"):
    tags = Image.Exif()
    tags.endian = order
    tags[0x010F] = "A camera's maker"
    if orientation:
        tags[0x0112] = orientation
    return tags.tobytes()


def text(key, value):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text(key, value)
    return chunks


USUAL = [
    (saved("RGB", "JPEG"), 3, 1),
    (saved("L", "JPEG", progressive=True), 1, 1),
    (saved("CMYK", "JPEG"), 3, 1),
    (saved("RGB", "JPEG", exif=exif(6)), 3, 6),
    (saved("RGB", "JPEG", exif=exif(3, ">"), xmp=XMP), 3, 3),
    (saved("RGB", "JPEG", exif=exif(None), xmp=XMP), 3, 8),
    (saved("RGB", "JPEG", exif=exif(5) + bytes(2 * FIRST_BYTES), icc_profile=bytes(70_000)), 3, 5),
    (saved("RGB", "PNG"), 3, 1),
    (saved("L", "PNG", dpi=(72, 72), pnginfo=text("Software", "paint")), 1, 1),
    (saved("LA", "PNG"), 2, 1),
    (saved("RGBA", "PNG"), 4, 1),
    (saved("P", "PNG"), 3, 1),
]
OTHERS = [
    saved("RGB", "PNG", exif=exif(6)),
    saved("RGB", "PNG", pnginfo=text("XML:com.adobe.xmp", XMP.decode())),
    saved("P", "PNG", transparency=0),
    saved("1", "PNG"),
    saved("RGB", "PNG", save_all=True, append_images=[Image.new("RGB", (13, 7))]),
    saved("RGB", "MPO", save_all=True, append_images=[Image.new("RGB", (13, 7))]),
]


@pytest.mark.parametrize("number", range(len(USUAL)))
def test_ordinary_files_need_no_general_reader(number, monkeypatch, tmp_path):
    data, channels, orientation = USUAL[number]
    monkeypatch.delattr(header, "_file_header")
    (tmp_path / "file").write_bytes(data)
    found = read_header(FileBlob(str(tmp_path / "file")))
    assert found == read_header(MemoryBlob(data))
    assert (found.stored_size, found.channels, found.orientation) == ((7, 13), channels, orientation)


def with_checksums(png):
    at = 8
    while at + 12 <= len(png) and (end := at + 8 + int.from_bytes(png[at : at + 4])) + 4 <= len(png):
        struct.pack_into(">I", png, end, zlib.crc32(png[at + 4 : end]))
        at = end + 4
    return png


def mutations(data, draw, count):
    yield data
    for _ in range(count):
        changed = bytearray(data)
        for _ in range(draw.randint(1, 2)):
            at = draw.randrange(min(len(data), draw.choice([30, 90, 700])))
            new = draw.choice([0, 1, 3, 8, 0xC0, 0xDA, 0xFF, draw.randrange(256)])
            changed[at : at + draw.choice([0, 1, 1, 1, 1, 2, len(data)])] = [new]
        yield bytes(
            with_checksums(changed) if data.startswith(b"\x89PNG") and draw.random() < 0.7 else changed
        )


def outcome(data):
    try:
        return read_header(MemoryBlob(data))
    except DataError as error:
        return str(error)


def test_changed_files_give_the_same_header_or_fault_either_way(monkeypatch, count=250):
    draw = random.Random(0)
    files = [
        each for data in [*(case[0] for case in USUAL), *OTHERS] for each in mutations(data, draw, count)
    ]
    with warnings.catch_warnings(action="ignore"):
        quick = list(map(outcome, files))
        monkeypatch.setattr(header, "_usual_header", lambda *given: None)
        monkeypatch.setattr(header, "usual_orientation", lambda *given: None)
        assert [data for data, found in zip(files, quick, strict=True) if found != outcome(data)] == []
    assert 0.2 < sum(isinstance(found, str) for found in quick) / len(files) < 0.8
