"""Every coding process of JPEG, at every scale: read right, or refused with its true cause."""

import io

import imagecodecs
import numpy as np
import pytest
from PIL import Image

from blocks import DataBlock, DataError, ImageBlock, RegressionBlock
from blocks.kinds.vision.imaging.jpeg import decode_jpeg
from tests.pictures import column_of, encoded, load, noise, oriented, psnr, read, scene

SIZE = (96, 128)
SIZES = [SIZE, (48, 64), (24, 32), (12, 16), (20, 21), (1, 1)]
PHOTO = scene(*SIZE)
COLOURS = ("grey", "colour", "CMYK")
END = b"\xff\xd9"


def stored(colours, bits):
    unit = PHOTO[..., :1] if colours == "grey" else PHOTO
    if colours == "CMYK":
        unit = np.dstack([unit, np.full(SIZE, 204)])
    return np.rint(unit / 255 * (2**bits - 1)).astype(np.uint8 if bits <= 8 else np.uint16)


def by_libjpeg(colours, bits, lossless):
    options = {"colorspace": "CMYK", "outcolorspace": "CMYK"} if colours == "CMYK" else {}
    options |= {"lossless": True} if lossless else {"level": 98, "subsampling": "444"}
    return bytes(imagecodecs.jpeg8_encode(stored(colours, bits).squeeze(), bitspersample=bits, **options))


def by_pillow(colours, **options):
    image = Image.fromarray(PHOTO).convert({"grey": "L", "colour": "RGB"}.get(colours, colours))
    return encoded(image, "JPEG", quality=95, subsampling=0, **options)


def as_process(file, old, new):
    return file.replace(bytes([0xFF, old]), bytes([0xFF, new]), 1)


def cases():
    """Each file, and its colours from 0 to 255."""
    for colours in COLOURS:
        plain, progressive = by_pillow(colours), by_pillow(colours, progressive=True)
        for name, file in (
            ("baseline", plain),
            ("extended", as_process(plain, 0xC0, 0xC1)),
            ("progressive", progressive),
        ):
            yield pytest.param(
                file, np.asarray(Image.open(io.BytesIO(file)).convert("RGB")), id=f"{name} {colours}"
            )
        for bits, lossless in ((12, False), (6, True), (8, True), (12, True), (16, True)):
            unit = stored(colours, bits) / (2**bits - 1)
            unit = unit[..., :3] * unit[..., 3:] if colours == "CMYK" else np.broadcast_to(unit, (*SIZE, 3))
            name = f"{'lossless' if lossless else 'extended'} {bits}-bit {colours}"
            yield pytest.param(
                by_libjpeg(colours, bits, lossless), np.rint(unit * 255).astype(np.uint8), id=name
            )


@pytest.mark.parametrize(("file", "expected"), list(cases()))
def test_every_process_is_read_at_every_scale_cached_or_not(file, expected, tmp_path):
    for mode in ("RGB", "L"):
        for size in SIZES:
            first, again = (
                read(column_of([file], ImageBlock(mode=mode), cache=tmp_path), size=size) for _ in range(2)
            )
            np.testing.assert_array_equal(first, again)
            wanted = Image.fromarray(expected).convert(mode).resize(size[::-1], Image.Resampling.BILINEAR)
            levels = first if first.dtype == np.uint8 else first * 255
            assert psnr(levels, np.atleast_3d(wanted)) > (40 if size == SIZE else 30), (mode, size)


@pytest.mark.parametrize("colours", COLOURS)
@pytest.mark.parametrize(("old", "new"), [(0xC0, 0xC9), (0xC2, 0xCA)], ids=["sequential", "progressive"])
def test_an_arithmetic_coded_file_is_read_at_every_scale(colours, old, new):
    # No library here encodes these, but scans without data are valid: their decoder goes on with zeros.
    whole = as_process(by_pillow(colours, progressive=old == 0xC2), old, new)
    scan = whole.index(b"\xff\xda")
    file = whole[: scan + 2 + int.from_bytes(whole[scan + 2 : scan + 4])] + END
    expected = Image.open(io.BytesIO(file)).convert("RGB")
    assert psnr(load(file), expected) > 45
    for size in SIZES:
        assert load(file, size).shape == (*size, 3)


@pytest.mark.parametrize("bits", [2, 8, 12, 16])
def test_a_lossless_jpeg_keeps_every_bit(bits):
    pixels = load(by_libjpeg("colour", bits, True))
    np.testing.assert_array_equal(
        np.rint(pixels / (255 if bits <= 8 else 1) * (2**bits - 1)), stored("colour", bits)
    )


def test_check_and_its_thumbnails_take_every_process():
    big = imagecodecs.jpeg8_encode(scene(960, 1280), lossless=True)
    files = [case.values[0] for case in cases()] + [bytes(big)]
    block = DataBlock(
        (ImageBlock(16), RegressionBlock), get_y=len, splitter=lambda items: (range(len(items)), [])
    )
    report = block.check(files)
    assert not report.faults
    assert "data:image/jpeg" in report.to_html()


@pytest.mark.parametrize(
    ("marker", "cause"),
    [
        *((marker, "a hierarchical JPEG") for marker in (0xC5, 0xC6, 0xC7, 0xCD, 0xCE, 0xCF, 0xDE)),
        (0xCB, "a lossless JPEG with arithmetic coding"),
        (0xF7, "a JPEG-LS file"),
    ],
)
@pytest.mark.parametrize("colours", COLOURS)
def test_a_process_with_no_decoder_is_named_while_building(marker, cause, colours):
    with pytest.raises(DataError, match=f"is {cause}.*reader="):
        column_of([as_process(by_pillow(colours), 0xC0, marker)])


def test_a_height_that_follows_the_pixels_is_named():
    file = bytearray(by_pillow("grey"))
    frame = file.index(b"\xff\xc0")
    file[frame + 5 : frame + 7] = bytes(2)
    with pytest.raises(DataError, match="height only after its pixels"):
        column_of([file])


def test_a_lossless_jpeg_that_needs_a_colour_conversion_is_named():
    file = by_libjpeg("colour", 8, True)
    with pytest.raises(DataError, match="says YCbCr"):
        load(file[:17] + b"\1" + file[18:])


@pytest.mark.parametrize(("bits", "lossless"), [(8, True), (16, True), (12, False)])
@pytest.mark.parametrize("ending", [b"", END])
def test_half_of_a_rare_jpeg_is_refused(bits, lossless, ending):
    file = by_libjpeg("colour", bits, lossless)
    with pytest.raises(DataError, match="truncated or damaged"):
        load(file[: len(file) // 2] + ending)


def test_a_rare_jpeg_is_turned_upright():
    file, exif = by_libjpeg("colour", 8, True), oriented(6).tobytes()
    file = file[:2] + b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif + file[2:]
    np.testing.assert_array_equal(load(file), np.rot90(PHOTO, -1))


def test_an_orientation_in_xmp_counts_as_it_does_for_pillow():
    file = encoded(PHOTO, "JPEG", xmp=b'<rdf:Description tiff:Orientation="8"/>')
    assert load(file).shape == (128, 96, 3)


def test_a_lossless_file_never_reaches_the_decoder_that_scales_whatever_its_header_was():
    with pytest.raises(ValueError, match="another kind of JPEG"):
        decode_jpeg(imagecodecs.jpeg8_encode(noise(480, 640), lossless=True), (480, 640), 8, grey=True)
